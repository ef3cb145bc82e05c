// Turns a kernel into a function of a tile:  score = profile(measure(query, key)).
#pragma once

#include "nadaraya/detail/adapters/reach.hpp"
#include "nadaraya/detail/products/distances.hpp"

namespace nadaraya::detail {

/// 1 / h, rounded so that a point at the distance h is not inside the unit ball.
template <class T>
T reciprocal(double h) {
  const auto scale = static_cast<T>(std::min<double>(1 / h, std::numeric_limits<T>::max() / 2));
  return static_cast<T>(h) * scale < 1
             ? std::bit_cast<T>(static_cast<Bits<T>>(std::bit_cast<Bits<T>>(scale) + 1))
             : scale;
}

template <class T>
Operands<T> operands_of(const Tile<T>& tile) {
  return {tile.queries, tile.query_stride,
          tile.key_tile->key_columns().from(tile.columns.begin, tile.in_key_tile.begin),
          tile.columns.size()};
}

/// The reciprocals of a bandwidth for a tile: the one for a row and a column of the queries is at
/// `row * row_step + column * column_step`.
template <class T>
struct Scales {
  const T* data;
  Index row_step;
  Index column_step;
};

template <class T>
Scales<T> scales_of(const Tile<T>& tile, const Bandwidth* bandwidth) {
  if (bandwidth == nullptr || bandwidth->size() == 1) {
    tile.spare[0] = bandwidth != nullptr ? reciprocal<T>((*bandwidth)[0]) : 1;
    return {tile.spare, 0, 0};
  }
  const bool per_query = bandwidth->is_per_query();
  for (Index i = 0; i < (per_query ? tile.scores.rows : tile.columns.size()); ++i) {
    tile.spare[i] = reciprocal<T>(
        (*bandwidth)[per_query ? tile.sequence->row_of_query(*tile.shape, tile.rows[i].query) : i]);
  }
  return {tile.spare, per_query ? 1 : 0, per_query ? 0 : 1};
}

/// The reciprocals of a bandwidth for each key of a tile.
template <class T>
struct KeyScales {
  alignas(64) std::array<T, static_cast<std::size_t>(most_tile_keys<T>)> numbers;

  KeyScales(const Tile<T>& tile, const Bandwidth& bandwidth) {
    for (Index i = 0; i < tile.scores.columns; ++i) {
      const Index key = tile.keys.begin + std::min(i, tile.keys.size() - 1);
      numbers.begin()[i] =
          reciprocal<T>(unit_at(&bandwidth, 0, 0, tile.sequence->row_of_key(*tile.shape, key)));
    }
  }
};

/// Whether the square of a bandwidth is well in range.
inline bool is_moderate(double h) { return 0x1p-20 < h && h < 0x1p20; }

template <class T>
void measure_distances(const Tile<T>& tile, const Bandwidth* bandwidth) {
  const auto h =
      static_cast<T>(bandwidth != nullptr && bandwidth->size() > 0 ? (*bandwidth)[0] : 1);
  if (is_for_each_key(bandwidth)) {
    squared_distances_by_key(tile.scores, operands_of(tile),
                             KeyScales<T>(tile, *bandwidth).numbers.data());
  } else if ((bandwidth == nullptr || bandwidth->size() == 1) && is_moderate(h)) {
    tile.columns.size() >= least_wide_columns&& tile.scores.rows > 2
        ? wide_squared_distances(tile.scores, operands_of(tile), reciprocal<T>(h * h))
        : squared_distances(tile.scores, operands_of(tile), reciprocal<T>(h * h));
  } else {
    const Scales<T> scales = scales_of(tile, bandwidth);
    squared_distances(tile.scores, operands_of(tile), scales.data, scales.row_step,
                      scales.column_step);
  }
}

template <class T, class K>
void score_pairs(const K& kernel, const Tile<T>& tile) {
  const Packed<T> keys = tile.key_tile->key_rows().from(tile.in_key_tile.begin, 0);
  for (Index row = 0; row < tile.scores.rows; ++row) {
    const RowView<T> query(tile.queries + row * tile.query_stride, tile.columns.size());
    for (Index column = 0; column < tile.scores.columns; ++column) {
      const bool shown = column < tile.keys.size() && tile.shows(row, column);
      tile.scores.row(row)[column] =
          shown ? static_cast<T>(profile<T>(
                      kernel, query,
                      RowView<T>(keys.address(column, tile.columns.begin), tile.columns.size())))
                : 0;
    }
  }
}

/// Fills the tile with what the kernel's geometry measures.
template <class T, class K>
void measure(const K& kernel, const Tile<T>& tile) {
  const Scores<T>& scores = tile.scores;
  if constexpr (HasGeometry<K, Dot>) {
    tile.products->dot(scores, {tile.queries, tile.query_stride}, tile.in_key_tile, tile.columns);
  } else if constexpr (HasGeometry<K, OwnMeasure>) {
    K::measure(tile);
  } else if constexpr (HasGeometry<K, NoMeasure>) {
    std::fill_n(scores.data, scores.rows * scores.stride, T{0});
  } else if constexpr (HasGeometry<K, SquaredDistance>) {
    measure_distances(tile, bandwidth_of(kernel));
  } else {
    static_assert(HasGeometry<K, Additive>,
                  "nadaraya: a kernel's Geometry is Dot, SquaredDistance, Additive or Pairwise");
    sum_over_columns(
        scores, operands_of(tile),
        [&kernel]<class P>(const P& sum, const P& query, const P& key, Index, Index column, Index)
            NADARAYA_INLINE_LAMBDA { return sum + P(kernel.term(query, key, column)); });
  }
}

template <class T>
Tile<T> on_columns(Tile<T> tile, Span columns) {
  tile.queries += columns.begin;
  tile.columns = {tile.columns.begin + columns.begin, tile.columns.begin + columns.end};
  return tile;
}

/// A part's score in the form that its combination takes.
template <bool InLogs, class Part, class T, class X>
NADARAYA_INLINE X score_as(const X& score) {
  if constexpr (InLogs == gives_logs<Part, T>) {
    return score;
  } else if constexpr (InLogs) {
    return nadaraya::log(score);
  } else {
    return nadaraya::exp(score);
  }
}

template <class T, class K, class X>
NADARAYA_INLINE_CALLS X combined(const K& kernel, const X& left, const X& right) {
  return kernel.combine(score_as<K::in_logs, decltype(K::left), T>(left),
                        score_as<K::in_logs, decltype(K::right), T>(right));
}

/// Replaces each measure by its score.
template <class T, class K>
void apply_profile(const void* kernel, const Scores<T>& scores) {
  transform(scores, [kernel]<class P>(const P& x, Index, Index) NADARAYA_INLINE_LAMBDA {
    const P weight(profile<T>(*static_cast<const K*>(kernel), x));
    // A comparison in the profile could swallow a NaN.
    return select(is_number(x), weight, x);
  });
}

/// The queries are scaled as they are packed, unless the kernel `IsPart` of another.
template <bool IsPart, class T, class K>
void score_tile(const K& kernel, const Tile<T>& tile) {
  if constexpr (HasGeometry<K, Pairwise>) {
    score_pairs(kernel, tile);
  } else if constexpr (HasGeometry<K, SomeColumns>) {
    score_tile<true>(kernel.inner(), on_columns(tile, kernel.columns));
  } else if constexpr (HasGeometry<K, Combination>) {
    SpareScores<T> spare;
    const Tile<T> other = spare.for_tile(tile);
    score_tile<true>(kernel.left, tile);
    score_tile<true>(kernel.right, other);
    transform(tile.scores, [&kernel, right = other.scores]<class P>(
                               const P& left, Index row, Index column) NADARAYA_INLINE_LAMBDA {
      return combined<T>(kernel, left, P::load(right.row(row) + column));
    });
  } else {
    measure(kernel, tile);
    if constexpr (IsPart && HasGeometry<K, Dot>)
      multiply_scores(tile.scores, static_cast<T>(dot_scale(kernel, tile.columns.size())));
    if constexpr (!has_identity_profile<K>) apply_profile<T, K>(&kernel, tile.scores);
  }
}

template <class T, class K>
void score_and_keep_measures(const K& kernel, const Tile<T>& tile) {
  measure(kernel, tile);
  transform(tile.scores, [to = tile.measures, stride = tile.scores.stride]<class P>(
                             const P& x, Index row, Index column) NADARAYA_INLINE_LAMBDA {
    x.store(to + row * stride + column);
    return x;
  });
  apply_profile<T, K>(&kernel, tile.scores);
}

template <class K>
constexpr bool takes_dots() {
  if constexpr (HasGeometry<K, Combination>) {
    return takes_dots<decltype(K::left)>() || takes_dots<decltype(K::right)>();
  } else {
    return HasGeometry<K, Dot>;
  }
}

template <class T, bool IsPart = false, class K>
TileKernel<T> bind_kernel(const K& kernel, const Shape& shape) {
  TileKernel<T> bound;
  bound.score = {
      &kernel, [](const void* self, const Tile<T>& tile) {
        const K& own = *static_cast<const K*>(self);
        if constexpr (IsPart && HasGeometry<K, SquaredDistance> && !has_identity_profile<K>) {
          if (tile.measures != nullptr) return score_and_keep_measures(own, tile);
        }
        score_tile<IsPart>(own, tile);
      }};
  bound.gives_logs = gives_logs<K, T>;
  bound.takes_dots = takes_dots<K>();
  if constexpr (!gives_logs<K, T>) {
    bound.take_logs = take_logs<T>;
    bound.add_totals = add_row_sums<T>;
  }
  if constexpr (HasGeometry<K, Dot> && !IsPart)
    bound.query_scale = static_cast<T>(dot_scale(kernel, shape.query_dim));
  if constexpr (HasGeometry<K, SquaredDistance>) bind_reach(kernel, bound);
  return bound;
}

}  // namespace nadaraya::detail
