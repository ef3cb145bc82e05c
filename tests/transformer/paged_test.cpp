// Keys in a caller's own memory: pages, ggml's blocks, and a key source of one's own.
#include <nadaraya/formats/ggml.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/support/hex.hpp"
#include "tests/support/pool.hpp"

namespace tests {
namespace {

TEST(PagedKeys, RaggedBatchesEqualEachSequenceAlone) {
  for (Index seed = 0; seed < 24; ++seed) {
    Random random(seed);
    std::vector<Index> lengths, counts;
    for (int i = 0; i < 4; ++i) {
      lengths.push_back(random.pick({0, 1, 16, 17, 90, 300, 600}));
      counts.push_back(std::min(lengths.back() + 1, random.pick({0, 1, 1, 3, 40})));
    }
    const Index width = random.pick({3, 24, 64});
    Pool pool(random, lengths, 2, width, random.pick({1, 5, 16, 256}), seed % 3);
    const Matrix<float> q = random.matrix(std::reduce(counts.begin(), counts.end()), 4 * width);
    const auto window = random.maybe(nw::Window{50, 0});
    EXPECT_TRUE(near(nw::attention(q, pool.paged(counts), nw::Causal{}, nw::Alibi{}, window),
                     pool.one_by_one(q, counts,
                                     [&](const View& own, const View& k, const View& v, Index) {
                                       return nw::reference::attention(own, k, v, nw::Causal{},
                                                                       nw::Alibi{}, window);
                                     })))
        << seed;
  }
}

TEST(PagedKeys, ServeOtherKernelsAndResults) {
  Random random;
  const std::vector<Index> counts{20, 2};
  Pool pool(random, {700, 33}, 1, 3, 4);
  const Matrix<float> q = random.matrix(22, 3);
  const auto check = [&](const auto& kernel) {
    EXPECT_TRUE(
        near(nw::partial(q, pool.paged(counts), kernel).out,
             pool.one_by_one(q, counts, [&](const View& own, const View& k, const View& v, Index) {
               return nw::reference::smooth(own, k, v, kernel);
             })));
  };
  check(nw::Gaussian{0.3});
  check(nw::Features{nw::EluPlusOne{}});
  EXPECT_TRUE(near(nw::weights(q, pool.paged(counts), nw::ScaledDot{}).topRows(20),
                   nw::weights(q.topRows(20), pool.keys[0], nw::ScaledDot{})));
}

TEST(PagedKeys, ABadTableIsRefusedBeforeAnythingIsWritten) {
  Random random;
  Pool pool(random, {20, 8}, 1, 4, 8);
  const Matrix<float> q = random.matrix(2, 4);
  Matrix<float> out = Matrix<float>::Zero(2, 4);
  const auto attend = [&] { nw::attention_into(out, q, pool.paged()); };
  for (const int page : {-1, 6}) {
    const int kept = std::exchange(pool.table(0, 2), page);
    EXPECT_REFUSED(attend(), "sequence 0 names page " + std::to_string(page));
    pool.table(0, 2) = kept;
  }
  for (const Index length : {Index{-1}, Index{25}, std::numeric_limits<Index>::max()}) {
    pool.lengths[1] = length;
    EXPECT_REFUSED(attend(), "room for 3 pages of 8 keys, but sequence 1 has");
  }
  pool.lengths = {1, 2, 3};
  EXPECT_REFUSED(attend(), "key_counts needs one number, or one for each of the 2 rows");
  pool.lengths = {20, 8};
  EXPECT_REFUSED(nw::attention(q, pool.paged({2, 1})), "take 3 queries");
  const View smaller(pool.value_pages.data(), {5, 1, 8, 4});
  EXPECT_REFUSED(nw::attention(q, nw::PagedKeys(pool.view(pool.key_pages), smaller, pool.table, 1)),
                 "both pools must have the same pages");
  EXPECT_TRUE(out.isZero());
}

TEST(PagedKeys, TheOutputMayLieInThePool) {
  Random random;
  Pool pool(random, {8, 8}, 1, 4, 8);
  const Matrix<float> q = random.matrix(2, 4);
  const Matrix<float> wanted = nw::attention(q, pool.paged());
  auto out = Matrix<float>::Map(&pool.key_pages(pool.table(1, 0), 0), 2, 4);
  nw::attention_into(out, q, pool.paged());
  EXPECT_TRUE(same(out, wanted));
}

TEST(Batches, MayBeEmptyAndChangeSize) {
  Random random;
  Pool pool(random, {9, 5}, 2, 4, 4);
  const Matrix<float> q = random.matrix(3, 16);
  nw::Partial<float> part;
  for (const Index count : {1, 2, 0}) {
    const std::array counts{count, Index{count > 0}};
    const auto some = q.topRows(counts[0] + counts[1]);
    nw::partial_into(part, some, pool.paged(counts), nw::ScaledDot{});
    EXPECT_TRUE(same(part.out, nw::attention(some, pool.paged(counts))));
    EXPECT_EQ(part.log_weight.rows(), some.rows());
  }
  // It is resized only once the queries, which lie in it, have been read.
  part.out = q;
  nw::partial_into(part, part.out.topRows(2), pool.paged(), nw::ScaledDot{});
  EXPECT_TRUE(same(part.out, nw::attention(q.topRows(2), pool.paged())));

  const Matrix<float> none(0, 16);
  pool.table.resize(0, 3);
  pool.lengths.clear();
  EXPECT_TRUE(same(nw::attention(none, pool.paged(), nw::Causal{}), none));
  const std::vector<nw::KvCache<>> caches;
  EXPECT_TRUE(same(nw::attention(none, nw::batch_of(caches), nw::Sinks{1, 2, 3, 4}), none));
  Matrix<float> narrower(0, 8);
  nw::attention_into(narrower, none, nw::batch_of(caches));
  EXPECT_REFUSED(nw::attention(q, nw::batch_of(caches)), "take 0 queries");
  const View nothing = nw::heads(none, 4, 0);
  EXPECT_TRUE(same(nw::attention(nothing, nothing, nothing), none));
}

// The gguf package made these blocks and read them back; see bench/checks/model_values.py.
TEST(Ggml, BlocksGiveTheNumbersThatGgufReads) {
  const auto q8 = blocks_from<nw::GgmlQ8>(
      "0126527e6e2bd39182af02547e6d29d18f83b104567f6c27cf8e83b306577f6b25cd0d008e84b509587f6922cb8d"
      "85b60b5a7f6820c98c85b80d5b7f671ec88b86ba0f5d");
  const auto q4 = blocks_from<nw::GgmlQ4>(
      "f5b5d38031051b6fbffdf8d38031051b6fbfd1806fbffdf7d27021062b6fcffdf7c27021");
  const nw::Heads<const nw::GgmlQ8> keys(q8.data(), {1, 1, 1, 2});
  const nw::Heads<const nw::GgmlQ4> values(q4.data(), {1, 1, 1, 2});
  const auto expect = [](const Matrix<float>& got, const Matrix<double>& every_seventh) {
    for (Index i = 0; i < 10; ++i) EXPECT_NEAR(got.data()[7 * i] / every_seventh(i), 1, 1e-6) << i;
  };
  const Matrix<float> units = Matrix<float>::Identity(64, 64);
  expect(nw::log_weights(units, nw::detail::view_keys(keys, values), nw::ScaledDot{1}),
         row({1.923126, -1.899673, -2.650162, 0.9146576, 2.9785, 6.973743e-06, -9.530783e-05,
              -4.261732e-05, 7.981062e-05, 7.206202e-05}));
  expect(nw::attention(units.topRows(1), keys, values),
         row({1.861572, -1.861572, -2.606201, 0.7446289, 2.978516, 1.245737e-05, -8.72016e-05,
              -3.737211e-05, 7.474422e-05, 7.474422e-05}));
}

TEST(Ggml, PagesOfBlocksEqualTheirNumbers) {
  Random random;
  std::vector<nw::GgmlQ8> q8(std::size_t{304} * 3);
  std::vector<nw::GgmlQ4> q4(q8.size());
  Matrix<float> k(304, 96), v(304, 96);
  for (std::size_t i = 0; i < q8.size(); ++i) {
    q8[i].scale = Eigen::half(random.uniform(-0.01, 0.01));
    q4[i].scale = Eigen::half(random.uniform(-0.2, 0.2));
    for (auto& x : q8[i].integers) x = static_cast<std::int8_t>(random.integer(-128, 127));
    for (auto& x : q4[i].pairs) x = static_cast<std::uint8_t>(random.integer(0, 255));
    for (std::size_t c = 0; c < 32; ++c) {
      const int nibble = c < 16 ? q4[i].pairs[c] % 16 : q4[i].pairs[c - 16] / 16;
      k.data()[32 * i + c] =
          static_cast<float>(q8[i].scale) * static_cast<float>(q8[i].integers[c]);
      v.data()[32 * i + c] = static_cast<float>(q4[i].scale) * static_cast<float>(nibble - 8);
    }
  }
  const nw::Heads<nw::GgmlQ8> keys(q8.data(), {19, 1, 16, 3});
  const nw::Heads<nw::GgmlQ4> values(q4.data(), {19, 1, 16, 3});
  const auto table = Eigen::RowVectorX<std::uint8_t>::LinSpaced(19, 0, 18);
  for (const Index count : {1, 7, 60}) {
    const Matrix<float> q = random.matrix(count, 96);
    EXPECT_TRUE(near(nw::attention(q, nw::PagedKeys(keys, values, table, 299, count), nw::Causal{}),
                     nw::reference::attention(q, k.topRows(299), v.topRows(299), nw::Causal{})));
  }
  const nw::Heads<nw::GgmlQ8> apart(q8.data(), {19, 1, 8, 3}, {48, 0, 6, 2});
  const nw::Heads<nw::GgmlQ4> fewer(q4.data(), {19, 1, 8, 3});
  EXPECT_REFUSED(nw::attention(k.topRows(1), nw::PagedKeys(apart, fewer, table, 1)), "adjacent");
}

}  // namespace
}  // namespace tests
