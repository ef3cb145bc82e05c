#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/latent_attention.hpp>
#include <nadaraya/transformer/multi_head_gradients.hpp>

#include "tests/support/testing.hpp"

namespace tests {
namespace {

TEST(Projection, EveryLayoutEqualsEigensProduct) {
  for (Index seed = 0; seed < 60; ++seed) {
    Random random(seed);
    const Matrix<float> x =
        random.matrix(random.pick({0, 1, 3, 8, 9, 200}), random.pick({1, 16, 45, 320}));
    const Matrix<Eigen::bfloat16> stored =
        random.matrix<Eigen::bfloat16>(random.pick({1, 7, 128, 400, 515}), x.cols());
    const Matrix<float> weight = stored.cast<float>();
    const Matrix<float> transposed = weight.transpose();
    const Matrix<float> bias = random.matrix(1, weight.rows());
    const Matrix<double> wanted = (wide(x) * wide(transposed)).rowwise() + wide(bias).row(0);
    EXPECT_TRUE(near(nw::Projection<>(stored, bias)(x), wanted)) << seed;
    EXPECT_TRUE(near(
        nw::Projection<>(transposed.transpose(), bias)(Eigen::MatrixXf(x), nw::Threads{2}), wanted))
        << seed;
  }
}

class Layers : public testing::Test {
 protected:
  Random random;
  const Matrix<float> wq = weight(32, 20), wk = weight(16, 20), wv = weight(12, 20),
                      wo = weight(20, 24);
  const Matrix<float> gains = random.matrix(1, 8, 0.5, 1.5);
  const nw::Rope rope{{.head_dim = 8}};
  const nw::MultiHeadAttention<> layer{{.heads = 4,
                                        .query = wq,
                                        .key = wk,
                                        .value = wv,
                                        .output = wo,
                                        .query_norm = {gains},
                                        .key_norm = {gains},
                                        .rope = rope}};
  const Matrix<float> x = random.matrix(30, 20);
  const Matrix<float> memory = random.matrix(14, 20);

  Matrix<float> weight(Index outputs, Index inputs) {
    return random.matrix(outputs, inputs, -0.4, 0.4);
  }

  [[nodiscard]] Matrix<float> normed(Matrix<float> y, bool rotate) const {
    for (auto head : Matrix<float>::Map(y.data(), y.size() / 8, 8).rowwise())
      head = head.cwiseProduct(gains) / std::sqrt(head.squaredNorm() / 8 + 1e-6F);
    if (rotate) rope.apply(y);
    return y;
  }

  template <class... Options>
  Matrix<float> plainly(const Matrix<float>& keys, const Matrix<float>& sources,
                        const Options&... options) {
    return nw::reference::attention(nw::heads(normed(x * wq.transpose(), true), 4),
                                    nw::heads(keys, 2), nw::heads(sources * wv.transpose(), 2),
                                    options...) *
           wo.transpose();
  }

  template <class Step>
  Matrix<float> in_chunks(const Step& step) {
    Matrix<float> out(30, 20);
    out.topRows(19) = step(x.topRows(19));
    for (Index i = 19; i < 30; ++i) out.row(i) = step(x.row(i));
    return out;
  }
};

TEST_F(Layers, SelfAttentionWithAnyKernelAndACache) {
  const Matrix<float> wanted =
      plainly(normed(x * wk.transpose(), true), x, nw::Gaussian{2}, nw::Causal{});
  EXPECT_TRUE(near(layer(x, nw::Gaussian{2}, nw::Causal{}), wanted));
  auto cache = layer.make_cache();
  EXPECT_TRUE(near(in_chunks([&](const auto& rows) {
                     return layer(rows, cache, nw::Gaussian{2}, nw::Causal{});
                   }),
                   wanted));
  EXPECT_TRUE(near(layer(nw::heads(x, 1, 2)).bottomRows(15), layer(x.bottomRows(15))));
}

TEST_F(Layers, CrossAttention) {
  const Matrix<bool> shown = random.matrix(30, 14).array() > 0;
  EXPECT_TRUE(near(layer.cross(x, memory, shown),
                   plainly(normed(memory * wk.transpose(), true), memory, shown)));
  const nw::MultiHeadAttention<> unrotated({4, wq, wk, wv, wo});
  EXPECT_TRUE(
      near(unrotated.cross(x, unrotated.make_cross_cache(memory)), unrotated.cross(x, memory)));
}

TEST_F(Layers, MergedAttentionIsOneSoftmaxOverBothSetsOfKeys) {
  Matrix<float> keys(39, 16);
  Matrix<float> sources(39, 20);
  keys << normed(memory.topRows(9) * wk.transpose(), false), normed(x * wk.transpose(), true);
  sources << memory.topRows(9), x;
  const Matrix<float> wanted = plainly(keys, sources, nw::Causal{}, nw::Softcap{2});
  EXPECT_TRUE(
      near(layer.merged(x, memory, nw::Causal{}, nw::Softcap{2}, nw::EncoderLengths{9}), wanted));
  auto cache = layer.make_cache();
  const auto encoded = layer.make_cross_cache(memory.topRows(9));
  EXPECT_TRUE(near(in_chunks([&](const auto& rows) {
                     return layer.merged(rows, encoded, cache, nw::Causal{}, nw::Softcap{2});
                   }),
                   wanted));
}

TEST_F(Layers, LatentDecodingEqualsTheExpandedForm) {
  const nw::LatentAttention<> latent({.heads = 3,
                                      .query = weight(3 * 14, 20),
                                      .latent = weight(16 + 8, 20),
                                      .latent_norm = {random.matrix(1, 16)},
                                      .key_value = weight(3 * (6 + 5), 16),
                                      .output = weight(20, 3 * 5),
                                      .rope = rope});
  auto cache = latent.make_cache();
  EXPECT_TRUE(near(in_chunks([&](const auto& rows) { return latent(rows, cache, nw::Causal{}); }),
                   latent(x, nw::Causal{})));
  EXPECT_TRUE(same(latent(x.topRows(0)), x.topRows(0)));
  EXPECT_TRUE(same(latent(x.topRows(0), cache), x.topRows(0)));
  EXPECT_EQ(cache.bytes(), cache.options().page_tokens * 24 * Index{sizeof(float)});
}

TEST_F(Layers, BadInputLeavesTheCacheAsItWas) {
  auto cache = layer.make_cache();
  layer(x, cache);
  EXPECT_REFUSED(layer(x, cache, nw::Softcap{-1}), "Softcap");
  EXPECT_REFUSED(layer(x.leftCols(19), cache),
                 "MultiHeadAttention: the input must have 20 columns");
  EXPECT_REFUSED(layer(x, cache, nw::Causal{}, nw::QueryOffset{0}), "puts the first query at 30");
  EXPECT_REFUSED(layer.cross(x, memory, nw::QueryOffset{8}), "but a QueryOffset is 8");
  EXPECT_REFUSED(layer(nw::heads(x, 1, 2), cache), "one sequence");
  EXPECT_EQ(cache.next_position(), 30);
  EXPECT_EQ(cache.size(), 30);
  EXPECT_REFUSED(nw::MultiHeadAttention<>({5, wq, wk, wv, wo}), "5 and 32");
  EXPECT_REFUSED(nw::MultiHeadAttention<>({4, wq, wk, wv, wq}), "needs 24 inputs");
  EXPECT_REFUSED(nw::Projection<>(wq, gains), "32 outputs, but has 8");
}

class StretchedRope : public testing::TestWithParam<nw::RopeScaling> {
 protected:
  const Matrix<double> same_weight = Matrix<double>::Identity(4, 4);
  const nw::Rope rope{{.head_dim = 4, .base = 10, .scaling = GetParam()}};
  const nw::MultiHeadAttention<double> layer{
      {1, same_weight, same_weight, same_weight, same_weight, {}, {}, rope}};
  const Matrix<double> x = Matrix<double>::NullaryExpr(
      14, 4, [](Index i, Index j) { return std::sin(static_cast<double>(4 * i + j)); });
};

INSTANTIATE_TEST_SUITE_P(Layers, StretchedRope,
                         testing::Values(nw::DynamicNtkScaling{4, 4},
                                         nw::LongRopeScaling{4, 4, {1, 1}, {2, 5}}));

TEST_P(StretchedRope, APackedOrPaddedSequenceEqualsItselfAlone) {
  const nw::Segments packed{{0, 4, 8, 14}};
  Random random;
  const nw::LatentAttention<double> latent({.heads = 1,
                                            .query = random.matrix<double>(6, 4),
                                            .latent = random.matrix<double>(7, 4),
                                            .key_value = random.matrix<double>(6, 3),
                                            .output = same_weight,
                                            .rope = rope});
  const auto results = [&](const Matrix<double>& rows, const auto&... options) {
    Matrix<double> all(rows.rows(), 16);
    all << layer(rows, options...), layer.merged(rows, x, options...), latent(rows, options...),
        nw::backward(layer, rows, rows, options...).input;
    return all;
  };
  const Matrix<double> together = results(x, packed, nw::Causal{});
  for (const nw::Span part : {nw::Span{0, 4}, nw::Span{4, 8}, nw::Span{8, 14}}) {
    EXPECT_TRUE(near(together.middleRows(part.begin, part.size()),
                     results(x.middleRows(part.begin, part.size()), nw::Causal{})));
  }
  if (GetParam().index() == 1) {
    EXPECT_NEAR(together(7, 0), 0.309116, 1e-6);
  }
  EXPECT_TRUE(near(layer(nw::heads(x, 1, 2), nw::KeyLengths{7, 3}).middleRows(7, 3),
                   layer(x.middleRows(7, 3))));
}

TEST_P(StretchedRope, CrossAttentionTurnsBothSidesAlike) {
  EXPECT_TRUE(near(layer.cross(x.topRows(3), x), layer(x).topRows(3)));
}

TEST_P(StretchedRope, ACacheNeverMixesFrequencies) {
  auto cache = layer.make_cache();
  layer(x.topRows(3), cache, nw::Causal{});
  EXPECT_TRUE(near(layer(x.row(3), cache), layer(x.topRows(4)).row(3)));
  EXPECT_REFUSED(layer(x.row(4), cache), "original_length");
  EXPECT_EQ(cache.size(), 4);

  cache.clear();
  layer(x.topRows(6), cache);
  if (std::holds_alternative<nw::LongRopeScaling>(GetParam())) {
    EXPECT_TRUE(near(layer(x.row(6), cache), layer(x.topRows(7)).row(6)));
  } else {
    EXPECT_REFUSED(layer(x.row(6), cache), "turned for a length of 6");
  }
  cache.truncate(2);
  EXPECT_REFUSED(layer(x.row(2), cache), "other frequencies for 3");
  cache.clear();
  EXPECT_REFUSED(layer(x.topRows(8), cache, nw::Segments{{0, 4, 8}}), "cannot hold Segments");
}

TEST_F(Layers, TheIntoFormsMayWriteOverTheirInput) {
  Matrix<float> rows = x;
  layer.forward_into(rows, rows, nw::Causal{});
  EXPECT_TRUE(same(rows, layer(x, nw::Causal{})));
  const nw::Projection<> square(wq.topRows(20));
  rows = x;
  square.forward_into(rows, rows);
  EXPECT_TRUE(same(rows, square(x)));

  auto cache = layer.make_cache();
  EXPECT_REFUSED(layer.forward_into(rows.topRows(3), x, cache, nw::Causal{}), "must be 30 x 20");
  EXPECT_EQ(cache.size(), 0);
  EXPECT_EQ(layer(nw::heads(x.topRows(0), 1, 0), nw::Causal{}).rows(), 0);
}

}  // namespace
}  // namespace tests
