// A Gaussian process that chooses its own bandwidths and variances.
#pragma once

#include "nadaraya/detail/numerics/quasi_newton.hpp"
#include "nadaraya/stats/detail/process/starting_points.hpp"
#include "nadaraya/stats/detail/sample/copies.hpp"
#include "nadaraya/stats/gaussian_process.hpp"

namespace nadaraya {

/// The result of `fit_gaussian_process`.
template <Kernel K>
struct GaussianProcessFit {
  /// Its `kernel()` and `options()` hold what was found.
  GaussianProcess<K> process;
  /// The kernel's factors, bandwidths and parameters, in the order in which they were written.
  Eigen::VectorX<detail::DoubleFor<K>> kernel_parameters;
  Index evaluations = 0;   ///< of the likelihood
  bool converged = false;  ///< whether it ended at a local maximum
};

namespace detail {

/// Copies of rows would make the likelihood grow without end as the noise falls to 0. Returns
/// whether there were any.
template <class T>
bool drop_copies(Matrix<T>& x, Eigen::VectorX<T>& y) {
  const auto merged = without_copies(Sample<T>("", padded_copy(x), padded_copy(y), nullptr));
  if (!merged) return false;
  x = merged->at.x.all();
  y = merged->y.all();
  return true;
}

/// It climbs from the better of the caller's values and those at the sample's scales. A sum is
/// taken to be designed, so there it climbs from the caller's first, and again only if another
/// start beats the result. Returns whether it converged.
template <class K, class T>
bool maximize(const char* call, MarginalLikelihood<K>& likelihood, const K& kernel,
              const GaussianProcessOptions& options, const ProcessSample<T>& sample,
              Eigen::VectorX<T>& at) {
  const Eigen::VectorX<T>& y = sample.y;
  const T noise_share = (y.array() - y.mean()).square().sum() / y.squaredNorm() / 10;
  Start<K> start(likelihood, y, sample.known_noise.maxCoeff() == 0);
  start.add(
      options.signal_variance,
      options.noise_variance > 0 ? options.noise_variance : options.signal_variance * noise_share,
      kernel);
  const auto climb = [&] {
    const std::optional<T> first = start.at.size() > 0 ? likelihood.value(start.at) : std::nullopt;
    require(first.has_value(), call, "the covariance is not positive definite: use another kernel");
    const bool converged =
        minimize(likelihood, start.at, first.value_or(0), 1e-8 * static_cast<T>(y.size()), 500);
    at = start.at;
    return converged;
  };
  bool converged = false;
  if (HasGeometry<K, Combination> && start.at.size() > 0) {
    converged = climb();
    start.value = likelihood.value(at).value_or(start.value);
  }
  start.add_scales(kernel, sample.x);
  return at.size() > 0 && at == start.at ? converged : climb();
}

}  // namespace detail

/// Maximises the marginal likelihood over the signal and the noise variance, the bandwidths, the
/// factors of a sum, the alpha of a `RationalQuadratic`, and the parameters of a user's function.
/// It tries each bandwidth at all scales, climbs to a local maximum, and changes none of the
/// caller's numbers. Periods and `NoiseVariances` stay as they are. So does the prior mean, unless
/// it is 0 and y lies over 30 standard deviations from there: it then becomes the mean of y. Copies
/// of rows count once. An executor may follow. It throws as `GaussianProcess` does, on a constant
/// y, and if the covariance is not positive definite.
template <detail::Dense X, detail::Dense Y, Kernel K, class... Options>
requires((detail::ExecutorOption<Options> || detail::is_among<NoiseVariances, Options>)&&...)
    GaussianProcessFit<K> fit_gaussian_process(const X& x, const Y& y, K kernel,
                                               GaussianProcessOptions options = {},
                                               Options&&... more) {
  using T = detail::DoubleFor<K>;
  const char* const call = "fit_gaussian_process";
  detail::ProcessSample<T> sample(call, x, y, options,
                                  detail::option_among<NoiseVariances>(more...));
  detail::check_estimator_kernel(call, kernel, x.cols());
  detail::require(!options.iterative, call,
                  "the likelihood needs a Cholesky factor, not an iterative fit");
  detail::require(sample.y.maxCoeff() > sample.y.minCoeff(), call,
                  "y is constant, so the likelihood has no maximum");
  const T spread = (sample.y.array() - sample.y.mean()).matrix().stableNorm() /
                   std::sqrt(static_cast<T>(x.rows()));
  detail::require(1e-140 < spread && spread < 1e140, call, "y varies by ", spread,
                  ", so its variance is out of the range of a double: rescale it");
  if (options.prior_mean == 0 && std::abs(sample.y.mean()) > 30 * spread) {
    options.prior_mean = sample.y.mean();
    sample.y.array() -= options.prior_mean;
  }
  Eigen::VectorX<T> observed = y.template cast<double>();
  if (detail::option_among<NoiseVariances>(more...) == nullptr &&
      detail::drop_copies(sample.x, observed)) {
    sample.y = observed.array() - options.prior_mean;
    sample.known_noise.setZero(observed.size());
  }
  // A step holds the last factor, and either the next or an inverse.
  detail::require_memory(
      call, 2 * detail::TiledCholesky<T>::bytes_for(observed.size()), "the likelihood",
      "fit some of the rows, and give what it finds to an iterative process on all");
  const detail::AnyExecutor executor = detail::executor_among(more...);
  detail::MarginalLikelihood<K> likelihood(kernel, sample.x, sample.y, sample.known_noise,
                                           executor);
  Eigen::VectorX<T> at;
  const bool converged = detail::maximize(call, likelihood, kernel, options, sample, at);

  options.signal_variance = likelihood.signal_at(at);
  options.noise_variance = likelihood.noise_at(at);
  const K fitted = likelihood.kernel_at(at);
  Eigen::VectorX<T> numbers(at.size() - 2);
  for (Index i = 0; const auto& parameter : detail::parameters_of(fitted))
    numbers[i++] = parameter.value;
  return {GaussianProcess<K>(sample.x, observed, fitted, options, more...), numbers,
          likelihood.evaluations(), converged};
}

/// The same from the default options.
template <detail::Dense X, detail::Dense Y, Kernel K, class First, class... Options>
requires(detail::ExecutorOption<First> || detail::is_among<NoiseVariances, First>)
    GaussianProcessFit<K> fit_gaussian_process(const X& x, const Y& y, K kernel, First&& first,
                                               Options&&... more) {
  return fit_gaussian_process(x, y, std::move(kernel), GaussianProcessOptions(), first, more...);
}

}  // namespace nadaraya
