// The estimators are slow to compile, so this file alone includes them.
#include "examples/apps/smooth/curve.hpp"
#include "examples/apps/smooth/density.hpp"

namespace smoothing {

std::optional<nw::Tolerance> Job::tolerance(double relative_error) const {
  return x.size() > 4000 ? std::optional(nw::Tolerance{relative_error}) : std::nullopt;
}

void fit(const Job& job, const CurveOptions& options) { fit_curve(job, options); }

void fit(const Job& job, const DensityOptions& options) {
  fit_density(job, options.lower, options.upper);
}

}  // namespace smoothing
