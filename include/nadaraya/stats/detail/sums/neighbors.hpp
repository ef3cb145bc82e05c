// The distance to the k-th nearest point of a sample.
#pragma once

#include <vector>

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/core/executor.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"
#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

/// The units of the columns, in which neighbours are found. Only the ratios of the bandwidths
/// count.
template <class T>
class CommonUnits {
 public:
  CommonUnits(const Sample<T>& sample, const Bandwidth& given) : origins_(sample.width()) {
    std::optional<int> widest;
    for (Index c = 0; c < sample.width(); ++c) {
      const SortedValues<T> column = sample.sorted_column(c);
      origins_[c] = for_item(given, c) == given[0] ? 0 : column.quantile(0.5);
      const T spread = column.spread();
      if (spread == 0) continue;
      const int exponent = std::ilogb(std::min<T>(spread, 1e300)) - std::ilogb(for_item(given, c));
      widest = std::max(widest.value_or(exponent), exponent);
    }
    bandwidth_ = vector_of(given.size(), [&](Index c) {
      return std::clamp(std::ldexp(given[c], widest.value_or(0)), 1e-300, 1e300);
    });
  }

  /// The given one times a power of two that brings it near the spread of the rows, so that powers
  /// of the gaps stay in range.
  [[nodiscard]] const Bandwidth& bandwidth() const { return bandwidth_; }

  /// Divides the columns by their bandwidths, up to one factor for all. Those with the first
  /// column's bandwidth are divided by a power of two, which is exact. The others round, and are
  /// measured from their median to round least.
  Matrix<T> operator()(const PaddedColumns<T>& x) const {
    const auto units = vector_of(x.cols(), [&, first = bandwidth_[0]](Index c) {
      return std::ldexp(for_item(bandwidth_, c) == first ? 1 : bandwidth_[c] / first,
                        std::ilogb(first));
    });
    return matrix_of(x.rows(), x.cols(),
                     [&](Index i, Index c) { return (x(i, c) - origins_[c]) / units[c]; });
  }

 private:
  Eigen::VectorX<T> origins_;
  Bandwidth bandwidth_;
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
