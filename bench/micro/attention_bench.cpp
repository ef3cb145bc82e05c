// Prefill and decode on one and on two threads, beside the machine's limits.
#include <benchmark/benchmark.h>

#include "bench/workload.hpp"

namespace bench {
namespace {

benchmark::Counter per_second(double amount) {
  return {amount, benchmark::Counter::kIsIterationInvariantRate};
}

void attention(benchmark::State& state, Workload w) {
  const Eigen::VectorXf q = Eigen::VectorXf::Random(w.heads * w.queries * w.width);
  const Eigen::VectorXf k = Eigen::VectorXf::Random(w.kv_heads * w.keys * w.width);
  const Eigen::VectorXf v = Eigen::VectorXf::Random(k.size());
  const nw::Axes key_shape{1, w.kv_heads, w.keys, w.width};
  nw::Matrix<float> out(w.queries, w.heads * w.width);
  const nw::Threads threads(state.range(0));
  nw::Workspace workspace;
  w.with_options([&](const auto&... options) {
    for ([[maybe_unused]] auto iteration : state) {
      nw::attention_into(out, nw::Heads(q.data(), {1, w.heads, w.queries, w.width}),
                         nw::Heads(k.data(), key_shape), nw::Heads(v.data(), key_shape), options...,
                         threads, workspace);
      benchmark::ClobberMemory();
    }
  });
  state.counters["FLOP/s"] = per_second(w.flops());
  state.SetBytesProcessed(state.iterations() * 2 * (q.size() + k.size()) * Index{sizeof(float)});
  state.SetLabel(std::string(nw::isa()));
}

void fma_peak(benchmark::State& state) {
  double flops = 0;
  for ([[maybe_unused]] auto iteration : state) flops = spin_fma(1 << 20);
  state.counters["FLOP/s"] = per_second(flops);
}

void bare_read(benchmark::State& state) {
  const Eigen::VectorXf k = Eigen::VectorXf::Random(Index{8} * 32768 * 128);
  const Eigen::VectorXf v = Eigen::VectorXf::Random(k.size());
  for ([[maybe_unused]] auto iteration : state)
    benchmark::DoNotOptimize(read_both(k.data(), v.data(), k.size()));
  state.SetBytesProcessed(state.iterations() * 2 * k.size() * Index{sizeof(float)});
}

void on_threads(benchmark::internal::Benchmark* run) {
  run->ArgName("threads")->Arg(1)->Arg(2)->UseRealTime()->Unit(benchmark::kMillisecond);
}

BENCHMARK(fma_peak)->Unit(benchmark::kMillisecond);
BENCHMARK(bare_read)->Unit(benchmark::kMillisecond);
BENCHMARK_CAPTURE(attention, P1, Workload{12, 12, 512, 512, 64})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, P2, Workload{12, 12, 1024, 1024, 64, 1})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, P3, Workload{32, 8, 2048, 2048, 128, 1})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, P4, Workload{8, 2, 8192, 8192, 64, 1})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, P5, Workload{8, 2, 8192, 8192, 64, 1, 512})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, P6, Workload{12, 12, 64, 64, 32})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, P7, Workload{8, 4, 2048, 2048, 128, 1, 0, 50})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, P8, Workload{12, 12, 1024, 1024, 64, 1, 0, 0, 1})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, D1, Workload{32, 8, 1, 4096, 128})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, D2, Workload{32, 8, 1, 32768, 128})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, D3, Workload{12, 12, 1, 1024, 64})->Apply(on_threads);
BENCHMARK_CAPTURE(attention, D4, Workload{8, 1, 1, 16384, 128})->Apply(on_threads);

}  // namespace
}  // namespace bench
