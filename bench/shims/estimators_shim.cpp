// The estimators behind the C interface of shim.cpp, for checks against R and Python.
#include "bench/shims/shim.hpp"

using bench::rows;

/// At the sample's own x: the fit, the leverage, and the derivatives that the degree has. The
/// kernel is a tricube on so many neighbours, or with none a Gaussian. Negative passes are no
/// `Robust`.
EXPORTED void local_fit(Index degree, Index neighbors, Index passes, double h, Index n,
                        const double* x, const double* y, double* out) {
  const auto with = [&](const auto&... options) {
    const nw::KernelRegression fit(rows(x, n), rows(y, n), options...,
                                   nw::Degree{static_cast<int>(degree)},
                                   passes >= 0 ? std::optional(nw::Robust{passes}) : std::nullopt);
    auto found = rows(out, n, 4);
    found.col(0) = fit.predict(rows(x, n));
    found.col(1) = fit.leverages();
    if (degree > 0) found.col(2) = fit.slopes(rows(x, n));
    if (degree > 1) found.col(3) = fit.second_derivatives(rows(x, n));
  };
  neighbors > 0 ? with(nw::Tricube{}, nw::NearestNeighbors{neighbors}) : with(nw::Gaussian{h});
}

/// Of a Gaussian local line: the standard error, the lower and the upper end.
EXPORTED void local_band(Index kind, double h, Index n, Index queries, const double* x,
                         const double* y, const double* at, double* out) {
  const auto band = nw::KernelRegression(rows(x, n), rows(y, n), nw::Gaussian{h}, nw::Degree{1})
                        .confidence_band(rows(at, queries), 0.95, static_cast<nw::Band>(kind));
  rows(out, queries, 3) << band.standard_error, band.lower, band.upper;
}

/// The robust rule, that of Sheather and Jones, and the largest likelihood.
EXPORTED void density_bandwidths(Index n, const double* x, double* out) {
  rows(out, 3) << nw::robust_bandwidth(rows(x, n)), nw::sheather_jones_bandwidth(rows(x, n)),
      nw::cross_validate_bandwidth(rows(x, n), nw::Gaussian{}).bandwidth;
}

EXPORTED void plug_in(Index n, const double* x, const double* y, double* out) {
  rows(out, 1) = nw::plug_in_bandwidth(rows(x, n), rows(y, n));
}

/// With Scott's matrix, at the sample's own x: the density, and in one column its integral.
EXPORTED void weighted_density(Index n, Index width, double lower, const double* x,
                               const double* weights, double* out) {
  const nw::SampleWeights w{rows(weights, n)};
  const nw::KernelDensity estimate(rows(x, n, width), nw::Gaussian{}, w, nw::Bounds{.lower = lower},
                                   nw::scott_bandwidth_matrix(rows(x, n, width), w));
  rows(out, n, 2).col(0) = estimate.density(rows(x, n, width));
  if (width == 1) rows(out, n, 2).col(1) = estimate.cdf(rows(x, n));
}
