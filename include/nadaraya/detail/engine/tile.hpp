// A tile of scores, as kernels, modifiers and masks get to see it.
#pragma once

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/detail/engine/key_tile.hpp"
#include "nadaraya/detail/simd/softmax.hpp"

namespace nadaraya::detail {

/// The rows that are scored at once. Their scores stay in the first-level cache.
inline constexpr Index strip_rows = 24;

template <class T>
inline constexpr Index most_tile_keys = 16 * line<T>;

/// Queries that share their keys and count their positions together: a batch item or a segment.
struct Sequence {
  Index batch = 0;
  Span queries;
  Span keys;
  Index query_position = 0;              // of the first query
  const Index* key_positions = nullptr;  // rising; without them the keys count from 0

  const Index* query_rows = nullptr;  // where the call had the queries, if they were reordered

  // How it is cut into tasks.
  Index block_queries = 0;
  Index blocks = 0;
  Index splits = 0;
  Index first_task = 0;
  Index first_split_row = 0;

  [[nodiscard]] Index first_row(const Shape& shape) const {
    return shape.rows == shape.queries ? 0 : batch * shape.queries;
  }

  /// A query's row in the call's result.
  [[nodiscard]] Index row_of_query(const Shape& shape, Index query) const {
    return query_rows != nullptr ? query_rows[query] : first_row(shape) + query;
  }

  [[nodiscard]] Index position_of_key(Index column) const {
    return key_positions != nullptr ? key_positions[column - keys.begin] : column - keys.begin;
  }

  /// The keys whose positions lie in a span.
  [[nodiscard]] Span keys_at(Span positions) const {
    if (key_positions == nullptr)
      return intersect({positions.begin + keys.begin, positions.end + keys.begin}, keys);
    const auto first_from = [&](Index position) {
      return keys.begin + (std::lower_bound(key_positions, key_positions + keys.size(), position) -
                           key_positions);
    };
    return {first_from(positions.begin), first_from(positions.end)};
  }
};

/// A row of a tile: one head of one query.
struct Row {
  Index head;
  Index query;
  Index position;
};

/// Which pairs a tile holds.
struct TilePairs {
  const Sequence* sequence = nullptr;
  const Row* rows = nullptr;
  Span keys;  // their indices in the data

  [[nodiscard]] Pair pair(Index row, Index column) const {
    const Index key = keys.begin + column;
    return {{sequence->batch, rows[row].head, rows[row].position, sequence->position_of_key(key)},
            rows[row].query,
            key};
  }
};

template <class T>
struct Tile : TilePairs {
  Scores<T> scores;

  const T* queries = nullptr;
  Index query_stride = 0;
  Span columns;  // of the queries and the keys that the kernel sees; `queries` starts at the first
  const Shape* shape = nullptr;
  KeyTile<T>* key_tile = nullptr;
  Span in_key_tile;

  // A key's position is the anchor plus its offset. They are set only where there are modifiers.
  Index anchor = 0;
  const T* key_offsets = nullptr;

  const Span* shown = nullptr;    // for each row, the keys outside of which it sees none
  const Span* gaps = nullptr;     // for each row, more keys that it does not see; may be null
  const bool* visible = nullptr;  // with the stride of the scores; null where all are
  T* spare = nullptr;             // a number for each row or column of the queries

  [[nodiscard]] bool shows(Index row, Index column) const {
    return shown[row].contains(keys.begin + column) &&
           (gaps == nullptr || !gaps[row].contains(keys.begin + column)) &&
           (visible == nullptr || visible[row * scores.stride + column]);
  }
};

/// Room on the stack for the scores of one more tile.
template <class T>
class SpareScores {
 public:
  /// The same tile, with its scores here.
  Tile<T> for_tile(Tile<T> tile) {
    tile.scores.data = numbers_.data();
    return tile;
  }

 private:
  alignas(64) std::array<T, strip_rows*(most_tile_keys<T> + line<T>)> numbers_;
};

}  // namespace nadaraya::detail
