// Cleveland's robust reweighting (1979), with the cutoffs of R's `lowess`.
#pragma once

#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

/// The distances of the values from their weighted median.
template <class T>
Eigen::VectorX<T> distances_from_median(const T* values, const Eigen::VectorX<T>& weights) {
  const T median = SortedValues<T>(values, weights).median();
  return vector_of(weights.size(), [&](Index i) { return std::abs(values[i] - median); });
}

/// How far from their median nine tenths of the values lie.
template <class T>
T bulk_spread(const T* values, const Eigen::VectorX<T>& weights) {
  return SortedValues<T>(distances_from_median(values, weights).data(), weights).quantile(0.9);
}

/// |y - fit|. Where there is no fit, it is huge for a suspect, which so stays one, and else 0.
template <class T>
Eigen::VectorX<T> residual_sizes(const Sample<T>& sample, const Matrix<T>& fits,
                                 const Eigen::VectorX<T>& suspects) {
  return vector_of(sample.size(), [&](Index i) {
    const T r = sample.y(i, 0) - fits(i, 0);
    return is_nan(r) ? suspects[i] * 1e300 : std::min<T>(std::abs(r), 1e300);
  });
}

/// Replaces the robustness weights, unless most residuals are next to 0 and so give no scale. That
/// is judged against their mean, and since one huge outlier dominates that, also against the
/// `spread` of y.
template <class T>
bool reweigh(const Eigen::VectorX<T>& sizes, const Eigen::VectorX<T>& sample_weights, T spread,
             Eigen::VectorX<T>& robustness) {
  const T limit = 6 * SortedValues<T>(sizes.data(), sample_weights).median();
  const T mean = sample_weights.dot(sizes) / sample_weights.sum();
  if (limit < 1e-7 * (spread > 0 ? std::min(mean, spread) : mean)) return false;
  robustness = vector_of(sizes.size(), [&](Index i) {
    if (sizes[i] <= 0.001 * limit) return T{1};
    return sizes[i] <= 0.999 * limit ? squared(1 - squared(sizes[i] / limit)) : T{0};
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
    std::fill_n(&fits.coefficients(i, 0), fits.coefficients.cols(), T{0});
    std::fill_n(&fits.lines(i, 0), fits.lines.cols(), T{0});
  }
}

}  // namespace nadaraya::detail
