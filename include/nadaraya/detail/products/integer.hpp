// The matrix product on words of small integers, and the rounding that makes them:
//
//   out[i][j] = rescale[i] * out[i][j] + row_scale[i] * column_scale[j] * (a b)[i][j]
//
// Each row is rounded on a scale of its own, so no query, key or value costs another its digits.
// The words lie in arrays of float, in the layouts of packed.hpp. A word joins the same lane of
// neighbouring packs, on both sides alike, so making it takes no shuffle.
#pragma once

#include "nadaraya/detail/products/key_tile.hpp"
#include "nadaraya/detail/simd/integers.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// The depth counts words.
struct IntegerProduct : Product<float> {
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const Index* out_rows = nullptr;  // where each row goes, if not to that of its own number
};

/// Whether a product has a faster form, and takes it: VNNI in 16 bits on x86, and i8mm on Arm.
template <int Bits, class Isa>
inline constexpr bool has_faster_form = Bits == (dot_offset<Isa> != 0 ? 8 : 16);

inline bool takes_faster_form(const Processor& processor) {
  return processor.has_neon ? processor.has_i8mm : processor.has_dots;
}

/// `sum_tile` on i8mm, which multiplies two words of two rows by two words of two columns.
template <class P, int Height, int Packs, class Left>
NADARAYA_INLINE void sum_by_matrices(P (&sums)[Height][Packs], Index depth, const Left& left,
                                     const PacksFrom<Packed<float>>& right) {
  P squares[Height / 2][2 * Packs];
  sum_tile(
      squares, depth / 2,
      [&](Index i, Index k) NADARAYA_INLINE_LAMBDA {
        float words[4];
        std::memcpy(words, &left(2 * i, 2 * k), 8);
        std::memcpy(words + 2, &left(2 * i + 1, 2 * k), 8);
        return P::load(words);
      },
      [&](Index k, P(&to)[2 * Packs]) NADARAYA_INLINE_LAMBDA {
        P first[Packs];
        P second[Packs];
        right(2 * k, first);
        right(2 * k + 1, second);
        NADARAYA_UNROLL
        for (int j = 0; j < Packs; ++j) {
          to[2 * j] = pick<0, 4, 1, 5>(first[j], second[j]);
          to[2 * j + 1] = pick<2, 6, 3, 7>(first[j], second[j]);
        }
      },
      [](P& sum, const P& a, const P& b) NADARAYA_INLINE_LAMBDA { add_matrix(sum, a, b); });
  NADARAYA_UNROLL
  for (int n = 0; n < Height / 2 * Packs; ++n) {
    const P* const both = &squares[n / Packs][n % Packs * 2];
    sums[n / Packs * 2][n % Packs] = pick<0, 1, 4, 5>(both[0], both[1]);
    sums[n / Packs * 2 + 1][n % Packs] = pick<2, 3, 6, 7>(both[0], both[1]);
  }
}

template <int Bits, bool IsFused>
struct AddDots {
  template <class P>
  NADARAYA_INLINE void operator()(P& sum, const P& left, const P& right) const {
    add_dots<Bits, IsFused>(sum, left, right);
  }
};

template <class P, int Bits, bool IsFaster, int Height, int Packs, bool MayOverhang>
NADARAYA_INLINE void integer_tile(const IntegerProduct& p, const Packed<float>& b, Index row,
                                  Index column) {
  const Index last = MayOverhang ? std::min<Index>(Height, p.out.rows - row) - 1 : Height - 1;
  const float* const a = p.a.data + row * p.a.row_stride;
  const auto left = [&](Index i, Index k) NADARAYA_INLINE_LAMBDA -> const float& {
    return a[(i < last ? i : last) * p.a.row_stride + k];
  };
  const PacksFrom<Packed<float>> right{b, column};
  P sums[Height][Packs];
  if constexpr (IsFaster && Bits == 8) {
    sum_by_matrices(sums, p.depth, left, right);
  } else {
    sum_tile(sums, p.depth, left, right, AddDots<Bits, IsFaster>{});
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

template <class P, int Bits, bool IsFaster, int Packs>
NADARAYA_INLINE void integer_columns(const IntegerProduct& p, const Packed<float>& b,
                                     Index column) {
  for (; column + Packs * P::lanes <= p.out.columns; column += Packs * P::lanes) {
    Index row = 0;
    if constexpr (Packs == P::Target::product_packs) {
      for (; row + 6 <= p.out.rows; row += 6)
        integer_tile<P, Bits, IsFaster, 6, Packs, false>(p, b, row, column);
    }
    for (; row < p.out.rows; row += 6)
      integer_tile<P, Bits, IsFaster, 6, Packs, true>(p, b, row, column);
  }
  if constexpr (Packs > 1) integer_columns<P, Bits, IsFaster, Packs / 2>(p, b, column);
}

/// It has either scales for its columns and overwrites `out`, or else factors to rescale that by.
template <int Bits>
void multiply_integers(const IntegerProduct& p, const Packed<float>& b) {
  const bool is_faster = takes_faster_form(active_processor());
  with_dots([=]<class P>() NADARAYA_INLINE_LAMBDA {
    constexpr int packs = P::Target::product_packs;
    constexpr bool has_two = has_faster_form<Bits, typename P::Target>;
    if constexpr (has_two) {
      if (is_faster) return integer_columns<P, Bits, true, packs>(p, b, 0);
    }
    // choose.hpp never asks for AVX-512 without VNNI.
    if constexpr (!has_two || P::lanes < 16) integer_columns<P, Bits, false, packs>(p, b, 0);
  });
}

template <class P, int Packs>
NADARAYA_INLINE void listed_columns(const Product<float>& p, const Packed<float>& b,
                                    const std::uint8_t* list, Index first, Index column) {
  for (; column + Packs * P::lanes <= p.out.columns; column += Packs * P::lanes) {
    by_four_rows(p.out.rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
      P sums[4][Packs];
      sum_tile(
          sums, p.depth,
          [&](Index i, Index k) NADARAYA_INLINE_LAMBDA {
            return p.a.data[four[i] * p.a.row_stride + (list[k] - first)];
          },
          [&](Index k, P(&to)[Packs]) NADARAYA_INLINE_LAMBDA {
            PacksFrom<Packed<float>>{b, column}(list[k], to);
          });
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
NADARAYA_LAZY
void add_listed_rows(const Product<float>& p, const Packed<float>& b, const std::uint8_t* list,
                     Index first) {
  with_dots([=]<class P>() NADARAYA_INLINE_LAMBDA {
    listed_columns<P, P::Target::product_packs>(p, b, list, first, 0);
  });
}

/// The error of a score is in proportion to the product of its row's step and its key's.
struct PairSteps {
  const float* rows;
  const float* keys;
  float most_key;  // no key's is larger
  float limit;     // of the product
};

/// Replaces the scores whose steps are too coarse by those that `run(product)` gives in float.
template <class Run>
void mend(Product<float> exact, const PairSteps& steps, const Run& run) {
  const Scores<float> scores = exact.out;
  if (std::all_of(steps.rows, steps.rows + scores.rows,
                  [&](float step) { return step * steps.most_key <= steps.limit; }))
    return;
  constexpr Index stride = odd_stride<float>(most_tile_keys<float>);
  alignas(64) std::array<float, strip_rows * stride> spare;
  exact.out = {spare.data(), stride, scores.rows, scores.columns};
  run(exact);
  transform(scores, [steps, exact = exact.out]<class P>(const P& score, Index row, Index key)
                        NADARAYA_INLINE_LAMBDA {
                          return select(steps.rows[row] * P::load(steps.keys + key) <= steps.limit,
                                        score, P::load(exact.row(row) + key));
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
