// Features that underflow or overflow in float, against plain features in double, where they do
// not.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/alignment.hpp>
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/approximations.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

/// The same features with no logs.
template <class Map>
struct WithoutLogs {
  nw::Features<Map> kernel;

  template <class T>
  Matrix<T> operator()(const Matrix<T>& rows) const {
    return kernel.map_queries(rows);
  }
  template <class T>
  [[nodiscard]] Matrix<T> backward(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    return kernel.backward_queries(gradient, rows);
  }
};

class FeatureRange : public testing::Test {
 protected:
  using Window = std::optional<nw::Window>;

  /// A log near -200 is rounded by 8e-6 in float.
  static constexpr double allowed = 2e-4;

  /// Two query heads on one key head. A window leads to the tiles.
  template <class Map>
  void check(const Map& map, const Matrix<float>& q, const Matrix<float>& k) {
    const nw::Features kernel{map};
    const nw::Features plain{WithoutLogs<Map>{kernel}};
    const Matrix<float> v = random.matrix(k.rows(), 5);
    const nw::Partial<float> of{random.matrix(q.rows(), 10), random.matrix(q.rows(), 2)};
    const nw::Partial<double> wide_of{wide(of.out), wide(of.log_weight)};
    for (int i = 0; i < 8; ++i) {
      SCOPED_TRACE(i);
      const auto causal = i % 2 == 0 ? std::optional(nw::Causal{}) : std::nullopt;
      const Window window = i / 2 % 2 == 0 ? Window() : nw::Window{.before = 20};
      const auto sinks = i / 4 == 0 ? std::nullopt : std::optional(nw::Sinks{-150, 0});
      const auto got = nw::partial(nw::heads(q, 2), k, v, kernel, causal, window, sinks);
      const auto want =
          nw::partial(nw::heads(wide(q), 2), wide(k), wide(v), plain, causal, window, sinks);
      EXPECT_TRUE(near(got.out, want.out, allowed));
      EXPECT_TRUE(near(got.log_weight, want.log_weight));
      const auto found = nw::backward(of, nw::heads(q, 2), k, v, kernel, causal, window, sinks, got,
                                      nw::Wanted{.sinks = true});
      const auto exact = nw::backward(wide_of, nw::heads(wide(q), 2), wide(k), wide(v), plain,
                                      causal, window, sinks, nw::Wanted{.sinks = true});
      EXPECT_TRUE(near(found.queries, exact.queries, allowed));
      EXPECT_TRUE(near(found.keys, exact.keys, allowed));
      EXPECT_TRUE(near(found.values, exact.values, allowed));
      EXPECT_TRUE(near(found.sinks, exact.sinks, allowed));
    }
  }

  Random random;
  const nw::Features<nw::EluPlusOne> elu{{}};
};

TEST_F(FeatureRange, ALoneKeyGivesItsValueAtAnySize) {
  const nw::Features performer{nw::PositiveRandomFeatures({.dim = 1, .features = 16})};
  const Matrix<float> seven{{7}};
  for (const float size : {12.0F, -60.0F, -120.0F, -1e4F, -1e15F, 1e15F}) {
    const Matrix<float> x{{size}};
    for (const Window& window : {Window(), Window({.before = 1})}) {
      EXPECT_TRUE(near(nw::smooth(x, x, seven, performer, window), seven)) << size;
      EXPECT_TRUE(near(nw::smooth(x, x, seven, elu, window), seven)) << size;
    }
    EXPECT_TRUE(near(nw::reference::smooth(x, x, seven, performer), seven)) << size;
  }
  const Matrix<float> huge{{1e30F}};
  EXPECT_TRUE(near(nw::smooth(huge, huge, seven, elu, Window()), seven));
  EXPECT_TRUE(near(nw::smooth(huge, huge, seven, elu, Window({.before = 1})), seven));
  const Matrix<float> low{{-80}};
  EXPECT_TRUE(near(nw::smooth(low, huge, seven, elu, nw::Unnormalized{}) / (7e30 * std::exp(-80.0)),
                   column({1})));
  const Matrix<double> far{{-1000}};
  EXPECT_TRUE(near(nw::smooth(far, far, wide(seven), elu), seven));
}

TEST_F(FeatureRange, EveryRouteHasTheResultAndTheGradients) {
  const Matrix<float> q = random.matrix(60, 2 * 3);
  const Matrix<float> k = random.matrix(70, 3);
  check(nw::EluPlusOne{}, q.array() - 110, k);
  check(nw::EluPlusOne{}, q.array() - 50, k.array() - 100);
  // The queries peak where the keys underflow, and the other way round.
  check(nw::EluPlusOne{}, q.rowwise() + Eigen::RowVector3f(0, -150, -150).replicate<1, 2>(),
        k.rowwise() + Eigen::RowVector3f(-150, 0, -149));
  // Only some queries need the logs: those that are far out, or see only keys that are.
  Matrix<float> some_queries = q;
  Matrix<float> some_keys = k;
  some_queries.block(50, 3, 3, 3).array() -= 120;
  some_keys.topRows(15).array() -= 120;
  check(nw::EluPlusOne{}, some_queries, some_keys);
  check(nw::PositiveRandomFeatures({.dim = 3, .features = 21}), q.array() + 9, k.array() - 8);
}

TEST_F(FeatureRange, SoHasABatchOfWideRowsWithPadding) {
  const Matrix<float> q = random.matrix(2 * 130, 2 * 20).array() - 60;
  const Matrix<float> k = 30 * random.matrix(2 * 300, 2 * 20).array() - 90;
  const Matrix<float> g = random.matrix(2 * 130, 2 * 17);
  const Matrix<float> v = random.matrix(2 * 300, 2 * 17);
  for (const double rate : {0.0, 0.2}) {
    const auto on = [&]<class T>(T /*scalar*/, const auto& kernel) {
      const auto view = [](const Matrix<float>& x) {
        return nw::heads(Matrix<T>(x.cast<T>()), 2, 2);
      };
      return nw::backward(view(g), view(q), view(k), view(v), kernel, nw::Causal{},
                          nw::KeyLengths{300, 90}, nw::QueryLengths{100, 130}, nw::Dropout{rate},
                          nw::Threads{2});
    };
    const auto found = on(0.0F, elu);
    const auto exact = on(0.0, nw::Features{WithoutLogs<nw::EluPlusOne>{elu}});
    EXPECT_TRUE(near(found.queries, exact.queries, allowed));
    EXPECT_TRUE(near(found.keys, exact.keys, allowed));
    EXPECT_TRUE(near(found.values, exact.values, allowed));
  }
}

TEST_F(FeatureRange, SoHaveValuesThatTheWeightsWouldTakeOutOfRange) {
  const Matrix<float> x = random.matrix(40, 3);
  const Matrix<float> v = random.matrix(40, 3);
  for (const auto& [shift, size] : {std::pair(-15.0F, 1e-28F), std::pair(1e7F, 1e28F)}) {
    const Matrix<float> far = x.array() + shift;
    for (const Window& window : {Window(), Window({.before = 50})}) {
      EXPECT_TRUE(near(nw::smooth(far, far, Matrix<float>(size * v), elu, window) / size,
                       nw::smooth(far, far, v, elu, window)))
          << size;
    }
  }
}

TEST_F(FeatureRange, ALaterTokenChangesNoBit) {
  const Matrix<float> q = random.matrix(60, 2 * 5);
  const Matrix<float> k = random.matrix(60, 5);
  const Matrix<float> v = random.matrix(60, 3);
  Matrix<float> g = random.matrix(60, 2 * 3);
  const auto run = [&](const auto& kernel, const Window& window, Index seen) {
    g.bottomRows(60 - seen).setZero();
    const auto on = [&](const Matrix<float>& keys, const Matrix<float>& values) {
      const auto of = nw::backward(g, nw::heads(q, 2), keys, values, kernel, nw::Causal{}, window);
      Matrix<float> all(60, 6 + 10 + 5 + 3);
      all << nw::smooth(nw::heads(q, 2), keys, values, kernel, nw::Causal{}, window), of.queries,
          of.keys, of.values;
      all.bottomLeftCorner(60 - seen, 6).setZero();
      return all;
    };
    for (const double spoiler : {nan, inf, -300.0, 1e30}) {
      Matrix<float> keys = k;
      Matrix<float> values = v;
      keys.row(seen).setConstant(static_cast<float>(spoiler));
      values.row(seen).setConstant(static_cast<float>(spoiler));
      EXPECT_TRUE(same(on(keys, v), on(k, v))) << spoiler << " at " << seen;
      EXPECT_TRUE(same(on(k, values), on(k, v))) << spoiler << " at " << seen;
    }
  };
  const nw::Features performer{nw::PositiveRandomFeatures({.dim = 5, .features = 21})};
  for (const Index seen : {41, 24, 1}) {
    for (const Window& window : {Window(), Window({.before = 20})}) {
      run(elu, window, seen);
      run(performer, window, seen);
    }
  }
}

TEST_F(FeatureRange, TheRestOfTheBatchChangesNoBit) {
  const auto run = [&](const auto& kernel, Index tokens) {
    Matrix<float> x = random.matrix(3 * tokens, 5);
    x.topRows(tokens).array() -= 200;
    const Matrix<float> g = random.matrix(3 * tokens, 5);
    const auto on = [&](Index first, Index items) {
      const auto view = [&](const Matrix<float>& rows) {
        return nw::heads(Matrix<float>(rows.middleRows(first * tokens, items * tokens)), 1, items);
      };
      const nw::Window window{.before = 20};
      const auto of = nw::backward(view(g), view(x), view(x), view(g), kernel, window);
      Matrix<float> all(items * tokens, 4 * 5);
      all << nw::smooth(view(x), view(x), view(g), kernel, window), of.queries, of.keys, of.values;
      return all;
    };
    EXPECT_TRUE(same(on(0, 3).middleRows(tokens, tokens), on(1, 1))) << tokens;
  };
  for (const Index tokens : {1, 3, 37}) {
    run(elu, tokens);
    run(nw::Features{nw::PositiveRandomFeatures({.dim = 5, .features = 21})}, tokens);
    run(nw::Features{nw::RandomFourierFeatures({.dim = 5, .features = 22})}, tokens);
    run(nw::LuongGeneral(random.matrix(5, 5)), tokens);
    run(nw::Bahdanau(random.matrix(3, 5), random.matrix(3, 5), {1, -2, 3}), tokens);
  }
}

TEST_F(FeatureRange, SoHasACombination) {
  const Matrix<float> x = random.matrix(40, 3).array() - 100;
  const Matrix<float> g = random.matrix(40, 3);
  const auto kernel = elu * nw::Gaussian{};
  const auto plain = nw::Features{WithoutLogs<nw::EluPlusOne>{elu}} * nw::Gaussian{};
  const Matrix<double> a = wide(x);
  EXPECT_TRUE(near(nw::smooth(x, x, g, kernel), nw::smooth(a, a, wide(g), plain), allowed));
  EXPECT_TRUE(near(nw::backward(g, x, x, g, kernel).keys,
                   nw::backward(wide(g), a, a, wide(g), plain).keys, allowed));
}

}  // namespace
}  // namespace tests
