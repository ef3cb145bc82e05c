// Learns a small network in front of a Gaussian process by its marginal likelihood. The task is to
// predict the strength of concrete from its recipe and its age.
#include <iterator>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/stats/fit_gaussian_process.hpp>
#include <nadaraya/stats/process_gradients.hpp>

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
constexpr int steps = 40;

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

/// Predictions of new observations, with the half-widths of their 95% bands.
struct Bands {
  Eigen::VectorXd mean, half;

  Bands(const auto& process, const Eigen::MatrixXd& at)
      : mean(process.mean(at)),
        half(1.96 *
             (process.standard_deviation(at).array().square() + process.options().noise_variance)
                 .sqrt()) {}

  void report(const std::string& name, const Eigen::VectorXd& truth) const {
    const Eigen::ArrayXd errors = (mean - truth).array().abs();
    std::cout << name << " is off by " << number(std::sqrt(errors.square().mean()), 3)
              << " MPa, and its 95% bands hold " << (errors < half.array()).count() << " of "
              << truth.size() << " held-out rows\n";
  }
};

void run(const support::Arguments& arguments) {
  std::mt19937 random(0);
  Rows all = read_mixtures(random);
  const Index known = all.rows() * 4 / 5;
  for (auto column : all.leftCols(inputs).colwise()) {
    column.array() -= column.head(known).mean();
    column /= std::sqrt(column.head(known).cwiseAbs2().mean());
  }
  const Rows x = all.topLeftCorner(known, inputs);
  const Rows held_x = all.bottomLeftCorner(all.rows() - known, inputs);
  const Eigen::VectorXd y = all.col(inputs).head(known).cast<double>();
  const Eigen::VectorXd held_y = all.col(inputs).tail(held_x.rows()).cast<double>();

  // The rival has a bandwidth for each column, from the same likelihood on the same rows.
  const auto rival = nw::fit_gaussian_process(
      x, y, nw::Gaussian{Eigen::VectorXd::Ones(inputs).eval()}, {.prior_mean = y.mean()});
  Bands(rival.process, held_x.cast<double>()).report("A plain process", held_y);

  // A network can fit its own rows too well, and the likelihood then understates the noise. So it
  // learns on some of the rows, and the others say how much wider the bands have to be.
  const Index taught = known * 3 / 4;
  support::Parameter first(inputs, hidden, 0.3F, random);
  support::Parameter second(hidden, inputs, 0.01F, random);
  support::Parameter logs(1, 2, 0, random);  // of the two variances, over those of the rival
  const auto inner = [&](const Rows& rows) -> Rows { return (rows * first.value).array().tanh(); };
  // The network adds to the columns in the rival's units, so it starts as the rival.
  const Eigen::VectorXd units = rival.kernel_parameters.cwiseInverse();
  const auto network = [&](const Rows& rows) -> Eigen::MatrixXd {
    return rows.cast<double>() * units.asDiagonal() + (inner(rows) * second.value).cast<double>();
  };
  const auto process_on = [&](Index rows) {
    nw::GaussianProcessOptions options = rival.process.options();
    options.signal_variance *= std::exp(logs.value(0));
    options.noise_variance *= std::exp(logs.value(1));
    return nw::GaussianProcess(network(x.topRows(rows)), y.head(rows), nw::Gaussian{}, options);
  };
  const Rows lessons = x.topRows(taught);
  for (int step = 1; step <= steps; ++step) {
    const auto process = process_on(taught);
    const auto of = nw::backward(process);
    // The loss is minus the log likelihood.
    const Rows of_features = -of.x.cast<float>();
    const Rows of_inner =
        (of_features * second.value.transpose()).array() * (1 - inner(lessons).array().square());
    second.descend(inner(lessons).transpose() * of_features, 0.003F);
    first.descend(lessons.transpose() * of_inner, 0.003F);
    logs.descend(-Eigen::RowVector2d(of.signal_variance * process.options().signal_variance,
                                     of.noise_variance * process.options().noise_variance)
                      .cast<float>(),
                 0.03F);
    if (step % 10 == 0)
      std::cout << "Step " << step << ": log likelihood "
                << number(process.log_marginal_likelihood(), 5) << '\n';
  }
  const Bands check(process_on(taught), network(x.bottomRows(known - taught)));
  Eigen::VectorXd misses =
      (check.mean - y.tail(known - taught)).cwiseAbs().cwiseQuotient(check.half);
  std::sort(misses.begin(), misses.end());
  Bands bands(process_on(known), network(held_x));
  bands.half *= misses[(misses.size() + 1) * 95 / 100];
  bands.report("The deep kernel", held_y);

  std::vector<Index> order(static_cast<std::size_t>(held_y.size()));
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](Index a, Index b) { return bands.mean[a] < bands.mean[b]; });
  const Eigen::VectorXd mean = bands.mean(order), half = bands.half(order);
  support::Plot plot("A deep kernel on held-out concrete, with its 95% bands",
                     {"Predicted strength, in MPa"}, {"Measured strength, in MPa"});
  plot.band(mean, mean - half, mean + half);
  plot.points(mean, held_y(order));
  plot.curve(mean, mean);
  const auto picture = support::folder_in(arguments) / "deep_kernel.svg";
  plot.save(picture);
  std::cout << "Drew " << picture.string() << '\n';
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
