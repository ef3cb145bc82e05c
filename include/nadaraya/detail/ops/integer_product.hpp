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
  const Index* out_rows = nullptr;  // where each row goes, if not to that of its own number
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
    float* const out = p.out.row(p.out_rows != nullptr ? p.out_rows[row + i] : row + i) + column;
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
        // So a sum of 0 leaves the bits that rescaling alone would.
        fma(sum, scale, rescale * P::load(out + j * P::lanes)).store(out + j * P::lanes);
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

template <class P, int Packs>
NADARAYA_INLINE void listed_columns(const Product<float>& p, const Packed<float>& b,
                                    const std::uint8_t* list, Index first, Index column) {
  for (; column + Packs * P::lanes <= p.out.columns; column += Packs * P::lanes) {
    by_four_rows(p.out.rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
      P sums[4][Packs];
      NADARAYA_UNROLL
      for (int n = 0; n < 4 * Packs; ++n) sums[n / Packs][n % Packs] = P(0);
      for (Index k = 0; k < p.depth; ++k) {
        NADARAYA_UNROLL
        for (int n = 0; n < 4 * Packs; ++n) {
          P& sum = sums[n / Packs][n % Packs];
          sum = fma(P(p.a.data[four[n / Packs] * p.a.row_stride + (list[k] - first)]),
                    b.load<P>(list[k], column + n % Packs * P::lanes), sum);
        }
      }
      NADARAYA_UNROLL
      for (int n = 0; n < 4 * Packs; ++n) {
        if (four[0] + n / Packs >= p.out.rows) break;
        float* const out = p.out.row(four[n / Packs]) + column + n % Packs * P::lanes;
        (P::load(out) + sums[n / Packs][n % Packs]).store(out);
      }
    });
  }
  if constexpr (Packs > 1) listed_columns<P, 1>(p, b, list, first, column);
}

/// out += a b in float, over the `depth` listed rows of b. Column 0 of a goes with row `first`.
template <int Bits>
void add_listed_rows(const Product<float>& p, const Packed<float>& b, const std::uint8_t* list,
                     Index first) {
  with_dots<Bits>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    listed_columns<P, P::Target::product_packs>(p, b, list, first, 0);
  });
}

struct LargerBits {
  template <class P>
  NADARAYA_INLINE P operator()(const P& a, const P& b) const {
    return larger_bits(a, b);
  }
};

/// No row is rounded on a smaller scale, so that its step and the reciprocal stay normal numbers.
inline constexpr float least_scale = 0x1p-110F;

/// Goes over `size(row, column)` in some whole packs of columns, for rows up to a multiple of four.
/// It finds each row's largest, which is NaN if one is, and its `sum = add(sum, size, column)`.
template <class P, class Size, class Add>
NADARAYA_INLINE void measure_rows(Index rows, Span columns, float* largest, float* sums,
                                  const Size& size, const Add& add) {
  by_four_rows(rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
    P tops[4] = {P(0), P(0), P(0), P(0)};
    P totals[4] = {P(0), P(0), P(0), P(0)};
    for (Index c = columns.begin; c < columns.end; c += P::lanes) {
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) {
        const P x = size(four[i], c);
        tops[i] = larger_bits(x, tops[i]);
        totals[i] = add(totals[i], x, c);
      }
    }
    store_four(tops, largest + four[0], LargerBits{});
    store_four(totals, sums + four[0]);
  });
}

}  // namespace nadaraya::detail

#endif
