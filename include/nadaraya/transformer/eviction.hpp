// Policies for `KvCache::evict`. In a step, append, attend and then evict, so that the first
// queries of a chunk still find their keys.
#pragma once

#include <span>
#include <vector>

#include "nadaraya/core/error.hpp"

namespace nadaraya {

/// What a cache knows of its keys, oldest first.
struct CacheSlots {
  std::span<const Index> positions;  ///< of the key in each slot
  std::span<const double> weights;   ///< the sums of what `add_weights` was given
  std::span<const Index> lifespans;  ///< what `set_lifespans` was given
  Index next_position = 0;           ///< what the next key will get

  /// How many keys there are.
  [[nodiscard]] Index size() const { return std::ssize(positions); }
};

/// `choose(held, evicted)` adds the numbers of the slots to drop to the vector, in any order.
template <class Policy>
concept EvictionPolicy = requires(Policy& policy, const CacheSlots& held,
                                  std::vector<Index>& evicted) {
  policy.choose(held, evicted);
};

/// Keeps the `recent` last positions and the `first` ones. Throws if either is negative.
struct SlidingWindow {
  Index recent = 0;  ///< the last positions to keep
  Index first = 0;   ///< the first positions to keep

  NADARAYA_LAZY
  void choose(const CacheSlots& held, std::vector<Index>& evicted) const {
    detail::require(recent >= 0 && first >= 0, "SlidingWindow",
                    "recent and first must not be negative, but are ", recent, " and ", first);
    for (Index slot = 0; const Index position : held.positions) {
      if (first <= position && position < held.next_position - recent) evicted.push_back(slot);
      ++slot;
    }
  }
};

/// Keeps the `recent` newest keys, and of the others the `heavy` ones with the most accumulated
/// weight. Of two that weigh the same, the older goes. Throws if either count is negative.
struct HeavyHitters {
  Index recent = 0;  ///< the newest keys to keep
  Index heavy = 0;   ///< the heaviest of the others to keep

  NADARAYA_LAZY
  void choose(const CacheSlots& held, std::vector<Index>& evicted) const {
    detail::require(recent >= 0 && heavy >= 0, "HeavyHitters",
                    "recent and heavy must not be negative, but are ", recent, " and ", heavy);
    const Index candidates = held.size() - recent;
    if (candidates <= heavy) return;
    for (Index slot = 0; slot < candidates; ++slot) evicted.push_back(slot);
    const auto rank = [&](Index slot) {
      return std::pair(held.weights[static_cast<std::size_t>(slot)], slot);
    };
    std::nth_element(evicted.end() - candidates, evicted.end() - heavy, evicted.end(),
                     [&](Index a, Index b) { return rank(a) < rank(b); });
    evicted.erase(evicted.end() - heavy, evicted.end());
  }
};

/// Drops the keys whose lifespan is over. A key at position p with lifespan n serves the queries up
/// to position p + n.
struct Expired {
  NADARAYA_LAZY
  static void choose(const CacheSlots& held, std::vector<Index>& evicted) {
    for (std::size_t slot = 0; slot < held.positions.size(); ++slot) {
      if (held.next_position - held.positions[slot] > held.lifespans[slot])
        evicted.push_back(static_cast<Index>(slot));
    }
  }
};

}  // namespace nadaraya
