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

/// The rows about their weighted mean, scaled so that the product with their transpose is the
/// unbiased covariance.
template <class T>
Columns<T> deviations(const char* call, const Sample<T>& sample) {
  const T rows = effective_rows(call, sample.weights());
  const T total = sample.total_weight();
  Columns<T> out(sample.size(), sample.width());
  for (Index c = 0; c < sample.width(); ++c) {
    // Measuring from the first row makes a constant column exactly 0. If that row is an outlier, it
    // widens the spread by more than the rounding that it causes.
    const T* const x = sample.at.x.column(c);
    const T mean =
        sum_over(out.rows(), [&](Index i) { return sample.weight(i) / total * (x[i] - x[0]); });
    for (Index i = 0; i < out.rows(); ++i)
      out(i, c) = std::sqrt(sample.weight(i) / total * (rows / (rows - 1))) * (x[i] - x[0] - mean);
  }
  return out;
}

/// Of each column. Throws if one is constant.
template <class T>
Eigen::VectorX<T> standard_deviations(const char* call, const Sample<T>& sample) {
  const Columns<T> all = deviations(call, sample);
  return vector_of(all.cols(), [&](Index c) {
    const T found = norm_over(all.rows(), [&](Index i) { return all(i, c); });
    require(found > 0, call, "column ", c, " is constant, so it has no bandwidth");
    return found;
  });
}

template <class T>
struct Quartiles {
  T median;  // a value of the column
  T range;   // from the first quartile to the third
};

/// With equal weights these are R's default quantiles, of type 7. With others, a quantile is the
/// mean of the values in a window that holds the weight of one of the effective `rows`.
template <class T>
Quartiles<T> quartiles(const SortedValues<T>& column, T total_weight, T rows) {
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
  return {median, above_median(0.75) - above_median(0.25)};
}

}  // namespace nadaraya::detail
