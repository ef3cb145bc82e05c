// A tile of scores, as kernels, modifiers and masks get to see it.
#pragma once

#include "nadaraya/core/mask.hpp"
#include "nadaraya/detail/engine/key_tile.hpp"
#include "nadaraya/detail/simd/softmax.hpp"

namespace nadaraya::detail {

/// Queries that share their keys and count their positions together: a batch item or a segment.
struct Sequence {
  Index batch = 0;
  Span queries;
  Span keys;
  Index query_position = 0;              // of the first query
  const Index* key_positions = nullptr;  // rising; without them the keys count from 0

  // How it is cut into tasks.
  Index block_queries = 0;
  Index blocks = 0;
  Index splits = 0;
  Index first_task = 0;
  Index first_split_row = 0;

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
  const Shape* shape = nullptr;
  KeyTile<T>* key_tile = nullptr;
  Span in_key_tile;

  // A key's position is the anchor plus its offset. They are set only where there are modifiers.
  Index anchor = 0;
  const T* key_offsets = nullptr;

  const Span* shown = nullptr;    // for each row, the keys outside of which it sees none
  const bool* visible = nullptr;  // with the stride of the scores; null where all are
  T* spare = nullptr;             // a number for each row or column of the queries

  [[nodiscard]] bool shows(Index row, Index column) const {
    return shown[row].contains(keys.begin + column) &&
           (visible == nullptr || visible[row * scores.stride + column]);
  }
};

}  // namespace nadaraya::detail
