#include <nadaraya/transformer/rope.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

Matrix<double> rotated(const nw::RopeOptions& options, Matrix<double> x, Index position) {
  nw::Rope(options).apply(x, position);
  return x;
}

Matrix<double> rotated_plainly(const nw::Rope& rope, Matrix<double> x, Index first_position) {
  const nw::RopeOptions& options = rope.options();
  const Eigen::VectorXd frequencies = rope.frequencies(first_position + x.rows());
  const bool halves = options.pairing == nw::Pairing::halves;
  for (Index token = 0; token < x.rows(); ++token) {
    for (Index head = 0; head < x.cols(); head += options.head_dim) {
      for (Index i = 0; i < frequencies.size(); ++i) {
        double& a = x(token, head + (halves ? i : 2 * i));
        double& b = x(token, head + (halves ? i + frequencies.size() : 2 * i + 1));
        const auto turned =
            std::complex(a, b) *
            std::polar(rope.attention_factor(),
                       static_cast<double>(first_position + token) * frequencies[i]);
        a = turned.real();
        b = turned.imag();
      }
    }
  }
  return x;
}

TEST(Rope, EveryLayoutEqualsThePlainLoop) {
  for (Index seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const Index rotary = random.pick({2, 6, 16, 40, 64, 300});
    const nw::Rope rope(
        {.head_dim = rotary + random.pick({0, 3}),
         .rotary_dim = rotary,
         .pairing = random.one_in(2) ? nw::Pairing::halves : nw::Pairing::interleaved,
         .scaling = random.one_in(2) ? nw::RopeScaling(nw::YarnScaling{4, 64})
                                     : nw::DynamicNtkScaling{2, 64}});
    const Matrix<double> x =
        wide(random.matrix<Eigen::half>(random.pick({1, 5, 130}), 3 * rope.options().head_dim));
    const Index position = random.pick({0, -77, 1000003});
    const auto check = [&](auto copy, double allowed) {
      rope.apply(copy, position);
      EXPECT_TRUE(near(copy, rotated_plainly(rope, x, position), allowed)) << seed;
      rope.undo(copy, position);
      EXPECT_TRUE(near(copy, x, 2 * allowed)) << seed;
    };
    check(x, 1e-9);
    check(Matrix<float>(x.cast<float>()), 1e-6);
    check(Eigen::MatrixXf(x.cast<float>()), 1e-6);
    check(Matrix<Eigen::half>(x.cast<Eigen::half>()), 0x1p-11);
  }
}

TEST(Rope, AnglesKeepTheirDigitsAtOneMillion) {
  EXPECT_TRUE(near(rotated({.head_dim = 4}, row({1, 1, 0, 0}), 1000003),
                   row({-0.877986491585, -0.942559874014, 0.478685408796, -0.334037249269}), 1e-9));
}

TEST(Rope, ThePairingsDiffer) {
  EXPECT_TRUE(agrees(rotated({.head_dim = 4}, row({1, 2, 3, 4}), 2),
                     row({-3.14403911702, 1.91960534656, -0.339143082816, 4.03919736005})));
  EXPECT_TRUE(
      agrees(rotated({.head_dim = 4, .pairing = nw::Pairing::interleaved}, row({1, 2, 3, 4}), 2),
             row({-2.2347416902, 0.0770037537314, 2.91940535323, 4.05919602675})));
}

TEST(Rope, YarnScalesOnce) {
  for (const auto given : {std::optional<double>(), std::optional(1.13862943611)}) {
    const nw::Rope rope({.head_dim = 8,
                         .scaling = nw::YarnScaling{
                             .factor = 4, .original_length = 1024, .attention_factor = given}});
    EXPECT_TRUE(agrees(rope.frequencies(), column({1, 0.075, 0.005, 0.00025})));
    Matrix<double> x = Matrix<double>::Identity(1, 8);
    rope.apply(x, 9);
    rope.shift(x, -4);
    EXPECT_NEAR(x.norm(), 1.13862943611, 1e-10);
    EXPECT_TRUE(near(x, rotated(rope.options(), Matrix<double>::Identity(1, 8), 5)));
  }
}

TEST(Rope, Llama3ScalingIsUsed) {
  EXPECT_TRUE(agrees(nw::Rope({.head_dim = 8, .scaling = nw::Llama3Scaling{8, 1024}}).frequencies(),
                     column({1, 0.1, 0.00308676096701, 0.000125})));
}

TEST(Rope, LongRopeSwitchesPastTheOriginalLength) {
  const nw::Rope rope({.head_dim = 2, .scaling = nw::LongRopeScaling{4, 16, {2}, {8}}});
  EXPECT_EQ(rope.frequencies(16)[0], 0.5);
  EXPECT_EQ(rope.frequencies(17)[0], 0.125);
  EXPECT_DOUBLE_EQ(rope.attention_factor(), std::sqrt(1.5));
}

TEST(Rope, ShiftsAdd) {
  const nw::Rope rope({.head_dim = 2});
  Matrix<double> key = rotated(rope.options(), row({1, 0}), 9);
  rope.shift(key, -2);
  rope.apply(key, -3);
  EXPECT_TRUE(agrees(key, row({-0.653643620864, -0.756802495308})));
}

TEST(Rope, ListsOfPositionsAndOwnTables) {
  const Matrix<double> x = Random().matrix<double>(4, 4);
  const Eigen::Vector4i positions(7, -2, 0, 5);
  Matrix<double> by_list = x;
  Matrix<double> by_table = x;
  nw::Rope({.head_dim = 2}).apply(nw::heads(by_list, 2, 2), positions);
  nw::rotate_pairs(nw::heads(by_table, 2, 2), positions.cast<double>().array().cos(),
                   positions.cast<double>().array().sin());
  for (Index i = 0; i < 4; ++i)
    EXPECT_TRUE(near(by_list.row(i), rotated({.head_dim = 2}, x.row(i), positions[i])));
  EXPECT_TRUE(near(by_table, by_list));
}

TEST(Rope, OwnTablesRefuseAMatrixThatMayBeSeveralHeads) {
  Matrix<double> x = row({1, 0, 1, 0});
  EXPECT_REFUSED(nw::rotate_pairs(x, row({0}), row({1})), "ambiguous");
  nw::rotate_pairs(nw::heads(x, 2), row({0}), row({1}));
  EXPECT_TRUE(same(x, row({0, 1, 0, 1})));
  nw::rotate_pairs(nw::heads(x, 1), row({0}), row({1}));
  EXPECT_TRUE(same(x, row({-1, 0, 0, 1})));
  nw::rotate_pairs(x.leftCols(3), row({0}), row({1}));
  EXPECT_TRUE(same(x, row({0, -1, 0, 1})));
}

TEST(Rope, BadInputIsRefused) {
  Matrix<float> x = Matrix<float>::Ones(3, 6);
  EXPECT_REFUSED(nw::Rope({.head_dim = 4}).apply(x, 1),
                 "multiple of the head width 4, but there are 6");
  EXPECT_REFUSED(nw::Rope({.head_dim = 2}).apply(nw::heads(x, 1), 1), "must have the width 2");
  EXPECT_REFUSED(nw::Rope({.head_dim = 2}).apply(x, std::vector{1, 2}), "but there are 2");
  EXPECT_REFUSED(nw::rotate_pairs(x, Matrix<float>::Ones(3, 4), Matrix<float>::Ones(3, 4)),
                 "at most 3");
  EXPECT_TRUE(x.isOnes());
  EXPECT_REFUSED(nw::Rope({.head_dim = 5}), "must be even");
  EXPECT_REFUSED(nw::Rope({.head_dim = 4, .rotary_dim = 6}), "6 and 4");
  EXPECT_REFUSED(nw::Rope({.head_dim = 4, .base = 0}), "the base");
  EXPECT_REFUSED(nw::Rope({.head_dim = 4, .scaling = nw::YarnScaling{4}}), "original_length");
  EXPECT_REFUSED(nw::Rope({.head_dim = 4, .scaling = nw::LongRopeScaling{4, 16, {1}, {1}}}),
                 "each of the 2 pairs");
}

// The numbers are those of transformers; see bench/checks/model_values.py.
TEST(Rope, SectionsEqualThoseOfQwenVl) {
  const nw::RopePositions at{Eigen::RowVector3i(3, 7, 12)};
  const auto turned = [&](bool interleaves) {
    const nw::Rope rope(
        {.head_dim = 16, .base = 100, .sections = {4, 2, 2}, .interleaves_sections = interleaves});
    Matrix<float> x = wave(0.7, 1, 16);
    rope.apply(x, at);
    Matrix<float> back = x;
    rope.undo(back, at);
    EXPECT_TRUE(near(back, wave(0.7, 1, 16)));
    return x;
  };
  EXPECT_TRUE(
      near(turned(false), row({-0.6401435, -0.7668328, -0.2999954, -0.146156, -0.4738626,
                               -0.6643536, -0.5866939, -0.4095802, 0.07426637, 0.9026129, 1.277345,
                               0.9061979, 0.01807913, -0.6727449, -1.181045, -1.090656})));
  EXPECT_TRUE(
      near(turned(true), row({-0.6401435, -0.2213331, -0.08504957, -0.146156, -0.4738626,
                              -0.4515916, -0.8947048, -0.5781558, 0.07426637, -1.163509, -1.309341,
                              0.9061979, 0.01807913, -0.8306721, -0.968804, -1.011446})));
  Matrix<float> x = wave(0.7, 1, 16);
  EXPECT_REFUSED(nw::Rope({.head_dim = 16}).apply(x, at), "0 sections, but has 3");
  EXPECT_REFUSED(nw::Rope({.head_dim = 16, .sections = {4, 2}}), "add up to the 8 pairs");
}

}  // namespace
}  // namespace tests
