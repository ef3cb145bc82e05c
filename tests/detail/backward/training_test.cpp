// Dropout, the gradients of `partial` and `merge`, those of features in linear time, and of tables.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/product_bits.hpp>

#include "tests/detail/backward/differences.hpp"

namespace tests {
namespace {

double inner_product(const nw::Partial<double>& a, const nw::Partial<double>& b) {
  return a.out.cwiseProduct(b.out).sum() + a.log_weight.cwiseProduct(b.log_weight).sum();
}

/// Two items of two query heads on one key head.
class Training : public testing::Test {
 protected:
  Random random;
  Matrix<double> q = random.matrix<double>(2 * 60, 2 * 5);
  Matrix<double> k = random.matrix<double>(2 * 70, 5);
  Matrix<double> v = random.matrix<double>(2 * 70, 8);
  const nw::Partial<double> of_part{random.matrix<double>(2 * 60, 2 * 8),
                                    random.matrix<double>(2 * 60, 2)};

  nw::Partial<double> part(const auto&... options) {
    return nw::partial(nw::heads(q, 2, 2), nw::heads(k, 1, 2), nw::heads(v, 1, 2), options...);
  }
  nw::Gradients<double> gradients(const auto& of, const auto&... options) {
    return nw::backward(of, nw::heads(q, 2, 2), nw::heads(k, 1, 2), nw::heads(v, 1, 2), options...,
                        nw::Wanted{true, true, true});
  }
  void check_data(const nw::Gradients<double>& all, const std::function<double()>& loss) {
    EXPECT_TRUE(is_gradient(all.queries, q, loss));
    EXPECT_TRUE(is_gradient(all.keys, k, loss));
    EXPECT_TRUE(is_gradient(all.values, v, loss));
  }
};

TEST_F(Training, DropoutDependsOnlyOnTheSeedTheItemTheHeadAndThePositions) {
  const Matrix<float> zeros = Matrix<float>::Zero(2 * 300, 2);
  const auto x = nw::heads(zeros, 2, 2);
  const nw::Dropout dropout{.rate = 0.3, .seed = 7};
  const Matrix<float> all =
      300 * 0.7F * nw::weights(x, x, nw::ScaledDot{}, dropout, nw::Threads{2});
  const Matrix<double> kept = wide(all).array().round();
  EXPECT_TRUE(near(all, kept));
  EXPECT_NEAR(kept.mean(), 0.7, 0.003);
  // Neighbouring keys, queries, heads and items are independent.
  const Eigen::ArrayXXd centred = kept.array() - 0.7;
  for (const auto& [rows, columns] :
       {std::pair(0, 1), {0, 16}, {1, 0}, {1, 1}, {300, 0}, {600, 0}}) {
    EXPECT_NEAR(
        (centred.topLeftCorner(600, 280) * centred.block(rows, columns, 600, 280)).mean() / 0.21, 0,
        0.01);
  }
  const auto shown = [&](const auto&... options) {
    const Matrix<double> few = Matrix<double>::Zero(40, 1);
    return (nw::weights(few.topRows(3), few, nw::ScaledDot{}, options...).array() > 0).eval();
  };
  EXPECT_TRUE(same(shown(dropout, nw::QueryOffset{100}), kept.block(100, 0, 3, 40)));
  EXPECT_FALSE(same(shown(nw::Dropout{0.3, 8}, nw::QueryOffset{100}), kept.block(100, 0, 3, 40)));
  for (const double rate : {-0.1, 1.0, nan})
    EXPECT_REFUSED(shown(nw::Dropout{rate}), "rate of Dropout");
}

TEST_F(Training, PackedSequencesDropWhatTheyWouldAsABatch) {
  const Matrix<float> x = random.matrix(3 * 20, 4);
  const auto batch = nw::heads(x, 1, 3);
  const nw::Dropout dropout{0.5, 7};
  const nw::Segments packed{{0, 20, 40, 60}, {0, 20, 40, 60}};
  const Matrix<float> want = nw::attention(batch, batch, batch, dropout);
  EXPECT_TRUE(near(nw::attention(x, x, x, dropout, packed), want));
  EXPECT_TRUE(near(nw::reference::attention(x, x, x, dropout, packed), want));
  EXPECT_TRUE(near(nw::backward(x, x, x, x, dropout, packed).keys,
                   nw::backward(x, batch, batch, batch, dropout).keys));
  const nw::SelectedKeys chosen{
      Matrix<int>::NullaryExpr(60, 2, [](Index i, Index j) { return int(i / 20 * 20 + j); })};
  EXPECT_TRUE(near(nw::attention(x, x, x, dropout, packed, chosen),
                   nw::reference::attention(x, x, x, dropout, packed, chosen)));
}

TEST_F(Training, APaddedQueryAddsNothingToTheGradientOfASink) {
  const Eigen::Vector2d ones(1, 1);
  const auto of_sink = [&](double padding, const auto& kernel) {
    return nw::backward(Eigen::Vector2d(1, padding), ones, ones, ones, kernel, nw::QueryLengths{1},
                        nw::Sinks{0}, nw::Wanted{.sinks = true}, nw::Wanted{.kernel = true})
        .sinks;
  };
  // Two keys of weight w beside a sink of weight 1 give out = 2w / (2w + 1).
  EXPECT_TRUE(near(of_sink(nan, nw::ScaledDot{0}), column({-2.0 / 9})));
  EXPECT_TRUE(near(of_sink(nan, nw::Features{nw::EluPlusOne{}}), column({-8.0 / 81})));
}

TEST_F(Training, DroppingEveryWeightHidesANaNValueButNotANaNTotal) {
  const Eigen::Vector2d plain(1, 2);
  const Eigen::Vector2d broken(1, nan);
  const nw::Dropout all{1 - 1e-9};
  EXPECT_TRUE(nw::attention(plain, plain, broken, all).isZero());
  EXPECT_TRUE(nw::reference::attention(plain, plain, broken, all).isZero());
  EXPECT_TRUE(nw::attention(plain, broken, plain, all).array().isNaN().all());
  EXPECT_TRUE(nw::reference::attention(plain, broken, plain, all).array().isNaN().all());
}

TEST_F(Training, EveryRouteDropsTheSamePairs) {
  const Matrix<float> x = random.matrix(700, 32);
  const nw::Dropout dropout{0.4, 3};
  const auto check = [&](const Matrix<float>& queries, double allowed, const auto&... options) {
    EXPECT_TRUE(near(nw::attention(queries, x, x, dropout, options...),
                     nw::reference::attention(queries, x, x, dropout, options...), allowed));
  };
  check(x.topRows(2), tolerance<float>, nw::Threads{2});
  check(x.topRows(50), tolerance<float>, nw::Features{nw::EluPlusOne{}}, nw::Causal{});
  check(x.topRows(2), tolerance<float>,
        nw::SelectedKeys{Matrix<int>{{5, 600, 3, 77}, {9, 1, 699, 8}}});
  check(x.topRows(50), 2e-3, nw::ProductBits{8});
}

TEST_F(Training, GradientsOfAPartialWithDropoutEqualThoseOfPyTorch) {
  const auto data = [](int i, Index columns) { return waves(6, columns, 1.3 + i); };
  const nw::Partial<double> of{waves(6, 3, 0.7), waves(6, 1, 0.7)};
  const auto softmax =
      nw::backward(of, data(0, 3), data(1, 3), data(2, 3), nw::ScaledDot{1}, nw::Causal{},
                   nw::Bias{data(3, 6)}, nw::Dropout{0.5, 1}, nw::Wanted{.modifiers = true});
  EXPECT_NEAR(digest({softmax.queries, softmax.keys, softmax.values, softmax.modifiers[0]}),
              3.04309382121, 1e-10);
  const auto linear = nw::backward(of, data(0, 3), data(1, 3), data(2, 3),
                                   nw::Features{nw::EluPlusOne{}}, nw::Causal{});
  EXPECT_NEAR(digest({linear.queries, linear.keys, linear.values}), 1.5159269184, 1e-10);
}

TEST_F(Training, APartialHasGradientsWithDropoutAndSinks) {
  Matrix<double> sinks = column({0.5, 900});  // the second dwarfs all keys
  const auto check = [&](const auto& kernel, double rate) {
    const auto with = [&](const auto& call) {
      return call(kernel, nw::Dropout{rate, 2}, nw::Sinks(sinks), nw::Causal{},
                  nw::QueryOffset{-3});
    };
    const auto loss = [&] {
      nw::Partial<double> found = with([&](const auto&... o) { return part(o...); });
      found.log_weight.col(1).array() -= sinks(1, 0) > 100 ? 900 : 0;
      return inner_product(found, of_part);
    };
    const auto all = with([&](const auto&... o) { return gradients(of_part, o...); });
    check_data(all, loss);
    EXPECT_TRUE(is_gradient(all.sinks, sinks, loss));
  };
  check(nw::ScaledDot{}, 0.3);
  sinks(1, 0) = 2;
  check(nw::Features{nw::EluPlusOne{}}, 0.3);
  check(nw::Features{nw::EluPlusOne{}}, 0);
}

TEST_F(Training, ShardsTrainThroughMerge) {
  const Matrix<bool> first =
      random.matrix(60, 70).array() > 0.95F;  // which some queries see none of
  const Matrix<bool> second = !first.array();
  const nw::Partial<double> a = part(nw::ScaledDot{}, first);
  const nw::Partial<double> b = part(nw::ScaledDot{}, second);
  ASSERT_EQ(a.log_weight.minCoeff(), -inf);
  const auto [of_a, of_b] = nw::backward(of_part, a, b);
  const auto left = gradients(of_a, first, a);
  const auto right = gradients(of_b, second, b);
  const auto whole = gradients(of_part);
  EXPECT_TRUE(near(left.queries + right.queries, whole.queries));
  EXPECT_TRUE(near(left.keys + right.keys, whole.keys));
  EXPECT_TRUE(near(left.values + right.values, whole.values));
  EXPECT_REFUSED(nw::backward(nw::Partial<double>{}, a, b), "one shape");
  EXPECT_REFUSED(gradients(nw::Partial<double>{of_part.out, {}}),
                 "the gradient of log_weight must be 120 x 2");
}

TEST_F(Training, LinearTimeEqualsTheTiles) {
  for (Index seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random draw(seed);
    const Index width = draw.pick({1, 3, 8, 17});
    const Index queries = draw.pick({1, 24, 25, 70});
    const Index keys = draw.pick({1, 30, 100});
    const Index value_dim = draw.pick({1, 8, 19});
    const Matrix<double> g = draw.matrix<double>(2 * queries, 2 * value_dim);
    q = draw.matrix<double>(2 * queries, 2 * width);
    k = draw.matrix<double>(2 * keys, width);
    v = draw.matrix<double>(2 * keys, value_dim);
    const nw::KeyLengths lengths{keys, draw.integer(0, keys)};
    k.bottomRows(keys - lengths[1]).setConstant(nan);
    const auto causal = draw.one_in(4) ? std::nullopt : std::optional(nw::Causal{});
    const nw::QueryOffset offset{draw.integer(-30, 40)};
    const auto unnormalized = draw.maybe(nw::Unnormalized{});
    const auto check = [&](const auto& kernel) {
      const auto on = [&](std::optional<nw::Window> tiles) {
        return gradients(g, kernel, lengths, causal, offset, unnormalized, tiles, nw::Threads{2});
      };
      const auto linear = on({});
      const auto tiles = on(nw::Window{1000, 1000});
      EXPECT_TRUE(near(linear.queries, tiles.queries, 1e-11));
      EXPECT_TRUE(near(linear.keys, tiles.keys, 1e-11));
      EXPECT_TRUE(near(linear.values, tiles.values, 1e-11));
    };
    seed % 3 == 0 ? check(nw::Features{nw::TaylorFeatures{}})
                  : check(nw::Features{nw::EluPlusOne{}});
  }
}

TEST_F(Training, InLinearTimeNaNReachesOnlyWhatItTouches) {
  const nw::Features kernel{nw::EluPlusOne{}};
  const auto clean = gradients(of_part, kernel, nw::Causal{});
  const Matrix<double> kept = v;
  v(45, 0) = nan;  // which query 35 is the first to see
  EXPECT_TRUE(near(gradients(of_part, kernel, nw::Causal{}).queries.topRows(35),
                   clean.queries.topRows(35)));
  v = kept;
  q(30, 0) = nan;  // which sees up to key 40
  EXPECT_TRUE(near(gradients(of_part, kernel, nw::Causal{}).keys.bottomRows(99),
                   clean.keys.bottomRows(99)));

  // On the tiles this would take many minutes.
  const Matrix<float> ones = Matrix<float>::Ones(300'000, 1);
  EXPECT_NEAR(nw::backward(ones, ones, ones, ones, kernel).values.mean(), 1, 1e-2);
}

TEST_F(Training, ASharedBiasHasItsGradientWithTheSameBitsOnAnyThreads) {
  constexpr Index tokens = 600;  // two bands and several pieces
  const Matrix<double> x = random.matrix<double>(2 * tokens, 2);
  const auto heads = nw::heads(x, 2, 2);
  const nw::KeyLengths lengths{tokens, 400};
  for (const nw::Axes& n : {nw::Axes{1, 1, tokens, tokens},
                            {1, 2, tokens, tokens},
                            {2, 1, 1, tokens},
                            {1, 1, tokens, 1},
                            {1, 2, 1, 1}}) {
    Matrix<double> table = random.matrix<double>(n.batch * n.heads * n.tokens, n.dim);
    const nw::Bias bias{nw::Heads<const double>(table.data(), n)};
    const auto on = [&](int threads) {
      return nw::backward(x, heads, heads, heads, bias, nw::Softcap{2}, lengths,
                          nw::Wanted{.modifiers = true}, nw::Threads{threads});
    };
    const auto serial = on(1);
    EXPECT_TRUE(is_gradient(serial.modifiers[0], table, [&] {
      return nw::attention(heads, heads, heads, bias, nw::Softcap{2}, lengths)
          .cwiseProduct(x)
          .sum();
    }));
    const auto threaded = on(3);
    EXPECT_TRUE(same(threaded.modifiers[0], serial.modifiers[0]));
    EXPECT_TRUE(same(threaded.keys, serial.keys));
  }
}

TEST(TableOrder, HeadsThatShareATableRunSideBySideOnOtherEntries) {
  const nw::Shape shape{"test", 1, 12, 12, 400, 400};
  nw::detail::TableOrder order(shape, {1, 1, 400, 400}, 1);
  const std::vector<nw::Span> cuts{{0, 100}, {100, 200}, {200, 300}, {300, 400}};
  for (Index head = 0; head < 12; ++head) order.add(head, 0, head, cuts, cuts);
  EXPECT_EQ(order.rounds().size(), 12U + 6U);  // for 192 cells
  for (const auto& cells : order.rounds()) {
    Eigen::Matrix4i touches = Eigen::Matrix4i::Zero();
    for (const auto& cell : cells) ++touches(cell.band, cell.piece);
    EXPECT_EQ(touches.maxCoeff(), 1);
  }
}

}  // namespace
}  // namespace tests
