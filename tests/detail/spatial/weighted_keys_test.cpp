// A bias or a bandwidth for each key, and the backward pass, on the routes that skip and sum fast.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/explain.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/tolerance.hpp>

#include "tests/detail/backward/differences.hpp"

namespace tests {
namespace {

/// A modifier that changes nothing, and keeps a call on all tiles.
const auto on_all_tiles = nw::modify([](auto score, auto) { return score; });

/// Enough points to be sorted, with an outlier on each side, and log weights of a given range.
struct Cloud {
  Matrix<double> q, k, v, g, logs;

  Cloud(Random& random, Index columns, double range, Index queries = 1100, Index keys = 3000)
      : q(random.matrix<double>(queries, columns)),
        k(random.matrix<double>(keys, columns).array().cube()),
        v(random.matrix<double>(keys, 2)),
        g(random.matrix<double>(queries, 2)),
        logs(range * (random.one_in(2) ? random.matrix<double>(1, keys) : k.col(0).transpose())) {
    q(3, 0) = 2;
    k(5, 0) = -2;
    logs(7) = -inf;
  }
};

TEST(KeyBias, KeepsTheFastRoutesAtAnyRange) {
  for (Index seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Cloud x(random, 1 + seed % 3, std::array{1.0, 200.0, 5000.0, 1e6}.begin()[seed / 3]);
    const nw::Bias bias{x.logs};
    const nw::Gaussian kernel{random.one_in(2) ? 0.02 : 0.3};
    const auto wanted = nw::partial(x.q, x.k, x.v, kernel, bias, on_all_tiles);
    const auto found = nw::partial(x.q, x.k, x.v, kernel, bias, nw::Threads{2});
    EXPECT_TRUE(near(found.out, wanted.out));
    EXPECT_TRUE(near(found.log_weight, wanted.log_weight));
    EXPECT_TRUE(near(nw::smooth(x.q.topRows(40), x.k, x.v, kernel, bias), wanted.out.topRows(40)));
    const auto summed = nw::partial(x.q, x.k, x.v, kernel, bias, nw::Tolerance{1e-5});
    EXPECT_TRUE(near(summed.out, wanted.out, 2e-5));
    EXPECT_LT((summed.log_weight - wanted.log_weight).cwiseAbs().maxCoeff(), 1e-5);
    EXPECT_EQ(nw::explain(x.q, x.k, x.v, kernel, bias).route,
              "tiles in reach, after sorting the points in space");
    if (seed >= 3) continue;
    EXPECT_EQ(nw::explain(x.q, x.k, x.v, kernel, bias, nw::Tolerance{1e-5}).route,
              "fast summation");
    const Matrix<float> q = x.q.cast<float>(), k = x.k.cast<float>(), v = x.v.cast<float>();
    EXPECT_TRUE(near(nw::attention(q, k, v, nw::Epanechnikov{0.3}, bias, nw::Tolerance{1e-5}),
                     nw::attention(q, k, v, nw::Epanechnikov{0.3}, bias, on_all_tiles), 4e-5));
  }
}

TEST(KeyBias, FollowsItsHeadAndPassesOnNan) {
  Random random;
  const Cloud x(random, 2, 1);
  Matrix<double> logs = 50 * random.matrix<double>(1, 2 * 3000);
  const auto smooth = [&](const auto&... options) {
    return nw::smooth(nw::heads(x.q, 2), x.k.col(0), x.v, nw::Gaussian{0.02},
                      nw::Bias{nw::heads(logs, 2)}, options...);
  };
  EXPECT_TRUE(near(smooth(), smooth(on_all_tiles)));
  EXPECT_TRUE(near(smooth(nw::Tolerance{1e-6}), smooth(on_all_tiles), 2e-6));
  logs(3005) = nan;
  const Matrix<double> out = smooth(nw::Tolerance{1e-6});
  EXPECT_TRUE(out.leftCols(2).allFinite());
  EXPECT_TRUE(out.rightCols(2).array().isNaN().all());
}

template <class T>
testing::AssertionResult are_near(const nw::Gradients<T>& found,
                                  const nw::Gradients<double>& wanted, double allowed) {
  const std::array<std::pair<Matrix<double>, Matrix<double>>, 5> parts{
      {{wide(found.queries), wanted.queries},
       {wide(found.keys), wanted.keys},
       {wide(found.values), wanted.values},
       {wide(found.kernel), wanted.kernel},
       {found.modifiers.empty() ? Matrix<double>() : wide(found.modifiers[0]),
        found.modifiers.empty() ? Matrix<double>() : wanted.modifiers[0]}}};
  for (int number = 0; const auto& [own, other] : parts) {
    if (auto result = near(own, other, allowed); !result) return result << " in part " << number;
    ++number;
  }
  return testing::AssertionSuccess();
}

TEST(DistanceGradients, InSpatialOrderEqualThoseOfAllTiles) {
  for (Index seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Index columns = 1 + seed % 3;
    const Cloud x(random, columns, 30, seed == 9 ? 50 : 1100);
    const auto widths = [&](Index count) { return random.matrix<double>(count, 1, 0.03, 0.1); };
    const std::array<nw::Bandwidth, 4> all{nw::Bandwidth(0.05), nw::Bandwidth(widths(columns)),
                                           nw::per_query(widths(x.q.rows())),
                                           nw::per_key(widths(3000))};
    const nw::Gaussian kernel{all.begin()[seed % 4]};
    const auto bias = seed % 2 == 0 ? std::optional(nw::Bias{x.logs / 10}) : std::nullopt;
    const auto plain = random.maybe(nw::Unnormalized{});
    const auto gradients = [&](const auto&... options) {
      return nw::backward(x.g, x.q, x.k, x.v, kernel, bias, plain,
                          nw::Wanted{.kernel = true, .modifiers = true}, options...);
    };
    const auto found = gradients();
    EXPECT_TRUE(are_near(found, gradients(on_all_tiles), 1e-9));
    EXPECT_TRUE(are_near(gradients(nw::Threads{3}), found, 0));
  }
}

TEST(DistanceGradients, OfWideRowsLoseNoDigitsToAnOffset) {
  Random random;
  // Two clusters far apart, each with pairs that nearly coincide.
  Matrix<float> q = random.matrix(90, 40), k = random.matrix(300, 40);
  k.topRows(90) = q + 0.01F * random.matrix(90, 40);
  for (Index i = 0; i < 300; ++i) {
    k.row(i).array() += i % 2 == 0 ? 1000 : -3000;
    if (i < 90) q.row(i).array() += i % 2 == 0 ? 1000 : -3000;
  }
  const Matrix<float> v = random.matrix(300, 3), g = random.matrix(90, 3);
  for (const nw::Bandwidth& h : {nw::Bandwidth(2), nw::Bandwidth(random.matrix(40, 1, 1, 3)),
                                 nw::per_query(random.matrix(90, 1, 1, 3))}) {
    const auto found = nw::backward(g, q, k, v, nw::Gaussian{h});
    Matrix<double> wide_q = wide(q), wide_k = wide(k);
    const auto wanted = nw::backward(wide(g), wide_q, wide_k, wide(v), nw::Gaussian{h});
    EXPECT_TRUE(are_near(found, wanted, 2e-6));
    const auto loss = [&] {
      return nw::reference::smooth(wide_q, wide_k, wide(v), nw::Gaussian{h})
          .cwiseProduct(wide(g))
          .sum();
    };
    EXPECT_TRUE(is_gradient(wanted.queries, wide_q, loss));
    EXPECT_TRUE(is_gradient(wanted.keys, wide_k, loss));
  }
}

/// The promise of docs/large-samples.md, in plain loops. `fall(r2)` is minus the slope of the log
/// weight.
template <class K>
void expect_within_the_promise(const Cloud& x, const K& kernel, double h,
                               const std::function<double(double)>& fall) {
  const nw::Bias bias{x.logs};
  const nw::Wanted wanted{.kernel = true, .modifiers = true};
  const auto exact = nw::backward(x.g, x.q, x.k, x.v, kernel, bias, wanted);
  const Matrix<double> p = nw::weights(x.q, x.k, kernel, bias);
  const Eigen::VectorXd sizes = 2 * x.g.cwiseAbs().rowwise().sum() * x.v.cwiseAbs().maxCoeff();
  Matrix<double> sloped = p;
  for (Index i = 0; i < p.size(); ++i) {
    const double r = (x.q.row(i / p.cols()) - x.k.row(i % p.cols())).norm() / h;
    sloped.data()[i] *= sizes[i / p.cols()] * 2 * fall(r * r) * std::max(1.0, r) / h;
  }
  const auto worst = [](const Matrix<double>& gaps, const Eigen::VectorXd& sums) {
    return (gaps.cwiseAbs().rowwise().maxCoeff().array() / (sums.array() + 1e-200)).maxCoeff();
  };
  for (const double e : {1e-2, 1e-4, 1e-6, 1e-9}) {
    SCOPED_TRACE(e);
    const auto found = nw::backward(x.g, x.q, x.k, x.v, kernel, bias, wanted, nw::Tolerance{e});
    EXPECT_FALSE(same(found.keys, exact.keys));
    EXPECT_LT(worst(found.queries - exact.queries, sloped.rowwise().sum()), 4 * e);
    EXPECT_LT(worst(found.keys - exact.keys, sloped.colwise().sum()), 4 * e);
    EXPECT_LT(worst(found.values - exact.values, p.transpose() * x.g.cwiseAbs().rowwise().sum()),
              4 * e);
    EXPECT_LT(worst((found.modifiers[0] - exact.modifiers[0]).transpose(), p.transpose() * sizes),
              4 * e);
    EXPECT_NEAR(found.kernel[0], exact.kernel[0], 4 * e * sloped.sum());
  }
}

TEST(DistanceGradients, WithAToleranceKeepTheirPromise) {
  Random random;
  expect_within_the_promise(Cloud(random, 2, 3, 600, 1000), nw::Gaussian{0.2}, 0.2,
                            [](double) { return 0.5; });
  expect_within_the_promise(Cloud(random, 1, 3, 600, 1000), nw::Matern32{0.1}, 0.1,
                            [](double r2) { return 1.5 / (1 + std::sqrt(3 * r2)); });
}

TEST(DistanceGradients, WithAToleranceAreNotSpoiltByAFarQueryInFloat) {
  Random random;
  Matrix<float> q = random.matrix(1500, 2);
  const Matrix<float> k = random.matrix(1500, 2), v = random.matrix(1500, 1),
                      g = Matrix<float>::Ones(1500, 1);
  for (const float distance : {3.0F, 100.0F, 2000.0F}) {
    q(0, 0) = distance;
    const auto slope = [&](const auto&... options) {
      return nw::backward(g, q, k, v, nw::Gaussian{0.05}, nw::Wanted{.kernel = true}, options...)
          .kernel[0];
    };
    EXPECT_NEAR(slope(nw::Tolerance{1e-6}) / slope(), 1, 1e-3) << distance;
  }
}

TEST(DistanceGradients, WithAToleranceServeTheOtherOptions) {
  Random random;
  Cloud x(random, 1, 3, 1000, 1000);
  x.g.row(9).setZero();
  const auto check = [&](const auto& gradient, const auto&... options) {
    EXPECT_TRUE(are_near(nw::backward(gradient, x.k, x.k, x.v, options..., nw::Tolerance{1e-10}),
                         nw::backward(gradient, x.k, x.k, x.v, options...), 1e-6));
  };
  check(x.g, nw::Gaussian{0.3}, nw::LeaveOneOut{});
  check(x.g, nw::Gaussian{0.3}, nw::Unnormalized{});
  check(x.g, nw::Gaussian{0.3}, nw::Sinks{3});
  check(nw::Partial<double>{x.g, x.q}, nw::Gaussian{0.3});
  check(x.g, nw::Laplacian{0.3});
  check(x.g, nw::Epanechnikov{0.3});
  x.v(4, 1) = nan;
  check(x.g, nw::Gaussian{0.3});
}

TEST(PerKey, EqualsTheReferenceOnEveryRoute) {
  Random random;
  const Cloud x(random, 2, 1);
  Matrix<double> widths = random.matrix<double>(3000, 1, -5, -2).array().exp();
  widths(5) = 3;
  const auto check = [&](const auto& kernel) {
    const Matrix<double> wanted = nw::reference::attention(x.q.topRows(40), x.k, x.v, kernel);
    EXPECT_TRUE(near(nw::attention(x.q, x.k, x.v, kernel, nw::Tolerance{0.1}).topRows(40), wanted));
    EXPECT_TRUE(near(nw::attention(x.q.topRows(40), x.k, x.v, kernel), wanted));
    EXPECT_TRUE(near(nw::attention(x.q.topRows(2), x.k, x.v, kernel), wanted.topRows(2)));
  };
  check(nw::Gaussian{nw::per_key(widths)});
  check(nw::Epanechnikov{nw::per_key(widths)});
  const auto both = nw::heads(x.k.topRows(20), 1, 2);
  Matrix<double> few = widths.topRows(20) * 30;
  EXPECT_TRUE(matches_reference(both, both, both, nw::Gaussian{nw::per_key(few)}));
  EXPECT_TRUE(matches_reference(both, both, both, nw::Gaussian{nw::per_key(few.topRows(10))}));
  EXPECT_TRUE(agrees(nw::weights(column({0}), column({1, 2}), nw::Gaussian{nw::per_key({1, 2})}),
                     row({0.5, 0.5})));
  const Matrix<double> g = x.g.topRows(20);
  const auto loss = [&] {
    return nw::smooth(both, both, both, nw::Gaussian{nw::per_key(few)}).cwiseProduct(g).sum();
  };
  EXPECT_TRUE(is_gradient(
      nw::backward(g, both, both, both, nw::Gaussian{nw::per_key(few)}, nw::Wanted{.kernel = true})
          .kernel,
      few, loss));
  EXPECT_REFUSED(nw::smooth(x.q, x.k, x.v, nw::Gaussian{nw::per_key(few)}), "3000 keys");
}

TEST(PerKey, EachKernelOfADensityIntegratesToOne) {
  Random random;
  const Matrix<double> x = random.matrix<double>(700, 1, 0, 3),
                       at = random.matrix<double>(40, 1, 0, 3);
  const Matrix<double> widths = random.matrix<double>(700, 1, -5, 0).array().exp();
  Matrix<double> weights = random.matrix<double>(700, 1, 0, 1);
  weights(3) = 0;
  const auto mixture = [&](const auto& term) {
    return Matrix<double>::NullaryExpr(40, 1,
                                       [&](Index i, Index) {
                                         double sum = 0;
                                         for (Index j = 0; j < 700; ++j)
                                           sum += weights(j) * term(at(i), x(j), widths(j));
                                         return sum / weights.sum();
                                       })
        .eval();
  };
  const auto normal = [](double q, double mean, double h) {
    return std::exp(-0.5 * std::pow((q - mean) / h, 2)) / h / std::sqrt(2 * std::numbers::pi);
  };
  const nw::Gaussian kernel{nw::per_key(widths)};
  const nw::KernelDensity density(x, kernel, nw::SampleWeights{weights});
  EXPECT_TRUE(agrees(density.density(at), mixture(normal)));
  Matrix<double> unknown = widths;
  unknown(3) = nan;
  EXPECT_TRUE(
      agrees(nw::KernelDensity(x, nw::Gaussian{nw::per_key(unknown)}, nw::SampleWeights{weights})
                 .density(at),
             mixture(normal)));
  EXPECT_REFUSED(nw::KernelDensity(x, nw::Gaussian{nw::per_key(unknown)}), "bandwidth");
  EXPECT_TRUE(agrees(density.cdf(at), mixture([](double q, double mean, double h) {
                       return std::erfc((mean - q) / h / std::sqrt(2)) / 2;
                     })));
  EXPECT_TRUE(agrees(
      nw::KernelDensity(x, kernel, nw::SampleWeights{weights}, nw::Bounds{.lower = 0}).density(at),
      mixture([&](double q, double mean, double h) {
        return normal(q, mean, h) + normal(-q, mean, h);
      })));
  const nw::KernelDensity pair(Matrix<double>{{0, 0}, {100, 0}}, nw::Uniform{nw::per_key({1, 4})});
  EXPECT_TRUE(agrees(pair.density(Matrix<double>{{0.5, 0}, {103, 0}}),
                     column({0.5, 0.5 / 16}) / std::numbers::pi));
  const Matrix<double> draws = pair.draw(2000, 1);
  EXPECT_NEAR((draws.col(0).array() > 50).select(0, draws.col(1)).maxCoeff(), 1, 0.05);
  EXPECT_NEAR(draws.col(1).maxCoeff(), 4, 0.2);
  EXPECT_REFUSED(nw::KernelDensity(at, kernel), "40 keys");
}

}  // namespace
}  // namespace tests
