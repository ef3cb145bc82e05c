// The queries and keys that meet each other, and the part of them that one task gets.
#pragma once

#include <span>

#include "nadaraya/core/shape.hpp"

namespace nadaraya::detail {

/// Queries that share their keys and count their positions together: a batch item or a segment.
struct Sequence {
  Index batch = 0;
  Span queries;
  Span keys;
  Index query_position = 0;                // of the first query, unless they are listed
  const Index* key_positions = nullptr;    // without them the keys count from 0
  const Index* query_positions = nullptr;  // one for each query
  Index unordered_keys = 0;          // the last keys, as of a tree of drafts; see `count_unordered`
  bool has_given_positions = false;  // whether the keys at the queries came with positions

  Index item = 0;  // its number in the call, where each packed segment counts as a batch item

  const Index* query_rows = nullptr;  // where the call had the queries, if they were reordered
  const Index* key_rows = nullptr;    // the same for the keys

  // With listed keys, this is one query of `whole`, and its key i is key `key_indices[i]` there.
  const Sequence* whole = nullptr;
  const Index* key_indices = nullptr;

  // The router decides these for each sequence, so that none depends on the rest of its batch.
  bool skips_by_reach = false;
  bool is_sorted_in_space = false;
  std::byte* key_boxes = nullptr;

  // How `Tiling` cuts it into tasks.
  Index block_queries = 0;
  Index blocks = 0;
  bool keeps_tiles = false;  // packed, from one block to the next
  Index split_keys = 0;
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

  /// A key's number, counted through the whole batch.
  [[nodiscard]] Index row_of_key(const Shape& shape, Index column) const {
    return key_rows != nullptr ? key_rows[column] : batch * shape.keys + index_of_key(column);
  }

  /// A key's index in its source.
  [[nodiscard]] Index index_of_key(Index column) const {
    return key_indices != nullptr ? key_indices[column] : column;
  }

  [[nodiscard]] Index position_of_query(Index query) const {
    return query_positions != nullptr ? query_positions[query - queries.begin]
                                      : query_position + query - queries.begin;
  }

  [[nodiscard]] Index position_of_key(Index column) const {
    return key_positions != nullptr ? key_positions[column - keys.begin] : column - keys.begin;
  }

  [[nodiscard]] Span ordered_keys() const { return {keys.begin, keys.end - unordered_keys}; }

  /// The keys whose positions lie in a span, and all the unordered ones if any of them may.
  [[nodiscard]] Span keys_at(Span positions) const {
    if (key_positions == nullptr)
      return intersect({positions.begin + keys.begin, positions.end + keys.begin}, keys);
    const Span ordered = ordered_keys();
    const auto first_from = [&](Index position) {
      return keys.begin +
             (std::lower_bound(key_positions, key_positions + ordered.size(), position) -
              key_positions);
    };
    const Index end = first_from(positions.end);
    return {first_from(positions.begin), end == ordered.end ? keys.end : end};
  }

  /// The least span of positions that holds those of some keys.
  [[nodiscard]] Span positions_of(Span some) const {
    Span all{position_of_key(some.begin), position_of_key(some.begin) + 1};
    for (Index key = std::clamp(ordered_keys().end, some.begin, some.end - 1); key < some.end;
         ++key)
      all = hull(all, {position_of_key(key), position_of_key(key) + 1});
    return all;
  }
};

/// How many of the last positions are out of order. The ones before them never fall, and are no
/// larger than any of them.
inline Index count_unordered(std::span<const Index> positions) {
  const auto rest = std::is_sorted_until(positions.begin(), positions.end());
  if (rest == positions.end()) return 0;
  return positions.end() -
         std::upper_bound(positions.begin(), rest, *std::min_element(rest, positions.end()));
}

/// A row of a block: one head of one query. The heads of a query lie together.
struct QueryRow {
  Index head;
  Index query;
  Index position;
};

/// A task: some queries, with all the heads that share one key head, against some keys.
struct Block {
  const Sequence* sequence = nullptr;
  Index kv_head = 0;
  Span queries;
  Span keys;
  Index split = 0;            // which part of the sequence's keys it has, if they are split
  Index first_split_row = 0;  // where the sums of the first split of these queries are kept
  /// If there are any, only these of its rows. They are whole groups, or all of one head.
  std::span<const QueryRow> listed = {};

  [[nodiscard]] Index rows(Index group) const {
    return listed.empty() ? queries.size() * group : std::ssize(listed);
  }

  /// Calls `visit(number, row)` for each row in turn.
  template <class Visit>
  void for_each_row(Index group, const Visit& visit) const {
    Index number = 0;
    for (const QueryRow& row : listed) visit(number++, row);
    for (Index query = queries.begin; listed.empty() && query < queries.end; ++query) {
      const Index position = sequence->position_of_query(query);
      for (Index head = kv_head * group; head < (kv_head + 1) * group; ++head)
        visit(number++, QueryRow{head, query, position});
    }
  }
};

/// The index of a query and head in the arrays that have a number for each.
inline Index row_index(const Shape& shape, const Sequence& sequence, Index query, Index head) {
  return (sequence.first_row(shape) + query) * shape.heads + head;
}

}  // namespace nadaraya::detail
