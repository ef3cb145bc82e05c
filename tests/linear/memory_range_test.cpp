// Memories on numbers that are not finite, on features that underflow, and on very long input.
#include <nadaraya/backward.hpp>
#include <nadaraya/linear/memory_gradients.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

/// The output and the gradients.
template <class T>
struct ScanResults {
  Matrix<T> out, queries, keys, values, forget, write, momentum, state;
};

/// Two query heads on one head of the state.
struct ScanInputs {
  Matrix<float> g, q, k, v, log_gates, channel_gates, shares, rates, momenta;

  explicit ScanInputs(Random random = Random(), Index tokens = 40)
      : g(random.matrix(tokens, 2 * 2)),
        q(random.matrix(tokens, 2 * 3)),
        k(random.matrix(tokens, 3) / 2),
        v(random.matrix(tokens, 2)),
        log_gates(random.matrix(tokens, 1, -0.5, 0)),
        channel_gates(random.matrix(tokens, 3, -0.5, 0)),
        shares(random.matrix(tokens, 1, 0, 0.4)),
        rates(random.matrix(tokens, 1, 0.05, 0.2)),
        momenta(random.matrix(tokens, 1, 0.1, 0.4)) {}
};

/// Calls `body(rule)` for rule `number` of the 30: five ways to forget, three to write, and
/// momentum.
void with_rule(int number, const ScanInputs& in, const auto& body) {
  const auto momentum = number % 2 == 1 ? std::optional(nw::Momentum{in.momenta}) : std::nullopt;
  const auto with = [&](const auto& forget) {
    if (number / 2 % 3 == 0) body(nw::MemoryRule(forget, nw::OuterProduct{}, momentum));
    if (number / 2 % 3 == 1) body(nw::MemoryRule(forget, nw::DeltaRule{in.rates}, momentum));
    if (number / 2 % 3 == 2) body(nw::MemoryRule(forget, nw::GradientStep{in.rates}, momentum));
  };
  if (number / 6 == 0) with(nw::NoDecay{});
  if (number / 6 == 1) with(nw::FixedDecay{0.9});
  if (number / 6 == 2) with(nw::TokenGate{in.log_gates});
  if (number / 6 == 3) with(nw::ChannelGate{in.channel_gates});
  if (number / 6 == 4) with(nw::WeightDecay{in.shares});
}

template <class T, class Map = nw::EluPlusOne>
ScanResults<T> scan_and_back(int number, const ScanInputs& in,
                             const std::optional<nw::Features<Map>>& features = {}) {
  const Matrix<T> g = in.g.cast<T>(), q = in.q.cast<T>(), k = in.k.cast<T>(), v = in.v.cast<T>();
  const nw::MemoryState<T> before({.key_dim = 3,
                                   .value_dim = 2,
                                   .momentum = number % 2 == 1,
                                   .normalized = features.has_value()});
  nw::MemoryState<T> state = before;
  ScanResults<T> found;
  with_rule(number, in, [&](const auto& rule) {
    const auto of = nw::backward(g, q, k, v, before, rule, features);
    found = {nw::scan(q, k, v, state, rule, features),
             of.queries,
             of.keys,
             of.values,
             of.forget,
             of.write,
             of.momentum,
             of.state.matrix()};
  });
  return found;
}

/// Of some tokens. A gate that they share is left out.
template <class A, class B>
void expect_near(const ScanResults<A>& got, const ScanResults<B>& want, nw::Span tokens,
                 double allowed) {
  const auto check = [&](const Matrix<A>& a, const Matrix<B>& b, const char* name) {
    if (b.rows() < tokens.end) return;
    EXPECT_TRUE(near(a.middleRows(tokens.begin, tokens.size()),
                     b.middleRows(tokens.begin, tokens.size()), allowed))
        << name;
  };
  check(got.out, want.out, "out");
  check(got.queries, want.queries, "queries");
  check(got.keys, want.keys, "keys");
  check(got.values, want.values, "values");
  check(got.forget, want.forget, "forget");
  check(got.write, want.write, "write");
  check(got.momentum, want.momentum, "momentum");
}

const std::array spoilers{nan, inf, 3e38};

TEST(MemoryRange, ANaNQueryDoesNotReachALaterValue) {
  const Matrix<double> ones = column({1, 1});
  const nw::MemoryState<double> state({.key_dim = 1, .value_dim = 1});
  EXPECT_TRUE(
      same(nw::backward(ones, column({nan, 1}), ones, ones, state, nw::delta_net(0.5)).values,
           column({nan, 0.5})));
}

TEST(MemoryRange, AQueryOrItsGradientReachesNoLaterToken) {
  for (int number = 0; number < 30; ++number) {
    const ScanResults<float> clean = scan_and_back<float>(number, ScanInputs());
    for (const auto input : {&ScanInputs::g, &ScanInputs::q}) {
      for (const double spoiler : spoilers) {
        SCOPED_TRACE(testing::Message() << "rule " << number << " with " << spoiler);
        ScanInputs in;
        (in.*input).row(20).setConstant(static_cast<float>(spoiler));
        const ScanResults<float> found = scan_and_back<float>(number, in);
        expect_near(found, clean, {21, 40}, tolerance<float>);
        EXPECT_TRUE(near(found.queries.topRows(20), clean.queries.topRows(20)));
        EXPECT_TRUE(!std::isnan(spoiler) || found.values.row(20).hasNaN());
      }
    }
  }
}

TEST(MemoryRange, AKeyOrAValueReachesNoEarlierQueryAndNothingIfTheLossIgnoresIt) {
  for (int number = 0; number < 30; ++number) {
    for (const bool is_padding : {false, true}) {
      ScanInputs plain;
      if (is_padding) plain.g.bottomRows(20).setZero();
      const ScanResults<float> clean = scan_and_back<float>(number, plain);
      for (const auto input : {&ScanInputs::k, &ScanInputs::v}) {
        for (const double spoiler : spoilers) {
          SCOPED_TRACE(testing::Message() << "rule " << number << " with " << spoiler);
          ScanInputs in = plain;
          (in.*input).row(20).setConstant(static_cast<float>(spoiler));
          const ScanResults<float> found = scan_and_back<float>(number, in);
          EXPECT_TRUE(near(found.out.topRows(20), clean.out.topRows(20)));
          EXPECT_TRUE(near(found.queries.topRows(20), clean.queries.topRows(20)));
          EXPECT_TRUE(!std::isnan(spoiler) || found.out.row(20).hasNaN());
          if (!is_padding) continue;
          expect_near(found, clean, {0, 20}, tolerance<float>);
          EXPECT_TRUE(near(found.state, clean.state));
          EXPECT_TRUE(near(found.forget, clean.forget));
        }
      }
    }
  }
}

TEST(MemoryRange, AGateOfZeroStopsANaN) {
  // Those that forget by the token, and take their error after that.
  for (const int number : {12, 13, 14, 15, 18, 19, 20, 21}) {
    SCOPED_TRACE(number);
    ScanInputs plain;
    plain.log_gates(20, 0) = static_cast<float>(-inf);
    plain.channel_gates.row(20).setConstant(static_cast<float>(-inf));
    plain.momenta(20, 0) = 0;
    const ScanResults<float> clean = scan_and_back<float>(number, plain);
    for (const Index token : {3, 18}) {
      ScanInputs in = plain;
      in.k(token, 0) = in.v(token, 0) = static_cast<float>(nan);
      ScanResults<float> found = scan_and_back<float>(number, in);
      found.momentum = clean.momentum;  // whose slope at 0 is NaN
      expect_near(found, clean, {20, 40}, tolerance<float>);
    }
    ScanInputs in = plain;
    in.q(22, 0) = in.g(22, 0) = static_cast<float>(nan);
    expect_near(scan_and_back<float>(number, in), clean, {0, 20}, tolerance<float>);
  }
  for (const int number : {2, 5}) {
    ScanInputs in;
    in.rates(20, 0) = 0;
    const ScanResults<float> clean = scan_and_back<float>(number, in);
    in.k(20, 0) = in.v(20, 0) = static_cast<float>(nan);
    ScanResults<float> found = scan_and_back<float>(number, in);
    found.write(20, 0) = clean.write(20, 0);  // the slope of a write of NaN
    expect_near(found, clean, {0, 40}, tolerance<float>);
  }
}

TEST(MemoryRange, ANormalizedStateTakesFeaturesThatUnderflow) {
  const nw::Features elu{nw::EluPlusOne{}};
  const std::optional plain(
      nw::Features{nw::elementwise([](auto x) { return nw::where(x > 0, x + 1, nw::exp(x)); })});
  for (int number = 0; number < 30; ++number) {
    for (int kind = 0; kind < 4; ++kind) {
      SCOPED_TRACE(testing::Message() << "rule " << number << ", kind " << kind);
      ScanInputs in;
      in.k.array() -= 1;  // which keeps a delta rule stable
      if (kind == 0) in.q.array() -= 120;
      if (kind == 1) in.k.array() -= 120;
      if (kind == 2) in.k.topRows(10).array() -= 120;
      if (kind == 3) {
        in.k.col(0).array() -= 120;
        for (const Index c : {1, 2, 4, 5}) in.q.col(c).array() -= 120;
      }
      expect_near(scan_and_back<float>(number, in, std::optional(elu)),
                  scan_and_back<double>(number, in, plain), {0, 40}, 2e-4);
    }
  }

  // Token by token, and from a copy of the state's numbers.
  const Matrix<float> far{{-1000}};
  nw::MemoryState<float> state({.key_dim = 1, .value_dim = 1, .normalized = true});
  nw::MemoryState<float> copy = state;
  EXPECT_TRUE(near(nw::step(far, far, Matrix<float>{{7}}, state, nw::linear_attention(), elu),
                   column({7})));
  copy.matrix() = state.matrix();
  copy.normalizer() = state.normalizer();
  copy.log_scales() = state.log_scales();
  nw::step(far, far, Matrix<float>{{9}}, copy, nw::linear_attention(), elu);
  EXPECT_TRUE(near(nw::recall(far, copy, elu), column({8})));
}

TEST(MemoryRange, ALongPlainSumKeepsItsDigits) {
  constexpr Index many = 1 << 18;
  const Matrix<float> ones = Matrix<float>::Ones(many, 1);
  const Matrix<float> tenths = 0.1F * ones;
  nw::MemoryState<float> state({.key_dim = 1, .value_dim = 1});
  const auto found = nw::backward(tenths, ones, ones, tenths, state, nw::linear_attention());
  EXPECT_NEAR(found.values(0, 0) / (0.1 * many), 1, 1e-5);
  EXPECT_NEAR(found.queries(many - 1, 0) / (0.01 * many), 1, 1e-5);
  nw::scan(ones, ones, tenths, state, nw::linear_attention());
  EXPECT_NEAR(state.matrix()(0, 0) / (0.1 * many), 1, 1e-5);
}

}  // namespace
}  // namespace tests
