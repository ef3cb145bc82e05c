// What a bandwidth rule needs to know of one column of a weighted sample.
#pragma once

#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

/// Kish's (sum w)^2 / sum w^2: the number of unweighted rows whose mean would be as precise.
template <class T>
T effective_rows(const char* call, const Eigen::VectorX<T>& weights) {
  const T rows = weights.sum() * weights.sum() / weights.dot(weights);
  require(rows > 1 + 1e-6, call, "a bandwidth needs two rows with weight, but one has it all");
  return rows;
}

/// A column about its weighted mean, scaled so that the dot product of two is their unbiased
/// covariance.
template <class T>
Eigen::VectorX<T> deviations(const char* call, const Sample<T>& sample, Index column) {
  const T rows = effective_rows(call, sample.weights());
  const T total = sample.total_weight();
  // Measuring from the first row makes a constant column exactly 0. If that row is an outlier, it
  // widens the spread by more than the rounding that it causes.
  const T* const x = sample.at.x.column(column);
  const T mean =
      sum_over(sample.size(), [&](Index i) { return sample.weight(i) / total * (x[i] - x[0]); });
  return vector_of(sample.size(), [&](Index i) {
    return std::sqrt(sample.weight(i) / total * (rows / (rows - 1))) * (x[i] - x[0] - mean);
  });
}

/// Of each column. Throws if one is constant.
template <class T>
Eigen::VectorX<T> standard_deviations(const char* call, const Sample<T>& sample) {
  return vector_of(sample.width(), [&](Index c) {
    const T found = norm_over(sample.size(), deviations(call, sample, c));
    require(found > 0, call, "column ", c, " is constant, so it has no bandwidth");
    return found;
  });
}

/// With equal weights it uses R's default quantiles, of type 7. With others, a quantile is the
/// mean of the values in a window that holds the weight of one of the effective `rows`.
template <class T>
T interquartile_range(const SortedValues<T>& column, T total_weight, T rows) {
  const T median = column.quantile(0.5);
  const T window = total_weight / rows;
  const auto above_median = [&](T share) {
    const T begin = share * (total_weight - window);
    T sum = 0;
    T below = 0;
    for (const auto& [value, weight] : column.pairs) {
      const T overlap =
          (std::min(below + weight, begin + window) - std::max(below, begin)) / window;
      if (overlap > 1e-9) sum += overlap * (value - median);
      below += weight;
    }
    return sum;
  };
  return above_median(0.75) - above_median(0.25);
}

}  // namespace nadaraya::detail
