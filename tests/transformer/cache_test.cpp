#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

struct Chosen {
  std::vector<Index> slots;
  void choose(const nw::CacheSlots& /*all*/, std::vector<Index>& evicted) const { evicted = slots; }
};

template <class Storage>
void check_chunks(double rounding) {
  using T = typename nw::KvCache<Storage>::Scalar;
  for (const Index width : {1, 24, 80}) {
    Random random(width);
    const Matrix<T> q = random.matrix<T>(330, 4 * width);
    const Matrix<T> k = random.matrix<T>(330, 2 * width);
    const Matrix<T> v = random.matrix<T>(330, 2 * (width + 8));
    nw::KvCache<Storage> cache({.heads = 2,
                                .key_dim = width,
                                .value_dim = width + 8,
                                .page_tokens = width == 24 ? 37 : 256});
    Matrix<T> out(330, 2 * v.cols());
    for (Index first = 0, count = 0; first < 330; first += count) {
      count = std::min(330 - first, random.pick({1, 1, 2, 5, 16, 70}));
      cache.append(k.middleRows(first, count), nw::heads(v.middleRows(first, count), 2));
      nw::attention_into(out.middleRows(first, count), q.middleRows(first, count), cache,
                         nw::Causal{}, nw::Alibi{});
    }
    EXPECT_TRUE(near(cache.keys(), k, rounding));
    EXPECT_TRUE(near(cache.values(), v, rounding));
    EXPECT_TRUE(near(
        out, nw::reference::attention(nw::heads(q, 4), nw::heads(cache.keys(), 2),
                                      nw::heads(cache.values(), 2), nw::Causal{}, nw::Alibi{})));
  }
}

TEST(Cache, DecodingInChunksEqualsOneCausalPass) {
  check_chunks<float>(0);
  check_chunks<double>(0);
  check_chunks<Eigen::half>(0x1p-11);
  check_chunks<Eigen::bfloat16>(0x1p-8);
  check_chunks<std::int8_t>(0.5 / 127);
  check_chunks<nw::Int4>(0.25);
}

// A worker that keeps its tiles packs more keys than its next block needs, and another may not.
TEST(Cache, AQuantisedKeyIsDecodedAlikeWhereverItsTileEnds) {
  const Matrix<float> x = Random().matrix(96, 32).rowwise() + Eigen::RowVectorXf::Unit(32, 0) * 9;
  nw::KvCache<std::int8_t> cache({.key_dim = 32, .value_dim = 32});
  cache.append(x, x);
  const Matrix<float> units = Matrix<float>::Identity(32, 32);
  const Matrix<float> whole = nw::log_weights(units, cache, nw::ScaledDot{1});
  cache.truncate(95);
  EXPECT_TRUE(same(nw::log_weights(units, cache, nw::ScaledDot{1}), whole.leftCols(95)));
}

TEST(Cache, FourBitsKeepSmallChannelsBesideLargeOnes) {
  Random random;
  const Matrix<float> noise = random.matrix(600, 64);
  const auto error = [](const Matrix<float>& rows) {
    nw::KvCache<std::int8_t, nw::Int4> cache({.key_dim = 64, .value_dim = 64, .page_tokens = 600});
    cache.append(rows, rows);
    EXPECT_EQ(cache.bytes(), 600 * (76 + 40));
    return std::sqrt((cache.values() - rows).squaredNorm() / static_cast<float>(rows.size()));
  };
  EXPECT_LT(error(noise), 0.052);  // 9% of the noise
  Matrix<float> rows = noise;
  rows.col(5).array() += 1000;  // the centre takes this off
  EXPECT_LT(error(rows), 0.075);
  rows = noise;
  rows.col(5) *= 30;  // without the rotation, the rest of its block would be lost: 0.41
  EXPECT_LT(error(rows), 0.16);
  EXPECT_EQ(error(Matrix<float>::Zero(600, 64)), 0);
  EXPECT_REFUSED(nw::KvCache<nw::Int4>({.key_dim = 1025, .value_dim = 1}), "up to a width of 1024");
  EXPECT_REFUSED(
      (nw::KvCache<std::int8_t, nw::Int4>({.key_dim = 8, .value_dim = 8, .values_in_keys = true})),
      "a storage of their own");
}

TEST(Cache, ANaNInFourBitsReachesOnlyTheQueriesThatSeeIt) {
  Matrix<float> x = Random().matrix(40, 40);
  const Matrix<float> q = x;
  x(39, 3) = NAN;
  nw::KvCache<nw::Int4> cache({.key_dim = 40, .value_dim = 40});
  cache.append(x, x);
  for (const Index count : {2, 40}) {
    const Matrix<float> out = nw::attention(q.bottomRows(count), cache, nw::Causal{});
    EXPECT_TRUE(out.topRows(count - 1).allFinite());
    EXPECT_TRUE(out.bottomRows(1).hasNaN());
  }
}

TEST(Cache, AnyKernelAndAnyResult) {
  const Matrix<float> x = Random().matrix(2500, 3);
  nw::KvCache cache({.heads = 1, .key_dim = 3, .value_dim = 3});
  EXPECT_TRUE(nw::attention(x.topRows(2), cache).isZero());
  cache.append(x, x);
  const auto q = x.topRows(20);
  EXPECT_TRUE(near(nw::smooth(q, cache, nw::Gaussian{0.2}),
                   nw::reference::smooth(q, x, x, nw::Gaussian{0.2})));
  EXPECT_TRUE(near(nw::partial(q, cache, nw::ScaledDot{}).log_weight,
                   nw::partial(q, x, x, nw::ScaledDot{}).log_weight));
  EXPECT_TRUE(near(nw::weights(q, cache, nw::ScaledDot{}), nw::weights(q, x, nw::ScaledDot{})));
}

// Caches that copy each other, against plain lists of positions and keys.
TEST(Cache, CopiesTruncationAndEvictionKeepEveryRow) {
  Random random;
  std::vector caches(3, nw::KvCache({.heads = 2, .key_dim = 1, .value_dim = 1, .page_tokens = 8}));
  std::vector<std::vector<std::pair<Index, float>>> models(3);
  for (int step = 0; step < 3000; ++step) {
    const auto which = static_cast<std::size_t>(random.integer(0, 2));
    auto& cache = caches[which];
    auto& model = models[which];
    const Index action = random.integer(0, 9);
    if (action < 5) {
      const Matrix<float> rows = random.matrix(random.integer(0, 12), 2);
      for (Index i = 0; i < rows.rows(); ++i)
        model.emplace_back(cache.next_position() + i, rows(i, 1));
      cache.append(rows, -rows);
    } else if (action < 8) {
      Chosen chosen;
      for (Index slot = cache.size() - 1, odds = random.pick({2, 30}); slot >= 0; --slot) {
        if (!random.one_in(odds)) continue;
        chosen.slots.push_back(slot);
        model.erase(model.begin() + slot);
      }
      ASSERT_EQ(cache.evict(chosen), std::ssize(chosen.slots));
    } else if (action == 8) {
      cache.truncate(std::max<Index>(0, cache.next_position() - random.integer(0, 9)));
      std::erase_if(model, [&](const auto& slot) { return slot.first >= cache.next_position(); });
    } else {
      cache = caches[(which + 1) % 3];
      model = models[(which + 1) % 3];
    }
    for (std::size_t i = 0; i < 3; ++i) {
      const Matrix<float> keys = caches[i].keys();
      ASSERT_EQ(keys.rows(), std::ssize(models[i]));
      ASSERT_TRUE(same(caches[i].values(), -keys));
      for (std::size_t slot = 0; slot < models[i].size(); ++slot) {
        ASSERT_EQ(
            std::pair(caches[i].held_slots().positions[slot], keys(static_cast<Index>(slot), 1)),
            models[i][slot]);
      }
    }
  }
}

TEST(Cache, PositionsSurviveASlidingWindow) {
  const Matrix<float> x = Random().matrix(700, 16);
  const auto shown =
      nw::either(nw::Window{.before = 50}, nw::mask([](nw::At at) { return at.key < 4; }));
  const nw::RelativeBias bias(Random().matrix(32, 1));
  nw::KvCache cache({.heads = 1, .key_dim = 16, .value_dim = 16, .page_tokens = 32});
  Matrix<float> out(700, 16);
  for (Index first = 0; first < 700; first += 7) {
    cache.append(x.middleRows(first, 7), x.middleRows(first, 7));
    out.middleRows(first, 7) =
        nw::attention(x.middleRows(first, 7), cache, nw::Causal{}, shown, nw::Alibi{}, bias);
    cache.evict(nw::SlidingWindow{.recent = 50, .first = 4});
  }
  EXPECT_TRUE(near(out, nw::reference::attention(x, x, x, nw::Causal{}, shown, nw::Alibi{}, bias)));
  EXPECT_EQ(cache.size(), 54);
  EXPECT_LE(cache.bytes(), 6 * 32 * 32 * Index{sizeof(float)});
}

TEST(Cache, AChunkDoesNotOverwriteWhatItsFirstQueriesNeed) {
  nw::KvCache<double> cache({.heads = 1, .key_dim = 1, .value_dim = 1});
  const Matrix<double> zeros = column({0, 0, 0});
  cache.append(zeros, column({1, 2, 4}));
  cache.evict(nw::SlidingWindow{3});
  cache.append(zeros, column({8, 16, 32}));
  EXPECT_TRUE(agrees(nw::attention(zeros, cache, nw::Causal{}, nw::Window{.before = 2}),
                     column({4.66666666667, 9.33333333333, 18.6666666667})));
}

TEST(Cache, NanInATruncatedSlotStaysThere) {
  nw::KvCache<double> cache({.heads = 1, .key_dim = 1, .value_dim = 1});
  cache.append(column({0, 1, nan}), column({10, 20, nan}));
  cache.truncate(2);
  EXPECT_TRUE(agrees(nw::attention(column({1}), cache), column({17.3105857863})));

  nw::KvCache<std::int8_t> bytes({.heads = 1, .key_dim = 2, .value_dim = 2});
  bytes.append(row({0, 0}), row({1, inf}));
  EXPECT_TRUE(nw::attention(Matrix<float>::Ones(1, 2), bytes).array().isNaN().all());
}

TEST(Cache, HeavyHittersAndLifespans) {
  nw::KvCache<double> cache({.heads = 1, .key_dim = 1, .value_dim = 1});
  const Matrix<double> k = column({0, 5, 1, 4, 2, -9});
  cache.append(k, k);
  cache.set_lifespans({4, 9, 3, 9, 0});
  Eigen::VectorXd totals(6);
  nw::attention(column({1}), cache, nw::KeyTotals{totals});
  cache.add_weights(totals);
  nw::KvCache<double> other = cache;
  cache.evict(nw::HeavyHitters{.recent = 1, .heavy = 2});
  EXPECT_EQ(positions_of(cache), (std::vector<Index>{1, 3, 5}));
  EXPECT_EQ(cache.held_slots().weights[1], totals[3]);
  other.evict(nw::Expired{});
  EXPECT_EQ(positions_of(other), (std::vector<Index>{0, 2, 3, 4}));
}

TEST(Cache, OneCallServesManySequences) {
  Random random;
  const std::array<Index, 4> counts{3, 0, 1, 40};
  std::vector<nw::KvCache<Eigen::half>> caches;
  for (const Index keys : {2300, 5, 0, 90}) {
    caches.emplace_back(nw::CacheOptions{2, 16, 16})
        .append(random.matrix(keys, 32), random.matrix(keys, 32));
  }
  caches[3].evict(nw::SlidingWindow{60, 2});
  const Matrix<float> q = random.matrix(44, 64);
  const Matrix<float> out =
      nw::attention(q, nw::batch_of(caches, counts), nw::Causal{}, nw::Alibi{}, nw::Threads{2});
  Index first = 0;
  for (std::size_t i = 0; i < 4; first += counts[i++]) {
    EXPECT_TRUE(
        near(out.middleRows(first, counts[i]),
             nw::attention(q.middleRows(first, counts[i]), caches[i], nw::Causal{}, nw::Alibi{})));
  }
  EXPECT_TRUE(
      near(nw::attention(q.topRows(2), nw::batch_of(std::array{&caches[1], &caches[3]})).row(1),
           nw::attention(q.row(1), caches[3])));
  const nw::Gaussian by_query{nw::per_query({2, 3})};
  EXPECT_TRUE(near(
      nw::smooth(q.topRows(2), nw::batch_of(std::array{&caches[1], &caches[3]}), by_query).row(1),
      nw::smooth(q.row(1), caches[3], nw::Gaussian{3})));
  EXPECT_REFUSED(nw::attention(q, nw::batch_of(caches)), "take 4 queries");
}

TEST(Cache, AFailedCallLeavesItAsItWas) {
  nw::KvCache<Eigen::half> cache({.heads = 2, .key_dim = 2, .value_dim = 2, .page_tokens = 4});
  Matrix<float> x = Matrix<float>::Ones(9, 4);
  cache.append(x.topRows(3), x.topRows(3));
  EXPECT_REFUSED(cache.append(x, x.topRows(2)), "9 keys and 2 values");
  EXPECT_REFUSED(cache.append(x, x.leftCols(2)), "the values must be 2 heads of width 2");
  EXPECT_REFUSED(cache.append(nw::heads(x, 4), x), "the keys must be");
  EXPECT_REFUSED(cache.set_lifespans({1, -1}), "negative");
  x(8, 3) = 1e6;
  EXPECT_REFUSED(cache.append(x, x), "1e+06 is too large");
  EXPECT_REFUSED(cache.truncate(4), "from 0 to 3");
  EXPECT_REFUSED(cache.evict(Chosen{{0, 3}}), "there are 3 slots");
  EXPECT_REFUSED(cache.add_weights(column({1, nan, 1})), "key 1");
  EXPECT_REFUSED(nw::attention(x.leftCols(3), cache), "multiple of the head width 2");
  EXPECT_TRUE(same(cache.keys(), x.topRows(3)));
  EXPECT_EQ(cache.next_position(), 3);
  EXPECT_EQ(cache.held_slots().weights[0], 0);
  EXPECT_REFUSED(nw::KvCache({.heads = 2}), "must be positive");
}

TEST(Cache, AWindowThatNeedsAnEvictedKeyAfterARewindIsRefused) {
  const auto rewound = [](Index recent) {
    nw::KvCache<double> cache({.heads = 1, .key_dim = 1, .value_dim = 1});
    cache.append(Matrix<double>::Zero(8, 1), column({1, 2, 4, 8, 16, 32, 64, 128}));
    cache.evict(nw::SlidingWindow{.recent = recent, .first = 1});
    cache.truncate(6);
    cache.append(column({0}), column({100}));
    return cache;
  };
  const Matrix<double> q = column({0});
  const nw::Window window{.before = 2};
  const auto with_first = nw::either(window, nw::FirstTokens{1});
  auto cache = rewound(3);
  EXPECT_REFUSED(nw::attention(q, cache, nw::Causal{}, window), "key at 4, which was evicted");
  EXPECT_REFUSED(nw::attention(q, nw::batch_of(std::array{&cache}), with_first), "evicted");
  EXPECT_REFUSED(nw::attention(q, cache, nw::mask([](nw::At at) { return at.query - at.key < 3; })),
                 "evicted");
  EXPECT_REFUSED(nw::attention(q, cache, nw::Causal{}), "key at 1, which was evicted");
  EXPECT_TRUE(agrees(nw::attention(q, rewound(4), nw::Causal{}, window), column({148 / 3.})));
  EXPECT_TRUE(agrees(nw::attention(q, rewound(4), with_first), column({149 / 4.})));
  cache.append(q, column({3}));
  EXPECT_TRUE(agrees(nw::attention(q, cache, window), column({45})));
}

TEST(Cache, ALargeConstantChannelCostsInt8NoDigits) {
  Matrix<float> k = Matrix<float>::Zero(96, 32);
  Matrix<float> v(96, 32);
  for (Index j = 0; j < 96; ++j) {
    k.row(j).head(2) << static_cast<float>(j % 3), 600;
    v.row(j).setConstant(static_cast<float>(10 << (j % 3)));
  }
  nw::KvCache<std::int8_t> cache({.heads = 1, .key_dim = 32, .value_dim = 32});
  cache.append(k, v);
  EXPECT_NEAR(nw::attention(Eigen::RowVectorXf::Unit(32, 0), cache, nw::ScaledDot{1})(0), 32.40,
              0.1);
}

TEST(Cache, NorDoSeveralThatDriftBehindAnOddFirstToken) {
  Random random;
  Matrix<float> x = random.matrix(300, 2 * 45);
  for (const Index c : {3, 4, 40, 77})
    x.col(c) += Eigen::VectorXf::LinSpaced(300, 900, 903) * (c == 4 ? -1 : 1);
  x.row(0) = random.matrix(1, 90);
  const nw::CacheOptions options{.heads = 2, .key_dim = 45, .value_dim = 45, .page_tokens = 16};
  nw::KvCache<std::int8_t> whole(options);
  whole.append(x, x);
  EXPECT_LT((whole.keys() - x).cwiseAbs().maxCoeff(), 0.02);
  EXPECT_LT((whole.values() - x).cwiseAbs().maxCoeff(), 0.02);

  nw::KvCache<std::int8_t> pieces(options);
  for (Index i = 0; i < 300; ++i) {
    pieces.append(random.matrix(2, 90), random.matrix(2, 90));
    pieces.truncate(i);
    pieces.append(x.row(i), x.row(i));
  }
  EXPECT_TRUE(same(pieces.keys(), whole.keys()));
  pieces.evict(nw::SlidingWindow{.recent = 20, .first = 3});
  EXPECT_TRUE(same(pieces.keys().bottomRows(20), whole.keys().bottomRows(20)));
  for (const Index queries : {1, 40}) {
    const Matrix<float> q = random.matrix(queries, 90, -0.01, 0.01);
    EXPECT_TRUE(near(nw::attention(q, pieces),
                     nw::reference::attention(nw::heads(q, 2), nw::heads(pieces.keys(), 2),
                                              nw::heads(pieces.values(), 2))));
  }
}

}  // namespace
}  // namespace tests
