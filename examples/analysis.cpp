// The analysis of the Mauna Loa CO2 that docs/statistics.md walks through: a trend, its growth, the
// season, and a forecast.
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/mapped.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/bandwidth_rules.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/fit_gaussian_process.hpp>
#include <nadaraya/stats/regression.hpp>

#include "examples/support/co2.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using Eigen::VectorXd;
using nw::Index;
using support::number;
using support::Series;

/// The mean of each period that has a measurement. `period` is in years.
Series means_over(const Series& weeks, double period) {
  const Eigen::ArrayXd periods = (weeks.year.array() / period + 1e-9).floor();
  Series means{VectorXd(periods.size()), VectorXd(periods.size())};
  Index count = 0;
  for (Index first = 0, end = 0; first < periods.size(); first = end, ++count) {
    while (end < periods.size() && periods[end] == periods[first]) ++end;
    means.year[count] = (periods[first] + 0.5) * period;
    means.ppm[count] = weeks.ppm.segment(first, end - first).mean();
  }
  return {means.year.head(count), means.ppm.head(count)};
}

/// Returns the residuals of the trend.
VectorXd remove_trend(const Series& months) {
  const auto search = [&](Index radius) {
    return nw::cross_validate_bandwidth(months.year, months.ppm, nw::Gaussian{}, nw::Degree{1},
                                        nw::LeaveBlockOut{radius})
        .bandwidth[0];
  };
  const double h = search(6);
  const nw::KernelRegression trend(months.year, months.ppm, nw::Gaussian{h}, nw::Degree{1});
  std::cout << "Leaving out one month gives a bandwidth of " << number(search(0), 2)
            << " years, and leaving out 13 gives " << number(h, 2) << ", with "
            << number(trend.degrees_of_freedom(), 3) << " degrees of freedom.\n";
  return months.ppm - trend.predict(months.year);
}

void draw_growth(const Series& years, const std::filesystem::path& picture) {
  const Index count = years.year.size() - 2;  // the first year is not whole
  const VectorXd year = years.year.tail(count);
  const VectorXd rise = years.ppm.tail(count) - years.ppm.segment(1, count);
  const VectorXd h = nw::plug_in_bandwidth(year, rise);
  const nw::KernelRegression growth(year, rise, nw::Gaussian{h}, nw::Degree{1});
  const VectorXd grid = VectorXd::LinSpaced(100, year[0], year[count - 1]);
  const auto band = growth.confidence_band(grid, 0.95, nw::Band::simultaneous);
  std::cout << "With a bandwidth of " << number(h[0], 2) << " years, the yearly rise goes from "
            << number(band.fit(0), 2) << " to " << number(band.fit(99), 2)
            << " ppm.\nThe band's lowest top is " << number(band.upper.minCoeff(), 3)
            << ", and its highest bottom " << number(band.lower.maxCoeff(), 3) << ".\n";

  support::Plot plot("The yearly rise, with a simultaneous 95% band", {"Year"}, {"ppm"});
  plot.points(year, rise);
  plot.band(grid, band.lower, band.upper);
  plot.curve(grid, band.fit);
  plot.save(picture);
}

void draw_season(const VectorXd& season, const std::filesystem::path& picture) {
  const VectorXd grid = VectorXd::LinSpaced(200, -6, 6);
  support::Plot plot("How far a month lies from the trend", {"ppm"}, {"Density"});
  for (const auto& [name, h] :
       {std::pair("Sheather-Jones", nw::sheather_jones_bandwidth(season)[0]),
        std::pair("Silverman", nw::silverman_bandwidth(season)[0])}) {
    const nw::KernelDensity estimate(season, nw::Gaussian{h});
    std::cout << name << " gives " << number(h, 2) << " ppm, and a share of "
              << number(estimate.cdf(VectorXd::Constant(1, -3))[0], 2) << " below -3 ppm.\n";
    plot.curve(grid, estimate.density(grid), name);
  }
  plot.save(picture);
}

void draw_forecast(const Series& months, const std::filesystem::path& picture) {
  constexpr Index ahead = 72;
  const Index known = months.year.size() - ahead;
  const auto kernel = 2500 * nw::Gaussian{50} + 4 * nw::Gaussian{100} * nw::Periodic{} +
                      0.25 * nw::RationalQuadratic{};
  const auto fit = nw::fit_gaussian_process(
      months.year.head(known), months.ppm.head(known), kernel,
      {.noise_variance = 0.01, .prior_mean = months.ppm.head(known).mean()});
  const VectorXd later = months.year.tail(ahead);
  const VectorXd mean = fit.process.mean(later);
  const VectorXd spread = 1.96 * (fit.process.standard_deviation(later).array().square() +
                                  fit.process.options().noise_variance)
                                     .sqrt();
  const VectorXd errors = months.ppm.tail(ahead) - mean;
  std::cout << "The forecast is off by " << number(std::sqrt(errors.squaredNorm() / ahead), 2)
            << " ppm, and its band holds " << (errors.array().abs() < spread.array()).count()
            << " of " << ahead << " months.\n";

  support::Plot plot("A forecast of six years, with its 95% band", {"Year"}, {"ppm"});
  plot.points(months.year.tail(2 * ahead), months.ppm.tail(2 * ahead));
  plot.band(later, mean - spread, mean + spread);
  plot.curve(later, mean);
  plot.save(picture);
}

void run(const support::Arguments& arguments) {
  const std::filesystem::path folder = support::folder_in(arguments);
  const Series weeks = support::read_co2(CO2_FILE);
  const Series months = means_over(weeks, 1.0 / 12);
  const VectorXd season = remove_trend(months);
  draw_growth(means_over(weeks, 1), folder / "growth.svg");
  draw_season(season, folder / "season.svg");
  draw_forecast(months, folder / "forecast.svg");
  std::cout << "Drew growth.svg, season.svg and forecast.svg in " << folder.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
