// Cleveland's robust reweighting (1979), with the cutoffs of R's `lowess`.
//
// Gross outliers, such as fill values, have to go before the first robust pass. One of them drags
// the fit so far that all its neighbours are rejected with it, and then nothing is left to recover
// from.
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

/// The sample's weights, with 0 for the rows that are marked by a 1.
template <class T>
Eigen::VectorX<T> weights_without(const Sample<T>& sample, const Eigen::VectorX<T>& marked) {
  return vector_of(sample.size(), [&](Index i) { return sample.weight(i) * (1 - marked[i]); });
}

/// For each row, the share of the marked rows in the weight of its neighbours.
template <class T>
Matrix<T> marked_shares(const Smoother<T>& smoother, const Eigen::VectorX<T>& marked,
                        const AnyExecutor& executor) {
  return smoother.fit({smoother.sample().at, Basis(), executor, 0}, PaddedColumns<T>(marked)).means;
}

/// 1 for the rows whose y is a hundred times as far from the median as that of all nearer rows,
/// which hold most of the weight. If those are all equal, they must hold nine tenths.
template <class T>
Eigen::VectorX<T> beyond_a_gap(const T* y, const Eigen::VectorX<T>& weights) {
  const Eigen::VectorX<T> sizes = distances_from_median(y, weights);
  const SortedValues<T> sorted(sizes.data(), weights);
  T last = sorted.quantile(0.55);
  const bool is_flat = sorted.quantile(0.9) == 0;
  for (const auto& entry : sorted.pairs) {
    if (entry.first / 100 > last && (last > 0 || is_flat)) break;
    last = std::max(last, entry.first);
  }
  return vector_of(sizes.size(), [&](Index i) { return sizes[i] > last ? 1 : 0; });
}

/// 999, -9999 and so on.
inline bool is_all_nines(double y) {
  const double next = std::abs(y) + 1;
  return next > 999 && next == std::pow(10, std::round(std::log10(next)));
}

/// 1 for each gross outlier, and else 0. It changes the weights of the smoother's rows.
template <class T>
Eigen::VectorX<T> gross_outliers(Smoother<T>& smoother, const Basis& basis,
                                 const AnyExecutor& executor) {
  const Sample<T>& sample = smoother.sample();
  const Index n = sample.size();
  const T* const y = sample.y.column(0);
  const Eigen::VectorX<T> weights = sample.weights();
  const Eigen::VectorX<T> beyond = beyond_a_gap(y, weights);
  Eigen::VectorX<T> suspects = beyond;
  const T least_limit = 1e-7 * bulk_spread(y, weights_without(sample, beyond));

  // Each round takes only the largest residuals, since their rows may have caused the others.
  Eigen::VectorX<T> sizes;
  T limit = 0;
  for (int round = 0; round < 16; ++round) {
    smoother.weigh_rows(weights_without(sample, suspects));
    sizes = residual_sizes(sample, smoother.fit({sample.at, basis, executor, 0}, sample.y).means,
                           suspects);
    limit = std::max(200 * SortedValues<T>(sizes.data(), weights).median(), least_limit);
    const T largest = max_over(n, [&](Index i) { return suspects[i] > 0 ? 0 : sizes[i]; });
    if (largest <= limit || limit == 0) break;
    for (Index i = 0; i < n; ++i)
      suspects[i] = sizes[i] > std::max(limit, largest / 4) ? 1 : suspects[i];
  }
  for (Index i = 0; i < n; ++i) suspects[i] = sizes[i] > limit ? suspects[i] : 0;
  if (suspects.maxCoeff() == 0) return suspects;

  // Suspects among many others are the curve, as after a step, unless they are fill values.
  smoother.weigh_rows(weights);
  const Matrix<T> shares = marked_shares(smoother, suspects, executor);
  sizes = vector_of(n, [=](Index i) { return std::abs(y[i]); });
  const T largest = max_over(n, [&](Index i) { return beyond[i] > 0 ? 0 : sizes[i]; });
  const T usual = SortedValues<T>(sizes.data(), weights).median();
  for (Index i = 0; i < n; ++i) {
    const bool is_fill =
        beyond[i] > 0 && (is_all_nines(y[i]) || (usual > 0 && sizes[i] > 1e6 * largest));
    if (!is_fill && shares(i, 0) > 0.4) suspects[i] = 0;
  }
  return suspects;
}

/// The passes can reject the whole of a peak that is a little too sharp for the kernel. So this
/// gives their weight back to the rejected rows whose neighbours are over 85% rejected, and to the
/// rejected rows beside those.
template <class T>
void restore_stretches(Smoother<T>& smoother, const Eigen::VectorX<T>& are_gross,
                       const AnyExecutor& executor, Eigen::VectorX<T>& robustness) {
  const Index n = robustness.size();
  const auto rejected =
      vector_of(n, [&](Index i) { return robustness[i] < 0.1 ? 1 - are_gross[i] : 0; });
  if (rejected.sum() < 5) return;
  smoother.weigh_rows(smoother.sample().weights());
  Matrix<T> shares = marked_shares(smoother, rejected, executor);
  const auto inner = vector_of(n, [&](Index i) { return shares(i, 0) > 0.85 ? rejected[i] : 0; });
  if (inner.sum() < 3) return;
  shares = marked_shares(smoother, inner, executor);
  for (Index i = 0; i < n; ++i)
    robustness[i] = rejected[i] * shares(i, 0) > 0.02 ? 1 : robustness[i];
}

}  // namespace nadaraya::detail
