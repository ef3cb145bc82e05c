// What the calls allocate.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/memory_gradients.hpp>
#include <nadaraya/linear/neural_memory.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/transformer/cache_arrays.hpp>
#include <nadaraya/transformer/latent_attention.hpp>
#include <nadaraya/transformer/multi_head_gradients.hpp>
#include <nadaraya/transformer/paged_keys.hpp>

#include "tests/support/heap.hpp"
#include "tests/support/testing.hpp"

namespace tests {
namespace {

constexpr long mebibyte = 1 << 20;

TEST(Memory, TheWatchSeesEigenAndTheStandardLibrary) {
  Matrix<float> matrix;
  std::vector<char> bytes;
  const HeapUse use = heap_use_of([&] {
    matrix.setZero(512, 512);
    bytes.resize(mebibyte);
  });
  EXPECT_EQ(use.allocations, 2);
  EXPECT_GE(use.peak_bytes, 2 * mebibyte);
}

TEST(Memory, LongCausalAttentionNeedsUnder8MiB) {
  const Matrix<float> x = Random().matrix(65536, 64);
  Matrix<float> out(65536, 64);
  EXPECT_LT(heap_use_of([&] {
              nw::attention_into(out, x, x, x, nw::Causal{}, nw::Threads{2});
            }).peak_bytes,
            8 * mebibyte);
  EXPECT_TRUE(
      near(out.bottomRows(2), nw::reference::attention(x.bottomRows(2), x, x, nw::Causal{})));
}

TEST(Memory, ForwardAndBackwardNeedUnder16MiB) {
  const Matrix<float> x = Random().matrix(32768, 64);
  const nw::Threads pool{2};
  const HeapUse use = heap_use_of([&] {
    nw::backward(x, x, x, x, nw::Causal{}, pool,
                 nw::partial(x, x, x, nw::ScaledDot{}, nw::Causal{}, pool));
  });
  const long outputs = 4 * x.size() * long{sizeof(float)};
  EXPECT_LT(use.peak_bytes - outputs, 16 * mebibyte);
}

TEST(Memory, WithAReusedWorkspaceNothingIsAllocated) {
  const Matrix<float> x = Random().matrix(3000, 64);
  const Matrix<float> bias = Random().matrix(1, 3000);
  Matrix<float> out(3000, 64);
  Matrix<float> totals(3000, 1);
  nw::Partial<float> part;
  nw::Workspace workspace;
  const nw::Threads pool{2};
  const auto calls = [&] {
    nw::attention_into(out, nw::heads(x, 2), nw::heads(x, 2), nw::heads(x, 2), nw::Causal{},
                       nw::Alibi{}, nw::Bias{bias}, nw::Sinks{0, 1}, nw::KeyTotals{totals}, pool,
                       workspace);
    nw::smooth_into(out, x.leftCols(2), x.leftCols(2), x, nw::Gaussian{{0.1, 0.2}}, workspace);
    nw::partial_into(part, x.topRows(1), x, x, nw::ScaledDot{}, pool, workspace);
  };
  calls();
  EXPECT_EQ(heap_use_of(calls).allocations, 0);
}

TEST(Memory, DecodingAllocatesNothingInSteadyState) {
  const Matrix<float> x = Random().matrix(1, 128);
  Matrix<float> out(1, 128);
  Eigen::VectorXf totals(4000);
  const nw::Rope rope({.head_dim = 32});
  const nw::Threads pool{2};
  nw::Workspace workspace;
  nw::KvCache<std::int8_t> cache({.heads = 4, .key_dim = 32, .value_dim = 32});
  const auto steps = [&](const auto& policy) {
    for (int i = 0; i < 1000; ++i) {
      rope.apply(out, cache.next_position());
      cache.append(x, x);
      nw::attention_into(out, x, cache, nw::Causal{}, nw::KeyTotals{totals.head(cache.size())},
                         pool, workspace);
      cache.add_weights(totals.head(cache.size()));
      cache.evict(policy);
    }
  };
  const auto warmed_up = [&](const auto& policy) {
    steps(policy);
    return heap_use_of([&] { steps(policy); }).allocations;
  };
  EXPECT_EQ(warmed_up(nw::SlidingWindow{.recent = 300, .first = 4}), 0);
  EXPECT_EQ(warmed_up(nw::HeavyHitters{.recent = 150, .heavy = 150}), 0);
  cache.reserve(4000);
  EXPECT_EQ(heap_use_of([&] {
              for (int i = 0; i < 3000; ++i) cache.append(x, x);
            }).allocations,
            0);
}

TEST(Memory, LinearAttentionNeedsNoMoreForMoreTokens) {
  const Matrix<float> x = Random().matrix(10000, 32, 0, 0.2);
  Matrix<float> out(10000, 32);
  nw::MemoryState state({.key_dim = 32, .value_dim = 32});
  const auto peak = [&](Index tokens) {
    const auto rows = x.topRows(tokens);
    return heap_use_of([&] {
             nw::smooth_into(out.topRows(tokens), rows, rows, rows,
                             nw::Features{nw::TaylorFeatures{}}, nw::Causal{});
             nw::scan_into(out.topRows(tokens), rows, rows, rows, state,
                           nw::gated_delta_net(-0.1, rows.col(0)));
           })
        .peak_bytes;
  };
  const long for_few = peak(1000);
  EXPECT_LE(peak(10000), for_few + 4096);  // the allocator may round a block up to a page
}

TEST(Memory, AStepOfAMemoryAllocatesNothing) {
  const Matrix<float> x = Random().matrix(1, 32, 0, 0.2);
  Matrix<float> out(1, 32);
  nw::MemoryState state({.heads = 2, .key_dim = 16, .value_dim = 16, .momentum = true});
  nw::NeuralMemory network(nw::NeuralWeights<float>::random(32, 64, 32));
  EXPECT_EQ(heap_use_of([&] {
              nw::step_into(out, x, x, x, state, nw::titans(0.1, x.leftCols(2), 0.5),
                            nw::UnitLength{});
              network.step(x, x);
            }).allocations,
            0);
}

TEST(Memory, ACopyOfACacheSharesItsPages) {
  const Matrix<float> x = Random().matrix(10000, 256);
  nw::KvCache cache({.heads = 2, .key_dim = 128, .value_dim = 128});
  cache.append(x, x);
  const HeapUse use = heap_use_of([&] {
    nw::KvCache beam = cache;
    beam.append(x.topRows(1), x.topRows(1));
  });
  EXPECT_LT(use.peak_bytes, cache.bytes() / 10);
}

TEST(Memory, ReservingOneMoreEachTimeAllocatesRarely) {
  const Matrix<float> x = Random().matrix(1, 4);
  nw::KvCache cache({.heads = 1, .key_dim = 4, .value_dim = 4});
  EXPECT_LT(heap_use_of([&] {
              for (int i = 0; i < 5000; ++i) {
                cache.reserve(cache.size() + 1);
                cache.append(x, x);
              }
            }).allocations,
            150);
  nw::KvCache copy = cache;
  copy.reserve(copy.size() + 300);
  EXPECT_EQ(heap_use_of([&] {
              for (int i = 0; i < 300; ++i) copy.append(x, x);
            }).allocations,
            0);
}

TEST(Memory, PagedAndSelectedKeysAllocateNothing) {
  const Matrix<float> pool = Random().matrix(4000, 32);
  const nw::Heads<const float> pages(pool.data(), {250, 1, 16, 32});
  const Matrix<int> table = Eigen::RowVectorXi::LinSpaced(250, 0, 249).replicate(12, 1);
  const std::vector<int> lengths(12, 3999);
  Matrix<float> out(12, 32);
  nw::Workspace workspace;
  const auto calls = [&] {
    const nw::PagedKeys paged(pages, pages, table, lengths);
    nw::attention_into(out, pool.topRows(12), paged, nw::Causal{}, workspace);
    nw::attention_into(out, pool.topRows(12), paged, nw::SelectedKeys{table}, workspace);
  };
  calls();
  EXPECT_EQ(heap_use_of(calls).allocations, 0);
}

TEST(Memory, TheIntoFormsOfLayersAllocateNothing) {
  const Matrix<float> w = Random().matrix(32, 32);
  const Eigen::MatrixXf x = w.topRows(3);
  const nw::Rope rope({.head_dim = 8});
  const nw::RmsNorm norm{w.row(0).head(8)};
  const nw::MultiHeadAttention<> layer({.heads = 4,
                                        .query = {w, w.row(1)},
                                        .key = w,
                                        .value = w,
                                        .output = w,
                                        .query_norm = norm,
                                        .rope = rope});
  const nw::LatentAttention<> latent({.heads = 2,
                                      .query_down = w,
                                      .query = w,
                                      .latent = w.topRows(16),
                                      .latent_norm = norm,
                                      .key_value = w.leftCols(8),
                                      .output = w.leftCols(16),
                                      .rope = rope});
  auto cache = layer.make_cache();
  auto latents = latent.make_cache();
  cache.reserve(100);
  latents.reserve(100);
  Eigen::MatrixXf out(3, 32);
  nw::Workspace workspace;
  const auto calls = [&] {
    cache.clear();
    layer.forward_into(out, x, cache, nw::TreeMask{-1, 0, 0}, workspace);
    cache.keep_branch(3, {0, 2});
    layer.cross_into(out, x, w, workspace);
    layer.merged_into(out, x, w, cache, workspace);
    latent.forward_into(out, x, workspace);
    latent.forward_into(out, x, latents, workspace);
    layer.parts().query.forward_into(out, x, workspace);
  };
  calls();
  EXPECT_EQ(heap_use_of(calls).allocations, 0);
}

}  // namespace
}  // namespace tests
