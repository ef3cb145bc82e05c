// Estimates the density of x.
#pragma once

#include <nadaraya/nadaraya.hpp>

#include "examples/apps/smooth/job.hpp"

namespace smoothing {

inline double choose_density_bandwidth(const Job& job) {
  job.status.show("Choosing a bandwidth");
  try {
    return nw::sheather_jones_bandwidth(job.x, job.sample_weights(), job.tolerance(1e-5),
                                        job.threads)[0];
  } catch (const std::invalid_argument&) {
    const double h = nw::robust_bandwidth(job.x, job.sample_weights())[0];
    job.status.note(
        "Too many rows are tied for the rule of Sheather and Jones, so a rule of thumb served.");
    return h;
  }
}

/// The bounds may be infinite.
inline void fit_density(const Job& job, double lower, double upper) {
  const double h = job.bandwidth ? *job.bandwidth : choose_density_bandwidth(job);
  job.status.show("Estimating the density");
  const nw::KernelDensity estimate(job.x, nw::Gaussian{h}, job.sample_weights(),
                                   nw::Bounds{lower, upper}, job.tolerance(1e-9));
  const double first = std::max(lower, job.x.minCoeff() - 3 * h);
  const double last = std::min(upper, job.x.maxCoeff() + 3 * h);
  const auto evenly = [&](Index count) -> VectorXd {
    return VectorXd::LinSpaced(count, first, last).cwiseMin(last);
  };
  // Even steps that are wider than the kernel would miss its peaks. Half a bandwidth apart, and
  // only around the rows, they do not.
  std::vector<double> places;
  for (const double x : job.x) {
    for (int step = -8; step <= 8; ++step) {
      const double place =
          std::clamp((std::round(2 * (x - first) / h) + step) * h / 2 + first, first, last);
      if (places.empty() || place > places.back()) places.push_back(place);
    }
  }
  const VectorXd grid =
      (last - first) / 512 > h / 2 ? VectorXd::Map(places.data(), std::ssize(places)) : evenly(512);
  const VectorXd printed = job.even_points > 0 ? evenly(job.even_points) : grid;

  support::Plot plot("Kernel density", job.x_axis(), {"density"});
  plot.points(job.drawn(job.x), VectorXd::Zero(job.x.size()));
  plot.curve(job.drawn(grid), estimate.density(grid, job.threads));
  plot.save(job.picture);
  const VectorXd density = estimate.density(printed, job.threads);
  const VectorXd cdf = estimate.cdf(printed, job.threads);
  job.print(printed, {"density", "cdf"}, {density.data(), cdf.data()});
  job.report(h);
}

}  // namespace smoothing
