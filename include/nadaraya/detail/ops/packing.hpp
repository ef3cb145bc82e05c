// Packing: the copy from rows of any format, where they lie, into the layout that a product reads.
// F is always a `Format` of detail/formats, which decodes one row.
#pragma once

#include <cstddef>

#include "nadaraya/detail/ops/rows.hpp"

namespace nadaraya::detail {

/// A matrix where it lies. Its rows are evenly spaced, or else listed one by one.
struct StoredRows {
  std::byte* data = nullptr;
  Index row_stride = 0;  // the strides are in elements
  Index column_stride = 0;
  Index element_bytes = 0;
  const float* centres = nullptr;  // for the formats that measure their rows from one
  const std::byte* const* addresses = nullptr;

  /// Of rows in the library's own memory.
  template <class T>
  static StoredRows of(const T* rows, Index stride) {
    return {reinterpret_cast<std::byte*>(const_cast<T*>(rows)), stride, 1, sizeof(T)};
  }

  [[nodiscard]] NADARAYA_INLINE const std::byte* address(Index row) const {
    return addresses != nullptr ? addresses[row] : data + row * (row_stride * element_bytes);
  }

  template <class F>
  [[nodiscard]] NADARAYA_INLINE auto open(Index row) const {
    return F::open(address(row), centres);
  }

  [[nodiscard]] StoredRows from_row(Index row) const {
    StoredRows rest = *this;
    if (data != nullptr) rest.data += row * row_stride * element_bytes;
    if (addresses != nullptr) rest.addresses += row;
    return rest;
  }

  /// Only for plain numbers in evenly spaced rows.
  [[nodiscard]] StoredRows transposed() const {
    return {data, column_stride, row_stride, element_bytes};
  }
};

/// `count` numbers of an open row, and zeros after them. A row of blocks has whole packs.
template <class P, class Row>
NADARAYA_INLINE P load_up_to(const Row& row, Index column, Index count) {
  if constexpr (Row::joint_columns == 1) {
    return count >= P::lanes ? row.template load<P>(column)
                             : row.template load_first<P>(column, count);
  } else {
    return select(P::iota() < count, row.template load<P>(column), P(0));
  }
}

/// A matrix in panels that are one cache line wide, padded with zeros to a whole panel. With a
/// `panel_stride` of one line it is simply row-major.
template <class T>
struct Packed {
  T* data = nullptr;
  Index row_stride = line<T>;
  Index panel_stride = line<T>;

  /// Each panel in one piece, so that a product reads it in order.
  static Packed tall(T* data, Index rows) { return {data, line<T>, (rows | 1) * line<T>}; }
  static Index size_of_tall(Index rows, Index columns) {
    return (rows | 1) * round_up(columns, line<T>);
  }

  [[nodiscard]] NADARAYA_INLINE T* address(Index row, Index column) const {
    const auto across = static_cast<std::size_t>(column);
    return data + static_cast<Index>(across / line<T>) * panel_stride +
           static_cast<Index>(across % line<T>) + row * row_stride;
  }

  /// Of a row-major one: its first rows, with their columns rounded up to whole packs.
  [[nodiscard]] Rows<T> block(Index rows, Index columns) const {
    return {data, row_stride, rows, round_up(columns, active_lanes<T>())};
  }

  /// The column has to start a panel.
  [[nodiscard]] Packed from(Index row, Index column) const {
    return {address(row, column), row_stride, panel_stride};
  }

  template <class P>
  NADARAYA_INLINE P load(Index row, Index column) const {
    return P::load(address(row, column));
  }
};

/// What a copy does on its way.
template <class T>
struct PackOptions {
  T factor = 1;
  bool transposes = false;
};

template <class P, class F, class T>
NADARAYA_INLINE void copy_rows(const StoredRows& from, Index rows, Index columns, T factor,
                               const Packed<T>& to) {
  const Index whole = columns / P::lanes * P::lanes;
  for (Index i = 0; i < rows; ++i) {
    const auto row = from.open<F>(i);
    Index column = 0;
    for (; column < whole; column += P::lanes)
      (row.template load<P>(column) * factor).store(to.address(i, column));
    for (; column < round_up(columns, line<T>); column += P::lanes) {
      const P rest = column < columns ? load_up_to<P>(row, column, columns - column) : P(0);
      (rest * factor).store(to.address(i, column));
    }
  }
}

/// Row i of `from` becomes column i of `to`. Both sizes are whole numbers of packs.
template <class P, class F, class T>
NADARAYA_INLINE void transpose_squares(const StoredRows& from, Index rows, Index columns, T factor,
                                       const Packed<T>& to) {
  for (Index first = 0; first < rows; first += P::lanes) {
    const std::byte* starts[static_cast<std::size_t>(P::lanes)];
    for (int i = 0; i < P::lanes; ++i) starts[i] = from.address(first + i);
    for (Index column = 0; column < columns; column += P::lanes) {
      P square[static_cast<std::size_t>(P::lanes)];
      NADARAYA_UNROLL
      for (int i = 0; i < P::lanes; ++i)
        square[i] = F::open(starts[i], from.centres).template load<P>(column) * factor;
      transpose(square);
      T* const corner = to.address(column, first);
      NADARAYA_UNROLL
      for (int i = 0; i < P::lanes; ++i) square[i].store(corner + i * to.row_stride);
    }
  }
}

/// The copy of some rows and columns of `from`, number by number.
template <class T, class F>
NADARAYA_ONCE void copy_elements(const StoredRows& from, Span rows, Span columns, Packed<T> to,
                                 PackOptions<T> options) {
  const auto target = [=](Index i, Index c) NADARAYA_INLINE_LAMBDA -> T& {
    return options.transposes ? *to.address(c, i) : *to.address(i, c);
  };
  if constexpr (F::joint_columns == 1) {
    for (Index i = rows.begin; i < rows.end && !columns.empty(); ++i) {
      const auto row = from.open<F>(i);
      for (Index c = columns.begin; c < columns.end; ++c)
        target(i, c) = convert<T>(row.numbers[c * from.column_stride]) * options.factor;
    }
  } else {
    // By the same instructions as in a square, or a row's last bits would depend on its place.
    vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index i = rows.begin; i < rows.end; ++i) {
        for (Index first = columns.begin; first < columns.end; first += P::lanes) {
          const P x = from.open<F>(i).template load<P>(first) * options.factor;
          for (Index c = first; c < std::min(columns.end, first + P::lanes); ++c)
            target(i, c) = x.value[c - first];
        }
      }
    });
  }
}

/// Copies `rows` x `columns` numbers of `from`, or their transpose, and pads the result's rows.
template <class T, class F>
void pack(StoredRows from, Index rows, Index columns, const Packed<T>& to,
          PackOptions<T> options = {}) {
  // A column-major matrix is the transpose of one with contiguous rows.
  if (from.addresses == nullptr && from.column_stride != 1 && from.row_stride == 1) {
    from = from.transposed();
    std::swap(rows, columns);
    options.transposes = !options.transposes;
  }
  const T factor = options.factor;
  if (from.column_stride == 1 && !options.transposes) {
    return vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
      copy_rows<P, F>(from, rows, columns, factor, to);
    });
  }
  const Index lanes = active_lanes<T>();
  const Index square_columns = from.column_stride == 1 ? columns & -lanes : 0;
  const Index square_rows = square_columns > 0 ? rows & -lanes : 0;
  if (square_rows > 0) {
    vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
      transpose_squares<P, F>(from, square_rows, square_columns, factor, to);
    });
  }
  const auto [height, width] =
      options.transposes ? std::pair(columns, rows) : std::pair(rows, columns);
  for (Index row = 0; row < height && width % line<T> != 0; ++row)
    std::fill_n(to.address(row, width), round_up(width, line<T>) - width, T{0});
  copy_elements<T, F>(from, {0, square_rows}, {square_columns, columns}, to, options);
  copy_elements<T, F>(from, {square_rows, rows}, {0, columns}, to, options);
}

template <class T>
using PackFunction = void (*)(StoredRows, Index rows, Index columns, const Packed<T>&,
                              PackOptions<T>);

/// Rows of sums, each with a number to divide it by.
template <class T>
struct Quotients {
  const T* sums;
  Index stride;
  const T* divisors;
  Index divisor_stride;
};

/// Stores `rows` x `columns` quotients as S.
template <class T, class S>
void unpack(const Quotients<T>& from, Index rows, Index columns, const StoredRows& to) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const Index whole = to.column_stride == 1 ? columns / P::lanes * P::lanes : 0;
    for (Index row = 0; row < rows; ++row) {
      const T* const sums = from.sums + row * from.stride;
      const T divisor = from.divisors[row * from.divisor_stride];
      S* const out = reinterpret_cast<S*>(to.data) + row * to.row_stride;
      for (Index column = 0; column < whole; column += P::lanes)
        (P::load(sums + column) / divisor).store(out + column);
      for (Index column = whole; column < columns; ++column)
        out[column * to.column_stride] = convert<S>(sums[column] / divisor);
    }
  });
}

}  // namespace nadaraya::detail
