// Where a column of a sample lies and how wide it is, by measures that no far row can move.
#pragma once

#include <vector>

#include "nadaraya/core/types.hpp"

namespace nadaraya::detail {

/// The median size of a standard normal number.
inline constexpr double normal_quartile = 0.6745;

/// Pairs of a value and its weight.
template <class T>
using WeightedValues = std::vector<std::pair<T, T>>;

/// The least value with this share of the weight at or below it. The values must not be empty.
template <class T>
T sorted_quantile(const WeightedValues<T>& values, double share) {
  T total = 0;
  for (const auto& entry : values) total += entry.second;
  T below = 0;
  for (const auto& [value, weight] : values) {
    below += weight;
    // The margin keeps rounding from deciding an exact tie.
    if (below >= share * total * (1 - 1e-9)) return value;
  }
  return values.back().first;
}

/// The same, after sorting the values.
template <class T>
T quantile(WeightedValues<T>& values, double share) {
  std::sort(values.begin(), values.end());
  return sorted_quantile(values, share);
}

template <class T>
struct ColumnScale {
  T median = 0;
  T spread = 0;   // the standard deviation, if the column is normal; 0 only for a constant one
  T spacing = 0;  // a tenth of the gaps between distinct values are as small
  T range = 0;
};

template <class T>
ColumnScale<T> column_scale(const Matrix<T>& points, Index column,
                            const Eigen::VectorX<T>& weights) {
  WeightedValues<T> values;
  for (Index i = 0; i < points.rows(); ++i) values.emplace_back(points(i, column), weights[i]);
  const T median = quantile(values, 0.5);
  WeightedValues<T> deviations;
  WeightedValues<T> gaps;
  for (T previous = values.front().first; const auto& [value, weight] : values) {
    if (value != median) deviations.emplace_back(std::abs(value - median), weight);
    if (value != previous) gaps.emplace_back(value - previous, 1);
    previous = value;
  }
  if (gaps.empty()) return {median};
  return {median, quantile(deviations, 0.5) / normal_quartile, quantile(gaps, 0.1),
          values.back().first - values.front().first};
}

}  // namespace nadaraya::detail
