// Draws the pictures of docs/attention-as-smoothing.md.
#include <nadaraya/nadaraya.hpp>
#include <random>

#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using Eigen::VectorXd;

/// Angles as points of unit length.
nw::Matrix<double> on_circle(const VectorXd& angles) {
  return (nw::Matrix<double>(angles.size(), 2) << angles.array().cos(), angles.array().sin())
      .finished();
}

void run(const support::Arguments& arguments) {
  const std::filesystem::path folder = support::folder_in(arguments);
  std::mt19937 random(1);
  const auto uniform = [&] { return static_cast<double>(random()) / 0x1p31 - 1; };
  const VectorXd x = 3 * VectorXd::NullaryExpr(80, uniform);
  const VectorXd y = x.unaryExpr([&](double at) { return std::sin(2 * at) + 0.4 * uniform(); });
  const VectorXd grid = VectorXd::LinSpaced(150, -3, 3);
  const double h = 0.25;

  support::Plot smoother("A kernel smoother is a weighted mean of the values", {"Key"}, {"Value"});
  smoother.points(x, y);
  for (const double bandwidth : {0.05, h, 1.0})
    smoother.curve(grid, nw::smooth(grid, x, y, nw::Gaussian{bandwidth}),
                   "Gaussian, h = " + support::number(bandwidth));
  smoother.save(folder / "smoother.svg");

  // One query against keys all around the circle, of which a few are longer.
  const nw::Matrix<double> query = on_circle(VectorXd::Zero(1));
  const nw::Matrix<double> keys = on_circle(grid);
  const VectorXd lengths = 1 + 0.3 * (-8 * (grid.array() - 0.8).square()).exp();
  const nw::ScaledDot softmax{1 / (4 * h * h)};
  support::Plot shares("On keys of unit length, softmax is the Gaussian kernel",
                       {"Angle between key and query"}, {"Weight"});
  shares.points(grid, nw::weights(query, keys, nw::Gaussian{2 * h}).transpose());
  shares.curve(grid, nw::weights(query, keys, softmax).transpose(), "Softmax (dots: Gaussian)");
  shares.curve(grid, nw::weights(query, lengths.asDiagonal() * keys, softmax).transpose(),
               "Longer keys near 0.8");
  shares.save(folder / "softmax.svg");
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
