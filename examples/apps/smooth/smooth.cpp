// Fits a local line to two columns of a CSV file. The fit goes to standard output as CSV, and all
// else to standard error.
#include <nadaraya/nadaraya.hpp>

#include "examples/apps/smooth/bandwidth.hpp"
#include "examples/apps/smooth/values.hpp"
#include "examples/apps/support/command_line.hpp"
#include "examples/support/plot.hpp"

namespace {

namespace nw = nadaraya;
using Eigen::VectorXd;
using nw::Index;
using support::number;

double choose_bandwidth(const VectorXd& x, const VectorXd& y, const nw::Threads& threads) {
  std::cerr << "Choosing a bandwidth";
  const double h = smoothing::choose_bandwidth(x, y, threads, [] { std::cerr << '.'; });
  std::cerr << '\n';
  return h;
}

csv::Points read(const std::string& path, const std::string& x_name, const std::string& y_name) {
  const std::string bytes = support::read_file(path);
  try {
    csv::Points points = csv::read_points(bytes, x_name, y_name);
    if (points.x.size() < 3)
      throw std::runtime_error("a fit needs 3 rows with both values, but it has " +
                               std::to_string(points.x.size()));
    if (std::count(points.x.begin(), points.x.end(), points.x[0]) == std::ssize(points.x))
      throw std::runtime_error("the column \"" + x_name + "\" is constant");
    return points;
  } catch (const std::runtime_error& error) {
    support::fail(path, error.what());
  }
}

/// Dates are drawn in years, unless they span too few for round ones.
support::Axis axis_for(const std::string& name, const csv::Points& points, VectorXd& x,
                       VectorXd& grid) {
  const double days = x.maxCoeff() - x.minCoeff();
  if (!points.x_is_dates) return {name};
  if (days < 2000)
    return {name, false,
            [=](double day) { return csv::date_text(day, days < 5).substr(days < 5 ? 5 : 0); }};
  for (VectorXd* values : {&x, &grid}) *values = 1970 + values->array() / 365.2425;
  return {name};
}

void run(const support::Arguments& command_line) {
  support::Text x_name, y_name, svg, given;
  support::Count even_points;
  const support::Arguments arguments = support::parse_options(
      command_line, "smooth FILE.csv", 1,
      {{"--x", &x_name, "numbers or ISO dates", "COLUMN", true},
       {"--y", &y_name, "the numbers to smooth", "COLUMN", true},
       {"--svg", &svg, "where to draw the points, the curve and its 95% band (smooth.svg)", "FILE"},
       {"--bandwidth", &given, "of the Gaussian, in units of x or in days (by cross-validation)",
        "H"},
       {"--points", &even_points,
        "print the fit at N evenly spaced points (at each x of the data)"}});
  const std::string picture = svg.value_or("smooth.svg");
  if (given && !(csv::to_number(*given, '.') > 0))
    throw std::runtime_error("--bandwidth needs a positive number, not " + *given);
  if (std::filesystem::exists(picture) && std::filesystem::exists(arguments[0]) &&
      std::filesystem::equivalent(picture, arguments[0]))
    throw std::runtime_error("--svg would overwrite the data");

  const csv::Points points = read(arguments[0], *x_name, *y_name);
  for (const std::string& note : points.notes) std::cerr << note << '\n';
  VectorXd x = VectorXd::Map(points.x.data(), std::ssize(points.x));
  const VectorXd y = VectorXd::Map(points.y.data(), std::ssize(points.y));
  const nw::Threads threads(std::max(1U, std::thread::hardware_concurrency()));
  const double h = given ? csv::to_number(*given, '.').value() : choose_bandwidth(x, y, threads);
  const nw::KernelRegression fit(x, y, nw::Gaussian{h}, nw::Degree{1});

  std::vector<double> distinct = points.x;
  std::sort(distinct.begin(), distinct.end());
  distinct.erase(std::unique(distinct.begin(), distinct.end()), distinct.end());
  const auto evenly = [&](Index count) -> VectorXd {
    return VectorXd::LinSpaced(count, distinct.front(), distinct.back());
  };
  const VectorXd each_x = VectorXd::Map(distinct.data(), std::ssize(distinct));
  const VectorXd printed = even_points > 0 ? evenly(*even_points) : each_x;
  VectorXd grid = evenly(1200);
  // Steps far wider than the kernel would draw a false curve, so it then passes through each x too.
  if (grid[1] - grid[0] > 2 * h) {
    grid = (VectorXd(grid.size() + each_x.size()) << grid, each_x).finished();
    std::sort(grid.begin(), grid.end());
  }
  const auto band = fit.confidence_band(
      (VectorXd(printed.size() + grid.size()) << printed, grid).finished(), 0.95, threads);

  support::Plot plot("Local linear fit with its 95% band", axis_for(*x_name, points, x, grid),
                     {*y_name});
  plot.points(x, y);
  plot.band(grid, band.lower.bottomRows(grid.size()), band.upper.bottomRows(grid.size()));
  plot.curve(grid, band.fit.bottomRows(grid.size()));
  plot.save(picture);

  const bool with_time = (printed.array() != printed.array().floor()).any();
  std::cout << csv::text_cell(*x_name) << ',' << csv::text_cell(*y_name)
            << ",standard_error,lower,upper\n";
  for (Index i = 0; i < printed.size(); ++i) {
    std::cout << (points.x_is_dates ? csv::date_text(printed[i], with_time)
                                    : number(printed[i], 15));
    for (const auto* column : {&band.fit, &band.standard_error, &band.lower, &band.upper})
      std::cout << ',' << number((*column)(i, 0), 10);
    std::cout << '\n';
  }
  std::cerr << "Fitted " << x.size() << " rows with a bandwidth of " << number(h, 4)
            << (points.x_is_dates ? " days" : "") << ", and drew " << picture << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
