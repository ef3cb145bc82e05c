// The nearest rows of a sample: their units, the distance to the k-th, and crowds of tied ones.
#pragma once

#include <vector>

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"
#include "nadaraya/stats/detail/sums/variables.hpp"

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

/// Spots that hold more tied rows than a query has neighbours. A query that reaches one has to sum
/// all of them, which takes quadratic time unless they are merged into one key.
template <class T>
class Crowds {
 public:
  Crowds(const Locations<T>& at, Index neighbors) {
    const Sample<T> sorted = Sample<T>({at.x, at.size()}, {}).sorted();
    for (const Span run : sorted.equal_runs(/*with_y=*/false)) {
      if (run.size() <= std::max<Index>(neighbors, 32)) continue;
      std::vector<Index>& rows = crowds_.emplace_back();
      for (Index i = run.begin; i < run.end; ++i) rows.push_back(sorted.at.origin(i));
    }
  }

  [[nodiscard]] bool empty() const { return crowds_.empty(); }

  /// Merges each crowd into its first row, whose y becomes sum_i s_i^power y_i, where s_i is a
  /// row's share of the crowd's weight. A power of 1 gives the mean of y. If y holds variances, a
  /// power of 2 gives the variance of that mean.
  [[nodiscard]] Sample<T> merged(const Variables<T>& v, int power) const {
    Sample<T> sample(v.keys, v.y);
    auto& weights = sample.given_weights =
        vector_of(v.keys.size(), [&](Index i) { return v.weight(i); });
    for (const std::vector<Index>& rows : crowds_) {
      T total = 0;
      for (const Index i : rows) total += weights[i];
      for (Index r = 0; r < sample.y.cols(); ++r) {
        T sum = 0;
        for (const Index i : rows)
          sum += weights[i] > 0 ? std::pow(weights[i] / total, power) * sample.y(i, r) : 0;
        sample.y(rows[0], r) = sum;
      }
      for (const Index i : rows) weights[i] = -1;
      weights[rows[0]] = total;
    }
    return sample.pick(rows_where(sample.size(), [&](Index i) { return weights[i] >= 0; }));
  }

  /// In a leave-one-out pass, the neighbours of a row in a crowd are the rest of that crowd.
  /// `take(row, sums)` gets their sum of w, and then for each response that of w^power y.
  void sum_others(const Variables<T>& v, int power, Callback<Index, const T*> take) const {
    for (const std::vector<Index>& rows : crowds_) {
      const Index count = std::ssize(rows);
      Matrix<T> all(count, 1 + v.responses());
      for (Index c = 0; c < all.cols(); ++c) {
        const auto sums = sums_of_others<T>({{count, 0}, count}, 0, [&](Index n) {
          const Index i = rows.begin()[n];
          return c == 0 ? v.weight(i) : std::pow(v.weight(i), power) * v.y(i, c - 1);
        });
        for (Index n = 0; n < count; ++n) all(n, c) = sums[n];
      }
      for (Index n = 0; const Index i : rows) take(i, &all(n++, 0));
    }
  }

 private:
  std::vector<std::vector<Index>> crowds_;
};

}  // namespace nadaraya::detail
