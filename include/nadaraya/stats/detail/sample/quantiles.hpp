// Weighted quantiles, and from them a width that no outlier can move.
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

  /// From `pair_at(i)`.
  template <class PairAt>
  SortedValues(Index count, const PairAt& pair_at) : pairs(static_cast<std::size_t>(count)) {
    for (Index i = 0; i < count; ++i) pairs.begin()[i] = pair_at(i);
    std::sort(pairs.begin(), pairs.end());
  }
  SortedValues(const T* values, const Eigen::VectorX<T>& weights)
      : SortedValues(weights.size(), [&](Index i) { return std::pair(values[i], weights[i]); }) {}

  [[nodiscard]] Index size() const { return std::ssize(pairs); }
  [[nodiscard]] T value(Index i) const { return pairs.begin()[i].first; }
  [[nodiscard]] T weight(Index i) const { return pairs.begin()[i].second; }

  /// The least value with this share of the weight at or below it. There must be a value.
  [[nodiscard]] T quantile(double share) const {
    // The margin keeps rounding from deciding an exact tie.
    const T wanted = share * sum_over(size(), [&](Index i) { return weight(i); }) * (1 - 1e-9);
    Index i = 0;
    for (T below = weight(0); below < wanted && i + 1 < size();) below += weight(++i);
    return value(i);
  }

  /// Where the weight divides exactly in half, it is the mean of the two values there.
  [[nodiscard]] T median() const { return (quantile(0.5) + quantile(0.5 * (1 + 2e-9))) / 2; }

  /// A robust standard deviation, from the median distance of the other values from the median
  /// one. It is 0 only if all are equal.
  [[nodiscard]] T spread() const {
    const auto distance = [&, centre = quantile(0.5)](Index i) {
      return std::pair(std::abs(value(i) - centre), value(i) != centre ? weight(i) : 0);
    };
    return SortedValues(size(), distance).quantile(0.5) / normal_quartile;
  }

  /// A quantile of the gaps between distinct values, or 0 if there are none.
  [[nodiscard]] T gap_quantile(double share) const {
    const auto gap = [&](Index i) {
      const T own = i > 0 ? value(i) - value(i - 1) : 0;
      return std::pair(own, own > 0 ? 1 : 0);
    };
    return SortedValues(size(), gap).quantile(share);
  }
};

}  // namespace nadaraya::detail
