// The queries and keys that meet each other, and the part of them that one task gets.
#pragma once

#include "nadaraya/core/shape.hpp"

namespace nadaraya::detail {

/// Queries that share their keys and count their positions together: a batch item or a segment.
struct Sequence {
  Index batch = 0;
  Span queries;
  Span keys;
  Index query_position = 0;              // of the first query
  const Index* key_positions = nullptr;  // never falling; without them the keys count from 0

  const Index* query_rows = nullptr;  // where the call had the queries, if they were reordered

  // How `Tiling` cuts it into tasks.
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

  [[nodiscard]] Index position_of_query(Index query) const {
    return query_position + query - queries.begin;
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

/// A task: some queries, with all the heads that share one key head, against some keys.
struct Block {
  const Sequence* sequence = nullptr;
  Index kv_head = 0;
  Span queries;
  Span keys;
  Index split = 0;            // which part of the sequence's keys it has, if they are split
  Index first_split_row = 0;  // where the sums of the first split of these queries are kept
};

/// A row of a block: one head of one query. The heads of a query lie together.
struct QueryRow {
  Index head;
  Index query;
  Index position;
};

/// Where the numbers that a call keeps for each query and head lie.
inline Index row_index(const Shape& shape, const Sequence& sequence, Index query, Index head) {
  return (sequence.first_row(shape) + query) * shape.heads + head;
}

}  // namespace nadaraya::detail
