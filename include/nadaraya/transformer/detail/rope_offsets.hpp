// Text here means tokens that come with no `RopePositions`. A layer turns text by its position in
// the cache plus an offset, so that it goes on after the largest of any earlier `RopePositions`.
// Each key records the offset before and after it. So when keys are dropped or moved, the offset
// can be found again from the remaining ones.
#pragma once

#include <optional>

#include "nadaraya/transformer/detail/cache_slots.hpp"
#include "nadaraya/transformer/detail/rewind.hpp"

namespace nadaraya::detail {

/// Stands for an offset that cannot be found again, because the keys that recorded it were evicted.
inline constexpr Index unknown_offset = far_position;

/// The offset that the sequence had at a length.
template <class Table>
Index rope_offset_at(const Table& table, const CacheHistory& history, Index length) {
  if (length == 0) return 0;
  if (length < history.rope_offset_from) return unknown_offset;
  // The nearest keys on both sides, and the offsets next to them.
  Span gap{-1, table.next_position};
  Index early = 0;
  Index late = history.rope_offset;
  for (Index key = table.size() - 1; key >= 0 && (gap.begin < 0 || !table.rises); --key) {
    const Index position = table.positions.begin()[key];
    if (position < gap.begin || position > gap.end) continue;
    (position < length ? gap.begin : gap.end) = position;
    const KeyTurn& turn = table.turns.begin()[key];
    (position < length ? early : late) = position < length ? turn.after() : turn.before;
  }
  if (gap.end == length || early == late) return late;
  return gap.begin == length - 1 ? early : unknown_offset;
}

/// Whether all tokens from a position on are text with the current offset.
template <class Table>
bool is_text_from(const Table& table, const CacheHistory& history, Index position) {
  const Index offset = history.rope_offset;
  if (offset == unknown_offset || position < history.rope_offset_from) return false;
  if (position >= table.next_position) return true;
  for (Index key = 0; key < table.size(); ++key) {
    if (table.positions.begin()[key] >= position && !table.turns.begin()[key].is_text_at(offset))
      return false;
  }
  return rope_offset_at(table, history, position) == offset;
}

}  // namespace nadaraya::detail
