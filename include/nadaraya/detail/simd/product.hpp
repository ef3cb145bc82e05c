// The matrix product in register tiles: queries times keys, and weights times values.
#pragma once

#include "nadaraya/detail/simd/rows.hpp"
#include "nadaraya/detail/simd/softmax.hpp"

namespace nadaraya::detail {

/// out = keep * out + a b, where a is `rows` x `depth` and b is `depth` x `columns`. `keep` has a
/// number for each row; without it, out = a b. The columns are a whole number of packs.
template <class T>
struct Product {
  const T* a = nullptr;
  Index a_stride = 0;
  T* out = nullptr;
  Index out_stride = 0;
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  const T* keep = nullptr;
  Index a_step = 1;  // between the elements of a row of a
};

/// `Height` rows by `Packs` packs of the product, summed in registers.
template <class P, int Height, int Packs, class T, class B>
NADARAYA_INLINE void product_tile(const Product<T>& p, const B& b, Index row, Index column) {
  P sums[Height][Packs];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Packs; ++i) sums[i / Packs][i % Packs] = P(0);
  const T* a = p.a + row * p.a_stride;
  for (Index k = 0; k < p.depth; ++k, a += p.a_step) {
    if constexpr (requires { b.prefetch(k, column, 0); }) b.prefetch(k, column, Packs * P::lanes);
    P right[Packs];
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) {
      right[j] = b.template load<P>(k, column + j * P::lanes);
    }
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P left = a[i * p.a_stride];
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j) sums[i][j] = fma(left, right[j], sums[i][j]);
    }
  }
  T* const out = p.out + row * p.out_stride + column;
  if (p.keep != nullptr) {
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P keep = p.keep[row + i];
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j) {
        sums[i][j] = fma(keep, P::load(out + i * p.out_stride + j * P::lanes), sums[i][j]);
      }
    }
  }
  NADARAYA_UNROLL
  for (int i = 0; i < Height; ++i) {
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) sums[i][j].store(out + i * p.out_stride + j * P::lanes);
  }
}

/// All rows of `Packs` packs: tiles of the first height, and what is left with the lower ones.
template <class P, int Packs, int Height, int... Lower, class T, class B>
NADARAYA_INLINE void product_rows(const Product<T>& p, const B& b, Index row, Index column) {
  for (; row + Height <= p.rows; row += Height) product_tile<P, Height, Packs>(p, b, row, column);
  if constexpr (sizeof...(Lower) > 0) product_rows<P, Packs, Lower...>(p, b, row, column);
}

template <class P, int Packs, int... Heights, class T, class B>
NADARAYA_INLINE void product_columns(const Product<T>& p, const B& b, Index column) {
  for (; column + Packs * P::lanes <= p.columns; column += Packs * P::lanes) {
    product_rows<P, Packs, Heights...>(p, b, 0, column);
  }
  if constexpr (Packs > 1) product_columns<P, Packs / 2, Heights...>(p, b, column);
}

/// The product with a packed b.
template <class T>
void multiply(const Product<T>& p, const Panels<T>& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    product_columns<P, P::Target::product_packs, 6, 4, 2, 1>(p, b, 0);
  });
}

/// out = keep * out + a b^T, for too few columns to fill a pack. The depth is a whole number of
/// packs.
template <class T>
void multiply_narrow(const Product<T>& p, const Panels<T>& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index column = 0; column < p.columns; ++column) {
      add_over_rows<P>(p.rows, p.depth, p.keep, p.out + column, p.out_stride,
                       [&](Index row, Index k) NADARAYA_INLINE_LAMBDA {
                         return P::load(p.a + row * p.a_stride + k) * b.template load<P>(column, k);
                       });
    }
  });
}

}  // namespace nadaraya::detail
