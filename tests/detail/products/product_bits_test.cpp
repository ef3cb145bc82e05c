// The products on integers.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/product_bits.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/support/pool.hpp"
#include "tests/support/samples.hpp"

namespace tests {
namespace {

using Bits = std::optional<nw::ProductBits>;

/// The RMS error over that of the right result.
double error_of(const Matrix<float>& got, const Matrix<float>& want) {
  return wide(got - want).norm() / wide(want).norm();
}

double allowed_for(Index bits) { return bits == 8 ? 0.015 : 0.002; }

/// The ways of a long tile on this processor, for so many rows.
nw::detail::Products ways_here(Index rows, Index bits) {
  const nw::detail::Factor wide{64, nw::detail::Access::by_rows, true};
  return nw::detail::choose_products({rows, 256, wide, wide, bits}, nw::detail::active_processor());
}

bool has_integers() { return is_rounded(ways_here(96, 8).values); }

class IntegerProducts : public testing::Test {
  void SetUp() override {
    if (!has_integers()) GTEST_SKIP() << "no products on integers here";
  }
};

class StoredIntegers : public testing::Test {
  void SetUp() override {
    if (!is_rounded(ways_here(1, 8).values)) GTEST_SKIP() << "it needs AVX2 or NEON";
  }
};

Matrix<float> normal_matrix(Random& random, Index rows, Index columns) {
  return Matrix<float>::NullaryExpr(rows, columns,
                                    [&] { return static_cast<float>(normal(random)); });
}

/// Calls `check(q, k, v)` on a few keys that lead a long tail by all sorts of margins. The tail has
/// two levels, whose values are 1 in column 1 and opposite in column 2. The leaders have -1 there.
template <class Check>
void for_each_sink(Index queries, const Check& check) {
  Matrix<float> q = Matrix<float>::Zero(queries, 32);
  q.col(0).setConstant(std::sqrt(32.0F));
  for (Index step = 0; step < 100; ++step) {
    Random random(step);
    const Index keys = random.pick({128, 128, 640}), leaders = random.pick({1, 1, 3, 8});
    Matrix<float> k = Matrix<float>::Zero(keys, 32), v = Matrix<float>::Ones(keys, 32);
    k.col(0).tail(keys / 2).setConstant(random.one_in(2) ? 0 : 0.2F);
    v.col(2).tail(keys / 2).setConstant(-1);
    k.col(0).head(leaders).setConstant(0.15F * static_cast<float>(step));
    v.block(0, 1, leaders, 2).setConstant(-1);
    SCOPED_TRACE(step);
    check(q, k, v);
  }
}

TEST_F(IntegerProducts, WeightsSumToOne) {
  Matrix<float> k = Matrix<float>::Zero(128, 32);
  const Matrix<float> q = Matrix<float>::Identity(1, 32).replicate(64, 1);
  const Matrix<float> ones = Matrix<float>::Ones(128, 32);
  for (const auto& [bits, lead] : {std::pair(8, 6.3F), std::pair(16, 9.75F)}) {
    k(0, 0) = lead;
    EXPECT_TRUE(near(nw::attention(q, k, ones, nw::ScaledDot{1}, Bits(bits)), ones.topRows(64)));
    for (const float spread : {0.1F, 1.0F, 3.0F, 10.0F}) {
      Random random;
      const Matrix<float> x = normal_matrix(random, 300, 32),
                          level = Matrix<float>::Constant(300, 40, -7);
      EXPECT_TRUE(near(nw::attention(Matrix<float>(spread * x), x.colwise().reverse().eval(), level,
                                     nw::Causal{}, Bits(bits)),
                       level));
    }
  }
}

TEST_F(IntegerProducts, ALongTailKeepsItsShare) {
  for_each_sink(48, [](const Matrix<float>& q, const Matrix<float>& k, const Matrix<float>& v) {
    const Matrix<float> wanted = nw::reference::attention(q.row(0), k, v);
    Random random(k.rows());
    const Matrix<float> noise = normal_matrix(random, k.rows(), 64);
    const Matrix<float> of_noise = nw::reference::attention(q.row(0), k, noise);
    for (const Index bits : {8, 16}) {
      const Matrix<float> out = nw::attention(q, k, v, Bits(bits));
      EXPECT_LT((out.rowwise() - wanted.row(0)).cwiseAbs().maxCoeff(), allowed_for(bits));
      EXPECT_TRUE(near(out.col(0), v.col(0).head(48)));
      EXPECT_LT(error_of(nw::attention(q, k, noise, Bits(bits)).topRows(1), of_noise),
                allowed_for(bits));
    }
  });
}

// Some rows or all of the queries, the keys or the values have large channels.
TEST_F(IntegerProducts, ALargeChannelCostsTheOthersNothing) {
  for (Index seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const Index width = seed == 1 ? 128 : random.pick({32, 72, 128});
    Matrix<float> data[] = {normal_matrix(random, 64, width), normal_matrix(random, 256, width),
                            normal_matrix(random, 256, width)};
    const Index size = seed == 1 ? 400 : random.pick({5, 12, 30, 400, 5000});
    const Index every = seed < 30 ? 1 : random.pick({2, 50});
    const Index large = seed == 1 ? 1 : random.pick({1, 1, 8});
    for (Index i = 0; i < data[seed % 3].rows(); i += every)
      data[seed % 3].row(i).head(large).array() += static_cast<float>(size);
    // Or one key would get all of the weight.
    if (seed % 3 == 0 || every > 1)
      data[seed % 3 == 0 ? 1 : 0].leftCols(large) /= static_cast<float>(size);
    const auto& [q, k, v] = data;
    const Matrix<float> wanted = nw::reference::attention(q, k, v);
    for (const Index bits : {8, 16}) {
      const Matrix<float> out = nw::attention(q, k, v, Bits(bits));
      EXPECT_LT(error_of(out.rightCols(24), wanted.rightCols(24)), allowed_for(bits)) << seed;
      EXPECT_LT(error_of(out, wanted), allowed_for(bits)) << seed;
    }
  }
}

TEST_F(IntegerProducts, StayWithinTheirErrorWithAnyOption) {
  for (Index seed = 0; seed < 24; ++seed) {
    Random random(seed);
    const Index queries = random.pick({24, 31, 100}), keys = random.pick({64, 77, 300, 530});
    const Index width = random.pick({32, 40, 64, 112}), value_dim = random.pick({32, 50, 96});
    const Matrix<float> q = random.matrix(queries, 2 * width, -3, 3);
    const Matrix<float> k = random.matrix(keys, width), v = random.matrix(keys, value_dim);
    const Matrix<bool> holes = random.matrix(queries, keys).array() < 0.7F;
    const auto causal = random.maybe(nw::Causal{});
    const auto window = random.maybe(nw::Window{90, 7});
    const auto alibi = random.maybe(nw::Alibi{});
    const auto flags = random.maybe(holes);
    const View own = nw::heads(q, 2);
    const Matrix<float> wanted = nw::reference::attention(own, k, v, causal, window, alibi, flags);
    for (const Index bits : {8, 16}) {
      EXPECT_LT(
          error_of(nw::attention(own, k, v, causal, window, alibi, flags, nw::ProductBits{bits}),
                   wanted),
          allowed_for(bits))
          << seed;
    }
  }
}

TEST(ProductBits, AreUsedWhereTheProcessorHasThem) {
  const Matrix<float> x = Random().matrix(200, 64);
  const auto error = [&](Index bits) {
    return error_of(nw::attention(x, x, x, Bits(bits)), nw::attention(x, x, x, Bits()));
  };
  EXPECT_EQ(error(16) > 0, is_rounded(ways_here(200, 16).values));
  EXPECT_EQ(error(8) > 1e-3, ways_here(200, 8).values == nw::detail::Way::integers_8);
  EXPECT_TRUE(same(nw::attention(wide(x), wide(x), wide(x), Bits(8)),
                   nw::attention(wide(x), wide(x), wide(x))));
  EXPECT_TRUE(same(nw::backward(x, x, x, x, Bits(8)).keys, nw::backward(x, x, x, x).keys));
  const auto linear = nw::signed_weights(nw::dot_product([](auto s) { return s; }));
  EXPECT_TRUE(same(nw::smooth(x, x, x, linear, Bits(8)), nw::smooth(x, x, x, linear)));
  EXPECT_REFUSED(nw::ProductBits{4}, "8 or 16, but are 4");
}

TEST_F(IntegerProducts, ServeAllSizesOfNumbers) {
  const Matrix<float> x = Random().matrix(300, 64);
  const Matrix<float> wanted = nw::reference::attention(x, x, x);
  // The largest sums that the integers can have.
  const Matrix<float> ones = Matrix<float>::Ones(300, 64);
  for (const Index bits : {8, 16}) {
    for (const float size : {1e-30F, 1e-20F, 1e-9F, 1e9F, 1e20F, 1e30F}) {
      const Matrix<float> large = x * size, small = x / size;
      EXPECT_LT(error_of(nw::attention(large, small, large, Bits(bits)) / size, wanted),
                allowed_for(bits));
    }
    EXPECT_TRUE(near(nw::attention(ones, ones, ones, Bits(bits)), ones));
    EXPECT_TRUE(near(nw::log_weights(ones, ones, nw::ScaledDot{}, Bits(bits)),
                     Matrix<float>::Constant(300, 300, 8)));
    EXPECT_TRUE(nw::attention(x, x, Matrix<float>(0 * x), Bits(bits)).isZero(0));
  }
}

TEST(ProductBits, AHiddenKeyChangesNoBitWhateverItHolds) {
  const Matrix<float> x = Random().matrix(330, 64);
  for (const Index bits : {8, 16}) {
    const Matrix<float> clean = nw::attention(x, x, x, nw::Causal{}, Bits(bits));
    EXPECT_TRUE(same(nw::attention(x, x, x, nw::Causal{}, Bits(bits), nw::Threads{2}), clean));
    for (const float junk : {1e30F, NAN, INFINITY}) {
      for (const Index key : {101, 300}) {
        Matrix<float> spoiled = x;
        spoiled(key, 3) = junk;
        const Matrix<float> by_key = nw::attention(x, spoiled, x, nw::Causal{}, Bits(bits));
        const Matrix<float> by_value = nw::attention(x, x, spoiled, nw::Causal{}, Bits(bits));
        EXPECT_TRUE(same(by_key.topRows(key), clean.topRows(key)));
        EXPECT_TRUE(same(by_value.topRows(key), clean.topRows(key)));
        EXPECT_EQ(by_value.col(3).tail(330 - key).array().isFinite().any(), std::isfinite(junk));
        EXPECT_TRUE(by_value.rightCols(60).allFinite());
        EXPECT_TRUE(!std::isnan(junk) || by_key.bottomRows(330 - key).array().isNaN().all());
      }
    }
  }
}

// Few rows read the values where they lie, and coarse rows send a tile down other paths.
TEST(ProductBits, NorDoesItInAnyShapeOrLayout) {
  for (Index seed = 0; seed < 150; ++seed) {
    Random random(seed);
    const Index queries = random.pick({2, 5, 16, 30, 50, 100}), keys = random.pick({64, 130, 300});
    const Index width = random.pick({32, 40}), key = random.integer(0, keys - 1);
    const Matrix<float> q = 2 * normal_matrix(random, queries, width);
    Matrix<float> k = normal_matrix(random, keys, width),
                  v = normal_matrix(random, keys, random.pick({8, 50}));
    const Index large = random.pick({0, 0, keys / 2, keys});
    k.col(1).head(large).array() += 900, v.col(1).head(large).array() += 900;
    Matrix<bool> shown = Matrix<bool>::Ones(queries, keys);
    shown.col(key).head(queries / 2).setZero();
    const Bits bits = seed % 3 == 0 ? Bits() : Bits(seed % 3 * 8);
    const auto attend = [&]() -> Matrix<float> {
      return (seed % 2 == 0 ? nw::attention(q, k, v, shown, bits)
                            : nw::attention(q, k, Eigen::MatrixXf(v), shown, bits))
          .topRows(queries / 2);
    };
    const Matrix<float> clean = attend();
    for (const float junk : {1.0F, 1e30F, NAN}) {
      v.row(key).tail(random.pick({1, v.cols()})).setConstant(junk);
      EXPECT_TRUE(same(attend(), clean)) << seed;
      k.row(key).tail(random.pick({1, width})).setConstant(junk);
      EXPECT_TRUE(same(attend(), clean)) << seed;
    }
  }
}

TEST_F(IntegerProducts, ReadPages) {
  Random random;
  const std::vector<Index> counts{100, 1};
  Pool pool(random, {300, 700}, 1, 64, 16);
  const Matrix<float> q = random.matrix(101, 64);
  EXPECT_TRUE(
      same(nw::attention(q, pool.paged(counts), nw::Causal{}, Bits(8)),
           pool.one_by_one(q, counts, [](const View& own, const View& k, const View& v, Index) {
             return nw::attention(own, k, v, nw::Causal{}, Bits(8));
           })));
}

template <class K, class V>
Matrix<float> from_cache(const Matrix<float>& q, const Matrix<float>& k, const Matrix<float>& v,
                         Bits bits, Index page_tokens = 256, std::optional<nw::Alibi> alibi = {}) {
  nw::KvCache<K, V> cache({.key_dim = k.cols(), .value_dim = v.cols(), .page_tokens = page_tokens});
  cache.append(k, v);
  return nw::attention(q, cache, nw::Causal{}, alibi, bits);
}

template <class K, class V>
void check_stored_integers() {
  for (Index seed = 0; seed < 16; ++seed) {
    Random random(seed);
    const Index keys = random.pick({130, 257, 700}), width = random.pick({24, 64, 100});
    Matrix<float> k = random.matrix(keys, width), v = random.matrix(keys, width + 8);
    Matrix<float> q = random.matrix(random.pick({1, 2, 3, 15}), 3 * width, -2, 2);
    if (seed % 2 == 1) k.col(1).array() += 40, v.col(2).array() += 100;  // so that they are centred
    // The cache's own rounding of that column would let one key dominate, and hide the error.
    const bool has_large_query = seed % 4 == 2 && std::same_as<K, std::int8_t>;
    if (has_large_query) k.col(0).setZero(), q(0, 0) = seed % 8 == 2 ? 100 : 1e5F;
    const auto error = [&](const Matrix<float>& own, std::optional<nw::Alibi> alibi) {
      const auto attend = [&](Bits bits) -> Matrix<float> {
        return from_cache<K, V>(q, own, v, bits, seed % 3 == 0 ? 16 : 256, alibi)
            .middleCols(3, width);
      };
      return error_of(attend(Bits(8)), attend({}));
    };
    EXPECT_LT(error(k, {}), allowed_for(16)) << seed;
    // Each product is further off than float would be. Keys of 0 leave only the values to round.
    EXPECT_GT(error(Matrix<float>::Zero(keys, width), nw::Alibi{}), 2e-6) << seed;
    nw::KvCache<K, V> cache({.key_dim = width, .value_dim = width + 8});
    cache.append(k, v);
    EXPECT_FALSE(same(nw::partial(q, cache, nw::ScaledDot{1}, Bits(8)).log_weight,
                      nw::partial(q, cache, nw::ScaledDot{1}).log_weight));
  }
  for_each_sink(1, [](const Matrix<float>& q, const Matrix<float>& k, const Matrix<float>& v) {
    const Matrix<float> error = from_cache<K, V>(q, k, v, Bits(8)) - from_cache<K, V>(q, k, v, {});
    EXPECT_LT(error.cwiseAbs().maxCoeff(), allowed_for(8) / 3);
    const Matrix<float> ones = Matrix<float>::Ones(v.rows(), 32);
    EXPECT_TRUE(near(from_cache<K, V>(q, k, ones, Bits(8)), ones.row(0)));
  });
}

TEST_F(StoredIntegers, AreMultipliedWhereTheyLie) {
  check_stored_integers<std::int8_t, std::int8_t>();
  check_stored_integers<nw::Int4, nw::Int4>();
  check_stored_integers<std::int8_t, nw::Int4>();
}

template <class S>
void check_hidden_key_in_cache() {
  for (Index seed = 0; seed < 12; ++seed) {
    Random random(seed);
    const Index keys = random.pick({70, 200}), queries = random.pick({2, 7, 30});
    const Matrix<float> q = random.matrix(queries, 40);
    Matrix<float> x = random.matrix(keys, 40);
    x.col(1).array() += seed % 2 == 0 ? 0.0F : 40.0F;
    const auto attend = [&] {
      return from_cache<S, S>(q, x, x, seed < 6 ? Bits(8) : Bits(), seed % 3 == 0 ? 16 : 256);
    };
    const Matrix<float> clean = attend();
    for (const float junk : {1e4F, NAN}) {
      x(keys - 1, 35) = junk;
      const Matrix<float> spoiled = attend();
      EXPECT_TRUE(same(spoiled.topRows(queries - 1), clean.topRows(queries - 1))) << seed;
      EXPECT_EQ(spoiled.bottomRows(1).hasNaN(), std::isnan(junk));
    }
  }
}

TEST(ProductBits, NorDoesOneInACache) {
  check_hidden_key_in_cache<std::int8_t>();
  check_hidden_key_in_cache<nw::Int4>();
}

}  // namespace
}  // namespace tests
