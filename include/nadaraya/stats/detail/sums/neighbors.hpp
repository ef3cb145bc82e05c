// The distance to the k-th nearest point of a sample.
#pragma once

#include <vector>

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/core/executor.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"
#include "nadaraya/stats/detail/sample/column_scale.hpp"

namespace nadaraya::detail {

/// Among neighbours only the ratios of the bandwidths count. These have the same, and about the
/// spread of the points, so that powers of the gaps stay in range.
template <class T>
Bandwidth in_scale_of(const Bandwidth& bandwidth, const Matrix<T>& points,
                      const Eigen::VectorX<T>& weights) {
  std::optional<int> widest;
  for (Index c = 0; c < points.cols(); ++c) {
    const T spread = column_scale(points, c, weights).spread;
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
  CommonUnits(const Matrix<T>& points, const Eigen::VectorX<T>& weights, const Bandwidth& bandwidth)
      : origins_(points.cols()), units_(points.cols()) {
    const T first = bandwidth[0];
    for (Index c = 0; c < points.cols(); ++c) {
      const T own = for_item(bandwidth, c);
      origins_[c] = own == first ? 0 : column_scale(points, c, weights).median;
      units_[c] = std::ldexp(own == first ? 1 : own / first, std::ilogb(first));
    }
  }

  Matrix<T> operator()(const Matrix<T>& rows) const {
    return (rows.array().rowwise() - origins_).rowwise() / units_;
  }

 private:
  Eigen::Array<T, 1, Eigen::Dynamic> origins_;
  Eigen::Array<T, 1, Eigen::Dynamic> units_;
};

/// It is the faster, the nearer the points are to a spatial order. `rank` is from 1 to their
/// number.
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
              const double squared = (points.row(j) - queries.row(i)).squaredNorm();
              if (squared < bound) nearest.push_back(squared);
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
