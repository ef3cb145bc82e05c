// A tree of bounding boxes over runs of consecutive points. It finds the keys within a kernel's
// reach of a block of queries, and works best where consecutive points lie close together.
#pragma once

#include <array>
#include <cmath>

#include "nadaraya/core/bandwidth.hpp"
#include "nadaraya/core/executor.hpp"

namespace nadaraya::detail {

/// In more dimensions boxes rarely exclude anything.
inline constexpr Index most_box_columns = 8;

/// The lowest and the highest value of one column.
struct Extent {
  double low = std::numeric_limits<double>::max();
  double high = std::numeric_limits<double>::lowest();

  void add(const Extent& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
  }
};

/// Widens a box of `width` columns to hold a point's value in one column. A point that is not
/// finite must reach the result, so it makes the box infinite in all columns.
inline void widen(Extent* box, Index width, Index column, double x) {
  if (is_finite(x)) {
    box[column].add({x, x});
  } else {
    std::fill_n(box, width, Extent{Extent{}.high, Extent{}.low});
  }
}

/// A block of queries, with the unit of distance in each column.
struct QueryBox {
  std::array<Extent, most_box_columns> extents;
  std::array<double, most_box_columns> units{};
};

/// The boxes of one head's keys. Node 1 is the root, and node n has the children 2n and 2n + 1.
class BoxTree {
 public:
  static constexpr Index leaf_keys = 32;

  static Index leaves_for(Index keys) {
    return static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(divide_up(keys, leaf_keys))));
  }

  BoxTree(Extent* boxes, Index keys, Index width)
      : boxes_(boxes), leaves_(leaves_for(keys)), width_(width) {}

  void clear() const { std::fill_n(boxes_, 2 * leaves_ * width_, Extent{}); }
  void add(Index key, Index column, double x) const {
    widen(boxes_ + (leaves_ + key / leaf_keys) * width_, width_, column, x);
  }

  void join_leaves() const {
    for (Index node = 2 * leaves_ - 1; node >= 2; --node) {
      for (Index c = 0; c < width_; ++c)
        boxes_[node / 2 * width_ + c].add(boxes_[node * width_ + c]);
    }
  }

  /// The first run of `keys`, of at most `most`, that may be nearer than `reach`.
  [[nodiscard]] Span first_in_reach(const QueryBox& box, double reach, Span keys,
                                    Index most) const {
    // The margin covers the rounding of the distances in the tiles.
    const double limit = reach * reach * (1 + 1e-5);
    Index node = leaves_ + keys.begin / leaf_keys;
    while (node < leaves_ || squared_gap(box, node) > limit) {
      if (node < leaves_ && squared_gap(box, node) <= limit) {
        node *= 2;
        continue;
      }
      while (node % 2 == 1) node /= 2;
      if (node++ == 0) return {};
    }
    Span run{std::max(keys.begin, (node - leaves_) * leaf_keys), (node - leaves_ + 1) * leaf_keys};
    while (run.end < keys.end && run.size() < most && squared_gap(box, ++node) <= limit)
      run.end += leaf_keys;
    return intersect(run, {keys.begin, std::min(keys.end, run.begin + most)});
  }

  /// The first key of the leaf that is nearest to the middle of the box.
  [[nodiscard]] Index nearest(QueryBox box) const {
    for (Extent& extent : box.extents) extent.low = extent.high = extent.low / 2 + extent.high / 2;
    Index best = 0;
    double bound = std::numeric_limits<double>::max();
    search(box, bound, [&](Index first_key, double gap) {
      best = first_key;
      bound = gap;
    });
    return best;
  }

  /// Calls `visit(first key, squared gap)` for the leaves whose squared gap is below `bound`,
  /// nearer ones first. The visitor may lower the bound.
  template <class Visit>
  // NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
  void search(const QueryBox& box, const double& bound, const Visit& visit, Index node = 1) const {
    const double gap = squared_gap(box, node);
    if (gap >= bound) return;
    if (node >= leaves_) return visit((node - leaves_) * leaf_keys, gap);
    const Index nearer =
        2 * node + (squared_gap(box, 2 * node + 1) < squared_gap(box, 2 * node) ? 1 : 0);
    search(box, bound, visit, nearer);
    search(box, bound, visit, nearer ^ 1);
  }

 private:
  [[nodiscard]] double squared_gap(const QueryBox& box, Index node) const {
    double sum = 0;
    for (Index column = 0; column < width_; ++column) {
      const Extent& keys = boxes_[node * width_ + column];
      const Extent& queries = box.extents[static_cast<std::size_t>(column)];
      const double gap = std::max({0.0, keys.low - queries.high, queries.low - keys.high});
      const double scaled = std::min(gap / box.units[static_cast<std::size_t>(column)], 1e150);
      sum += scaled * scaled;
    }
    return sum;
  }

  Extent* boxes_;
  Index leaves_;
  Index width_;
};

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
