// A Gaussian process that chooses its own bandwidths and variances.
#pragma once

#include "nadaraya/stats/detail/process/likelihood_search.hpp"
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

/// Maximises the marginal likelihood over the signal and the noise variance, the bandwidths, the
/// factors of a sum, the alpha of a `RationalQuadratic`, and the parameters of a user's function.
/// It tries each bandwidth at all scales, climbs to a local maximum, and changes none of the
/// caller's numbers. Periods and `NoiseVariances` stay as they are. So does the prior mean, unless
/// it is 0 and y lies over 30 standard deviations from there: it then becomes the mean of y. Copies
/// of rows count once. With the option `iterative` it takes linear memory. The further options of
/// `GaussianProcess` may follow. It throws as that does, on a constant y, and if the covariance is
/// not positive definite or a solve does not converge.
template <detail::Dense X, detail::Dense Y, Kernel K, class... Options>
GaussianProcessFit<K> fit_gaussian_process(const X& x, const Y& y, K kernel,
                                           GaussianProcessOptions options = {}, Options&&... more) {
  const detail::FitHelpers helpers = detail::helpers_among(more...);
  using T = detail::DoubleFor<K>;
  const char* const call = "fit_gaussian_process";
  detail::ProcessSample<T> sample(call, x, y, options,
                                  detail::option_among<NoiseVariances>(more...));
  detail::check_estimator_kernel(call, kernel, x.cols());
  const Eigen::VectorX<T> observed =
      detail::prepare_fit<T>(call, sample, y.template cast<double>(),
                             detail::option_among<NoiseVariances>(more...) == nullptr, options);
  Index evaluations = 0;
  bool converged = false;
  // The search frees its memory before the process takes its own.
  const Eigen::VectorX<T> at = [&] {
    detail::LikelihoodSearch<T> search(
        call, detail::FittedKernel<T>::template of<detail::is_among<Tolerance, Options...>>(kernel),
        detail::MarginalLikelihood<T>::point(1, 1, detail::parameters_of(kernel)), sample, options,
        helpers);
    search.add_start(options, detail::parameters_of(kernel));
    // A sum is taken to be designed, so the search climbs from the caller's values first.
    if (detail::HasGeometry<K, detail::Combination>) search.climb_if_started();
    K trial = kernel;
    detail::try_scales(trial, sample.x,
                       [&] { return search.add_scale(detail::parameters_of(trial)); });
    Eigen::VectorX<T> best = search.finish(options);
    evaluations = search.evaluations();
    converged = search.converged();
    return best;
  }();

  const K fitted = detail::kernel_at(std::move(kernel), at.data() + 2);
  Eigen::VectorX<T> numbers(at.size() - 2);
  for (Index i = 0; const auto& parameter : detail::parameters_of(fitted))
    numbers[i++] = parameter.value;
  GaussianProcess<K> process(sample.x, observed, fitted, options, more...);
  model_of(process).has_merged_rows = observed.size() != y.rows();
  return {std::move(process), numbers, evaluations, converged};
}

/// The same from the default options.
template <detail::Dense X, detail::Dense Y, Kernel K, detail::NotProcessOptions First,
          class... Options>
GaussianProcessFit<K> fit_gaussian_process(const X& x, const Y& y, K kernel, First&& first,
                                           Options&&... more) {
  return fit_gaussian_process(x, y, std::move(kernel), GaussianProcessOptions(), first, more...);
}

}  // namespace nadaraya
