// Bounds, bandwidth matrices, distribution functions and draws.
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/stats/bandwidth_rules.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>

#include "tests/stats/cars.hpp"

namespace tests {
namespace {

TEST_F(Cars, ABandwidthMatrixAndTheIntegralEqualThoseOfSciPy) {
  const nw::SampleWeights weights{counts};
  const nw::KernelDensity plane(both, nw::Gaussian{}, weights,
                                nw::scott_bandwidth_matrix(both, weights));
  EXPECT_TRUE(agrees(1e3 * plane.density(Matrix<double>{{10, 30}, {20, 40}}),
                     column({1.00780580879, 0.915095852294})));
  const Matrix<double> wanted = column({0, 0.0338788143846, 0.533853660746, nan, 1, 1});
  const Matrix<double> at = column({-inf, 5, 16, nan, 1e300, inf});
  EXPECT_TRUE(agrees(
      nw::KernelDensity(speed, nw::Gaussian{nw::scott_bandwidth(speed, weights)}, weights).cdf(at),
      wanted));
  EXPECT_TRUE(agrees(
      nw::KernelDensity(speed, nw::Gaussian{}, weights, nw::scott_bandwidth_matrix(speed, weights))
          .cdf(at),
      wanted));
  EXPECT_REFUSED(plane.cdf(speed), "needs one column");
}

TEST_F(Cars, TheDistributionFunctionOfAnyKernel) {
  const Eigen::ArrayXd at = random.matrix<double>(40, 1, -3, 3).array().cube();
  const auto cdf = [&](const auto& kernel) {
    return nw::KernelDensity(column({0}), kernel).cdf(at);
  };
  EXPECT_TRUE(near(cdf(nw::Uniform{3}), (at / 6 + 0.5).max(0).min(1), 1e-14));
  EXPECT_TRUE(near(cdf(nw::Gaussian{2}),
                   at.unaryExpr([](double x) { return std::erfc(-x / std::sqrt(8.0)) / 2; }),
                   1e-14));
  EXPECT_TRUE(near(cdf(nw::radial([](auto d2) { return 1 / (1 + d2); })),
                   at.atan() / std::numbers::pi + 0.5, 1e-14));
}

/// The density by the midpoint rule, and the share of the draws, against the distribution function.
template <class K>
void check_bounded(const Matrix<double>& x, const K& kernel, const nw::Bounds& bounds, double from,
                   double to) {
  const nw::KernelDensity estimate(x, kernel, bounds);
  const double step = (to - from) / 400;
  const Eigen::VectorXd ends = Eigen::VectorXd::LinSpaced(5, from, to);
  const Eigen::VectorXd cdf = estimate.cdf(ends);
  const Eigen::VectorXd masses =
      step * estimate.density(Eigen::VectorXd::LinSpaced(400, from + step / 2, to - step / 2));
  const Eigen::ArrayXd draws = estimate.draw(10000, 1);
  EXPECT_NEAR(masses.sum(), 1, 2e-5);
  EXPECT_TRUE(from <= draws.minCoeff() && draws.maxCoeff() <= to);
  for (Index i = 0; i < 5; ++i) {
    EXPECT_NEAR(masses.head(100 * i).sum(), cdf[i], 2e-5);
    EXPECT_NEAR((draws <= ends[i]).cast<double>().mean(), cdf[i], 0.015);
  }
}

TEST_F(Cars, ABoundedDensityItsIntegralAndItsDrawsAgree) {
  const Matrix<double> x = speed.topRows(12);
  check_bounded(x, nw::Gaussian{2}, {.lower = 4}, 4, 30);
  check_bounded(x, nw::Gaussian{2}, {.lower = -inf, .upper = 13}, -15, 13);
  check_bounded(x, nw::Gaussian{2}, {-1e20, 13}, -15, 13);
  check_bounded(x, nw::Gaussian{2}, {4, 1e20}, 4, 30);
  EXPECT_REFUSED(nw::KernelDensity(Eigen::Vector2f(0, 0.1F), nw::Gaussian{}, nw::Bounds{0, 0.1}),
                 "outside the bounds by 1.49");
  for (const double h : {2.0, 30.0, 900.0}) {
    check_bounded(x, nw::Gaussian{h}, {3, 12}, 3, 12);
    check_bounded(x, nw::Epanechnikov{h}, {3, 12}, 3, 12);
    check_bounded(x, nw::RationalQuadratic{h, 1}, {3, 12}, 3, 12);
  }
}

TEST_F(Cars, AnEvenSampleHasNoDipAtAnEdgeOrACorner) {
  const Matrix<double> grid = Matrix<double>::NullaryExpr(400, 2, [](Index i, Index c) {
    return (static_cast<double>(c == 0 ? i / 20 : i % 20) + 0.5) / (c == 0 ? 20 : 10);
  });
  const nw::KernelDensity estimate(grid, nw::Gaussian{{0.1, 0.9}}, nw::Bounds{0, {1, 2}});
  EXPECT_TRUE(
      near(estimate.density(Matrix<double>{{0, 0}, {1, 0.7}, {0.4, 2}, {0.5, 2.1}, {nan, 1}}),
           column({0.5, 0.5, 0.5, 0, nan})));
  // Far in a tail, four images are equally near.
  EXPECT_NEAR(nw::KernelDensity(column({0}), nw::Gaussian{0.01}, nw::Bounds{0, 1})
                  .log_density(column({1}))[0],
              -5000 + std::log(400 / std::sqrt(2 * std::numbers::pi)), 1e-9);
}

TEST_F(Cars, DrawsHaveTheCovarianceOfTheSampleAndTheKernel) {
  const Matrix<double> h{{20, -50}, {-50, 400}};
  const auto covariance = [](const Matrix<double>& x) -> Matrix<double> {
    const Matrix<double> centred = x.rowwise() - x.colwise().mean();
    return centred.transpose() * centred / static_cast<double>(x.rows());
  };
  const nw::KernelDensity estimate(both, nw::Gaussian{}, nw::BandwidthMatrix{h});
  EXPECT_TRUE(near(covariance(estimate.draw(40000, 5)), covariance(both) + h, 0.05));
  EXPECT_TRUE(same(estimate.draw(9, 5).topRows(4), estimate.draw(4, 5)));
  EXPECT_FALSE(same(estimate.draw(4, 6), estimate.draw(4, 5)));
  const nw::KernelDensity weighted(column({0, nan, 10}), nw::Uniform{}, nw::SampleWeights{1, 0, 3});
  EXPECT_NEAR(weighted.draw(10000, 0).mean(), 7.5, 0.15);
}

TEST_F(Cars, WrongBoundsAndMatricesAreRefused) {
  const nw::Gaussian kernel;
  EXPECT_REFUSED(nw::KernelDensity(speed, kernel, nw::Bounds{.upper = 24}), "row 49 of x is 25");
  EXPECT_REFUSED(nw::KernelDensity(speed, kernel, nw::Bounds{30, 0}), "below the upper");
  EXPECT_REFUSED(nw::KernelDensity(speed, kernel, nw::Bounds{.lower = nan}), "a lower bound");
  EXPECT_REFUSED(nw::KernelDensity(speed, kernel, nw::Bounds{.lower = {0, 0}}),
                 "one for each of the 1");
  EXPECT_REFUSED(nw::KernelDensity(both, nw::RationalQuadratic{1, 2}, nw::Bounds{0, 200}),
                 "mirror images");
  EXPECT_REFUSED(
      nw::KernelDensity(both, kernel, nw::BandwidthMatrix{Matrix<double>{{1, 0}, {0.5, 1}}}),
      "symmetric");
  EXPECT_REFUSED(nw::KernelDensity(speed.replicate(1, 2), kernel,
                                   nw::scott_bandwidth_matrix(speed.replicate(1, 2))),
                 "column 1 is a linear function");
  EXPECT_REFUSED(nw::BandwidthMatrix{both}, "square");
}

}  // namespace
}  // namespace tests
