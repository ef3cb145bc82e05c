// Rows of numbers that are padded to whole cache lines, and the passes over them.
#pragma once

#include "nadaraya/detail/simd/dispatch.hpp"
#include "nadaraya/detail/simd/functions.hpp"
#include "nadaraya/detail/simd/shuffle.hpp"

namespace nadaraya::detail {

/// A row-major block. Its columns are a whole number of packs, and mostly of cache lines.
template <class T>
struct Rows {
  T* data = nullptr;
  Index stride = 0;
  Index rows = 0;
  Index columns = 0;

  [[nodiscard]] T* row(Index i) const { return data + i * stride; }
};

/// A row for each query, with the keys along the lanes.
template <class T>
using Scores = Rows<T>;

/// A stride of an odd number of cache lines, so that rows spread over all sets of the cache.
template <class T>
constexpr Index odd_stride(Index columns) {
  return (divide_up(columns, line<T>) | 1) * line<T>;
}

/// Replaces each pack of scores by `change(pack, row, column)`.
template <class T, class Change>
void transform(const Scores<T>& scores, const Change& change) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < scores.rows; ++row) {
      T* const data = scores.row(row);
      // Two packs where they fill a line, so that a cheap change does not wait for its loop.
      constexpr Index step = 2 * P::lanes == line<T> ? line<T> : P::lanes;
      for (Index first = 0; first < scores.columns; first += step) {
        NADARAYA_UNROLL
        for (Index i = 0; i < step; i += P::lanes)
          P(change(P::load(data + first + i), row, first + i)).store(data + first + i);
      }
    }
  });
}

template <class T>
void multiply_scores(const Scores<T>& scores, T factor) {
  transform(scores,
            [=](const auto& score, Index, Index) NADARAYA_INLINE_LAMBDA { return score * factor; });
}

template <class T>
void take_logs(const Scores<T>& weights) {
  transform(weights,
            [](const auto& weight, Index, Index) NADARAYA_INLINE_LAMBDA { return log(weight); });
}

/// e^x in place, for numbers that are not padded.
template <class T>
void exponentiate_all(T* data, Index count) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    Index i = 0;
    for (; i + P::lanes <= count; i += P::lanes) exp(P::load(data + i)).store(data + i);
    if (i < count) exp(P::load_first(data + i, count - i)).store_first(data + i, count - i);
  });
}

/// Calls `body(rows)` with the numbers of four rows at a time. Past the last row, that one is
/// repeated.
template <class Body>
NADARAYA_INLINE void by_four_rows(Index rows, const Body& body) {
  for (Index row = 0; row < rows; row += 4) {
    const Index four[] = {row, std::min(row + 1, rows - 1), std::min(row + 2, rows - 1),
                          std::min(row + 3, rows - 1)};
    body(four);
  }
}

/// out[row * stride] = rescale[row] * itself + the sum over the row's packs of `term(row, column)`.
template <class P, class T, class Term>
NADARAYA_INLINE void add_over_rows(Index rows, Index columns, const T* rescale, T* out,
                                   Index stride, const Term& term) {
  by_four_rows(rows, [&](const Index(&four)[4]) NADARAYA_INLINE_LAMBDA {
    P sums[4] = {P(0), P(0), P(0), P(0)};
    for (Index column = 0; column < columns; column += P::lanes) {
      NADARAYA_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += term(four[i], column);
    }
    T added[4];
    store_four(sums, added);
    for (Index row = four[0]; row <= four[3]; ++row)
      out[row * stride] =
          out[row * stride] * (rescale != nullptr ? rescale[row] : 1) + added[row - four[0]];
  });
}

/// Adds each row's weights, or their sizes, to its total.
template <class T>
void add_row_sums(const Scores<T>& scores, bool sizes, T* total) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const Bits<T> kept_bits = sizes ? ~sign_bit<T> : ~Bits<T>{0};
    add_over_rows<P, T>(
        scores.rows, scores.columns, nullptr, total, 1,
        [&](Index row, Index column) NADARAYA_INLINE_LAMBDA {
          return P::from_bits(
              NADARAYA_CAST_BITS(typename P::Integers, P::load(scores.row(row) + column).value) &
              kept_bits);
        });
  });
}

/// Adds each column to its total.
template <class T>
void add_column_sums(const Scores<T>& scores, T* totals) {
  transform(Rows<T>{totals, 0, 1, scores.columns},
            [=]<class P>(const P& total, Index, Index column) NADARAYA_INLINE_LAMBDA {
              P sum = total;
              for (Index row = 0; row < scores.rows; ++row)
                sum += P::load(scores.row(row) + column);
              return sum;
            });
}

/// totals[i] += row i . vector
template <class T>
void add_row_products(const T* rows, Index stride, Index count, const T* vector, Index width,
                      T* totals) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    add_over_rows<P, T>(count, width, nullptr, totals, 1,
                        [&](Index row, Index c) NADARAYA_INLINE_LAMBDA {
                          return P::load(rows + row * stride + c) * P::load(vector + c);
                        });
  });
}

/// Sets all of each row to `hidden` but `shown[row]`. The tile holds the keys of the span `keys`.
template <class T>
void hide_outside(const Scores<T>& scores, const Span* shown, Span keys, T hidden) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < scores.rows; ++row) {
      T* const data = scores.row(row);
      const Index begin = std::clamp<Index>(shown[row].begin - keys.begin, 0, keys.size());
      const Index end = std::clamp<Index>(shown[row].end - keys.begin, 0, keys.size());
      for (Index column = 0; column < begin; column += P::lanes) {
        select(P::iota() < begin - column, P(hidden), P::load(data + column)).store(data + column);
      }
      for (Index column = end & -P::lanes; column < scores.columns; column += P::lanes) {
        select(P::iota() < end - column, P::load(data + column), P(hidden)).store(data + column);
      }
    }
  });
}

/// Whether `count` numbers, in whole lines, are all finite.
template <class T>
bool all_finite(const T* data, Index count) {
  return vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    // Adding one to the exponent carries into the sign only from that of infinity and NaN.
    constexpr Bits<T> one = sign_bit<T> - exponent_bits<T>;
    typename P::Integers carries{};
    for (Index i = 0; i < count; i += P::lanes) {
      carries |= (NADARAYA_CAST_BITS(typename P::Integers, P::load(data + i).value) &
                  exponent_bits<T>)+one;
    }
    Bits<T> any = 0;
    for (int i = 0; i < P::lanes; ++i) any |= carries[i];
    return (any & sign_bit<T>) == 0;
  });
}

}  // namespace nadaraya::detail
