// The passes over a tile of scores between the two products.
#pragma once

#include "nadaraya/detail/simd/dispatch.hpp"
#include "nadaraya/detail/simd/functions.hpp"
#include "nadaraya/detail/simd/shuffle.hpp"

namespace nadaraya::detail {

/// A row for each query, with the keys along the lanes. The columns are whole cache lines.
template <class T>
struct Scores {
  T* data = nullptr;
  Index stride = 0;
  Index rows = 0;
  Index columns = 0;

  [[nodiscard]] T* row(Index i) const { return data + i * stride; }
};

/// Replaces each pack of scores by `change(pack, row, column)`.
template <class T, class Change>
void transform(const Scores<T>& scores, const Change& change) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < scores.rows; ++row) {
      T* const data = scores.row(row);
      for (Index column = 0; column < scores.columns; column += P::lanes) {
        P(change(P::load(data + column), row, column)).store(data + column);
      }
    }
  });
}

template <class T>
void multiply_scores(const Scores<T>& scores, T factor) {
  transform(scores,
            [=](const auto& score, Index, Index) NADARAYA_INLINE_LAMBDA { return score * factor; });
}

/// One step of the running softmax. Turns log weights into weights relative to each row's `largest`
/// so far, and updates that and the `total`. `keep` gets the factor for each row's earlier sums,
/// and is written in whole packs.
template <class T>
void exponentiate(const Scores<T>& scores, T* largest, T* total, T* keep) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < scores.rows; ++row) {
      const T* const data = scores.row(row);
      // A NaN stays out of the maximum, and reaches the total through its own weight.
      P top = largest[row];
      for (Index column = 0; column < scores.columns; column += P::lanes)
        top = larger(P::load(data + column), top);
      const T new_largest = first_lane(fold_largest(top));
      keep[row] = largest[row] - new_largest;
      largest[row] = new_largest;
    }
    for (Index row = 0; row < scores.rows; row += P::lanes) {
      relative_weight(P::load_first(keep + row, std::min(P::lanes, scores.rows - row)))
          .store(keep + row);
    }
    for (Index row = 0; row < scores.rows; ++row) {
      T* const data = scores.row(row);
      const P top = largest[row];
      P sum(0);
      for (Index column = 0; column < scores.columns; column += P::lanes) {
        const P weight = relative_weight(P::load(data + column) - top);
        weight.store(data + column);
        sum += weight;
      }
      total[row] = total[row] * keep[row] + lane_sum(sum);
    }
  });
}

/// Adds each row's weights, or their sizes, to its total.
template <class T>
void add_row_sums(const Scores<T>& scores, bool sizes, T* total) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const Bits<T> kept_bits = sizes ? ~sign_bit<T> : ~Bits<T>{0};
    for (Index row = 0; row < scores.rows; ++row) {
      P sum(0);
      for (Index column = 0; column < scores.columns; column += P::lanes) {
        sum += P::from_bits(
            reinterpret_cast<typename P::Integers>(P::load(scores.row(row) + column).value) &
            kept_bits);
      }
      total[row] += lane_sum(sum);
    }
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
      carries |=
          (reinterpret_cast<typename P::Integers>(P::load(data + i).value) & exponent_bits<T>)+one;
    }
    Bits<T> any = 0;
    for (int i = 0; i < P::lanes; ++i) any |= carries[i];
    return (any & sign_bit<T>) == 0;
  });
}

}  // namespace nadaraya::detail
