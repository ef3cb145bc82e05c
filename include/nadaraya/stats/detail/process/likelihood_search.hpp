// The search for the parameters of a process: the best of many starting points, and BFGS from
// there.
#pragma once

#include "nadaraya/detail/numerics/quasi_newton.hpp"
#include "nadaraya/stats/detail/process/kernel_parameters.hpp"
#include "nadaraya/stats/detail/process/marginal_likelihood.hpp"
#include "nadaraya/stats/detail/process/process_model.hpp"
#include "nadaraya/stats/detail/sample/copies.hpp"
#include "nadaraya/stats/detail/sample/quantiles.hpp"

namespace nadaraya::detail {

/// Checks that the likelihood has a maximum, and may choose the prior mean. Returns the `observed`
/// y of the rows that it keeps.
template <class T>
Eigen::VectorX<T> prepare_fit(const char* call, ProcessSample<T>& sample,
                              Eigen::VectorX<T> observed, bool may_merge,
                              GaussianProcessOptions& options) {
  require(!options.iterative, call, "the likelihood needs a Cholesky factor, not an iterative fit");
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
  // A step holds the last factor, and either the next or an inverse.
  require_memory(call, 2 * TiledCholesky<T>::bytes_for(observed.size()), "the likelihood",
                 "fit some of the rows, and give what it finds to an iterative process on all");
  return observed;
}

template <class T>
class LikelihoodSearch {
 public:
  LikelihoodSearch(const char* call, FittedTerms<T> terms, const ProcessSample<T>& sample,
                   const AnyExecutor& executor)
      : call_(call),
        likelihood_(std::move(terms), sample.x, sample.y, sample.known_noise, executor),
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
    const T own = likelihood_.covariance_at(likelihood_.point(1, 1, kernel), {0, 1}, {0, 1})(0, 0);
    const T signal = mean_square_ / (own > 0 && is_finite(own) ? own : 1);
    const bool is_best = add(signal, 1e-1 * variance_, kernel);
    return add(signal, 1e-3 * variance_, kernel) || is_best;
  }

  /// Climbs from the best start so far, if there is one. A later start has to beat the result.
  void climb_if_started() {
    if (best_.size() == 0) return;
    climb();
    least_ = likelihood_.value(best_).value_or(least_);
  }

  /// Sets the two variances, and returns the point that was found.
  Eigen::VectorX<T> finish(GaussianProcessOptions& options) {
    if (!has_climbed_) climb();
    options.signal_variance = likelihood_.signal_at(best_);
    options.noise_variance = likelihood_.noise_at(best_);
    return best_;
  }

  [[nodiscard]] Index evaluations() const { return likelihood_.evaluations(); }
  [[nodiscard]] bool converged() const { return converged_; }

 private:
  bool add(T signal, T noise, const std::vector<KernelParameter>& kernel) {
    Eigen::VectorX<T> point = likelihood_.point(signal, noise, kernel);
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

  void climb() {
    const std::optional<T> first = best_.size() > 0 ? likelihood_.value(best_) : std::nullopt;
    require(first.has_value(), call_,
            "the covariance is not positive definite: use another kernel");
    converged_ = minimize(likelihood_, best_, first.value_or(0), 1e-8 * rows_, 500);
    has_climbed_ = true;
  }

  const char* call_;
  MarginalLikelihood<T> likelihood_;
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
