// The running softmax. Weights are kept relative to the largest log weight m so far, so that none
// overflows. When a new score s raises m, all that was summed before is rescaled:
//
//   m' = max(m, s),   sum' = sum * e^(m - m') + e^(s - m') * value
#pragma once

#include "nadaraya/detail/ops/rows.hpp"

namespace nadaraya::detail {

/// Raises m to m', and returns e^(m - m'). A NaN stays out of the maximum, and reaches the sum
/// through its own weight.
template <class P>
NADARAYA_INLINE P raise_maximum(P& running_max, const P& score) {
  const P before = running_max;
  running_max = larger(score, before);
  return relative_weight(before - running_max);
}

/// One step for a tile. It turns the scores into relative weights, and updates each row's maximum
/// and total. `rescale` gets each row's e^(m - m'), and is written in whole packs.
template <class T>
void exponentiate(const Scores<T>& scores, T* running_max, T* total, T* rescale) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    by_four_rows(scores.rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
      // `rescale` first holds each row's largest score.
      P top[4] = {running_max[four[0]], running_max[four[1]], running_max[four[2]],
                  running_max[four[3]]};
      for (Index column = 0; column < scores.columns; column += P::lanes) {
        NADARAYA_UNROLL
        for (int i = 0; i < 4; ++i) top[i] = larger(P::load(scores.row(four[i]) + column), top[i]);
      }
      store_four(top, rescale + four[0],
                 [](const P& a, const P& b) NADARAYA_INLINE_LAMBDA { return larger(a, b); });
    });
    for (Index row = 0; row < scores.rows; row += P::lanes) {
      const Index count = std::min(P::lanes, scores.rows - row);
      P top = P::load_first(running_max + row, count);
      raise_maximum(top, P::load_first(rescale + row, count)).store(rescale + row);
      top.store_first(running_max + row, count);
    }
    by_four_rows(scores.rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
      P sums[4] = {P(0), P(0), P(0), P(0)};
      for (Index row = four[0]; row <= four[3]; ++row) {
        T* const data = scores.row(row);
        const P top = running_max[row];
        P sum(0);
        Index column = 0;
        for (; column + 4 * P::lanes <= scores.columns; column += 4 * P::lanes) {
          P weights[4];
          NADARAYA_UNROLL
          for (int i = 0; i < 4; ++i) weights[i] = P::load(data + column + i * P::lanes) - top;
          relative_weights(weights);
          NADARAYA_UNROLL
          for (int i = 0; i < 4; ++i) weights[i].store(data + column + i * P::lanes);
          sum += (weights[0] + weights[1]) + (weights[2] + weights[3]);
        }
        for (; column < scores.columns; column += P::lanes) {
          const P weight = relative_weight(P::load(data + column) - top);
          weight.store(data + column);
          sum += weight;
        }
        sums[row - four[0]] = sum;
      }
      T added[4];
      store_four(sums, added);
      for (Index row = four[0]; row <= four[3]; ++row)
        total[row] = total[row] * rescale[row] + added[row - four[0]];
    });
  });
}

/// Kahan's step: moves `rest` into `sum`, and leaves in it what the rounding of that lost.
template <class P>
NADARAYA_INLINE void carry(P& sum, P& rest) {
  const P before = held(sum);
  sum = held(before + rest);
  rest = select(abs(sum) < plus_infinity<typename P::Scalar>(), rest - held(sum - before), P(0));
}

/// `carry` for `count` numbers, in whole lines.
template <class T>
void carry_all(T* sums, T* rests, Index count) {
  transform(Rows<T>{rests, 0, 1, count},
            [sums]<class P>(const P& recent, Index, Index i) NADARAYA_INLINE_LAMBDA {
              P sum = P::load(sums + i);
              P rest = recent;
              carry(sum, rest);
              sum.store(sums + i);
              return rest;
            });
}

}  // namespace nadaraya::detail
