// What is not finite reaches no gradient across a mask, on the tiles and in linear time.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class HiddenInBackward : public testing::Test {
 protected:
  using Data = std::array<Matrix<float>, 4>;  // the output's gradient, the queries, keys and values
  using Pass = std::function<nw::Gradients<float>(const Data&)>;

  static Pass pass_with(const auto&... options) {
    return [=](const Data& d) { return nw::backward(d[0], d[1], d[2], d[3], options...); };
  }

  /// Spoils token 100 of each input in turn. Only the queries that are it or see it may notice,
  /// and only the keys that those see. `shown` is queries x keys.
  void check(const Pass& pass, const Matrix<bool>& shown) {
    const nw::Gradients<float> clean = pass(data);
    for (std::size_t input = 0; input < 4; ++input) {
      Eigen::VectorX<bool> touched = shown.col(100);
      if (input < 2) touched = Eigen::VectorX<bool>::Unit(300, 100);
      for (const double number : {nan, inf, -inf, 3e38}) {
        SCOPED_TRACE(testing::Message() << "input " << input << " holds " << number);
        Data spoilt = data;
        spoilt[input](100, 1) = static_cast<float>(number);
        const nw::Gradients<float> found = pass(spoilt);
        for (Index i = 0; i < 300; ++i) {
          if (!touched[i]) {
            ASSERT_TRUE(near(found.queries.row(i), clean.queries.row(i), 1e-4)) << i;
          }
          if ((touched.array() && shown.col(i).array()).any()) {
            if (input == 0 && std::isnan(number)) {
              ASSERT_TRUE(std::isnan(found.values(i, 1))) << i;
            }
            continue;
          }
          ASSERT_TRUE(near(found.keys.row(i), clean.keys.row(i), 1e-4)) << i;
          ASSERT_TRUE(near(found.values.row(i), clean.values.row(i), 1e-4)) << i;
        }
      }
    }
  }

  static Matrix<bool> band(Index before) {
    return Matrix<bool>::NullaryExpr(300, 300,
                                     [=](Index i, Index j) { return j <= i && i - j <= before; });
  }

  Random random;
  Data data{random.matrix(300, 3), random.matrix(300, 2), random.matrix(300, 2),
            random.matrix(300, 3)};
  const std::optional<nw::Window> window = nw::Window{.before = 9};
  const std::optional<nw::Window> no_window = {};
};

TEST_F(HiddenInBackward, OnTheTiles) {
  check(pass_with(nw::Causal{}, no_window), band(300));
  check(pass_with(nw::Causal{}, window), band(9));
  check(pass_with(nw::Causal{}, window, nw::Unnormalized{}), band(9));
  const Matrix<bool> sparse = random.matrix(300, 300).array() > 0.9F;
  check(pass_with(sparse), sparse);
  const Matrix<float> bias = sparse.cast<float>().array().log();
  check(pass_with(nw::Bias{bias}, nw::Softcap{5}), sparse);
  check(pass_with(nw::Epanechnikov{4}, nw::Causal{}, window), band(9));
}

TEST_F(HiddenInBackward, WithFeatures) {
  for (const auto& tiles : {no_window, window})
    check(pass_with(nw::Features{nw::EluPlusOne{}}, nw::Causal{}, tiles), band(tiles ? 9 : 300));
}

TEST_F(HiddenInBackward, AKeyOutOfReachHidesItsValue) {
  data[2].row(100).setConstant(50);
  const Pass pass = pass_with(nw::Epanechnikov{4}, nw::Causal{}, no_window);
  const nw::Gradients<float> clean = pass(data);
  data[3](100, 0) = static_cast<float>(nan);
  EXPECT_TRUE(same(pass(data).queries, clean.queries));
  EXPECT_TRUE(same(pass(data).keys, clean.keys));
}

TEST_F(HiddenInBackward, PaddingThatTheLossIgnoresAddsNothing) {
  data[0].bottomRows(70).setZero();
  Data padded = data;
  for (std::size_t input = 1; input < 4; ++input)
    padded[input].bottomRows(70).setConstant(static_cast<float>(nan));
  const nw::Features elu{nw::EluPlusOne{}};
  for (const Pass& pass : {pass_with(nw::Causal{}, no_window), pass_with(elu, nw::Causal{}, window),
                           pass_with(elu, nw::Causal{}, no_window)}) {
    EXPECT_TRUE(near(pass(padded).queries, pass(data).queries));
    EXPECT_TRUE(near(pass(padded).keys, pass(data).keys));
    EXPECT_TRUE(near(pass(padded).values, pass(data).values));
  }
  const auto part = nw::partial(padded[1], padded[2], padded[3], nw::ScaledDot{}, nw::Causal{});
  const nw::Partial<float> of_merged{data[0], Matrix<float>::Zero(300, 1)};
  const nw::Partial<float> of_part = nw::backward(of_merged, part, part).first;
  EXPECT_TRUE(near(of_part.out, data[0] / 2));
  EXPECT_TRUE(of_part.log_weight.isZero());
}

}  // namespace
}  // namespace tests
