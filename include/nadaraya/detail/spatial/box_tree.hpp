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

/// Where keys have their own biases or bandwidths, the largest of each in a node.
struct KeyPeaks {
  double bias = std::numeric_limits<double>::lowest();
  double width = 0;

  void add(const KeyPeaks& other) {
    bias = std::max(bias, other.bias);
    width = std::max(width, other.width);
  }
};

/// The boxes of one head's keys. Node 1 is the root, and node n has the children 2n and 2n + 1.
class BoxTree {
 public:
  static constexpr Index leaf_keys = 32;

  static Index leaves_for(Index keys) {
    return static_cast<Index>(std::bit_ceil(static_cast<std::size_t>(divide_up(keys, leaf_keys))));
  }

  /// `peaks` may be null.
  BoxTree(Extent* boxes, Index keys, Index width, KeyPeaks* peaks = nullptr)
      : boxes_(boxes), peaks_(peaks), leaves_(leaves_for(keys)), width_(width) {}

  void clear() const {
    std::fill_n(boxes_, 2 * leaves_ * width_, Extent{});
    std::fill_n(peaks_, has_peaks() ? 2 * leaves_ : 0, KeyPeaks{});
  }
  [[nodiscard]] bool has_peaks() const { return peaks_ != nullptr; }
  [[nodiscard]] const KeyPeaks& peaks(Index node) const { return peaks_[node]; }
  void add(Index key, const KeyPeaks& own) const { peaks_[leaves_ + key / leaf_keys].add(own); }
  void add(Index key, Index column, double x) const {
    widen(boxes_ + (leaves_ + key / leaf_keys) * width_, width_, column, x);
  }

  void join_leaves() const {
    for (Index node = 2 * leaves_ - 1; node >= 2; --node) {
      for (Index c = 0; c < width_; ++c)
        boxes_[node / 2 * width_ + c].add(boxes_[node * width_ + c]);
      if (has_peaks()) peaks_[node / 2].add(peaks_[node]);
    }
  }

  /// The first run of `keys`, of at most `most`, in whose nodes `is_out(node)` is false.
  template <class IsOut>
  [[nodiscard]] Span first_in_reach(const IsOut& is_out, Span keys, Index most) const {
    Index node = leaves_ + keys.begin / leaf_keys;
    for (;;) {
      if (!is_out(node)) {
        if (node >= leaves_) break;
        node *= 2;
        continue;
      }
      while (node % 2 == 1) node /= 2;
      if (node++ == 0) return {};
    }
    Span run{std::max(keys.begin, (node - leaves_) * leaf_keys), (node - leaves_ + 1) * leaf_keys};
    while (run.end < keys.end && run.size() < most && !is_out(++node)) run.end += leaf_keys;
    return intersect(run, {keys.begin, std::min(keys.end, run.begin + most)});
  }

  /// The first key of the leaf with the least `cost(node)`, which does not fall down the tree.
  template <class Cost>
  [[nodiscard]] Index cheapest(const Cost& cost) const {
    Index best = 0;
    double bound = std::numeric_limits<double>::max();
    descend(cost, bound, [&](Index first_key, double own) {
      best = first_key;
      bound = own;
    });
    return best;
  }

  /// Calls `visit(first key, squared gap)` for the leaves whose squared gap is below `bound`,
  /// nearer ones first. The visitor may lower the bound.
  template <class Visit>
  void search(const QueryBox& box, const double& bound, const Visit& visit) const {
    descend([&](Index node) { return squared_gap(box, node); }, bound, visit);
  }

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

 private:
  template <class Cost, class Visit>
  // NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
  void descend(const Cost& cost, const double& bound, const Visit& visit, Index node = 1) const {
    const double own = cost(node);
    if (own >= bound) return;
    if (node >= leaves_) return visit((node - leaves_) * leaf_keys, own);
    const Index better = 2 * node + (cost(2 * node + 1) < cost(2 * node) ? 1 : 0);
    descend(cost, bound, visit, better);
    descend(cost, bound, visit, better ^ 1);
  }

  Extent* boxes_;
  KeyPeaks* peaks_;
  Index leaves_;
  Index width_;
};

}  // namespace nadaraya::detail
