// The matrix product in register tiles: queries times keys, and weights times values.
#pragma once

#include "nadaraya/detail/simd/rows.hpp"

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

/// How many rows ahead a product asks for what it streams from memory.
inline constexpr Index prefetch_rows = 16;

/// `Height` rows by `Packs` packs of the product, summed in registers.
template <class P, int Height, int Packs, class T, class B>
NADARAYA_INLINE void product_tile(const Product<T>& p, const B& b, Index row, Index column) {
  P sums[Height][Packs];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Packs; ++i) sums[i / Packs][i % Packs] = P(0);
  const T* a = p.a + row * p.a_stride;
  for (Index k = 0; k < p.depth; ++k, a += p.a_step) {
    P right[Packs];
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) {
      right[j] = b.template load<P>(k, column + j * P::lanes);
      if constexpr (requires { b.prefetch(k, column); }) {
        if (j * P::lanes * static_cast<Index>(sizeof(*b.data)) % 64 == 0)
          b.prefetch(k + prefetch_rows, column + j * P::lanes);
      }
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

/// The product with contiguous rows of S where they lie, for too few rows of a to pay for packing.
template <class T, class S>
void multiply_in_place(const Product<T>& p, const Strided& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    product_columns<P, P::Target::product_packs, 4, 1>(p, Rows<S>(b, b.row_stride), 0);
  });
}

/// `Height` rows of a times four rows of b, with the depth along the lanes.
template <class P, int Height, class T, class S>
NADARAYA_INLINE void dot_tile(const Product<T>& p, const Rows<S>& b, Index row, Index column) {
  P sums[Height][4];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * 4; ++i) sums[i / 4][i % 4] = P(0);
  // Past the last row of b, that row is read again.
  Index source[4];
  NADARAYA_UNROLL
  for (int j = 0; j < 4; ++j) source[j] = std::min(column + j, p.columns - 1);
  for (Index k = 0; k < p.depth; k += P::lanes) {
    P left[Height];
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) left[i] = P::load(p.a + (row + i) * p.a_stride + k);
    NADARAYA_UNROLL
    for (int j = 0; j < 4; ++j) {
      const P right = b.template load<P>(source[j], k);
      b.prefetch(source[j] + prefetch_rows, k);
      NADARAYA_UNROLL
      for (int i = 0; i < Height; ++i) sums[i][j] = fma(left[i], right, sums[i][j]);
    }
  }
  NADARAYA_UNROLL
  for (int i = 0; i < Height; ++i)
    store_four_sums(sums[i], p.out + (row + i) * p.out_stride + column);
}

/// out = a b^T with contiguous rows of S where they lie. The depth is a whole number of packs, and
/// the columns are any number.
template <class T, class S>
void dot_in_place(const Product<T>& p, const Strided& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    constexpr int height = P::Target::product_packs;
    const Rows<S> rows(b, b.row_stride);
    for (Index column = 0; column < p.columns; column += 4) {
      Index row = 0;
      for (; row + height <= p.rows; row += height) dot_tile<P, height>(p, rows, row, column);
      for (; row < p.rows; ++row) dot_tile<P, 1>(p, rows, row, column);
    }
  });
}

/// out = keep * out + a b^T, for too few columns to fill a pack. The depth is a whole number of
/// packs.
template <class T>
void multiply_narrow(const Product<T>& p, const Panels<T>& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < p.rows; ++row) {
      for (Index column = 0; column < p.columns; ++column) {
        P sum(0);
        for (Index k = 0; k < p.depth; k += P::lanes) {
          sum = fma(P::load(p.a + row * p.a_stride + k), b.template load<P>(column, k), sum);
        }
        T& out = p.out[row * p.out_stride + column];
        out = out * p.keep[row] + lane_sum(sum);
      }
    }
  });
}

}  // namespace nadaraya::detail
