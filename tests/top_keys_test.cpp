#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/product_bits.hpp>
#include <nadaraya/top_keys.hpp>

#include "tests/support/pool.hpp"

namespace tests {
namespace {

/// By a stable sort of all scores, which are rows x (lists * keys).
template <class T>
testing::AssertionResult is_top_of(const nw::TopKeys<T>& top, const Matrix<T>& scores, Index keys) {
  const Index count = top.indices.size() * keys / scores.size();
  std::vector<Index> order(static_cast<std::size_t>(keys));
  for (Index list = 0; list < scores.size() / keys; ++list) {
    const T* const own = scores.data() + list * keys;
    std::iota(order.begin(), order.end(), 0);
    std::partial_sort(
        order.begin(), order.begin() + std::min(count, keys), order.end(),
        [&](Index a, Index b) { return std::pair(-own[a], a) < std::pair(-own[b], b); });
    for (Index i = 0; i < count; ++i) {
      const Index key = i < keys && own[order.begin()[i]] > -inf ? order.begin()[i] : -1;
      const Index found = top.indices.data()[list * count + i];
      if (found != key || top.scores.data()[list * count + i] != (key < 0 ? -inf : own[key]))
        return testing::AssertionFailure()
               << "entry " << i << " of list " << list << " is " << found << ", not " << key;
    }
  }
  return testing::AssertionSuccess();
}

/// Small integers, so that scores are exact and often tied.
Matrix<float> whole_numbers(Random& random, Index rows, Index columns, double most = 3) {
  return random.matrix(rows, columns, -most, most).array().round();
}

/// From (heads * queries) x keys to queries x (heads * keys).
Matrix<float> by_queries(const Matrix<float>& rows, Index heads) {
  Matrix<float> out(rows.rows() / heads, heads * rows.cols());
  for (Index head = 0; head < heads; ++head)
    out.middleCols(head * rows.cols(), rows.cols()) =
        rows.middleRows(head * out.rows(), out.rows());
  return out;
}

TEST(TopKeys, AreThoseOfASort) {
  for (Index seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Index queries = random.pick({1, 7, 130}), keys = random.pick({1, 40, 700, 5000});
    const Index width = random.pick({2, 32}), count = random.pick({1, 10, 60, 600});
    const Matrix<float> q = whole_numbers(random, queries, 4 * width);
    const Matrix<float> k = whole_numbers(random, keys, 2 * width);
    Matrix<float> bias = whole_numbers(random, queries, keys);
    bias = (bias.array() > 1).select(-INFINITY, bias);
    const View own = nw::heads(q, 4), all = nw::heads(k, 2);
    const auto causal = random.maybe(nw::Causal{});
    const auto table = random.maybe(nw::Bias{bias});
    const auto check = [&](const auto& kernel) {
      const Matrix<float> logs = by_queries(nw::log_weights(own, all, kernel, causal, table), 4);
      EXPECT_TRUE(same(nw::key_scores(own, all, kernel, causal, table), logs));
      EXPECT_TRUE(
          is_top_of(nw::top_keys(own, all, kernel, count, causal, table, nw::Threads{seed % 3 + 1}),
                    logs, keys));
    };
    seed % 2 == 0 ? check(nw::ScaledDot{1}) : check(nw::Gaussian{1});
  }
}

TEST(TopKeys, InSpatialOrderAreTheNearestNeighbours) {
  for (Index seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Matrix<float> x = whole_numbers(random, 2100, 1 + seed % 3, 20);
    x.row(5).array() += 1000;
    const auto own = seed % 2 == 0 ? std::optional(nw::LeaveOneOut{}) : std::nullopt;
    const auto check = [&](const auto& kernel) {
      EXPECT_TRUE(is_top_of(nw::top_keys(x, x, kernel, 7, own, nw::Threads{2}),
                            nw::key_scores(x, x, kernel, own), 2100));
    };
    check(nw::Gaussian{0.25});
    check(nw::Epanechnikov{2});
  }
}

TEST(TopKeys, RankPlainWeightsOfAnySign) {
  const Matrix<float> q{{1}}, k{{-2}, {0}, {3}, {-1}, {3}};
  const auto top = nw::top_keys(q, k, nw::Polynomial{1}, 6);
  EXPECT_TRUE(same(top.indices, row({2, 4, 1, 3, 0, -1})));
  EXPECT_TRUE(same(top.scores, row({3, 3, 0, -1, -2, -inf})));
  // The fifth weight underflows, and still comes before those of 0.
  const Matrix<float> bias{{-INFINITY, 0, std::log(2.0F), 5, -500}};
  const auto biased = nw::top_keys(q, k, nw::Relu{}, 5, nw::Bias{bias});
  EXPECT_TRUE(same(biased.indices, row({2, 4, 1, 3, -1})));
  EXPECT_TRUE(near(biased.scores, row({6, 0, 0, 0, -inf})));
}

TEST(TopKeys, HeadWeightsSumEachGroup) {
  for (Index seed = 0; seed < 12; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const Index queries = random.pick({1, 50}), keys = random.pick({60, 5000}),
                group = random.pick({1, 5, 64});
    const Matrix<float> q = whole_numbers(random, queries, 2 * group * 16);
    const Matrix<float> k = whole_numbers(random, keys, 2 * 16),
                        w = whole_numbers(random, queries, 2 * group);
    Matrix<float> wanted = Matrix<float>::Zero(queries, 2 * keys),
                  mask = Matrix<float>::Zero(queries, keys);
    for (Index head = 0; head < 2 * group; ++head) {
      const Matrix<float> dots =
          q.middleCols(head * 16, 16) * k.middleCols(head / group * 16, 16).transpose();
      wanted.middleCols(head / group * keys, keys) += w.col(head).asDiagonal() * dots.cwiseMax(0);
    }
    for (Index i = 0; i < queries; ++i) mask.row(i).tail(queries - 1 - i).setConstant(-INFINITY);
    wanted += mask.replicate(1, 2);
    const View own = nw::heads(q, 2 * group), all = nw::heads(k, 2);
    const nw::Relu kernel{.scale = 1};
    const nw::HeadWeights weights{w};
    EXPECT_TRUE(is_top_of(nw::top_keys(own, all, kernel, 20, weights, nw::Causal{}, nw::Threads{2}),
                          wanted, keys));
    EXPECT_TRUE(near(nw::key_scores(own, all, kernel, weights, nw::Bias{mask}), wanted, 1e-3));
  }
}

TEST(TopKeys, AnInfiniteTermCountsInAnyOrderOfTheHeads) {
  const Matrix<float> k{{INFINITY}, {2}};
  const nw::Relu kernel{.scale = 1};
  for (const float sign : {1.0F, -1.0F}) {
    const Matrix<float> q{{sign, -sign}}, w{{-sign, sign}}, ones{{1, 1}};
    EXPECT_TRUE(
        same(nw::key_scores(nw::heads(q, 2), k, kernel, nw::HeadWeights{w}), row({-inf, -2})));
    EXPECT_REFUSED(nw::top_keys(nw::heads(ones, 2), k, kernel, 1, nw::HeadWeights{w}),
                   "a score of NaN");
  }
}

TEST(TopKeys, ServePagesAndFeedSelectedKeys) {
  Random random;
  const std::vector<Index> counts{3, 1};
  Pool pool(random, {300, 4}, 1, 32, 16);
  const Matrix<float> q = random.matrix(4, 32);
  const auto top = nw::top_keys(q, pool.paged(counts), nw::ScaledDot{}, 5, nw::Causal{});
  EXPECT_TRUE(
      same(top.indices.topRows(3),
           nw::top_keys(q.topRows(3), pool.keys[0], nw::ScaledDot{}, 5, nw::Causal{}).indices));
  EXPECT_EQ(top.indices(3, 4), -1);
  const auto part =
      nw::partial(q, pool.paged(counts), nw::ScaledDot{}, nw::SelectedKeys{top.indices});
  EXPECT_TRUE(near(
      part.log_weight,
      top.scores.unaryExpr([](float s) { return std::exp(s); }).rowwise().sum().array().log()));
  const Matrix<float> many = random.matrix(100, 32);
  EXPECT_TRUE(near(nw::top_keys(many, pool.keys[0], nw::ScaledDot{}, 5, nw::ProductBits{16}).scores,
                   nw::top_keys(many, pool.keys[0], nw::ScaledDot{}, 5).scores, 1e-3));
}

TEST(TopKeys, BadInputIsRefused) {
  Matrix<float> x = Random().matrix(3000, 2);
  EXPECT_REFUSED(nw::top_keys(x, x, nw::Gaussian{}, 0), "at least 1, but is 0");
  EXPECT_REFUSED(nw::top_keys(x, x, nw::Gaussian{}, Index{1} << 62), "overflow");
  EXPECT_REFUSED(nw::top_keys(x, x, nw::Relu{}, 1, nw::HeadWeights{x}),
                 "queries x heads (3000 x 1)");
  EXPECT_TRUE(same(nw::top_keys(x.topRows(1), x.topRows(0), nw::Gaussian{}, 1).indices, row({-1})));
  const Matrix<float> q = x;
  x(2999, 1) = NAN;
  EXPECT_REFUSED(nw::top_keys(q, x, nw::Gaussian{0.01}, 1), "a score of NaN with key 2999");
  EXPECT_REFUSED(nw::top_keys(q, x, nw::Epanechnikov{0.01}, 1), "a score of NaN with key 2999");
  EXPECT_REFUSED(nw::top_keys(q, x, nw::Relu{}, 1), "a score of NaN with key 2999");
  EXPECT_EQ(nw::top_keys(q, x, nw::Gaussian{0.01}, 1, nw::KeyLengths{2999}).indices(7), 7);
}

}  // namespace
}  // namespace tests
