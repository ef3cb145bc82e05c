// The inner loop of every product but the thin one of queries and keys: a block of sums that stays
// in registers, where each pack of the right factor serves all rows, and each number of the left
// one all packs.
#pragma once

#include "nadaraya/detail/simd/pack.hpp"

namespace nadaraya::detail {

struct AddProduct {
  template <class P>
  NADARAYA_INLINE void operator()(P& sum, const P& left, const P& right) const {
    sum = fma(left, right, sum);
  }
};

/// sums[i][j] is the sum over k of `left(i, k)` times pack j of those that `right(k, packs)` fills.
template <class P, int Height, int Packs, class Left, class Right, class Add = AddProduct>
NADARAYA_INLINE void sum_tile(P (&sums)[Height][Packs], Index depth, const Left& left,
                              const Right& right, const Add& add = {}) {
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Packs; ++i) sums[i / Packs][i % Packs] = P(0);
  for (Index k = 0; k < depth; ++k) {
    P packs[Packs];
    right(k, packs);
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P number = left(i, k);
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j) add(sums[i][j], number, packs[j]);
    }
  }
}

/// The `right` of `sum_tile` for a matrix that has `load<P>(row, column)`, from a column on.
template <class Matrix>
struct PacksFrom {
  const Matrix& matrix;
  Index column;

  template <class P, int Packs>
  NADARAYA_INLINE void operator()(Index row, P (&packs)[Packs]) const {
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) packs[j] = matrix.template load<P>(row, column + j * P::lanes);
  }
};

/// Calls `body.operator()<Height>(first row)` on the greatest of the heights that still fit. The
/// last height is 1.
template <int Height, int... Lower, class Body>
NADARAYA_INLINE void by_heights(Index rows, const Body& body, Index row = 0) {
  for (; row + Height <= rows; row += Height) body.template operator()<Height>(row);
  if constexpr (sizeof...(Lower) > 0) by_heights<Lower...>(rows, body, row);
}

}  // namespace nadaraya::detail
