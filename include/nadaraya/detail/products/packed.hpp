// The matrix product with a packed right factor, as for many queries times keys, or weights times
// values:
//
//   out = a b,   or   out = rescale * out + a b
#pragma once

#include "nadaraya/detail/ops/packing.hpp"
#include "nadaraya/detail/products/register_tile.hpp"

namespace nadaraya::detail {

/// The left factor. It is read one number at a time, so it may be transposed.
template <class T>
struct LeftFactor {
  const T* data = nullptr;
  Index row_stride = 0;
  Index column_stride = 1;

  [[nodiscard]] LeftFactor transposed() const { return {data, column_stride, row_stride}; }
};

/// A factor for each row of `out`. Without any, `out` is overwritten.
template <class T>
struct Rescale {
  const T* factors = nullptr;
  Index step = 1;
};

template <class T>
inline constexpr T one = 1;

/// out += a b
template <class T>
inline constexpr Rescale<T> adding{&one<T>, 0};

/// All of a product but b, which has `depth` rows and the columns of `out`.
template <class T>
struct Product {
  Rows<T> out;
  LeftFactor<T> a;
  Index depth = 0;
  Rescale<T> rescale = {};
};

/// `Height` rows by `Packs` packs of the product, summed in registers. A tile that `MayOverhang`
/// the last row reads that row again, and stores only those that exist.
template <class P, int Height, int Packs, bool MayOverhang = false, class T, class Right>
NADARAYA_INLINE void product_tile(const Product<T>& p, const Right& right, Index row,
                                  Index column) {
  const Index last = MayOverhang ? p.out.rows - row - 1 : Height - 1;
  const T* const a = p.a.data + row * p.a.row_stride;
  const auto left = [&](Index i, Index k) NADARAYA_INLINE_LAMBDA {
    return (a + k * p.a.column_stride)[(i < last ? i : last) * p.a.row_stride];
  };
  P sums[Height][Packs];
  sum_tile(sums, p.depth, left, right);

  NADARAYA_UNROLL
  for (int i = 0; i < Height; ++i) {
    if (i > last) break;
    T* const out = p.out.row(row + i) + column;
    if (p.rescale.factors != nullptr) {
      const P rescale = p.rescale.factors[(row + i) * p.rescale.step];
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j)
        sums[i][j] = fma(rescale, P::load(out + j * P::lanes), sums[i][j]);
    }
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) sums[i][j].store(out + j * P::lanes);
  }
}

/// Six rows fill the registers; see `product_packs`. Each shape of tile costs every user compile
/// time, so only the widest has a second height for its last rows. With fewer than four rows the
/// multiply-adds would only wait for each other.
template <class P, int Packs, class T, class B>
NADARAYA_INLINE void product_columns(const Product<T>& p, const B& b, Index column) {
  constexpr bool is_widest = P::Target::has_all_tiles && Packs == P::Target::product_packs;
  constexpr int last_height = is_widest ? 4 : 6;
  for (; column + Packs * P::lanes <= p.out.columns; column += Packs * P::lanes) {
    const PacksFrom<B> right{b, column};
    Index row = 0;
    if constexpr (is_widest) {
      for (; row + 6 <= p.out.rows; row += 6) product_tile<P, 6, Packs>(p, right, row, column);
    }
    for (; row < p.out.rows; row += last_height)
      product_tile<P, last_height, Packs, true>(p, right, row, column);
  }
  if constexpr (Packs > 1) product_columns<P, Packs / 2>(p, b, column);
}

/// The product with a packed b.
template <class T>
void multiply(const Product<T>& p, const Packed<T>& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    product_columns<P, P::Target::product_packs>(p, b, 0);
  });
}

/// Adds a b^T, for too few columns to fill a pack. The depth is padded with zeros to a whole pack.
template <class T>
void multiply_narrow(const Product<T>& p, const Packed<T>& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index column = 0; column < p.out.columns; ++column) {
      add_over_rows<P>(
          p.out.rows, p.depth, p.rescale.step != 0 ? p.rescale.factors : nullptr,
          p.out.data + column, p.out.stride, [&](Index row, Index k) NADARAYA_INLINE_LAMBDA {
            return P::load(p.a.data + row * p.a.row_stride + k) * b.template load<P>(column, k);
          });
    }
  });
}

/// out(i, k) += a.row(i) . b.row(k). It writes, and reads the rows of b, up to a multiple of four.
template <class T>
void add_all_dots(const Rows<T>& a, const Rows<T>& b, T* out, Index out_stride) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const auto tile = [&]<int Height>(Index i, Index k) NADARAYA_INLINE_LAMBDA {
      P sums[Height][4];
      NADARAYA_UNROLL
      for (int n = 0; n < 4 * Height; ++n) sums[n / 4][n % 4] = P(0);
      for (Index j = 0; j < a.columns; j += P::lanes) {
        NADARAYA_UNROLL
        for (int n = 0; n < 4 * Height; ++n) {
          P& sum = sums[n % Height][n / Height];
          sum = fma(P::load(a.row(i + n % Height) + j), P::load(b.row(k + n / Height) + j), sum);
        }
      }
      NADARAYA_UNROLL
      for (int row = 0; row < Height; ++row) {
        T found[4];
        store_four(sums[row], found);
        NADARAYA_UNROLL
        for (int n = 0; n < 4; ++n) out[(i + row) * out_stride + k + n] += found[n];
      }
    };
    for (Index k = 0; k < b.rows; k += 4) {
      Index i = 0;
      for (; i + 2 <= a.rows; i += 2) tile.template operator()<2>(i, k);
      if (i < a.rows) tile.template operator()<1>(i, k);
    }
  });
}

}  // namespace nadaraya::detail
