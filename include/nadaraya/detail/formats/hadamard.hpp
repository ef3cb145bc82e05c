// Rows that are stored rotated:  x = H y  in each block of 32 columns, where H is the Hadamard
// matrix of +1 and -1, and H H = 32. A large channel is thereby spread over its whole block, and
// no longer sets the step to which the others are rounded.
//
// Decoding never turns a key back, since  q . H y = (H q) . y  and  sum w H y = H sum w y.
#pragma once

#include "nadaraya/detail/formats/format.hpp"

namespace nadaraya::detail {

/// The widest row of a rotated format, so that a few rotated queries fit on the stack.
inline constexpr Index most_rotated_columns = 1024;

/// The steps of H within a pack: lanes `Step` apart become their sum and their difference.
template <int Step = 1, class P, int... Lane>
NADARAYA_INLINE P hadamard_lanes(const P& x, std::integer_sequence<int, Lane...> lanes) {
  if constexpr (Step >= P::lanes) {
    return x;
  } else {
    const P signs(typename P::Register{((Lane & Step) != 0 ? -1.0F : 1.0F)...});
    return hadamard_lanes<2 * Step>(fma(x, signs, swap_groups<Step>(x, lanes)), lanes);
  }
}

/// Stores H times the 32 numbers whose packs `load(column)` gives.
template <class P, class Load>
NADARAYA_INLINE void hadamard(const Load& load, float* to) {
  constexpr int packs = block_columns / P::lanes;
  P x[packs];
  NADARAYA_UNROLL
  for (int i = 0; i < packs; ++i) x[i] = hadamard_lanes(P(load(i * P::lanes)), LaneList<P>{});
  NADARAYA_UNROLL
  for (int step = 1; step < packs; step *= 2) {
    NADARAYA_UNROLL
    for (int i = 0; i < packs; ++i) {
      if ((i & step) != 0) continue;
      const P sum = x[i] + x[i + step];
      x[i + step] = x[i] - x[i + step];
      x[i] = sum;
    }
  }
  NADARAYA_UNROLL
  for (int i = 0; i < packs; ++i) x[i].store(to + i * P::lanes);
}

/// to = H (factor from), where `from` has `columns` numbers and `to` whole blocks. They may be the
/// same array.
template <class P>
NADARAYA_INLINE void hadamard_row(const float* from, Index columns, float factor, float* to) {
  for (Index first = 0; first < columns; first += block_columns) {
    hadamard<P>(
        [&](Index c) NADARAYA_INLINE_LAMBDA {
          const Index left = columns - first - c;
          if (left >= P::lanes) return P::load(from + first + c) * factor;
          return left > 0 ? P::load_first(from + first + c, left) * factor : P(0);
        },
        to + first);
  }
}

/// The functions of a `Decoder` for a format F whose `load` gives y.
template <class F, class T>
struct RotatedRows {
  static constexpr Index height = 4;  // of the tiles of a thin product
  using Spare = std::array<float, height * most_rotated_columns>;

  static void pack(StoredRows from, Index rows, Index columns, const Packed<float>& to,
                   PackOptions<float> options) {
    constexpr Index side = 64;
    alignas(64) std::array<float, side * side> square;
    for (Index row = 0; row < rows; row += side) {
      for (Index column = 0; column < columns; column += side) {
        const Rows<float> part{square.data(), side, std::min(side, rows - row),
                               std::min(side, columns - column)};
        turn_back(from.from_row(row), column, part);
        detail::pack<float, Format<float>>(
            StoredRows::of(part.data, side), part.rows, part.columns,
            options.transposes ? to.from(column, row) : to.from(row, column), options);
      }
    }
  }

  static void dot(const Product<float>& whole, const StreamedRows& from) {
    alignas(64) Spare turned;
    const Index padded = round_up(whole.depth, block_columns);
    for (Index row = 0; row < whole.out.rows; row += height) {
      Rows<float> out = whole.out;
      out.data = whole.out.row(row);
      out.rows = std::min(height, whole.out.rows - row);
      vectorized<float>([=, to = turned.data()]<class P>() NADARAYA_INLINE_LAMBDA {
        for (Index i = 0; i < out.rows; ++i)
          hadamard_row<P>(whole.a.data + (row + i) * whole.a.row_stride, whole.depth, 1,
                          to + i * padded);
      });
      dot_in_place<T, F>({.out = out, .a = {turned.data(), padded}, .depth = padded}, from);
    }
  }

  /// The product must have factors to rescale by.
  static void multiply(const Product<float>& whole, const StreamedRows& from) {
    alignas(64) Spare sums;
    const Index padded = round_up(whole.out.columns, block_columns);
    for (Index row = 0; row < whole.out.rows; row += height) {
      const Rows<float> turned{sums.data(), padded, std::min(height, whole.out.rows - row), padded};
      multiply_in_place<T, F>({.out = turned,
                               .a = {whole.a.data + row * whole.a.row_stride, whole.a.row_stride},
                               .depth = whole.depth},
                              from);
      vectorized<float>([=]<class P>() NADARAYA_INLINE_LAMBDA {
        for (Index i = 0; i < turned.rows; ++i) {
          hadamard_row<P>(turned.row(i), padded, 1, turned.row(i));
          const P rescale = whole.rescale.factors[(row + i) * whole.rescale.step];
          float* const out = whole.out.row(row + i);
          for (Index c = 0; c < whole.out.columns; c += P::lanes)
            fma(rescale, P::load(out + c), P::load(turned.row(i) + c)).store(out + c);
        }
      });
    }
  }

 private:
  static void turn_back(const StoredRows& rows, Index first_column, const Rows<float>& to) {
    vectorized<float>([=]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index i = 0; i < to.rows; ++i) {
        const auto row = rows.open<F>(i);
        for (Index first = 0; first < to.columns; first += block_columns) {
          hadamard<P>(
              [&](Index c)
                  NADARAYA_INLINE_LAMBDA { return row.template load<P>(first_column + first + c); },
              to.row(i) + first);
        }
      }
    });
  }
};

}  // namespace nadaraya::detail
