// The posterior of a Gaussian process, and processes that fit themselves.
#include <Eigen/Cholesky>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/kernels/mapped.hpp>
#include <nadaraya/stats/fit_gaussian_process.hpp>

#include "tests/stats/cars.hpp"

namespace tests {
namespace {

TEST_F(Cars, APosteriorWithNoiseForEachRowEqualsThatOfScikitLearn) {
  const nw::NoiseVariances noise{10 * speed};
  const nw::GaussianProcess process(speed, distance, nw::Gaussian{8}, {.signal_variance = 2000},
                                    noise);
  const Matrix<double> at = column({6, 9});
  const Matrix<double> mean = column({9.631681346384, 18.597508684159});
  const Matrix<double> covariance{{10.80656571986, 6.792385424862},
                                  {6.792385424862, 9.074656625238}};
  EXPECT_TRUE(agrees(process.mean(at), mean));
  EXPECT_TRUE(agrees(process.covariance(at), covariance));
  EXPECT_NEAR(process.log_marginal_likelihood(), -214.420855268064, 1e-10);
  EXPECT_TRUE(near(
      nw::GaussianProcess(speed, distance, nw::Gaussian{8},
                          {.signal_variance = 2000, .iterative = nw::ConjugateGradients{}}, noise)
          .mean(at),
      mean, 1e-7));

  const Matrix<double> draws = process.draw(column({6, 9, 9}), 20000, 3);
  const Matrix<double> centred = draws.topRows(2).colwise() - mean.col(0);
  EXPECT_TRUE(near(centred * centred.transpose() / 20000, covariance, 0.03));
  EXPECT_TRUE(near(draws.row(1), draws.row(2)));
  EXPECT_TRUE(same(process.draw(column({6, 9, 9}), 2, 3), draws.leftCols(2)));
  EXPECT_REFUSED(nw::GaussianProcess(speed, distance, nw::Gaussian{}, nw::NoiseVariances{-speed}),
                 "row 0");
  EXPECT_REFUSED(nw::GaussianProcess(speed, distance, nw::Gaussian{}, nw::NoiseVariances{1, 2}),
                 "each of the 50");
}

TEST_F(Cars, TheTiledFactorEqualsThatOfEigenOnAnyThreads) {
  for (const Index rows : {1, 64, 65, 200}) {
    const Matrix<double> x = random.matrix<double>(rows, 2);
    const Matrix<double> y = random.matrix<double>(rows, 1);
    const Matrix<double> at = random.matrix<double>(70, 2);
    const auto prior = [](const Matrix<double>& a, const Matrix<double>& b) -> Eigen::MatrixXd {
      return nw::weights(a, b, nw::Gaussian{0.4}, nw::Unnormalized{});
    };
    const Eigen::LLT<Eigen::MatrixXd> factor(prior(x, x) +
                                             0.1 * Eigen::MatrixXd::Identity(rows, rows));
    const Eigen::MatrixXd across = factor.solve(prior(x, at));
    const Eigen::MatrixXd covariance = prior(at, at) - prior(at, x) * across;
    const nw::GaussianProcess process(x, y, nw::Gaussian{0.4}, {.noise_variance = 0.1});
    EXPECT_TRUE(near(process.mean(at), across.transpose() * y));
    EXPECT_TRUE(near(process.covariance(at), covariance));
    EXPECT_TRUE(near(process.standard_deviation(at), covariance.diagonal().cwiseSqrt()));
    const nw::Threads threads{2};
    EXPECT_TRUE(same(nw::GaussianProcess(x, y, nw::Gaussian{0.4}, {.noise_variance = 0.1}, threads)
                         .covariance(at, threads),
                     process.covariance(at)));
  }
}

TEST_F(Cars, TheLikelihoodsGradientEqualsItsDifferences) {
  const Matrix<double> x = random.matrix<double>(150, 2);
  const Eigen::VectorXd y = random.matrix<double>(150, 1);
  const Eigen::VectorXd known = random.matrix<double>(150, 1, 0, 0.2);
  const auto kernel = nw::RationalQuadratic{{0.5, 0.8}, 2} + 0.3 * nw::Periodic{0.7};
  const nw::NoiseVariances noise(known);
  const nw::detail::ProcessSample<double> sample("a test", x, y, {}, &noise);
  const nw::detail::FitHelpers helpers{};
  nw::detail::ExactLikelihood<double> likelihood(
      nw::detail::FittedKernel<double>::of<false>(kernel), sample, helpers);
  const Eigen::VectorXd at = likelihood.point(0.8, 0.1, nw::detail::parameters_of(kernel));
  const Eigen::VectorXd differences = Eigen::VectorXd::NullaryExpr(7, [&](Index i) {
    const Eigen::VectorXd step = 1e-5 * Eigen::VectorXd::Unit(7, i);
    return (likelihood.value(at + step).value() - likelihood.value(at - step).value()) / 2e-5;
  });
  ASSERT_TRUE(likelihood.value(at));
  EXPECT_TRUE(near(likelihood.gradient(), differences, 1e-6));
}

TEST_F(Cars, AFitReachesTheLikelihoodOfScikitLearnFromAnyUnits) {
  for (const double unit : {1.0, 1e-8, 1e8}) {
    const auto fit =
        nw::fit_gaussian_process(unit * speed, distance / unit, nw::Gaussian{}, nw::Threads{2});
    EXPECT_TRUE(fit.converged);
    EXPECT_NEAR(fit.process.log_marginal_likelihood() - 50 * std::log(unit), -213.466285, 1e-5);
    EXPECT_NEAR(fit.process.kernel().bandwidth[0] / unit, 27.8, 0.1);
    EXPECT_NEAR(fit.process.options().noise_variance * unit * unit, 233, 1);
  }
  // A user's kernel, whose parameters are borrowed and stay as they were.
  const std::array rate{0.01};
  const auto own = nw::fit_gaussian_process(
      speed, distance, nw::log_radial([](auto d2, auto p) { return -p[0] * p[0] * d2 / 2; }, rate));
  EXPECT_NEAR(own.process.log_marginal_likelihood(), -213.466285, 1e-5);
  EXPECT_NEAR(1 / std::abs(own.kernel_parameters[0]), 27.8, 0.1);
  EXPECT_EQ(rate[0], 0.01);
}

TEST_F(Cars, AFitWithNoNoiseInterpolatesAndOneWithNoSignalIsRefused) {
  const Eigen::VectorXd x = Eigen::VectorXd::LinSpaced(30, 0, 6);
  const auto fit = nw::fit_gaussian_process(x, x.array().sin(), nw::Gaussian{});
  EXPECT_NEAR(fit.process.mean(column({1}))[0], std::sin(1.0), 1e-5);
  EXPECT_REFUSED(nw::fit_gaussian_process(x, Eigen::VectorXd::Ones(30), nw::Gaussian{}),
                 "y is constant");
  EXPECT_NEAR(nw::fit_gaussian_process(x, x.array().sin(), nw::Gaussian{},
                                       {.iterative = nw::ConjugateGradients{}})
                  .process.mean(column({1}))[0],
              std::sin(1.0), 1e-5);
}

}  // namespace
}  // namespace tests
