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
bool reweigh(const Sample<T>& sample, const Eigen::VectorX<T>& sizes, T spread,
             Eigen::VectorX<T>& robustness) {
  const T limit = 6 * SortedValues<T>(sizes.data(), sample.weights()).median();
  const T mean = sample.mean(sizes);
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
  Sample<T> rows =
      sample.pick(rows_where(sample.size(), [&](Index i) { return are_gross[i] == 0; }));
  const auto origins =
      vector_of(rows.size(), [&](Index i) { return static_cast<T>(rows.at.origin(i)); });
  rows.keep(order_by<T>({rows.at.x.column(0), origins.data()}, rows.size()));
  const T* const x = rows.at.x.column(0);
  const auto first_from = [&](T q) { return std::lower_bound(x, x + rows.size(), q) - x; };
  for (const Index i : rejected) {
    const T q = at.x(i, 0);
    Index row = first_from(q);
    if (row == rows.size() || (row > 0 && q - x[row - 1] < x[row] - q))
      row = first_from(x[row - 1]);
    fits.means(i, 0) = rows.y(row, 0);
    std::fill_n(&fits.coefficients(i, 0), fits.coefficients.cols(), T{0});
    std::fill_n(&fits.lines(i, 0), fits.lines.cols(), T{0});
  }
}

}  // namespace nadaraya::detail
