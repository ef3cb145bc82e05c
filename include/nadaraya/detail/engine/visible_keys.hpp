// Which keys the rows of a block can see, as far as the spans of the masks tell. All else is never
// loaded or scored.
#pragma once

#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

class VisibleKeys {
 public:
  VisibleKeys(Index most_rows, Arena& memory)
      : shown_(memory.take<Span>(most_rows)),
        gaps_(memory.take<Span>(most_rows)),
        positions_(memory.take<Positions>(most_rows)),
        strips_(memory.take<Strip>(divide_up(most_rows, strip_rows))) {}

  /// Returns the keys that any row sees: those before the block's gap, and those after it.
  std::array<Span, 2> find(std::span<const TileMask> masks, const Screen* screen,
                           const Block& block, std::span<const QueryRow> rows) {
    const Sequence& sequence = *block.sequence;
    const Index count = std::ssize(rows);
    const bool sees_all = masks.empty() && screen == nullptr;
    std::fill_n(shown_, count, sees_all ? block.keys : everywhere);
    std::fill_n(strips_, divide_up(count, strip_rows), Strip{block.keys, block.keys, {}});
    unordered_ = masks.empty() ? Span{} : Span{sequence.ordered_keys().end, sequence.keys.end};
    has_holes_ = false;
    if (sees_all) return {block.keys, Span{}};
    for (const TileMask& mask : masks) {
      if (mask.narrow != nullptr) mask.narrow(mask.self, sequence.batch, rows, shown_);
      if (mask.find_gaps != nullptr) mask.find_gaps(mask.self, sequence.batch, rows, gaps_);
      has_gaps_ = has_gaps_ || mask.find_gaps != nullptr;
    }
    Span keys;
    Span gap = everywhere;
    for (Index first = 0; first < count; first += strip_rows) {
      Strip strip{{}, block.keys, has_gaps_ ? everywhere : Span{}};
      for (Index row = first; row < std::min(count, first + strip_rows); ++row) {
        if (!unordered_.empty()) positions_[row] = {shown_[row], has_gaps_ ? gaps_[row] : Span{}};
        shown_[row] = intersect(sequence.keys_at(shown_[row]), block.keys);
        if (screen != nullptr) {
          const ScreenRow& own = screen->row(sequence.batch, rows.begin()[row]);
          shown_[row] = intersect(shown_[row], own.shown);
          has_holes_ = has_holes_ || own.has_holes();
        }
        strip.some = hull(strip.some, shown_[row]);
        strip.all = intersect(strip.all, shown_[row]);
        if (!has_gaps_) continue;
        gaps_[row] = intersect(sequence.keys_at(gaps_[row]), sequence.ordered_keys());
        strip.gap = intersect(strip.gap, gaps_[row]);
      }
      strips_[first / strip_rows] = strip;
      keys = hull(keys, strip.some);
      gap = intersect(gap, strip.gap);
    }
    if (gap.empty()) return {keys, Span{}};
    return {intersect(keys, {keys.begin, gap.begin}), intersect(keys, {gap.end, keys.end})};
  }

  /// The part of some keys that the strip from this row on has to score.
  [[nodiscard]] Span of_strip(Index first_row, Span keys) const {
    const Strip& strip = strips_[first_row / strip_rows];
    Span seen = intersect(strip.some, keys);
    if (strip.gap.contains(seen.begin)) seen.begin = strip.gap.end;
    if (strip.gap.contains(seen.end - 1)) seen.end = strip.gap.begin;
    return seen;
  }

  /// Whether the screen hides keys within the span of some row.
  [[nodiscard]] bool has_holes() const { return has_holes_; }

  [[nodiscard]] const Span* shown(Index first_row) const { return shown_ + first_row; }
  [[nodiscard]] const Span* gaps(Index first_row) const {
    return has_gaps_ ? gaps_ + first_row : nullptr;
  }

  /// Sets the scores outside each row's span, and within its gap.
  template <class T>
  void hide(const Tile<T>& tile, T hidden) const {
    const Span all = strips_[(tile.shown - shown_) / strip_rows].all;
    if (intersect(all, tile.keys).size() < tile.scores.columns)
      hide_outside(tile.scores, tile.shown, tile.keys, hidden);
    for (Index row = 0; has_gaps_ && row < tile.scores.rows; ++row) {
      const Span gap = intersect(tile.gaps[row], tile.keys);
      if (!gap.empty())
        std::fill_n(tile.scores.row(row) + (gap.begin - tile.keys.begin), gap.size(), hidden);
    }
    const Span unordered = intersect(unordered_, tile.keys);
    for (Index key = unordered.begin; key < unordered.end; ++key) {
      const Index position = tile.sequence->position_of_key(key);
      for (Index row = 0; row < tile.scores.rows; ++row) {
        const Positions& own = positions_[tile.shown - shown_ + row];
        if (!own.span.contains(position) || own.gap.contains(position))
          tile.scores.row(row)[key - tile.keys.begin] = hidden;
      }
    }
  }

 private:
  struct Strip {
    Span some;  // the keys in the span of some row
    Span all;   // those in the spans of all rows
    Span gap;   // those in the gaps of all rows
  };

  /// A row's span and gap as positions. Keys that are out of order are tested against these one by
  /// one.
  struct Positions {
    Span span;
    Span gap;
  };

  Span* shown_;
  Span* gaps_;
  Positions* positions_;
  Strip* strips_;
  Span unordered_;
  bool has_gaps_ = false;
  bool has_holes_ = false;
};

}  // namespace nadaraya::detail
