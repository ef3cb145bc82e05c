#include <Eigen/QR>
#include <nadaraya/core/solve_status.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/kernels/mapped.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

using Eigen::VectorXd;

/// The rows of the hat matrix for the intercept and the slopes, by a QR solve over all points.
Matrix<double> hat_rows(const Matrix<double>& x, const Matrix<double>& at, const VectorXd& weights,
                        int degree) {
  Matrix<double> design(x.rows(), 1 + x.cols());
  design << VectorXd::Ones(x.rows()), x.rowwise() - at.row(0);
  const Matrix<double> root = weights.cwiseSqrt().asDiagonal();
  return (root * design.leftCols(1 + degree * x.cols())).colPivHouseholderQr().solve(root);
}

VectorXd gaussian_weights(const Matrix<double>& x, const Matrix<double>& at, double h) {
  return ((x.rowwise() - at.row(0)).rowwise().squaredNorm() / (-2 * h * h)).array().exp();
}

class Regression : public testing::Test {
 protected:
  Random random;
  const Matrix<double> x = random.matrix<double>(150, 2);
  const Matrix<double> y = x.array().square().matrix() + 0.1 * random.matrix<double>(150, 2);
  const Matrix<double> grid = random.matrix<double>(70, 2);
  const VectorXd counts = random.matrix<double>(150, 1, 0.5, 3);
};

TEST_F(Regression, EqualsWeightedLeastSquaresAtEachQuery) {
  for (const int degree : {0, 1}) {
    const nw::KernelRegression fit(x, y, nw::Gaussian{0.3}, nw::Degree{degree},
                                   nw::SampleWeights{counts});
    Matrix<double> residuals = y;
    Matrix<double> pooled = Matrix<double>::Zero(1, 2);
    for (Index i = 0; i < x.rows(); ++i) {
      VectorXd weights = gaussian_weights(x, x.row(i), 0.3).cwiseProduct(counts);
      weights[i] = 0;
      const Matrix<double> hat = hat_rows(x, x.row(i), weights, degree).row(0);
      residuals.row(i) -= hat * y;
      pooled += residuals.row(i).cwiseAbs2() / (1 + hat.squaredNorm()) / 150;
    }
    EXPECT_NEAR(fit.leave_one_out_error(),
                counts.dot(residuals.cwiseAbs2().rowwise().mean()) / counts.sum(), 1e-13);

    const auto band = fit.confidence_band(grid, 0.95, nw::Band::pointwise, nw::Threads{2});
    EXPECT_TRUE(same(fit.predict(grid), band.fit));
    EXPECT_TRUE(near(band.upper - band.lower, 2 * 1.959963984540054 * band.standard_error));
    for (Index i = 0; i < grid.rows(); ++i) {
      const Matrix<double> hat = hat_rows(
          x, grid.row(i), gaussian_weights(x, grid.row(i), 0.3).cwiseProduct(counts), degree);
      EXPECT_TRUE(near(band.fit.row(i), hat.row(0) * y));
      // The noise of the whole sample sets a floor, only where under 7 rows take part.
      const Matrix<double> local = (hat.row(0).cwiseAbs2() * residuals.cwiseAbs2()).cwiseSqrt();
      const double squares = hat.row(0).squaredNorm();
      const Matrix<double> floor =
          std::clamp(2 * squares - 0.3, 0.0, 1.0) * (squares * pooled).cwiseSqrt();
      EXPECT_TRUE(near(band.standard_error.row(i), local.cwiseMax(floor)));
      if (degree == 0) continue;
      EXPECT_TRUE(near(fit.slopes(grid.row(i)), (hat.bottomRows(2) * y).reshaped().transpose()));
    }
  }
}

TEST_F(Regression, ABandCoversALineAboutAsOftenAsItSays) {
  const VectorXd at = VectorXd::LinSpaced(5, -0.8, 0.8);
  Index covered = 0;
  for (int trial = 0; trial < 200; ++trial) {
    const VectorXd noisy = 2 * x.col(0) + random.matrix<double>(150, 1).cwiseProduct(x.col(0));
    const auto band = nw::KernelRegression(x.col(0), noisy, nw::Epanechnikov{0.5}, nw::Degree{1})
                          .confidence_band(at, 0.9, nw::Band::pointwise);
    covered += (band.lower.array() < 2 * at.array() && 2 * at.array() < band.upper.array()).count();
  }
  EXPECT_NEAR(static_cast<double>(covered) / 1000, 0.9, 0.04);
}

TEST_F(Regression, AShiftAndAChangeOfUnitChangeNothing) {
  const Matrix<double> wanted =
      nw::KernelRegression(x, y, nw::Gaussian{0.3}, nw::Degree{1}).predict(grid);
  EXPECT_TRUE(near(nw::KernelRegression(x.array() + 1e6, y, nw::Gaussian{0.3}, nw::Degree{1})
                       .predict(grid.array() + 1e6),
                   wanted, 1e-8));
  EXPECT_TRUE(near(nw::KernelRegression(x * 1e-40, y, nw::Gaussian{0.3e-40}, nw::Degree{1})
                       .predict(grid * 1e-40),
                   wanted));
}

TEST_F(Regression, APlaneIsFittedExactly) {
  const Matrix<double> square = Matrix<double>::NullaryExpr(
      36, 2, [](Index i, Index c) { return static_cast<double>(c == 0 ? i / 6 : i % 6); });
  const VectorXd plane = (square * column({2, 3})).array() + 1;
  EXPECT_TRUE(near(
      nw::KernelRegression(square, plane, nw::Gaussian{}, nw::Degree{1}).predict(row({1.5, 2.25})),
      column({10.75})));
}

TEST_F(Regression, OnlyALocallyConstantColumnIsDropped) {
  const Matrix<double> groups{{0, 0}, {1, 0}, {2, 0}, {3, 0}, {0, 10}, {1, 10}, {2, 10}, {3, 10}};
  const Matrix<double> lines = column({1, 3, 5, 7, 8, 10, 12, 14});
  const Matrix<double> at{{0, 0}, {0.5, 9.5}};
  const nw::KernelRegression fit(groups, lines, nw::Epanechnikov{2.5}, nw::Degree{1});
  EXPECT_TRUE(near(fit.predict(at), column({1, 9})));
  EXPECT_TRUE(near(fit.slopes(at), Matrix<double>{{2, 0}, {2, 0}}));
  EXPECT_NEAR(fit.leave_one_out_error(), 0, 1e-24);
  const nw::KernelRegression swapped(groups.rowwise().reverse(), lines, nw::Epanechnikov{2.5},
                                     nw::Degree{1});
  EXPECT_TRUE(near(swapped.slopes(at.rowwise().reverse()), Matrix<double>{{0, 2}, {0, 2}}));
}

TEST_F(Regression, ConstantAndCollinearColumnsLeaveTheFitOfTheOthers) {
  // The columns are 5, x0, 1 - 2 x0, x1 and x0 + x1. Their distances are those of x at 0.3.
  const auto padded = [](const Matrix<double>& rows) -> Matrix<double> {
    return (rows * Matrix<double>{{0, 1, -2, 0, 1}, {0, 0, 0, 1, 1}}).rowwise() +
           row({5, 0, 1, 0, 0}).row(0);
  };
  const double root_2 = std::numbers::sqrt2;
  const nw::KernelRegression fit(
      padded(x), y, nw::Gaussian{{1.0, 0.3 * root_2, 0.6 * root_2, 0.3, 1e9}}, nw::Degree{1});
  const nw::KernelRegression plain(x, y, nw::Gaussian{0.3}, nw::Degree{1});
  const auto band = fit.confidence_band(padded(grid), 0.95, nw::Band::pointwise);
  EXPECT_TRUE(near(band.fit, plain.predict(grid)));
  EXPECT_TRUE(near(band.standard_error,
                   plain.confidence_band(grid, 0.95, nw::Band::pointwise).standard_error));
  EXPECT_NEAR(fit.leave_one_out_error(), plain.leave_one_out_error(), 1e-13);
  Matrix<double> slopes = Matrix<double>::Zero(grid.rows(), 10);
  for (Index i = 0; const Index kept : {1, 3, 6, 8}) slopes.col(kept) = plain.slopes(grid).col(i++);
  EXPECT_TRUE(near(fit.slopes(padded(grid)), slopes));
}

TEST_F(Regression, TheSmallDifferenceOfTwoColumnsIsCollinearToo) {
  Matrix<double> three(x.rows(), 3);
  three << x.col(0), x.col(0) + 1e-4 * x.col(1), x.col(1);
  const nw::KernelRegression fit(three, y.col(0), nw::Gaussian{}, nw::Degree{1});
  EXPECT_TRUE(same(fit.slopes(three).col(2), VectorXd::Zero(x.rows())));
}

TEST_F(Regression, ALineWithNoColumnLeftIsTheConstant) {
  const Matrix<double> flat{{0, 5}, {1, 5}, {2, 5}, {3, 5}};
  const nw::KernelRegression fit(flat, column({1, 3, 7, 9}), nw::Gaussian{1}, nw::Degree{1});
  EXPECT_TRUE(near(fit.predict(row({400, 5})), column({9})));
  EXPECT_TRUE(same(fit.slopes(row({400, 5})), row({0, 0})));
  EXPECT_TRUE(agrees(nw::KernelRegression(flat, column({1, 3, 7, 9}), nw::Gaussian{1})
                         .predict(Matrix<double>{{1.25, 5}, {1.25, 5.3}}),
                     column({4.41828175206, 4.41828175206})));
  const nw::KernelRegression compact(flat.col(0), column({1, 3, 7, 9}), nw::Epanechnikov{0.6},
                                     nw::Degree{1});
  EXPECT_TRUE(near(compact.predict(column({0.1, 0.5, 9, nan})), column({1, 2, nan, nan})));
}

TEST_F(Regression, ALoneRowIsPredictedByTheOthersHoweverHeavyItIs) {
  const nw::KernelRegression fit(column({0, 1, 50}), column({1, 3, 7}), nw::Uniform{2},
                                 nw::SampleWeights{1, 1, 1e20});
  EXPECT_NEAR(fit.leave_one_out_error(), 25, 1e-12);
}

TEST_F(Regression, NearestNeighborsSetEachBandwidth) {
  const Matrix<double> out =
      nw::KernelRegression(x, y, nw::Uniform{}, nw::NearestNeighbors{7}).predict(grid);
  for (Index i = 0; i < grid.rows(); ++i) {
    VectorXd distances = (x.rowwise() - grid.row(i)).rowwise().norm();
    std::sort(distances.begin(), distances.end());
    EXPECT_TRUE(near(
        out.row(i),
        nw::reference::smooth(grid.row(i), x, y, nw::Uniform{(distances[6] + distances[7]) / 2})));
  }
  EXPECT_TRUE(near(nw::KernelRegression(column({1, 1, 1, 2}), column({1, 2, 6, 50}), nw::Tricube{},
                                        nw::NearestNeighbors{2})
                       .predict(column({1})),
                   column({3})));
}

TEST_F(Regression, AFarRowDoesNotBlurTheNearestNeighbors) {
  for (const nw::Tricube& kernel : {nw::Tricube{0.3}, nw::Tricube{{0.3, 0.7}}}) {
    const auto fitted = [&](const Matrix<double>& points, Index rows) {
      return nw::KernelRegression(points, y.bottomRows(rows), kernel, nw::NearestNeighbors{9})
          .predict(grid);
    };
    Matrix<double> spoiled = x.bottomRows(30);
    spoiled.row(0) << -1e17, -1e17;
    EXPECT_TRUE(near(fitted(spoiled, 30), fitted(x.bottomRows(29), 29)));
  }
}

TEST_F(Regression, ALargeSampleInAnyOrderEqualsAllPairs) {
  const Matrix<double> many = random.matrix<double>(3500, 2, 0, 30);
  Matrix<double> queries = random.matrix<double>(1100, 2, 0, 30);
  queries.row(0) << -40, 90;
  const VectorXd h = random.matrix<double>(1100, 1, 0.5, 2);
  const auto check = [&](const auto& kernel) {
    Matrix<double> wanted =
        nw::smooth(queries, many, many, kernel, nw::Window{});  // a mask keeps the order
    EXPECT_TRUE(near(nw::smooth(queries, many, many, kernel, nw::Threads{2}), wanted));
    EXPECT_TRUE(near(nw::partial(queries, many, many, kernel).log_weight,
                     nw::partial(queries, many, many, kernel, nw::Window{}).log_weight));
    return wanted;
  };
  EXPECT_TRUE(near(nw::KernelRegression(many, many, nw::Gaussian{0.4}).predict(queries),
                   check(nw::Gaussian{0.4})));
  EXPECT_TRUE(near(check(nw::Gaussian{0.4}).topRows(3),
                   nw::reference::smooth(queries.topRows(3), many, many, nw::Gaussian{0.4})));
  EXPECT_TRUE(near(check(nw::Matern52{0.1}).topRows(3),
                   nw::reference::smooth(queries.topRows(3), many, many, nw::Matern52{0.1})));
  check(nw::Epanechnikov{nw::per_query(h)});
}

TEST_F(Regression, AFeatureMapServesAsItsKernel) {
  const nw::Features kernel{nw::EluPlusOne{}};
  EXPECT_TRUE(
      near(nw::KernelRegression(x, y, kernel).predict(grid), nw::smooth(grid, x, y, kernel)));
}

TEST_F(Regression, EachHeadAndPaddedSequenceIsOrderedAlone) {
  const Matrix<double> many = random.matrix<double>(2 * 2100, 2, 0, 30);
  const auto keys = nw::heads(many.col(0), 1, 2);
  const auto with = [&](const auto& mask) {
    return nw::smooth(nw::heads(many, 2, 2), keys, keys, nw::Gaussian{0.1}, nw::KeyLengths{2100, 9},
                      nw::QueryLengths{2050, 40}, mask);
  };
  EXPECT_TRUE(near(with(std::optional<nw::Window>()), with(std::optional(nw::Window{}))));
}

TEST_F(Regression, ItKeepsTheNumbersOfItsKernel) {
  VectorXd h = VectorXd::Constant(2, 0.3);
  const nw::KernelRegression fit(x, y, nw::Gaussian{h});
  const nw::GaussianProcess process(x, y.col(0),
                                    nw::Matern32{h} * nw::Periodic{h} + 0.2 * nw::Gaussian{h},
                                    {.noise_variance = 0.1});
  const VectorXd mean = process.mean(grid);
  const nw::KernelDensity own(
      x, nw::log_radial([](auto d2, auto p) { return -d2 / (2 * p[0] * p[1]); }, h));
  h.setOnes();
  EXPECT_TRUE(near(fit.predict(grid), nw::smooth(grid, x, y, nw::Gaussian{0.3})));
  EXPECT_TRUE(same(process.mean(grid), mean));
  EXPECT_TRUE(agrees(own.density(grid), nw::KernelDensity(x, nw::Gaussian{0.3}).density(grid)));
}

TEST_F(Regression, BadInputIsRefused) {
  const nw::Gaussian kernel;
  EXPECT_REFUSED(nw::KernelRegression(column({0, 1, nan}), column({1, 2, 3}), kernel),
                 "row 2 of x is not finite");
  EXPECT_REFUSED(nw::KernelRegression(column({nan, 1, 2}), column({1, 2, inf}), kernel,
                                      nw::SampleWeights{0, 1, 1}),
                 "row 2 of y is not finite");
  EXPECT_REFUSED(nw::KernelRegression(x, grid, kernel), "150 rows of x, but has 70");
  EXPECT_REFUSED(nw::KernelRegression(x, y, kernel, nw::Degree{3}), "0, 1 or 2");
  EXPECT_REFUSED(nw::KernelRegression(x, y, nw::Gaussian{0}), "positive");
  EXPECT_REFUSED(nw::KernelRegression(x, y, kernel, nw::SampleWeights{-counts}), "row 0");
  EXPECT_REFUSED(nw::KernelRegression(x, y, kernel, nw::SampleWeights{0 * counts}),
                 "all weights are zero");
  EXPECT_REFUSED(nw::KernelRegression(x, y, kernel, nw::SampleWeights{VectorXd()}), "there are 0");
  EXPECT_REFUSED(nw::KernelRegression(x, y.leftCols(0), kernel), "y needs a column");
  EXPECT_REFUSED(nw::KernelRegression(x, y, kernel, nw::NearestNeighbors{151}), "from 1 to 150");
  EXPECT_REFUSED(nw::KernelRegression(x, y, kernel).predict(grid.col(0)), "2 columns, not 1");
  EXPECT_REFUSED(nw::KernelRegression(x, y, kernel).slopes(grid), "Degree{1}");
}

TEST(Bandwidth, RulesOfThumb) {
  const Matrix<double> x = column({1, 2, 3, 4, 5});
  EXPECT_TRUE(near(nw::scott_bandwidth(x), column({std::sqrt(2.5) * std::pow(5, -0.2)})));
  EXPECT_TRUE(near(nw::silverman_bandwidth(x), 1.0592238410488122 * nw::scott_bandwidth(x)));
  EXPECT_REFUSED(nw::scott_bandwidth(Matrix<double>{{0, 0.1}, {1, 0.1}, {2, 0.1}}),
                 "column 1 is constant");
}

TEST(Bandwidth, CrossValidationStaysPositiveAndReportsProgress) {
  Matrix<double> x(8, 2);
  x << VectorXd::LinSpaced(8, 0, 7), VectorXd::Constant(8, 5);
  Index reports = 0;
  const auto search =
      nw::cross_validate_bandwidth(x, column({1, 2, 2, 5, 8, 6, 7, 8}), nw::Gaussian{},
                                   nw::Progress([&](const nw::BandwidthSearch&) { ++reports; }));
  EXPECT_GT(search.bandwidth.minCoeff(), 0);
  EXPECT_NEAR(search.error, 1.625, 1e-6);
  EXPECT_TRUE(search.converged);
  EXPECT_EQ(reports, search.evaluations);
}

/// sin(2x) and a fixed noise at x = i / 10 for i below 40, and then one more row.
std::pair<VectorXd, VectorXd> wave_and_row(double x, double y) {
  const Eigen::ArrayXd i = Eigen::ArrayXd::LinSpaced(40, 0, 39);
  return {(VectorXd(41) << i / 10, x).finished(),
          (VectorXd(41) << (i / 5).sin() + 0.3 * i.square().sin(), y).finished()};
}

TEST(Bandwidth, AFarRowDoesNotSteerTheSearch) {
  VectorXd weights = VectorXd::Ones(41);
  for (const double far_x : {99999.0, 1e9, -1e15, 1e300}) {
    const auto [x, y] = wave_and_row(far_x, 0);
    for (const double weight : {0.0, 1e-9, 1.0}) {
      weights[40] = weight;
      const auto search =
          nw::cross_validate_bandwidth(x, y, nw::Gaussian{}, nw::SampleWeights{weights});
      EXPECT_NEAR(search.bandwidth[0], 0.2078, 5e-4) << far_x << " of weight " << weight;
    }
  }
  EXPECT_REFUSED(nw::cross_validate_bandwidth(column({0, 1}), column({0, 1}), nw::Gaussian{},
                                              nw::SampleWeights{0, 1}),
                 "two rows with weight");
}

TEST(Bandwidth, TheSearchFindsAScaleFarBelowTheSpread) {
  // Four copies of the wave, each in its own place and unaware of the others.
  const auto [x, y] = wave_and_row(0, 0);
  VectorXd places = x.head(40).replicate(4, 1);
  for (Index copy = 0; copy < 4; ++copy)
    places.segment(40 * copy, 40).array() += 1e11 * static_cast<double>(copy);
  EXPECT_NEAR(
      nw::cross_validate_bandwidth(places, y.head(40).replicate(4, 1), nw::Gaussian{}).bandwidth[0],
      0.2078, 5e-4);
}

TEST(Bandwidth, TheSearchFindsAScaleFarAboveTheSpread) {
  // Most rows huddle at 0 and are only noise. The wave in the rest sets the bandwidth.
  Random random;
  VectorXd x(200);
  x << random.matrix<double>(120, 1, 0, 1e-9), VectorXd::LinSpaced(80, 0.05, 4);
  const VectorXd y = (2 * x.array()).sin().matrix() + 0.3 * random.matrix<double>(200, 1);
  EXPECT_LE(nw::cross_validate_bandwidth(x, y, nw::Epanechnikov{}).error,
            nw::KernelRegression(x, y, nw::Epanechnikov{0.25}).leave_one_out_error());
}

TEST(Bandwidth, TheSearchFindsAFineScaleInOneColumn) {
  Random random;
  const Matrix<double> x = random.matrix<double>(300, 2);
  const VectorXd y = (150 * x.col(1).array()).sin();
  EXPECT_LE(nw::cross_validate_bandwidth(x, y, nw::Gaussian{}).error,
            nw::KernelRegression(x, y, nw::Gaussian{{10.0, 0.003}}).leave_one_out_error());
}

TEST(Density, EachKernelHasItsKnownIntegral) {
  using std::numbers::pi;
  const auto integral = [](const auto& kernel, Index width) {
    const Matrix<double> origin = Matrix<double>::Zero(1, width);
    return column({1 / nw::KernelDensity(origin, kernel).density(origin)[0]});
  };
  EXPECT_TRUE(agrees(integral(nw::Gaussian{2}, 100), column({std::pow(8 * pi, 50)})));
  EXPECT_TRUE(agrees(integral(nw::Uniform{}, 4), column({pi * pi / 2})));
  EXPECT_TRUE(agrees(integral(nw::Tricube{}, 1), column({81.0 / 70})));
  EXPECT_TRUE(agrees(integral(nw::Cosine{}, 2), column({4 - 8 / pi})));
  EXPECT_TRUE(agrees(integral(nw::Matern32{}, 1), column({4 / std::sqrt(3.0)})));
  EXPECT_TRUE(agrees(integral(nw::RationalQuadratic{1, 1.05}, 2), column({2 * pi * 1.05 / 0.05})));
  EXPECT_TRUE(agrees(integral(nw::radial([](auto d2) { return nw::where(d2 < 9, 1.0, 0.0); }), 1),
                     column({6})));
  EXPECT_REFUSED(integral(nw::RationalQuadratic{1, 1}, 2), "no positive, finite integral");
}

TEST(Density, FarQueriesWeightsAndBadRows) {
  EXPECT_TRUE(
      agrees(nw::KernelDensity(column({0, 1, 2}), nw::Gaussian{0.5}).log_density(column({40})),
             column({-2889.32440364})));
  EXPECT_TRUE(same(nw::KernelDensity(column({0}), nw::Uniform{}).log_density(column({40})),
                   column({-inf})));
  EXPECT_TRUE(
      agrees(nw::KernelDensity(column({0, 1, 2, 3}), nw::Gaussian{}, nw::SampleWeights{2, 2, 0, 2})
                 .density(column({1})),
             column({0.231634657145})));
  EXPECT_REFUSED(nw::KernelDensity(column({0, 1, nan, 3}), nw::Gaussian{}), "row 2 of x");
}

TEST(GaussianProcess, IterationFindsTheMeanOfTheFactorisation) {
  Random random;
  const Matrix<double> x = random.matrix<double>(400, 2, 0, 5);
  const VectorXd y = x.col(0).array().sin() + 3;
  const auto kernel = nw::Matern32{} * nw::Periodic{4} + 0.2 * nw::Gaussian{3};
  nw::GaussianProcessOptions options{.signal_variance = 2, .noise_variance = 0.01, .prior_mean = 3};
  const VectorXd wanted = nw::GaussianProcess(x, y, kernel, options).mean(x / 2);
  options.iterative = {.preconditioner_rank = 0};
  const nw::GaussianProcess plain(x, y, kernel, options);
  options.iterative.emplace();
  const nw::GaussianProcess preconditioned(x, y, kernel, options);
  EXPECT_TRUE(near(preconditioned.mean(x / 2), wanted, 1e-7));
  EXPECT_LT(2 * preconditioned.iterations(), plain.iterations());

  options.iterative->max_iterations = 2;
  const nw::GaussianProcess unfinished(x, y, kernel, options);
  EXPECT_EQ(unfinished.status(), nw::SolveStatus::not_converged);
  EXPECT_REFUSED(unfinished.mean(x), "did not converge in 2 iterations");
}

TEST(GaussianProcess, AMatrixThatIsNotPositiveDefiniteIsReported) {
  const Matrix<double> y = column({1, -1, 1});
  const nw::GaussianProcess twins(column({0, 1, 1}), y, nw::Gaussian{}, nw::Threads{2});
  EXPECT_EQ(twins.status(), nw::SolveStatus::not_positive_definite);
  EXPECT_REFUSED(twins.log_marginal_likelihood(), "not positive definite");
  EXPECT_EQ(nw::GaussianProcess(column({0, 0.9, 1.8}), y, nw::Uniform{},
                                {.iterative = nw::ConjugateGradients{}})
                .status(),
            nw::SolveStatus::not_positive_definite);
}

}  // namespace
}  // namespace tests
