// The estimators with a Tolerance, against themselves without one.
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>
#include <nadaraya/tolerance.hpp>

#include "tests/support/samples.hpp"

namespace tests {
namespace {

template <class K>
void check_estimators(Random& random, Spread spread, Index columns, const K& kernel) {
  const Index rows = random.integer(800, 2000);
  const double origin = random.one_in(3) ? 1e6 : 0;
  const Matrix<double> x = draw_points(random, spread, rows, columns).array() + origin;
  Matrix<double> y = random.matrix<double>(rows, 2);
  y.col(0) += (x.col(0).array() - origin).sin().matrix();
  Matrix<double> queries = random.matrix<double>(800, columns, -3, 3).array() + origin;
  queries.topRows(400) = x.topRows(400);
  queries(799, 0) = nan;
  Eigen::VectorXd counts = random.matrix<double>(rows, 1, -6, 6).array().exp();
  counts[5] = 0;
  const auto weights = random.maybe(nw::SampleWeights{counts});
  const double e = std::pow(10, -random.uniform(3, 7));
  const nw::Degree degree{static_cast<int>(random.integer(0, 2))};

  const Eigen::VectorXd logs = nw::KernelDensity(x, kernel, weights).log_density(queries);
  const Eigen::VectorXd fast_logs =
      nw::KernelDensity(x, kernel, nw::Tolerance{e}, weights).log_density(queries);
  EXPECT_TRUE(near(fast_logs, logs, e));

  const nw::KernelRegression exact(x, y, kernel, degree, weights);
  const nw::KernelRegression fast(x, y, kernel, degree, weights, nw::Tolerance{e});
  const auto want = exact.confidence_band(queries, 0.95, nw::Band::pointwise);
  const auto got = fast.confidence_band(queries, 0.95, nw::Band::pointwise, nw::Threads{2});
  EXPECT_TRUE(same(got.fit, fast.predict(queries)));
  // Where far points alone set a slope, the exact fit itself has as few as five digits. The rows
  // with a small standard error are those that have enough points.
  Index compared = 0;
  for (Index i = 0; i < queries.rows(); ++i) {
    if (!(want.standard_error(i, 1) < 0.3) || logs[i] < -12) continue;
    ++compared;
    ASSERT_TRUE(near(got.fit.row(i), want.fit.row(i), 10 * e)) << i;
    ASSERT_TRUE(near(got.standard_error.row(i), want.standard_error.row(i), 10 * e)) << i;
  }
  EXPECT_GT(compared, 0);
  EXPECT_TRUE(same(got.fit.array().isNaN(), want.fit.array().isNaN()));
}

TEST(LargeSamples, EstimatorsStayWithinTheirTolerance) {
  for (Index seed = 0; seed < draws(14); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const auto spread = static_cast<Spread>(seed % spreads);
    const Index columns = random.pick({1, 1, 2, 3});
    const double h = std::exp(random.uniform(-1, 0.5));
    seed % 2 == 0 ? check_estimators(random, spread, columns, nw::Gaussian{h})
                  : check_estimators(random, spread, columns, nw::Epanechnikov{2 * h});
  }
}

TEST(LargeSamples, ADistributionFunctionHasAnAbsoluteError) {
  for (Index seed = 0; seed < draws(7); ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const Matrix<double> x = draw_points(random, static_cast<Spread>(seed % spreads), 1000, 1);
    Matrix<double> queries = random.matrix<double>(600, 1, -3, 3);
    queries.topRows(300) = x.topRows(300);
    queries.bottomRows(100) *= 1e4;
    const auto weights =
        random.maybe(nw::SampleWeights{random.matrix<double>(1000, 1, -6, 6).array().exp()});
    const double e = std::pow(10, -random.uniform(2, 11));
    const double h = std::exp(random.uniform(-6, 3));
    const auto check = [&](const auto& kernel) {
      const auto cdf = [&](std::optional<nw::Tolerance> tolerance) {
        return nw::KernelDensity(x, kernel, weights, tolerance).cdf(queries);
      };
      EXPECT_LE((cdf(nw::Tolerance{e}) - cdf({})).cwiseAbs().maxCoeff(), e);
    };
    seed % 2 == 0 ? check(nw::Gaussian{h}) : check(nw::Epanechnikov{h});
  }
}

class LargeSample : public testing::Test {
 protected:
  Random random;
  const Matrix<double> x = draw_points(random, Spread::normal, 1000, 1);
  const Matrix<double> y = (3 * x.array()).sin().matrix() + 0.3 * random.matrix<double>(1000, 1);
  const nw::Tolerance tolerance{1e-6};
};

TEST_F(LargeSample, TiesFarApartStillGiveALineItsSlope) {
  const Matrix<double> tied = x.array().round();
  const nw::KernelRegression exact(tied, y, nw::Gaussian{0.1}, nw::Degree{1});
  const nw::KernelRegression fast(tied, y, nw::Gaussian{0.1}, nw::Degree{1}, tolerance);
  EXPECT_TRUE(near(fast.slopes(tied), exact.slopes(tied), 1e-5));
  EXPECT_NEAR(fast.leave_one_out_error(), exact.leave_one_out_error(), 1e-6);
}

TEST_F(LargeSample, ARowThatOutweighsItsTiesIsPredictedByThem) {
  const Matrix<double> tied = x.array().round();
  Eigen::VectorXd weights = Eigen::VectorXd::Ones(1000);
  weights[3] = 1e30;
  const auto error = [&](std::optional<nw::Tolerance> e) {
    return nw::KernelRegression(tied, y, nw::Gaussian{0.1}, nw::SampleWeights{weights}, e)
        .leave_one_out_error();
  };
  EXPECT_NEAR(error(tolerance), error({}), 1e-6);
}

TEST_F(LargeSample, TheSearchFindsTheSameBandwidth) {
  const auto search = [&](std::optional<nw::Tolerance> e) {
    return nw::cross_validate_bandwidth(x, y, nw::Gaussian{}, nw::Degree{0}, e);
  };
  const nw::BandwidthSearch exact = search({});
  const nw::BandwidthSearch fast = search(tolerance);
  EXPECT_NEAR(fast.bandwidth[0] / exact.bandwidth[0], 1, 0.01);
  EXPECT_NEAR(fast.error, exact.error, 1e-6);
}

TEST_F(LargeSample, RulesDensitiesAndHigherDegreesTakeATolerance) {
  const Matrix<double> at = x.cwiseMax(-2).cwiseMin(2);
  const auto all = [&](std::optional<nw::Tolerance> e) {
    const nw::KernelRegression fit(x, y, nw::Gaussian{0.4}, nw::Degree{2}, nw::Robust{2}, e);
    const nw::KernelDensity density(x.cwiseAbs(), nw::Gaussian{0.2}, nw::Bounds{.lower = 0}, e);
    return std::vector<Matrix<double>>{
        nw::sheather_jones_bandwidth(x, nw::SampleWeights{y.cwiseAbs()}, e),
        nw::plug_in_bandwidth(x, y, e),
        fit.second_derivatives(at),
        fit.leverages(),
        fit.confidence_band(at, 0.95, nw::Band::bias_corrected).upper,
        density.log_density(at),
        density.cdf(at)};
  };
  const auto exact = all({});
  for (std::size_t i = 0; const Matrix<double>& fast : all(tolerance)) {
    EXPECT_TRUE(near(fast, exact[i], 1e-6)) << i;
    EXPECT_FALSE(same(fast, exact[i++])) << i;
  }
}

TEST_F(LargeSample, SheatherAndJonesKeepAFineTolerance) {
  EXPECT_NEAR(
      nw::sheather_jones_bandwidth(x, nw::Tolerance{1e-9})[0] / nw::sheather_jones_bandwidth(x)[0],
      1, 1e-9);
}

TEST_F(LargeSample, AnIterativeProcessHasTheSameMean) {
  const nw::GaussianProcessOptions options{.noise_variance = 0.1,
                                           .iterative = nw::ConjugateGradients{}};
  const Eigen::VectorXd exact = nw::GaussianProcess(x, y, nw::Matern52{0.5}, options).mean(x);
  const Eigen::VectorXd fast =
      nw::GaussianProcess(x, y, nw::Matern52{0.5}, options, nw::Tolerance{1e-9}).mean(x);
  EXPECT_TRUE(near(fast, exact, 1e-5));
  EXPECT_FALSE(same(fast, exact));
}

TEST_F(LargeSample, AnIterativeProcessTightensItsProducts) {
  const auto mean = [&](std::optional<nw::ConjugateGradients> iterative, double e) {
    return nw::GaussianProcess(x, y, nw::Matern52{0.5},
                               {.noise_variance = 1e-3, .iterative = iterative}, nw::Tolerance{e})
        .mean(x);
  };
  for (const double e : {1e-2, 1e-6})
    EXPECT_TRUE(near(mean(nw::ConjugateGradients{}, e), mean({}, e), e)) << e;
}

/// A Gaussian that counts the packs that it scores.
struct CountedGaussian : nw::Gaussian {
  Index* packs;

  [[nodiscard]] auto log_weight(const auto& r2) const {
    ++*packs;
    return -0.5 * r2;
  }
};

TEST(LargeSamples, DummyColumnsClustersAndTiesTakeLinearWork) {
  enum Kind { dummy, collinear, clusters, tight_clusters, ties };
  Random random;
  Index packs = 0;
  const auto results = [&](Kind kind, const Matrix<double>& x, std::optional<nw::Tolerance> e,
                           bool has_band) {
    const nw::KernelRegression fit(
        x, x.col(0).array().sin() + Random(1).matrix<double>(x.rows(), 1).array(),
        CountedGaussian{{x.cols() == 2 ? 0.1 : 2.4}, &packs}, nw::Degree{1}, e,
        kind == ties ? std::optional(nw::NearestNeighbors{20}) : std::nullopt);
    Matrix<double> all(x.rows(), 1 + x.cols());
    all << (has_band ? fit.confidence_band(x).upper : fit.predict(x)), fit.slopes(x);
    return all;
  };
  const auto sample = [&](Kind kind, Index rows) {
    Matrix<double> x = random.matrix<double>(rows, kind <= collinear ? 2 : 1, 0, 1);
    for (Index i = 0; i < rows; ++i) {
      if (kind == dummy) x(i, 1) = std::round(x(i, 1));
      if (kind == collinear) x(i, 1) = 1 - x(i, 0);
      if (kind == ties && i % 10 < 7) x(i, 0) = 0;
      if (kind == clusters || kind == tight_clusters) {
        x(i, 0) = static_cast<double>(random.pick({0, 10, 20, 50, 100})) +
                  (kind == clusters ? 1e-2 : 1e-5) * normal(random);
      }
    }
    return x;
  };
  for (const Kind kind : {dummy, collinear, clusters, tight_clusters, ties}) {
    SCOPED_TRACE(kind);
    const Matrix<double> x = sample(kind, 800);
    const nw::Tolerance e{kind % 2 == 0 ? 1e-3 : 1e-7};
    EXPECT_TRUE(
        near(results(kind, x, e, true), results(kind, x, {}, true), 16 * e.relative_error()));
    const auto work = [&](Index rows) {
      packs = 0;
      results(kind, sample(kind, rows), nw::Tolerance{1e-2}, kind > collinear);
      return packs;
    };
    EXPECT_LT(work(12000), 7 * work(3000));
  }
}

}  // namespace
}  // namespace tests
