// Products with so few rows of a that packing b would not pay, as in decoding. They read the rows
// of b where they lie, in any format F, as a few far-apart streams that each run in the order of
// memory. A processor fetches those ahead by itself. With neighbouring rows side by side it does
// not, and decoding takes half as long again, whatever is prefetched by hand.
#pragma once

#include "nadaraya/detail/ops/product.hpp"

namespace nadaraya::detail {

/// Every `step`-th row of b, of which `width` columns are read. Long rows with no gaps need no
/// prefetching. Others are asked for a few rows ahead.
template <class F, bool IsListed>
RowReader<F, IsListed> streams_of(const StoredRows& b, Index width, Index step) {
  RowReader<F, IsListed> reader(b);
  const Index bytes = F::bytes_for(width);
  if (IsListed) {
    reader.ahead = step == 1 ? StoredRows::spare_addresses : StoredRows::spare_addresses / 2;
  } else if (reader.step != bytes || bytes < 512) {
    reader.ahead = reader.step * (bytes > 128 ? 3 : 6);
  }
  reader.step *= step;
  return reader;
}

/// The last `count` columns of some rows, which do not fill a pack.
template <class Reader>
struct Tail {
  Reader rows;
  Index count;

  template <class P>
  NADARAYA_INLINE P load(Index row, Index column) const {
    return rows.template load_up_to<P>(row, column, count);
  }
};

/// All whole packs of `Height` rows.
template <class P, int Height, int Packs, class T, class B>
NADARAYA_INLINE void product_row(const Product<T>& p, const B& b, Index row) {
  Index column = 0;
  for (; column + Packs * P::lanes <= p.out.columns; column += Packs * P::lanes)
    product_tile<P, Height, Packs>(p, b, row, column);
  for (; column < p.out.columns; column += P::lanes) product_tile<P, Height, 1>(p, b, row, column);
}

/// The product, for any number of columns. Whole packs of `out` are written.
template <class T, class F, bool IsListed>
void multiply_in_place(const Product<T>& whole, const StoredRows& from) {
  constexpr Index streams = 8;  // each sum is loaded and stored once for this many rows
  const Index gap = std::max<Index>(1, divide_up(whole.depth, streams));
  vectorized<T>([=, all = streams_of<F, IsListed>(from, whole.out.columns,
                                                  gap)]<class P>() NADARAYA_INLINE_LAMBDA {
    Product<T> p = whole;
    p.out.columns = whole.out.columns & -P::lanes;
    p.a.column_stride = gap;
    auto b = all;
    for (Index first = 0; first < gap; ++first, ++p.a.data, p.rescale = adding<T>) {
      if (IsListed) b.addresses = all.addresses + first;
      if (!IsListed) b.data = all.data + first * from.row_stride * from.element_bytes;
      p.depth = (whole.depth - first + gap - 1) / gap;
      for (Index k = 0; IsListed && k < p.depth; ++k) b.prefetch_end(k, whole.out.columns);
      Index row = 0;
      if constexpr (P::Target::has_all_tiles) {
        for (; row + 4 <= p.out.rows; row += 4)
          product_row<P, 4, P::Target::product_packs>(p, b, row);
      }
      for (; row < p.out.rows; ++row) product_row<P, 1, 4>(p, b, row);
      const Tail<decltype(b)> tail{b, whole.out.columns - p.out.columns};
      for (row = 0; tail.count > 0 && row < p.out.rows; ++row)
        product_tile<P, 1, 1>(p, tail, row, p.out.columns);
    }
  });
}

/// `Height` rows of a times `Keys` rows of b that lie `gap` apart, with the depth along the lanes.
template <class P, int Height, int Keys, class T, class Reader>
NADARAYA_INLINE void dot_tile(const Product<T>& p, const Reader& b, Index row, Index column,
                              Index gap) {
  P sums[Height * Keys / 4][4];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Keys; ++i) sums[i / 4][i % 4] = P(0);
  // Past the last row of b, that row is read again.
  Index source[Keys];
  NADARAYA_UNROLL
  for (int j = 0; j < Keys; ++j) source[j] = std::min(column + j * gap, p.out.columns - 1);
  const auto add = [&](const auto& rows, Index k) NADARAYA_INLINE_LAMBDA {
    P right[Keys];
    NADARAYA_UNROLL
    for (int j = 0; j < Keys; ++j) right[j] = rows.template load<P>(source[j], k);
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P left = held(P::load(p.a.data + (row + i) * p.a.row_stride + k));
      NADARAYA_UNROLL
      for (int j = 0; j < Keys; ++j) {
        P& sum = sums[(i * Keys + j) / 4][(i * Keys + j) % 4];
        sum = fma(left, right[j], sum);
      }
    }
  };
  NADARAYA_UNROLL
  for (int j = 0; j < Keys; ++j) b.prefetch_end(source[j], p.depth);
  Index k = 0;
  for (; k + line<T> <= p.depth; k += line<T>) {
    NADARAYA_UNROLL
    for (int j = 0; j < Keys; ++j) b.prefetch(source[j], k, line<T>);
    NADARAYA_UNROLL
    for (Index pack = 0; pack < line<T>; pack += P::lanes) add(b, k + pack);
  }
  for (; k < p.depth; k += P::lanes) add(Tail<Reader>{b, p.depth - k}, k);
  T totals[Height * Keys];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Keys / 4; ++i) store_four(sums[i], totals + 4 * i);
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Keys; ++i) p.out.row(row + i / Keys)[source[i % Keys]] = totals[i];
}

/// out = a b^T, for any depth and columns. The rows of a are padded with zeros to a whole pack.
template <class T, class F, bool IsListed>
void dot_in_place(const Product<T>& p, const StoredRows& from) {
  vectorized<T>([=, b = streams_of<F, IsListed>(from, p.depth, 1)]<class P>()
                    NADARAYA_INLINE_LAMBDA {
                      const Index gap = divide_up(p.out.columns, 4);
                      for (Index column = 0; column < gap; ++column) {
                        Index row = 0;
                        if constexpr (P::Target::has_all_tiles) {
                          constexpr int keys = P::Target::product_packs;
                          for (; row + 4 <= p.out.rows; row += 4) {
                            for (Index j = 0; j < 4; j += keys)
                              dot_tile<P, 4, keys>(p, b, row, column + j * gap, gap);
                          }
                        }
                        for (; row < p.out.rows; ++row) dot_tile<P, 1, 4>(p, b, row, column, gap);
                      }
                    });
}

}  // namespace nadaraya::detail
