// The matrix product on words of small integers, and the rounding that makes them:
//
//   out[i][j] = rescale[i] * out[i][j] + row_scale[i] * column_scale[j] * (a b)[i][j]
//
// Each row is rounded on a scale of its own, so no query, key or value costs another its digits.
// The words lie in arrays of float, in the layouts of product.hpp. A word joins the same lane of
// neighbouring packs, on both sides alike, so making it takes no shuffle.
#pragma once

#include "nadaraya/detail/ops/product.hpp"
#include "nadaraya/detail/simd/integers.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// The depth counts words.
struct IntegerProduct : Product<float> {
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
};

template <class P, int Bits, int Height, int Packs, bool MayOverhang>
NADARAYA_INLINE void integer_tile(const IntegerProduct& p, const Packed<float>& b, Index row,
                                  Index column) {
  const Index last = MayOverhang ? std::min<Index>(Height, p.out.rows - row) - 1 : Height - 1;
  const float* const a = p.a.data + row * p.a.row_stride;
  P sums[Height][Packs];
  NADARAYA_UNROLL
  for (int i = 0; i < Height * Packs; ++i) sums[i / Packs][i % Packs] = P(0);
  for (Index k = 0; k < p.depth; ++k) {
    P right[Packs];
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) right[j] = b.load<P>(k, column + j * P::lanes);
    NADARAYA_UNROLL
    for (int i = 0; i < Height; ++i) {
      const P left = a[(i < last ? i : last) * p.a.row_stride + k];
      NADARAYA_UNROLL
      for (int j = 0; j < Packs; ++j) add_dots<Bits>(sums[i][j], left, right[j]);
    }
  }

  NADARAYA_UNROLL
  for (int i = 0; i < Height; ++i) {
    if (i > last) break;
    float* const out = p.out.row(row + i) + column;
    const P scale = p.row_scales[row + i];
    P excess(0);  // what the offset of b has added; it is below 2^24, and so exact
    if constexpr (constexpr std::uint32_t offset = dot_offset<typename P::Target>; offset != 0) {
      const P offsets = P::from_bits(typename P::Integers{} + offset * 0x01010101U);
      for (Index k = 0; k < p.depth; k += P::lanes)
        add_dots<Bits>(excess, P::load(a + i * p.a.row_stride + k), offsets);
      excess = lane_sum(sums_as_float(excess));
    }
    NADARAYA_UNROLL
    for (int j = 0; j < Packs; ++j) {
      P sum = sums_as_float(sums[i][j]);
      if constexpr (dot_offset<typename P::Target> != 0) sum -= excess;
      if (p.column_scales != nullptr) {
        (sum * P::load(p.column_scales + column + j * P::lanes) * scale).store(out + j * P::lanes);
      } else {
        const P rescale = p.rescale.factors[(row + i) * p.rescale.step];
        fma(rescale, P::load(out + j * P::lanes), sum * scale).store(out + j * P::lanes);
      }
    }
  }
}

template <class P, int Bits, int Packs>
NADARAYA_INLINE void integer_columns(const IntegerProduct& p, const Packed<float>& b,
                                     Index column) {
  for (; column + Packs * P::lanes <= p.out.columns; column += Packs * P::lanes) {
    Index row = 0;
    if constexpr (Packs == P::Target::product_packs) {
      for (; row + 6 <= p.out.rows; row += 6)
        integer_tile<P, Bits, 6, Packs, false>(p, b, row, column);
    }
    for (; row < p.out.rows; row += 6) integer_tile<P, Bits, 6, Packs, true>(p, b, row, column);
  }
  if constexpr (Packs > 1) integer_columns<P, Bits, Packs / 2>(p, b, column);
}

/// It has either scales for its columns and overwrites `out`, or else factors to rescale that by.
template <int Bits>
void multiply_integers(const IntegerProduct& p, const Packed<float>& b) {
  with_dots<Bits>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    integer_columns<P, Bits, P::Target::product_packs>(p, b, 0);
  });
}

struct LargerBits {
  template <class P>
  NADARAYA_INLINE P operator()(const P& a, const P& b) const {
    return larger_bits(a, b);
  }
};

/// Sets `largest[row]` to the largest of `size(row, column)` over some whole packs of columns, for
/// rows up to a multiple of four. It is NaN if one is.
template <class P, class Size>
NADARAYA_INLINE void largest_in_rows(Index rows, Span columns, float* largest, const Size& size) {
  by_four_rows(rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
    P tops[4] = {P(0), P(0), P(0), P(0)};
    for (Index c = columns.begin; c < columns.end; c += P::lanes) {
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) tops[i] = larger_bits(P(size(four[i], c)), tops[i]);
    }
    store_four(tops, largest + four[0], LargerBits{});
  });
}

/// For rows whose largest numbers become the integer `most`: turns those numbers into the rows'
/// steps, and gives the reciprocals. Both arrays have whole packs.
template <class P>
NADARAYA_INLINE void find_steps(Index rows, float most, float* steps, float* reciprocals) {
  for (Index row = 0; row < rows; row += P::lanes) {
    // From here on, neither a step nor its reciprocal leaves the normal numbers.
    const P largest = larger_bits(P::load(steps + row), P(0x1p-110F));
    (largest * (1 / most)).store(steps + row);
    (most / largest).store(reciprocals + row);
  }
}

}  // namespace nadaraya::detail

#endif
