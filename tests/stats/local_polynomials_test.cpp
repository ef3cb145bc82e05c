// Quadratics, leverages, robust fits and bands.
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/stats/gaussian_process.hpp>
#include <nadaraya/stats/regression.hpp>

#include "tests/stats/cars.hpp"

namespace tests {
namespace {

TEST_F(Cars, AQuadraticEqualsLoess) {
  const nw::KernelRegression fit(speed, distance, nw::Tricube{}, nw::Degree{2},
                                 nw::NearestNeighbors{25});
  EXPECT_TRUE(near(fit.predict(some_speeds),
                   column({6.12833396186, 12.43598910010, 29.20862234865, 40.55344507611,
                           73.50721687045, 99.76622094562}),
                   1e-9));
  EXPECT_NEAR(fit.degrees_of_freedom(), 7.24317540782, 1e-9);
}

TEST_F(Cars, AQuadraticHasItsOwnDerivativesInAnyUnits) {
  const Matrix<double> x = random.matrix<double>(60, 2);
  const Eigen::ArrayXd a = x.col(0);
  const Eigen::ArrayXd b = x.col(1);
  Matrix<double> y(60, 2);
  y << a, 1 + 2 * a - b + 3 * a * a + 5 * a * b - 2 * b * b;
  const Eigen::Vector2d units(1e-20, 3e30);
  const nw::KernelRegression fit(x * units.asDiagonal(), y, nw::Gaussian{units}, nw::Degree{2});
  const Matrix<double> at = row({0.5, -0.25}) * units.asDiagonal();
  EXPECT_TRUE(near(fit.predict(at), row({0.5, 2.25})));
  EXPECT_TRUE(near(fit.slopes(at) * units.replicate(2, 1).asDiagonal(), row({1, 0, 3.75, 2.5})));
  EXPECT_TRUE(near(fit.second_derivatives(at) *
                       (units * units.transpose()).reshaped().replicate(2, 1).asDiagonal(),
                   row({0, 0, 0, 0, 6, 5, 5, -4})));
  EXPECT_REFUSED(nw::KernelRegression(x, y, nw::Gaussian{}, nw::Degree{1}).second_derivatives(x),
                 "Degree{2}");
  EXPECT_REFUSED(
      nw::KernelRegression(random.matrix<double>(60, 22), y, nw::Gaussian{}, nw::Degree{2}),
      "256 terms");
}

TEST_F(Cars, LeveragesAreTheDiagonalOfTheHatMatrix) {
  Eigen::VectorXd weights = counts;
  weights[7] = 0;
  const Matrix<double> identity = Matrix<double>::Identity(50, 50);
  const auto check = [&](const auto& kernel, int degree) {
    const nw::KernelRegression fit(speed / 10, identity, kernel, nw::Degree{degree},
                                   nw::SampleWeights{weights});
    EXPECT_TRUE(near(fit.leverages(), fit.predict(speed / 10).diagonal()));
  };
  for (const int degree : {0, 1, 2}) {
    check(nw::Gaussian{0.3}, degree);
    check(nw::Epanechnikov{0.9}, degree);
    check(nw::ScaledDot{}, degree);
  }
}

TEST_F(Cars, ARobustLineEqualsLowess) {
  const auto lowess = [&](Index neighbors) {
    return nw::KernelRegression(speed, distance, nw::Tricube{}, nw::Degree{1},
                                nw::NearestNeighbors{neighbors}, nw::Robust{3}, nw::Threads{2})
        .predict(some_speeds);
  };
  EXPECT_TRUE(near(lowess(33),
                   column({4.96545927719, 13.12449503967, 27.11954855060, 36.75772834165,
                           73.07969526937, 84.32869809683}),
                   1e-9));
  EXPECT_TRUE(
      near(lowess(5), column({6, 13.7574476388, 21.5409161803, 29.0290404664, 54, 85}), 1e-9));
}

TEST_F(Cars, ARobustFitIgnoresOutliersAndCountsWeightsAsRows) {
  Matrix<double> spoiled = distance;
  spoiled(20, 0) = 1e4;
  const nw::Gaussian kernel{3};
  const nw::KernelRegression fit(speed, spoiled, kernel, nw::Degree{1}, nw::Robust{5});
  EXPECT_EQ(fit.robustness_weights()[20], 0);
  EXPECT_NEAR(fit.predict(column({14}))(0, 0), 35, 3);
  EXPECT_LT(fit.confidence_band(column({14})).standard_error(0, 0), 5);

  std::vector<Index> repeated;
  for (Index i = 0; i < 50; ++i)
    repeated.insert(repeated.end(), static_cast<std::size_t>(counts[i]), i);
  EXPECT_TRUE(near(
      nw::KernelRegression(speed, spoiled, kernel, nw::Robust{}, nw::SampleWeights{counts})
          .predict(speed),
      nw::KernelRegression(speed.col(0)(repeated), spoiled.col(0)(repeated), kernel, nw::Robust{})
          .predict(speed)));
  EXPECT_TRUE(
      near(nw::KernelRegression(speed, 0 * speed, kernel, nw::Robust{}).robustness_weights(),
           Eigen::VectorXd::Ones(50)));
  EXPECT_REFUSED(nw::KernelRegression(speed, both, kernel, nw::Robust{}), "one response");
  EXPECT_REFUSED(nw::KernelRegression(speed, distance, kernel, nw::Robust{-1}), "not be negative");
}

TEST_F(Cars, AHugeOutlierDoesNotTurnRobustnessOff) {
  const Eigen::VectorXd x = Eigen::VectorXd::LinSpaced(200, 0, 6);
  Eigen::VectorXd y = x.array().sin().matrix() + 0.2 * random.matrix<double>(200, 1);
  for (const double fill : {1e10, 1e20, 9.97e36}) {
    y[100] = fill;
    const nw::KernelRegression fit(x, y, nw::Gaussian{0.18}, nw::Degree{1}, nw::Robust{6});
    EXPECT_EQ(fit.robustness_weights()[100], 0);
    EXPECT_TRUE(near(fit.predict(x), x.array().sin(), 0.15)) << fill;
  }
  // A signal that is off most of the time has no scale of its noise, and keeps all its rows.
  y = (x.array() - 5).max(0).square();
  EXPECT_TRUE(
      nw::KernelRegression(x, y, nw::Gaussian{0.1}, nw::Robust{}).robustness_weights().isOnes());
}

TEST_F(Cars, ARowOfTinyWeightDoesNotWidenABand) {
  const Eigen::VectorXd x = Eigen::VectorXd::LinSpaced(200, 0, 1);
  Eigen::VectorXd y = 0.1 * random.matrix<double>(200, 1);
  y[0] = 9999;
  for (const nw::Band kind : {nw::Band::pointwise, nw::Band::bias_corrected}) {
    const auto errors = [&](double first) {
      Eigen::VectorXd weights = Eigen::VectorXd::Ones(200);
      weights[0] = first;
      return nw::KernelRegression(x, y, nw::Gaussian{0.004}, nw::SampleWeights{weights})
          .confidence_band(column({0.5, 0.75}), 0.95, kind)
          .standard_error;
    };
    EXPECT_TRUE(near(errors(1e-30), errors(0), 1e-6));
  }
}

TEST_F(Cars, TheErrorAtAnIsolatedRowIsThatOfTheNoise) {
  // Two far rows agree by chance, so each predicts the other.
  Eigen::VectorXd x(102);
  x << Eigen::VectorXd::LinSpaced(100, 0, 1), 50, 60;
  Eigen::VectorXd y = Eigen::VectorXd::NullaryExpr(102, [&] { return normal(random); });
  y.tail(2) << 0.5, 0.501;
  const nw::KernelRegression fit(x, y, nw::Gaussian{0.1}, nw::Degree{1});
  for (const nw::Band kind : {nw::Band::pointwise, nw::Band::bias_corrected})
    EXPECT_NEAR(fit.confidence_band(column({60}), 0.95, kind).standard_error(0, 0), 1, 0.25);
}

TEST_F(Cars, CorrectedBandsCoverACurveThatThePlainOneMisses) {
  const Eigen::VectorXd x = random.matrix<double>(150, 1, 0, 6);
  const Eigen::VectorXd at = Eigen::VectorXd::LinSpaced(30, 0.2, 5.8);
  Eigen::Array3d covered = Eigen::Array3d::Zero();
  constexpr int trials = 200;
  for (int trial = 0; trial < trials; ++trial) {
    const Eigen::VectorXd y =
        x.unaryExpr([&](double t) { return std::sin(t) + 0.3 * normal(random); });
    const nw::KernelRegression fit(x, y, nw::Gaussian{0.45}, nw::Degree{1});
    for (const int kind : {0, 1, 2}) {
      const auto band = fit.confidence_band(at, 0.95, static_cast<nw::Band>(kind));
      const auto inside =
          band.lower.array() < at.array().sin() && at.array().sin() < band.upper.array();
      covered[kind] +=
          (kind == 2 ? static_cast<double>(inside.all()) : inside.cast<double>().mean()) / trials;
    }
  }
  EXPECT_LT(covered[0], 0.85);
  EXPECT_NEAR(covered[1], 0.95, 0.02);
  EXPECT_NEAR(covered[2], 0.95, 0.035);
}

TEST_F(Cars, ASimultaneousBandFollowsTheTubeFormula) {
  // The curve of a local quadratic with a Gaussian has a length of sqrt(55 / 54) for each
  // bandwidth. Over 20 of them, the tube formula gives 3.1279.
  const Eigen::VectorXd x = Eigen::VectorXd::LinSpaced(3000, -15, 15);
  const nw::KernelRegression fit(x, random.matrix<double>(3000, 1), nw::Gaussian{1}, nw::Degree{1});
  const auto span = [&](const Eigen::VectorXd& at) {
    const auto band = fit.confidence_band(at, 0.95, nw::Band::simultaneous);
    return (band.upper(0, 0) - band.fit(0, 0)) / band.standard_error(0, 0);
  };
  EXPECT_NEAR(span(random.matrix<double>(300, 1, -10, 10)), 3.1279 * 1.015,
              0.04);                                                // and Student's t
  EXPECT_NEAR(span(column({-10, nan, 10})), 2.2414 * 1.008, 0.01);  // Bonferroni's bound for two
}

// The values are those of printed tables.
TEST(Bands, SpanStudentsQuantiles) {
  nw::detail::StudentValues<double> at_95(1.959963984540054);
  for (const auto& [freedom, wanted] : {std::pair(1, 12.706205),
                                        {2, 4.302653},
                                        {3, 3.182446},
                                        {5, 2.570582},
                                        {7, 2.364624},
                                        {30, 2.042272},
                                        {1000, 1.962339}})
    EXPECT_NEAR(at_95(freedom), wanted, 1e-5 * wanted) << freedom;
  EXPECT_NEAR(nw::detail::StudentValues<double>(3.290526731491926)(5), 6.868827, 1e-5 * 7);
}

TEST(Bands, TakeTheirOptionsInAnyOrder) {
  Random random;
  const Matrix<double> x = random.matrix<double>(60, 1);
  const nw::KernelRegression fit(x, random.matrix<double>(60, 1), nw::Gaussian{0.4});
  const auto plain = fit.confidence_band(x, nw::Band::pointwise);
  EXPECT_TRUE(near(plain.upper, fit.predict(x) + 1.959963984540054 * plain.standard_error));
  EXPECT_TRUE(
      same(fit.confidence_band(x, nw::Threads{2}, nw::Band::pointwise, 0.95).upper, plain.upper));
}

}  // namespace
}  // namespace tests
