// Refuses a call whose masks need a key that a cache evicted before it was truncated.
#pragma once

#include "nadaraya/detail/call/any_option.hpp"
#include "nadaraya/transformer/eviction.hpp"

namespace nadaraya::detail {

/// What a cache remembers of its past, so that it can refuse a call that it would answer wrongly.
struct CacheHistory {
  Index last_eviction = 0;  // the length of the sequence at that time
  Index rewound_until = 0;  // queries before this position lack keys that were evicted after them
  Index rope_length = 0;    // the length whose frequencies turned the keys; 0 if none did
  Index rope_offset = 0;    // see cache_positions.hpp
  // Keys before this position came from arrays of version 1, which lack their offsets.
  Index rope_offset_from = 0;
  Index counted = far_position;   // as in `KeyPositions`
  Index is_turned_by_caller = 0;  // 1 if `rope_length` is from `renumber`, and not from a layer
};

/// After `truncate`, a query may sit at a position from before an eviction. Throws unless its masks
/// hide all the evicted keys.
template <class T>
void check_rewind(const CacheSlots& cache, const CacheHistory& history, const Shape& shape,
                  const Sequence& sequence, AnyOptions<T> options) {
  const Index until = history.rewound_until;
  const bool is_padding = sequence.keys.empty() && cache.size() > 0;
  if (until == 0 || is_padding) return;
  const std::span<const Index> held = cache.positions;
  const auto unordered = held.end() - count_unordered(held);
  for (Index i = 0; i < sequence.queries.size() * shape.heads; ++i) {
    At at{sequence.batch, i % shape.heads,
          sequence.position_of_query(sequence.queries.begin + i / shape.heads), 0};
    if (at.query >= until) continue;
    Span wanted{0, cache.next_position};
    for (const AnyOption<T>& option : options) {
      if (option.is_mask()) wanted = intersect(wanted, option.table->key_span(option.self, at));
    }
    auto next_held = std::lower_bound(held.begin(), unordered, wanted.begin);
    for (at.key = wanted.begin; at.key < wanted.end; ++at.key) {
      while (next_held != unordered && *next_held < at.key) ++next_held;
      bool is_missed = (next_held == unordered || *next_held != at.key) &&
                       std::find(unordered, held.end(), at.key) == held.end();
      for (const AnyOption<T>& option : options)
        is_missed = is_missed && (!option.is_mask() || option.table->may_show(option.self, at));
      require(!is_missed, shape.call, "the query at position ", at.query, " needs the key at ",
              at.key,
              ", which was evicted before truncate went back: evict only once the tokens "
              "are accepted, or keep all that a Window shows");
    }
  }
}

}  // namespace nadaraya::detail
