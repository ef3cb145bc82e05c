// What a bandwidth rule needs to know of one column of a weighted sample.
#pragma once

#include "nadaraya/stats/detail/sample/column_scale.hpp"
#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

/// Kish's (sum w)^2 / sum w^2: the number of unweighted rows whose mean would be as precise.
template <class T>
T effective_rows(const char* call, const Eigen::VectorX<T>& weights) {
  const T rows = weights.sum() * weights.sum() / weights.squaredNorm();
  require(rows > 1 + 1e-6, call, "a bandwidth needs two rows with weight, but one has it all");
  return rows;
}

/// The rows about their weighted mean, scaled so that the product with their transpose is the
/// unbiased covariance.
template <class T>
Columns<T> deviations(const char* call, const Sample<T>& sample) {
  const Eigen::VectorX<T> shares = sample.weights() / sample.total_weight();
  const T rows = effective_rows(call, sample.weights());
  // This makes a constant column exactly 0. A far first row widens the spread more than it rounds.
  Columns<T> centred = sample.at.x.all().rowwise() - sample.at.x.all().row(0);
  centred.rowwise() -= (shares.transpose() * centred).eval();
  return (shares * (rows / (rows - 1))).cwiseSqrt().asDiagonal() * centred;
}

/// Of each column. Throws if one is constant.
template <class T>
Eigen::VectorX<T> standard_deviations(const char* call, const Sample<T>& sample) {
  Eigen::VectorX<T> found = deviations(call, sample).colwise().stableNorm();
  for (Index c = 0; c < found.size(); ++c)
    require(found[c] > 0, call, "column ", c, " is constant, so it has no bandwidth");
  return found;
}

template <class T>
struct Quartiles {
  T median;  // a value of the column
  T range;   // from the first quartile to the third
};

/// With equal weights these are R's default quantiles, of type 7. With others, a quantile is the
/// mean of the values in a window that holds one effective row's share of the weight.
template <class T>
Quartiles<T> quartiles(const char* call, const Sample<T>& sample, Index column) {
  const Eigen::VectorX<T> weights = sample.weights();
  WeightedValues<T> values;
  for (Index i = 0; i < sample.size(); ++i)
    values.emplace_back(sample.at.x.column(column)[i], weights[i]);
  const T median = quantile(values, 0.5);
  const T total = weights.sum();
  const T window = total / effective_rows(call, weights);
  const auto above_median = [&](T share) {
    const T begin = share * (total - window);
    T sum = 0;
    T below = 0;
    for (const auto& [value, weight] : values) {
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
