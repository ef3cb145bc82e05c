// One engine, twice: kernel regression of the Mauna Loa CO2 series, and causal attention in which
// each week finds the earlier ones that looked alike.
#include <nadaraya/nadaraya.hpp>

#include "examples/support/co2.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using Eigen::VectorXd;
using nw::Index;
using support::number;
using support::Series;

/// Runs the engine and the reference, and prints their times and how far they differ.
template <class Fast, class Plain>
auto compare(const std::string& name, const Fast& fast, const Plain& plain) {
  auto result = fast();  // the first call warms the caches
  const support::Stopwatch watch;
  result = fast();
  const double fast_seconds = watch.seconds();
  const auto expected = plain();
  const double plain_seconds = watch.seconds() - fast_seconds;
  std::cout << name << "\n  engine " << number(1e3 * fast_seconds, 3) << " ms, reference "
            << number(1e3 * plain_seconds, 3) << " ms, largest difference "
            << number((result - expected).cwiseAbs().maxCoeff(), 2) << '\n';
  return result;
}

void smooth_series(const Series& co2, const std::filesystem::path& picture) {
  const VectorXd grid = VectorXd::LinSpaced(2000, co2.year.minCoeff(), co2.year.maxCoeff());
  const nw::Gaussian month{1.0 / 12};
  const VectorXd seasons = compare(
      "Gaussian smoothing of " + std::to_string(co2.year.size()) +
          " weeks at 2000 points, in double",
      [&] { return nw::smooth(grid, co2.year, co2.ppm, month); },
      [&] { return nw::reference::smooth(grid, co2.year, co2.ppm, month); });

  support::Plot plot("CO2 at Mauna Loa (Keeling and Whorf, 2004)", {"Year"}, {"ppm"});
  plot.points(co2.year, co2.ppm);
  plot.curve(grid, seasons, "Gaussian, 1 month");
  plot.curve(grid, nw::smooth(grid, co2.year, co2.ppm, nw::Epanechnikov{1.5}),
             "Epanechnikov, 1.5 years");
  plot.save(picture);
}

/// A token is a week, described by the shape of the 64 weeks up to it.
void attend_to_series(const Series& co2, const std::filesystem::path& picture) {
  constexpr Index width = 64;
  constexpr Index weeks = 2048;
  constexpr double week = 7 / 365.25;
  const double last = co2.year.maxCoeff();
  const VectorXd grid = VectorXd::LinSpaced(weeks + width, last - (weeks + width - 1) * week, last);
  const Eigen::VectorXf weekly =
      nw::smooth(grid, co2.year, co2.ppm, nw::Gaussian{week}).cast<float>();
  nw::Matrix<float> tokens(weeks, width);
  for (Index i = 0; i < weeks; ++i) {
    const auto past = weekly.segment(i + 1, width).transpose();
    tokens.row(i) = 8 * (past.array() - past.mean()).matrix().normalized();
  }

  compare(
      "Causal attention over 2048 weeks of width 64, in float",
      [&] { return nw::attention(tokens, tokens, tokens, nw::Causal{}); },
      [&] { return nw::reference::attention(tokens, tokens, tokens, nw::Causal{}); });

  // Every fourth week of the last four years.
  const auto shown = Eigen::seqN(weeks - 205, 52, 4);
  const nw::Matrix<float> recent = tokens(shown, Eigen::seqN(0, width));
  std::vector<std::string> labels;
  labels.reserve(static_cast<std::size_t>(recent.rows()));
  for (Index i = 0; i < recent.rows(); ++i)
    labels.push_back(i % 13 == 0 ? number(grid[width + shown[i]], 5) : "");
  support::save_weight_map(
      picture, "Causal attention finds the same season in earlier years",
      nw::weights(recent, recent, nw::ScaledDot{}, nw::Causal{}).cast<double>(), labels);
}

}  // namespace

int main(int argc, char** argv) {
  return support::run_program(argc, argv, [](const support::Arguments& arguments) {
    if (arguments.size() != 2) throw std::runtime_error("usage: nadaraya_demo CO2.csv FOLDER");
    const Series co2 = support::read_co2(arguments[0]);
    const std::filesystem::path folder = arguments[1];
    std::cout << "Instruction set: " << nw::isa() << '\n';
    smooth_series(co2, folder / "co2.svg");
    attend_to_series(co2, folder / "attention.svg");
    std::cout << "Drew co2.svg and attention.svg in " << folder.string() << '\n';
  });
}
