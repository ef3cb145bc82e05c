// Learns a small network in front of a Gaussian kernel by its leave-one-out error. The task is to
// predict the strength of concrete from its recipe and its age. Strength follows ratios such as
// that of water to cement, which no choice of a bandwidth for each column can express.
#include <iterator>
#include <nadaraya/backward.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/mapped.hpp>
#include <nadaraya/masks/position.hpp>
#include <nadaraya/smooth.hpp>
#include <nadaraya/stats/bandwidth.hpp>

#include "examples/support/adam.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace {

namespace nw = nadaraya;
using nw::Index;
using support::number;
using Rows = nw::Matrix<float>;

constexpr Index inputs = 8;
constexpr Index hidden = 32;
constexpr int steps = 400;

/// In a seeded random order. A row has the inputs, of which the last is the log of the age, and
/// then the strength.
Rows read_mixtures(std::mt19937& random) {
  std::string text = support::read_file(CONCRETE_FILE);
  std::replace(text.begin(), text.end(), ',', ' ');
  std::istringstream cells(text.substr(text.find('\n')));
  const std::vector<float> numbers(std::istream_iterator<float>(cells), {});
  Rows rows = Rows::Map(numbers.data(), std::ssize(numbers) / (inputs + 1), inputs + 1);
  rows.col(inputs - 1) = rows.col(inputs - 1).array().log();
  for (Index i = rows.rows() - 1; i > 0; --i)
    rows.row(i).swap(rows.row(static_cast<Index>(random()) % (i + 1)));
  return rows;
}

void run(const support::Arguments& arguments) {
  std::mt19937 random(0);
  Rows all = read_mixtures(random);
  const Index known = all.rows() * 4 / 5;
  for (auto column : all.leftCols(inputs).colwise()) {
    column.array() -= column.head(known).mean();
    column /= std::sqrt(column.head(known).cwiseAbs2().mean());
  }
  const Rows x = all.topLeftCorner(known, inputs);
  const Rows y = all.topRightCorner(known, 1);
  const Rows held_x = all.bottomLeftCorner(all.rows() - known, inputs);
  const auto held_error = [&](const Rows& predicted) {
    return std::sqrt((predicted - all.bottomRightCorner(held_x.rows(), 1)).cwiseAbs2().mean());
  };

  // The rival has a bandwidth for each column, from the same leave-one-out error on the same rows.
  const auto search = nw::cross_validate_bandwidth(x, y, nw::Gaussian{});
  const float fixed = held_error(nw::smooth(held_x, x, y, nw::Gaussian{search.bandwidth}));

  support::Parameter first(inputs, hidden, 0.3F, random);
  support::Parameter second(hidden, 4, 0.3F, random);
  const auto inner = [&](const Rows& rows) -> Rows { return (rows * first.value).array().tanh(); };
  const auto network = [&](const Rows& rows) -> Rows { return inner(rows) * second.value; };
  const nw::Gaussian kernel{0.3};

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
    second.descend(inner(x).transpose() * of_features, 0.005F);
    first.descend(x.transpose() * of_inner, 0.005F);

    left_out[step] = std::sqrt((fit.out - y).cwiseAbs2().mean());
    held_out[step] = held_error(nw::smooth(held_x, x, y, nw::mapped(network, kernel)));
    if (step % 50 == 49)
      std::cout << "Step " << step + 1 << ": leave-one-out error " << number(left_out[step], 3)
                << ", held out " << number(held_out[step], 3) << '\n';
  }
  std::cout << "On the held-out fifth, the deep kernel is off by " << number(held_out[steps - 1], 3)
            << " MPa, and the tuned bandwidths by " << number(fixed, 3) << '\n';

  const Eigen::VectorXd numbers = Eigen::VectorXd::LinSpaced(steps, 1, steps);
  support::Plot plot("A deep kernel predicts the strength of concrete", {"Step"},
                     {"Root mean squared error, in MPa"});
  plot.curve(numbers, left_out, "Leave-one-out");
  plot.curve(numbers, held_out, "Held out");
  plot.curve(numbers, Eigen::VectorXd::Constant(steps, fixed), "Tuned bandwidths");
  const auto picture = support::folder_in(arguments) / "deep_kernel.svg";
  plot.save(picture);
  std::cout << "Drew " << picture.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
