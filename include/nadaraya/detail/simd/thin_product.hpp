// Products with so few rows of a that packing b would not pay. They read contiguous rows of any
// storage where they lie, as a few far-apart streams that each run in the order of memory.
// A processor fetches those ahead by itself. With neighbouring rows side by side it does not, and
// decoding takes half as long again, whatever is prefetched by hand.
#pragma once

#include "nadaraya/detail/simd/product.hpp"

namespace nadaraya::detail {

/// The last columns of some rows, which do not fill a pack.
template <class S>
struct Tail {
  Rows<S> rows;
  Index count;

  template <class P>
  NADARAYA_INLINE P load(Index row, Index column) const {
    return rows.template load_up_to<P>(row, column, count);
  }
};

/// All columns of `Height` rows.
template <class P, int Height, int Packs, class T, class S>
NADARAYA_INLINE void product_row(const Product<T>& p, const Rows<S>& b, Index row) {
  Index column = 0;
  for (; column + Packs * P::lanes <= p.columns; column += Packs * P::lanes)
    product_tile<P, Height, Packs>(p, b, row, column);
  for (; column < p.columns; column += P::lanes) product_tile<P, Height, 1>(p, b, row, column);
}

/// out = keep * out + a b, for any number of columns. Whole packs of out are written.
template <class T, class S>
void multiply_in_place(const Product<T>& whole, const Strided& from) {
  vectorized<T>([=, later = ones<T>.data()]<class P>() NADARAYA_INLINE_LAMBDA {
    Product<T> p = whole;
    p.columns = whole.columns & -P::lanes;
    constexpr Index streams = 8;
    const Index gap = std::max<Index>(1, divide_up(whole.depth, streams));
    p.a_step = gap;
    for (Index first = 0; first < gap; ++first, ++p.a, p.keep = later) {
      const Rows<S> b = Rows<S>(from.from_row(first), from.row_stride).streamed(whole.columns, gap);
      p.depth = (whole.depth - first + gap - 1) / gap;
      Index row = 0;
      if constexpr (P::Target::has_all_tiles) {
        for (; row + 4 <= p.rows; row += 4) product_row<P, 4, P::Target::product_packs>(p, b, row);
      }
      for (; row < p.rows; ++row) product_row<P, 1, 4>(p, b, row);
      for (row = 0; p.columns < whole.columns && row < p.rows; ++row)
        product_tile<P, 1, 1>(p, Tail<S>{b, whole.columns - p.columns}, row, p.columns);
    }
  });
}

/// `Height` rows of a times `Keys` rows of b that lie `gap` apart, with the depth along the lanes.
template <class P, int Height, int Keys, class T, class S>
NADARAYA_INLINE void dot_tile(const Product<T>& p, const Rows<S>& b, Index row, Index column,
                              Index gap) {
  P sums[Height * Keys / 4][4];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Keys; ++i) sums[i / 4][i % 4] = P(0);
  // Past the last row of b, that row is read again.
  Index source[Keys];
  NADARAYA_UNROLL
  for (int j = 0; j < Keys; ++j) source[j] = std::min(column + j * gap, p.columns - 1);
  const auto add = [&](const auto& rows, Index k) NADARAYA_INLINE_LAMBDA {
    P right[Keys];
    NADARAYA_UNROLL
    for (int j = 0; j < Keys; ++j) right[j] = rows.template load<P>(source[j], k);
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P left = held(P::load(p.a + (row + i) * p.a_stride + k));
      NADARAYA_UNROLL
      for (int j = 0; j < Keys; ++j) {
        P& sum = sums[(i * Keys + j) / 4][(i * Keys + j) % 4];
        sum = fma(left, right[j], sum);
      }
    }
  };
  Index k = 0;
  for (; k + line<T> <= p.depth; k += line<T>) {
    NADARAYA_UNROLL
    for (int j = 0; j < Keys; ++j) b.prefetch(source[j], k, line<T>);
    NADARAYA_UNROLL
    for (Index pack = 0; pack < line<T>; pack += P::lanes) add(b, k + pack);
  }
  for (; k < p.depth; k += P::lanes) add(Tail<S>{b, p.depth - k}, k);
  T totals[Height * Keys];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Keys / 4; ++i) store_four(sums[i], totals + 4 * i);
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Keys; ++i)
    p.out[(row + i / Keys) * p.out_stride + source[i % Keys]] = totals[i];
}

/// out = a b^T, for any depth and columns. The rows of a are padded with zeros to a whole pack.
template <class T, class S>
void dot_in_place(const Product<T>& p, const Strided& b) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const Rows<S> rows = Rows<S>(b, b.row_stride).streamed(p.depth, 1);
    const Index gap = divide_up(p.columns, 4);
    for (Index column = 0; column < gap; ++column) {
      Index row = 0;
      if constexpr (P::Target::has_all_tiles) {
        constexpr int keys = P::Target::product_packs;
        for (; row + 4 <= p.rows; row += 4) {
          for (Index j = 0; j < 4; j += keys)
            dot_tile<P, 4, keys>(p, rows, row, column + j * gap, gap);
        }
      }
      for (; row < p.rows; ++row) dot_tile<P, 1, 4>(p, rows, row, column, gap);
    }
  });
}

}  // namespace nadaraya::detail
