// Cleveland's robust reweighting (1979), with the cutoffs of R's `lowess`.
#pragma once

#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

/// Where the weight divides exactly in half, it is the mean of the two values there.
template <class T>
T weighted_median(const Eigen::VectorX<T>& values, const Eigen::VectorX<T>& weights) {
  WeightedValues<T> pairs;
  for (Index i = 0; i < values.size(); ++i) pairs.emplace_back(values[i], weights[i]);
  const T lower = quantile(pairs, 0.5);
  return (lower + sorted_quantile(pairs, 0.5 * (1 + 2e-9))) / 2;
}

/// How far from their median nine tenths of the values lie.
template <class T>
T bulk_spread(const Eigen::VectorX<T>& values, const Eigen::VectorX<T>& weights) {
  const T median = weighted_median(values, weights);
  WeightedValues<T> gaps;
  for (Index i = 0; i < values.size(); ++i)
    gaps.emplace_back(std::abs(values[i] - median), weights[i]);
  return quantile(gaps, 0.9);
}

/// A row with no fit has no residual, unless it is already a suspect, which it then stays.
template <class T>
Eigen::VectorX<T> residual_sizes(const Matrix<T>& residuals, const Eigen::VectorX<T>& suspects) {
  return residuals.col(0).binaryExpr(suspects, [](T r, T suspect) {
    return is_nan(r) ? suspect * 1e300 : std::min<T>(std::abs(r), 1e300);
  });
}

/// Replaces the robustness weights, unless most residuals are next to 0 and so give no scale. That
/// is judged against their mean, and since one huge outlier dominates that, also against the
/// `spread` of y.
template <class T>
bool reweigh(const Eigen::VectorX<T>& sizes, const Eigen::VectorX<T>& sample_weights, T spread,
             Eigen::VectorX<T>& robustness) {
  const T limit = 6 * weighted_median(sizes, sample_weights);
  const T mean = sample_weights.dot(sizes) / sample_weights.sum();
  if (limit < 1e-7 * (spread > 0 ? std::min(mean, spread) : mean)) return false;
  robustness = sizes.unaryExpr([=](T size) {
    if (size <= 0.001 * limit) return T{1};
    return size <= 0.999 * limit ? std::pow(1 - std::pow(size / limit, 2), 2) : T{0};
  });
  return true;
}

/// Where `lowess` has rejected all of a query's neighbours, it gives the y of the nearest row, and
/// of the first among ties. Here that is never a gross outlier.
template <class T>
void fill_from_nearest(const Sample<T>& sample, const Eigen::VectorX<T>& are_gross,
                       const Locations<T>& at, LocalFits<T>& fits) {
  // The farthest neighbour is only just included, with a weight of about 1e-35.
  const std::vector<Index> rejected = rows_where(at.size(), [&](Index i) {
    return is_nan(fits.means(i, 0)) || std::abs(fits.lines(i, 1)) > 1e30;
  });
  if (rejected.empty()) return;
  using Row = std::tuple<T, Index, T>;
  std::vector<Row> rows;
  for (const Index j : rows_where(sample.size(), [&](Index i) { return are_gross[i] == 0; }))
    rows.emplace_back(sample.at.x.column(0)[j], sample.at.origin(j), sample.y.column(0)[j]);
  std::sort(rows.begin(), rows.end());
  const auto first_from = [&](T x) {
    return std::lower_bound(rows.begin(), rows.end(), Row{x, -1, 0});
  };
  for (const Index i : rejected) {
    const T x = at.x.column(0)[i];
    auto row = first_from(x);
    if (row == rows.end() ||
        (row != rows.begin() && x - std::get<0>(row[-1]) < std::get<0>(*row) - x))
      row = first_from(std::get<0>(row[-1]));
    fits.means(i, 0) = std::get<2>(*row);
    fits.coefficients.row(i).setZero();
    fits.lines.row(i).setZero();
  }
}

}  // namespace nadaraya::detail
