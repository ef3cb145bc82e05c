// Gross outliers, such as fill values, have to go before the first robust pass. One of them drags
// the fit so far that all its neighbours are rejected with it, and then nothing is left to recover
// from.
#pragma once

#include "nadaraya/stats/detail/regression/robust.hpp"

namespace nadaraya::detail {

/// 1 for the rows whose y is a hundred times as far from the median as that of all nearer rows,
/// which hold most of the weight. If those are all equal, they must hold nine tenths.
template <class T>
Eigen::VectorX<T> beyond_a_gap(const Eigen::VectorX<T>& y, const Eigen::VectorX<T>& weights) {
  const Eigen::VectorX<T> sizes = (y.array() - weighted_median(y, weights)).abs();
  WeightedValues<T> sorted;
  for (Index i = 0; i < y.size(); ++i) sorted.emplace_back(sizes[i], weights[i]);
  T last = quantile(sorted, 0.55);
  const bool is_flat = sorted_quantile(sorted, 0.9) == 0;
  for (const auto& entry : sorted) {
    if (entry.first / 100 > last && (last > 0 || is_flat)) break;
    last = std::max(last, entry.first);
  }
  return (sizes.array() > last).template cast<T>();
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
  const Eigen::VectorX<T> y = sample.y.all();
  const Eigen::VectorX<T> weights = sample.weights();
  const auto from_others = [&](const Basis& with, const PaddedColumns<T>& values) {
    return smoother.fit({sample.at, with, executor, 0}, values).means;
  };
  const Eigen::VectorX<T> beyond = beyond_a_gap(y, weights);
  Eigen::VectorX<T> suspects = beyond;
  const T least_limit = 1e-7 * bulk_spread<T>(y, weights.array() * (1 - beyond.array()));

  // Only the largest residuals go in each round, since the others may be their doing.
  Eigen::VectorX<T> sizes;
  T limit = 0;
  for (int round = 0; round < 16; ++round) {
    smoother.weigh_rows(weights.array() * (1 - suspects.array()));
    sizes = residual_sizes<T>(y - from_others(basis, sample.y), suspects);
    limit = std::max(200 * weighted_median(sizes, weights), least_limit);
    const T largest = (suspects.array() > 0).select(0, sizes).maxCoeff();
    if (largest <= limit || limit == 0) break;
    suspects = (sizes.array() > std::max(limit, largest / 4)).select(1, suspects);
  }
  suspects = (sizes.array() > limit).select(suspects, 0);
  if (suspects.maxCoeff() == 0) return suspects;

  // Where they are many they are the curve, as after a step, unless they are fill values.
  smoother.weigh_rows(weights);
  const Matrix<T> shares = from_others(Basis(), PaddedColumns<T>(suspects));
  const T largest = (beyond.array() > 0).select(0, y.cwiseAbs()).maxCoeff();
  const T usual = weighted_median<T>(y.cwiseAbs(), weights);
  for (Index i = 0; i < y.size(); ++i) {
    const bool is_fill =
        beyond[i] > 0 && (is_all_nines(y[i]) || (usual > 0 && std::abs(y[i]) > 1e6 * largest));
    if (!is_fill && shares(i, 0) > 0.4) suspects[i] = 0;
  }
  return suspects;
}

/// A peak that is a little too sharp for the kernel is rejected whole, from its top down. So a
/// stretch in which next to no row is left, and the rejected rows at its ends, count again.
template <class T>
void restore_stretches(Smoother<T>& smoother, const Eigen::VectorX<T>& are_gross,
                       const AnyExecutor& executor, Eigen::VectorX<T>& robustness) {
  const Sample<T>& sample = smoother.sample();
  const Eigen::ArrayX<T> rejected =
      (robustness.array() < 0.1).template cast<T>() * (1 - are_gross.array());
  if (rejected.sum() < 5) return;
  smoother.weigh_rows(sample.weights());
  const auto share_of = [&](const Eigen::ArrayX<T>& marked) -> Eigen::ArrayX<T> {
    return smoother.fit({sample.at, Basis(), executor, 0}, PaddedColumns<T>(marked.matrix())).means;
  };
  const Eigen::ArrayX<T> inner = rejected * (share_of(rejected) > 0.85).template cast<T>();
  if (inner.sum() >= 3) robustness = (rejected * share_of(inner) > 0.02).select(1, robustness);
}

}  // namespace nadaraya::detail
