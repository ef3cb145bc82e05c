// The distance to the k-th nearest point of a sample.
#pragma once

#include <vector>

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/core/executor.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"
#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

/// The bandwidths times a power of two that brings them near the spread of the rows, so that powers
/// of the gaps stay in range. Only their ratios decide which rows are neighbours.
template <class T>
Bandwidth in_scale_of(const Bandwidth& bandwidth, const Sample<T>& sample) {
  std::optional<int> widest;
  for (Index c = 0; c < sample.width(); ++c) {
    const T spread = column_scale(sample.sorted_column(c)).spread;
    if (spread == 0) continue;
    const int exponent =
        std::ilogb(std::min<T>(spread, 1e300)) - std::ilogb(for_item(bandwidth, c));
    widest = std::max(widest.value_or(exponent), exponent);
  }
  std::vector<double> scaled;
  for (Index c = 0; c < bandwidth.size(); ++c)
    scaled.push_back(std::clamp(std::ldexp(bandwidth[c], widest.value_or(0)), 1e-300, 1e300));
  return {std::move(scaled)};
}

/// Divides the columns by their bandwidths, up to one factor for all. Those with the first column's
/// bandwidth are divided by a power of two, which is exact. The others round, and are measured from
/// their median to round least.
template <class T>
class CommonUnits {
 public:
  CommonUnits(const Sample<T>& sample, const Bandwidth& bandwidth)
      : origins_(sample.width()), units_(sample.width()) {
    const T first = bandwidth[0];
    for (Index c = 0; c < sample.width(); ++c) {
      const T own = for_item(bandwidth, c);
      origins_[c] = own == first ? 0 : sample.sorted_column(c).quantile(0.5);
      units_[c] = std::ldexp(own == first ? 1 : own / first, std::ilogb(first));
    }
  }

  Matrix<T> operator()(const PaddedColumns<T>& x) const {
    return matrix_of(x.rows(), x.cols(),
                     [&](Index i, Index c) { return (x(i, c) - origins_[c]) / units_[c]; });
  }

 private:
  Eigen::VectorX<T> origins_;
  Eigen::VectorX<T> units_;
};

/// For each query, the distance to the point of this `rank`, where 1 is the nearest. It is fastest
/// for points in spatial order.
template <class T>
Eigen::VectorX<T> neighbor_distances(const Matrix<T>& queries, const Matrix<T>& points, Index rank,
                                     const AnyExecutor& executor) {
  // Boxes in the first columns alone still bound the distance from below.
  const Index box_width = std::min(points.cols(), most_box_columns);
  std::vector<Extent> boxes(
      static_cast<std::size_t>(2 * BoxTree::leaves_for(points.rows()) * box_width));
  const BoxTree tree(boxes.data(), points.rows(), box_width);
  for (Index i = 0; i < points.rows() * box_width; ++i)
    tree.add(i / box_width, i % box_width, points(i / box_width, i % box_width));
  tree.join_leaves();

  Eigen::VectorX<T> distances(queries.rows());
  constexpr Index task_queries = 64;
  const Index tasks = divide_up(queries.rows(), task_queries);
  executor.run(
      tasks, executor.workers_for(tasks, 100.0 * static_cast<double>(queries.rows() * rank)),
      [&](Index task, Index /*worker*/) {
        std::vector<T> nearest;
        for (Index i = task * task_queries; i < std::min(queries.rows(), (task + 1) * task_queries);
             ++i) {
          QueryBox box;
          box.units.fill(1);
          for (Index c = 0; c < box_width; ++c)
            widen(box.extents.data(), box_width, c, queries(i, c));
          double bound = std::numeric_limits<double>::max();
          const auto keep_nearest = [&] {
            if (std::ssize(nearest) < rank) return;
            std::nth_element(nearest.begin(), nearest.begin() + rank - 1, nearest.end());
            nearest.resize(static_cast<std::size_t>(rank));
            bound = nearest.back();
          };
          nearest.clear();
          tree.search(box, bound, [&](Index first, double /*gap*/) {
            for (Index j = first; j < std::min(points.rows(), first + BoxTree::leaf_keys); ++j) {
              const double r2 = sum_over(
                  points.cols(), [&](Index c) { return squared(points(j, c) - queries(i, c)); });
              if (r2 < bound) nearest.push_back(r2);
            }
            if (std::ssize(nearest) >= 2 * rank) keep_nearest();
          });
          keep_nearest();
          distances[i] = std::sqrt(bound);
        }
      });
  return distances;
}

}  // namespace nadaraya::detail
