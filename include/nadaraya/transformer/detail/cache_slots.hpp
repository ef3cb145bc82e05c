// What a cache knows of each key besides its row: its position, weight, lifespan and turn.
#pragma once

#include <functional>

#include "nadaraya/core/list.hpp"
#include "nadaraya/transformer/detail/page_table.hpp"
#include "nadaraya/transformer/eviction.hpp"

namespace nadaraya::detail {

/// How a Rope has turned a key. An offset is the Rope's position minus the key's position in the
/// cache; see cache_positions.hpp.
struct KeyTurn {
  Index before = 0;  // the offset that text in its place would have had
  Index own = 0;     // the offset of its largest position on any axis
  Index moved = 0;   // how far `renumber` has turned it since it was appended

  [[nodiscard]] Index after() const { return std::max(before - 1, own); }
  [[nodiscard]] bool is_text_at(Index offset) const { return before == offset && own == offset; }
};

/// The entries of all keys, oldest first. It is a template only so that a file with no cache does
/// not compile it.
template <class Position = Index, class Turn = KeyTurn>
struct SlotTable {
  std::vector<Position> positions;
  std::vector<DoubleFor<Position>> weights;
  std::vector<Position> lifespans;
  std::vector<Turn> turns;
  Index next_position = 0;  // beyond all positions
  bool rises = true;  // each position is beyond the one before, as outside of a tree of drafts

  [[nodiscard]] Index size() const { return std::ssize(positions); }
  [[nodiscard]] CacheSlots view() const { return {positions, weights, lifespans, next_position}; }

  void reserve(Index count) {
    for_each_list([&](auto& items) { make_room(items, count); });
  }

  /// Call `reserve` first, so that this cannot throw.
  void add(Index position, Index rope_offset) {
    rises = rises && (positions.empty() || position > positions.back());
    positions.push_back(position);
    weights.push_back(0);
    lifespans.push_back(std::numeric_limits<Index>::max());
    turns.push_back({rope_offset, rope_offset});
    next_position = std::max(next_position, position + 1);
  }

  void keep_first(Index count) noexcept {
    for_each_list([&](auto& items) { items.erase(items.begin() + count, items.end()); });
    if (!rises) note_order();
  }

  /// Takes out slots, given in rising order.
  void erase(std::span<const Index> gone) noexcept {
    for_each_list([&](auto& items) {
      auto kept = items.begin() + gone.front();
      for (std::size_t i = 0; i < gone.size(); ++i) {
        kept = std::copy(items.begin() + gone[i] + 1,
                         i + 1 < gone.size() ? items.begin() + gone[i + 1] : items.end(), kept);
      }
      items.erase(kept, items.end());
    });
    if (!rises) note_order();
  }

  void note_order() noexcept {
    rises = std::adjacent_find(positions.begin(), positions.end(), std::greater_equal<>()) ==
            positions.end();
  }

 private:
  void for_each_list(const auto& change) {
    change(positions);
    change(weights);
    change(lifespans);
    change(turns);
  }
};

/// Throws unless there is a position for each of `count` keys, and each is one that a key can have.
inline void check_key_positions(const char* call, const NumberList<Index>& positions, Index count) {
  require(positions.size() == count, call, "there must be a position for each of the ", count,
          " keys, but there are ", positions.size());
  for (Index i = 0; i < count; ++i) {
    require(0 <= positions[i] && positions[i] < far_position, call,
            "a key's position must be from 0 to 2^60, but is ", positions[i]);
  }
}

}  // namespace nadaraya::detail
