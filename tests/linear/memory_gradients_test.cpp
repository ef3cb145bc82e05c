#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/linear/memory_gradients.hpp>

#include "tests/detail/backward/differences.hpp"

namespace tests {
namespace {

/// The gates that a rule borrows.
struct RuleNumbers {
  Matrix<double> forget, write, momentum;
};

/// Calls `body(rule)` for rule `number` of the 30: five ways to forget, three to write, and
/// momentum.
void with_rule(int number, const RuleNumbers& gates, const auto& body) {
  const auto momentum =
      number % 2 == 1 ? std::optional(nw::Momentum{gates.momentum}) : std::nullopt;
  const auto with = [&](const auto& forget) {
    if (number / 2 % 3 == 0) body(nw::MemoryRule(forget, nw::OuterProduct{}, momentum));
    if (number / 2 % 3 == 1) body(nw::MemoryRule(forget, nw::DeltaRule{gates.write}, momentum));
    if (number / 2 % 3 == 2) body(nw::MemoryRule(forget, nw::GradientStep{gates.write}, momentum));
  };
  if (number / 6 == 0) with(nw::NoDecay{});
  if (number / 6 == 1) with(nw::FixedDecay(gates.forget));
  if (number / 6 == 2) with(nw::TokenGate{gates.forget});
  if (number / 6 == 3) with(nw::ChannelGate{gates.forget});
  if (number / 6 == 4) with(nw::WeightDecay{gates.forget});
}

/// A state's S, z and U, one below the other, for each item and head.
Matrix<double> numbers_of(const nw::MemoryState<double>& state) {
  const nw::MemoryOptions& o = state.options();
  Matrix<double> all = Matrix<double>::Zero(o.batch * o.heads * o.key_dim, 2 * o.value_dim + 1);
  for (Index i = 0; i < o.batch * o.heads; ++i) {
    auto own = all.middleRows(i * o.key_dim, o.key_dim);
    own.leftCols(o.value_dim) = state.matrix(i / o.heads, i % o.heads);
    if (o.normalized) own.col(o.value_dim) = state.normalizer(i / o.heads, i % o.heads);
    if (o.momentum) own.rightCols(o.value_dim) = state.momentum(i / o.heads, i % o.heads);
  }
  return all;
}

nw::MemoryState<double> state_of(const nw::MemoryOptions& o, const Matrix<double>& all) {
  nw::MemoryState<double> state(o);
  for (Index i = 0; i < o.batch * o.heads; ++i) {
    const auto own = all.middleRows(i * o.key_dim, o.key_dim);
    state.matrix(i / o.heads, i % o.heads) = own.leftCols(o.value_dim);
    if (o.normalized) state.normalizer(i / o.heads, i % o.heads) = own.col(o.value_dim);
    if (o.momentum) state.momentum(i / o.heads, i % o.heads) = own.rightCols(o.value_dim);
  }
  return state;
}

TEST(MemoryGradients, EveryRuleEqualsPyTorchsAutograd) {
  const std::array wanted{
      2.04464461663,   -2.40043148607,  5.32840797807,  9.27943773282,  5.32840797807,
      12.4986044884,   2.31422171127,   7.75490498957,  7.68046830192,  11.2318901674,
      7.61291906318,   14.264981713,    -3.57741897002, -2.25236520103, 0.655583163614,
      2.12807988078,   -0.610875580601, 2.99809839275,  -6.9764584428,  -6.78527736378,
      0.906536220866,  1.37182898828,   0.98737644843,  5.28077883047,  -2.22799562338,
      -0.250266054628, 0.600896545585,  1.32146083748,  -2.05185035552, 0.785852530517};
  for (int number = 0; const double digest_of_peer : wanted) {
    const int forget = number / 6;
    const RuleNumbers gates{(forget == 2 || forget == 3 ? -1 : 1) *
                                waves(forget == 1 ? 1 : 37, forget == 3 ? 3 : 1, 2).cwiseAbs2(),
                            waves(37, 1, 3).cwiseAbs2() / 2, waves(37, 1, 4).cwiseAbs2() / 2};
    const bool has_momentum = number % 2 == 1;
    nw::MemoryState<double> state({.key_dim = 3, .value_dim = 3, .momentum = has_momentum});
    nw::MemoryState<double> of_state = state;
    state.matrix() = waves(3, 3, 4.3);
    of_state.matrix() = waves(3, 3, 0.7);
    if (has_momentum) state.momentum() = waves(3, 3, 5.3);
    if (has_momentum) of_state.momentum() = waves(3, 3, 0.7);
    with_rule(number++, gates, [&](const auto& rule) {
      const auto g = nw::backward(waves(37, 3, 0.7), of_state, waves(37, 3, 1.3), waves(37, 3, 2.3),
                                  waves(37, 3, 3.3), state, rule);
      EXPECT_NEAR(
          digest({g.queries, g.keys, g.values, g.forget, g.write, g.momentum, g.state.matrix(),
                  has_momentum ? Matrix<double>(g.state.momentum()) : Matrix<double>()}) /
              digest_of_peer,
          1, 1e-9)
          << number - 1;
    });
  }
}

TEST(MemoryGradients, EveryRuleEqualsItsDifferencesWithEveryOption) {
  for (int seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE("seed " + std::to_string(seed));
    Random random(seed);
    const int forget = seed % 30 / 6;
    // Only plain sums of positive features keep a normaliser away from 0.
    const bool normalized = seed % 6 < 2 && seed >= 30;
    const nw::MemoryOptions shape{
        2, 2, random.pick({3, 8, 17}), random.pick({1, 8, 11}), seed % 2 == 1, normalized, 0.5};
    const Index rows = 2 * random.pick({1, 16, 21, 150});
    const Index key_heads = random.integer(1, 2);
    const Index query_heads = key_heads * random.integer(1, 2);
    Matrix<double> q = random.matrix<double>(rows, query_heads * shape.key_dim);
    Matrix<double> k = random.matrix<double>(rows, key_heads * shape.key_dim);
    Matrix<double> v = random.matrix<double>(rows, 2 * shape.value_dim);
    Matrix<double> first =
        random.matrix<double>(4 * shape.key_dim, 2 * shape.value_dim + 1, 0.1, 1);
    const Matrix<double> of_last = random.matrix<double>(first.rows(), first.cols());
    const Matrix<double> of_out =
        random.matrix<double>(rows, std::max<Index>(2, query_heads) * shape.value_dim);
    RuleNumbers gates{(forget == 2 || forget == 3 ? -1 : 1) *
                          random.matrix<double>(forget == 1 ? 1 : rows,
                                                forget == 3 ? 2 * shape.key_dim : 2, 0.1, 0.7),
                      random.matrix<double>(rows, 2, 0.01, 0.5),
                      random.matrix<double>(rows, 2, 0.01, 0.3)};
    const auto features = normalized ? std::optional(nw::Features{nw::EluPlusOne{}}) : std::nullopt;
    const auto segments = random.maybe(nw::Segments{{Index{0}, random.integer(0, rows), rows}});
    const auto with_options = [&](const auto& call) {
      return call(nw::UnitLength{}, nw::QueryScale{0.7}, features, segments,
                  nw::Threads{seed % 2 + 1});
    };
    std::function<double()> loss;
    std::optional<nw::MemoryGradients<double>> found;
    with_rule(seed % 30, gates, [&](const auto& rule) {
      loss = [&, rule] {
        auto state = state_of(shape, first);
        const Matrix<double> out =
            with_options([&](const auto&... o) { return nw::scan(q, k, v, state, rule, o...); });
        return out.cwiseProduct(of_out).sum() + numbers_of(state).cwiseProduct(of_last).sum();
      };
      found = with_options([&](const auto&... o) {
        return nw::backward(of_out, state_of(shape, of_last), q, k, v, state_of(shape, first), rule,
                            o...);
      });
    });
    const nw::MemoryGradients<double>& g = found.value();
    EXPECT_TRUE(is_gradient(g.queries, q, loss));
    EXPECT_TRUE(is_gradient(g.keys, k, loss));
    EXPECT_TRUE(is_gradient(g.values, v, loss));
    EXPECT_TRUE(is_gradient(numbers_of(g.state), first, loss));
    EXPECT_TRUE(forget == 0 ? g.forget.size() == 0 : is_gradient(g.forget, gates.forget, loss));
    EXPECT_TRUE(seed % 6 < 2 ? g.write.size() == 0 : is_gradient(g.write, gates.write, loss));
    EXPECT_TRUE(!shape.momentum ? g.momentum.size() == 0
                                : is_gradient(g.momentum, gates.momentum, loss));
  }
}

TEST(MemoryGradients, StrongDecayIsSafeInFloat) {
  Random random;
  const Matrix<float> x = random.matrix(200, 2 * 20);
  Matrix<float> log_gates = -200 * random.matrix(200, 2 * 20, 0, 1).array().pow(8);
  log_gates.row(50).setConstant(-std::numeric_limits<float>::infinity());
  const nw::MemoryRule rule(nw::ChannelGate{log_gates}, nw::DeltaRule{0.5});
  const nw::MemoryOptions shape{.heads = 2, .key_dim = 20, .value_dim = 20};
  nw::MemoryState<float> state(shape);
  const auto narrow = nw::backward(x, x, x, x, state, rule, nw::UnitLength{}, nw::Threads{2});
  const auto exact = nw::backward(2 * wide(x) / 2, wide(x), wide(x), wide(x),
                                  nw::MemoryState<double>(shape), rule, nw::UnitLength{});
  EXPECT_TRUE(near(narrow.queries, exact.queries));
  EXPECT_TRUE(near(narrow.keys, exact.keys));
  EXPECT_TRUE(near(narrow.forget, exact.forget));
  EXPECT_TRUE(same(narrow.forget.row(50), Matrix<float>::Zero(1, 40)));
  EXPECT_TRUE(same(narrow.keys, nw::backward(x, x, x, x, state, rule, nw::UnitLength{}).keys));

  // One number for all tokens gets the sum of what each would.
  const nw::MemoryRule each(nw::ChannelGate{log_gates},
                            nw::DeltaRule{Matrix<float>::Constant(200, 2, 0.5)});
  EXPECT_TRUE(
      near(narrow.write,
           column({wide(nw::backward(x, x, x, x, state, each, nw::UnitLength{}).write).sum()})));
  EXPECT_REFUSED(nw::backward(x.topRows(3), x, x, x, state, rule),
                 "the output's gradient must be 200 x 40");
  EXPECT_REFUSED(nw::backward(x, nw::MemoryState<float>({.key_dim = 20, .value_dim = 20}), x, x, x,
                              state, rule),
                 "sizes and the parts");
}

}  // namespace
}  // namespace tests
