// Weights times values on integers, for a strip and a run of keys:
//
//   sum_j w_j v_j = step sum_j U_j V_j      v_j = step_j V_j, and U_j is w_j step_j, rounded
//
// The step is not that of the rounding. It is the one that gives the rounded weights the sum of the
// exact ones, so equal values come out as they are. That alone would hand the share of a long tail,
// which rounds to 0, to the key that dominates it. So a row whose rounding moves much of its sum is
// multiplied a second time, with the next 8 bits of its weights.
#pragma once

#include "nadaraya/detail/ops/integer_product.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// The memory for up to `Height` rows of weights, which have no sign.
template <int Bits, Index Height>
class IntegerWeights {
 public:
  static constexpr Index per_word = 32 / Bits;
  /// The weights of so many keys share a step. Twice as many would have half as much error again.
  static constexpr Index run_keys = 128;

  /// The integers that the largest numbers of a pack of values become. In 8 bits they differ from
  /// key to key, so that keys of one weight are not all rounded the same way.
  template <class P>
  NADARAYA_INLINE static P most_values(Index key) {
    return Bits == 8 ? P(127 - (key & 15 & -P::lanes)) - P::iota() : P(8191);
  }

  /// `p` has the weights of `keys`. The run is whole packs of words, and `values` starts with it.
  void multiply(const Product<float>& p, Span keys, Span run, const float* value_steps,
                const Packed<float>& values) {
    round(p.a, p.out.rows, keys, run, value_steps);
    IntegerProduct own{{p.out, {words_, stride}, run.size() / per_word, p.rescale}, steps_};
    multiply_integers<Bits>(own, values);
    if (refined_count_ == 0) return;
    own.out.rows = refined_count_;
    own.out_rows = refined_;
    own.a.data = fractions_;
    own.row_scales = fraction_steps_;
    own.rescale = adding<float>;
    multiply_integers<Bits>(own, values);
  }

 private:
  static constexpr Index stride = run_keys / per_word + line<float>;
  static constexpr Index padded_rows = round_up(Height, line<float>);
  static constexpr float most_weight = Bits == 8 ? 255 : 32767;
  static constexpr float most_sum = 262000;  // of a row's integers: times 8191, it fits 31 bits
  // A row is refined if rounding changes its sum by this share, or if that sum is so small that
  // even errors of random signs matter. `most_values` are about 120.
  static constexpr float most_change = Bits == 8 ? 5e-3F : 5e-4F;
  static constexpr float least_sum = Bits == 8 ? 1280 * 120 : 0;

  /// Weights of a few steps are too small for `most_values` to spread. They get this added, which
  /// goes evenly over the numbers between -1/2 and 1/2, by the golden ratio.
  template <class P>
  NADARAYA_INLINE static P dither(Index key) {
    const P turns = (P::iota() + key) * 0.618034F;
    return turns - nearest(turns);
  }

  /// In 8 bits, each weight counts in a sum as often as `most_values` says.
  template <class P>
  NADARAYA_INLINE static P sum_of(const float* words, Span run) {
    const P counts = to_words<P, Bits, false>(
        [](int i)
            NADARAYA_INLINE_LAMBDA { return Bits == 8 ? most_values<P>(i * P::lanes) : P(1); },
        [](int) { return 1; });
    P sum(0);
    for (Index word = 0; word < run.size() / per_word; word += P::lanes)
      add_dots<Bits>(sum, P::load(words + word), counts);
    return sums_as_float(sum);
  }

  void round(LeftFactor<float> weights, Index rows, Span keys, Span run, const float* value_steps) {
    with_dots<Bits>([=, &self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const Span own = intersect({keys.begin, round_up(keys.end, P::lanes)}, run);
      alignas(64) float steps[run_keys];
      for (Index key = own.begin; key < own.end; key += P::lanes)
        select(P::iota() < keys.end - key, P::load(value_steps + key), P(0))
            .store(steps + (key - run.begin));
      const auto weight = [&](Index row, Index key) NADARAYA_INLINE_LAMBDA {
        return P::load(weights.data + row * weights.row_stride + (key - keys.begin)) *
               P::load(steps + (key - run.begin));
      };
      alignas(64) float factors[padded_rows] = {};
      alignas(64) float exact_sums[padded_rows] = {};
      measure_rows<P>(rows, own, factors, exact_sums, weight,
                      [](const P& sum, const P& x, Index key) NADARAYA_INLINE_LAMBDA {
                        return Bits == 8 ? fma(x, most_values<P>(key), sum) : sum + x;
                      });
      for (Index row = 0; row < rows; row += P::lanes) {
        P largest = larger_bits(P::load(factors + row), P(least_scale));
        if constexpr (Bits == 16)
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
            to_words<P, Bits, Bits == 8>(
                [&](int i) NADARAYA_INLINE_LAMBDA {
                  const P x =
                      is_own(first + i * P::lanes) ? weight(row, first + i * P::lanes) : P(0);
                  const P y = x * factor;
                  return Bits == 8 ? select(y < 6, y + dithers[i], y) : x;
                },
                [&](int) NADARAYA_INLINE_LAMBDA { return Bits == 8 ? P(1) : factor; })
                .store(self.words_ + row * stride + (first - run.begin) / per_word);
          }
        };
        if (own.begin <= first && first + per_word * P::lanes <= own.end) {
          store([](Index) { return true; });
        } else {
          store([&](Index key) { return own.contains(key); });
        }
      }

      alignas(64) float is_rough[padded_rows];
      self.template find_steps<P>(rows, run, factors, exact_sums, is_rough);
      self.refined_count_ = 0;
      for (Index row = 0; row < rows; ++row) {
        self.refined_[self.refined_count_] = row;
        self.refined_count_ += is_rough[row] > 0 ? 1 : 0;
      }
      for (Index i = 0; i < self.refined_count_; ++i) {
        const Index row = self.refined_[i];
        self.template refine<P>(i, run, exact_sums[row], [&](Index key) NADARAYA_INLINE_LAMBDA {
          return own.contains(key) ? weight(row, key) * factors[row] : P(0);
        });
      }
    });
  }

  template <class P>
  NADARAYA_INLINE void find_steps(Index rows, Span run, const float* factors,
                                  const float* exact_sums, float* is_rough) {
    alignas(64) float sums[padded_rows] = {};
    by_four_rows(rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
      P own[4];
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) own[i] = sum_of<P>(words_ + four[i] * stride, run);
      store_four(own, sums + four[0]);
    });
    for (Index row = 0; row < rows; row += P::lanes) {
      const P sum = P::load(sums + row);
      const P exact = P::load(exact_sums + row);
      (exact / larger(sum, P(1))).store(steps_ + row);
      const P change = abs(exact * P::load(factors + row) - sum);
      select(sum > 0 && (change > most_change * sum || sum < least_sum), P(1), P(0))
          .store(is_rough + row);
    }
  }

  /// Rounds the i-th of the refined rows down, and keeps what is left in 255ths.
  template <class P, class Scaled>
  NADARAYA_INLINE void refine(Index i, Span run, float exact_sum, const Scaled& scaled) {
    float* const wholes = words_ + refined_[i] * stride;
    float* const fractions = fractions_ + i * stride;
    for (Index word = 0; word < run.size() / per_word; word += P::lanes) {
      P x[per_word];
      NADARAYA_UNROLL
      for (int j = 0; j < per_word; ++j) x[j] = scaled(run.begin + word * per_word + j * P::lanes);
      to_words<P, Bits, false>([&](int j) NADARAYA_INLINE_LAMBDA { return floor(x[j]); },
                               [](int) { return 1; })
          .store(wholes + word);
      to_words<P, Bits, false>([&](int j) NADARAYA_INLINE_LAMBDA { return x[j] - floor(x[j]); },
                               [](int) { return 255; })
          .store(fractions + word);
    }
    const float sum =
        lane_sum(fma(sum_of<P>(fractions, run), P(1.0F / 255), sum_of<P>(wholes, run)));
    steps_[refined_[i]] = exact_sum / sum;
    fraction_steps_[i] = steps_[refined_[i]] * (1.0F / 255);
  }

  alignas(64) float words_[Height * stride];
  alignas(64) float fractions_[Height * stride];  // of the refined rows, as are their steps
  alignas(64) float steps_[padded_rows];
  float fraction_steps_[Height];
  Index refined_[Height];
  Index refined_count_;
};

}  // namespace nadaraya::detail

#endif
