// One attention call as the benchmarks describe it, and the two limits of the machine.
#pragma once

#include <nadaraya/attention.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <optional>

namespace bench {

namespace nw = nadaraya;
using nw::Index;

/// Plain fields, since Python fills them in too.
struct Workload {
  Index heads = 0;
  Index kv_heads = 0;
  Index queries = 0;
  Index keys = 0;
  Index width = 0;
  Index causal = 0;
  Index window = 0;  // a count of keys that ends at the query, or 0
  Index softcap = 0;
  Index alibi = 0;

  /// 4 * heads * width for each pair that the mask allows.
  [[nodiscard]] double flops() const {
    Index pairs = 0;
    for (Index i = 0; i < queries; ++i) {
      const Index seen = causal != 0 ? keys - queries + i + 1 : keys;
      pairs += window != 0 ? std::min(seen, window) : seen;
    }
    return 4.0 * static_cast<double>(heads * width) * static_cast<double>(pairs);
  }

  /// Calls `body` with the options.
  template <class Body>
  void with_options(const Body& body) const {
    const auto only_if = [](Index flag, auto option) {
      return flag != 0 ? std::optional(option) : std::nullopt;
    };
    body(only_if(causal, nw::Causal{}), only_if(window, nw::Window{.before = window - 1}),
         only_if(softcap, nw::Softcap{softcap}), only_if(alibi, nw::Alibi{}));
  }
};

/// Runs independent chains of fused multiply-adds in registers, and returns the FLOPs.
inline double spin_fma(Index rounds) {
  return nw::detail::vectorized<float>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    constexpr int chains = 12;
    P sums[chains];
    NADARAYA_UNROLL
    for (int i = 0; i < chains; ++i) sums[i] = P(i);
    const P factor = 1 / static_cast<float>(rounds);
    for (Index round = 0; round < rounds; ++round) {
      NADARAYA_UNROLL
      for (P& sum : sums) sum = fma(sum, factor, factor);
    }
    P all(0);
    NADARAYA_UNROLL
    for (const P& sum : sums) all += sum;
    [[maybe_unused]] const volatile float kept = lane_sum(all);
    return 2.0 * chains * P::lanes * static_cast<double>(rounds);
  });
}

/// Reads two arrays side by side, and does next to nothing with them.
inline float read_both(const float* a, const float* b, Index count) {
  return nw::detail::vectorized<float>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    P left(0);
    P right(0);
    for (Index i = 0; i + P::lanes <= count; i += P::lanes) {
      left += P::load(a + i);
      right += P::load(b + i);
    }
    return lane_sum(left + right);
  });
}

}  // namespace bench
