#include <nadaraya/backward.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/masks/block_mask.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

class Masks : public testing::Test {
 protected:
  Random random;
  const Matrix<float> q = random.matrix(130, 16);
  const Matrix<float> k = random.matrix(600, 16);
  const Matrix<float> v = random.matrix(600, 20);

  /// Checks masks against a rule on the indices, written as a bias for the reference.
  template <class... Options>
  testing::AssertionResult show(const std::function<bool(Index, Index)>& rule,
                                const Options&... masks) {
    const nw::Bias bias{Matrix<double>::NullaryExpr(
        130, 600, [&](Index i, Index j) { return rule(i, j) ? 0 : -inf; })};
    return near(nw::attention(q, k, v, masks...), nw::reference::attention(q, k, v, bias));
  }
};

TEST_F(Masks, OnPositions) {
  EXPECT_TRUE(show([](Index i, Index j) { return j <= i + 470; }, nw::Causal{}));
  EXPECT_TRUE(
      show([](Index i, Index j) { return j <= i - 20; }, nw::Causal{}, nw::QueryOffset{-20}));
  EXPECT_TRUE(show([](Index i, Index j) { return j >= i + 170; }, nw::Window{.before = 300}));
  EXPECT_TRUE(show([](Index i, Index j) { return j <= i + 473; }, nw::Window{.after = 3}));
  EXPECT_TRUE(
      show([](Index, Index) { return true; },
           nw::Window{std::numeric_limits<Index>::max(), std::numeric_limits<Index>::max()}));
  EXPECT_TRUE(show([](Index i, Index j) { return j != i + 470; }, nw::LeaveOneOut{}));
}

TEST_F(Masks, SeveralIntersectAndEitherUnites) {
  const auto first = nw::mask([](nw::At at) { return at.key < 16; });
  EXPECT_TRUE(show([](Index i, Index j) { return j <= i + 470 && (j < 16 || j >= i + 460); },
                   nw::Causal{}, nw::either(first, nw::Window{.before = 10})));
  EXPECT_TRUE(show([](Index i, Index j) { return j < 16 && j != i; }, first, nw::LeaveOneOut{},
                   nw::QueryOffset{0}));
}

TEST_F(Masks, BooleanDataInAnyLayout) {
  const Matrix<bool> flags = random.matrix(130, 600).array() > 0.5F;
  const auto rule = [&](Index i, Index j) { return flags(i, j); };
  EXPECT_TRUE(show(rule, flags));
  EXPECT_TRUE(show(rule, Eigen::ArrayXX<bool>(flags)));
  EXPECT_TRUE(show(rule, nw::BlockMask(flags, 130, 600)));
  EXPECT_TRUE(show([&](Index, Index j) { return flags(4, j); }, flags.row(4)));
  EXPECT_TRUE(show([&](Index i, Index) { return flags(0, i); },
                   nw::Heads<const bool>(flags.data(), {1, 1, 130, 1})));
}

TEST_F(Masks, ABlockMaskEqualsItsSource) {
  const auto band = [](nw::At at) { return at.key <= at.query && at.key > at.query - 100; };
  EXPECT_TRUE(show([](Index i, Index j) { return j <= i + 470 && j > i + 370; },
                   nw::BlockMask(band, 130, 600)));
  const auto stripes = nw::mask(
      [](nw::At at) { return (at.key / 70 + at.head + at.batch + at.query / 50) % 3 == 0; });
  const nw::BlockMask kept(stripes, {.queries = 65, .keys = 300, .batch = 2, .heads = 4});
  const auto keys = nw::heads(k.leftCols(8), 2, 2);
  EXPECT_TRUE(near(nw::attention(nw::heads(q, 4, 2), keys, keys, kept),
                   nw::reference::attention(nw::heads(q, 4, 2), keys, keys, stripes)));
}

TEST_F(Masks, ABlockMaskRefusesPositionsThatItDoesNotKnow) {
  const Matrix<float> x = k.topRows(10);
  const Matrix<bool> flags = random.matrix(10, 10).array() > 0;
  const nw::Segments packed{{0, 4, 10}};
  const nw::BlockMask by_index(nw::either(flags, nw::Causal{}), 10, 10);
  EXPECT_REFUSED(nw::attention(x, x, x, packed, by_index), "query 4 is at 0");
  EXPECT_REFUSED(nw::attention(x, x, x, by_index, nw::KeyLengths{8}, nw::QueryLengths{5}),
                 "query 0 is at 3");
  const auto by_position = nw::either(nw::LeaveOneOut{}, nw::Window{0, 0});
  EXPECT_TRUE(near(nw::attention(x, x, x, packed, nw::BlockMask(by_position, 10, 10)),
                   nw::attention(x, x, x, packed)));

  nw::KvCache cache({.heads = 1, .key_dim = 16, .value_dim = 16});
  cache.append(x, x);
  cache.evict(nw::SlidingWindow{4, 2});
  const nw::BlockMask last(nw::Causal{}, {.queries = 1, .keys = 6, .query_offset = 9});
  EXPECT_REFUSED(nw::attention(x.row(0), cache, last), "has a key at 9");
}

TEST_F(Masks, PaddedAndPackedSequencesEachAlignTheirOwnEnds) {
  const auto alone = [&](Index query, Index queries, Index key, Index keys) {
    return nw::reference::attention(q.middleRows(query, queries), k.middleRows(key, keys),
                                    v.middleRows(key, keys), nw::Causal{}, nw::Alibi{});
  };
  Matrix<float> wanted = Matrix<float>::Zero(130, 20);
  wanted.topRows(30) = alone(0, 30, 0, 290);
  wanted.bottomRows(65) = alone(65, 65, 300, 40);
  EXPECT_TRUE(near(
      nw::attention(nw::heads(q, 1, 2), nw::heads(k, 1, 2), nw::heads(v, 1, 2),
                    nw::KeyLengths{290, 40}, nw::QueryLengths{30, 65}, nw::Causal{}, nw::Alibi{}),
      wanted));

  wanted << alone(0, 7, 0, 300), alone(7, 23, 310, 0), alone(30, 100, 310, 290);
  EXPECT_TRUE(near(nw::attention(q, k, v, nw::Segments{{0, 7, 7, 30, 130}, {0, 300, 310, 310, 600}},
                                 nw::Causal{}, nw::Alibi{}),
                   wanted));
}

TEST_F(Masks, AnOffsetForEachBatchItem) {
  const Matrix<float> out = nw::attention(nw::heads(q, 1, 2), nw::heads(k, 1, 2),
                                          nw::heads(v, 1, 2), nw::QueryOffset{3, 90}, nw::Causal{});
  EXPECT_TRUE(near(out.bottomRows(65),
                   nw::reference::attention(q.bottomRows(65), k.bottomRows(300), v.bottomRows(300),
                                            nw::QueryOffset{90}, nw::Causal{})));
}

TEST_F(Masks, EmptyTilesAreNotScored) {
  const Matrix<float> x = random.matrix(4096, 4);
  const auto packs_scored = [&](const auto&... masks) {
    Index count = 0;
    nw::smooth(x, x, x, nw::log_dot_product([&](auto s) { return ++count, s; }), masks...);
    return count;
  };
  const auto near_diagonal = nw::mask([](nw::At at) { return std::abs(at.query - at.key) <= 16; });
  const Index all = packs_scored();
  EXPECT_LT(packs_scored(nw::Window{16, 16}), all / 30);
  EXPECT_LT(packs_scored(nw::BlockMask(near_diagonal, 4096, 4096)), all / 30);
  EXPECT_LT(packs_scored(near_diagonal), all / 8);
}

TEST_F(Masks, FirstTokensBesideAWindow) {
  for (const Index count : {0, 4, 300, 500, 700}) {
    const auto shown = nw::either(nw::Window{30, 2}, nw::FirstTokens{count});
    const auto rule = [=](Index i, Index j) { return j < count || (i + 440 <= j && j <= i + 472); };
    EXPECT_TRUE(show(rule, shown)) << count;
    EXPECT_TRUE(show([&](Index i, Index j) { return rule(i, j) && (j < 2 || j >= i + 460); }, shown,
                     nw::either(nw::FirstTokens{2}, nw::Window{.before = 10})));
    const auto table = nw::mask([&](nw::At at) { return shown.visible(at); });
    EXPECT_TRUE(
        near(nw::weights(q, k, nw::ScaledDot{}, shown), nw::weights(q, k, nw::ScaledDot{}, table)));
    EXPECT_TRUE(near(nw::backward(q, q, k, k, shown).keys, nw::backward(q, q, k, k, table).keys));
  }
  EXPECT_REFUSED(nw::attention(q, k, v, nw::FirstTokens{-1}), "FirstTokens must not be negative");
}

struct AskedWindow : nw::Window {
  Index* questions;
  [[nodiscard]] bool visible(nw::At at) const { return ++*questions, Window::visible(at); }
};

TEST_F(Masks, TheGapBetweenTwoSpansCostsNothing) {
  const Matrix<float> x = random.matrix(8000, 4);
  Index packs = 0;
  Index questions = 0;
  const auto counted = nw::log_dot_product([&](auto s) { return ++packs, s; });
  const AskedWindow window{{255, 0}, &questions};
  nw::attention(x, x, x, counted, window);
  const Index alone = std::exchange(packs, 0);
  nw::attention(x, x, x, counted, nw::either(window, nw::FirstTokens{4}));
  EXPECT_LT(packs, alone + alone / 5);
  EXPECT_EQ(questions, 0);
}

struct ClaimsASpanItLacks {
  static constexpr bool sees_whole_span = true;
  static bool visible(nw::At at) { return at.key < 9; }
};

TEST_F(Masks, WithNoSpanEachPairIsAsked) {
  EXPECT_TRUE(show([](Index, Index j) { return j < 9; }, ClaimsASpanItLacks{}));
}

}  // namespace
}  // namespace tests
