// Gaussian processes behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using bench::rows;

/// The posterior mean, and then the covariance.
EXPORTED void posterior(double h, double signal, Index n, Index queries, const double* x,
                        const double* y, const double* noise, const double* at, double* out) {
  const nw::GaussianProcess process(rows(x, n), rows(y, n), nw::Gaussian{h},
                                    {.signal_variance = signal},
                                    nw::NoiseVariances{rows(noise, n)});
  rows(out, queries, 1 + queries) << process.mean(rows(at, queries)),
      process.covariance(rows(at, queries));
}

/// The log marginal likelihood and the evaluations, for one Gaussian or for the model of the CO2
/// series by Rasmussen and Williams: a trend, a decaying season, irregularities and short noise.
EXPORTED void fit_process(Index is_seasonal, Index n, const double* x, const double* y,
                          double* out) {
  const auto with = [&](const auto& kernel, double noise) {
    const auto fit = nw::fit_gaussian_process(rows(x, n), rows(y, n), kernel,
                                              {.noise_variance = noise}, bench::threads());
    out[0] = fit.process.log_marginal_likelihood();
    out[1] = static_cast<double>(fit.evaluations);
  };
  if (is_seasonal == 0) return with(nw::Gaussian{}, 1);
  with(2500 * nw::Gaussian{50} + 4 * nw::Gaussian{100} * nw::Periodic{} +
           0.25 * nw::RationalQuadratic{} + 0.01 * nw::Gaussian{0.1},
       0.01);
}

/// The standard deviations at the queries, and then the log marginal likelihood.
EXPORTED void deviations(Index is_iterative, Index n, Index queries, Index width, double h,
                         double noise, const double* x, const double* y, const double* at,
                         double* out) {
  nw::GaussianProcessOptions options{.noise_variance = noise};
  if (is_iterative != 0) options.iterative.emplace();
  const nw::GaussianProcess process(rows(x, n, width), rows(y, n), nw::Gaussian{h}, options);
  rows(out, queries + 1) << process.standard_deviation(rows(at, queries, width)),
      process.log_marginal_likelihood();
}

/// Fits a bandwidth for each column. A query gets its mean, the deviation of that, and the noise's.
EXPORTED void fit_and_predict(Index n, Index queries, Index width, const double* x, const double* y,
                              const double* at, double* out) {
  const auto fit = nw::fit_gaussian_process(
      rows(x, n, width), rows(y, n), nw::Gaussian{Eigen::VectorXd::Ones(width).eval()},
      {.iterative = nw::ConjugateGradients{.tolerance = 1e-4}}, nw::Tolerance{1e-4},
      bench::threads());
  auto found = rows(out, queries, 3);
  found.col(0) = fit.process.mean(rows(at, queries, width), bench::threads());
  found.col(1) = fit.process.standard_deviation(rows(at, queries, width), bench::threads());
  found.col(2).setConstant(std::sqrt(fit.process.options().noise_variance));
}
