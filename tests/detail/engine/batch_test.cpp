// A sequence's result has the same bits whatever else is in its batch.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/approximations.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/latent_attention.hpp>

#include "tests/support/pool.hpp"

namespace tests {
namespace {

TEST(BatchInvariance, HoldsForPrefillAndDecodeFromPages) {
  Random random;
  const std::vector<Index> counts{1, 300, 1, 5, 70, 1};
  Pool pool(random, {5000, 300, 17, 2500, 3100, 1024}, 2, 32, 16);
  const Matrix<float> q = random.matrix(378, 8 * 32);
  const auto alone = [&](const auto&... options) {
    return pool.one_by_one(q, counts, [&](const View& own, const View& k, const View& v, Index) {
      return nw::attention(own, k, v, options...);
    });
  };
  EXPECT_TRUE(same(nw::attention(q, pool.paged(counts), nw::Causal{}, nw::Threads{2}),
                   alone(nw::Causal{})));
  const std::optional window = nw::Window{700, 0};
  EXPECT_TRUE(same(nw::attention(q, pool.paged(counts), nw::Causal{}, nw::Alibi{}, window),
                   alone(nw::Causal{}, nw::Alibi{}, window)));
}

TEST(BatchInvariance, HoldsForSharedPrefixesWhichRunSideBySide) {
  Random random;
  const std::vector<Index> counts{1, 1, 2, 1};
  Pool pool(random, {2100, 2050, 3300, 2048}, 2, 32, 16);
  for (const std::size_t item : {2U, 3U}) {
    pool.table.row(static_cast<Index>(item)).head(128) = pool.table.row(0).head(128);
    pool.keys[item].topRows(2048) = pool.keys[0].topRows(2048);
    pool.values[item].topRows(2048) = pool.values[0].topRows(2048);
  }
  const Matrix<float> q = random.matrix(5, 4 * 32);
  EXPECT_TRUE(
      same(nw::attention(q, pool.paged(counts), nw::Causal{}),
           pool.one_by_one(q, counts, [](const View& own, const View& k, const View& v, Index) {
             return nw::attention(own, k, v, nw::Causal{});
           })));

  // Each head's two shared splits are read by their three tasks in a row.
  const auto count_rereads = [](nw::detail::Call<float>& call) {
    const nw::detail::Schedule<float> schedule(call.params, call.workspace);
    const Index* const order = call.params.order_tasks(schedule);
    int count = 0;
    for (Index i = 1; order != nullptr && i < schedule.tiling.tasks; ++i) {
      const auto a = schedule.tiling.block(order[i - 1]);
      const auto b = schedule.tiling.block(order[i]);
      count += a.kv_head == b.kv_head && a.split == b.split && a.sequence->batch != 1 &&
               b.sequence->batch != 1;
    }
    return count;
  };
  int rereads = 0;
  nw::detail::with_call<nw::detail::Function::attention>(
      "test", View(nw::heads(q, 4)), pool.paged(counts),
      [&](auto& call, const auto& /*keys*/) { rereads = count_rereads(call); }, nw::ScaledDot{});
  EXPECT_EQ(rereads, 2 * 2 * 2);
}

TEST(BatchInvariance, HoldsOnEveryRouteForPackedSequences) {
  Random random;
  const std::vector<Index> cuts{0, 7, 2300, 2900, 2930};
  const Matrix<float> x = random.matrix(cuts.back(), 2, -3, 3);
  const Matrix<float> y = random.matrix(cuts.back(), 3);
  const auto check = [&](const auto& kernel) {
    const Matrix<float> together = nw::smooth(x, x, y, kernel, nw::Segments{cuts});
    for (std::size_t i = 1; i < cuts.size(); ++i) {
      const auto own = [&](const Matrix<float>& all) -> Matrix<float> {
        return all.middleRows(cuts[i - 1], cuts[i] - cuts[i - 1]);
      };
      EXPECT_TRUE(same(own(together), nw::smooth(own(x), own(x), own(y), kernel))) << i;
    }
  };
  check(nw::ScaledDot{});
  check(nw::Gaussian{0.2});
  check(nw::Epanechnikov{0.5});
  check(nw::Features{nw::EluPlusOne{}});
  check(nw::Features{nw::PositiveRandomFeatures({.dim = 2, .features = 32})});
}

TEST(BatchInvariance, HoldsForEachRowOfAProjection) {
  Random random;
  for (const Index inputs : {45, 320}) {
    const Matrix<float> x = random.matrix(210, inputs);
    const nw::Projection<> map(random.matrix(515, inputs));
    const Matrix<float> all = map(x);
    for (const Index count : {1, 3, 9})
      EXPECT_TRUE(same(map(x.middleRows(190, count)), all.middleRows(190, count))) << count;
  }
}

// With many workers the tasks come in another order, no tiles are kept, the backward pass goes by
// diagonals, and large cells are sorted in pieces.
TEST(ManyWorkers, GiveTheBitsOfOne) {
  Random random;
  const nw::Threads many{7};
  Matrix<float> x = random.matrix(900, 2 * 48);
  const Matrix<float> bias = random.matrix(1, 900);
  const auto check = [&](const auto&... options) {
    const View own = nw::heads(x, 2);
    EXPECT_TRUE(same(nw::attention(own, own, own, options..., many),
                     nw::attention(own, own, own, options...)));
    const auto one = nw::backward(own, own, own, own, options..., nw::Wanted{.modifiers = true});
    const auto all =
        nw::backward(own, own, own, own, options..., nw::Wanted{.modifiers = true}, many);
    EXPECT_TRUE(same(all.queries, one.queries) && same(all.keys, one.keys) &&
                same(all.values, one.values));
    EXPECT_EQ(all.modifiers, one.modifiers);
  };
  check(nw::Causal{});
  check(nw::Segments{{0, 10, 700, 900}}, nw::Bias{bias});
  x(600, 5) = NAN;
  check(nw::Causal{});

  Matrix<float> points = random.matrix(140000, 2);
  points.col(1) = (points.col(1) * 300).array().round() / 100;  // with many ties
  const Matrix<float> y = random.matrix(140000, 1);
  const Matrix<float> fit = nw::smooth(points, points, y, nw::Epanechnikov{0.02});
  EXPECT_TRUE(same(nw::smooth(points, points, y, nw::Epanechnikov{0.02}, many), fit));
  EXPECT_TRUE(near(fit.topRows(5),
                   nw::reference::smooth(points.topRows(5), points, y, nw::Epanechnikov{0.02})));
}

TEST(BatchInvariance, HoldsForGradients) {
  const Matrix<float> x = Random().matrix(1400, 32);
  const Matrix<float> first = x.topRows(700);
  const View both = nw::heads(x, 1, 2);
  const auto together = nw::backward(both, both, both, both, nw::Causal{});
  const auto alone = nw::backward(first, first, first, first, nw::Causal{});
  EXPECT_TRUE(same(together.queries.topRows(700), alone.queries));
  EXPECT_TRUE(same(together.keys.topRows(700), alone.keys));
}

TEST(FewQueries, ReadColumnMajorKeysWhereTheyLie) {
  Random random;
  for (const Index keys : {64, 77, 300, 2100}) {
    const Matrix<float> q = random.matrix(random.pick({1, 5}), 40);
    Eigen::MatrixXf k = random.matrix(keys, 40), v = random.matrix(keys, 21);
    EXPECT_TRUE(matches_reference(q, k, v, nw::Causal{}));
    v(keys - 1, 2) = NAN;
    EXPECT_TRUE(matches_reference(q, k, v, nw::Causal{}));
  }
}

}  // namespace
}  // namespace tests
