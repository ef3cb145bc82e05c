// `ProductBits` behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using namespace bench;

EXPORTED void attention_in_bits(Index bits, const Workload* w, const float* q, const float* k,
                                const float* v, float* out) {
  w->with_options([&](const auto&... options) {
    nw::attention_into(query_view(*w, out), query_view(*w, q), key_view(*w, k), key_view(*w, v),
                       options..., nw::ProductBits{bits}, threads(), workspace());
  });
}

/// As `spin_fma`, on one thread, with integers of 16 bits. It returns 0 where there are none.
EXPORTED double spin_dots([[maybe_unused]] Index rounds) {
  double operations = 0;
#ifdef NADARAYA_INTEGER_DOTS
  nw::detail::with_word_dots([rounds, &operations]<class P, bool IsFused>() NADARAYA_INLINE_LAMBDA {
    constexpr int chains = 12;
    P sums[chains];
    NADARAYA_UNROLL
    for (int i = 0; i < chains; ++i) sums[i] = P(i);
    for (Index round = 0; round < rounds; ++round) {
      NADARAYA_UNROLL
      for (P& sum : sums) nw::detail::add_dots<16, IsFused>(sum, P(1), P(1));
    }
    P all(0);
    NADARAYA_UNROLL
    for (const P& sum : sums) all += nw::detail::sums_as_float(sum);
    [[maybe_unused]] const volatile float kept = lane_sum(all);
    operations = 4.0 * chains * P::lanes * static_cast<double>(rounds);
  });
#endif
  return operations;
}
