#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class Modifiers : public testing::Test {
 protected:
  Random random;
  const Matrix<float> x = random.matrix(2 * 50, 6 * 8, -2, 2);
  const Matrix<float> y = random.matrix(2 * 300, 2 * 8, -2, 2);
  const nw::Heads<const float> q = nw::heads(x, 6, 2);
  const nw::Heads<const float> k = nw::heads(y, 2, 2);
};

TEST_F(Modifiers, EachEqualsTheReference) {
  EXPECT_TRUE(matches_reference(q, k, k, nw::Softcap{1.5}));
  EXPECT_TRUE(matches_reference(q, k, k, nw::Alibi{}, nw::QueryOffset{7, 100}));
  EXPECT_TRUE(
      matches_reference(q, k, k, nw::Bias{Eigen::MatrixXd(random.matrix<double>(50, 300))}));
  EXPECT_TRUE(matches_reference(
      q, k, k, nw::Bias{nw::heads(random.matrix<Eigen::half>(2 * 50, 6 * 300), 6, 2)}));
  for (const bool both_ways : {false, true})
    EXPECT_TRUE(matches_reference(
        q, k, k,
        nw::RelativeBias(random.matrix(32, 6), {.max_distance = 20, .bidirectional = both_ways})));
}

TEST_F(Modifiers, TheyActInTheOrderGiven) {
  const Matrix<double> three = column({3});
  const Matrix<double> one = column({1});
  EXPECT_TRUE(near(nw::log_weights(three, one, nw::ScaledDot{}, nw::Softcap{2}, nw::Bias{one}),
                   column({2 * std::tanh(1.5) + 1})));
  EXPECT_TRUE(near(nw::log_weights(three, one, nw::ScaledDot{}, nw::Bias{one}, nw::Softcap{2}),
                   column({2 * std::tanh(2.0)})));
}

TEST_F(Modifiers, TheyActOnTheLogOfAPlainWeight) {
  const auto doubled = nw::modify([](auto s, auto) { return 2 * s; });
  const auto squared = nw::radial([](auto d2) { return nw::pow(nw::max(0, 1 - d2 / 25), 2); });
  EXPECT_TRUE(near(nw::smooth(q, k, k, nw::Epanechnikov{5}, doubled),
                   nw::reference::smooth(q, k, k, squared)));
}

TEST_F(Modifiers, ALambdaGetsHeadsPositionsAndParameters) {
  const std::vector<double> slopes{0.1, 0.2, 0.3, 0.01, 0.02, 0};
  const auto mine = nw::modify(
      [](auto s, auto at, auto p) {
        return s - p[static_cast<std::size_t>(at.head)] * nw::abs(at.query - at.key);
      },
      slopes);
  EXPECT_TRUE(
      near(nw::attention(q, k, k, mine), nw::reference::attention(q, k, k, nw::Alibi{slopes})));
  const auto hiding =
      nw::modify([](auto s, auto at) { return nw::where(at.key <= at.query + at.batch, s, -inf); });
  EXPECT_TRUE(near(nw::attention(q, k, k, hiding),
                   nw::reference::attention(q, k, k, nw::Causal{}, nw::QueryOffset{250, 251})));
}

TEST_F(Modifiers, AConditionMayMixLanesAndPlainTruths) {
  const auto mixed = nw::modify([](auto s, auto at) {
    return nw::where((at.head == 0 && s > 0) || at.batch == 1, 2 * s, s);
  });
  EXPECT_TRUE(matches_reference(q, k, k, mixed));
}

TEST_F(Modifiers, DistancesAreExactWherePositionsAreNot) {
  constexpr Index keys = (Index{1} << 25) + 3;
  const float zero = 0;
  const nw::Heads<const float> zeros(&zero, {1, 1, keys, 1}, {});
  const auto part = nw::partial(Matrix<float>::Zero(1, 1), zeros, zeros, nw::ScaledDot{},
                                nw::Window{.before = 2}, nw::Alibi{{1.0}});
  EXPECT_TRUE(near(part.log_weight, column({std::log(1 + std::exp(-1.0) + std::exp(-2.0))})));
}

TEST_F(Modifiers, RelativeBucketsAreThoseOfT5) {
  const nw::RelativeBias encoder(Matrix<float>::Zero(32, 1));
  const std::array<std::array<Index, 2>, 9> buckets{
      {{0, 0}, {-7, 7}, {7, 23}, {-8, 8}, {-15, 9}, {-16, 10}, {-64, 14}, {-500, 15}, {500, 31}}};
  for (const auto& [gap, bucket] : buckets) EXPECT_EQ(encoder.bucket(gap), bucket) << gap;
  EXPECT_EQ(nw::RelativeBias(Matrix<float>::Zero(32, 1), {.bidirectional = false}).bucket(5), 0);
}

}  // namespace
}  // namespace tests
