// Tiny inputs on which other attention and smoothing code has gone wrong.

#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/pages.hpp"
#include "tests/support/testing.hpp"

namespace tests {
namespace {

class Pitfall : public testing::Test {
 protected:
  const Matrix<double> one = column({1});
  const Matrix<double> ones = column({1, 1});
  const Matrix<double> k = column({0, 1, 2});
  const Matrix<double> v = column({10, 20, 40});
};

TEST_F(Pitfall, AFullyMaskedRowIsZero) {
  const Matrix<bool> mask{{true, true, false}, {false, false, false}};
  EXPECT_TRUE(agrees(nw::attention(ones, k, v, mask), column({17.3105857863, 0})));
  EXPECT_TRUE(agrees(nw::partial(ones, k, v, nw::ScaledDot{}, mask).log_weight,
                     column({1.31326168752, -inf})));
  EXPECT_TRUE(same(nw::weights(ones, k, nw::ScaledDot{}, mask).col(2), column({0, 0})));
}

TEST_F(Pitfall, CausalAlignsTheLastQueryWithTheLastKey) {
  EXPECT_TRUE(
      agrees(nw::attention(ones, k, v, nw::Causal{}), column({17.3105857863, 32.4045133838})));
  EXPECT_TRUE(agrees(nw::attention(ones, k, v, nw::Causal{}, nw::QueryOffset{0}),
                     column({10, 17.3105857863})));
}

TEST_F(Pitfall, AWindowIsADistance) {
  const Matrix<double> zeros = column({0, 0, 0, 0});
  EXPECT_TRUE(agrees(
      nw::attention(zeros, zeros, column({1, 2, 4, 8}), nw::Causal{}, nw::Window{.before = 1}),
      column({1, 1.5, 3, 6})));
}

TEST_F(Pitfall, ASoftcapLetsNoMaskedKeyBackIn) {
  EXPECT_TRUE(agrees(nw::attention(one, k, v, Matrix<bool>{{true, true, false}}, nw::Softcap{2}),
                     column({17.159040903})));
  EXPECT_TRUE(agrees(nw::attention(one, k, v, nw::Bias{row({0, 0, -inf})}, nw::Softcap{2}),
                     column({17.159040903})));
}

TEST_F(Pitfall, GroupsRepeatEachKeyHead) {
  EXPECT_TRUE(agrees(nw::attention(nw::heads(row({1, 1, 1, 1, 1, 1}), 6), nw::heads(row({1, 1}), 2),
                                   nw::heads(row({3, 7}), 2)),
                     row({3, 3, 3, 7, 7, 7})));
}

TEST_F(Pitfall, AlibiSlopesForSixHeads) {
  const Matrix<double> logs = nw::log_weights(nw::heads(Matrix<double>::Zero(1, 6), 6),
                                              column({0, 0}), nw::ScaledDot{}, nw::Alibi{});
  EXPECT_TRUE(agrees(-logs.col(0), column({1 / 4., 1 / 16., 1 / 64., 1 / 256., 1 / 2., 1 / 8.})));
}

TEST_F(Pitfall, HalfIsSummedInFloat) {
  using Half = Matrix<Eigen::half>;
  EXPECT_TRUE(same(nw::attention(Half::Zero(1, 1), Half::Zero(128, 1),
                                 Half::Constant(128, 1, Eigen::half(1024))),
                   column({1024})));
}

TEST_F(Pitfall, AStridedViewIsReadWithItsStrides) {
  const std::array<double, 12> data{1, 9, 0, 9, 0, 9, 1, 9, 1, 9, 1, 9};
  const nw::Heads<const double> keys(data.data(), {1, 1, 3, 2}, {0, 0, 4, 2});
  EXPECT_TRUE(agrees(
      nw::attention(row({1, 2}), keys, Matrix<double>{{1, 2}, {3, 4}, {5, 6}}, nw::ScaledDot{1}),
      row({4.15042076521, 5.15042076521})));
}

TEST_F(Pitfall, OffsetsHave64Bits) {
  constexpr Index stride = Index{1} << 30;
  constexpr std::size_t step = stride * sizeof(double);
  const Pages pages(2 * step + sizeof(double));
  double* data = nullptr;
  for (Index i = 2; i >= 0; --i) {
    data =
        reinterpret_cast<double*>(pages.open(static_cast<std::size_t>(i) * step, sizeof(double)));
    *data = k(i, 0);
  }
  EXPECT_TRUE(
      agrees(nw::attention(one, nw::Heads<const double>(data, {1, 1, 3, 1}, {0, 0, stride, 1}), v),
             column({32.4045133838})));
}

TEST_F(Pitfall, ZeroLengthsAreValid) {
  const Matrix<double> none(0, 4);
  const Matrix<double> some = Matrix<double>::Ones(2, 4);
  EXPECT_TRUE(same(nw::attention(none, some, some), none));
  EXPECT_TRUE(same(nw::attention(some, none, none), Matrix<double>::Zero(2, 4)));
  EXPECT_TRUE(
      same(nw::smooth(some, none, none, nw::Gaussian{1}), Matrix<double>::Constant(2, 4, nan)));
}

TEST_F(Pitfall, TheThreadCountChangesNoBit) {
  const Matrix<float> zeros = Matrix<float>::Zero(60000, 1);
  Matrix<float> values = zeros;
  for (Index i = 0; const float value : {0x1p24F, 1.F, 1.F, 1.F, 1.F, -0x1p24F})
    values(10000 * i++, 0) = value;
  const Matrix<float> serial = nw::attention(zeros.topRows(1), zeros, values);
  for (const int count : {1, 2, 3, 7})
    EXPECT_TRUE(same(nw::attention(zeros.topRows(1), zeros, values, nw::Threads{count}), serial));
}

TEST_F(Pitfall, PartsMergeByNaturalLogs) {
  const auto first = nw::partial(one, k.topRows(2), v.topRows(2), nw::ScaledDot{});
  const auto both =
      nw::merge(first, nw::partial(one, k.bottomRows(1), v.bottomRows(1), nw::ScaledDot{}));
  EXPECT_TRUE(agrees(first.log_weight, column({1.31326168752})));
  EXPECT_TRUE(agrees(both.out, column({32.4045133838})));
  EXPECT_TRUE(agrees(both.log_weight, column({2.40760596444})));
}

TEST_F(Pitfall, EmptyPartsMerge) {
  const nw::Partial empty{column({0}), column({-inf})};
  const auto still_empty = nw::merge(empty, empty);
  EXPECT_TRUE(same(still_empty.out, empty.out));
  EXPECT_TRUE(same(still_empty.log_weight, empty.log_weight));
  const auto full = nw::merge(still_empty, nw::Partial{column({40}), column({2})});
  EXPECT_TRUE(same(full.out, column({40})));
  EXPECT_TRUE(same(full.log_weight, column({2})));
}

TEST_F(Pitfall, NanInPaddingStaysThere) {
  EXPECT_TRUE(
      agrees(nw::attention(one, column({0, 1, nan}), column({10, 20, nan}), nw::KeyLengths{2}),
             column({17.3105857863})));
  EXPECT_TRUE(agrees(
      nw::attention(one, column({0, 1, nan}), column({10, 20, nan}), nw::Bias{row({0, 0, -inf})}),
      column({17.3105857863})));
}

TEST_F(Pitfall, WeightsDoNotUnderflowFarFromTheData) {
  EXPECT_TRUE(
      agrees(nw::smooth(column({40}), k, column({1, 3, 7}), nw::Gaussian{0.5}), column({7})));
}

TEST_F(Pitfall, AConstantColumnChangesNothing) {
  const Matrix<double> x{{0, 5}, {1, 5}, {2, 5}, {3, 5}};
  EXPECT_TRUE(agrees(nw::smooth(row({1.25, 5}), x, column({1, 3, 7, 9}), nw::Gaussian{{1, 1}}),
                     column({4.41828175206})));
}

TEST_F(Pitfall, AFitSurvivesAShiftAndAChangeOfUnit) {
  const Matrix<float> x = column({0, 0.25, 0.5, 1}).cast<float>();
  const Matrix<float> y = column({1, 3, 7, 9}).cast<float>();
  const Matrix<float> fit = nw::smooth(x, x, y, nw::Gaussian{0.2});
  const Matrix<float> years = x.array() + 2020;
  EXPECT_TRUE(near(nw::smooth(years, years, y, nw::Gaussian{0.2}), fit));
  for (const float unit : {1e-25F, 1e25F})
    EXPECT_TRUE(near(nw::smooth(unit * x, unit * x, y, nw::Gaussian{0.2 * unit}), fit));
}

}  // namespace
}  // namespace tests
