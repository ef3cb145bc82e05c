// A bias correction holds for a bandwidth up to about the best one. A wider kernel, which a user
// may well choose for a smooth picture, misses by more than the correction sees. So the corrected
// bands take a narrower one if that predicts the rows better.
#pragma once

#include "nadaraya/stats/detail/regression/local_model.hpp"

namespace nadaraya::detail {

/// A function of the distance has no bandwidth, and is narrowed by moving the points apart.
template <class T>
bool is_narrowed_by_points(const Smoother<T>& smoother) {
  return smoother.kernel()->is_of_distance && smoother.bandwidth() == nullptr;
}

/// With a kernel that is `factor` times as wide. Nothing, if that cannot be had.
template <class T>
std::optional<Smoother<T>> narrowed(const Smoother<T>& smoother, double factor,
                                    Index least_neighbors) {
  SharedKernel<T> kernel = smoother.kernel();
  Sample<T> sample = smoother.sample();
  const auto neighbors =
      static_cast<Index>(std::ceil(static_cast<double>(smoother.neighbors()) *
                                   std::pow(factor, static_cast<double>(sample.width()))));
  if (is_narrowed_by_points(smoother)) {
    sample.at.x.divide(factor);
    if (!sample.at.x.is_all_finite()) return {};
  } else if (smoother.neighbors() == 0) {
    kernel = kernel->scaled(factor);
  }
  if (!kernel || (smoother.neighbors() > 0 && neighbors < least_neighbors)) return {};
  return smoother.with(std::move(kernel), std::move(sample), neighbors);
}

/// The factor with the least leave-one-out error, if its gain is over 0.7 standard errors, and
/// else 1. `errors_at(factor)` gives each row's squared error, or nothing if that is too narrow.
/// `first` is the widest factor that can matter, and the search goes so many `octaves` below it.
template <class T, class ErrorsAt>
double best_narrowing(const ErrorsAt& errors_at, const Eigen::VectorX<T>& shares, double first,
                      double octaves) {
  Eigen::VectorX<T> given = errors_at(1);
  // A few wild predictions, as at lone rows, must not decide.
  const T limit = 16 * shares.dot(given);
  if (!is_finite(limit) || limit < 1e-24) return 1;
  for (T& error : given) error = std::min(error, limit);
  double best = 1;
  Eigen::VectorX<T> least = given;
  const auto is_near_best = [&](double factor) {
    Eigen::VectorX<T> errors = factor < 1 ? errors_at(factor) : Eigen::VectorX<T>();
    if (errors.size() == 0) return false;
    for (T& error : errors) error = std::min(error, limit);
    const T mean = shares.dot(errors);
    if (mean < shares.dot(least)) std::tie(best, least) = std::pair(factor, errors);
    return mean < 1.15 * shares.dot(least);
  };
  for (int octave = 1; octave <= octaves && is_near_best(std::ldexp(first, -octave));)
    octave += octave < 2 ? 1 : 2;
  for (const double step : {2.0, std::numbers::sqrt2}) {
    const double centre = best;
    if (centre < 1) is_near_best(centre * step);
    if (best == centre && (centre < 1 || step < 2)) is_near_best(centre / step);
  }
  const Eigen::VectorX<T> gains = given - least;
  const T gain = shares.dot(gains);
  const T error = norm_over(gains.size(), [&](Index i) { return shares[i] * (gains[i] - gain); });
  return gain > 0.7 * error ? best : 1;
}

/// For a smoother whose rows are independent, and whose y is normalised.
template <class T>
double best_narrowing(const Smoother<T>& smoother, int degree, Index least_neighbors,
                      const AnyExecutor& executor) {
  const Sample<T>& sample = smoother.sample();
  Eigen::VectorX<T> shares = sample.at.template restored<T>(sample.weights(), 0);
  shares /= sample.total_weight();
  Eigen::VectorX<T> variances;  // of each response, so that all count alike
  const auto errors_at = [&](double factor) {
    const auto other = factor < 1 ? narrowed(smoother, factor, least_neighbors) : std::nullopt;
    if (factor < 1 && !other) return Eigen::VectorX<T>();
    const Smoother<T>& trial = other ? *other : smoother;
    const Matrix<T> e = trial.sample().at.template restored<T>(
        Residuals<T>(trial, trial.basis(degree), executor).values, 0);
    const auto variance = [&](Index r) {
      return std::max(sum_over(e.rows(), [&](Index i) { return shares[i] * squared(e(i, r)); }),
                      1e-24);
    };
    if (factor == 1) variances = vector_of(e.cols(), variance);
    const T unit = variances.minCoeff() / static_cast<T>(e.cols());
    return vector_of(e.rows(), [&](Index i) {
      return unit * sum_over(e.cols(), [&](Index r) { return squared(e(i, r)) / variances[r]; });
    });
  };
  double first = 1;
  if (const Bandwidth* const h = smoother.bandwidth(); h && smoother.neighbors() == 0) {
    first = 1e-100;
    for (Index c = 0; c < sample.width(); ++c) {
      const auto [least, most] = sample.at.x.extremes(c);
      first = std::max(first, std::min(1.0, 2 * (most - least) / for_item(*h, c)));
    }
  }
  const double octaves =
      2 + std::log2(static_cast<T>(sample.size())) / static_cast<T>(sample.width());
  return best_narrowing<T>(errors_at, shares, first, octaves);
}

}  // namespace nadaraya::detail
