// Gradients that sum very many equal terms, which is where a plain sum in float drifts most.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/transformer/latent_attention.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

/// To 1e-5 of each number.
testing::AssertionResult has_digits(const Matrix<float>& got, const Matrix<double>& want) {
  if (got.rows() != want.rows() || got.cols() != want.cols()) return same(got, want);
  return near(wide(got).cwiseQuotient(want), Matrix<double>::Ones(want.rows(), want.cols()), 5e-6);
}

/// Two keys of equal weight with the values 0 and 1, whose scores each get -/+ g / 4.
class LongSums : public testing::Test {
 protected:
  static constexpr Index many = 1 << 20;
  static constexpr double total = 0.1 * many;

  const Matrix<float> ones = Matrix<float>::Ones(many, 1);
  const Matrix<float> tenths = 0.1F * ones;
  const Matrix<float> k = Matrix<float>::Zero(2, 1);
  const Matrix<float> v{{0}, {1}};
};

TEST_F(LongSums, OfABiasTheKeysAndTheValues) {
  const Matrix<float> bias = Matrix<float>::Zero(1, 2);
  const auto on = [&](int threads) {
    return nw::backward(tenths, ones, k, v, nw::Bias{bias}, nw::Wanted{.modifiers = true},
                        nw::Threads{threads});
  };
  const auto found = on(1);
  EXPECT_TRUE(has_digits(found.modifiers[0], row({-total / 4, total / 4})));
  EXPECT_TRUE(has_digits(found.keys, column({-total / 4, total / 4})));
  EXPECT_TRUE(has_digits(found.values, column({total / 2, total / 2})));
  const auto threaded = on(3);
  EXPECT_TRUE(same(threaded.modifiers[0], found.modifiers[0]));
  EXPECT_TRUE(same(threaded.keys, found.keys));
}

TEST_F(LongSums, OfABiasThatALargeBatchShares) {
  constexpr Index batch = 1 << 16;
  const Matrix<float> bias = Matrix<float>::Zero(2, 2);
  const Matrix<float> x = v.replicate(batch, 1);
  const Matrix<float> zeros = 0 * x;
  const auto found = nw::backward(tenths.topRows(2 * batch), nw::heads(zeros, 1, batch),
                                  nw::heads(zeros, 1, batch), nw::heads(x, 1, batch),
                                  nw::Bias{bias}, nw::Wanted{.modifiers = true});
  EXPECT_TRUE(has_digits(found.modifiers[0], row({-0.025, 0.025}).replicate(2, 1) * batch));
}

TEST_F(LongSums, OfADistanceItsBandwidthAndASink) {
  // Beside a sink of the same weight, each key has a third, and the output is 1 / 3.
  const auto found = nw::backward(tenths, ones, k, v, nw::Gaussian{1}, nw::Sinks{-0.5},
                                  nw::Wanted{.kernel = true, .sinks = true});
  EXPECT_TRUE(has_digits(found.keys, column({-total / 9, 2 * total / 9})));
  EXPECT_TRUE(has_digits(found.kernel, column({total / 9})));
  EXPECT_TRUE(has_digits(found.sinks, column({-total / 9})));
}

TEST_F(LongSums, OfAQueryOverManyKeys) {
  const auto on = [&](int threads) {
    return nw::backward(tenths.topRows(1), k.topRows(1), ones, ones, nw::Unnormalized{},
                        nw::Threads{threads});
  };
  EXPECT_TRUE(has_digits(on(1).queries, column({total})));
  EXPECT_TRUE(same(on(3).queries, on(1).queries));
}

TEST_F(LongSums, InLinearTime) {
  const nw::Features kernel{nw::EluPlusOne{}};
  const auto found = nw::backward(tenths, ones, k, v, kernel);
  EXPECT_TRUE(has_digits(found.keys, column({-total / 4, total / 4})));
  EXPECT_TRUE(has_digits(found.values, column({total / 2, total / 2})));
  EXPECT_TRUE(has_digits(
      nw::backward(ones.topRows(1), k.topRows(1), ones, tenths, kernel, nw::Unnormalized{}).queries,
      column({2 * total})));
}

TEST_F(LongSums, OfAProjectionAndANorm) {
  for (const Index width : {1, 2, 9}) {
    const nw::Projection<float> projection(Matrix<float>::Ones(width, width),
                                           Eigen::VectorXd::Zero(width));
    const auto found = projection.backward(tenths.replicate(1, width), ones.replicate(1, width));
    EXPECT_TRUE(has_digits(found.weight, Matrix<double>::Constant(width, width, total)));
    EXPECT_TRUE(has_digits(found.bias, Matrix<double>::Constant(width, 1, total)));
  }
  Matrix<float> g = tenths;
  EXPECT_TRUE(has_digits(nw::RmsNorm({1.0}, 0).backward(g, ones), column({total})));
}

}  // namespace
}  // namespace tests
