// The forms that data and results can take.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class Data : public testing::Test {
 protected:
  Random random;
  Matrix<float> q = random.matrix(37, 48);
  Matrix<float> k = random.matrix(70, 48);
  Matrix<float> v = random.matrix(70, 33);
  const Matrix<float> expected = nw::reference::attention(q, k, v);
};

TEST_F(Data, TheReferenceIsTheThreeLineFormula) {
  const Matrix<double> weights = (wide(q) * wide(k).transpose() / std::sqrt(48.0)).array().exp();
  const Matrix<double> shares = weights.array().colwise() / weights.rowwise().sum().array();
  EXPECT_TRUE(near(expected, shares * wide(v)));
  EXPECT_TRUE(near(nw::weights(q, k, nw::ScaledDot{}), shares));
  EXPECT_TRUE(near(nw::log_weights(q, k, nw::ScaledDot{}), weights.array().log()));
  EXPECT_TRUE(near(nw::attention(q, k, v, nw::Unnormalized{}), weights * wide(v)));
}

TEST_F(Data, AnyExpressionInAnyOrder) {
  EXPECT_TRUE(
      near(nw::attention(Eigen::MatrixXf(q), Eigen::MatrixXf(k), Eigen::ArrayXXf(v)), expected));
  EXPECT_TRUE(
      near(nw::attention(q * 2, k.array() / 2, v * Matrix<float>::Identity(33, 33)), expected));
  EXPECT_TRUE(near(nw::attention(q, k.colwise().reverse(), v.colwise().reverse()), expected));
  EXPECT_TRUE(near(nw::attention(q.row(3), k, v.middleCols(2, 5)), expected.block(3, 2, 1, 5)));
  const auto even = Eigen::seq(0, 36, 2);
  EXPECT_TRUE(
      near(nw::attention(q(even, Eigen::seqN(0, 48)), k, v), expected(even, Eigen::seqN(0, 33))));
  const auto scaled =
      nw::log_dot_product([](auto s, auto p) { return s / p[0]; }, column({48}).cwiseSqrt());
  EXPECT_TRUE(near(nw::smooth(q, k, v, scaled), expected));
  EXPECT_TRUE(matches_reference(q.col(1), k.col(2), v.col(3)));
}

TEST_F(Data, StridesMayBeNegativeOrZero) {
  const nw::Heads<const float> backwards(&k(69, 0), {1, 1, 70, 48}, {0, 0, -48, 1});
  EXPECT_TRUE(near(nw::attention(q, backwards, v.colwise().reverse()), expected));
  const auto repeated = [](const Matrix<float>& m) {
    return nw::Heads<const float>(m.data(), {2, 3, m.rows(), m.cols()}, {0, 0, m.cols(), 1});
  };
  EXPECT_TRUE(near(nw::attention(repeated(q), repeated(k), repeated(v)), expected.replicate(2, 3)));
}

TEST_F(Data, HeadsAreBlocksOfColumnsAndBatchItemsBlocksOfRows) {
  const Matrix<float> out = nw::attention(nw::heads(q.topRows(36), 6, 2),
                                          nw::heads(k.leftCols(24), 3, 2), nw::heads(v, 3, 2));
  for (Index item = 0; item < 2; ++item) {
    for (Index head = 0; head < 6; ++head) {
      EXPECT_TRUE(near(out.block(18 * item, 11 * head, 18, 11),
                       nw::reference::attention(q.block(18 * item, 8 * head, 18, 8),
                                                k.block(35 * item, head / 2 * 8, 35, 8),
                                                v.block(35 * item, head / 2 * 11, 35, 11))));
    }
  }
}

template <class Stored>
void check_storage(const Matrix<float>& q, const Matrix<float>& k, const Matrix<float>& v,
                   double rounding) {
  const Matrix<Stored> keys = k.cast<Stored>();
  const Matrix<Stored> values = v.cast<Stored>();
  const Matrix<Stored> queries = q.cast<Stored>();
  EXPECT_TRUE(matches_reference(q, keys, values));
  EXPECT_TRUE(matches_reference(q.topRows(2), keys, values.leftCols(32)));
  EXPECT_TRUE(near(nw::attention(queries, keys, values),
                   nw::reference::attention(queries.template cast<float>(), keys, values),
                   rounding));
  static_assert(std::same_as<decltype(nw::partial(queries, keys, values, nw::ScaledDot{})),
                             nw::Partial<float>>);
}

TEST_F(Data, SixteenBitStorage) {
  check_storage<Eigen::half>(q, k, v, 0x1p-11);
  check_storage<Eigen::bfloat16>(q, k, v, 0x1p-8);
}

TEST_F(Data, ViewsAndOptionsOwnTemporariesAndBorrowLvalues) {
  const auto owned = nw::heads(q + q - q, 1);
  const nw::Bias bias{Matrix<float>::Ones(37, 70) + Matrix<float>::Ones(37, 70)};
  const nw::Gaussian kernel{std::vector<double>(48, 2.0)};
  EXPECT_TRUE(near(nw::attention(owned, k, v, bias), expected));
  EXPECT_TRUE(near(nw::smooth(q, k, v, kernel), nw::smooth(q, k, v, nw::Gaussian{2})));
  EXPECT_EQ(nw::heads(q, 2).data(), q.data());
  EXPECT_EQ(nw::heads(q.bottomRows(3), 2).data(), &q(34, 0));
}

TEST_F(Data, IntoWritesItsOutputAndNothingElse) {
  Eigen::MatrixXf frame = Eigen::MatrixXf::Constant(40, 40, 7);
  nw::attention_into(frame.block(1, 2, 37, 33), q, k, v);
  EXPECT_TRUE(near(frame.block(1, 2, 37, 33), expected));
  EXPECT_EQ((frame.array() == 7).count(), 40 * 40 - 37 * 33);

  Matrix<float> out(37, 33);
  nw::smooth_into(nw::Heads<float>(out.data(), {1, 1, 37, 33}), q, k, v, nw::ScaledDot{});
  EXPECT_TRUE(near(out, expected));

  nw::Partial<float> part;
  nw::partial_into(part, q, k, v, nw::ScaledDot{});
  EXPECT_TRUE(near(part.out, expected));
}

TEST_F(Data, AnOutputMayBeAnInput) {
  Matrix<float> x = random.matrix(700, 16);
  const Matrix<float> wanted = nw::attention(x, x, x, nw::Causal{});
  nw::attention_into(x, x, x, x, nw::Causal{});
  EXPECT_TRUE(same(x, wanted));
}

TEST_F(Data, AnOutputMayHoldTheNumbersOfAnOption) {
  const Matrix<float> x = random.matrix(700, 1);
  const Matrix<float> start = random.matrix(700, 1, 0.5, 1);
  Matrix<float> out;
  const auto check = [&](const auto& make_options) {
    out = start;
    std::apply(
        [&](const auto&... options) {
          const Matrix<float> wanted = nw::attention(x, x, x, options...);
          nw::attention_into(out, x, x, x, options...);
          EXPECT_TRUE(same(out, wanted));
        },
        make_options());
  };

  check([&] { return std::tuple{nw::Gaussian{out.bottomRows(1)}}; });
  check([&] { return std::tuple{2 * nw::Gaussian{out.bottomRows(1)}}; });
  check([&] { return std::tuple{nw::Sinks{out.bottomRows(1)}}; });
  check([&] { return std::tuple{nw::Alibi{out.bottomRows(1)}}; });
  check([&] { return std::tuple{nw::Bias{out.transpose()}}; });
  check(
      [&] { return std::tuple{nw::modify([](auto s, auto, auto p) { return s * p[699]; }, out)}; });
}

TEST_F(Data, AnOutputBetweenTwoTablesOverlapsNeither) {
  nw::Gradients<float> kept = nw::backward(expected, q, k, v);
  static const float below = 1;
  const float above = 2;  // the heap lies between static data and the stack
  const auto bias = [](const float& x) { return nw::Bias{nw::Heads(&x, {1, 1, 1, 1})}; };
  const Matrix<float> wanted = kept.keys;
  nw::backward_into(kept, expected, q, k, v, bias(below), bias(above));
  EXPECT_TRUE(near(kept.keys, wanted));
}

TEST_F(Data, NanShowsInTheRowsThatItTouches) {
  q(5, 7) = NAN;
  v(60, 2) = INFINITY;
  k(68, 0) = NAN;
  const Matrix<float> out = nw::attention(q, k, v, nw::Causal{});
  EXPECT_TRUE(near(out, nw::reference::attention(q, k, v, nw::Causal{})));
  EXPECT_EQ(out.array().isNaN().count(), 3 * 33);
  EXPECT_EQ(out.array().isInf().count(), 8);
}

TEST_F(Data, HugeScoresNeitherOverflowNorUnderflow) {
  EXPECT_TRUE(
      near(nw::attention(q, k, v, nw::Bias{Matrix<float>::Constant(1, 70, 100)}), expected));
  EXPECT_TRUE(matches_reference(wide(q), wide(k), wide(v), nw::ScaledDot{200}));
}

TEST_F(Data, AnEmptyQueryGetsTheFill) {
  const nw::QueryOffset early{-1};
  EXPECT_EQ(nw::attention(q, k, v, nw::Causal{}, early)(0, 0), 0);
  EXPECT_EQ(nw::attention(q, k, v, nw::Causal{}, early, nw::IfEmpty{-3})(0, 0), -3);
  EXPECT_TRUE(std::isnan(nw::smooth(q, k, v, nw::Epanechnikov{0.01})(0, 0)));
}

TEST_F(Data, AnOptionalAppliesIfPresent) {
  EXPECT_TRUE(near(nw::attention(q, k, v, std::optional<nw::Causal>(),
                                 std::optional<nw::Gaussian>(), std::nullopt),
                   expected));
  EXPECT_TRUE(
      same(nw::attention(q, k, v, std::optional(nw::Causal{}), std::optional(nw::Gaussian{2})),
           nw::smooth(q, k, v, nw::Gaussian{2}, nw::Causal{})));
}

TEST_F(Data, ASinkIsAKeyWithNoValue) {
  const Matrix<double> out = nw::attention(nw::heads(row({0, 0}), 2), column({0}), column({6}),
                                           nw::Sinks{0.0, std::log(2.0)});
  EXPECT_TRUE(near(out, row({3, 2})));
}

TEST_F(Data, KeyTotalsAreTheColumnSumsOfTheWeights) {
  const Matrix<float> keys = random.matrix(1100, 24);
  const Matrix<float> weights =
      nw::weights(nw::heads(q, 4), nw::heads(keys, 2), nw::ScaledDot{}, nw::Causal{});
  for (const Index columns : {4, 2, 1}) {
    Matrix<float> totals(1100, columns);
    nw::attention(nw::heads(q, 4), nw::heads(keys, 2), nw::heads(keys, 2), nw::Causal{},
                  nw::KeyTotals{totals});
    const Index rows = weights.rows() / columns;
    for (Index i = 0; i < columns; ++i)
      EXPECT_TRUE(
          near(totals.col(i).transpose(), weights.middleRows(i * rows, rows).colwise().sum()));
  }
}

struct Bell {
  using Geometry = nw::SquaredDistance;
  const nw::Bandwidth bandwidth;
  static auto log_weight(auto r2) { return -r2 / 2; }
};

TEST_F(Data, AUsersKernelMayHaveAConstBandwidthAndBeCombined) {
  using nw::operator*;
  EXPECT_TRUE(near(nw::smooth(q, k, v, 3 * Bell{5}), nw::smooth(q, k, v, nw::Gaussian{5})));
}

TEST_F(Data, ABandwidthPerQuery) {
  const Eigen::VectorXd h = Eigen::VectorXd::LinSpaced(37, 1, 3);
  const Matrix<float> out = nw::smooth(q, k, v, nw::Gaussian{nw::per_query(h)});
  for (const Index i : {0, 23, 24, 36})
    EXPECT_TRUE(near(out.row(i), nw::reference::smooth(q.row(i), k, v, nw::Gaussian{h[i]})));
}

}  // namespace
}  // namespace tests
