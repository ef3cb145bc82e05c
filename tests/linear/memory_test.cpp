#include <nadaraya/core/threads.hpp>
#include <nadaraya/linear/memory.hpp>
#include <nadaraya/linear/neural_memory.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

using Eigen::VectorXd;

/// Two key heads with two query heads each. The gates have a column for each head, or each channel.
struct Sequence {
  Index key_dim, value_dim;
  Matrix<double> q, k, v, log_gates, channel_gates, rates, momenta;

  Sequence(Random& random, Index tokens, double strongest_decay)
      : key_dim(random.pick({1, 5, 16, 40})),
        value_dim(random.pick({1, 16, 23})),
        q(random.matrix<double>(tokens, 4 * key_dim)),
        k(random.matrix<double>(tokens, 2 * key_dim) / std::sqrt(static_cast<double>(key_dim))),
        v(random.matrix<double>(tokens, 2 * value_dim)),
        log_gates(-strongest_decay * random.matrix<double>(tokens, 2, 0, 1).array().pow(4)),
        channel_gates(-strongest_decay *
                      random.matrix<double>(tokens, 2 * key_dim, 0, 1).array().pow(4)),
        rates(random.matrix<double>(tokens, 2, 0, 0.7)),
        momenta(random.matrix<double>(tokens, 2, 0, 0.6)) {}
};

enum class Write { value, delta, gradient };

/// The recurrence, as memory_rule.hpp states it.
Matrix<double> plainly(const Sequence& s, bool per_channel, Write write, bool momentum) {
  Matrix<double> out(s.q.rows(), 4 * s.value_dim);
  for (Index head = 0; head < 4; ++head) {
    const Index own = head / 2;
    Matrix<double> state = Matrix<double>::Zero(s.key_dim, s.value_dim);
    Matrix<double> surprise = state;
    for (Index t = 0; t < s.q.rows(); ++t) {
      const auto k = s.k.row(t).segment(own * s.key_dim, s.key_dim);
      const VectorXd logs =
          per_channel ? VectorXd(s.channel_gates.row(t).segment(own * s.key_dim, s.key_dim))
                      : VectorXd::Constant(s.key_dim, s.log_gates(t, own));
      surprise *= momentum ? s.momenta(t, own) : 0;
      const Matrix<double> kept = logs.array().exp().matrix().asDiagonal() * state;
      Matrix<double> error = s.v.row(t).segment(own * s.value_dim, s.value_dim);
      if (write != Write::value)
        error = s.rates(t, own) *
                (error - k * (write == Write::delta ? Matrix<double>(kept + surprise) : state));
      surprise += k.transpose() * error;
      state = kept + surprise;
      out.row(t).segment(head * s.value_dim, s.value_dim) =
          s.q.row(t).segment(head * s.key_dim, s.key_dim) * state;
    }
  }
  return out;
}

/// In pieces of random length, each in a random form.
template <class T>
Matrix<T> in_pieces(Random& random, const Sequence& s, bool per_channel, Write write,
                    bool momentum) {
  nw::MemoryState<T> state(
      {.heads = 2, .key_dim = s.key_dim, .value_dim = s.value_dim, .momentum = momentum});
  Matrix<T> out(s.q.rows(), 4 * s.value_dim);
  for (Index first = 0, count = 0; first < out.rows(); first += count) {
    count = std::min(out.rows() - first, random.pick({0, 1, 15, 16, 17, 50}));
    const auto part = [&](const Matrix<double>& all) {
      return Matrix<T>(all.middleRows(first, count).cast<T>());
    };
    const auto run = [&](const auto& forget, const auto& how) {
      const nw::MemoryRule rule(
          forget, how, momentum ? std::optional(nw::Momentum{part(s.momenta)}) : std::nullopt);
      if (random.one_in(3))
        return nw::step_into(out.middleRows(first, count), part(s.q), part(s.k), part(s.v), state,
                             rule);
      nw::scan_into(out.middleRows(first, count), part(s.q), part(s.k), part(s.v), state, rule);
    };
    const auto with = [&](const auto& how) {
      per_channel ? run(nw::ChannelGate{part(s.channel_gates)}, how)
                  : run(nw::TokenGate{part(s.log_gates)}, how);
    };
    if (write == Write::value) with(nw::OuterProduct{});
    if (write == Write::delta) with(nw::DeltaRule{part(s.rates)});
    if (write == Write::gradient) with(nw::GradientStep{part(s.rates)});
  }
  return out;
}

TEST(MatrixMemory, EveryRuleInAnySplitEqualsThePlainRecurrence) {
  for (Index seed = 0; seed < 72; ++seed) {
    Random random(seed);
    const Sequence s(random, 120, seed / 12 % 2 == 0 ? 1 : 400);
    const bool per_channel = seed % 2 == 0;
    const bool momentum = seed / 2 % 2 == 0;
    const auto write = static_cast<Write>(seed / 4 % 3);
    const Matrix<double> wanted = plainly(s, per_channel, write, momentum);
    EXPECT_TRUE(near(in_pieces<double>(random, s, per_channel, write, momentum), wanted)) << seed;
    EXPECT_TRUE(near(in_pieces<float>(random, s, per_channel, write, momentum), wanted)) << seed;
  }
}

TEST(MatrixMemory, RetentionIsLinearAttentionUnderAlibi) {
  const Matrix<double> x = Random().matrix<double>(2 * 300, 2 * 32, 0, 1);
  const auto heads = nw::heads(x, 2, 2);
  const nw::Features kernel{nw::ReluFeatures{}};
  nw::MemoryState<double> state({.batch = 2, .heads = 2, .key_dim = 32, .value_dim = 32});
  nw::MemoryState<double> other = state;
  const Matrix<double> out = nw::scan(x, x, x, state, nw::retention({0.5, 0.99}));
  EXPECT_TRUE(
      near(out, nw::reference::smooth(heads, heads, heads, kernel, nw::Causal{}, nw::Unnormalized{},
                                      nw::Alibi{{-std::log(0.5), -std::log(0.99)}})));
  EXPECT_TRUE(
      same(nw::scan(heads, heads, heads, other, nw::retention({0.5, 0.99}), nw::Threads{3}), out));
}

TEST(MatrixMemory, StrongGatesAreNotFactored) {
  const Matrix<double> ones = column({1, 1, 1, 1});
  for (const double strong : {-400.0, -inf}) {
    nw::MemoryState<double> state({.key_dim = 1, .value_dim = 1});
    EXPECT_TRUE(agrees(nw::scan(ones, ones, column({1, 2, 3, 4}), state,
                                nw::gated_linear_attention(column({strong, strong, -0.5, -0.5}))),
                       column({1, 2, 4.21306131943, 6.55535086148})));
  }
}

TEST(MatrixMemory, TheNormalizerCrossesCalls) {
  nw::MemoryState<double> state({.key_dim = 1, .value_dim = 1, .normalized = true});
  const Matrix<double> q = column({1, 1});
  EXPECT_TRUE(same(nw::recall(q, state), column({0, 0})));
  EXPECT_TRUE(agrees(nw::scan(q, column({1, 2}), column({10, 20}), state, nw::linear_attention()),
                     column({10, 16.6666666667})));
  EXPECT_TRUE(agrees(nw::step(q, column({3, 4}), column({30, 40}), state, nw::linear_attention()),
                     column({23.3333333333, 30})));
}

TEST(MatrixMemory, NanDoesNotReachEarlierTokens) {
  nw::MemoryState<double> state({.key_dim = 1, .value_dim = 1});
  const Matrix<double> ones = column({1, 1, 1});
  EXPECT_TRUE(same(nw::scan(ones, ones, column({1, 2, nan}), state, nw::linear_attention()),
                   column({1, 3, nan})));
}

TEST(MatrixMemory, BadInputLeavesTheStateAsItWas) {
  nw::MemoryState state({.heads = 2, .key_dim = 2, .value_dim = 2});
  Matrix<float> x = Matrix<float>::Ones(3, 4);
  Matrix<float> gates = Matrix<float>::Zero(3, 2);
  gates(2, 1) = 0.5;
  EXPECT_REFUSED(nw::scan(x, x, x, state, nw::gated_delta_net(gates, 1.0)),
                 "a log gate must be from -inf to 0, but is 0.5 at token 2");
  EXPECT_REFUSED(nw::scan(x, x, x, state, nw::delta_net(2.5)), "beta must be from 0 to 2");
  EXPECT_REFUSED(nw::scan(x, x, x, state, nw::delta_net(nan)), "beta");
  EXPECT_REFUSED(nw::scan(x, x, x, state, nw::retention({1.1})), "from 0 to 1");
  EXPECT_REFUSED(nw::scan(x, x, x, state, nw::gated_linear_attention(-gates)),
                 "must be 3 x 4, but is 3 x 2");
  EXPECT_REFUSED(nw::scan(x, x, x, state, nw::titans(0.1, 0.1, 0.1)), "momentum");
  EXPECT_REFUSED(nw::scan(x, x.topRows(2), x, state, nw::linear_attention()), "3 tokens");
  EXPECT_REFUSED(nw::scan(x.leftCols(2), x, x, state, nw::linear_attention()),
                 "multiple of the state's 2");
  EXPECT_REFUSED(nw::step_into(x, x, x, x, state, nw::linear_attention()), "overlaps");
  const auto row = x.topLeftCorner(1, 4);
  const nw::Heads<float> inside(state.matrix().data(), {1, 2, 1, 2},
                                {0, state.matrix().outerStride(), 0, 1});
  EXPECT_REFUSED(nw::step_into(inside, row, row, row, state, nw::linear_attention()),
                 "output overlaps an input or the state");
  EXPECT_REFUSED(nw::step(row, row, inside, state, nw::linear_attention()),
                 "an input overlaps the state");
  EXPECT_REFUSED(state.momentum(), "without this part");
  EXPECT_TRUE(state.matrix(0, 0).isZero() && state.matrix(0, 1).isZero());
}

// The expected values are what bench/checks/autograd_values.py prints.
template <class Loss, class Retention>
Matrix<double> recalled_after_training(Loss loss, Retention retention, nw::LossWindow window) {
  const auto waves = [](Index rows, Index columns, double rate) {
    return Matrix<double>::NullaryExpr(
               rows, columns,
               [=](Index i, Index j) {
                 return std::sin(rate * static_cast<double>(1 + i * columns + j));
               })
        .eval();
  };
  nw::NeuralMemory memory(nw::NeuralWeights<double>{waves(3, 5, 1), waves(5, 2, 2)}, loss,
                          retention, window);
  memory.step(waves(6, 3, 3.7), waves(6, 2, 4.3), {.alpha = 0.05, .eta = 0.6, .theta = 0.1});
  EXPECT_REFUSED(memory.step(waves(1, 3, 1), waves(1, 2, 1), {.alpha = 2}), "from 0 to 1");
  EXPECT_REFUSED(memory.step(waves(1, 2, 1), waves(1, 2, 1)), "the keys must have 3 columns");
  EXPECT_REFUSED(memory.step(waves(5, 3, 1), memory.weights().second), "overlap the weights");
  auto lazy = memory;
  auto eager = memory;
  lazy.step(waves(5, 3, 1), 2 * lazy.weights().second);
  eager.step(waves(5, 3, 1), (2 * eager.weights().second).eval());
  EXPECT_TRUE(same(lazy.weights().second, eager.weights().second));
  return memory.recall(waves(1, 3, 5.1));
}

TEST(NeuralMemory, ItsUpdatesAreThoseOfAutograd) {
  EXPECT_TRUE(agrees(recalled_after_training(nw::SquaredLoss{}, nw::DecayRetention{}, {}),
                     row({-0.334116185374, 0.573915828359})));
  EXPECT_TRUE(agrees(recalled_after_training(nw::HuberLoss{0.5}, nw::DecayRetention{}, {3, 0.8}),
                     row({-0.247673669173, 0.603887288508})));
  EXPECT_TRUE(agrees(recalled_after_training(nw::LpLoss{3}, nw::ElasticRetention{0.02}, {2, 1}),
                     row({-0.358922662687, 0.467082071586})));
}

// The numbers are those of transformers; see bench/checks/model_values.py.
TEST(MatrixMemory, PackedSequencesWithMoreValueHeadsEqualQwen3Next) {
  const Matrix<float> q = wave(0.7, 25, 8), k = wave(1.3, 25, 8), v = wave(2.1, 25, 8);
  const auto rule = nw::gated_delta_net(-wave(0.3, 25, 4).cwiseAbs(), wave(0.9, 25, 4).cwiseAbs());
  const nw::MemoryState empty({.batch = 3, .heads = 4, .key_dim = 4, .value_dim = 2});
  nw::MemoryState state = empty, stepped = empty;
  const nw::Segments packed{{0, 20, 20, 25}};
  const Matrix<float> out =
      nw::scan(q, k, v, state, rule, packed, nw::UnitLength{}, nw::QueryScale{0.5});
  EXPECT_TRUE(near(out.row(19), row({0.08170286, -0.0751069, -0.01016676, 0.0654991, 0.1395651,
                                     -0.2141855, 0.003283302, 0.1075552})));
  EXPECT_TRUE(near(out.row(24), row({-0.0845094, 0.2337165, -0.05759783, -0.04719829, -0.2981685,
                                     0.3298242, -0.04543243, -0.2893755})));
  EXPECT_TRUE(
      near(nw::step(q, k, v, stepped, rule, packed, nw::UnitLength{}, nw::QueryScale{0.5}), out));
  EXPECT_TRUE(near(state.matrix(2, 3), stepped.matrix(2, 3)));
  EXPECT_TRUE(state.matrix(1, 0).isZero());
  EXPECT_REFUSED(nw::scan(q, k, v, state, rule, nw::Segments{{0, 25}}), "there are 1 Segments");
  EXPECT_REFUSED(nw::scan(q, wave(1, 25, 12), v, state, rule, packed), "they have 4 and 3");
}

}  // namespace
}  // namespace tests
