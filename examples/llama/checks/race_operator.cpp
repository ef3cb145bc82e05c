// Usage: race_operator BACKEND
// Each operator alone against ggml's own, as two tables. Attention has the heads of an 8B model.
// It fails if the results are too far apart, or the backend's error is over ggml's.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <ggml-cpp.h>
#include <iostream>
#include <random>
#include <span>

#include "model.hpp"

using namespace checks;

namespace {

constexpr int width = 128, heads = 32, kv_heads = 8;

/// Normal numbers, which repeat after a prime number of them.
void randomize(ggml_tensor* x, float spread, unsigned seed) {
  std::mt19937 bits(seed);
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> all(static_cast<std::size_t>(ggml_nelements(x)));
  for (std::size_t i = 0; i < all.size(); ++i)
    all[i] = i < 1000003 ? normal(bits) : all[i - 1000003];
  ggml_quantize_chunk(x->type, all.data(), x->data, 0, ggml_nrows(x), x->ne[0], nullptr);
}

ggml_backend_ptr start(ggml_backend_reg_t registry, const char* bits, int threads = 2) {
  setenv("NADARAYA_BITS", bits, 1);
  ggml_backend_ptr backend(ggml_backend_dev_init(ggml_backend_reg_dev_get(registry, 0), nullptr));
  reinterpret_cast<ggml_backend_set_n_threads_t>(ggml_backend_reg_get_proc_address(
      registry, "ggml_backend_set_n_threads"))(backend.get(), threads);
  return backend;
}

/// The least times of the backend and of ggml in milliseconds, and their errors in percent against
/// the backend's exact result.
struct Outcome {
  double best[2] = {INFINITY, INFINITY};
  double errors[2] = {0, 0};
};

Outcome take_turns(ggml_backend_reg_t ours, ggml_context* c, ggml_tensor* out, int turns,
                   int threads) {
  ggml_cgraph* const graph = ggml_new_graph(c);
  ggml_build_forward_expand(graph, out);
  const auto* const result = static_cast<const float*>(out->data);
  require(ggml_backend_graph_compute(start(ours, "32").get(), graph) == GGML_STATUS_SUCCESS,
          "it failed");
  const std::vector<float> exact(result, result + ggml_nelements(out));

  const ggml_backend_ptr both[] = {start(ours, "", threads),
                                   start(ggml_backend_reg_by_name("CPU"), "", threads)};
  Outcome found;
  for (int turn = 0; turn < turns; ++turn) {
    const auto begin = std::chrono::steady_clock::now();
    ggml_backend_graph_compute(both[turn % 2].get(), graph);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - begin;
    found.best[turn % 2] = std::min(found.best[turn % 2], time.count());
    double gaps = 0, sizes = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      gaps += std::pow(result[i] - exact[i], 2);
      sizes += std::pow(exact[i], 2);
    }
    found.errors[turn % 2] = 100 * std::sqrt(gaps / sizes);
  }
  require(found.errors[0] <= found.errors[1] && found.errors[1] < 5,
          "the results are too far apart");
  return found;
}

void race_attention(ggml_backend_reg_t ours, ggml_type type, int queries, int keys) {
  const ggml_context_ptr memory(ggml_init({std::size_t{400} << 20, nullptr, false}));
  ggml_context* const c = memory.get();
  const auto token_major = [&](ggml_type of, int count, int tokens, float spread, unsigned seed) {
    ggml_tensor* const x = ggml_new_tensor_3d(c, of, width, count, tokens);
    randomize(x, spread, seed);
    return ggml_permute(c, x, 0, 2, 1, 3);
  };
  ggml_tensor* const mask = ggml_new_tensor_2d(c, GGML_TYPE_F16, keys, queries);
  for (int i = 0; i < keys * queries; ++i)
    static_cast<ggml_fp16_t*>(mask->data)[i] =
        ggml_fp32_to_fp16(i % keys <= keys - queries + i / keys ? 0 : -INFINITY);
  ggml_tensor* const out = ggml_flash_attn_ext(
      c, token_major(GGML_TYPE_F32, heads, queries, 2, 1), token_major(type, kv_heads, keys, 1, 2),
      token_major(type, kv_heads, keys, 1, 3), mask, 1 / std::sqrt(float{width}), 0, 0);
  const auto [best, errors] = take_turns(ours, c, out, queries == 1 ? 20 : 4, 2);
  std::printf("| %s | %d x %d | %.3g | %.4g | %.2f | %.3f%% | %.3f%% |\n", ggml_type_name(type),
              queries, keys, best[0], best[1], best[1] / best[0], errors[0], errors[1]);
}

/// Makes the random inputs of the other operators.
struct Inputs {
  ggml_context_ptr memory{ggml_init({std::size_t{400} << 20, nullptr, false})};
  unsigned seed = 0;

  ggml_tensor* normal(float spread, int a, int b, int c = 1, ggml_type type = GGML_TYPE_F32) {
    ggml_tensor* const x = ggml_new_tensor_3d(memory.get(), type, a, b, c);
    randomize(x, spread, ++seed);
    return x;
  }

  ggml_tensor* between(float low, float high, int a, int b, int c) {
    ggml_tensor* const x = normal(1, a, b, c);
    for (float& number :
         std::span(static_cast<float*>(x->data), static_cast<std::size_t>(ggml_nelements(x))))
      number = low + (high - low) / (1 + std::exp(number));
    return x;
  }

  ggml_tensor* delta(int tokens, int gates) {
    const auto rows = [&] { return normal(0.088F, 128, 16, tokens); };
    return ggml_gated_delta_net(memory.get(), rows(), rows(), rows(),
                                between(-0.1F, 0, gates, 16, tokens), between(0, 1, 1, 16, tokens),
                                normal(1, 128, 128, 16), 1);
  }

  ggml_tensor* wkv7(int tokens) {
    const auto rows = [&] { return normal(0.1F, 64, 32, tokens); };
    return ggml_rwkv_wkv7(memory.get(), rows(), between(0.6F, 1, 64, 32, tokens), rows(), rows(),
                          rows(), rows(), normal(1, 64 * 64 * 32, 1));
  }

  ggml_tensor* indexer(int queries, int keys) {
    return ggml_lightning_indexer(memory.get(), normal(1, 128, 64, queries),
                                  normal(1, 128, 1, keys, GGML_TYPE_F16), normal(1, 64, queries),
                                  normal(1, keys, queries, 1, GGML_TYPE_F16));
  }
};

void race_other(ggml_backend_reg_t ours, const char* name, int tokens, const auto& make) {
  Inputs inputs;
  ggml_tensor* const out = make(inputs, tokens);
  std::printf("| %s | %d |", name, tokens);
  for (const int threads : {1, 2}) {
    const Outcome found =
        take_turns(ours, inputs.memory.get(), out, tokens > 100 ? 12 : 100, threads);
    std::printf(" %.3g | %.2f |", found.best[0], found.best[1] / found.best[0]);
  }
  std::puts("");
}

}  // namespace

int main(int count, char** arguments) try {
  require(count == 2, "usage: race_operator BACKEND");
  ggml_backend_reg_t ours = load_backend(arguments[1]);
  std::puts(
      "| Cache | Queries x keys | ms | ggml, ms | Ratio | Error | ggml's error "
      "|\n|---|---|---|---|---|---|---|");
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    race_attention(ours, type, 512, 4096);
    race_attention(ours, type, 1, 32768);
  }
  std::puts(
      "\n| Operator | Tokens | One thread, ms | ggml's time over ours | Two, ms | ggml's time over "
      "ours |\n|---|---|---|---|---|---|");
  for (const int tokens : {2048, 32}) {
    race_other(ours, "Gated delta rule, 16 heads of 128", tokens,
               [](Inputs& x, int n) { return x.delta(n, 1); });
    race_other(ours, "The same with a gate for each column", tokens,
               [](Inputs& x, int n) { return x.delta(n, 128); });
    race_other(ours, "RWKV-7, 32 heads of 64", tokens, [](Inputs& x, int n) { return x.wkv7(n); });
  }
  race_other(ours, "Indexer of 64 heads on 8,192 keys", 128,
             [](Inputs& x, int n) { return x.indexer(n, 8192); });
  race_other(ours, "The same on 256 keys", 1, [](Inputs& x, int n) { return x.indexer(n, 256); });
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
