// Speculative decoding: listed positions, trees of drafts, and renumbering.
#include <nadaraya/linear/features.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/latent_attention.hpp>
#include <nadaraya/transformer/multi_head_attention.hpp>

#include "tests/support/pool.hpp"

namespace tests {
namespace {

std::vector<Index> random_tree(Random& random, Index nodes) {
  std::vector<Index> parents(static_cast<std::size_t>(nodes));
  for (Index node = 0; node < nodes; ++node) parents.begin()[node] = random.integer(-1, node - 1);
  return parents;
}

/// From the root to the node.
std::vector<Index> branch_to(const std::vector<Index>& parents, Index node) {
  std::vector<Index> branch;
  for (; node >= 0; node = parents.begin()[node]) branch.insert(branch.begin(), node);
  return branch;
}

Matrix<float> rows_at(const Matrix<float>& all, const std::vector<Index>& rows) {
  return all(rows, Eigen::seqN(0, all.cols()));
}

TEST(Drafts, EachNodeGetsWhatItsBranchWouldAlone) {
  for (Index seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const Index before = random.pick({0, 3, 250});
    const Index nodes = random.pick({1, 6, 40});
    const std::vector<Index> parents = random_tree(random, nodes);
    Pool pool(random, {before + nodes}, 1, 16, 4);
    const Matrix<float>&k = pool.keys[0], &v = pool.values[0];
    const Matrix<float> q = random.matrix(nodes, 16);
    const auto window = random.maybe(nw::either(nw::Window{2, 0}, nw::FirstTokens{1}));
    const nw::TreeMask tree{parents};
    const Matrix<float> out = nw::attention(q, k, v, tree, nw::Causal{}, nw::Alibi{}, window);
    EXPECT_TRUE(
        near(out, nw::reference::attention(q, k, v, tree, nw::Causal{}, nw::Alibi{}, window)));
    EXPECT_TRUE(
        same(nw::attention(q, pool.paged(nodes), tree, nw::Causal{}, nw::Alibi{}, window), out));
    for (Index node = 0; node < nodes; ++node) {
      std::vector<Index> seen(static_cast<std::size_t>(before));
      std::iota(seen.begin(), seen.end(), 0);
      for (const Index above : branch_to(parents, node)) seen.push_back(before + above);
      EXPECT_TRUE(
          near(out.row(node), nw::reference::attention(q.row(node), rows_at(k, seen),
                                                       rows_at(v, seen), nw::Alibi{}, window)))
          << seed;
    }
  }
}

TEST(Drafts, ABatchHasATreeForEachSequence) {
  Random random;
  const std::vector<Index> counts{4, 1, 3}, parents{-1, 0, 0, 1, -1, -1, -1, 1};
  Pool pool(random, {9, 5, 3}, 1, 8, 2);
  const Matrix<float> q = random.matrix(8, 8);
  EXPECT_TRUE(near(
      nw::attention(q, pool.paged(counts), nw::TreeMask{parents}, nw::Alibi{}),
      pool.one_by_one(q, counts, [&](const View& own, const View& k, const View& v, Index first) {
        const std::span part(&parents.begin()[first], static_cast<std::size_t>(own.shape().tokens));
        return nw::reference::attention(own, k, v, nw::TreeMask{part}, nw::Alibi{});
      })));
  const View batch = nw::heads(q, 1, 2);
  EXPECT_TRUE(matches_reference(batch, batch, batch, nw::TreeMask{-1, 0, 0, 1}, nw::Alibi{}));
  EXPECT_TRUE(matches_reference(batch, batch, batch, nw::TreeMask{parents}, nw::Alibi{}));
  EXPECT_REFUSED(nw::attention(q, q, q, nw::TreeMask{-1, 0}, nw::Alibi{}), "each of the 8 queries");
  EXPECT_REFUSED(nw::attention(q.topRows(2), q, q, nw::TreeMask{-1, 1}, nw::Alibi{}),
                 "node 1 has 1");
  EXPECT_REFUSED(nw::attention(q.topRows(2), q.row(0), q.row(0), nw::TreeMask{-1, 0}, nw::Alibi{}),
                 "a key for each");
}

TEST(Positions, MayComeInAnyOrder) {
  for (Index seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const Index keys = random.pick({5, 300}), queries = random.pick({1, 30});
    const Index in_order = random.integer(0, keys);
    std::vector<Index> at, asking;
    for (Index i = 0; i < keys; ++i)
      at.push_back(i < in_order ? i : random.integer(seed % 2 * in_order, keys));
    for (Index i = 0; i < queries; ++i) asking.push_back(random.integer(-2, keys + 2));
    const Matrix<float> q = random.matrix(queries, 8), k = random.matrix(keys, 8);
    nw::KvCache cache({.key_dim = 8, .value_dim = 8, .page_tokens = 7});
    cache.append_at(at, k, k);
    Matrix<float> bias(queries, keys);
    for (Index i = 0; i < bias.size(); ++i) {
      const Index key = at.begin()[i % keys], gap = asking.begin()[i / keys] - key;
      const bool is_seen = gap > 0 && (gap <= 20 || key < 2);
      bias.data()[i] = is_seen ? -0.1F * static_cast<float>(gap) : -INFINITY;
    }
    EXPECT_TRUE(near(nw::attention(q, cache, nw::QueryPositions{asking}, nw::Causal{},
                                   nw::either(nw::Window{20, 0}, nw::FirstTokens{2}),
                                   nw::LeaveOneOut{}, nw::Alibi{0.1}),
                     nw::reference::attention(q, k, k, nw::Bias{bias})))
        << seed;
    const nw::Features linear{nw::EluPlusOne{}};
    EXPECT_TRUE(matches_reference(q, k, k, nw::QueryPositions{asking}, nw::Causal{}, linear));

    const Index length = random.integer(0, cache.next_position());
    cache.truncate(length);
    std::vector<Index> kept;
    for (Index i = 0; i < keys; ++i) {
      if (at.begin()[i] < length) kept.push_back(i);
    }
    EXPECT_TRUE(same(cache.keys(), rows_at(k, kept)));
  }
}

TEST(Positions, ThatAreWrongOrAmbiguousAreRefused) {
  const Matrix<float> x = Random().matrix(3, 2);
  nw::KvCache cache({.key_dim = 2, .value_dim = 2});
  EXPECT_REFUSED(cache.append_at({0, 1}, x, x), "each of the 3 keys, but there are 2");
  EXPECT_REFUSED(cache.append_at({0, -1, 1}, x, x), "but is -1");
  cache.append_at({0, 1, 1}, x, x);
  EXPECT_EQ(cache.next_position(), 2);
  EXPECT_REFUSED(nw::attention(x, cache, nw::Causal{}), "ambiguous");
  EXPECT_REFUSED(nw::attention(x, cache, nw::QueryPositions{0, 1, 1}, nw::QueryOffset{0}), "both");
  EXPECT_REFUSED(cache.keep_branch(3, {1, 2}), "draft 1 is at position 1");
  EXPECT_REFUSED(cache.keep_branch(3, {0, 0}), "must rise");
  EXPECT_REFUSED(cache.keep_branch(4, {0}), "from 0 to the 3 keys");
  EXPECT_REFUSED(cache.renumber({0, 1}), "each of the 3 keys");
  EXPECT_EQ(positions_of(cache), (std::vector<Index>{0, 1, 1}));
}

TEST(Positions, ThatWereGivenAreNeverGuessedOrReplaced) {
  const Matrix<float> x = Random().matrix(3, 2);
  nw::KvCache plain({.key_dim = 2, .value_dim = 2});
  plain.append(x, x);
  auto cache = plain;
  cache.append_at({1}, x.row(0), x.row(0));
  EXPECT_REFUSED(nw::attention(x.row(0), cache, nw::Causal{}), "ambiguous");
  cache.keep_branch(1, {});
  EXPECT_EQ(nw::to_arrays(cache), nw::to_arrays(plain));

  cache.append_at({3, 4, 10}, x, x);
  EXPECT_REFUSED(nw::attention(x, cache, nw::Causal{}), "ambiguous");
  EXPECT_TRUE(same(nw::attention(x.row(0), cache, nw::Causal{}), nw::attention(x.row(0), cache)));

  cache = plain;
  cache.append_at({3, 4, 5}, x, x);
  EXPECT_TRUE(near(nw::attention(x, cache, nw::TreeMask{-1, 0, 0}, nw::Window{0, 0}), x));
  EXPECT_TRUE(
      near(nw::attention(x, cache, nw::TreeMask{-1, 0, 0}, nw::Window{1, 0}).row(2), x.row(2)));
  EXPECT_REFUSED(cache.keep_branch(3, {0, 2}), "draft 2 is at position 5");
}

class DraftLayers : public testing::Test {
 protected:
  Random random;
  const Matrix<float> w = random.matrix(32, 32, -0.4, 0.4);
  const nw::Rope rope{{.head_dim = 8, .sections = {2, 1, 1}}};
  const nw::MultiHeadAttention<> layer{{.heads = 4,
                                        .query = w,
                                        .key = w.topRows(16),
                                        .value = w.bottomRows(16),
                                        .output = w,
                                        .rope = rope}};
  const nw::LatentAttention<> latent{{.heads = 2,
                                      .query = w,
                                      .latent = w.topRows(20),
                                      .key_value = w.leftCols(12),
                                      .output = w.leftCols(16),
                                      .rope = rope}};
  const Matrix<float> x = random.matrix(20, 32);

  /// Three steps, each of which accepts one branch of a tree.
  template <class Layer>
  void check_speculation(const Layer& own) {
    auto cache = own.make_cache();
    auto plain = own.make_cache();
    for (int step = 0; step < 3; ++step) {
      const std::vector<Index> parents = random_tree(random, 9);
      const Matrix<float> drafts = random.matrix(9, 32);
      const Matrix<float> out = own(drafts, cache, nw::TreeMask{parents}, nw::Causal{});
      if (step == 0) {
        EXPECT_TRUE(near(own(drafts, nw::TreeMask{parents}), out));
      }
      const std::vector<Index> accepted = branch_to(parents, random.integer(4, 8));
      cache.keep_branch(9, accepted);
      EXPECT_TRUE(
          near(rows_at(out, accepted), own(rows_at(drafts, accepted), plain, nw::Causal{})));
      EXPECT_EQ(positions_of(cache), positions_of(plain));
      EXPECT_TRUE(near(own(x, cache, nw::Causal{}), own(x, plain, nw::Causal{})));
    }
  }

  /// Evicting the first tokens and renumbering leaves what the others would have left alone.
  template <class Layer>
  void check_renumbering(const Layer& own) {
    auto cache = own.make_cache();
    auto fresh = own.make_cache();
    own(x, cache, nw::Causal{});
    own(x.bottomRows(6), fresh, nw::Causal{});
    cache.evict(nw::SlidingWindow{6});
    const auto copy = cache;
    const Matrix<float> before = copy.keys();
    EXPECT_REFUSED(cache.renumber({0, 1, 2, 3, 4, 5}), "needs that layer's Rope");
    cache.renumber({0, 1, 2, 3, 4, 5}, rope);
    EXPECT_TRUE(near(cache.keys(), fresh.keys()));
    EXPECT_TRUE(same(cache.values(), copy.values()));
    EXPECT_TRUE(same(copy.keys(), before));
    EXPECT_TRUE(near(own(x, cache, nw::Causal{}), own(x, fresh, nw::Causal{})));
  }
};

TEST_F(DraftLayers, TheAcceptedBranchIsAsIfDecodedAlone) {
  check_speculation(layer);
  check_speculation(latent);
}

TEST_F(DraftLayers, RenumberingTurnsTheKeys) {
  check_renumbering(layer);
  check_renumbering(latent);
}

TEST_F(DraftLayers, AFailedCallTakesItsDraftsBack) {
  auto cache = layer.make_cache();
  layer(x, cache, nw::Causal{});
  const nw::CacheArrays before = nw::to_arrays(cache);
  EXPECT_REFUSED(layer(x.topRows(3), cache, nw::QueryPositions{5, 30, 2}, nw::Sinks{1, 2}),
                 "Sinks");
  EXPECT_EQ(nw::to_arrays(cache), before);
  EXPECT_REFUSED(layer(x.topRows(1), nw::QueryPositions{4}, nw::Sinks{1}), "use RopePositions");
}

TEST_F(DraftLayers, TextGoesOnAfterTheLargestPositionOfAnImage) {
  Matrix<int> positions(7, 3);  // a word, an image of 2 x 2, and two words
  positions << 0, 0, 0, 1, 1, 1, 1, 1, 2, 1, 2, 1, 1, 2, 2, 3, 3, 3, 4, 4, 4;
  const nw::RopePositions all{positions};
  const auto rows = x.topRows(7);
  Matrix<float> q = rows * w.transpose();
  const Matrix<float> v = q.rightCols(16);
  rope.apply(q, all);
  const Matrix<float> wanted =
      nw::reference::attention(nw::heads(q, 4), nw::heads(q.leftCols(16), 2), nw::heads(v, 2),
                               nw::Causal{}) *
      w.transpose();
  EXPECT_TRUE(near(layer(rows, all, nw::Causal{}), wanted));

  auto cache = layer.make_cache();
  layer(rows.topRows(5), cache, nw::RopePositions{positions.topRows(5)}, nw::Causal{});
  cache = nw::from_arrays(nw::to_arrays(cache));
  EXPECT_TRUE(near(layer(rows.bottomRows(2), cache, nw::Causal{}), wanted.bottomRows(2)));
  EXPECT_REFUSED(layer(rows.row(1), cache, nw::QueryPositions{1}, nw::Sinks{1}), "need them too");
  auto renumbered = cache;
  renumbered.evict(nw::SlidingWindow{2});
  renumbered.renumber({0, 1}, rope);
  renumbered.truncate(1);
  EXPECT_TRUE(layer(rows.row(6), renumbered, nw::Causal{}).allFinite());
  cache.truncate(5);
  EXPECT_TRUE(near(layer(rows.bottomRows(2), cache, nw::Causal{}), wanted.bottomRows(2)));
}

// A row that others are measured from must stay as it is, whatever is dropped or written again.
TEST(Drafts, QuantisedRowsStayAsTheyWere) {
  Random random;
  const nw::Rope rope({.head_dim = 32});
  nw::KvCache<std::int8_t, nw::Int4> cache({.key_dim = 32, .value_dim = 32, .page_tokens = 4});
  for (int step = 0; step < 200; ++step) {
    const Matrix<float> keys = cache.keys(), values = cache.values();
    const Matrix<float> drafts = random.matrix(3, 32, 49, 51);
    cache.append(drafts, drafts);
    cache.keep_branch(3, {0, 2});
    EXPECT_EQ(cache.next_position(), cache.size());
    EXPECT_TRUE(same(cache.keys().topRows(keys.rows()), keys));
    EXPECT_TRUE(same(cache.values().topRows(keys.rows()), values));
    EXPECT_TRUE(near(cache.keys().bottomRows(1), drafts.bottomRows(1), 4e-3));
    if (step % 7 == 6) {
      cache.evict(nw::SlidingWindow{5});
      cache.renumber(Eigen::VectorXi::LinSpaced(cache.size(), 0, 4), rope);
    }
    if (random.one_in(3)) cache.truncate(cache.size() - 1);
    cache = nw::from_arrays<std::int8_t, nw::Int4>(nw::to_arrays(cache));
  }
}

}  // namespace
}  // namespace tests
