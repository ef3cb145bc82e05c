#include "tests/kernels/family.hpp"

#include <nadaraya/backward.hpp>
#include <nadaraya/hopfield.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

namespace tests {
namespace law {

NADARAYA_LAW_KERNEL(
    Deep, nw::mapped([](const auto& rows) { return rows.array().tanh().rowwise().sum().eval(); },
                     nw::Gaussian{2}));

using Family =
    testing::Types<Laplacian, Matern32, Matern52, RationalQuadratic, Uniform, Triangular, Biweight,
                   Tricube, Cosine, Periodic, CosineSimilarity, Polynomial, Sigmoid, Relu, LuongDot,
                   LuongGeneral, LuongConcat, Bahdanau, Sum, Product, SignedSum, Deep>;

}  // namespace law

INSTANTIATE_TYPED_TEST_SUITE_P(Family, KernelLaws, law::Family, KernelNames);

namespace {

const Matrix<double> one_query = row({0.3, -0.4});
const Matrix<double> one_key = row({0.6, 0.0});  // at a distance of 0.5, with a product of 0.18

double weight_of(const auto& kernel, const Matrix<double>& k = one_key) {
  return nw::reference::smooth(one_query, k, column({1}), kernel, nw::Unnormalized{})(0, 0);
}

TEST(Kernels, EachHasItsFormula) {
  const auto expect = [](double got, double want) { EXPECT_NEAR(got, want, 1e-14); };
  expect(weight_of(nw::RationalQuadratic{0.5, 2}), 0.64);
  expect(weight_of(nw::Biweight{}), 0.5625);
  expect(weight_of(nw::Tricube{}), 343.0 / 512);
  expect(weight_of(nw::Periodic{{1.2, 0.8}, 2}), std::exp(-0.75));
  expect(weight_of(nw::CosineSimilarity{2}), std::exp(1.2));
  expect(weight_of(nw::CosineSimilarity{2}, row({0, 0})), 1);
  expect(weight_of(nw::Polynomial{3, 2, -1}), -2 * 0.18 * 0.18 * 0.18);
  expect(weight_of(nw::Sigmoid{-1, 1}), 1 / (1 + std::exp(0.82)));
  expect(weight_of(nw::Relu{3, 1}) + weight_of(nw::Relu{3, -1}), 0.54);
  expect(weight_of(nw::LuongDot{}), std::exp(0.18));
  expect(weight_of(nw::LuongGeneral(column({1, 2})), row({3})), std::exp(-1.5));
  expect(weight_of(nw::Bahdanau(row({1, 2}), row({0.5}), {2}), row({3})),
         std::exp(2 * std::tanh(1.0)));
  expect(weight_of(nw::LuongConcat(row({1, 2, 0.5}), {2}), row({3})), std::exp(2 * std::tanh(1.0)));
  expect(weight_of(nw::Biweight{} * nw::Laplacian{} + 3 * nw::Uniform{}),
         0.5625 * std::exp(-0.5) + 3);
}

TEST(Kernels, GaussianAndSoftmaxAgreeOnKeysOfUnitLength) {
  Random random;
  const Matrix<double> q = random.matrix<double>(20, 8, -2, 2);
  const Matrix<double> k = random.matrix<double>(50, 8);
  const Matrix<double> unit = k.rowwise().normalized();
  const nw::Gaussian gaussian{std::pow(8.0, 0.25)};
  EXPECT_TRUE(near(nw::attention(q, unit, k), nw::smooth(q, unit, k, gaussian)));
  EXPECT_FALSE(near(nw::attention(q, k, k), nw::smooth(q, k, k, gaussian), 1e-3));
}

TEST(Kernels, MapsServeOtherWidthsAndCaches) {
  Random random;
  const Matrix<float> q = random.matrix(9, 5);
  const Matrix<float> k = random.matrix(300, 3);
  const nw::LuongGeneral kernel(random.matrix(5, 3));
  EXPECT_TRUE(matches_reference(q, k, k, kernel));
  std::vector caches(2, nw::KvCache<float>({.heads = 1, .key_dim = 3, .value_dim = 3}));
  caches[0].append(k.topRows(7), k.topRows(7));
  caches[1].append(k, k);
  EXPECT_TRUE(
      near(nw::attention(nw::heads(q, 1), nw::batch_of(caches, {4, 5}), kernel).bottomRows(5),
           nw::attention(q.bottomRows(5), caches[1].keys(), caches[1].values(), kernel)));
  EXPECT_REFUSED(nw::attention(k, k, k, kernel), "must be 3 x 3, but are 5 x 3");
  EXPECT_REFUSED(
      nw::attention(k, k, k,
                    nw::mapped([](const auto& rows) { return rows.topRows(1); }, nw::Gaussian{})),
      "must keep the 300 rows");
  const auto none = k.topRows(0);
  const auto sum = nw::Periodic{} + nw::Gaussian{};
  EXPECT_TRUE(same(nw::attention(k, none, none, sum), 0 * k));
  EXPECT_TRUE(same(nw::backward(none, none, k, k, sum).keys, 0 * k));
  EXPECT_REFUSED(nw::attention(k, k, k, -1 * nw::Gaussian{}), "factor must be positive");
}

TEST(Kernels, OverQueriesIsTheColumnSoftmax) {
  Random random;
  const Matrix<float> slots = random.matrix(30, 8, -3, 3);
  const Matrix<float> x = random.matrix(1100, 8);
  const Matrix<double> weights = (wide(slots) * wide(x).transpose()).array().exp();
  const Matrix<double> shares = weights.array().rowwise() / weights.colwise().sum().array();
  EXPECT_TRUE(near(nw::weights(slots, x, nw::LuongDot{}, nw::OverQueries{}), shares));
  EXPECT_TRUE(
      near(nw::attention(slots, x, x, nw::LuongDot{}, nw::OverQueries{}), shares * wide(x)));
  EXPECT_TRUE(near(nw::attention(slots, x, x, nw::LuongDot{}, nw::OverQueries{.then_keys = true}),
                   shares.rowwise().sum().cwiseInverse().asDiagonal() * shares * wide(x)));
  const auto keys = nw::heads(x.leftCols(4), 2, 2);
  EXPECT_TRUE(matches_reference(nw::heads(slots, 4, 2), keys, keys, nw::OverQueries{},
                                nw::Epanechnikov{3}, nw::Window{.before = 40, .after = 0},
                                nw::Alibi{}, nw::Threads{2}));
}

TEST(Hopfield, RetrievalDescendsToAStoredPattern) {
  Random random;
  const Matrix<double> patterns = random.matrix<double>(20, 64).cwiseSign();
  const Matrix<double> cues = patterns.topRows(5) * 0.3 + random.matrix<double>(5, 64, -0.5, 0.5);
  const nw::Hopfield memory(patterns, 0.5);
  const auto found = memory.retrieve(cues, std::optional(nw::Threads{2}));
  EXPECT_TRUE(found.converged);
  EXPECT_TRUE(near(found.states, patterns.topRows(5), 1e-6));
  EXPECT_TRUE((memory.energy(memory.update(cues)).array() < memory.energy(cues).array()).all());
  EXPECT_FALSE(memory.retrieve(cues, {.max_iterations = 1}).converged);
  EXPECT_REFUSED(memory.update(cues.col(0)), "Hopfield::update: the states must have 64 columns");
  EXPECT_REFUSED(memory.retrieve(cues, {.tolerance = nan}), "the tolerance");
  EXPECT_TRUE(near(nw::Hopfield(row({3, 4}), 2).energy(row({0, 1})), column({9})));
}

}  // namespace
}  // namespace tests
