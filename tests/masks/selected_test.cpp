#include <nadaraya/backward.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/pool.hpp"

namespace tests {
namespace {

Matrix<int> random_lists(Random& random, Index rows, Index count, Index keys) {
  Matrix<int> lists(rows, count);
  for (int& index : lists.reshaped())
    index = random.one_in(6) ? -1 : static_cast<int>(random.integer(-1, keys - 1));
  return lists;
}

Matrix<bool> flags_of(const Matrix<int>& lists, Index keys) {
  Matrix<bool> flags = Matrix<bool>::Zero(lists.rows(), keys);
  for (Index row = 0; row < lists.rows(); ++row) {
    for (const int index : lists.row(row)) {
      if (index >= 0) flags(row, index) = true;
    }
  }
  return flags;
}

TEST(SelectedKeys, EqualABooleanMask) {
  for (Index seed = 0; seed < 40; ++seed) {
    Random random(seed);
    const Index queries = random.pick({1, 5, 30});
    const Index keys = random.pick({1, 40, 900, 3000});
    const Index width = random.pick({2, 32});
    const Matrix<float> q = random.matrix(queries, 4 * width);
    const Matrix<float> k = random.matrix(keys, 2 * width);
    const Matrix<int> lists =
        random_lists(random, queries, random.pick({0, 1, 9, 600, 5000}), keys);
    const Matrix<float> bias = random.matrix(queries, keys);
    const Matrix<bool> holes = random.matrix(queries, keys).array() < 0.8F;
    const auto options =
        std::tuple(random.maybe(nw::either(nw::Window{200, 0}, nw::FirstTokens{9})),
                   random.maybe(nw::Alibi{}), random.maybe(nw::Bias{bias}), random.maybe(holes));
    const View own = nw::heads(q, 4), all = nw::heads(k, 2);
    std::apply(
        [&](const auto&... option) {
          const Matrix<float> wanted =
              nw::reference::attention(own, all, all, flags_of(lists, keys), option...);
          EXPECT_TRUE(
              near(nw::attention(own, all, all, option..., nw::SelectedKeys{lists}), wanted))
              << seed;
        },
        options);
  }
}

TEST(SelectedKeys, ServeBatchesPagesAndTheOtherResults) {
  Random random;
  const Matrix<float> q = random.matrix(6, 8), k = random.matrix(100, 8);
  const Matrix<int> lists = random_lists(random, 6, 7, 50);
  const View own = nw::heads(q, 1, 2), all = nw::heads(k, 1, 2);
  const Matrix<bool> flags = flags_of(lists, 50);
  const nw::SelectedKeys selected{lists};
  EXPECT_TRUE(near(nw::attention(own, all, all, selected),
                   nw::reference::attention(own, all, all, nw::heads(flags, 1, 2))));
  EXPECT_TRUE(near(nw::attention(own, all, all, nw::SelectedKeys{lists.topRows(3)}),
                   nw::reference::attention(own, all, all, flags.topRows(3))));
  Matrix<int> packed = random_lists(random, 6, 7, 20);
  for (const Index row : {1, 2, 4, 5}) packed.row(row) = packed.row(row).cwiseMax(0).array() + 30;
  EXPECT_TRUE(matches_reference(own, all, all, nw::SelectedKeys{packed},
                                nw::Segments{{0, 1, 3}, {0, 30, 50}}));
  EXPECT_TRUE(matches_reference(own, all, all, nw::either(selected, nw::Window{2, 0})));
  EXPECT_TRUE(matches_reference(own, all, all, selected, nw::Features{nw::EluPlusOne{}}));
  EXPECT_TRUE(same(nw::weights(q, k.topRows(50), nw::ScaledDot{}, selected),
                   nw::weights(q, k.topRows(50), nw::ScaledDot{}, flags)));
  EXPECT_TRUE(near(nw::backward(q, q, k.topRows(50), k.topRows(50), selected).keys,
                   nw::backward(q, q, k.topRows(50), k.topRows(50), flags).keys));

  const std::vector<Index> counts{4, 2};
  Pool pool(random, {50, 31}, 1, 8, 3);
  EXPECT_TRUE(
      near(nw::attention(q, pool.paged(counts), selected),
           pool.one_by_one(
               q, counts, [&](const View& some, const View& keys, const View& values, Index first) {
                 return nw::reference::attention(
                     some, keys, values,
                     flags.block(first, 0, some.shape().tokens, keys.shape().tokens));
               })));
}

TEST(SelectedKeys, GradientsOfShortListsEqualThoseOfABooleanMask) {
  Random random;
  const Matrix<float> q = random.matrix(600, 8 * 16), k = random.matrix(500, 16);
  const Matrix<int> lists = random_lists(random, 600, 20, 500);
  const auto of = nw::backward(q, nw::heads(q, 8), k, k, nw::SelectedKeys{lists});
  const auto wanted = nw::backward(q, nw::heads(q, 8), k, k, flags_of(lists, 500));
  EXPECT_TRUE(near(of.queries, wanted.queries));
  EXPECT_TRUE(near(of.keys, wanted.keys));
  EXPECT_TRUE(near(of.values, wanted.values));
}

// All keys are one row, so that the lists are all there is to read.
TEST(SelectedKeys, CostFollowsTheListOverManyRounds) {
  const float one = 1;
  const Index keys = Index{1} << 40;
  const View all(&one, {1, 1, keys, 1}, {});
  Matrix<Index> lists = Matrix<Index>::Constant(700, 1000, keys - 1);
  for (Index row = 0; row < 700; ++row) lists.row(row).head(row).setLinSpaced(1, row);
  const auto part =
      nw::partial(Matrix<float>::Zero(700, 1), all, all, nw::ScaledDot{}, nw::SelectedKeys{lists});
  EXPECT_TRUE(near(part.log_weight, Eigen::ArrayXd::LinSpaced(700, 1, 700).log()));
}

TEST(SelectedKeys, OfAnotherSegmentAreRefused) {
  const Matrix<float> x = Matrix<float>::Zero(4, 1), v{{10}, {20}, {30}, {40}};
  const Eigen::Vector4i local(0, 1, 0, 1), whole(1, -1, 2, 3);
  const nw::Segments segments{{0, 2, 4}};
  const nw::SelectedKeys selected{local};
  const std::string words = "row 2 of SelectedKeys has the index 0, but its segment";
  EXPECT_REFUSED(nw::attention(x, x, v, segments, selected), words);
  EXPECT_REFUSED(nw::attention(x, x, v, nw::either(selected, nw::Window{0, 0}), segments), words);
  EXPECT_TRUE(
      same(nw::attention(x, x, v, segments, nw::SelectedKeys{whole}), column({20, 0, 30, 40})));
  EXPECT_TRUE(same(nw::attention(x, x, v, segments, selected, nw::QueryLengths{2}),
                   column({10, 20, 0, 0})));
}

TEST(SelectedKeys, BadListsAreRefused) {
  const Matrix<float> x = Random().matrix(3, 2);
  const auto attend = [&](const Matrix<int>& lists) {
    nw::attention(x, x, x, nw::SelectedKeys{lists});
  };
  EXPECT_REFUSED(attend(Matrix<int>::Zero(2, 1)), "each of the 3 queries, but has 2");
  EXPECT_REFUSED(attend(Matrix<int>::Constant(3, 1, 3)), "has the index 3");
  EXPECT_REFUSED(attend(Matrix<int>::Constant(3, 1, -2)), "has the index -2");
}

}  // namespace
}  // namespace tests
