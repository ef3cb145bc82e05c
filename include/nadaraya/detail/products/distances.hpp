// Squared distances of wide rows, on the register tile of the products. It sums the squares of the
// differences, so no digit is lost to an offset, as it would be in |q|^2 - 2 q . k + |k|^2.
#pragma once

#include "nadaraya/detail/ops/column_sums.hpp"
#include "nadaraya/detail/products/register_tile.hpp"

namespace nadaraya::detail {

/// From this width on, a tile of keys outgrows the first-level cache, so each load has to serve
/// several rows.
inline constexpr Index least_wide_columns = 16;

template <class P, int Packs, class T>
NADARAYA_INLINE void distance_columns(const Scores<T>& scores, const Operands<T>& in, T factor,
                                      Index key) {
  constexpr int height = 6;
  for (; key + Packs * P::lanes <= scores.columns; key += Packs * P::lanes) {
    for (Index row = 0; row < scores.rows; row += height) {
      const Index last = scores.rows - row - 1;
      const T* const queries = in.queries + row * in.query_stride;
      P sums[height][Packs];
      sum_tile(
          sums, in.width,
          [&](Index i, Index c) NADARAYA_INLINE_LAMBDA {
            return (queries + c)[(i < last ? i : last) * in.query_stride];
          },
          PacksFrom<Packed<T>>{in.keys, key},
          [](P& sum, const P& query, const P& keys)
              NADARAYA_INLINE_LAMBDA { sum = fma(query - keys, query - keys, sum); });
      NADARAYA_UNROLL
      for (int i = 0; i < height * Packs; ++i) {
        if (i / Packs <= last)
          (sums[i / Packs][i % Packs] * factor)
              .store(scores.row(row + i / Packs) + key + i % Packs * P::lanes);
      }
    }
  }
  if constexpr (Packs > 1) distance_columns<P, 1>(scores, in, factor, key);
}

template <class T>
void wide_squared_distances(const Scores<T>& scores, const Operands<T>& in, T squared_scale) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    distance_columns<P, P::Target::product_packs>(scores, in, squared_scale, 0);
  });
}

}  // namespace nadaraya::detail
