// Usage: race_operator BACKEND
// The operator alone against ggml's own, at the heads of an 8B model and on two threads, as a
// table. It fails if the backend's error is over ggml's for any type.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <ggml-cpp.h>
#include <iostream>
#include <random>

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

ggml_backend_ptr start(ggml_backend_reg_t registry, const char* bits) {
  setenv("NADARAYA_BITS", bits, 1);
  ggml_backend_ptr backend(ggml_backend_dev_init(ggml_backend_reg_dev_get(registry, 0), nullptr));
  reinterpret_cast<ggml_backend_set_n_threads_t>(
      ggml_backend_reg_get_proc_address(registry, "ggml_backend_set_n_threads"))(backend.get(), 2);
  return backend;
}

void race(ggml_backend_reg_t ours, ggml_type type, int queries, int keys) {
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
  ggml_cgraph* const graph = ggml_new_graph(c);
  ggml_build_forward_expand(graph, out);
  const auto* const result = static_cast<const float*>(out->data);
  require(ggml_backend_graph_compute(start(ours, "32").get(), graph) == GGML_STATUS_SUCCESS,
          "it failed");
  const std::vector<float> exact(result, result + ggml_nelements(out));

  const ggml_backend_ptr both[] = {start(ours, ""), start(ggml_backend_reg_by_name("CPU"), "")};
  double best[] = {INFINITY, INFINITY}, errors[] = {0, 0};
  for (int turn = 0; turn < (queries == 1 ? 20 : 4); ++turn) {
    const auto begin = std::chrono::steady_clock::now();
    ggml_backend_graph_compute(both[turn % 2].get(), graph);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - begin;
    best[turn % 2] = std::min(best[turn % 2], time.count());
    double gaps = 0, sizes = 0;
    for (std::size_t i = 0; i < exact.size(); ++i) {
      gaps += std::pow(result[i] - exact[i], 2);
      sizes += std::pow(exact[i], 2);
    }
    errors[turn % 2] = 100 * std::sqrt(gaps / sizes);
  }
  std::printf("| %s | %d x %d | %.3g | %.4g | %.2f | %.3f%% | %.3f%% |\n", ggml_type_name(type),
              queries, keys, best[0], best[1], best[1] / best[0], errors[0], errors[1]);
  require(errors[0] <= errors[1] && errors[1] < 5, "the results are too far apart");
}

}  // namespace

int main(int count, char** arguments) try {
  require(count == 2, "usage: race_operator BACKEND");
  ggml_backend_reg_t ours = load_backend(arguments[1]);
  std::puts(
      "| Cache | Queries x keys | ms | ggml, ms | Ratio | Error | ggml's error "
      "|\n|---|---|---|---|---|---|---|");
  for (const ggml_type type : {GGML_TYPE_F16, GGML_TYPE_Q8_0, GGML_TYPE_Q4_0}) {
    race(ours, type, 512, 4096);
    race(ours, type, 1, 32768);
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
