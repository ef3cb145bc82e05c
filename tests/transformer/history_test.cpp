// What a cache has been through must not show in its results.
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/multi_head_attention.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

Eigen::VectorXi count_up(Index count) {
  return Eigen::VectorXi::LinSpaced(count, 0, static_cast<int>(count) - 1);
}

/// A window of 128 keys that is renumbered after each of 256 tokens, against one shift at the end.
template <class S>
void check_drift(double rounding) {
  using T = typename nw::KvCache<S>::Scalar;
  const nw::Rope rope({.head_dim = 64});
  const Matrix<T> x = Random().matrix<T>(256, 128);
  nw::KvCache<S> cache({.heads = 2, .key_dim = 64, .value_dim = 64, .page_tokens = 48});
  for (Index i = 0; i < 256; ++i) {
    Matrix<T> key = x.row(i);
    rope.apply(key, cache.next_position());
    cache.append(key, key);
    cache.evict(nw::SlidingWindow{.recent = 124, .first = 4});
    cache.renumber(count_up(cache.size()), rope);
    if (i % 50 == 0) cache = nw::from_arrays<S>(nw::to_arrays(cache));
  }
  Matrix<T> wanted(128, 128);
  wanted << x.topRows(4), x.bottomRows(124);
  rope.apply(wanted);
  const Matrix<T> keys = cache.keys();
  // Two roundings have 1.4 times the error of one.
  EXPECT_LT((keys - wanted).norm() / wanted.norm(), 1.7 * rounding);
  cache.renumber(count_up(128).array() + 1000, rope);
  cache.renumber(count_up(128), rope);
  EXPECT_TRUE(same(cache.keys(), keys));
}

TEST(CacheHistory, RenumberingOftenCostsWhatItDoesOnce) {
  check_drift<double>(1e-14);
  check_drift<float>(1e-7);
  check_drift<Eigen::half>(2e-4);
  check_drift<Eigen::bfloat16>(1.6e-3);
  check_drift<std::int8_t>(5e-3);
  check_drift<nw::Int4>(0.09);
}

TEST(CacheHistory, NoCallSeesTheGapThatARewindLeaves) {
  nw::KvCache<double> cache({.key_dim = 1, .value_dim = 1});
  cache.append(Matrix<double>::Zero(8, 1), column({1, 2, 4, 8, 16, 32, 64, 128}));
  cache.evict(nw::SlidingWindow{3});
  auto drafts = cache;
  const Matrix<double> q = column({0});
  cache.truncate(5);
  EXPECT_REFUSED(nw::attention(q, cache), "evicted before truncate");
  cache.append(q, column({100}));
  EXPECT_REFUSED(nw::attention(q, cache, nw::Causal{}), "evicted before truncate");
  EXPECT_REFUSED(nw::weights(q, nw::from_arrays<double>(nw::to_arrays(cache)), nw::ScaledDot{}),
                 "evicted before truncate");
  // From here on, the keys would be gone in any case.
  cache.append(column({0, 0, 0}), column({1, 1, 2}));
  EXPECT_TRUE(agrees(nw::attention(q, cache, nw::Causal{}), column({26})));
  drafts.keep_branch(2, {0});
  EXPECT_REFUSED(nw::attention(q, drafts, nw::Causal{}), "evicted before truncate");
  drafts.clear();
  drafts.append(q, column({7}));
  EXPECT_TRUE(agrees(nw::attention(q, drafts, nw::Causal{}), column({7})));
}

class RopeOffsets : public testing::Test {
 protected:
  using Cache = nw::KvCache<float>;

  Random random;
  const Matrix<float> w = random.matrix(16, 16, -0.6, 0.6);
  const nw::Rope rope{{.head_dim = 8, .base = 30, .sections = {2, 1, 1}}};
  const nw::MultiHeadAttention<> layer{
      {.heads = 2, .query = w, .key = w, .value = w, .output = w, .rope = rope}};
  const Matrix<float> x = random.matrix(9, 16);
  const Matrix<int> video{{0, 0, 0}, {1, 1, 1}, {2, 2, 2}, {27, 2, 2}};
  /// Two words, an image of 2 x 2, and two words.
  const Matrix<int> picture{{0, 0, 0}, {1, 1, 1}, {2, 2, 2}, {2, 2, 3},
                            {2, 3, 2}, {2, 3, 3}, {4, 4, 4}, {5, 5, 5}};

  void feed(Cache& cache, const Matrix<float>& rows, const Matrix<int>& positions = {}) const {
    layer(rows, cache,
          positions.size() > 0 ? std::optional(nw::RopePositions{positions}) : std::nullopt);
  }
  Cache holding(const Matrix<float>& rows, const Matrix<int>& positions = {}) const {
    Cache cache = layer.make_cache();
    feed(cache, rows, positions);
    return cache;
  }
  testing::AssertionResult go_on_alike(Cache a, Cache b) const {
    feed(a, x.bottomRows(1));
    feed(b, x.bottomRows(1));
    return near(a.keys(), b.keys());
  }
  static void evict(Cache& cache, nw::Span gone) {
    struct Policy {
      nw::Span keys;
      void choose(const nw::CacheSlots& /*held*/, std::vector<Index>& evicted) const {
        for (Index key = keys.begin; key < keys.end; ++key) evicted.push_back(key);
      }
    };
    cache.evict(Policy{gone});
  }
};

TEST_F(RopeOffsets, GoBackWithTruncate) {
  for (const bool lists_text : {false, true}) {
    Cache cache = holding(x.topRows(4), video);
    cache.truncate(2);
    feed(cache, x.middleRows(2, 2), lists_text ? Matrix<int>{{2}, {3}} : Matrix<int>());
    EXPECT_TRUE(go_on_alike(cache, holding(x.topRows(4))));
  }
  for (Index length = 1; length <= 8; ++length) {
    Cache cache = holding(x.topRows(8), picture);
    cache.truncate(length);
    EXPECT_TRUE(go_on_alike(cache, holding(x.topRows(length), picture.topRows(length))));
  }
}

TEST_F(RopeOffsets, CloseWithRenumber) {
  Cache cache = holding(x.topRows(8), picture);
  evict(cache, {2, 6});
  cache.renumber({0, 1, 2, 3}, rope);
  Matrix<float> text(4, 16);
  text << x.topRows(2), x.middleRows(6, 2);
  EXPECT_TRUE(go_on_alike(cache, holding(text)));
}

TEST_F(RopeOffsets, FollowTheAcceptedBranch) {
  // The caller's own tree, whose second and third drafts are siblings.
  Cache cache = holding(x.topRows(2));
  feed(cache, x.middleRows(2, 4), Matrix<int>{{2}, {3}, {3}, {4}});
  cache.keep_branch(4, {0, 2});
  Matrix<float> kept = x.topRows(4);
  kept.row(3) = x.row(4);
  EXPECT_TRUE(go_on_alike(cache, holding(kept)));

  // Drafts that a layer turned as one run of text cannot skip one. The caller's own may.
  cache = holding(x);
  EXPECT_REFUSED(cache.keep_branch(3, {0, 2}), "draft 2 is at position 8");
  Cache own = layer.make_cache();
  own.append(x, x);
  own.renumber(count_up(9), rope);
  own = nw::from_arrays(nw::to_arrays(own));
  own.keep_branch(3, {0, 2});
  EXPECT_EQ(own.next_position(), 8);
}

TEST_F(RopeOffsets, ThatOnlyEvictedKeysWouldTellAreNotGuessed) {
  Cache cache = holding(x.topRows(8), picture);
  evict(cache, {2, 6});
  cache.truncate(5);
  const auto decode = [&](const std::optional<nw::RopePositions>& positions) {
    return layer(x.row(0), cache, nw::Window{0, 0}, positions);
  };
  EXPECT_REFUSED(decode({}), "need them too");
  decode(nw::RopePositions{picture.row(5)});
  decode({});
  EXPECT_TRUE(near(cache.keys().bottomRows(1), holding(x.row(0), picture.row(6)).keys()));
}

// After any steps, a cache is what one that only ever had its present words and images would be.
TEST_F(RopeOffsets, FollowAnyHistory) {
  struct Item {
    Matrix<float> rows;
    Matrix<int> places;  // from the item's start
  };
  std::vector<Item> items;
  const auto tokens_before = [&](Index item) {
    Index count = 0;
    for (Index i = 0; i < item; ++i) count += items.begin()[i].rows.rows();
    return count;
  };
  Cache cache = layer.make_cache();
  for (int step = 0; step < 400; ++step) {
    const Index action = items.empty() ? 0 : random.integer(0, 9);
    const Index item = random.integer(0, std::max<Index>(0, std::ssize(items) - 1));
    if (action < 6) {
      const Index kind = random.integer(0, 3);
      const Matrix<int> places = kind == 0   ? Matrix<int>(picture.middleRows(2, 4).array() - 2)
                                 : kind == 1 ? Matrix<int>(video.bottomRows(2).array() - 2)
                                             : Matrix<int>(video.topRows(1));
      int start = 0;
      for (const Item& earlier : items) start += earlier.places.maxCoeff() + 1;
      items.push_back({random.matrix(places.rows(), 16), places});
      feed(cache, items.back().rows,
           kind < 3 ? Matrix<int>(places.array() + start) : Matrix<int>());
    } else if (action == 6) {
      const Index drafts = cache.size() - tokens_before(item);
      random.one_in(2) ? cache.truncate(tokens_before(item)) : cache.keep_branch(drafts, {});
      items.resize(static_cast<std::size_t>(item));
    } else if (action < 9) {
      evict(cache, {tokens_before(item), tokens_before(item + 1)});
      cache.renumber(count_up(cache.size()), rope);
      items.erase(items.begin() + item);
    } else {
      cache = nw::from_arrays(nw::to_arrays(cache));
    }
    Cache fresh = layer.make_cache();
    for (int start = 0; const Item& own : items) {
      feed(fresh, own.rows, own.places.array() + start);
      start += own.places.maxCoeff() + 1;
    }
    ASSERT_TRUE(go_on_alike(cache, fresh)) << step;
  }
}

// Version 1 has only the last offset, and the position from which that holds.
TEST_F(RopeOffsets, OfVersionOneHoldWhereTheyAreKnown) {
  const Cache original = holding(x.topRows(8), picture);
  nw::CacheArrays arrays = nw::to_arrays(original);
  arrays.header = {1, 1, 1, 2, 8, 8, 256, 0, 8, 8, 8, 0, 0, 6, -2, 8, Index{1} << 60};
  Cache cache = nw::from_arrays(arrays);
  EXPECT_EQ(nw::to_arrays(cache), arrays);
  EXPECT_TRUE(go_on_alike(cache, original));

  Cache moved = cache;
  evict(moved, {0, 2});
  moved.renumber(count_up(6), rope);
  EXPECT_TRUE(go_on_alike(moved, holding(x.middleRows(2, 6), picture.bottomRows(6).array() - 2)));
  moved = cache;
  evict(moved, {2, 6});
  EXPECT_REFUSED(moved.renumber(count_up(4), rope), "must move alike");

  // With the end of those keys, the offset is gone too.
  moved = cache;
  evict(moved, {2, 8});
  moved.renumber(count_up(2), rope);
  EXPECT_REFUSED(feed(moved, x.row(2)), "need them too");
  // A gap at their end moves along with them, and stays one.
  moved = cache;
  feed(moved, x.topRows(2));
  evict(moved, {2, 8});
  moved.renumber({1, 2, 9, 10}, rope);
  EXPECT_REFUSED(moved.renumber(count_up(4), rope), "must move alike");
  // The text after them moves freely.
  moved = cache;
  feed(moved, x.topRows(3));
  evict(moved, {8, 10});
  moved.renumber(count_up(9), rope);
  Cache direct = original;
  feed(direct, x.row(2));
  EXPECT_TRUE(go_on_alike(moved, direct));

  cache.truncate(2);
  cache = nw::from_arrays(nw::to_arrays(cache));
  EXPECT_REFUSED(feed(cache, x.row(2)), "need them too");
  feed(cache, x.middleRows(2, 2), Matrix<int>{{2}, {3}});
  EXPECT_TRUE(go_on_alike(cache, holding(x.topRows(4))));
  cache.renumber(count_up(4), rope);
  EXPECT_TRUE(go_on_alike(cache, holding(x.topRows(4))));
}

}  // namespace
}  // namespace tests
