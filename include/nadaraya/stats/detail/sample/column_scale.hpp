// Quantiles, and from them the place and the width of a column, which no outlier can move.
#pragma once

#include <vector>

#include "nadaraya/detail/numerics/loops.hpp"

namespace nadaraya::detail {

/// The median size of a standard normal number.
inline constexpr double normal_quartile = 0.6745;

/// The value that sorting would put at index n.
template <class T>
T nth_smallest(Eigen::VectorX<T> values, Index n) {
  std::nth_element(values.data(), values.data() + n, values.data() + values.size());
  return values[n];
}

/// Pairs of a value and its weight, in rising order.
template <class T>
struct SortedValues {
  std::vector<std::pair<T, T>> pairs;

  explicit SortedValues(std::vector<std::pair<T, T>> given) : pairs(std::move(given)) {
    std::sort(pairs.begin(), pairs.end());
  }
  SortedValues(const T* values, const Eigen::VectorX<T>& weights) {
    for (Index i = 0; i < weights.size(); ++i) pairs.emplace_back(values[i], weights[i]);
    std::sort(pairs.begin(), pairs.end());
  }

  /// The least value with this share of the weight at or below it. There must be a value.
  [[nodiscard]] T quantile(double share) const {
    T total = 0;
    for (const auto& entry : pairs) total += entry.second;
    T below = 0;
    for (const auto& [value, weight] : pairs) {
      below += weight;
      // The margin keeps rounding from deciding an exact tie.
      if (below >= share * total * (1 - 1e-9)) return value;
    }
    return pairs.back().first;
  }

  /// Where the weight divides exactly in half, it is the mean of the two values there.
  [[nodiscard]] T median() const { return (quantile(0.5) + quantile(0.5 * (1 + 2e-9))) / 2; }

  /// The positive differences of neighbouring values, each with a weight of 1. There may be none.
  [[nodiscard]] SortedValues gaps() const {
    std::vector<std::pair<T, T>> found;
    for (std::size_t i = 1; i < pairs.size(); ++i) {
      if (pairs[i].first > pairs[i - 1].first)
        found.emplace_back(pairs[i].first - pairs[i - 1].first, 1);
    }
    return SortedValues(std::move(found));
  }
};

template <class T>
struct ColumnScale {
  T median = 0;
  T spread = 0;  // the standard deviation, if the column is normal; 0 only for a constant one
  T range = 0;
};

template <class T>
ColumnScale<T> column_scale(const SortedValues<T>& values) {
  const T median = values.quantile(0.5);
  std::vector<std::pair<T, T>> deviations;
  for (const auto& [value, weight] : values.pairs) {
    if (value != median) deviations.emplace_back(std::abs(value - median), weight);
  }
  if (deviations.empty()) return {median};
  return {median, SortedValues<T>(std::move(deviations)).quantile(0.5) / normal_quartile,
          values.pairs.back().first - values.pairs.front().first};
}

}  // namespace nadaraya::detail
