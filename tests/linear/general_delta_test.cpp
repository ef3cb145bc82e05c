#include <nadaraya/core/threads.hpp>
#include <nadaraya/linear/memory_gradients.hpp>

#include "tests/detail/backward/differences.hpp"

namespace tests {
namespace {

/// Two heads of the state, with `group` query heads each.
struct Rwkv {
  Index tokens, key_dim, value_dim, group;
  Matrix<double> q, k, v, w, a, b;

  explicit Rwkv(Random& random)
      : tokens(random.pick({1, 17, 150})),
        key_dim(random.pick({1, 5, 16, 40})),
        value_dim(random.pick({1, 16, 70})),
        group(random.integer(1, 2)),
        q(random.matrix<double>(tokens, 2 * group * key_dim)),
        k(random.matrix<double>(tokens, 2 * key_dim)),
        v(random.matrix<double>(tokens, 2 * value_dim)),
        w(random.matrix<double>(tokens, 2 * key_dim, -0.9, 0.9)),
        a(random.matrix<double>(tokens, 2 * key_dim) / std::sqrt(key_dim)),
        b(random.matrix<double>(tokens, 2 * key_dim) / std::sqrt(key_dim)) {}

  template <class T = double>
  [[nodiscard]] nw::MemoryState<T> state() const {
    return nw::MemoryState<T>({.heads = 2, .key_dim = key_dim, .value_dim = value_dim});
  }
  [[nodiscard]] auto rule() const {
    return nw::MemoryRule(nw::ChannelDecay{w}, nw::GeneralDelta{a, b});
  }

  [[nodiscard]] Matrix<double> plainly() const {
    Matrix<double> out(tokens, 2 * group * value_dim);
    for (Index head = 0; head < 2 * group; ++head) {
      Matrix<double> s = Matrix<double>::Zero(key_dim, value_dim);
      for (Index t = 0; t < tokens; ++t) {
        const auto of = [&](const Matrix<double>& x) -> Matrix<double> {
          return x.row(t).segment(head / group * x.cols() / 2, x.cols() / 2);
        };
        const Matrix<double> change =
            Matrix<double>(of(w).row(0).asDiagonal()) + of(b).transpose() * of(a);
        s = change * s + of(k).transpose() * of(v);
        out.row(t).segment(head * value_dim, value_dim) =
            q.row(t).segment(head * key_dim, key_dim) * s;
      }
    }
    return out;
  }
};

TEST(GeneralDelta, EqualsThePlainRecurrence) {
  for (Index seed = 0; seed < 30; ++seed) {
    Random random(seed);
    const Rwkv x(random);
    auto state = x.state();
    auto single = x.state<float>();
    EXPECT_TRUE(near(nw::scan(x.q, x.k, x.v, state, x.rule(), nw::Threads{2}), x.plainly()))
        << seed;
    EXPECT_TRUE(
        near(nw::step(x.q.cast<float>(), x.k.cast<float>(), x.v.cast<float>(), single, x.rule()),
             x.plainly()))
        << seed;
  }
}

TEST(GeneralDelta, HasTheDeltaRuleAsACase) {
  Random random;
  const Matrix<double> q = random.matrix<double>(40, 8), v = random.matrix<double>(40, 3);
  const Matrix<double> k = random.matrix<double>(40, 8).rowwise().normalized(), minus = -k,
                       half = k / 2;
  nw::MemoryState<double> one({.key_dim = 8, .value_dim = 3}), other = one;
  EXPECT_TRUE(
      near(nw::scan(q, half, v, one, nw::MemoryRule(nw::NoDecay{}, nw::GeneralDelta{minus, half})),
           nw::scan(q, k, v, other, nw::delta_net(0.5))));
}

TEST(GeneralDelta, GradientsEqualTheirDifferences) {
  for (Index seed = 0; seed < 16; ++seed) {
    SCOPED_TRACE(seed);
    Random random(seed);
    Rwkv x(random);
    Matrix<double> first = random.matrix<double>(x.key_dim, x.value_dim);
    const Matrix<double> of_out = random.matrix<double>(x.tokens, 2 * x.group * x.value_dim);
    auto of_last = x.state();
    of_last.matrix(0, 1) = random.matrix<double>(x.key_dim, x.value_dim);
    const auto start = [&] {
      auto state = x.state();
      state.matrix(0, 1) = first;
      return state;
    };
    const auto check = [&](const auto& rule) {
      const auto loss = [&] {
        auto state = start();
        const Matrix<double> out = nw::scan(x.q, x.k, x.v, state, rule, nw::UnitLength{});
        return out.cwiseProduct(of_out).sum() +
               state.matrix(0, 1).cwiseProduct(of_last.matrix(0, 1)).sum();
      };
      auto g = nw::backward(of_out, of_last, x.q, x.k, x.v, start(), rule, nw::UnitLength{});
      EXPECT_TRUE(is_gradient(g.queries, x.q, loss));
      EXPECT_TRUE(is_gradient(g.keys, x.k, loss));
      EXPECT_TRUE(is_gradient(g.values, x.v, loss));
      EXPECT_TRUE(is_gradient(g.forget, x.w, loss));
      EXPECT_TRUE(is_gradient(g.state.matrix(0, 1), first, loss));
      if (g.a.size() == 0) return false;
      return is_gradient(g.a, x.a, loss) && is_gradient(g.b, x.b, loss);
    };
    EXPECT_TRUE(check(x.rule()));
    EXPECT_FALSE(check(nw::MemoryRule(nw::ChannelDecay{x.w}, nw::DeltaRule{0.5})));
  }
}

TEST(GeneralDelta, BadInputIsRefused) {
  Matrix<float> x = Random().matrix(4, 16), bad = x;
  nw::MemoryState<float> state({.key_dim = 16, .value_dim = 16});
  nw::MemoryState<float> normalized({.key_dim = 16, .value_dim = 16, .normalized = true});
  const nw::MemoryRule rule(nw::ChannelDecay{x}, nw::GeneralDelta{x, bad});
  EXPECT_REFUSED(nw::scan(x, x, x, normalized, rule), "is not normalised");
  bad(2, 9) = NAN;
  EXPECT_REFUSED(nw::scan(x, x, x, state, rule), "b of GeneralDelta must be");
  x(3, 15) = 1.5;
  EXPECT_REFUSED(nw::scan(x, x, x, state, rule), "from -1 to 1, but is 1.5 at token 3");
}

TEST(MemoryHistory, RewindingGivesTheStateOfFewerTokens) {
  Random random;
  const Matrix<double> x = random.matrix<double>(60, 2 * 5) / 2;
  const nw::MemoryOptions shape{
      .batch = 2, .heads = 2, .key_dim = 5, .value_dim = 5, .momentum = true, .history = 4};
  const auto rule = nw::titans(0.1, 0.5, 0.3);
  nw::MemoryState<double> state(shape);
  std::array<std::vector<Index>, 2> accepted;
  std::array<Index, 2> held{};
  for (Index round = 0; round < 40; ++round) {
    const Index cut = random.pick({0, 1, 3, 30}), end = cut + random.pick({0, 1, 2, 25});
    const Matrix<double> rows = x.topRows(end);
    nw::scan(rows, rows, rows, state, rule, nw::Segments{{Index{0}, cut, end}}, nw::Threads{2});
    for (Index t = 0; t < end; ++t) accepted.at(t < cut ? 0 : 1).push_back(t);
    for (std::size_t item = 0; item < 2; ++item) {
      const auto own = static_cast<Index>(item);
      held[item] = std::min<Index>(4, held[item] + (item == 0 ? cut : end - cut));
      EXPECT_REFUSED(state.rewind(held[item] + 1, own), "it can take back from 0 to");
      const Index back = random.integer(0, held[item]);
      state.rewind(back, own);
      held[item] -= back;
      accepted[item].resize(accepted[item].size() - static_cast<std::size_t>(back));
      nw::MemoryState<double> fresh({.heads = 2, .key_dim = 5, .value_dim = 5, .momentum = true});
      const Matrix<double> kept = x(accepted[item], Eigen::seqN(0, x.cols()));
      nw::scan(kept, kept, kept, fresh, rule);
      EXPECT_TRUE(near(state.matrix(own, 1), fresh.matrix(0, 1))) << round;
      EXPECT_TRUE(near(state.momentum(own, 0), fresh.momentum(0, 0))) << round;
    }
  }
  EXPECT_REFUSED(state.rewind(0), "needs to be told which");
  state.clear();
  EXPECT_REFUSED(state.rewind(1, 0), "from 0 to 0 tokens");
}

}  // namespace
}  // namespace tests
