// Inputs on which plain floating point loses digits that the library has to keep.
#include <cfenv>
#include <future>
#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/linear/memory_gradients.hpp>
#include <nadaraya/linear/neural_memory.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/latent_attention.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

/// Key `at` scores `peak` and has the value 1. All others score 0 and have the value 3.
struct DominantKey {
  Matrix<float> k;
  Matrix<float> v;
  double wanted;

  DominantKey(Index keys, Index at, float peak)
      : k(Matrix<float>::Zero(keys, 1)), v(Matrix<float>::Constant(keys, 1, 3)) {
    k(at, 0) = peak;
    v(at, 0) = 1;
    const double tail = static_cast<double>(keys - 1) * std::exp(-double{peak});
    wanted = (1 + 3 * tail) / (1 + tail);
  }

  /// Enough heads that the keys are not split, all on the same memory.
  [[nodiscard]] double error(Index group, Index value_dim) const {
    const Matrix<float> wide_values = v.replicate(1, value_dim);
    const Matrix<float> out =
        nw::attention(nw::heads(Matrix<float>::Ones(1, 16 * group), 16 * group),
                      nw::Heads<const float>(k.data(), {1, 16, k.rows(), 1}, {0, 0, 1, 1}),
                      nw::Heads<const float>(wide_values.data(), {1, 16, k.rows(), value_dim},
                                             {0, 0, value_dim, 1}));
    return (wide(out).array() - wanted).abs().maxCoeff() / wanted;
  }
};

TEST(Digits, ALongTailBehindOneKeyIsKept) {
  for (const float peak : {17.8F, 19.0F, 23.5F}) {
    const DominantKey data(131072, 0, peak);
    EXPECT_LT(data.error(1, 16), 1e-5) << peak;
    EXPECT_LT(data.error(1, 1), 1e-5) << peak;
  }
  EXPECT_LT(DominantKey(32768, 5000, 17.8F).error(17, 16), 1e-5);
  EXPECT_LT(DominantKey(1 << 20, 0, 23.5F).error(1, 1), 1e-5);
}

TEST(Digits, SoItIsInACacheOfSmallPages) {
  const DominantKey data(20000, 0, 18);
  nw::KvCache cache({.heads = 1, .key_dim = 1, .value_dim = 1, .page_tokens = 1});
  cache.append(data.k, data.v);
  EXPECT_NEAR(nw::attention(Matrix<float>::Ones(1500, 1), cache)(0), data.wanted, 1e-5);
}

TEST(Digits, SoItIsOnTheLinearRoute) {
  Matrix<float> k = Matrix<float>::Constant(200000, 1, 1e-9F);
  Matrix<float> v = Matrix<float>::Constant(k.rows(), 1, 3);
  k(0) = v(0) = 1;
  const double tail = 199999e-9;
  const nw::Features kernel{nw::ReluFeatures{}};
  const Matrix<float> q = Matrix<float>::Ones(k.rows(), 1);
  EXPECT_NEAR(nw::smooth(q, k, v, kernel, nw::Causal{})(k.rows() - 1), (1 + 3 * tail) / (1 + tail),
              1e-5);
}

TEST(Digits, SoItIsInATotalOverTheQueries) {
  Matrix<float> q = Matrix<float>::Zero(100000, 1);
  q(0) = 17;
  const Matrix<float> one = Matrix<float>::Ones(1, 1);
  EXPECT_NEAR(nw::attention(q, one, one, nw::OverQueries{})(0), 1 / (1 + 99999 * std::exp(-17.0)),
              1e-5);
}

TEST(Digits, ASavedPartialServesUnderAnyBias) {
  const Matrix<float> zero = Matrix<float>::Zero(1, 1);
  const Matrix<float> k = column({0, 1, 2}).cast<float>();
  for (const double size : {-1e9, -1e4, -60.0, 300.0, 1e30}) {
    const nw::Bias bias{Matrix<double>::Constant(1, 3, size)};
    const auto saved = nw::partial(zero, k, k, nw::ScaledDot{}, bias);
    EXPECT_TRUE(near(nw::backward(Matrix<float>::Ones(1, 1), zero, k, k, bias, saved).values,
                     column({1, 1, 1}) / 3, 2e-6))
        << size;
  }
}

#if defined(NADARAYA_X86) || defined(NADARAYA_NEON)

bool keeps_denormals() {
  const volatile float least = std::numeric_limits<float>::min();
  const volatile float half = least / 2;
  return std::bit_cast<std::uint32_t>(float{half}) != 0;
}

TEST(Denormals, CountAsZeroOnEveryThread) {
  const Matrix<float> x = Random().matrix(600, 32);
  const Matrix<float> tiny = Matrix<float>::Constant(600, 32, 1e-40F);
  EXPECT_TRUE(nw::attention(x, x, tiny, nw::Threads{2}).isZero(0));
  EXPECT_TRUE(nw::backward(tiny, x, x, x).values.isZero(0));
  EXPECT_TRUE(nw::Projection<>(x)(tiny).isZero(0));
}

TEST(Denormals, AStateThatDecaysReachesZero) {
  Matrix<float> x = Matrix<float>::Zero(1200, 4);
  x.topRows(8).setOnes();
  nw::MemoryState state({.key_dim = 4, .value_dim = 4});
  nw::step(x, x, x, state, nw::gated_delta_net(-0.1, 0.1));
  EXPECT_TRUE(state.matrix().isZero(0));

  nw::NeuralMemory network(nw::NeuralWeights<float>::random(4, 4, 4));
  network.step(x, x, {.alpha = 0.1, .eta = 0.9});
  EXPECT_TRUE(network.weights().first.isZero(0));
}

TEST(Denormals, TheCallersModeIsKept) {
  const Matrix<float> x = Random().matrix(600, 32);
  const Matrix<float> wanted = nw::attention(x, x, x, nw::ScaledDot{0.25});
  Eigen::ThreadPool pool(2);
  std::fesetround(FE_UPWARD);
  const Matrix<float> got = nw::attention(x, x, x, nw::ScaledDot{0.25}, nw::Threads{pool});
  const auto failing = nw::mask([](nw::At) -> bool { throw std::domain_error("mine"); });
  EXPECT_THROW(nw::attention(x, x, x, failing), std::domain_error);
  const volatile float one = 1;
  const volatile float rounded = one + 1e-20F;
  std::fesetround(FE_TONEAREST);
  EXPECT_GT(float{rounded}, 1);
  EXPECT_TRUE(keeps_denormals());
  EXPECT_TRUE(same(got, wanted));
  std::promise<bool> on_the_pool;
  pool.Schedule([&] { on_the_pool.set_value(keeps_denormals()); });
  EXPECT_TRUE(on_the_pool.get_future().get());
}

#endif

}  // namespace
}  // namespace tests
