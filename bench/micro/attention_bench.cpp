// Prefill and decode on one and on two threads, beside the machine's limits.
#include <nadaraya/core/threads.hpp>
#include <nadaraya/product_bits.hpp>

#include "bench/micro/support.hpp"
#include "bench/workload.hpp"

namespace bench {
namespace {

void attention(State& state, Workload w) {
  const Eigen::VectorXf q = Eigen::VectorXf::Random(w.heads * w.queries * w.width);
  const Eigen::VectorXf k = Eigen::VectorXf::Random(w.kv_heads * w.keys * w.width);
  const Eigen::VectorXf v = Eigen::VectorXf::Random(k.size());
  const nw::Axes key_shape{1, w.kv_heads, w.keys, w.width};
  nw::Matrix<float> out(w.queries, w.heads * w.width);
  const nw::Threads threads(state.range(0));
  nw::Workspace workspace;
  w.with_options([&](const auto&... options) {
    time_calls(state, [&] {
      nw::attention_into(out, nw::Heads(q.data(), {1, w.heads, w.queries, w.width}),
                         nw::Heads(k.data(), key_shape), nw::Heads(v.data(), key_shape), options...,
                         threads, workspace);
    });
  });
  count(state, "FLOP/s", w.flops());
  count_bytes(state, 2 * (q.size() + k.size()) * Index{sizeof(float)});
}

void limit_of_arithmetic(State& state) {
  double flops = 0;
  time_calls(state, [&] { flops = spin_fma(1 << 20); });
  count(state, "FLOP/s", flops);
}

void limit_of_memory(State& state) {
  const Eigen::VectorXf k = Eigen::VectorXf::Random(Index{8} * 32768 * 128);
  const Eigen::VectorXf v = Eigen::VectorXf::Random(k.size());
  time_calls(state, [&] { benchmark::DoNotOptimize(read_both(k.data(), v.data(), k.size())); });
  count_bytes(state, 2 * k.size() * Index{sizeof(float)});
}

template <int Bits>
void prefill_in_fewer_bits(State& state) {
  const Workload w{32, 8, 2048, 2048, 128, 1};
  const Rows q = random_rows(w.queries, w.heads * w.width);
  const Rows k = random_rows(w.keys, w.kv_heads * w.width);
  const Rows v = random_rows(w.keys, k.cols());
  Rows out = q;
  nw::Workspace workspace;
  time_calls(state, [&] {
    nw::attention_into(out, nw::heads(q, w.heads), nw::heads(k, w.kv_heads),
                       nw::heads(v, w.kv_heads), nw::Causal{}, nw::ProductBits{Bits}, workspace);
  });
  count(state, "FLOP/s", w.flops());
}

BENCHMARK(limit_of_arithmetic);
BENCHMARK(limit_of_memory);

// The shapes P1 to P8 and D1 to D4 of the races, in that order. A name has the query heads, the key
// heads and their width, and then the keys.
BENCHMARK_CAPTURE(attention, prefill_12x12x64_512, Workload{12, 12, 512, 512, 64})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, prefill_12x12x64_1024_causal, Workload{12, 12, 1024, 1024, 64, 1})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, prefill_32x8x128_2048_causal, Workload{32, 8, 2048, 2048, 128, 1})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, prefill_8x2x64_8192_causal, Workload{8, 2, 8192, 8192, 64, 1})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, prefill_8x2x64_8192_window, Workload{8, 2, 8192, 8192, 64, 1, 512})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, prefill_12x12x32_64, Workload{12, 12, 64, 64, 32})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, prefill_8x4x128_2048_softcap,
                  Workload{8, 4, 2048, 2048, 128, 1, 0, 50})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, prefill_12x12x64_1024_alibi,
                  Workload{12, 12, 1024, 1024, 64, 1, 0, 0, 1})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, decode_32x8x128_4096, Workload{32, 8, 1, 4096, 128})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, decode_32x8x128_32768, Workload{32, 8, 1, 32768, 128})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, decode_12x12x64_1024, Workload{12, 12, 1, 1024, 64})
    ->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(attention, decode_8x1x128_16384, Workload{8, 1, 1, 16384, 128})
    ->Apply(on_one_and_two_threads);
BENCHMARK(prefill_in_fewer_bits<16>);
BENCHMARK(prefill_in_fewer_bits<8>);

}  // namespace
}  // namespace bench
