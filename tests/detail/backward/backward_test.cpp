#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/kernels/mapped.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/latent_attention.hpp>
#include <nadaraya/transformer/multi_head_gradients.hpp>

#include "tests/detail/backward/differences.hpp"

namespace tests {
namespace {

class Backward : public testing::Test {
 protected:
  Random random;
  Matrix<double> q = random.matrix<double>(30, 4);
  Matrix<double> k = random.matrix<double>(140, 2);
  Matrix<double> v = random.matrix<double>(140, 3);
  const Matrix<double> g = random.matrix<double>(30, 6);

  double loss(const auto&... options) {
    return nw::attention(nw::heads(q, 2), k, v, options...).cwiseProduct(g).sum();
  }
  nw::Gradients<double> gradients(const auto&... options) {
    return nw::backward(g, nw::heads(q, 2), k, v, options..., nw::Wanted{true, true, true});
  }

  /// `make(parameters)` returns the kernel.
  testing::AssertionResult learns(Matrix<double> parameters, const auto& make) {
    return is_gradient(gradients(make(parameters)).kernel, parameters,
                       [&] { return loss(make(parameters)); });
  }
};

TEST_F(Backward, OfScalesBandwidthsAndFactors) {
  EXPECT_TRUE(learns(column({0}), [](const auto& p) { return nw::ScaledDot{p(0, 0)}; }));
  for (const Index count : {1, 2, 30}) {
    EXPECT_TRUE(learns(random.matrix<double>(count, 1, 0.5, 1), [&](const auto& p) {
      return nw::Gaussian{count == 30 ? nw::per_query(p) : nw::Bandwidth(p)};
    }));
  }
  EXPECT_TRUE(learns(column({0.6, 2, 0.9}), [](const auto& p) {
    return nw::Gaussian{p(0, 0)} + p(1, 0) * nw::Periodic{1.3, p(2, 0)};
  }));
}

TEST_F(Backward, OfAUsersKernelAndItsParameters) {
  Matrix<double> p = column({1.5, 0.7});
  const auto kernel = nw::log_radial(
      [](auto d2, auto own) { return -own[0] * nw::log(1 + nw::pow(d2, own[1])); }, p);
  k.row(0) = q.row(0).head(2);
  const auto all = gradients(kernel);
  EXPECT_TRUE(is_gradient(all.kernel, p, [&] { return loss(kernel); }));
  EXPECT_TRUE(is_gradient(all.keys, k, [&] { return loss(kernel); }));
}

TEST_F(Backward, OfModifiersOnAPlainWeightAndOfSinks) {
  Matrix<double> slopes = column({0.02, 0.05});
  Matrix<double> bias = random.matrix<double>(1, 140);
  Matrix<double> buckets = random.matrix<double>(8, 2);
  Matrix<double> sinks = column({0.5, 2});
  const auto mine = nw::modify(
      [](auto s, auto at, auto p) {
        return nw::sin(s) - p[static_cast<std::size_t>(at.head)] * nw::abs(at.query - at.key);
      },
      slopes);
  const auto with_all = [&](const auto& call) {
    return call(nw::Epanechnikov{1.2}, nw::Bias{bias}, mine, nw::RelativeBias(buckets, {20}),
                nw::Softcap{2}, nw::Sinks(sinks), nw::Causal{});
  };
  const auto all = with_all([&](const auto&... options) { return gradients(options...); });
  const auto total = [&] {
    return with_all([&](const auto&... options) { return loss(options...); });
  };
  ASSERT_EQ(all.modifiers.size(), 4U);
  EXPECT_TRUE(is_gradient(all.queries, q, total));
  EXPECT_TRUE(is_gradient(all.modifiers[0], bias, total));
  EXPECT_TRUE(is_gradient(all.modifiers[1], slopes, total));
  EXPECT_TRUE(is_gradient(all.modifiers[2], buckets, total));
  EXPECT_TRUE(is_gradient(all.sinks, sinks, total));
}

TEST_F(Backward, LongInputInFloatEqualsTheFormulaOnAnyThreads) {
  const Matrix<float> x = random.matrix(1700, 40);
  const Matrix<double> a = wide(x);
  const Matrix<double> p = nw::weights(a, a, nw::ScaledDot{0.5}, nw::Causal{});
  const Matrix<double> products = a * a.transpose();
  const Matrix<double> of_scores =
      p.cwiseProduct(products.colwise() - p.cwiseProduct(products).rowwise().sum());
  const auto saved = nw::partial(x, x, x, nw::ScaledDot{0.5}, nw::Causal{});
  const auto on = [&](int threads) {
    return nw::backward(x, x, x, x, nw::ScaledDot{0.5}, nw::Causal{}, saved,
                        nw::Wanted{.kernel = true}, nw::Threads{threads});
  };
  const auto serial = on(1);
  EXPECT_TRUE(near(serial.queries, of_scores * a / 2));
  EXPECT_TRUE(near(serial.keys, of_scores.transpose() * a / 2));
  EXPECT_TRUE(near(serial.values, p.transpose() * a));
  const auto threaded = on(3);
  EXPECT_TRUE(same(threaded.queries, serial.queries));
  EXPECT_TRUE(same(threaded.keys, serial.keys));
  EXPECT_TRUE(same(threaded.values, serial.values));
  EXPECT_TRUE(same(threaded.kernel, serial.kernel));
}

TEST_F(Backward, IntoOverwritesOrElseChangesNothing) {
  nw::Gradients<double> kept = gradients(nw::Gaussian{});
  kept.kernel[0] = 2;
  EXPECT_REFUSED(nw::backward_into(kept, v, k, k, v, nw::Gaussian{kept.kernel}),
                 "overlap an input");
  nw::backward_into(kept, v, k, k, v);
  EXPECT_REFUSED(nw::backward_into(kept, kept.values, k, k, v), "overlap an input");
  EXPECT_REFUSED(nw::backward_into(kept, v, k, k, v, nw::Partial<double>{}), "the saved out");
  EXPECT_TRUE(same(kept.keys, nw::backward(v, k, k, v).keys));
  EXPECT_EQ(kept.kernel.size(), 0);
}

TEST_F(Backward, WrongShapesAreRefused) {
  EXPECT_REFUSED(nw::backward(g, k, k, v), "the output's gradient must be 140 x 3, but is 30 x 6");
  EXPECT_REFUSED(nw::backward(v, k, k, v, nw::partial(k, k, k, nw::ScaledDot{})),
                 "the saved out must be 140 x 3");
}

TEST_F(Backward, OfANormWhoseInputIsTheGradient) {
  const nw::RmsNorm norm{{0.5, 2.0}};
  Matrix<double> apart = q;
  Eigen::MatrixXd column_major = q;
  const Eigen::VectorXd of_gains = norm.backward(apart, q);
  EXPECT_TRUE(near(norm.backward(column_major, q), of_gains));
  EXPECT_TRUE(near(column_major, apart));
  EXPECT_TRUE(same(norm.backward(q, q), of_gains));
  EXPECT_TRUE(same(q, apart));
}

TEST_F(Backward, OfThePartsOfALayerInAChain) {
  Matrix<double> x = random.matrix<double>(2 * 9, 5), w = random.matrix<double>(8, 5),
                 bias = random.matrix<double>(8, 1), gains = random.matrix<double>(4, 1);
  const nw::Projection<double> projection(w, bias);
  const nw::RmsNorm norm{gains};
  const nw::Rope rope({.head_dim = 4, .scaling = nw::YarnScaling{4, 16}});
  const Matrix<double> of_out = random.matrix<double>(2 * 9, 8);
  const auto total = [&] {
    Matrix<double> rows = projection(x);
    norm.apply(rows);
    rope.apply(nw::heads(rows, 2, 2), 7);
    return rows.cwiseProduct(of_out).sum();
  };
  const Matrix<double> projected = projection(x);
  const auto of_rope = nw::backward(rope, of_out, nw::heads(projected, 2, 2), 7);
  const auto of_norm = nw::backward(norm, of_rope.input, projected);
  const auto of_projection = nw::backward(projection, of_norm.input, x);
  EXPECT_TRUE(is_gradient(of_norm.weight, gains, total));
  EXPECT_TRUE(is_gradient(of_projection.weight, w, total));
  EXPECT_TRUE(is_gradient(of_projection.bias, bias, total));
  EXPECT_TRUE(is_gradient(of_projection.input, x, total));
  EXPECT_REFUSED(nw::backward(rope, x, projected), "the gradient must be 18 x 8, but is 18 x 5");
}

TEST_F(Backward, OfALayerWithRopeAndNorms) {
  Matrix<double> x = random.matrix<double>(2 * 9, 5);
  Matrix<double> wq = random.matrix<double>(8, 5), wk = random.matrix<double>(4, 5),
                 wv = random.matrix<double>(3, 5), wo = random.matrix<double>(7, 6);
  Matrix<double> bias = random.matrix<double>(8, 1), query_gains = random.matrix<double>(4, 1),
                 key_gains = random.matrix<double>(4, 1);
  const nw::MultiHeadAttention<double> layer(
      {2,
       {wq, bias},
       wk,
       wv,
       wo,
       {query_gains},
       {key_gains},
       nw::Rope({.head_dim = 4, .scaling = nw::YarnScaling{4, 16}})});
  const Matrix<double> of_out = random.matrix<double>(2 * 9, 7);
  const auto total = [&] {
    return layer(nw::heads(x, 1, 2), nw::Causal{}).cwiseProduct(of_out).sum();
  };
  const auto all = nw::backward(layer, of_out, nw::heads(x, 1, 2), nw::Causal{});
  EXPECT_TRUE(is_gradient(all.input, x, total));
  EXPECT_TRUE(is_gradient(all.query.weight, wq, total));
  EXPECT_TRUE(is_gradient(all.query.bias, bias, total));
  EXPECT_TRUE(is_gradient(all.key.weight, wk, total));
  EXPECT_TRUE(is_gradient(all.value.weight, wv, total));
  EXPECT_TRUE(is_gradient(all.output.weight, wo, total));
  EXPECT_TRUE(is_gradient(all.query_norm, query_gains, total));
  EXPECT_TRUE(is_gradient(all.key_norm, key_gains, total));

  Matrix<double> padded = x;
  padded.bottomRows(4).setConstant(nan);
  const auto with_padding = nw::backward(layer, of_out, x, padded, padded, nw::KeyLengths{14});
  const auto without = nw::backward(layer, of_out, x, x.topRows(14), x.topRows(14));
  EXPECT_TRUE(near(with_padding.key.weight, without.key.weight));
  EXPECT_TRUE(near(with_padding.value.weight, without.value.weight));
  EXPECT_TRUE(near(with_padding.key_norm, without.key_norm));
}

}  // namespace
}  // namespace tests
