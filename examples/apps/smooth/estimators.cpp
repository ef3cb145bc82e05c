// Fits a curve or a density. The estimators are slow to compile, so only this file includes them.
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/bandwidth_rules.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/regression.hpp>
#include <nadaraya/tolerance.hpp>

#include "examples/apps/smooth/job.hpp"

namespace smoothing {
namespace {

/// A small sample is summed exactly.
std::optional<nw::Tolerance> tolerance(const Job& job, double relative_error) {
  return job.x.size() > 4000 ? std::optional(nw::Tolerance{relative_error}) : std::nullopt;
}

std::optional<nw::SampleWeights> sample_weights(const Job& job) {
  return job.weights.size() > 0 ? std::optional(nw::SampleWeights{job.weights}) : std::nullopt;
}

auto regression(const Job& job, const CurveOptions& options, double bandwidth) {
  const double error = job.x.size() > 100'000 ? 1e-6 : 1e-9;
  return nw::KernelRegression(job.x, job.y, nw::Gaussian{bandwidth}, options.degree, options.robust,
                              sample_weights(job), tolerance(job, error), job.threads);
}

/// Outliers steer a search too. So a robust fit searches again, with the weights that it gave them.
double choose_bandwidth(const Job& job, const CurveOptions& options) {
  const nw::Progress progress([&](const nw::BandwidthSearch& best) {
    job.status.show("Choosing a bandwidth: " + number(best.bandwidth[0], 4) + " after " +
                    std::to_string(best.evaluations) + " trials");
  });
  const auto search = [&](const std::optional<nw::SampleWeights>& weights) {
    return nw::cross_validate_bandwidth(job.x, job.y, nw::Gaussian{}, options.degree, weights,
                                        tolerance(job, 1e-6), progress, job.threads);
  };
  nw::BandwidthSearch best = search(sample_weights(job));
  if (options.robust) {
    VectorXd weights = regression(job, options, best.bandwidth[0]).robustness_weights();
    if (job.weights.size() > 0) weights.array() *= job.weights.array();
    if ((weights.array() > 0).count() > 1) best = search(nw::SampleWeights{weights});
  }
  if (best.at_edge)
    job.status.note(
        "The narrowest or the widest bandwidth does as well, so the data do not settle it.");
  // A bandwidth far below the usual step of x fits the rows no better, and leaves the band
  // undefined between them.
  std::vector<double> steps;
  for (Index i = 1; i < job.x.size(); ++i) {
    if (job.x[i] > job.x[i - 1]) steps.push_back(job.x[i] - job.x[i - 1]);
  }
  std::sort(steps.begin(), steps.end());
  return std::max(best.bandwidth[0], steps.at((steps.size() - 1) / 2) / 3);
}

/// The band is at the rows from `first` on.
void draw_curve(const Job& job, const CurveOptions& options, const VectorXd& grid,
                const nw::ConfidenceBand<double>& band, Index first) {
  constexpr std::array shapes{"constant", "linear", "quadratic"};
  constexpr std::array kinds{"", "bias-corrected ", "simultaneous "};
  support::Plot plot(
      std::string(options.robust ? "Robust local " : "Local ") +
          shapes.at(static_cast<std::size_t>(options.degree.value)) + " fit with its " +
          kinds.at(static_cast<std::size_t>(options.band.value_or(nw::Band::bias_corrected))) +
          "95% band",
      job.x_axis(), {options.y_name});
  // In a gap between the rows a band can be so wide that it would flatten all else.
  const double margin = (job.y.maxCoeff() - job.y.minCoeff()) / 4;
  const auto shown = [&, low = job.y.minCoeff() - margin, high = job.y.maxCoeff() + margin](
                         const nw::Matrix<double>& values) -> VectorXd {
    return values.middleRows(first, grid.size()).unaryExpr([=](double v) {
      return std::clamp(v, low, high);
    });
  };
  plot.points(job.drawn(job.x), job.y);
  plot.band(job.drawn(grid), shown(band.lower), shown(band.upper));
  plot.curve(job.drawn(grid), shown(band.fit));
  plot.save(job.picture);
}

double choose_density_bandwidth(const Job& job) {
  job.status.show("Choosing a bandwidth");
  try {
    return nw::sheather_jones_bandwidth(job.x, sample_weights(job), tolerance(job, 1e-5),
                                        job.threads)[0];
  } catch (const std::invalid_argument&) {
    const double h = nw::robust_bandwidth(job.x, sample_weights(job))[0];
    job.status.note(
        "Too many rows are tied for the rule of Sheather and Jones, so a rule of thumb served.");
    return h;
  }
}

}  // namespace

void fit_curve(const Job& job, const CurveOptions& options) {
  const double h = job.bandwidth ? *job.bandwidth : choose_bandwidth(job, options);
  job.status.show("Fitting the curve and its band");
  const auto fit = regression(job, options, h);

  VectorXd each_x = job.x;
  each_x.conservativeResize(std::unique(each_x.begin(), each_x.end()) - each_x.begin());
  const auto evenly = [&](Index count) -> VectorXd {
    return VectorXd::LinSpaced(count, job.x.minCoeff(), job.x.maxCoeff());
  };
  const VectorXd printed = job.even_points > 0 ? evenly(job.even_points) : each_x;
  VectorXd grid = evenly(1200);
  // A grid much coarser than the kernel would draw a false curve. Each x then joins it.
  if (grid[1] - grid[0] > 2 * h) {
    grid = (VectorXd(grid.size() + each_x.size()) << grid, each_x).finished();
    std::sort(grid.begin(), grid.end());
  }
  const VectorXd both = (VectorXd(printed.size() + grid.size()) << printed, grid).finished();
  auto band =
      fit.confidence_band(both, 0.95, options.band.value_or(nw::Band::bias_corrected), job.threads);
  if (!options.band) {
    band.fit = fit.predict(both, job.threads);
    band.lower = band.lower.cwiseMin(band.fit);
    band.upper = band.upper.cwiseMax(band.fit);
  }

  job.status.show("Drawing");
  draw_curve(job, options, grid, band, printed.size());
  job.print(printed, {options.y_name, "standard_error", "lower", "upper"},
            {band.fit.data(), band.standard_error.data(), band.lower.data(), band.upper.data()});
  if (options.robust) {
    job.status.note("Gave no weight to " +
                    std::to_string((fit.robustness_weights().array() == 0).count()) +
                    " outlying rows.");
  }
  job.report(h);
}

void fit_density(const Job& job, double lower, double upper) {
  const double h = job.bandwidth ? *job.bandwidth : choose_density_bandwidth(job);
  job.status.show("Estimating the density");
  const nw::KernelDensity estimate(job.x, nw::Gaussian{h}, sample_weights(job),
                                   nw::Bounds{lower, upper}, tolerance(job, 1e-9));
  const double first = std::max(lower, job.x.minCoeff() - 3 * h);
  const double last = std::min(upper, job.x.maxCoeff() + 3 * h);
  const auto evenly = [&](Index count) -> VectorXd {
    return VectorXd::LinSpaced(count, first, last).cwiseMin(last);
  };
  // An even grid that is coarser than the kernel would miss the peaks. These places serve then.
  // They lie half a bandwidth apart, around each row.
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
