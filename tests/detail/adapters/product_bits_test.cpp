// The products on integers. Where the processor has none, the results are exact, and so pass too.
#include "tests/support/pool.hpp"

namespace tests {
namespace {

using Bits = std::optional<nw::ProductBits>;

/// The RMS error over that of the right result.
double error_of(const Matrix<float>& got, const Matrix<float>& want) {
  return wide(got - want).norm() / wide(want).norm();
}

double allowed_for(Index bits) { return bits == 8 ? 0.015 : 0.002; }

TEST(ProductBits, StayWithinTheirErrorWithAnyOption) {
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
  const nw::detail::IntegerDots fast = nw::detail::fast_integer_dots();
  EXPECT_EQ(error(16) > 0, fast.of_16_bits);
  EXPECT_EQ(error(8) > 1e-3, fast.of_8_bits);
  EXPECT_TRUE(same(nw::attention(wide(x), wide(x), wide(x), Bits(8)),
                   nw::attention(wide(x), wide(x), wide(x))));
  EXPECT_TRUE(same(nw::backward(x, x, x, x, Bits(8)).keys, nw::backward(x, x, x, x).keys));
  EXPECT_REFUSED(nw::ProductBits{4}, "8 or 16, but are 4");
}

TEST(ProductBits, ServeSignedWeightsAndAllSizesOfNumbers) {
  const Matrix<float> x = Random().matrix(300, 64);
  const auto linear = nw::signed_weights(nw::dot_product([](auto s) { return s; }));
  EXPECT_LT(error_of(nw::smooth(x, x, x, linear, nw::Unnormalized{}, Bits(8)),
                     nw::reference::smooth(x, x, x, linear, nw::Unnormalized{})),
            allowed_for(16));
  const Matrix<float> wanted = nw::reference::attention(x, x, x);
  // The largest sums that the integers can have.
  const Matrix<float> ones = Matrix<float>::Ones(300, 64);
  for (const Index bits : {8, 16}) {
    for (const float size : {1e-20F, 1e20F}) {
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

TEST(ProductBits, ReadPages) {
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
void check_stored_integers() {
  for (Index seed = 0; seed < 10; ++seed) {
    Random random(seed);
    const Index keys = random.pick({130, 257, 700}), width = random.pick({24, 64, 100});
    const Index queries = random.pick({1, 2, 3, 15});
    Matrix<float> k = random.matrix(keys, width), v = random.matrix(keys, width + 8);
    const Matrix<float> q = random.matrix(queries, 3 * width, -2, 2);
    if (seed % 2 == 1) k.col(1).array() += 40, v.col(2).array() += 100;  // so that they are centred
    const auto attend = [&](Bits bits) {
      nw::KvCache<K, V> cache(
          {.key_dim = width, .value_dim = width + 8, .page_tokens = seed % 3 == 0 ? 16 : 256});
      cache.append(k, v);
      return nw::attention(q, cache, nw::Causal{}, bits);
    };
    const Matrix<float> clean = attend(Bits(8));
    // The large column would hide the error of the others.
    const Matrix<float> offset = ((clean.array() > 50).template cast<float>() * 100).matrix();
    EXPECT_LT(error_of(clean - offset, attend({}) - offset), allowed_for(8)) << seed;
    k(keys - 1, 0) = v(keys - 1, 0) = NAN;
    const Matrix<float> spoiled = attend(Bits(8));
    EXPECT_TRUE(near(spoiled.topRows(queries - 1), clean.topRows(queries - 1))) << seed;
    EXPECT_TRUE(spoiled.bottomRows(1).hasNaN());
  }
}

TEST(ProductBits, MultiplyTheIntegersOfACacheWhereTheyLie) {
  check_stored_integers<std::int8_t, std::int8_t>();
  check_stored_integers<nw::Int4, nw::Int4>();
  check_stored_integers<std::int8_t, nw::Int4>();
}

}  // namespace
}  // namespace tests
