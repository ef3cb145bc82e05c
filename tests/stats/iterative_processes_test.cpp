#include <nadaraya/core/threads.hpp>
#include <nadaraya/linear/approximations.hpp>
#include <nadaraya/stats/fit_gaussian_process.hpp>
#include <nadaraya/stats/process_gradients.hpp>

#include "tests/detail/backward/differences.hpp"

namespace tests {
namespace {

/// Rows that thin out towards one side, with a noisy wave on them.
struct Waves {
  Matrix<double> x, queries;
  Eigen::VectorXd y;

  Waves(Index rows, Index columns, double noise) {
    Random random(rows);
    x = random.matrix<double>(rows, columns, 0, 2).cwiseAbs2();
    queries = random.matrix<double>(150, columns, -0.2, 4.2);
    y = (2 * x.rowwise().sum()).array().sin() +
        std::sqrt(3 * noise) * random.matrix<double>(rows, 1).array();
  }
};

nw::GaussianProcessOptions iteratively(nw::GaussianProcessOptions options, Index rank = 40) {
  options.iterative = {.preconditioner_rank = rank};
  return options;
}

TEST(IterativeProcess, DoesAllThatAnExactOneDoes) {
  for (const auto& [columns, h, noise] :
       {std::tuple(1, 0.05, 0.01), {2, 0.4, 0.05}, {8, 3.0, 0.1}}) {
    SCOPED_TRACE(columns);
    const Waves data(600, columns, noise);
    const nw::GaussianProcessOptions options{
        .signal_variance = 2, .noise_variance = noise, .prior_mean = 0.1};
    const nw::GaussianProcess exact(data.x, data.y, nw::Gaussian{h}, options);
    const nw::GaussianProcess process(data.x, data.y, nw::Gaussian{h}, iteratively(options));
    EXPECT_TRUE(near(process.mean(data.queries), exact.mean(data.queries), 1e-6));
    const Eigen::VectorXd deviations = process.standard_deviation(data.queries);
    EXPECT_LT(
        (deviations.array() / exact.standard_deviation(data.queries).array() - 1).abs().maxCoeff(),
        0.05);

    const Matrix<double> few = data.queries.topRows(9);
    EXPECT_TRUE(near(process.standard_deviation(few), exact.standard_deviation(few), 1e-3));
    EXPECT_TRUE(near(process.covariance(few), exact.covariance(few), 1e-6));
    EXPECT_TRUE(near(process.draw(few, 2, 5), exact.draw(few, 2, 5), 1e-3));

    const nw::LikelihoodEstimate estimate = process.likelihood_estimate();
    EXPECT_NEAR(estimate.value, exact.log_marginal_likelihood(), 4 * estimate.standard_error);
    EXPECT_NEAR(estimate.value, exact.log_marginal_likelihood(), 0.002 * 600);
    EXPECT_EQ(exact.likelihood_estimate().standard_error, 0);
    if (columns != 2) continue;
    EXPECT_TRUE(same(process.standard_deviation(data.queries, nw::Threads{3}), deviations));
    EXPECT_EQ(process.log_marginal_likelihood(nw::Threads{3}), estimate.value);
    const auto sampled = nw::backward(process), wanted = nw::backward(exact);
    EXPECT_LT((sampled.x - wanted.x).norm() / sampled.x.norm(), 1.5 * sampled.relative_error);
    EXPECT_LT(sampled.relative_error, 0.6);
    EXPECT_TRUE(near(sampled.y, wanted.y, 1e-5));
    EXPECT_TRUE(std::isnan(process.standard_deviation(row({1, nan}))[0]));
    const Matrix<double> mixed{{1, nan}, {1, 1}};
    EXPECT_TRUE(std::isnan(process.covariance(mixed)(0, 1)));
    EXPECT_NEAR(process.covariance(mixed)(1, 1), exact.covariance(mixed)(1, 1), 1e-7);
  }
}

TEST(IterativeProcess, ServesASampleWithNextToNoNoise) {
  const Eigen::VectorXd x = Eigen::VectorXd::LinSpaced(400, -1, 1), y = (3 * x).array().sin();
  const nw::GaussianProcessOptions options{.noise_variance = 1e-10};
  const nw::GaussianProcess exact(x, y, nw::Gaussian{0.4}, options);
  const nw::GaussianProcess process(x, y, nw::Gaussian{0.4}, iteratively(options));
  for (const Index count : {64, 65}) {  // solved, and sampled
    const Eigen::VectorXd at = Eigen::VectorXd::LinSpaced(count, -1, 1);
    const Eigen::VectorXd ratios =
        process.standard_deviation(at).cwiseQuotient(exact.standard_deviation(at));
    EXPECT_LT((ratios.array() - 1).abs().maxCoeff(), 0.05) << count;
  }
  const auto fitted = nw::fit_gaussian_process(x, y, nw::Gaussian{}, iteratively({})).process;
  EXPECT_GT(fitted.log_marginal_likelihood(),
            nw::fit_gaussian_process(x, y, nw::Gaussian{}).process.log_marginal_likelihood() -
                0.002 * 400);
  EXPECT_REFUSED(nw::GaussianProcess(x, y, nw::Gaussian{},
                                     {.iterative = nw::ConjugateGradients{.tolerance = 1}}),
                 "between 0 and 1");
}

TEST(IterativeProcess, FitsItselfAndReportsItsProgress) {
  const Waves data(700, 2, 0.05);
  const nw::Gaussian kernel{{1, 1}};
  const double best =
      nw::fit_gaussian_process(data.x, data.y, kernel).process.log_marginal_likelihood();
  // The low rank is far too low, so the sketch alone would mislead.
  for (const Index rank : {5, 100}) {
    std::map<std::string, Index> reports;
    const nw::Progress progress{
        [&](std::string_view stage, Index, double) { ++reports[std::string(stage)]; }};
    const auto fit =
        nw::fit_gaussian_process(data.x, data.y, kernel, iteratively({}, rank), progress);
    nw::GaussianProcessOptions found = fit.process.options();
    found.iterative.reset();
    EXPECT_GT(
        nw::GaussianProcess(data.x, data.y, fit.process.kernel(), found).log_marginal_likelihood(),
        best - 0.002 * 700)
        << rank;
    EXPECT_TRUE(fit.converged);
    EXPECT_EQ(reports["likelihood"], fit.evaluations);
    EXPECT_GT(reports["solve"], 0);
  }
  nw::GaussianProcessOptions hasty = iteratively({}, 5);
  hasty.iterative = {.max_iterations = 1, .preconditioner_rank = 5};
  EXPECT_REFUSED(nw::fit_gaussian_process(data.x, data.y, kernel, hasty), "max_iterations");
  EXPECT_REFUSED(
      nw::GaussianProcess(data.x, data.y, kernel, nw::Progress([](const nw::BandwidthSearch&) {})),
      "a stage, a step and a value");
}

TEST(IterativeProcess, ItsCorrectionCannotLeadFarAlongAFlatDirection) {
  // The rows lie on whole days, so the likelihood is flat in any bandwidth far below a day.
  Waves data(900, 2, 0.05);
  data.x.col(0) = data.x.col(0).array().round();
  const nw::Gaussian kernel{{0.2, 0.3}};
  const nw::GaussianProcessOptions options = iteratively({}, 2);
  const nw::detail::ProcessSample<double> sample("test", data.x, data.y, options, nullptr);
  const nw::detail::FitHelpers helpers = nw::detail::helpers_among();
  nw::detail::SketchedLikelihood<double> likelihood(
      "test", options.iterative.value_or(nw::ConjugateGradients()),
      nw::detail::FittedKernel<double>::of<false>(kernel), sample, helpers);
  const Eigen::VectorXd anchor = likelihood.point(1, 0.05, nw::detail::parameters_of(kernel));
  likelihood.settle_at(anchor, /*corrects=*/false);
  const auto values = [&] {
    return Eigen::VectorXd::NullaryExpr(
               8,
               [&](Index i) {
                 return likelihood
                     .value(anchor + (i < 4 ? 1.0 : -1.0) * Eigen::VectorXd::Unit(4, i % 4) * 2)
                     .value_or(nan);
               })
        .eval();
  };
  const Eigen::VectorXd plain = values();
  likelihood.settle_at(anchor, /*corrects=*/true);
  EXPECT_GT((values() - plain).minCoeff(), 0);
}

TEST(ProcessGradients, EqualTheirDifferences) {
  Waves data(150, 3, 0.05);
  Matrix<double> y = data.y, h{{0.7, 1.2, 0.9}}, variances{{1.5, 0.1}};
  const auto check = [&](const auto& kernel_now) {
    const auto process = [&] {
      return nw::GaussianProcess(data.x, y, kernel_now(), {variances(0), variances(1)});
    };
    const auto loss = [&] { return process().log_marginal_likelihood(); };
    const auto of = nw::backward(process(), nw::Threads{2});
    EXPECT_TRUE(is_gradient(of.x, data.x, loss));
    EXPECT_TRUE(is_gradient(of.y, y, loss));
    EXPECT_TRUE(of.kernel.size() == 0 || is_gradient(of.kernel, h, loss));
    EXPECT_TRUE(is_gradient(row({of.signal_variance, of.noise_variance}), variances, loss));
    EXPECT_EQ(of.relative_error, 0);
  };
  check([&] { return nw::Gaussian{h}; });
  check([] { return nw::Features{nw::EluPlusOne{}}; });
}

TEST(ProcessGradients, AreRefusedForRowsThatAFitHasMerged) {
  const Waves data(60, 2, 0.05);
  const auto fit = [](const Matrix<double>& x, const Eigen::VectorXd& y) {
    return nw::fit_gaussian_process(x, y, nw::Gaussian{}).process;
  };
  EXPECT_EQ(nw::backward(fit(data.x, data.y)).x.rows(), 60);
  EXPECT_REFUSED(nw::backward(fit(data.x.replicate(2, 1), data.y.replicate(2, 1))), "copies");
}

TEST(FeatureProcess, EqualsThatOfTheSameDotProduct) {
  const Waves data(900, 2, 0.05);
  const nw::RandomFourierFeatures map({.dim = 2, .features = 30, .seed = 1}, 0.7);
  const nw::Features kernel{map};
  const nw::Polynomial dot{.degree = 1, .scale = 1};
  const Matrix<double> features = kernel.map_keys(data.x), at = kernel.map_keys(data.queries);
  const nw::GaussianProcessOptions options{.signal_variance = 2, .noise_variance = 0.05};
  const nw::GaussianProcess wanted(features, data.y, dot, options);
  for (const auto& own : {options, iteratively(options)}) {
    const nw::GaussianProcess process(data.x, data.y, kernel, own);
    EXPECT_TRUE(near(process.mean(data.queries), wanted.mean(at), 1e-9));
    EXPECT_TRUE(
        near(process.standard_deviation(data.queries), wanted.standard_deviation(at), 1e-9));
    EXPECT_TRUE(near(process.covariance(data.queries), wanted.covariance(at), 1e-9));
    EXPECT_NEAR(process.log_marginal_likelihood(), wanted.log_marginal_likelihood(), 1e-7);
  }
  EXPECT_NEAR(nw::fit_gaussian_process(data.x, data.y, kernel).process.log_marginal_likelihood(),
              nw::fit_gaussian_process(features, data.y, dot).process.log_marginal_likelihood(),
              0.05);
  // A factor of these rows would take terabytes.
  const Eigen::VectorXd many = Eigen::VectorXd::LinSpaced(500000, 0, 1);
  EXPECT_NEAR(nw::GaussianProcess(many, 3 * many, nw::Features{nw::IdentityFeatures{}}, options)
                  .mean(column({2}))[0],
              6, 1e-5);
}

}  // namespace
}  // namespace tests
