// Gross outliers, such as fill values, have to go before the first robust pass. One of them drags
// the fit so far that all its neighbours are rejected with it, and then nothing is left to recover
// from.
#pragma once

#include "nadaraya/stats/detail/regression/robust.hpp"

namespace nadaraya::detail {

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
