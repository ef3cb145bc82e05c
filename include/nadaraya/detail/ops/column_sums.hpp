// Measures that are a sum over the columns of a query and a key, other than their dot product.
#pragma once

#include "nadaraya/detail/ops/packing.hpp"

namespace nadaraya::detail {

/// Queries in rows, and keys transposed: a row of the panels for each of the `width` columns.
template <class T>
struct Operands {
  const T* queries;
  Index query_stride;
  Packed<T> keys;
  Index width;
};

template <class P, int Packs, class T, class Step>
NADARAYA_INLINE void sum_packs(const Operands<T>& in, const Step& step, Index row, Index key,
                               T factor, T* out) {
  P sums[Packs];
  NADARAYA_UNROLL
  for (int j = 0; j < Packs; ++j) sums[j] = P(0);
  for (Index column = 0; column < in.width; ++column) {
    const P query = in.queries[row * in.query_stride + column];
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) {
      sums[j] = step(sums[j], query, in.keys.template load<P>(column, key + j * P::lanes), row,
                     column, key + j * P::lanes);
    }
  }
  NADARAYA_UNROLL
  for (int j = 0; j < Packs; ++j) (sums[j] * factor).store(out + j * P::lanes);
}

/// Each score starts at 0, and becomes `step(score, q[c], k[c], row, c, key)` for each column c in
/// turn. Then it is multiplied by the factor.
template <class T, class Step>
void sum_over_columns(const Scores<T>& scores, const Operands<T>& in, const Step& step,
                      T factor = 1) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    Index key = 0;
    for (; key + 8 * P::lanes <= scores.columns; key += 8 * P::lanes) {
      for (Index row = 0; row < scores.rows; ++row)
        sum_packs<P, 8>(in, step, row, key, factor, scores.row(row) + key);
    }
    for (; key < scores.columns; key += P::lanes) {
      for (Index row = 0; row < scores.rows; ++row)
        sum_packs<P, 1>(in, step, row, key, factor, scores.row(row) + key);
    }
  });
}

/// sum_c ((q_c - k_c) * scales[row * row_step + c * column_step])^2. Subtracting first keeps the
/// digits of close points far from the origin, and scaling before the square keeps any unit in
/// range.
template <class T>
void squared_distances(const Scores<T>& scores, const Operands<T>& in, const T* scales,
                       Index row_step, Index column_step) {
  sum_over_columns(scores, in,
                   [=]<class P>(const P& sum, const P& query, const P& key, Index row, Index column,
                                Index) NADARAYA_INLINE_LAMBDA {
                     const P gap = (query - key) * scales[row * row_step + column * column_step];
                     return fma(gap, gap, sum);
                   });
}

/// The same with a scale for each key.
template <class T>
void squared_distances_by_key(const Scores<T>& scores, const Operands<T>& in, const T* scales) {
  sum_over_columns(scores, in,
                   [=]<class P>(const P& sum, const P& query, const P& key, Index, Index, Index at)
                       NADARAYA_INLINE_LAMBDA {
                         const P gap = (query - key) * P::load(scales + at);
                         return fma(gap, gap, sum);
                       });
}

/// The same for one scale whose square is well in range.
template <class T>
void squared_distances(const Scores<T>& scores, const Operands<T>& in, T squared_scale) {
  sum_over_columns(
      scores, in,
      []<class P>(const P& sum, const P& query, const P& key, Index, Index, Index)
          NADARAYA_INLINE_LAMBDA { return fma(query - key, query - key, sum); },
      squared_scale);
}

}  // namespace nadaraya::detail
