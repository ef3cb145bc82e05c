// A user's own types, on the optional members that the built-in ones use.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

struct EveryThirdColumn {
  Index* rows_asked;

  static bool visible(nw::IndexedAt at) { return at.column % 3 == at.row % 3; }
  void visible_row(nw::IndexedAt at, Index count, bool* flags) const {
    ++*rows_asked;
    for (Index i = 0; i < count; ++i, ++at.column) flags[i] = visible(at);
  }
};

struct ByParity {
  static double bias_at(nw::At at) { return (at.query - at.key) % 2 == 0 ? 0.5 : -1; }
  static std::pair<Index, Index> table_size() { return {1, 2}; }
  static Index entry_at(nw::At at) { return (at.query - at.key) % 2 == 0 ? 0 : 1; }
};

/// Its newest row is the one before `oldest`.
struct Ring {
  const Matrix<float>* rows;
  Index oldest;

  [[nodiscard]] nw::KeyShape key_shape() const { return {1, 2, rows->rows(), 20, 20}; }
  [[nodiscard]] nw::KeyRun<float> run_at(Index /*item*/, Index head, Index key) const {
    const Index row = (oldest + key) % rows->rows();
    const nw::RowRun<float> run{&(*rows)(row, 20 * head), rows->cols()};
    return {run, run, rows->rows() - row};
  }
};

TEST(Hooks, AMaskThatAnswersForARow) {
  const Matrix<float> x = Random().matrix(50, 40);
  Index rows_asked = 0;
  EXPECT_TRUE(matches_reference(x, x, x, EveryThirdColumn{&rows_asked}));
  EXPECT_EQ(rows_asked, 50);
}

TEST(Hooks, ATableOfBiases) {
  const Matrix<double> x = Random().matrix<double>(30, 4);
  const Matrix<double> even = Matrix<double>::NullaryExpr(
      30, 30, [](Index i, Index j) { return (i - j) % 2 == 0 ? 1.0 : 0.0; });
  const nw::Bias same_bias{1.5 * even.array() - 1};
  const nw::Wanted wanted{.modifiers = true};
  EXPECT_TRUE(near(nw::attention(x, x, x, ByParity{}), nw::attention(x, x, x, same_bias)));
  EXPECT_NEAR(nw::backward(x, x, x, x, ByParity{}, wanted).modifiers[0](0),
              nw::backward(x, x, x, x, same_bias, wanted).modifiers[0].cwiseProduct(even).sum(),
              1e-12);
}

TEST(Hooks, AKeySourceWhoseTilesSpanSeveralRuns) {
  static_assert(nw::KeySource<Ring> && nw::KeySource<nw::KvCache<>>);
  const Matrix<float> x = Random().matrix(300, 40);
  Matrix<float> turned(300, 40);
  turned << x.bottomRows(77), x.topRows(223);
  for (const Index queries : {1, 50}) {
    EXPECT_TRUE(same(nw::attention(x.topRows(queries), Ring{&turned, 77}, nw::Causal{}),
                     nw::attention(nw::heads(x.topRows(queries), 2), nw::heads(x, 2),
                                   nw::heads(x, 2), nw::Causal{})));
  }
}

}  // namespace
}  // namespace tests
