// Rounds the weights of a run of keys, for weights times values on integers:
//
//   sum_j w_j v_j = step sum_j U_j V_j      v_j = step_j V_j, and U_j is w_j step_j, rounded
//
// The step is not that of the rounding. It is the one that gives the rounded weights the sum of the
// exact ones, so equal values come out as they are. A word joins the same lane of neighbouring
// packs.
#pragma once

#include "nadaraya/detail/products/integer.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// Up to `Height` rows of weights for up to `Keys` keys. If a step_j can be negative, they are
/// `Signed`, and the sums are of their sizes.
template <int Bits, Index Height, Index Keys, bool Signed>
struct RoundedWeights {
  static constexpr Index per_word = 32 / Bits;
  static constexpr Index stride = Keys / per_word + line<float>;
  static constexpr Index padded_rows = round_up(Height, line<float>);
  static constexpr float most_weight = Bits == 8 ? 255 : 32767;

  alignas(64) float words[Height * stride];
  alignas(64) float steps[padded_rows];
  alignas(64) float factors[padded_rows] = {};  // from w_j step_j to U_j
  alignas(64) float exact_sums[padded_rows] = {};
  alignas(64) float sums[padded_rows] = {};  // of the integers

  /// In 8 bits, the integers that the largest numbers of a pack of values become. They differ from
  /// key to key, so that keys of one weight are not all rounded the same way. Each weight counts in
  /// a sum as often as this says.
  template <class P>
  NADARAYA_INLINE static P most_values(Index key) {
    return P(127 - (key & 15 & -P::lanes)) - P::iota();
  }

  template <class P>
  NADARAYA_INLINE static P sum_of(const float* row, Index keys) {
    const P counts = to_words<P, Bits, false>(
        [](int i)
            NADARAYA_INLINE_LAMBDA { return Bits == 8 ? most_values<P>(i * P::lanes) : P(1); },
        [](int) { return 1; });
    P sum(0);
    for (Index word = 0; word < keys / per_word; word += P::lanes) {
      P own = P::load(row + word);
      if constexpr (Signed) {
        const auto signed_words = reinterpret_cast<Words<P>>(own.value);
        own = P(reinterpret_cast<typename P::Register>(signed_words < 0 ? -signed_words
                                                                        : signed_words));
      }
      add_dots<Bits>(sum, Bits == 8 ? own : counts, Bits == 8 ? counts : own);
    }
    return sums_as_float(sum);
  }

  /// `weight(row, key)` gives a pack of w_j step_j within `own`. The rest of the run, which is
  /// whole packs of words, has no weight. No row's integers add up to over `most_sum`, unless that
  /// is 0.
  template <class P, class Weight>
  NADARAYA_INLINE void round(Index rows, Span own, Span run, float most_sum, const Weight& weight) {
    measure_rows<P>(
        rows, own, factors, exact_sums,
        [&](Index row, Index key)
            NADARAYA_INLINE_LAMBDA { return Signed ? abs(weight(row, key)) : weight(row, key); },
        [](const P& sum, const P& x, Index key) NADARAYA_INLINE_LAMBDA {
          return Bits == 8 ? fma(x, most_values<P>(key), sum) : sum + x;
        });
    for (Index row = 0; row < rows; row += P::lanes) {
      P largest = larger_bits(P::load(factors + row), P(least_scale));
      if (most_sum > 0)
        largest = larger_bits(largest, P::load(exact_sums + row) * (most_weight / most_sum));
      (most_weight / largest).store(factors + row);
    }

    for (Index first = run.begin; first < run.end; first += per_word * P::lanes) {
      P dithers[per_word];
      NADARAYA_UNROLL
      for (int i = 0; i < per_word; ++i) dithers[i] = dither<P>(first + i * P::lanes);
      const auto store = [&](const auto& is_own) NADARAYA_INLINE_LAMBDA {
        for (Index row = 0; row < rows; ++row) {
          const P factor = factors[row];
          to_words<P, Bits, Bits == 8 || Signed>(
              [&](int i) NADARAYA_INLINE_LAMBDA {
                const P x = is_own(first + i * P::lanes) ? weight(row, first + i * P::lanes) : P(0);
                const P y = x * factor;
                return Bits == 8 ? select(y < 6, y + dithers[i], y) : x;
              },
              [&](int) NADARAYA_INLINE_LAMBDA { return Bits == 8 ? P(1) : factor; })
              .store(words + row * stride + (first - run.begin) / per_word);
        }
      };
      if (own.begin <= first && first + per_word * P::lanes <= own.end) {
        store([](Index) { return true; });
      } else {
        store([&](Index key) { return own.contains(key); });
      }
    }

    by_four_rows(rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
      P found[4];
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) found[i] = sum_of<P>(words + four[i] * stride, run.size());
      store_four(found, sums + four[0]);
    });
    for (Index row = 0; row < rows; row += P::lanes)
      (P::load(exact_sums + row) / larger(P::load(sums + row), P(1))).store(steps + row);
  }

 private:
  /// Weights of a few steps are too small for `most_values` to spread. They get this added, which
  /// goes evenly over the numbers between -1/2 and 1/2, by the golden ratio.
  template <class P>
  NADARAYA_INLINE static P dither(Index key) {
    const P turns = (P::iota() + key) * 0.618034F;
    return turns - nearest(turns);
  }
};

}  // namespace nadaraya::detail

#endif
