// Large samples in double behind the C interface of shim.cpp. A tolerance of 0 means none.
#include "bench/shims/shim.hpp"

using bench::rows;

namespace {

template <class Body>
void with_tolerance(double tolerance, const Body& body) {
  tolerance > 0 ? body(nw::Tolerance{tolerance}) : body();
}

}  // namespace

/// With a Gaussian, or with a Cauchy kernel that a user wrote as a lambda.
EXPORTED void large_smooth(Index is_cauchy, Index n, Index width, double h, double tolerance,
                           const double* x, const double* y, double* out) {
  const auto with = [&](const auto& kernel) {
    with_tolerance(tolerance, [&](const auto&... option) {
      nw::smooth_into(rows(out, n), rows(x, n, width), rows(x, n, width), rows(y, n), kernel,
                      option...);
    });
  };
  const double scale = 1 / (h * h);
  if (is_cauchy == 0) with(nw::Gaussian{h});
  if (is_cauchy == 1) with(nw::radial([=](auto d2) { return 1 / (1 + scale * d2); }));
}

EXPORTED void large_density(Index n, Index queries, Index width, double h, double tolerance,
                            const double* x, const double* at, double* out) {
  with_tolerance(tolerance, [&](const auto&... option) {
    rows(out, queries) = nw::KernelDensity(rows(x, n, width), nw::Gaussian{h}, option...)
                             .density(rows(at, queries, width));
  });
}

EXPORTED void large_line(Index n, Index queries, double h, double tolerance, const double* x,
                         const double* y, const double* at, double* out) {
  with_tolerance(tolerance, [&](const auto&... option) {
    rows(out, queries) =
        nw::KernelRegression(rows(x, n), rows(y, n), nw::Gaussian{h}, nw::Degree{1}, option...)
            .predict(rows(at, queries));
  });
}

EXPORTED void large_search(Index n, double tolerance, const double* x, const double* y,
                           double* out) {
  *out = nw::cross_validate_bandwidth(rows(x, n), rows(y, n), nw::Gaussian{}, nw::Degree{1},
                                      nw::Tolerance{tolerance})
             .bandwidth[0];
}
