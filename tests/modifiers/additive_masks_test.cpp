// A `Bias` of 0 and -inf, as engines spell their masks.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/explain.hpp>
#include <nadaraya/masks/lengths.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/pages.hpp"
#include "tests/support/testing.hpp"

namespace tests {
namespace {

enum class Pattern { causal, window, sinks_and_window, blocks, scattered, sloping, dense, count };

/// `rows` is a multiple of the queries, which sit at the last keys.
Matrix<float> additive_mask(Random& random, Pattern pattern, Index rows, Index queries,
                            Index keys) {
  Matrix<float> table(rows, keys);
  for (Index i = 0; i < rows; ++i) {
    const Index at = keys - queries + i % queries, chunk = random.integer(0, 4);
    const bool is_empty = random.one_in(12);
    for (Index j = 0; j < keys; ++j) {
      const bool shows[] = {j <= at,
                            j <= at && at - j < 90,
                            j <= at && (j < 4 || at - j < 70),
                            j / 100 % 5 == chunk,
                            random.one_in(20),
                            j <= at && at - j < 300,
                            true};
      const float bias = pattern >= Pattern::sloping ? static_cast<float>(j - at) / 128
                         : j % 2 == 0                ? 0.0F
                                                     : -0.0F;
      table(i, j) = shows[static_cast<int>(pattern)] && !is_empty ? bias : -INFINITY;
    }
  }
  return table;
}

TEST(AdditiveMasks, EqualTheReferenceInAnyPatternTypeAndLayout) {
  nw::Threads threads{2};
  for (Index seed = 0; seed < 140; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    const auto pattern = static_cast<Pattern>(seed % static_cast<Index>(Pattern::count));
    const Index queries = random.pick({1, 1, 2, 9, 60}), keys = random.pick({64, 130, 600, 2100});
    const Index items = random.pick({1, 2}), heads = random.pick({1, 1, 4}),
                own = random.pick({1, queries});
    const Matrix<float> x = random.matrix(2 * queries, 4 * 16), y = random.matrix(2 * keys, 2 * 16);
    const auto q = nw::heads(x, 4, 2), k = nw::heads(y, 2, 2);
    const Matrix<float> table = additive_mask(random, pattern, items * heads * own, own, keys);
    const Matrix<Eigen::half> halves = table.cast<Eigen::half>();
    const Matrix<Eigen::bfloat16> rough = table.cast<Eigen::bfloat16>();
    const Eigen::MatrixXd by_columns = wide(table);
    const nw::Axes axes{items, heads, own, keys};
    const auto slopes = random.one_in(3) ? std::vector{0.5, 1.0, 0.25, 3.0} : std::vector<double>();
    const nw::Bias biases[] = {
        nw::Bias(nw::Heads(table.data(), axes), slopes),
        nw::Bias(nw::Heads(halves.data(), axes), slopes),
        nw::Bias(nw::Heads(rough.data(), axes), slopes),
        nw::Bias(nw::Heads(by_columns.data(), axes, {heads * own, own, 1, table.rows()}), slopes)};
    const nw::Bias& bias = biases[seed / 7 % 4];
    const auto causal = random.maybe(nw::Causal{});
    const auto softcap = random.maybe(nw::Softcap{2});
    const auto alibi = random.maybe(nw::Alibi{});
    const auto lengths =
        causal || alibi ? std::nullopt : random.maybe(nw::KeyLengths{keys, keys - 3});
    const Matrix<float> out = nw::attention(q, k, k, softcap, bias, alibi, causal, lengths);
    EXPECT_TRUE(
        near(out, nw::reference::attention(q, k, k, softcap, bias, alibi, causal, lengths)));
    EXPECT_TRUE(same(nw::attention(q, k, k, softcap, bias, alibi, causal, lengths, threads), out));
  }
}

// The hidden keys and values lie on pages that fault.
TEST(AdditiveMasks, DoNotReadWhatTheyHide) {
  constexpr Index width = 256, keys = 4096, chunk = 256;  // a chunk is whole pages of any size
  constexpr std::size_t chunk_bytes = chunk * width * sizeof(float);
  const Pages memory(keys / chunk * chunk_bytes);
  const Matrix<float> rows = Random().matrix(chunk, width);
  const auto* const data = reinterpret_cast<const float*>(memory.open(0, chunk_bytes));
  for (const std::size_t open : {0U, 5U, 6U, 11U})
    std::memcpy(memory.open(open * chunk_bytes, chunk_bytes), rows.data(), chunk_bytes);
  const nw::Heads k(data, {1, 1, keys, width});
  for (const Index queries : {1, 100}) {
    for (const Index every : {1, 16}) {
      const Matrix<float> q = Random(1).matrix(queries, width);
      Matrix<float> table = Matrix<float>::Constant(queries, keys, -INFINITY);
      for (const Index open : {0, 5, 6, 11})
        table(Eigen::indexing::all, Eigen::seqN(open * chunk, chunk / every, every)).setZero();
      const Matrix<float> seen = rows(Eigen::seqN(0, chunk / every, every), Eigen::indexing::all);
      EXPECT_TRUE(
          near(nw::attention(q, k, k, nw::Bias{table}), nw::reference::attention(q, seen, seen)));
      EXPECT_EQ(nw::explain(q, k, k, nw::Bias{table}).route.starts_with("each query"), every > 1);
    }
  }
}

TEST(AdditiveMasks, GiveAnItemTheSameBitsInAnyBatch) {
  Random random;
  const Matrix<float> x = random.matrix(2, 32), y = random.matrix(2 * 900, 32);
  Matrix<float> table(2, 900);
  table << additive_mask(random, Pattern::causal, 1, 1, 900),
      Matrix<float>::Constant(1, 900, -INFINITY);
  for (Index key = 3; key < 900; key += 9) table(1, key) = 0;
  const auto k = nw::heads(y, 1, 2);
  const Matrix<float> both =
      nw::attention(nw::heads(x, 1, 2), k, k, nw::Bias{nw::heads(table, 1, 2)});
  for (const Index item : {0, 1}) {
    const auto own = y.middleRows(900 * item, 900);
    EXPECT_TRUE(
        same(nw::attention(x.row(item), own, own, nw::Bias{table.row(item)}), both.row(item)));
  }
}

TEST(AdditiveMasks, KeepTheirWeightsAndGradients) {
  for (Index seed = 0; seed < static_cast<Index>(Pattern::count); ++seed) {
    Random random(seed);
    const Matrix<double> x = random.matrix<double>(40, 2 * 8), k = random.matrix<double>(600, 8);
    const Matrix<double> table =
        wide(additive_mask(random, static_cast<Pattern>(seed), 40, 40, 600));
    const auto q = nw::heads(x, 2);
    // The same as a mask, and a table with nothing to skip.
    const Matrix<bool> shown = table.array() > -inf;
    Matrix<double> finite(40, 2 * 600);
    finite << shown.select(table, 1), shown.select(3 * table, 1);
    const nw::Bias sloped(table, {1, 3}), plain(nw::heads(finite, 2));
    EXPECT_TRUE(near(nw::weights(q, k, nw::ScaledDot{}, sloped, nw::IfEmpty{0}),
                     nw::weights(q, k, nw::ScaledDot{}, plain, shown, nw::IfEmpty{0})));
    const nw::Wanted of_table{.modifiers = true};
    const auto got = nw::backward(x, q, k, k, sloped, of_table),
               wanted = nw::backward(x, q, k, k, plain, shown, of_table);
    EXPECT_TRUE(near(got.queries, wanted.queries));
    EXPECT_TRUE(near(got.keys, wanted.keys));
    EXPECT_TRUE(near(got.values, wanted.values));
    EXPECT_TRUE(near(got.modifiers[0],
                     wanted.modifiers[0].topRows(40) + 3 * wanted.modifiers[0].bottomRows(40)));
  }
}

TEST(AdditiveMasks, RefuseSlopesThatDoNotFit) {
  const Matrix<float> x = Matrix<float>::Zero(3, 3);
  EXPECT_REFUSED(nw::attention(x, x, x, nw::Bias(x, {1, 2})), "a slope for each of the 1 heads");
  EXPECT_REFUSED(nw::attention(x, x, x, nw::Bias(x, {0})), "the slope of a Bias");
}

}  // namespace
}  // namespace tests
