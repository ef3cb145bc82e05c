// Products with so few rows of a that packing b would not pay, as in decoding. They read the rows
// of b where they lie, in any format F, and decode each number once for up to four rows of a.
#pragma once

#include "nadaraya/detail/products/packed.hpp"
#include "nadaraya/detail/products/row_list.hpp"

namespace nadaraya::detail {

/// `by_heights` for a thin product. Rows that need no decoding are bound by memory, and so are not
/// worth the compile time of every height.
template <class P, class F, class Body>
NADARAYA_INLINE void by_thin_heights(Index rows, const Body& body) {
  if constexpr (!P::Target::has_all_tiles) {
    by_heights<1>(rows, body);
  } else if constexpr (F::bytes_for(32) == 32 * sizeof(typename P::Scalar)) {
    by_heights<4, 1>(rows, body);
  } else {
    by_heights<4, 3, 2, 1>(rows, body);
  }
}

/// The packs across a tile of this height that the registers hold.
template <class P, int Height>
inline constexpr int thin_packs = Height <= 2 ? 4 : P::Target::product_packs;

/// `Height` rows of the product, for a run of the rows of b.
template <class P, class F, int Height, class T>
NADARAYA_INLINE void multiply_run(const Product<T>& p, Index row, const std::byte* const* rows,
                                  const std::byte* const* later, const float* centres) {
  constexpr int packs = thin_packs<P, Height>;
  constexpr Index width = packs * P::lanes;
  constexpr Index bytes = (F::bytes_for(512) - F::bytes_for(0)) * width / 512;
  const Index columns = p.out.columns;
  Index column = 0;
  for (; column + width <= columns; column += width) {
    const Index within = width % F::joint_columns == 0 ? 0 : column & (F::joint_columns - width);
    const Index offset = offset_of_part<bytes>(F::bytes_for(column), F::bytes_for(column + width));
    const auto right = [&](Index k, P(&to)[packs]) NADARAYA_INLINE_LAMBDA {
      prefetch_part<bytes>(later[k], offset);
      const auto part = F::open(rows[k], centres).from(column - within);
      NADARAYA_UNROLL
      for (int j = 0; j < packs; ++j) to[j] = part.template load<P>(within + j * P::lanes);
    };
    product_tile<P, Height, packs>(p, right, row, column);
  }
  for (; column < columns; column += P::lanes) {
    const Index offset = column == 0 ? 0 : F::bytes_for(std::min(columns, column + P::lanes)) - 1;
    const auto right = [&](Index k, P(&to)[1]) NADARAYA_INLINE_LAMBDA {
      prefetch_line<true>(later[k], offset);
      to[0] = load_up_to<P>(F::open(rows[k], centres), column, columns - column);
    };
    product_tile<P, Height, 1>(p, right, row, column);
  }
}

/// The product, for any number of columns. Whole packs of `out` are written.
template <class T, class F>
void multiply_in_place(const Product<T>& whole, const StreamedRows& b) {
  vectorized<T>([whole, &b]<class P>() NADARAYA_INLINE_LAMBDA {
    // The tiles go across a run of rows. Where memory is the limit, long rows go in short runs.
    const Index bytes = F::bytes_for(whole.out.columns);
    const Index run = bytes > 1024 && whole.out.rows <= 2 ? 8 : 32;
    RowList list;
    Product<T> p = whole;
    p.a.column_stride = 1;
    for (Index first = 0; first == 0 || first < whole.depth; first += run, p.rescale = adding<T>) {
      if (first % RowList::most_rows == 0) list.fill(b, first, whole.depth, bytes, run);
      const std::byte* const* const rows = list.rows + first % RowList::most_rows;
      p.a.data = whole.a.data + first;
      p.depth = std::min(run, whole.depth - first);
      by_thin_heights<P, F>(p.out.rows, [&]<int Height>(Index row) NADARAYA_INLINE_LAMBDA {
        multiply_run<P, F, Height>(p, row, rows, list.later + first % RowList::most_rows,
                                   b.rows.centres);
      });
    }
  });
}

/// The sums of `Height` rows of a times `Keys` rows of b, with the depth along the lanes.
template <class P, int Height>
struct DotTile {
  static constexpr int keys = thin_packs<P, Height>;
  static constexpr int count = (Height == 3 ? 4 : Height) * keys;

  P sums[count];

  NADARAYA_INLINE DotTile() {
    NADARAYA_UNROLL
    for (int i = 0; i < count; ++i) sums[i] = P(0);
  }

  NADARAYA_INLINE P& at(int row, int key) { return sums[row * keys + key]; }

  /// Adds up the lanes of each sum. The keys go to columns that lie `gap` apart.
  NADARAYA_INLINE void store(const Rows<typename P::Scalar>& out, Index row, Index column,
                             Index gap) {
    fold_each<count>(sums, Plus{});
    typename P::Scalar totals[std::max<Index>(count, P::lanes)];
    NADARAYA_UNROLL
    for (int i = 0; i < count; i += P::lanes) sums[i / P::lanes].store(totals + i);
    if (gap == 1) {
      NADARAYA_UNROLL
      for (int i = 0; i < Height; ++i)
        std::memcpy(out.row(row + i) + column, totals + i * keys, keys * sizeof(*totals));
    } else {
      NADARAYA_UNROLL
      for (int i = 0; i < Height * keys; ++i)
        out.row(row + i / keys)[column + i % keys * gap] = totals[i];
    }
  }
};

template <class P, class F, int Height, class T>
NADARAYA_INLINE DotTile<P, Height> dot_tile(const T* a, Index stride, Index depth,
                                            const std::byte* const* b, const float* centres) {
  DotTile<P, Height> tile;
  decltype(F::open(*b, centres)) rows[tile.keys];
  NADARAYA_UNROLL
  for (int j = 0; j < tile.keys; ++j) rows[j] = F::open(b[j], centres);
  const auto add = [&](Index c, const auto& load) NADARAYA_INLINE_LAMBDA {
    P right[tile.keys];
    NADARAYA_UNROLL
    for (int j = 0; j < tile.keys; ++j) right[j] = load(rows[j]);
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P left = held(P::load(a + i * stride + c));
      NADARAYA_UNROLL
      for (int j = 0; j < tile.keys; ++j) tile.at(i, j) = fma(left, right[j], tile.at(i, j));
    }
  };
  constexpr Index step = std::max<Index>(2 * P::lanes, F::joint_columns);
  for (; depth >= step; depth -= step, a += step) {
    NADARAYA_UNROLL
    for (Index c = 0; c < step; c += P::lanes)
      add(c, [&](const auto& row) NADARAYA_INLINE_LAMBDA { return row.template load<P>(c); });
    NADARAYA_UNROLL
    for (int j = 0; j < tile.keys; ++j) rows[j] = rows[j].from(step);
  }
  for (Index c = 0; c < depth; c += P::lanes)
    add(c,
        [&](const auto& row) NADARAYA_INLINE_LAMBDA { return load_up_to<P>(row, c, depth - c); });
  return tile;
}

/// out = a b^T, for any depth and columns. The rows of a are padded with zeros to a whole pack.
/// It writes up to a multiple of four columns.
template <class T, class F>
void dot_in_place(const Product<T>& p, const StreamedRows& b) {
  vectorized<T>([p, &b]<class P>() NADARAYA_INLINE_LAMBDA {
    const Index bytes = F::bytes_for(p.depth);
    const float* const centres = b.rows.centres;
    const Index tiles = divide_up(p.out.columns, 4);
    const Index step = b.rows.row_stride * b.rows.element_bytes;
    const bool in_streams = suits_streams(b.rows, bytes, p.out.rows);
    const Index gap = in_streams ? tiles : 1;
    RowList list;
    for (Index i = 0; i < tiles; ++i) {
      const std::byte** rows = list.rows;
      if (in_streams) {
        NADARAYA_UNROLL
        for (Index j = 0; j < 4; ++j)
          rows[j] = b.rows.data + std::min(i + j * gap, p.out.columns - 1) * step;
        for (Index offset = 0; bytes < 512 && offset < bytes; offset += 64) {
          NADARAYA_UNROLL
          for (Index j = 0; j < 4; ++j) prefetch_line<false>(rows[j], offset + 4 * step);
        }
      } else {
        const Index place = 4 * i & (RowList::most_rows - 1);
        if (place == 0) list.fill(b, 4 * i, p.out.columns, bytes, 4);
        prefetch_four(list.later + place, bytes);
        rows += place;
      }
      by_thin_heights<P, F>(p.out.rows, [&]<int Height>(Index row) NADARAYA_INLINE_LAMBDA {
        for (Index j = 0; j < 4; j += thin_packs<P, Height>) {
          dot_tile<P, F, Height>(p.a.data + row * p.a.row_stride, p.a.row_stride, p.depth, rows + j,
                                 centres)
              .store(p.out, row, (in_streams ? i : 4 * i) + j * gap, gap);
        }
      });
    }
  });
}

}  // namespace nadaraya::detail
