// Finds the keys within a kernel's reach of a block of queries, by a tree of boxes over runs of
// consecutive keys. It works best where consecutive points lie close together.
#pragma once

#include <cmath>

#include "nadaraya/core/bandwidth.hpp"
#include "nadaraya/core/executor.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"

namespace nadaraya::detail {

/// How far a kernel of the distance reaches, with the meanings of `SquaredDistance`.
struct Reach {
  const void* kernel = nullptr;
  double (*radius)(const void* kernel, double log_weight) = nullptr;  // null if it has no reach
  const Bandwidth* bandwidth = nullptr;
  bool is_compact = false;  // the weight is exactly 0 beyond one radius
};

/// Calls `visit` with runs of at most `most` keys that may be in reach of the box. Before each run,
/// `find_least` sets its argument to the least log weight that still counts, or leaves it unchanged
/// if all weights count.
NADARAYA_LAZY
void for_each_run_in_reach(const Reach& reach, const BoxTree& tree, const QueryBox& box, Span keys,
                           Index most, Callback<double&> find_least, Callback<Span> visit) {
  std::array<Span, 3> order{keys};
  if (!reach.is_compact) {
    // The nearest keys come first: their weights tell which of the others are too small to count.
    const Index begin =
        std::clamp(tree.nearest(box) - 2 * BoxTree::leaf_keys, keys.begin, keys.end);
    const Index end = std::min(keys.end, begin + 4 * BoxTree::leaf_keys);
    order = {Span{begin, end}, Span{end, keys.end}, Span{keys.begin, begin}};
  }
  constexpr double all_count = std::numeric_limits<double>::lowest();
  double radius = reach.is_compact ? reach.radius(reach.kernel, 0) : 1e152;
  for (Span rest : order) {
    while (!rest.empty()) {
      double least = all_count;
      if (!reach.is_compact) find_least(least);
      // What was once too small to count stays so, even if a sum then cancels.
      if (least > all_count) radius = std::min(radius, reach.radius(reach.kernel, least));
      const Span run = tree.first_in_reach(box, radius, rest, most);
      if (run.empty()) break;
      visit(run);
      rest.begin = run.end;
    }
  }
}

}  // namespace nadaraya::detail
