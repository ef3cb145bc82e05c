// Laws of the estimators that need no reference, on samples of all scales and offsets.
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

struct WeighedRows {
  Matrix<double> x;
  Matrix<double> y;
  Eigen::VectorXd weights;

  [[nodiscard]] WeighedRows pick(const std::vector<Index>& rows) const {
    return {x(rows, Eigen::seqN(0, x.cols())), y(rows, Eigen::seqN(0, y.cols())), weights(rows)};
  }
};

/// Compares what two samples give, each result in its natural unit.
class EstimatorLaws : public testing::TestWithParam<int> {
 protected:
  EstimatorLaws() {
    const Matrix<double> plain = random.matrix<double>(count, width);
    sample = {plain, random.matrix<double>(count, 2, -0.3, 0.3), {}};
    // One draw in each statement, so that all compilers make the same sample.
    const double weight_unit = power(-100, 100);
    sample.weights = weight_unit * random.matrix<double>(count, 1, 0.2, 3);
    sample.y.colwise() += (3 * plain.array()).sin().rowwise().sum().matrix();
    sample.y = (sample.y.array() + power(-1, 2)) * y_unit;
    for (Index c = 0; c < width; ++c) {
      units[c] = power(-30, 30);
      const double offset = random.uniform(-1, 1) * power(0, 10);
      sample.x.col(c) = (plain.col(c).array() + offset) * units[c];
      queries.col(c) = (queries.col(c).array() + offset) * units[c];
    }
    std::iota(rows.begin(), rows.end(), 0);
  }

  double power(double low, double high) { return std::pow(10, random.uniform(low, high)); }

  template <class... Options>
  [[nodiscard]] auto regression(const WeighedRows& data, const Options&... options) const {
    return nw::KernelRegression(data.x, data.y, options..., nw::SampleWeights{data.weights});
  }

  template <class Fit>
  void expect_same_curves(const Fit& got, const Fit& want, int degree) const {
    EXPECT_TRUE(near(got.predict(queries) / y_unit, want.predict(queries) / y_unit, allowed));
    if (degree == 0) return;
    const Matrix<double> per_unit = (units.replicate(2, 1) / y_unit).asDiagonal();
    EXPECT_TRUE(near(got.slopes(queries) * per_unit, want.slopes(queries) * per_unit, allowed));
  }

  template <class Fit>
  void expect_same_errors(const Fit& got, const Fit& want) const {
    EXPECT_NEAR(got.leave_one_out_error() / want.leave_one_out_error(), 1, allowed);
    const auto errors = [&](const Fit& fit) -> Matrix<double> {
      return fit.confidence_band(queries, 0.95, nw::Band::pointwise).standard_error / y_unit;
    };
    EXPECT_TRUE(near(errors(got), errors(want), allowed));
  }

  /// Fits, slopes and densities, in which a weight counts as so many rows.
  void expect_same_estimates(const WeighedRows& other) const {
    const auto check = [&](const auto& kernel) {
      for (const int degree : {0, 1})
        expect_same_curves(regression(other, kernel, nw::Degree{degree}),
                           regression(sample, kernel, nw::Degree{degree}), degree);
      const auto logs = [&](const WeighedRows& data) {
        return nw::KernelDensity(data.x, kernel, nw::SampleWeights{data.weights})
            .log_density(queries);
      };
      EXPECT_TRUE(near(logs(other), logs(sample)));
    };
    check(nw::Gaussian{0.4 * units});
    check(nw::Epanechnikov{1.5 * units});
  }

  /// Also all that takes a row as one observation.
  void expect_all_the_same(const WeighedRows& other) const {
    expect_same_estimates(other);
    const nw::Gaussian kernel{0.4 * units};
    for (const int value : {0, 1}) {
      const nw::Degree degree{value};
      expect_same_errors(regression(other, kernel, degree), regression(sample, kernel, degree));
      const auto got = regression(other, kernel, degree, nw::NearestNeighbors{12});
      const auto want = regression(sample, kernel, degree, nw::NearestNeighbors{12});
      expect_same_curves(got, want, value);
      expect_same_errors(got, want);
    }
    if (count > 100) return;  // a search is hundreds of fits
    const auto search = [&](const WeighedRows& data) {
      return nw::cross_validate_bandwidth(data.x, data.y, nw::Gaussian{},
                                          nw::Degree{GetParam() % 2},
                                          nw::SampleWeights{data.weights});
    };
    const nw::BandwidthSearch got = search(other);
    const nw::BandwidthSearch want = search(sample);
    EXPECT_NEAR(got.error / want.error, 1, allowed);
    EXPECT_TRUE(
        near(got.bandwidth.cwiseQuotient(units), want.bandwidth.cwiseQuotient(units), allowed));
  }

  static constexpr double allowed = 1e-9;  // a line loses digits to the offset of y

  Random random{GetParam()};
  const Index width = 1 + GetParam() % 3;
  const Index count = GetParam() < 2 ? 600 : random.integer(30, 60);  // 600 fill several tiles
  const double y_unit = power(-30, 30);
  Eigen::VectorXd units{width};
  Matrix<double> queries = random.matrix<double>(20, width, -0.8, 0.8);
  WeighedRows sample;
  std::vector<Index> rows = std::vector<Index>(static_cast<std::size_t>(count));
};

TEST_P(EstimatorLaws, ARowOfNoWeightChangesNothing) {
  const std::array junk{nan, inf, -1e300, 1e9 * units[0], sample.x(0, 0)};
  std::vector<Index> places(junk.size());
  for (std::size_t i = 0; i < junk.size(); ++i) places[i] = 7 * static_cast<Index>(i);
  std::shuffle(places.begin(), places.end(), random.bits());
  for (Index place = 0; place < 7 * std::ssize(junk); place += 7)
    rows.insert(rows.begin() + place, 0);
  WeighedRows padded = sample.pick(rows);
  for (std::size_t i = 0; i < junk.size(); ++i) {
    padded.x(places[i], 0) = junk[i];
    padded.y(places[i], 1) = junk[junk.size() - 1 - i];
    padded.weights[places[i]] = 0;
  }
  expect_all_the_same(padded);
}

TEST_P(EstimatorLaws, AWeightOfTwoEqualsARepeatedRow) {
  for (Index i = 0; i < count; i += 3) rows.push_back(i);
  const WeighedRows repeated = sample.pick(rows);
  for (Index i = 0; i < count; i += 3) sample.weights[i] *= 2;
  expect_same_estimates(repeated);
}

TEST_P(EstimatorLaws, TheOrderOfRowsDoesNotMatter) {
  std::shuffle(rows.begin(), rows.end(), random.bits());
  expect_all_the_same(sample.pick(rows));
}

TEST_P(EstimatorLaws, OnlyTheRatiosOfWeightsCount) {
  expect_all_the_same({sample.x, sample.y, power(-100, 100) * sample.weights});
}

INSTANTIATE_TEST_SUITE_P(Seeds, EstimatorLaws, testing::Range(0, 12));

}  // namespace
}  // namespace tests
