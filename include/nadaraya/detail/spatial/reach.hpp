// The runs of keys that a kernel reaches from a box of queries.
#pragma once

#include "nadaraya/detail/spatial/box_tree.hpp"

namespace nadaraya::detail {

/// How far a kernel of the distance reaches, with the meanings of `SquaredDistance`.
struct Reach {
  const void* kernel = nullptr;
  double (*radius)(const void* kernel, double log_weight) = nullptr;  // null if it has no reach
  const Bandwidth* bandwidth = nullptr;
  bool is_compact = false;  // the weight is exactly 0 beyond one radius
  double (*log_weight)(const void* kernel, double squared) = nullptr;  // unless it is compact
};

class ReachSearch {
 public:
  static constexpr double all_count = std::numeric_limits<double>::lowest();

  ReachSearch(const Reach& reach, const BoxTree& tree, const QueryBox& box)
      : reach_(reach), tree_(tree), box_(box) {
    if (reach.is_compact) limit_ = squared_radius(0);
  }

  /// Calls `visit` with runs of at most `most` keys. Before each, `find_least` sets its argument to
  /// the least log weight that still counts, if it knows one. With `is_final` it is asked once.
  NADARAYA_LAZY
  void run(Span keys, Index most, Callback<double&> find_least, bool is_final,
           Callback<Span> visit) {
    std::array<Span, 3> order{keys};
    const bool learns = !reach_.is_compact && !is_final;
    if (learns) {
      // The heaviest keys come first: their weights tell which of the others are too small to
      // count.
      const Index begin = std::clamp(heaviest() - 2 * BoxTree::leaf_keys, keys.begin, keys.end);
      const Index end = std::min(keys.end, begin + 4 * BoxTree::leaf_keys);
      order = {Span{begin, end}, Span{end, keys.end}, Span{keys.begin, begin}};
    } else if (!reach_.is_compact) {
      tighten(find_least);
    }
    for (Span rest : order) {
      while (!rest.empty()) {
        if (learns) tighten(find_least);
        const Span run = tree_.first_in_reach([&](Index node) { return is_out(node); }, rest, most);
        if (run.empty()) break;
        visit(run);
        rest.begin = run.end;
      }
    }
  }

 private:
  /// The margin covers the rounding of the distances in the tiles.
  [[nodiscard]] double squared_radius(double log_weight) const {
    const double radius = reach_.radius(reach_.kernel, log_weight);
    return is_nan(radius) ? 1e304 : radius * radius * (1 + 1e-5);
  }

  /// What was once too small to count stays so, even if a sum then cancels.
  void tighten(Callback<double&> find_least) {
    double least = all_count;
    find_least(least);
    if (least <= least_) return;
    least_ = least;
    if (!tree_.has_peaks()) limit_ = std::min(limit_, squared_radius(least));
  }

  [[nodiscard]] double squared_gap(const QueryBox& box, Index node) const {
    const double gap = tree_.squared_gap(box, node);
    if (!tree_.has_peaks() || gap == 0) return gap;
    const double width = tree_.peaks(node).width;
    return width > 0 ? gap / width / width : std::numeric_limits<double>::max();
  }

  [[nodiscard]] bool is_out(Index node) const {
    const double gap = squared_gap(box_, node);
    if (!tree_.has_peaks() || reach_.is_compact || least_ == all_count || gap == 0)
      return gap > limit_;
    return gap > squared_radius(std::min(least_ - tree_.peaks(node).bias,
                                         reach_.log_weight(reach_.kernel, 0)));
  }

  /// The first key of the leaf that may weigh most at the middle of the box.
  [[nodiscard]] Index heaviest() const {
    QueryBox middle = box_;
    for (Extent& extent : middle.extents)
      extent.low = extent.high = extent.low / 2 + extent.high / 2;
    return tree_.cheapest([&](Index node) {
      const double gap = squared_gap(middle, node);
      return tree_.has_peaks() ? -reach_.log_weight(reach_.kernel, gap) - tree_.peaks(node).bias
                               : gap;
    });
  }

  const Reach& reach_;
  const BoxTree& tree_;
  const QueryBox& box_;
  double least_ = all_count;
  double limit_ = 1e304;  // of the squared gap, for keys that have no bias
};

}  // namespace nadaraya::detail
