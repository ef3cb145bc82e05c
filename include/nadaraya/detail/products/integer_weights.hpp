// Weights times packed integer values, for a strip and a run of keys.
//
// Rounding alone would hand the share of a long tail, which rounds to 0, to the key that dominates
// it. So a row whose rounding moves much of its sum is multiplied a second time, with the next 8
// bits of its weights.
#pragma once

#include "nadaraya/detail/products/rounded_weights.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// The memory for a strip of weights, which have no sign.
template <int Bits>
class IntegerWeights {
 public:
  static constexpr Index per_word = 32 / Bits;
  /// The weights of so many keys share a step. Twice as many would have half as much error again.
  static constexpr Index run_keys = 128;

  /// The integers that the largest numbers of a pack of values become.
  template <class P>
  NADARAYA_INLINE static P most_values(Index key) {
    return Bits == 8 ? Rounded::template most_values<P>(key) : P(8191);
  }

  /// `p` has the weights of `keys`. The run is whole packs of words, and `values` starts with it.
  void multiply(const Product<float>& p, Span keys, Span run, const float* value_steps,
                const Packed<float>& values) {
    round(p.a, p.out.rows, keys, run, value_steps);
    IntegerProduct own{{p.out, {rounded_.words, stride}, run.size() / per_word, p.rescale},
                       rounded_.steps};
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
  using Rounded = RoundedWeights<Bits, strip_rows, run_keys, false>;

  static constexpr Index stride = Rounded::stride;
  // Of a row's integers: times 8191, it fits 31 bits.
  static constexpr float most_sum = Bits == 8 ? 0 : 262000;
  // A row is refined if rounding changes its sum by this share, or if that sum is so small that
  // even errors of random signs matter. `most_values` are about 120.
  static constexpr float most_change = Bits == 8 ? 5e-3F : 5e-4F;
  static constexpr float least_sum = Bits == 8 ? 1280 * 120 : 0;

  void round(LeftFactor<float> weights, Index rows, Span keys, Span run, const float* value_steps) {
    with_dots([=, &self = *this]<class P>() NADARAYA_INLINE_LAMBDA {
      const Span own = intersect({keys.begin, round_up(keys.end, P::lanes)}, run);
      alignas(64) float steps[run_keys];
      for (Index key = own.begin; key < own.end; key += P::lanes)
        select(P::iota() < keys.end - key, P::load(value_steps + key), P(0))
            .store(steps + (key - run.begin));
      const auto weight = [&](Index row, Index key) NADARAYA_INLINE_LAMBDA {
        return P::load(weights.data + row * weights.row_stride + (key - keys.begin)) *
               P::load(steps + (key - run.begin));
      };
      Rounded& rounded = self.rounded_;
      rounded.template round<P>(rows, own, run, most_sum, weight);

      alignas(64) float is_rough[Rounded::padded_rows];
      for (Index row = 0; row < rows; row += P::lanes) {
        const P sum = P::load(rounded.sums + row);
        const P change =
            abs(P::load(rounded.exact_sums + row) * P::load(rounded.factors + row) - sum);
        select(sum > 0 && (change > most_change * sum || sum < least_sum), P(1), P(0))
            .store(is_rough + row);
      }
      self.refined_count_ = 0;
      for (Index row = 0; row < rows; ++row) {
        self.refined_[self.refined_count_] = row;
        self.refined_count_ += is_rough[row] > 0 ? 1 : 0;
      }
      for (Index i = 0; i < self.refined_count_; ++i) {
        const Index row = self.refined_[i];
        self.template refine<P>(i, run, [&](Index key) NADARAYA_INLINE_LAMBDA {
          return own.contains(key) ? weight(row, key) * rounded.factors[row] : P(0);
        });
      }
    });
  }

  /// Rounds the i-th of the refined rows down, and keeps what is left in 255ths.
  template <class P, class Scaled>
  NADARAYA_INLINE void refine(Index i, Span run, const Scaled& scaled) {
    const Index row = refined_[i];
    float* const wholes = rounded_.words + row * stride;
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
    const float sum = lane_sum(fma(Rounded::template sum_of<P>(fractions, run.size()),
                                   P(1.0F / 255), Rounded::template sum_of<P>(wholes, run.size())));
    rounded_.steps[row] = rounded_.exact_sums[row] / sum;
    fraction_steps_[i] = rounded_.steps[row] * (1.0F / 255);
  }

  Rounded rounded_;
  alignas(64) float fractions_[strip_rows * stride];  // of the refined rows, as are their steps
  float fraction_steps_[strip_rows];
  Index refined_[strip_rows];
  Index refined_count_;
};

}  // namespace nadaraya::detail

#endif
