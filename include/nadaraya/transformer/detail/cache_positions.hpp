// How `truncate`, `keep_branch` and `renumber` change a cache's positions and history. The cache
// changes its rows itself.
//
// Text here means tokens that come with no `RopePositions`. A layer turns text by its position in
// the cache plus an offset, so that it goes on after the largest of any earlier `RopePositions`.
// Each key records the offset before and after it. So when keys are dropped or moved, the offset
// can be found again from the remaining ones.
#pragma once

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

/// Whether key i is at position i, with none evicted.
template <class Table>
bool counts_from_zero(const Table& table) {
  return table.rises && table.size() == table.next_position;
}

/// Arrays of version 1 do not say what the offset was before `rope_offset_from`.
inline void forget_offset_before_known_keys(CacheHistory& history, Index length) noexcept {
  if (length >= history.rope_offset_from) return;
  history.rope_offset = unknown_offset;
  history.rope_offset_from = length;
}

/// Ends the sequence at a length, once all keys lie before it.
template <class Table>
void end_at(Table& table, CacheHistory& history, Index length) noexcept {
  table.next_position = length;
  if (!table.rises) table.note_order();
  if (counts_from_zero(table)) {
    history.last_eviction = history.rewound_until = 0;
    history.counted = far_position;
  }
  if (length < history.last_eviction) history.rewound_until = history.last_eviction;
  forget_offset_before_known_keys(history, length);
  if (length == 0) history = {};
}

/// The last keys of a cache, of which `keep_branch` keeps some.
template <class Table>
class Drafts {
 public:
  Drafts(Table& table, CacheHistory& history, Index count)
      : table_(table),
        history_(history),
        root_(table.next_position),
        offset_(history.rope_offset),
        is_listed_(count > history.counted) {
    require(0 <= count && count <= table.size(), call, "the drafts must be from 0 to the ",
            table.size(), " keys, but are ", count);
    first_ = table.size() - count;
    if (count > 0) offset_ = table.turns.begin()[first_].before;
    for (Index key = first_; key < table.size(); ++key) {
      root_ = std::min(root_, table.positions.begin()[key]);
      had_rope_positions_ = had_rope_positions_ || !table.turns.begin()[key].is_text_at(offset_);
    }
  }

  /// Lists the keys that lie between the accepted ones. Throws unless those are a branch.
  void list_skipped(const NumberList<Index>& accepted, std::vector<Index>& gone) const {
    const Index count = table_.size() - first_;
    const bool may_move = !is_listed_ && (had_rope_positions_ || history_.rope_length == 0 ||
                                          history_.is_turned_by_caller != 0);
    gone.clear();
    for (Index i = 0, next = first_; i < accepted.size(); ++i, ++next) {
      require(Span{next - first_, count}.contains(accepted[i]), call,
              "the accepted drafts must rise from 0 and stay below ", count, ", but one is ",
              accepted[i]);
      for (; next < first_ + accepted[i]; ++next) gone.push_back(next);
      const Index position = table_.positions.begin()[next];
      require(may_move || position == root_ + i, call, "draft ", accepted[i], " is at position ",
              position, ", but a branch needs it at ", root_ + i);
    }
  }

  /// Gives the remaining drafts the next positions of the sequence.
  void join_sequence() const noexcept {
    history_.rope_offset = offset_;
    Index length = root_;
    for (Index key = first_; key < table_.size(); ++key, ++length) {
      const Index by = length - std::exchange(table_.positions.begin()[key], length);
      if (!had_rope_positions_) continue;
      KeyTurn& turn = table_.turns.begin()[key];
      turn = {history_.rope_offset, turn.own - by, turn.moved};
      history_.rope_offset = turn.after();
    }
    for (Index key = 0; key < first_ && is_listed_; ++key)
      length = std::max(length, table_.positions.begin()[key] + 1);
    end_at(table_, history_, length);
  }

 private:
  static constexpr const char* call = "KvCache::keep_branch";

  Table& table_;
  CacheHistory& history_;
  Index first_ = 0;  // their first slot
  Index root_;       // their lowest position
  Index offset_;     // the Rope's offset before them
  bool is_listed_;   // whether any came with a position of its own
  bool had_rope_positions_ = false;
};

/// Each key's `KeyTurn` at its new position. The gaps that evicted `RopePositions` left are closed.
/// Arrays of version 1 do not record such gaps, so keys from those must all move by the same
/// amount, or it throws.
template <class Table>
auto turns_at(const Table& table, const CacheHistory& history, const NumberList<Index>& positions) {
  auto turns = table.turns;
  const auto old = table.positions.begin();
  const Index known = history.rope_offset_from;
  const bool lacks_offsets = table.size() > 0 && old[0] < known;
  Index offset = lacks_offsets ? turns[0].before : 0;
  for (Index key = 0; KeyTurn & turn : turns) {
    if (turn.before == unknown_offset) turn.before = turn.own = offset;
    bool is_tied = old[key] < known;
    if (!is_tied && key > 0 && old[key - 1] < known) {
      if (old[key] == known) offset = turn.before;
      is_tied = old[key - 1] < known - 1 || offset != turn.before;
    }
    const Index by = positions[key] - old[key] + offset - turn.before;
    require(!lacks_offsets || !is_tied || by == positions[0] - old[0], "KvCache::renumber",
            "arrays of version 1 do not say which keys before position ", known,
            " had RopePositions, so those and the gaps that they left must move alike");
    turn = {offset, turn.own + offset - turn.before, turn.moved + by};
    offset = turn.after();
    ++key;
  }
  return turns;
}

/// Gives the keys new positions and turns, and forgets all evictions. It changes nothing if it
/// throws.
template <class Table, class Turns>
void set_positions(Table& table, CacheHistory& history, const NumberList<Index>& positions,
                   const Turns& turns) {
  std::vector<Index> copy;
  copy.reserve(table.positions.capacity());
  Index length = 0;
  for (Index key = 0; key < table.size(); ++key) {
    copy.push_back(positions[key]);
    length = std::max(length, copy.back() + 1);
  }
  const bool lacks_offsets = length > 0 && table.positions[0] < history.rope_offset_from;
  history.rope_offset_from =
      lacks_offsets ? history.rope_offset_from + copy[0] - table.positions[0] : 0;
  if (length > 0 && !(lacks_offsets && history.rope_offset == unknown_offset))
    history.rope_offset = turns.back().after();
  table.positions = std::move(copy);
  table.turns = turns;
  table.note_order();
  history.last_eviction = history.rewound_until = history.counted = 0;
  end_at(table, history, length);
}

}  // namespace nadaraya::detail
