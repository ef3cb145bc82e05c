// Dropout and sinks on shards of the keys.
#include <nadaraya/backward.hpp>
#include <nadaraya/transformer/multi_head_gradients.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class Shards : public testing::Test {
 protected:
  /// Of 8 equal keys with one value.
  static nw::Partial<float> part(float value, const nw::Dropout& dropout,
                                 const std::optional<nw::Sinks>& sinks = {}) {
    const Matrix<float> zeros = Matrix<float>::Zero(4000, 1);
    const Matrix<float> values = Matrix<float>::Constant(8, 1, value);
    return nw::partial(zeros, zeros.topRows(8), values, nw::ScaledDot{}, dropout, sinks);
  }
  static double rms(const nw::Partial<float>& merged) {
    return std::sqrt(wide(merged.out).array().square().mean());
  }
};

TEST_F(Shards, OneMaskTwiceIsRefused) {
  const nw::Dropout dropout{.rate = 0.5, .seed = 1};
  const auto a = part(1, dropout);
  auto b = part(-1, dropout);
  EXPECT_REFUSED(nw::merge(a, b), "first_key");
  EXPECT_REFUSED(nw::backward(a, a, b), "first_key");
  const auto other = part(1, {.rate = 0.5, .seed = 2});
  EXPECT_REFUSED(nw::merge(nw::merge(other, a), b), "first_key");
  EXPECT_REFUSED(nw::merge(b, nw::merge(a, other)), "first_key");
  EXPECT_TRUE(nw::merge(part(1, {}), part(-1, {})).out.isZero());

  // A part that is written again has the origin of its last call.
  const Matrix<float> zeros = Matrix<float>::Zero(4000, 1);
  nw::partial_into(b, zeros, zeros.topRows(8), zeros.topRows(8), nw::ScaledDot{});
  EXPECT_TRUE(near(nw::merge(a, b).out, a.out / 2));
}

TEST_F(Shards, AFirstKeyOrASeedOfItsOwnGivesAnIndependentMask) {
  const auto first = part(1, {.rate = 0.5, .seed = 1});
  EXPECT_NEAR(rms(nw::merge(first, part(-1, {.rate = 0.5, .seed = 2}))), 0.25, 0.01);
  EXPECT_NEAR(rms(nw::merge(first, part(-1, {.rate = 0.5, .seed = 1, .first_key = 8}))), 0.25,
              0.01);
  EXPECT_REFUSED(part(1, {.rate = 0.5, .first_key = -1}), "first_key of Dropout");
}

TEST_F(Shards, SinksInBothPartsAreRefused) {
  const auto with = part(1, {}, nw::Sinks{std::log(16.0)});
  EXPECT_REFUSED(nw::merge(with, nw::merge(part(1, {}), with)), "Sinks");
  const auto [out, log_weight] = nw::merge(with, part(1, {}, nw::Sinks{-inf}));
  EXPECT_TRUE(near(out.topRows(1), column({0.5})));
  EXPECT_TRUE(near(log_weight.topRows(1), column({std::log(32.0)})));
}

TEST_F(Shards, WithTheirFirstKeysTheyEqualTheWholeCall) {
  Random random;
  const Matrix<float> q = random.matrix(50, 2 * 4);
  const Matrix<float> k = random.matrix(90, 4);
  const Matrix<float> v = random.matrix(90, 3);
  const nw::Partial<float> of_merged{random.matrix(50, 2 * 3), random.matrix(50, 2)};
  for (const auto causal : {std::optional<nw::Causal>(), std::optional(nw::Causal{})}) {
    const auto on = [&](nw::Span keys, const auto& call) {
      return call(nw::heads(q, 2), k.middleRows(keys.begin, keys.size()),
                  v.middleRows(keys.begin, keys.size()), nw::ScaledDot{}, causal,
                  nw::QueryOffset{90 - 50 - keys.begin},
                  nw::Dropout{.rate = 0.3, .seed = 5, .first_key = keys.begin});
    };
    const auto forward = [](const auto&... all) { return nw::partial(all...); };
    const auto gradients = [&](nw::Span keys, const nw::Partial<float>& of) {
      return on(keys, [&](const auto&... all) { return nw::backward(of, all...); });
    };
    const auto a = on({0, 57}, forward);
    const auto b = on({57, 90}, forward);
    EXPECT_TRUE(near(nw::merge(a, b).out,
                     nw::reference::attention(nw::heads(q, 2), k, v, causal, nw::Dropout{0.3, 5})));
    const auto [of_a, of_b] = nw::backward(of_merged, a, b);
    const auto left = gradients({0, 57}, of_a);
    const auto right = gradients({57, 90}, of_b);
    const auto whole = gradients({0, 90}, of_merged);
    EXPECT_TRUE(near(left.queries + right.queries, whole.queries));
    EXPECT_TRUE(near(left.keys, whole.keys.topRows(57)));
    EXPECT_TRUE(near(right.keys, whole.keys.bottomRows(33)));
    EXPECT_TRUE(near(left.values, whole.values.topRows(57)));
    EXPECT_TRUE(near(right.values, whole.values.bottomRows(33)));
  }
}

TEST_F(Shards, MergedAttentionDropsTheEncodersKeysByAMaskOfTheirOwn) {
  const Matrix<float> zero = Matrix<float>::Zero(1, 1);
  const Matrix<float> one = Matrix<float>::Ones(1, 1);
  const nw::MultiHeadAttention<float> layer(
      {.heads = 1, .query = zero, .key = zero, .value = one, .output = one});
  const Matrix<float> x = Matrix<float>::Ones(500 * 8, 1);
  const Matrix<float> encoded = -x;
  EXPECT_NEAR(
      rms({layer.merged(nw::heads(x, 1, 500), nw::heads(encoded, 1, 500), nw::Dropout{.rate = 0.5}),
           {}}),
      0.25, 0.01);
}

}  // namespace
}  // namespace tests
