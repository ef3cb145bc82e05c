// The defaults on what real samples have: gaps, angles, copies, rounding, fill values, correlated
// noise and extreme units.
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/kernels/mapped.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/fit_gaussian_process.hpp>

#include "tests/support/samples.hpp"

namespace tests {
namespace {

using Eigen::VectorXd;
constexpr double turn = 2 * std::numbers::pi;

class RealSamples : public testing::Test {
 protected:
  VectorXd noise(Index rows, double deviation) {
    return VectorXd::NullaryExpr(rows, [&] { return deviation * normal(random); });
  }

  /// With a standard deviation of 1.
  VectorXd correlated_noise(Index rows, double rho) {
    VectorXd e = noise(rows, 1);
    for (Index t = 1; t < rows; ++t) e[t] = rho * e[t - 1] + std::sqrt(1 - rho * rho) * e[t];
    return e;
  }

  static VectorXd steps(Index rows) {
    return VectorXd::LinSpaced(rows, 0, static_cast<double>(rows - 1));
  }
  static VectorXd sine(const VectorXd& x) { return x.array().sin(); }

  static double share_held(const nw::ConfidenceBand<double>& band, const VectorXd& curve) {
    return (band.lower.array() <= curve.array() && curve.array() <= band.upper.array())
        .cast<double>()
        .mean();
  }

  static nw::BandwidthSearch search(const VectorXd& x, const VectorXd& y) {
    return nw::cross_validate_bandwidth(x, y, nw::Gaussian{}, nw::Degree{1});
  }

  Random random;
};

TEST_F(RealSamples, TheDefaultBandCoversHoweverWideTheKernelIs) {
  const VectorXd at = VectorXd::LinSpaced(40, 0.02, 0.98);
  const auto check = [&](double waves, const auto&... options) {
    double held = 0;
    double width = 0;
    constexpr int trials = 60;
    for (int trial = 0; trial < trials; ++trial) {
      const VectorXd x = random.matrix<double>(200, 1, 0, 1);
      const auto band =
          nw::KernelRegression(x, sine(waves * turn * x) + noise(200, 0.3), options...)
              .confidence_band(at);
      held += share_held(band, sine(waves * turn * at)) / trials;
      width += (band.upper - band.lower).mean() / trials;
    }
    EXPECT_GT(held, 0.92) << waves;
    EXPECT_LT(width, 0.3 + 0.2 * waves) << waves;
  };
  check(1, nw::Gaussian{}, nw::Degree{1}, nw::NearestNeighbors{133});
  check(1, nw::Epanechnikov{}, nw::Degree{1}, nw::NearestNeighbors{133});
  check(1, nw::Gaussian{0.05}, nw::Degree{1});
  check(1, nw::Gaussian{0.3}, nw::Degree{0});
  check(3, nw::Gaussian{1e6}, nw::Degree{1});
  check(1, nw::log_radial([h = 0.3](auto d2) { return d2 / (-2 * h * h); }), nw::Degree{1});
}

TEST_F(RealSamples, TheDefaultBandTakesAnySampleThatAFitTakes) {
  const auto few = nw::KernelRegression(steps(3), column({1, 3, 2}), nw::Gaussian{100});
  // The residuals' squares are 2.25, 2.25 and 0, of which a third is the error of their own fits.
  // Student's t for 2 degrees of freedom is 4.3027.
  const auto band = few.confidence_band(column({1}));
  EXPECT_NEAR(band.upper(0, 0), 2 + 4.3027 / std::sqrt(3.0), 1e-3);
  const Matrix<double> wide = random.matrix<double>(100, 30);
  const auto many = nw::KernelRegression(wide, wide.col(0), nw::Gaussian{3}).confidence_band(wide);
  EXPECT_TRUE(near(many.fit, wide.col(0), 1e-9));
}

TEST_F(RealSamples, ABandIsInfiniteWhereTheRowsSayNothing) {
  VectorXd x(200);
  x << VectorXd::LinSpaced(100, 0, 2), VectorXd::LinSpaced(100, 8, 10);
  const VectorXd y = sine(x) + noise(200, 0.1);
  const VectorXd at = VectorXd::LinSpaced(61, 2, 8);
  for (const nw::Band kind : {nw::Band::bias_corrected, nw::Band::simultaneous}) {
    for (const int degree : {0, 1, 2}) {
      const nw::KernelRegression fit(x, y, nw::Gaussian{0.15}, nw::Degree{degree});
      const auto band = fit.confidence_band(at, 0.999, kind);
      EXPECT_EQ(share_held(band, sine(at)), 1);
      EXPECT_EQ(band.upper(25, 0), inf);
      EXPECT_TRUE(near(band.fit.row(25), fit.predict(at).row(25), 1e-3));
      EXPECT_LT(band.standard_error(0, 0), 0.2);
    }
  }
  // Beside a level that is alone in reach, nothing tells the slope.
  const VectorXd levels = (x.array() / 5).floor() * 50;
  const auto band = nw::KernelRegression(levels, levels + y, nw::Epanechnikov{5}, nw::Degree{1})
                        .confidence_band(column({0, 2}));
  EXPECT_LT(band.standard_error(0, 0), 0.1);
  EXPECT_EQ(band.standard_error(1, 0), inf);
}

TEST_F(RealSamples, APolynomialWrapsWithItsKernel) {
  const auto check = [](const auto& kernel) {
    const nw::KernelRegression fit(column({350, 10}), column({1, 3}), kernel, nw::Degree{1});
    const Matrix<double> at = column({0, 360, -720});
    EXPECT_TRUE(near(fit.predict(at), column({2, 2, 2}), 1e-9));
    EXPECT_TRUE(near(fit.slopes(at), column({0.1, 0.1, 0.1}), 1e-3));
  };
  check(nw::Periodic{360, 0.3});
  check(nw::Periodic{360, 0.3} * nw::Gaussian{1e9});
  // A year of a series has a trend, and its ends are not one place.
  EXPECT_NEAR(nw::KernelRegression(steps(365), steps(365),
                                   nw::Periodic{365, 0.3} * nw::Gaussian{300}, nw::Degree{1})
                  .predict(column({0}))(0, 0),
              0, 1e-9);
  const auto circle = [](const auto& rows) {
    Matrix<double> both(rows.rows(), 2);
    both << (rows * (turn / 360)).array().sin(), (rows * (turn / 360)).array().cos();
    return both;
  };
  check(nw::mapped(circle, nw::Gaussian{0.3}));

  const Matrix<double> x = random.matrix<double>(80, 2);
  const VectorXd y = x.col(0).cwiseProduct(x.col(1)) + x.col(0).cwiseAbs2();
  const nw::KernelRegression by_angle(x, y, nw::CosineSimilarity{20}, nw::Degree{1});
  EXPECT_TRUE(near(by_angle.predict(7 * x), by_angle.predict(x), 1e-9));
  const auto doubled =
      nw::mapped([](const auto& rows) { return (2 * rows).eval(); }, nw::Gaussian{});
  const nw::KernelRegression got(x, y, doubled, nw::Degree{2});
  const nw::KernelRegression want(x, y, nw::Gaussian{0.5}, nw::Degree{2});
  EXPECT_TRUE(near(got.slopes(x), want.slopes(x), 1e-8));
  EXPECT_TRUE(near(got.second_derivatives(x), want.second_derivatives(x), 1e-6));
}

TEST_F(RealSamples, CopiesOfRowsAreOneObservation) {
  const VectorXd x = random.matrix<double>(100, 1, 0, 10);
  const VectorXd y = sine(x) + noise(100, 0.3);
  for (const VectorXd& once : {y, VectorXd((y.array() > 0).cast<double>())}) {
    const VectorXd xx = x.replicate(2, 1);
    const VectorXd yy = once.replicate(2, 1);
    EXPECT_TRUE(near(search(xx, yy).bandwidth, search(x, once).bandwidth));
    EXPECT_TRUE(near(nw::plug_in_bandwidth(xx, yy), nw::plug_in_bandwidth(x, once)));
    const nw::KernelRegression got(xx, yy, nw::Gaussian{0.4}, nw::Degree{1});
    const nw::KernelRegression want(x, once, nw::Gaussian{0.4}, nw::Degree{1});
    EXPECT_TRUE(near(got.confidence_band(x).upper, want.confidence_band(x).upper, 1e-9));
    EXPECT_NEAR(got.leave_one_out_error(), want.leave_one_out_error(), 1e-12);
  }
  const auto with_floats = [](const VectorXd& a) {
    return (VectorXd(200) << a, a.cast<float>().cast<double>()).finished();
  };
  EXPECT_TRUE(near(search(with_floats(x), with_floats(y)).bandwidth, search(x, y).bandwidth, 1e-3));
  EXPECT_TRUE(
      near(nw::sheather_jones_bandwidth(with_floats(x)), nw::sheather_jones_bandwidth(x), 1e-3));
  const VectorXd thrice = x.replicate(3, 1);
  EXPECT_TRUE(near(nw::sheather_jones_bandwidth(thrice), nw::sheather_jones_bandwidth(x)));
  EXPECT_TRUE(near(nw::cross_validate_bandwidth(thrice, nw::Gaussian{}).bandwidth,
                   nw::cross_validate_bandwidth(x, nw::Gaussian{}).bandwidth));
  const auto noise_of = [](const VectorXd& xs, const VectorXd& ys) {
    return nw::fit_gaussian_process(xs, ys, nw::Gaussian{}).process.options().noise_variance;
  };
  EXPECT_NEAR(noise_of(thrice, y.replicate(3, 1)), noise_of(x, y), 1e-4);
}

TEST_F(RealSamples, RowsThatAgreeByChanceAreIndependent) {
  const VectorXd x = (steps(600) / 60).array().floor();
  const VectorXd answers = (noise(600, 1).array() > 0).cast<double>();
  const VectorXd counts = noise(600, 2).array().round();
  const VectorXd rain = noise(600, 1).cwiseMax(0);
  for (const VectorXd& y : {answers, counts, rain}) {
    const double error = nw::KernelRegression(x, y, nw::Gaussian{1e3})
                             .confidence_band(column({4}), 0.95, nw::Band::pointwise)
                             .standard_error(0, 0);
    EXPECT_NEAR(error / std::sqrt((y.array() - y.mean()).square().mean() / 600), 1, 0.01);
  }
}

TEST_F(RealSamples, ADensityLooksPastRoundingHeapsAndFillValues) {
  const auto bandwidths = [](const VectorXd& x) {
    return std::array{nw::sheather_jones_bandwidth(x)[0],
                      nw::cross_validate_bandwidth(x, nw::Gaussian{}).bandwidth[0]};
  };
  const VectorXd fine = 30 + noise(2000, 3).array();
  const VectorXd whole = fine.array().round();
  for (const Index finer : {0, 100, 1000}) {
    VectorXd mixed = whole;
    mixed.head(finer) = (10 * fine.head(finer).array()).round() / 10;
    for (const double h : bandwidths(mixed)) {
      EXPECT_TRUE(near(nw::KernelDensity(mixed, nw::Gaussian{h}).density(column({30, 30.5})),
                       column({0.133, 0.131}), 0.01))
          << finer;
    }
  }
  EXPECT_EQ(nw::robust_bandwidth(whole.replicate(50, 1))[0], 0.6);

  const VectorXd x = 5 + noise(300, 1).array();
  VectorXd heaped = VectorXd::Constant(1000, 5);
  heaped.head(300) = x;
  VectorXd far_heap = VectorXd::Constant(500, -20);
  far_heap.head(300) = x;
  VectorXd filled(301);
  filled << x, -9999;
  const auto plain = bandwidths(x);
  for (const VectorXd& spoiled : {heaped, far_heap, filled}) {
    const auto found = bandwidths(spoiled);
    EXPECT_NEAR(found[0] / plain[0], 1, 0.15);
    EXPECT_NEAR(found[1] / plain[1], 1, 0.15);
  }
}

TEST_F(RealSamples, ARobustFitRejectsFillValuesOfAnySizeAndNumber) {
  const VectorXd x = steps(60);
  const VectorXd line = 10 + x.array() / 10;
  const std::vector<std::vector<Index>> places{
      {30}, {0}, {1}, {3, 30, 31, 59}, {25, 26, 27, 28, 29, 30, 31, 32}};
  for (const double deviation : {0.0, 1e-3, 0.02}) {
    for (const double fill : {-9999.0, 1e9, 1e20, 1e300}) {
      for (const std::vector<Index>& rows : places) {
        VectorXd y = line + noise(60, deviation);
        y(rows).setConstant(fill);
        const auto check = [&](const auto&... options) {
          const nw::KernelRegression fit(x, y, nw::Gaussian{3}, nw::Degree{1}, nw::Robust{3},
                                         options...);
          EXPECT_TRUE(near(fit.predict(x), line, 0.01)) << fill << " at " << rows[0];
          EXPECT_LT(fit.confidence_band(column({15})).standard_error(0, 0), 0.1);
        };
        check(std::optional<nw::NearestNeighbors>());
        check(std::optional(nw::NearestNeighbors{20}));
        const nw::KernelRegression lowess(x, y, nw::Epanechnikov{}, nw::Degree{1},
                                          nw::NearestNeighbors{20}, nw::Robust{3});
        EXPECT_TRUE(near(lowess.predict(x), line, 0.01)) << fill << " at " << rows[0];
      }
    }
  }
}

TEST_F(RealSamples, ARobustFitDropsASpikeAndKeepsAStep) {
  const VectorXd x = steps(60);
  const auto fitted = [&](const VectorXd& y) {
    return nw::KernelRegression(x, y, nw::Epanechnikov{}, nw::Degree{1}, nw::NearestNeighbors{12},
                                nw::Robust{3})
        .predict(x);
  };
  for (const VectorXd& curve : {VectorXd(0 * x), x, VectorXd(x + noise(60, 1e-4))})
    EXPECT_TRUE(near(fitted(curve + 50 * VectorXd::Unit(60, 30)), curve, 1e-3));
  const VectorXd step = (x.array() > 40).cast<double>();
  const VectorXd found = fitted(step + noise(60, 1e-4));
  EXPECT_TRUE(near(found.head(33), step.head(33), 1e-3));
  EXPECT_TRUE(near(found.tail(11), step.tail(11), 1e-3));

  const VectorXd switched_off = (1 - step.array()) * (230 + noise(60, 0.1).array());
  EXPECT_TRUE(near(fitted(switched_off).bottomRows(11), VectorXd::Zero(11)));
  const VectorXd peak = 1000 * ((steps(200).array() - 100).square() / -32).exp();
  EXPECT_GT(nw::KernelRegression(steps(200), peak + noise(200, 1), nw::Gaussian{1.6}, nw::Degree{1},
                                 nw::Robust{3})
                .predict(column({100}))(0, 0),
            900);

  VectorXd far = x;
  far[59] = 1e9;
  EXPECT_NEAR(nw::KernelRegression(far, x, nw::Epanechnikov{}, nw::Degree{1},
                                   nw::NearestNeighbors{12}, nw::Robust{3})
                  .slopes(column({0}))(0, 0),
              1, 1e-9);
}

TEST_F(RealSamples, CorrelatedNoiseIsNotFollowedAndWidensTheBand) {
  const VectorXd x = steps(365);
  double squares = 0;
  double held = 0;
  constexpr int trials = 12;
  for (int trial = 0; trial < trials; ++trial) {
    const VectorXd curve = 10 + (trial % 2) * 3 * sine(x * (turn / 365)).array();
    const VectorXd y = curve + correlated_noise(365, 0.8);
    const nw::KernelRegression fit(x, y, nw::Gaussian{search(x, y).bandwidth}, nw::Degree{1});
    squares += (fit.predict(x) - curve).squaredNorm() / (365 * trials);
    held += share_held(fit.confidence_band(x), curve) / trials;
  }
  EXPECT_LT(std::sqrt(squares), 0.5);
  EXPECT_GT(held, 0.9);
}

TEST_F(RealSamples, AShortCycleIsNotTakenForNoise) {
  const VectorXd x = steps(365);
  for (const double period : {5, 7, 12, 30}) {
    for (const VectorXd& e : {noise(365, 0.3), VectorXd(0.3 * correlated_noise(365, 0.8))})
      EXPECT_LT(search(x, sine(x * (turn / period)) + e).bandwidth[0], period / 6) << period;
  }
}

TEST_F(RealSamples, ResultsScaleWithAnyUnits) {
  const VectorXd x = random.matrix<double>(80, 1, 0, 6);
  const VectorXd y = sine(x) + noise(80, 0.3);
  const auto upper = [&](double x_unit, double y_unit, nw::Band kind, bool has_neighbors) {
    const nw::KernelRegression fit(
        x_unit * x, y_unit * y, nw::Gaussian{has_neighbors ? 1 : 0.4 * x_unit}, nw::Degree{1},
        has_neighbors ? std::optional(nw::NearestNeighbors{8}) : std::nullopt);
    return VectorXd(fit.confidence_band(x_unit * x, 0.95, kind).upper / y_unit);
  };
  for (const double unit : {1e200, 1e-170}) {
    for (const nw::Band kind : {nw::Band::pointwise, nw::Band::bias_corrected}) {
      for (const bool has_neighbors : {false, true}) {
        const VectorXd wanted = upper(1, 1, kind, has_neighbors);
        EXPECT_TRUE(near(upper(1, unit, kind, has_neighbors), wanted, 1e-9)) << unit;
        EXPECT_TRUE(near(upper(unit, unit, kind, has_neighbors), wanted, 1e-9)) << unit;
      }
    }
    EXPECT_TRUE(near(search(unit * x, unit * y).bandwidth / unit, search(x, y).bandwidth, 1e-6));
  }
  EXPECT_REFUSED(nw::fit_gaussian_process(x, 1e200 * y, nw::Gaussian{}), "rescale it");
}

TEST_F(RealSamples, MergedTiesGiveTheSumsOfTheirRows) {
  VectorXd x = random.matrix<double>(300, 1, -1, 1);
  x.head(200).setZero();
  const VectorXd y = x + noise(300, 0.3);
  const VectorXd weights = random.matrix<double>(300, 1, 0.5, 2);
  const auto on = [&](const auto& responses, const VectorXd& w) {
    return nw::KernelRegression(x, responses, nw::Epanechnikov{}, nw::NearestNeighbors{20},
                                nw::SampleWeights{w});
  };
  // Row i of the hat matrix, with or without row i itself.
  const auto hat = [&](Index i, bool has_own) -> VectorXd {
    VectorXd gaps = (x.array() - x[i]).abs();
    VectorXd sorted = gaps;
    std::sort(sorted.begin(), sorted.end());
    const double h = std::max(sorted[has_own ? 19 : 20] * (1 + 1e-12), 1e-100);
    VectorXd shares = (1 - (gaps.array() / h).square()).max(0) * weights.array();
    if (!has_own) shares[i] = 0;
    return shares / shares.sum();
  };
  const VectorXd squares =
      VectorXd::NullaryExpr(300, [&](Index i) { return std::pow(y[i] - hat(i, false).dot(y), 2); });
  EXPECT_NEAR(on(y, weights).leave_one_out_error(), weights.dot(squares) / weights.sum(), 1e-12);
  const auto band = on(y, weights).confidence_band(x, 0.95, nw::Band::pointwise);
  for (Index i = 190; i < 300; ++i) {
    EXPECT_NEAR(band.fit(i, 0), hat(i, true).dot(y), 1e-10);
    if (hat(i, true).squaredNorm() > 0.15) continue;  // where the floor sets in
    EXPECT_NEAR(band.standard_error(i, 0), std::sqrt(hat(i, true).cwiseAbs2().dot(squares)), 1e-10);
  }
}

TEST_F(RealSamples, AProcessFindsTheNoiseAtAnyLevel) {
  const VectorXd x = VectorXd::LinSpaced(60, 0, 10);
  const VectorXd y = sine(x) + noise(60, 0.1);
  for (const double level : {0.0, 5.0, 20.0, 300.0, 101325.0, -1e12}) {
    const auto fit = nw::fit_gaussian_process(x, y.array() + level, nw::Matern52{});
    EXPECT_NEAR(std::sqrt(fit.process.options().noise_variance), 0.1, 0.02) << level;
    EXPECT_NEAR(fit.process.mean(column({1}))[0] - level, std::sin(1.0), 0.1) << level;
  }
}

TEST_F(RealSamples, AProcessTriesAllScalesOfAWrappedKernel) {
  const VectorXd x = VectorXd::LinSpaced(20, -2, 2);
  const VectorXd y = sine(3 * x).array() - 0.1 * (std::numbers::pi * steps(20).array()).cos();
  const auto likelihood = [&](const auto& kernel) {
    return nw::fit_gaussian_process(x, y, kernel).process.log_marginal_likelihood();
  };
  const double wanted = likelihood(nw::Gaussian{5});
  EXPECT_GT(wanted, -6.5);
  const auto identity = [](const auto& rows) { return rows; };
  EXPECT_NEAR(likelihood(nw::mapped(identity, nw::Gaussian{5})), wanted, 1e-4);
  EXPECT_NEAR(likelihood(2 * nw::Gaussian{500}), wanted, 1e-4);
}

TEST_F(RealSamples, AProcessThatCannotFitInMemoryIsRefusedAtOnce) {
  const VectorXd x = steps(2'000'000);
  EXPECT_REFUSED(nw::GaussianProcess(x, x, nw::Gaussian{}), "iterative");
  EXPECT_REFUSED(nw::GaussianProcess(x.head(9), x.head(9), nw::Gaussian{}).covariance(x),
                 "fewer queries");
  EXPECT_REFUSED(nw::fit_gaussian_process(x, x, nw::Gaussian{}), "iterative");
}

}  // namespace
}  // namespace tests
