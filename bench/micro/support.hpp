// What the micro-benchmarks share: data, the timed loop, and the counters.
#pragma once

#include <benchmark/benchmark.h>
#include <nadaraya/attention.hpp>

namespace bench {

namespace nw = nadaraya;
using benchmark::State;
using nw::Index;
using Rows = nw::Matrix<float>;

/// Uniform from -size to size.
inline Rows random_rows(Index rows, Index columns, float size = 1) {
  return size * Rows::Random(rows, columns);
}

/// One call comes first, so that workspaces have grown before the clock starts.
inline void time_calls(State& state, const std::function<void()>& call) {
  call();
  for ([[maybe_unused]] auto iteration : state) {
    call();
    benchmark::ClobberMemory();
  }
  state.SetLabel(std::string(nw::isa()));
}

/// A counter of what one call does so much of, such as "FLOP/s".
inline void count(State& state, const char* rate, auto amount) {
  state.counters[rate] = {static_cast<double>(amount),
                          benchmark::Counter::kIsIterationInvariantRate};
}

inline void count_bytes(State& state, Index bytes) {
  state.SetBytesProcessed(state.iterations() * bytes);
}

/// The pairs that a causal mask shows.
constexpr Index triangle(Index tokens) { return tokens * (tokens + 1) / 2; }

inline void on_one_and_two_threads(benchmark::internal::Benchmark* run) {
  run->ArgName("threads")->Arg(1)->Arg(2)->UseRealTime();
}

/// Four sizes, each `Step` times the last, and the curve that fits their times best.
template <Index First, int Step = 2>
void growing(benchmark::internal::Benchmark* run) {
  for (Index size = First; size <= First * Step * Step * Step; size *= Step) run->Arg(size);
  run->Complexity();
}

}  // namespace bench
