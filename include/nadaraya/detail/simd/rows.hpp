// The two layouts that the tile primitives read, and the copies between them and a user's memory.
#pragma once

#include <cstddef>

#include "nadaraya/detail/simd/dispatch.hpp"
#include "nadaraya/detail/simd/shuffle.hpp"

namespace nadaraya::detail {

/// The columns of an int8 row that share a scale.
inline constexpr Index scale_block = 32;

/// A matrix where it lies, of any scalar. The strides are in elements.
struct Strided {
  std::byte* data = nullptr;
  Index row_stride = 0;
  Index column_stride = 0;
  Index element_bytes = 0;
  // For int8, x = integer * scale + centre. Each block of each row has a scale, and the number
  // before a row's first scale says where in `centres` its centre starts.
  const float* scales = nullptr;
  Index scale_stride = 0;
  const float* centres = nullptr;

  [[nodiscard]] Strided from_row(Index row) const {
    Strided rest = *this;
    if (data != nullptr) rest.data += row * row_stride * element_bytes;
    if (scales != nullptr) rest.scales += row * scale_stride;
    return rest;
  }

  [[nodiscard]] Strided transposed() const {
    Strided other = *this;
    std::swap(other.row_stride, other.column_stride);
    return other;
  }
};

/// Contiguous rows of S, converted in registers as they are read.
template <class S>
struct Rows {
  const S* data;
  Index stride;
  const float* scales;
  Index scale_stride;
  const float* centres;
  Index ahead = 0;  // the elements from one that is read to the one that is asked for

  Rows(const Strided& from, Index row_stride)
      : data(reinterpret_cast<const S*>(from.data)),
        stride(row_stride),
        scales(from.scales),
        scale_stride(from.scale_stride),
        centres(from.centres) {}

  /// Every `step`-th row, of which `width` elements are read. Long rows with no gaps need no help.
  [[nodiscard]] Rows streamed(Index width, Index step) const {
    const Index bytes = std::max<Index>(1, width) * static_cast<Index>(sizeof(S));
    Rows some = *this;
    some.ahead = stride == width && bytes >= 512 ? 0 : stride * (bytes > 128 ? 3 : 6);
    some.stride *= step;
    some.scale_stride *= step;
    return some;
  }

  template <class P>
  NADARAYA_INLINE P load(Index row, Index column) const {
    return scaled(P::load(data + row * stride + column), row, column, P::lanes);
  }

  /// Reads no further than `count` elements.
  template <class P>
  NADARAYA_INLINE P load_up_to(Index row, Index column, Index count) const {
    if (count >= P::lanes) return load<P>(row, column);
    return scaled(P::load_first(data + row * stride + column, count), row, column, count);
  }

  /// Asks for `count` elements of a later row. The address may lie outside the data, so it is
  /// formed as an integer.
  NADARAYA_INLINE void prefetch([[maybe_unused]] Index row, [[maybe_unused]] Index column,
                                [[maybe_unused]] Index count) const {
#ifdef NADARAYA_GNU
    constexpr auto size = static_cast<Index>(sizeof(S));
    asm volatile("");  // or GCC takes this function for one with no effect, and drops its calls
    NADARAYA_UNROLL
    for (Index i = 0; i < count * size; i += 64) {
      const auto offset = static_cast<std::uintptr_t>((row * stride + column + ahead) * size + i);
      const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(data) + offset;
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      __builtin_prefetch(reinterpret_cast<const void*>(address));
    }
#endif
  }

 private:
  template <class P>
  NADARAYA_INLINE P scaled(const P& x, Index row, Index column,
                           [[maybe_unused]] Index count) const {
    if constexpr (std::same_as<S, std::int8_t>) {
      const float* const own = scales + row * scale_stride;
      const float* const centre = centres + std::bit_cast<std::int32_t>(own[-1]) + column;
      return fma(x, P(own[static_cast<std::size_t>(column) / scale_block]),
                 count >= P::lanes ? P::load(centre) : P::load_first(centre, count));
    } else {
      return x;
    }
  }
};

/// A matrix in panels of one cache line's width, padded with zeros to a whole panel. With a
/// `panel_stride` of one line it is row-major.
template <class T>
struct Panels {
  T* data = nullptr;
  Index row_stride = line<T>;
  Index panel_stride = line<T>;

  /// Each panel in one piece, so that a product reads it in order.
  static Panels tall(T* data, Index rows) { return {data, line<T>, (rows | 1) * line<T>}; }
  static Index size_of_tall(Index rows, Index columns) {
    return (rows | 1) * round_up(columns, line<T>);
  }

  [[nodiscard]] NADARAYA_INLINE T* address(Index row, Index column) const {
    const auto across = static_cast<std::size_t>(column);
    return data + static_cast<Index>(across / line<T>) * panel_stride +
           static_cast<Index>(across % line<T>) + row * row_stride;
  }

  /// The column has to start a panel.
  [[nodiscard]] Panels from(Index row, Index column) const {
    return {address(row, column), row_stride, panel_stride};
  }

  template <class P>
  NADARAYA_INLINE P load(Index row, Index column) const {
    return P::load(address(row, column));
  }
};

template <class P, class S, class T>
NADARAYA_INLINE void copy_rows(const Rows<S>& from, Index rows, Index columns, T factor,
                               const Panels<T>& to) {
  const Index whole = columns / P::lanes * P::lanes;
  for (Index row = 0; row < rows; ++row) {
    Index column = 0;
    for (; column < whole; column += P::lanes) {
      (from.template load<P>(row, column) * factor).store(to.address(row, column));
    }
    for (; column < round_up(columns, line<T>); column += P::lanes) {
      const P rest =
          column < columns ? from.template load_up_to<P>(row, column, columns - column) : P(0);
      (rest * factor).store(to.address(row, column));
    }
  }
}

/// Row i of `from` becomes column i of `to`. Only whole squares: the caller does the rest.
template <class P, class S, class T>
NADARAYA_INLINE void copy_squares(const Rows<S>& from, Index rows, Index columns, T factor,
                                  const Panels<T>& to) {
  for (Index column = 0; column < columns; column += P::lanes) {
    for (Index row = 0; row < rows; row += P::lanes) {
      P square[static_cast<std::size_t>(P::lanes)];
      NADARAYA_UNROLL
      for (int i = 0; i < P::lanes; ++i)
        square[i] = from.template load<P>(column + i, row) * factor;
      transpose(square);
      T* const corner = to.address(row, column);
      NADARAYA_UNROLL
      for (int i = 0; i < P::lanes; ++i) square[i].store(corner + i * to.row_stride);
    }
  }
}

/// to = factor * from, element by element, over the given rows and columns.
template <class T, class S>
NADARAYA_ONCE void copy_elements(const Strided& from, Span rows, Span columns, T factor,
                                 const Panels<T>& to) {
  const S* const data = reinterpret_cast<const S*>(from.data);
  const Strided in = from;  // copies, which no store can change
  const Panels<T> out = to;
  for (Index column = columns.begin; column < columns.end; ++column) {
    T* const target = out.address(0, column);
    for (Index row = rows.begin; row < rows.end; ++row) {
      T x = convert<T>(data[row * in.row_stride + column * in.column_stride]);
      // Rows of int8 are contiguous, so they come here only transposed.
      if constexpr (std::same_as<S, std::int8_t>) {
        const float* const own = in.scales + column * in.scale_stride;
        x = x * own[row / scale_block] + in.centres[std::bit_cast<std::int32_t>(own[-1]) + row];
      }
      target[row * out.row_stride] = x * factor;
    }
  }
}

/// to = factor * from, for `rows` x `columns` elements of S with any strides.
template <class T, class S>
void pack(const Strided& from, Index rows, Index columns, T factor, const Panels<T>& to) {
  if (from.column_stride == 1) {
    vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
      copy_rows<P>(Rows<S>(from, from.row_stride), rows, columns, factor, to);
    });
    return;
  }
  const Index lanes = active_lanes<T>();
  const Index square_rows = from.row_stride == 1 ? rows & -lanes : 0;
  const Index square_columns = columns & -lanes;
  if (square_rows > 0) {
    vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
      copy_squares<P>(Rows<S>(from, from.column_stride), square_rows, square_columns, factor, to);
    });
  }
  for (Index row = 0; row < rows && columns % line<T> != 0; ++row) {
    std::fill_n(to.address(row, columns), round_up(columns, line<T>) - columns, T{0});
  }
  if (square_columns < columns)
    copy_elements<T, S>(from, {0, square_rows}, {square_columns, columns}, factor, to);
  if (square_rows < rows) copy_elements<T, S>(from, {square_rows, rows}, {0, columns}, factor, to);
}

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
void unpack(const Quotients<T>& from, Index rows, Index columns, const Strided& to) {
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
