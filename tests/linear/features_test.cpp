#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/linear/approximations.hpp>
#include <nadaraya/linear/memory.hpp>
#include <nadaraya/linear/neural_memory.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/cache_attention.hpp>

#include "tests/kernels/family.hpp"

namespace tests {
namespace law {

// With a window among the draws' masks, these cover the linear route and the tiles alike.
NADARAYA_LAW_KERNEL(Elu, nw::Features{nw::EluPlusOne{}});
NADARAYA_LAW_KERNEL(ReluMap, nw::Features{nw::ReluFeatures{}});
NADARAYA_LAW_KERNEL(Identity, nw::Features{nw::IdentityFeatures{}});
NADARAYA_LAW_KERNEL(UserMap, nw::Features{[](const auto& rows) {
                      return rows.array().exp().rowwise().mean().replicate(1, 3).eval();
                    }});

using Maps = testing::Types<Elu, ReluMap, Identity, UserMap>;

}  // namespace law

INSTANTIATE_TYPED_TEST_SUITE_P(Features, KernelLaws, law::Maps, KernelNames);

namespace {

class FeatureMaps : public testing::Test {
 protected:
  Random random;
  const Matrix<double> x = random.matrix<double>(60, 4, -0.6, 0.6);
  const Matrix<double> v = random.matrix<double>(60, 3);

  Matrix<double> gram(const auto& kernel) { return nw::weights(x, x, kernel, nw::Unnormalized{}); }

  /// Against the exact kernel, over many seeds.
  template <class Map>
  double rms_error(Index features, const auto& exact) {
    double sum = 0;
    for (std::uint64_t seed = 0; seed < 60; ++seed)
      sum += (gram(nw::Features{Map({4, features, seed})}) - gram(exact)).squaredNorm();
    return std::sqrt(sum / 60) / static_cast<double>(x.rows());
  }
};

TEST_F(FeatureMaps, TaylorIsTheSecondOrderSeries) {
  const auto series = nw::dot_product([](auto s) { return 1 + s / 2 + s * s / 8; });
  EXPECT_TRUE(near(nw::smooth(x, x, v, nw::Features{nw::TaylorFeatures{}}, nw::Causal{}),
                   nw::reference::smooth(x, x, v, series, nw::Causal{})));
}

TEST_F(FeatureMaps, TheErrorOfRandomFeaturesFallsAsTheRootOfTheirNumber) {
  const auto exponent = [](double at_16, double at_1024) {
    return std::log(at_1024 / at_16) / std::log(64.0);
  };
  EXPECT_NEAR(exponent(rms_error<nw::PositiveRandomFeatures>(16, nw::ScaledDot{}),
                       rms_error<nw::PositiveRandomFeatures>(1024, nw::ScaledDot{})),
              -0.5, 0.06);
  EXPECT_NEAR(exponent(rms_error<nw::RandomFourierFeatures>(16, nw::Gaussian{}),
                       rms_error<nw::RandomFourierFeatures>(1024, nw::Gaussian{})),
              -0.5, 0.06);
}

TEST_F(FeatureMaps, RandomMapsFollowTheirSeedAndRunInLinearTime) {
  const nw::Features kernel{nw::PositiveRandomFeatures({.dim = 4, .features = 37, .seed = 5})};
  EXPECT_TRUE(same(gram(kernel), gram(nw::Features{nw::PositiveRandomFeatures({4, 37, 5})})));
  EXPECT_FALSE(
      near(gram(kernel), gram(nw::Features{nw::PositiveRandomFeatures({4, 37, 6})}), 1e-3));
  EXPECT_TRUE(matches_reference(x, x, v, kernel, nw::Causal{}));
  EXPECT_REFUSED(nw::attention(v, v, v, kernel), "made for a width of 4, but gets 3");
  EXPECT_REFUSED(nw::RandomFourierFeatures({4, 7}), "must be even");
}

TEST_F(FeatureMaps, NystromIsExactAtItsLandmarks) {
  const nw::Features kernel{nw::NystromFeatures(x.topRows(10).replicate(2, 1), nw::Gaussian{0.7})};
  EXPECT_TRUE(near(nw::smooth(x.topRows(10), x, v, kernel),
                   nw::smooth(x.topRows(10), x, v, nw::Gaussian{0.7})));
  EXPECT_FALSE(near(gram(kernel), gram(nw::Gaussian{0.7}), 1e-3));
}

TEST_F(FeatureMaps, OptionsGiveTheSameOnEitherRoute) {
  const nw::Features kernel{nw::EluPlusOne{}};
  EXPECT_TRUE(matches_reference(x, x, v, kernel, nw::Causal{},
                                nw::Segments{{0, 10, 10, 60}, {0, 3, 20, 60}}, nw::Sinks{0.5}));
  EXPECT_TRUE(
      matches_reference(x, x, v, kernel, nw::Causal{}, nw::KeyLengths{50}, nw::QueryLengths{31}));
  EXPECT_TRUE(matches_reference(x, x, v, kernel, nw::Causal{}, nw::Alibi{}));
  nw::KvCache<double> cache({.heads = 1, .key_dim = 4, .value_dim = 3, .page_tokens = 7});
  cache.append(x, v);
  cache.evict(nw::SlidingWindow{30, 5});
  EXPECT_TRUE(near(nw::smooth(x, cache, kernel, nw::Causal{}),
                   nw::smooth(x, cache, kernel, nw::Window{.after = 0})));
}

TEST_F(FeatureMaps, AMillionTokensAreNoQuadraticWork) {
  const Matrix<float> ones = Matrix<float>::Ones(1'000'000, 1);
  EXPECT_TRUE(same(nw::smooth(ones, ones, ones, nw::Features{nw::ReluFeatures{}}, nw::Causal{},
                              nw::Unnormalized{})
                       .bottomRows(1),
                   column({1e6})));
}

struct EvenKeysUpToTheQuery {
  static constexpr bool is_prefix = true;
  static bool visible(nw::At at) { return at.key <= at.query && at.key % 2 == 0; }
};
struct TheSameWithASpan : EvenKeysUpToTheQuery {
  static nw::Span key_span(nw::At at) { return {0, at.query + 1}; }
};

/// It claims to be a prefix whatever its span is.
struct ClaimedPrefix {
  static constexpr bool is_prefix = true;
  static constexpr bool sees_whole_span = true;
  nw::Span (*key_span)(nw::At);
  [[nodiscard]] bool visible(nw::At at) const { return key_span(at).contains(at.key); }
};

TEST_F(FeatureMaps, TheLinearRouteIsTakenOnlyForTruePrefixes) {
  const nw::Features kernel{nw::EluPlusOne{}};
  const Matrix<double> waves = Matrix<double>::NullaryExpr(
      8, 4, [](Index i, Index j) { return std::sin(static_cast<double>(4 * i + j)); });
  EXPECT_NEAR(nw::smooth(waves, waves, waves, kernel, TheSameWithASpan{})(7, 0), 0.0341184, 1e-7);
  EXPECT_NEAR(nw::smooth(waves, waves, waves, kernel, EvenKeysUpToTheQuery{})(7, 0), 0.0341184,
              1e-7);
  for (const ClaimedPrefix mask :
       std::initializer_list<ClaimedPrefix>{{[](nw::At at) {
                                              return nw::Span{0, at.query + 1 + 3 * at.head};
                                            }},
                                            {[](nw::At at) {
                                              return nw::Span{2, at.query + 1};
                                            }},
                                            {[](nw::At at) {
                                              return nw::Span{0, (at.query / 30 + 1) * 30};
                                            }},
                                            {[](nw::At at) {
                                              return nw::Span{0, 60 - at.query};
                                            }}}) {
    EXPECT_TRUE(matches_reference(nw::heads(x, 2), x.leftCols(2), v, kernel, mask));
  }
}

TEST_F(FeatureMaps, AMapThatThrowsLeavesAStateAsItWas) {
  Index calls_left = -1;
  const nw::Features kernel{nw::elementwise([&](auto number) {
    if (calls_left-- == 0) throw std::domain_error("mine");
    return number;
  })};
  nw::MemoryState<double> state({.heads = 2, .key_dim = 2, .value_dim = 2});
  nw::scan(x, x, x, state, nw::retention(0.9), kernel);
  const Index calls = -1 - calls_left;
  const nw::MemoryState before = state;
  calls_left = calls * 3 / 4;
  EXPECT_THROW(nw::scan(x, x, x, state, nw::retention(0.9), kernel), std::domain_error);
  calls_left = calls * 3 / 4;
  EXPECT_THROW(nw::step(x, x, x, state, nw::retention(0.9), kernel), std::domain_error);
  for (const Index head : {0, 1}) EXPECT_TRUE(same(state.matrix(0, head), before.matrix(0, head)));
}

struct FailingLoss {
  Index* calls_left;
  [[nodiscard]] double slope(double error) const {
    return (*calls_left)-- == 0 ? throw std::domain_error("mine") : error;
  }
};

TEST_F(FeatureMaps, ALossThatThrowsLeavesANetworkAsItWas) {
  Index calls_left = -1;
  nw::NeuralMemory network(nw::NeuralWeights<double>::random(4, 5, 3), FailingLoss{&calls_left},
                           nw::DecayRetention{}, {.tokens = 3});
  network.step(x, v, {.eta = 0.5});
  auto untouched = network;
  calls_left = 100;
  EXPECT_THROW(network.step(x, -v, {.eta = 0.5}), std::domain_error);
  for (auto* memory : {&network, &untouched}) memory->step(x.row(0), v.row(0), {.eta = 0.5});
  EXPECT_TRUE(same(network.recall(x), untouched.recall(x)));
}

}  // namespace
}  // namespace tests
