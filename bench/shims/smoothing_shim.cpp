// Smoothing behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using bench::rows;
using bench::threads;

/// The kernels are 0: Gaussian, 1: Epanechnikov, and 2 and 3: the same as a user's lambdas.
EXPORTED void smooth(Index kernel, Index n, Index width, double h, const float* q, const float* x,
                     const float* y, float* out) {
  const auto with = [&](const auto& k) {
    nw::smooth_into(rows(out, n, 1), rows(q, n, width), rows(x, n, width), rows(y, n, 1), k,
                    threads(), bench::workspace());
  };
  const double scale = 1 / (h * h);
  if (kernel == 0) with(nw::Gaussian{h});
  if (kernel == 1) with(nw::Epanechnikov{h});
  if (kernel == 2) with(nw::log_radial([=](auto d2) { return -0.5 * scale * d2; }));
  if (kernel == 3) with(nw::radial([=](auto d2) { return nw::max(1 - scale * d2, 0); }));
}

EXPORTED void regression(Index degree, Index n, double h, const double* x, const double* y,
                         double* out) {
  rows(out, n, 1) = nw::KernelRegression(rows(x, n, 1), rows(y, n, 1), nw::Gaussian{h},
                                         nw::Degree{static_cast<int>(degree)})
                        .predict(rows(x, n, 1), threads());
}

EXPORTED void search(Index degree, Index n, const double* x, const double* y, double* out) {
  *out = nw::cross_validate_bandwidth(rows(x, n, 1), rows(y, n, 1), nw::Gaussian{},
                                      nw::Degree{static_cast<int>(degree)}, threads())
             .bandwidth[0];
}

EXPORTED void density(Index n, Index width, double h, const double* x, double* out) {
  rows(out, n, 1) =
      nw::KernelDensity(rows(x, n, width), nw::Gaussian{h}).density(rows(x, n, width), threads());
}
