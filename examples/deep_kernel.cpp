// Learns a small network in front of a Gaussian kernel by its leave-one-out error. The task is to
// forecast the next month's change in the Mauna Loa CO2 from the last twelve.
#include <nadaraya/nadaraya.hpp>

#include "examples/support/adam.hpp"
#include "examples/support/co2.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using nw::Index;
using support::number;
using Rows = nw::Matrix<float>;

constexpr Index lags = 12;
constexpr Index hidden = 8;
constexpr int steps = 400;

/// A row has the changes of twelve months, and then that of the next.
Rows monthly_changes(const support::Series& co2) {
  const auto months = static_cast<Index>(12 * (co2.year.maxCoeff() - co2.year.minCoeff()));
  const Eigen::VectorXd grid =
      co2.year.minCoeff() +
      Eigen::ArrayXd::LinSpaced(months, 0, static_cast<double>(months - 1) / 12);
  const Eigen::VectorXd level = nw::smooth(grid, co2.year, co2.ppm, nw::Gaussian{0.01});
  return Rows::NullaryExpr(months - lags - 1, lags + 1, [&](Index row, Index lag) {
    return static_cast<float>(level[row + lag + 1] - level[row + lag]);
  });
}

void run(const support::Arguments& arguments) {
  const Rows all = monthly_changes(support::read_co2(CO2_FILE));
  const Index known = all.rows() * 3 / 4;
  const Rows x = all.topLeftCorner(known, lags);
  const Rows y = all.topRightCorner(known, 1);
  const Rows held_x = all.bottomLeftCorner(all.rows() - known, lags);
  const auto held_error = [&](const Rows& forecast) {
    return (forecast - all.bottomRightCorner(held_x.rows(), 1)).cwiseAbs2().mean();
  };

  // The rival may choose its bandwidth on the held-out months themselves.
  float fixed = INFINITY;
  for (int step = 0; step < 100; ++step)
    fixed = std::min(
        fixed, held_error(nw::smooth(held_x, x, y, nw::Gaussian{0.1 * std::pow(1.05, step)})));

  std::mt19937 random(0);
  support::Parameter first(lags, hidden, 0.1F, random);
  support::Parameter second(hidden, 4, 0.5F, random);
  const auto inner = [&](const Rows& rows) -> Rows { return (rows * first.value).array().tanh(); };
  const auto network = [&](const Rows& rows) -> Rows { return inner(rows) * second.value; };
  const nw::Gaussian kernel{0.2};

  Eigen::VectorXd left_out(steps);
  Eigen::VectorXd held_out(steps);
  for (int step = 0; step < steps; ++step) {
    const Rows features = network(x);
    const auto fit = nw::partial(features, features, y, kernel, nw::LeaveOneOut{});
    const auto gradients =
        nw::backward(fit.out - y, features, features, y, kernel, nw::LeaveOneOut{}, fit);
    const Rows of_features = gradients.queries + gradients.keys;
    const Rows of_inner =
        (of_features * second.value.transpose()).array() * (1 - inner(x).array().square());
    second.descend(inner(x).transpose() * of_features, 0.002F);
    first.descend(x.transpose() * of_inner, 0.002F);

    left_out[step] = (fit.out - y).cwiseAbs2().mean();
    held_out[step] = held_error(nw::smooth(held_x, x, y, nw::mapped(network, kernel)));
    if (step % 50 == 49)
      std::cout << "Step " << step + 1 << ": leave-one-out error " << number(left_out[step], 3)
                << ", held out " << number(held_out[step], 3) << '\n';
  }
  std::cout << "On the last quarter of the months, the deep kernel "
            << (held_out[steps - 1] < fixed ? "beats" : "does not beat")
            << " the best fixed bandwidth: " << number(held_out[steps - 1], 3) << " against "
            << number(fixed, 3) << '\n';

  const Eigen::VectorXd numbers = Eigen::VectorXd::LinSpaced(steps, 1, steps);
  support::Plot plot("A deep kernel forecasts monthly changes in CO2", {"Step"},
                     {"Mean squared error, in ppm²", true});
  plot.curve(numbers, left_out, "Leave-one-out");
  plot.curve(numbers, held_out, "Held out");
  plot.curve(numbers, Eigen::VectorXd::Constant(steps, fixed), "Best fixed, held out");
  const auto picture =
      std::filesystem::path(arguments.empty() ? "." : arguments[0]) / "deep_kernel.svg";
  plot.save(picture);
  std::cout << "Drew " << picture.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
