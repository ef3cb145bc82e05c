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

/// The `keep` of a product that only adds, for up to 32 rows.
template <class T>
inline constexpr auto ones = [] {
  std::array<T, 32> all{};
  for (T& one : all) one = 1;
  return all;
}();

/// `Height` rows by `Packs` packs of the product, summed in registers. A tile that `MayOverhang`
/// the last row reads that row again, and stores only those that exist.
template <class P, int Height, int Packs, bool MayOverhang = false, class T, class B>
NADARAYA_INLINE void product_tile(const Product<T>& p, const B& b, Index row, Index column) {
  const Index last = MayOverhang ? p.rows - row - 1 : Height - 1;
  P sums[Height][Packs];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Packs; ++i) sums[i / Packs][i % Packs] = P(0);

  const T* a = p.a + row * p.a_stride;
  for (Index k = 0; k < p.depth; ++k, a += p.a_step) {
    if constexpr (requires { b.prefetch(k, column, 0); }) b.prefetch(k, column, Packs * P::lanes);
    P right[Packs];
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) right[j] = b.template load<P>(k, column + j * P::lanes);
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P left = a[(i < last ? i : last) * p.a_stride];
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j) sums[i][j] = fma(left, right[j], sums[i][j]);
    }
  }

  NADARAYA_UNROLL
  for (int i = 0; i < Height; ++i) {
    if (i > last) break;
    T* const out = p.out + (row + i) * p.out_stride + column;
    if (p.keep != nullptr) {
      const P keep = p.keep[row + i];
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j)
        sums[i][j] = fma(keep, P::load(out + j * P::lanes), sums[i][j]);
    }
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) sums[i][j].store(out + j * P::lanes);
  }
}

/// Each shape of tile costs every user compile time. So only the widest has a second height, for
/// its last rows: any lower one would wait for its sums just as long.
template <class P, int Packs, class T, class B>
NADARAYA_INLINE void product_columns(const Product<T>& p, const B& b, Index column) {
  constexpr bool is_widest = P::Target::has_all_tiles && Packs == P::Target::product_packs;
  constexpr int last_height = is_widest ? 4 : 6;
  for (; column + Packs * P::lanes <= p.columns; column += Packs * P::lanes) {
    Index row = 0;
    if constexpr (is_widest) {
      for (; row + 6 <= p.rows; row += 6) product_tile<P, 6, Packs>(p, b, row, column);
    }
    for (; row < p.rows; row += last_height)
      product_tile<P, last_height, Packs, true>(p, b, row, column);
  }
  if constexpr (Packs > 1) product_columns<P, Packs / 2>(p, b, column);
}

/// The product with a packed b.
template <class T>
void multiply(const Product<T>& p, const Panels<T>& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    product_columns<P, P::Target::product_packs>(p, b, 0);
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
