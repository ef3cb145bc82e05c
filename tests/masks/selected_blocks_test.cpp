#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/explain.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/product_bits.hpp>

#include "tests/support/pool.hpp"

namespace tests {
namespace {

/// Random lists for 4 query heads on 2 key heads, and the flags that they stand for.
struct BlockLists {
  Index queries, keys, block, lists;
  Matrix<int> indices;
  Matrix<bool> flags;

  BlockLists(Random& random, Index query_count, Index key_count, Index block_keys, Index length)
      : queries(query_count),
        keys(key_count),
        block(block_keys),
        lists(random.pick({1, 2, 4})),
        indices(queries, lists * length),
        flags(Matrix<bool>::Zero(queries, 4 * keys)) {
    for (int& index : indices.reshaped())
      index = static_cast<int>(random.integer(-1, (keys - 1) / block));
    for (Index i = 0; i < queries * 4 * length; ++i) {
      const Index query = i / 4 / length, head = i / length % 4;
      const Index entry = indices(query, head * lists / 4 * length + i % length);
      if (entry < 0) continue;
      flags.row(query)
          .segment(head * keys + entry * block, std::min(block, keys - entry * block))
          .setOnes();
    }
  }

  [[nodiscard]] nw::SelectedBlocks option() const { return {indices, block, lists}; }
  [[nodiscard]] nw::Heads<const bool> mask() const { return nw::heads(flags, 4); }
};

BlockLists any_lists(Random& random) {
  const Index queries = random.pick({1, 3, 70, 400});
  const Index keys = random.pick({1, 100, 700, 1500});
  const Index block = random.pick({1, 5, 16, 50, 300});
  return {random, queries, keys, block, random.pick({0, 1, 3, 3, 140})};
}

TEST(SelectedBlocks, EqualABooleanMask) {
  for (Index seed = 0; seed < 80; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const BlockLists some = any_lists(random);
    const Index width = random.pick({2, 32});
    const Matrix<float> q = random.matrix(some.queries, 4 * width);
    const Matrix<float> k = random.matrix(some.keys, 2 * width);
    const Matrix<float> bias = random.matrix(some.queries, some.keys);
    const View own = nw::heads(q, 4), all = nw::heads(k, 2);
    const auto options = std::tuple(
        random.maybe(nw::Causal{}),
        random.maybe(nw::either(nw::Window{200, 0}, nw::FirstTokens{9})), random.maybe(nw::Alibi{}),
        random.maybe(nw::Bias{bias}), random.maybe(nw::Sinks{0.5}),
        random.maybe(nw::Dropout{0.3, 7}), random.maybe(nw::Relu{}));
    const auto attend = [&](const auto& mask, int threads) {
      return std::apply(
          [&](const auto&... option) {
            return nw::attention(own, all, all, option..., mask, nw::Threads{threads});
          },
          options);
    };
    const Matrix<float> found = attend(some.option(), 1);
    EXPECT_TRUE(near(found, attend(some.mask(), 1)));
    EXPECT_TRUE(same(attend(some.option(), 3), found));
    if (some.queries > 70) continue;
    EXPECT_TRUE(near(nw::reference::attention(own, all, all, some.option()),
                     nw::reference::attention(own, all, all, some.mask()), 0));
  }
}

TEST(SelectedBlocks, GradientsEqualThoseOfABooleanMask) {
  for (Index seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const BlockLists some = any_lists(random);
    const Matrix<double> q = random.matrix<double>(some.queries, 4 * 9);
    const Matrix<double> k = random.matrix<double>(some.keys, 2 * 9);
    const Matrix<double> g = random.matrix<double>(some.queries, 4 * 9);
    const Matrix<double> bias = random.matrix<double>(1, some.keys);
    const auto options = std::tuple(
        random.maybe(nw::Causal{}), random.maybe(nw::Softcap{2}), random.maybe(nw::Bias{bias}),
        random.maybe(nw::Sinks{0.5}), random.maybe(nw::Dropout{0.3, 7}),
        nw::Wanted{.kernel = true, .modifiers = random.one_in(2), .sinks = true});
    const auto all_of = [&](const auto& mask, int threads) {
      const auto of = std::apply(
          [&](const auto&... option) {
            return nw::backward(g, nw::heads(q, 4), nw::heads(k, 2), nw::heads(k, 2), option...,
                                mask, nw::Threads{threads});
          },
          options);
      std::vector<Matrix<double>> all{of.queries, of.keys, of.values, of.kernel, of.sinks};
      all.insert(all.end(), of.modifiers.begin(), of.modifiers.end());
      return all;
    };
    const auto wanted = all_of(some.mask(), 1), found = all_of(some.option(), 1);
    const auto threaded = all_of(some.option(), 3);
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      EXPECT_TRUE(near(found.at(i), wanted[i])) << i;
      EXPECT_TRUE(same(threaded.at(i), found[i])) << i;
    }
  }
}

TEST(SelectedBlocks, NothingOutsideTheListsCounts) {
  Random random;
  const Matrix<float> q = random.matrix(300, 16);
  Matrix<float> k = random.matrix(4096, 16);
  for (const Index block : {1, 64}) {
    Matrix<int> lists(300, 2);
    for (int& index : lists.reshaped())
      index = static_cast<int>(random.integer(0, 256 / block - 1));
    const nw::SelectedBlocks selected(lists, block);
    k.bottomRows(4096 - 256).setConstant(NAN);
    const Matrix<float> few = k.topRows(256);
    EXPECT_TRUE(
        near(nw::attention(q, k, k, selected), nw::reference::attention(q, few, few, selected)));
    const auto of = nw::backward(q, q, k, k, selected),
               wanted = nw::backward(q, q, few, few, selected);
    EXPECT_TRUE(near(of.queries, wanted.queries));
    EXPECT_TRUE(near(of.keys.topRows(256), wanted.keys));
    EXPECT_TRUE(of.values.bottomRows(4096 - 256).isZero(0));
    EXPECT_EQ(nw::explain(q, k, k, selected).route, "each query meets only its selected blocks");
  }
}

TEST(SelectedBlocks, CostFollowsTheLists) {
  const float one = 1;
  const Index keys = Index{1} << 40;
  const View all(&one, {1, 1, keys, 1}, {});
  const Matrix<Index> lists = Matrix<Index>::Constant(50, 2, keys / 128 - 1);
  const auto part = nw::partial(Matrix<float>::Zero(50, 1), all, all, nw::ScaledDot{},
                                nw::SelectedBlocks{lists, 128});
  EXPECT_TRUE(near(part.log_weight, Matrix<double>::Constant(50, 1, std::log(128))));
}

TEST(SelectedBlocks, KeepALongTailAfterAHeavyKey) {
  constexpr Index blocks = 4096, block = 16;
  Matrix<float> k = Matrix<float>::Constant(blocks * block, 1, -20);
  k(0) = 0;
  const Matrix<int> lists = Eigen::RowVectorXi::LinSpaced(blocks, 0, blocks - 1).replicate(4, 1);
  const auto part = nw::partial(Matrix<float>::Ones(4, 1), k, k, nw::ScaledDot{},
                                nw::SelectedBlocks{lists, block});
  EXPECT_NEAR(part.log_weight(0), std::log1p(blocks * block * std::exp(-20.0)), 2e-7);
}

TEST(SelectedBlocks, ASequenceHasTheBitsOfItsOwnCall) {
  Random random;
  const Matrix<float> q = random.matrix(340, 2 * 32), k = random.matrix(1024, 32);
  Matrix<int> lists(340, 3);
  for (int& index : lists.reshaped()) index = static_cast<int>(random.integer(0, 15));
  const View first = nw::heads(q.topRows(300), 2);
  const Matrix<float> few = k.topRows(512);
  const nw::SelectedBlocks own(lists.topRows(300), 32);
  lists.bottomRows(40).array() += 16;
  const nw::Segments segments{{0, 300, 340}, {0, 512, 1024}};
  const nw::SelectedBlocks both(lists, 32);
  EXPECT_TRUE(same(nw::attention(nw::heads(q, 2), k, k, both, segments).topRows(300),
                   nw::attention(first, few, few, own)));
  EXPECT_TRUE(same(nw::backward(q, nw::heads(q, 2), k, k, both, segments).keys.topRows(512),
                   nw::backward(q.topRows(300), first, few, few, own).keys));
  EXPECT_TRUE(near(nw::attention(first, few, few, own, nw::ProductBits{16}),
                   nw::attention(first, few, few, own), 1e-3));
  lists(339, 0) = 15;
  EXPECT_REFUSED(nw::attention(nw::heads(q, 2), k, k, both, segments),
                 "but its segment has the keys from 512");
}

TEST(SelectedBlocks, ServePagesAndRefuseWhatLiesPastThem) {
  Random random;
  const std::vector<Index> counts{40, 1};
  Pool pool(random, {100, 31}, 1, 8, 3);
  const Matrix<float> q = random.matrix(41, 8);
  Matrix<int> lists(41, 2);
  for (int& index : lists.reshaped()) index = static_cast<int>(random.integer(0, 6));
  lists.row(40) << 1, -1;
  const auto alone = [&](const View& some, const View& keys, const View& values, Index first) {
    return nw::reference::attention(
        some, keys, values, nw::SelectedBlocks{lists.middleRows(first, some.shape().tokens), 16});
  };
  EXPECT_TRUE(near(nw::attention(q, pool.paged(counts), nw::SelectedBlocks{lists, 16}),
                   pool.one_by_one(q, counts, alone)));
  lists(40, 1) = 2;
  EXPECT_REFUSED(nw::attention(q, pool.paged(counts), nw::SelectedBlocks{lists, 16}),
                 "row 40 of SelectedBlocks has the index 2, but its sequence has 31 keys");
}

TEST(SelectedBlocks, BadListsAreRefused) {
  const Matrix<float> x = Random().matrix(5, 4);
  const auto attend = [&](const Matrix<int>& lists, Index block, Index count) {
    nw::attention(nw::heads(x, 4), nw::heads(x.leftCols(2), 2), nw::heads(x, 2),
                  nw::SelectedBlocks{lists, block, count});
  };
  EXPECT_REFUSED(attend(Matrix<int>::Zero(5, 3), 0, 1), "at least one key");
  EXPECT_REFUSED(attend(Matrix<int>::Zero(5, 3), 2, 2), "cannot be cut into 2 lists");
  EXPECT_REFUSED(attend(Matrix<int>::Zero(5, 3), 2, 3), "2 key heads or 4 query heads, but has 3");
  EXPECT_REFUSED(attend(Matrix<int>::Constant(5, 1, 3), 2, 1), "there are 3 blocks of 2 keys");
  EXPECT_REFUSED(attend(Matrix<int>::Constant(5, 1, -2), 2, 1), "has the index -2");
}

}  // namespace
}  // namespace tests
