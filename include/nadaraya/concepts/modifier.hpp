// What a modifier is: a change to the log of the weight.
#pragma once

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/concepts/math.hpp"
#include "nadaraya/detail/simd/isa/baseline.hpp"

namespace nadaraya {
namespace detail {

// Where a container refuses a position as an index, the compiler prints this name.
namespace to_index_a_table_use_bias_at {

/// A pack of positions. It also keeps them as an integer plus small offsets, so that differences
/// and comparisons are exact where the positions themselves are too large for the pack's scalar.
template <class P>
struct Position : P {
  Index anchor;
  P offset;

  NADARAYA_INLINE Position(Index from, const P& by) : P(P(from) + by), anchor(from), offset(by) {}

  // NOLINTNEXTLINE(readability-identifier-naming): Eigen asks a list of indices for this
  static constexpr int SizeAtCompileTime = refuse_index<typename P::Scalar>();

  NADARAYA_INLINE friend P operator-(const Position& a, const Position& b) {
    return P(a.anchor - b.anchor) + (a.offset - b.offset);
  }
  template <std::integral Integer>
  NADARAYA_INLINE friend Position operator+(const Position& a, Integer n) {
    return {a.anchor + static_cast<Index>(n), a.offset};
  }
  template <std::integral Integer>
  NADARAYA_INLINE friend Position operator-(const Position& a, Integer n) {
    return {a.anchor - static_cast<Index>(n), a.offset};
  }

  NADARAYA_INLINE friend auto operator<(const Position& a, const Position& b) {
    return a - b < P(0);
  }
  NADARAYA_INLINE friend auto operator>(const Position& a, const Position& b) {
    return a - b > P(0);
  }
  NADARAYA_INLINE friend auto operator<=(const Position& a, const Position& b) {
    return a - b <= P(0);
  }
  NADARAYA_INLINE friend auto operator>=(const Position& a, const Position& b) {
    return a - b >= P(0);
  }
  NADARAYA_INLINE friend auto operator==(const Position& a, const Position& b) {
    return a - b == P(0);
  }
  NADARAYA_INLINE friend auto operator!=(const Position& a, const Position& b) {
    return a - b != P(0);
  }
};

}  // namespace to_index_a_table_use_bias_at

using to_index_a_table_use_bias_at::Position;

/// Where a modifier's scores are. The positions are numbers of the same kind as the scores.
template <class Number>
struct ScoreAt {
  Index batch;
  Index head;
  Number query;
  Number key;
};

template <class M>
concept DependsOnHead = requires(const M& modifier, Index i) {
  modifier.for_head(i, i);
};

/// The modifier that serves one head.
template <class M>
NADARAYA_INLINE decltype(auto) for_head(const M& modifier, Index head, Index heads) {
  if constexpr (DependsOnHead<M>) {
    return modifier.for_head(head, heads);
  } else {
    return modifier;
  }
}

template <class M, class T>
concept Formula = requires(const M& m, const Pack<T, Baseline>& score,
                           const ScoreAt<Position<Pack<T, Baseline>>>& at) {
  detail::for_head(m, 0, 1).modify(score, at);
};

template <class M>
concept BiasTable = requires(const M& modifier, const IndexedAt& at) {
  { modifier.bias_at(at) } -> std::convertible_to<double>;
};

}  // namespace detail

/// A struct with `auto modify(auto score, auto at) const`, which returns the new log weight.
/// `at.batch` and `at.head` are integers; `score`, `at.query` and `at.key` are generic numbers. A
/// score of -inf stays so. `static constexpr bool uses_positions = false` is optional, as for a
/// mask. In place of `modify` it may have `for_head(head, heads)`, which returns the modifier for
/// one head.
///
/// One that adds a number from a table has `double bias_at(IndexedAt) const` instead. Optional are:
///   - `bias_row(IndexedAt first, Index count, add)`, for one query and a run of keys whose indices
///     and positions both count up. It calls `add(pointer, step, n)` for the next n, until all have
///     their bias;
///   - for the table's gradient, `table_size()`, a pair of its rows and columns, and
///     `Index entry_at(IndexedAt)`, a pair's place in it by rows.
template <class M, class T = double>
concept Modifier = detail::BiasTable<M> || detail::Formula<M, T>;

}  // namespace nadaraya
