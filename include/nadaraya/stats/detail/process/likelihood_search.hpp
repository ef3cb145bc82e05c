// The search for the parameters of a process: the best of many starting points, and BFGS from
// there.
#pragma once

#include "nadaraya/detail/numerics/quasi_newton.hpp"
#include "nadaraya/stats/detail/process/sketched_likelihood.hpp"
#include "nadaraya/stats/detail/sample/copies.hpp"
#include "nadaraya/stats/detail/sample/quantiles.hpp"

namespace nadaraya::detail {

/// Checks that the likelihood has a maximum, and may choose the prior mean. Returns the `observed`
/// y of the rows that it keeps.
template <class T>
Eigen::VectorX<T> prepare_fit(const char* call, ProcessSample<T>& sample,
                              Eigen::VectorX<T> observed, bool may_merge,
                              GaussianProcessOptions& options) {
  require(sample.y.maxCoeff() > sample.y.minCoeff(), call,
          "y is constant, so the likelihood has no maximum");
  const T spread = deviation_over(sample.y.size(), sample.y);
  require(1e-140 < spread && spread < 1e140, call, "y varies by ", spread,
          ", so its variance is out of the range of a double: rescale it");
  const T mean = sample.y.sum() / static_cast<T>(sample.y.size());
  if (options.prior_mean == 0 && std::abs(mean) > 30 * spread) options.prior_mean = mean;
  // Copies of rows would make the likelihood grow without end as the noise falls to 0.
  const Sample<T> rows(call, padded_copy(sample.x), padded_copy(observed), nullptr);
  if (const auto merged = may_merge ? without_copies(rows.sorted()) : std::nullopt) {
    sample.x = merged->at.x.matrix();
    observed = vector_of(merged->size(), [&](Index i) { return merged->y(i, 0); });
    sample.known_noise = Eigen::VectorX<T>::Zero(observed.size());
  }
  sample.y = observed.array() - options.prior_mean;
  return observed;
}

template <class T>
class LikelihoodSearch {
 public:
  LikelihoodSearch(const char* call, FittedKernel<T> kernel, const Eigen::VectorX<T>& start,
                   const ProcessSample<T>& sample, const GaussianProcessOptions& options,
                   const FitHelpers& helpers)
      : call_(call),
        owned_(likelihood_for(call, std::move(kernel), start, sample, options, helpers)),
        rows_(static_cast<T>(sample.y.size())),
        mean_square_(sample.y.dot(sample.y) / rows_),
        variance_(squared(deviation_over(sample.y.size(), sample.y))),
        may_rescale_(sample.known_noise.maxCoeff() == 0) {}

  /// Tries the caller's values.
  void add_start(const GaussianProcessOptions& options,
                 const std::vector<KernelParameter>& kernel) {
    const T guess = options.signal_variance * variance_ / mean_square_ / 10;
    add(options.signal_variance, options.noise_variance > 0 ? options.noise_variance : guess,
        kernel);
  }

  /// Tries a kernel with much noise and with little. Returns whether either is the best so far.
  bool add_scale(const std::vector<KernelParameter>& kernel) {
    const T own = likelihood_.prior_at(likelihood_.point(1, 1, kernel))
                      .variances(rows_in(likelihood_.sample().x, {0, 1}))[0];
    const T signal = mean_square_ / (own > 0 && is_finite(own) ? own : 1);
    const bool is_best = add(signal, 1e-1 * variance_, kernel);
    return add(signal, 1e-3 * variance_, kernel) || is_best;
  }

  /// Climbs from the best start so far, if there is one. A later start has to beat the result.
  void climb_if_started() {
    if (best_.size() == 0) return;
    climb(settle(/*corrects=*/false));
    least_ = likelihood_.value(best_).value_or(least_);
  }

  /// Sets the two variances, and returns the point that was found.
  Eigen::VectorX<T> finish(GaussianProcessOptions& options) {
    if (!has_climbed_) climb(settle(/*corrects=*/false));
    if (!likelihood_.is_exact()) refine();
    options.signal_variance = likelihood_.prior_at(best_).signal;
    options.noise_variance = likelihood_.noise_at(best_);
    return best_;
  }

  [[nodiscard]] Index evaluations() const { return likelihood_.evaluations(); }
  [[nodiscard]] bool converged() const { return converged_; }

 private:
  bool add(T signal, T noise, const std::vector<KernelParameter>& kernel) {
    Eigen::VectorX<T> point = likelihood_.point(signal, noise, kernel);
    likelihood_.settle_at(point, /*corrects=*/false);
    std::optional<T> found = likelihood_.value(point);
    for (int tries = 0; !found && tries < 3; ++tries) {
      point[1] += 8;
      found = likelihood_.value(point);
    }
    if (!found) return false;
    // Without known noise, the best common factor of the two variances has a formula.
    if (may_rescale_) {
      const T scale = likelihood_.best_scale();
      for (const Index i : {0, 1}) point[i] += std::log(scale);
      *found += rows_ / 2 * (1 - scale + std::log(scale));
    }
    if (best_.size() > 0 && !(*found < least_)) return false;
    best_ = point;
    least_ = *found;
    has_climbed_ = false;
    return true;
  }

  /// Fits an approximation to the best point, and returns the value there.
  T settle(bool corrects) {
    if (best_.size() > 0) likelihood_.settle_at(best_, corrects);
    const std::optional<T> value = best_.size() > 0 ? likelihood_.value(best_) : std::nullopt;
    require(value.has_value(), call_,
            "the covariance is not positive definite: use another kernel");
    return value.value_or(0);
  }

  /// From the settled point, whose value is `first`. Returns what it has gained.
  T climb(T first) {
    T last = first;
    converged_ =
        minimize(likelihood_, best_, last, (likelihood_.is_exact() ? 1e-8 : 1e-5) * rows_, 500);
    has_climbed_ = true;
    return first - last;
  }

  /// Climbs anew from the true slope, until a climb gains about a thousandth for each row or less.
  /// An approximation may promise more than that for ever, so the true slopes at both ends of a
  /// climb say what it has gained: they give a parabola along its way.
  void refine() {
    const T little = 1 + 1e-3 * rows_;
    Eigen::VectorX<T> from, slope_there;
    for (int round = 0; round < 8; ++round) {
      const T value = settle(/*corrects=*/true);
      const Eigen::VectorX<T> slope = likelihood_.gradient();
      if (round > 0) {
        const Eigen::VectorX<T> way = best_ - from;
        const T first = slope_there.dot(way), last = slope.dot(way);
        const T share = first < 0 && last > 0 ? first / (first - last) : 1;
        if (-share * (first + std::min<T>(last, 0)) / 2 <= little) {
          best_ = from + share * way;
          return void(converged_ = true);
        }
      }
      from = best_;
      slope_there = slope;
      if (climb(value) <= little) return void(converged_ = true);
    }
    converged_ = false;
  }

  /// A kernel of few features has a sketch that is exact.
  static std::unique_ptr<MarginalLikelihood<T>> likelihood_for(
      const char* call, FittedKernel<T> kernel, const Eigen::VectorX<T>& start,
      const ProcessSample<T>& sample, const GaussianProcessOptions& options,
      const FitHelpers& helpers) {
    const Index rank = Prior<T>{kernel.at(start.data() + 2), 1}.rank(sample.x);
    const bool has_few_features = rank > 0 && 4 * (rank + RowBlocks::most_rows) < sample.x.rows();
    if (options.iterative || has_few_features) {
      ConjugateGradients limits = options.iterative.value_or(ConjugateGradients());
      if (has_few_features) limits.preconditioner_rank = rank;
      return std::make_unique<SketchedLikelihood<T>>(call, limits, std::move(kernel), sample,
                                                     helpers);
    }
    // A step holds the last factor, and either the next or an inverse.
    require_memory(call, 2 * TiledCholesky<T>::bytes_for(sample.x.rows()), "the likelihood",
                   "set the option iterative, which takes linear memory");
    return std::make_unique<ExactLikelihood<T>>(std::move(kernel), sample, helpers);
  }

  const char* call_;
  std::unique_ptr<MarginalLikelihood<T>> owned_;
  MarginalLikelihood<T>& likelihood_ = *owned_;
  T rows_;
  T mean_square_;  // of y
  T variance_;
  bool may_rescale_;
  Eigen::VectorX<T> best_;  // empty until a covariance was positive definite
  T least_ = 0;             // the value there
  bool has_climbed_ = false;
  bool converged_ = false;
};

/// Where the search for a process's parameters starts. The likelihood is flat far from the right
/// scale, and can have a peak at each of several.
/// Sets the bandwidth of each part of a kernel to a series of scales, from the spread of its rows
/// down to their spacing, and calls `is_best()` after each. A part keeps the last scale for which
/// that held, and then the next part is tried.
template <class K, class T, class IsBest>
void try_scales(K& kernel, [[maybe_unused]] const Matrix<T>& x, const IsBest& is_best) {
  [[maybe_unused]] const auto try_each = [&](auto& setting, int count, const auto& value_at) {
    auto best = setting;
    for (int step = 0; step < count; ++step) {
      setting = value_at(step);
      if (is_best()) best = setting;
    }
    setting = best;
  };
  if constexpr (HasGeometry<K, Combination>) {
    try_scales(kernel.left, x, is_best);
    try_scales(kernel.right, x, is_best);
  } else if constexpr (std::derived_from<K, Periodic>) {
    try_each(kernel.bandwidth, 4, [](int step) { return 3 / std::pow(3, step); });
  } else if constexpr (requires { kernel.key_map, kernel.kernel; }) {
    try_scales(kernel.kernel, kernel.map_keys(x), is_best);
  } else if constexpr (HasBandwidth<K>) {
    Eigen::VectorX<T> widest = vector_of(x.cols(), [&](Index c) {
      return 2 * SortedValues<T>(x.rows(), [&](Index i) { return std::pair(x(i, c), 1); }).spread();
    });
    if (kernel.bandwidth.size() == 1) widest = Eigen::VectorX<T>::Constant(1, widest.maxCoeff());
    for (T& own : widest) own = own > 0 ? own : 1;
    const T steps = std::log(static_cast<T>(x.rows())) / std::log(3) / static_cast<T>(x.cols());
    try_each(kernel.bandwidth, std::max(2, static_cast<int>(std::ceil(steps))),
             [&](int step) { return Bandwidth((widest / std::pow(3, step)).eval()); });
  } else if constexpr (HasParameters<K>) {
    // Nothing is known of their units, so each of the first few is tried from 1e-6 to 1e6 times.
    for (std::size_t i = 0; i < std::min<std::size_t>(4, kernel.function.parameters().size());
         ++i) {
      const auto given = kernel.function.parameters();
      try_each(kernel.function.copy, 16,
               [i, numbers = std::vector<double>(given.begin(), given.end())](int step) {
                 auto changed = std::make_shared<std::vector<double>>(numbers);
                 (*changed)[i] *= std::pow(6, step - 7.5);
                 return changed;
               });
    }
  }
}

}  // namespace nadaraya::detail
