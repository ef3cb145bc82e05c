// Linear attention and memories, on 4 heads of 64. The FLOPs are those of the plain recurrence: a
// state is written once and read once for each token, and once more by the delta rule.
#include <nadaraya/linear/approximations.hpp>
#include <nadaraya/linear/memory.hpp>
#include <nadaraya/linear/memory_gradients.hpp>
#include <nadaraya/linear/neural_memory.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

constexpr Index memory_tokens = 2048;
constexpr Index flops_of_a_pass = 2 * 4 * 64 * 64;  // over the state, for one token

void time_features(State& state, Index tokens, Index features, const auto& map) {
  const Rows x = random_rows(tokens, 4 * 64, 0.3F);
  const auto view = nw::heads(x, 4);
  const nw::Features kernel{map};
  Rows out = x;
  nw::Workspace workspace;
  time_calls(state,
             [&] { nw::smooth_into(out, view, view, view, kernel, nw::Causal{}, workspace); });
  count(state, "FLOP/s", 2 * tokens * flops_of_a_pass * features / 64);
  state.SetComplexityN(tokens);
}

void linear_attention_by_tokens(State& state) {
  time_features(state, state.range(0), 64, nw::EluPlusOne{});
}

void performer_256_features(State& state) {
  time_features(state, memory_tokens, 256,
                nw::PositiveRandomFeatures({.dim = 64, .features = 256, .seed = 1}));
}

nw::MemoryState<float> empty_memory(bool has_momentum = false) {
  return nw::MemoryState<float>(
      {.heads = 4, .key_dim = 64, .value_dim = 64, .momentum = has_momentum});
}

void memory_scan(State& state, const auto& rule, Index passes) {
  const Rows x = random_rows(memory_tokens, 4 * 64);
  auto memory = empty_memory(rule.momentum.has_value());
  Rows out = x;
  nw::Workspace workspace;
  time_calls(state,
             [&] { nw::scan_into(out, x, x, x, memory, rule, nw::UnitLength{}, workspace); });
  count(state, "FLOP/s", passes * memory_tokens * flops_of_a_pass);
}

void memory_step_gated_delta(State& state) {
  const Rows x = random_rows(1, 4 * 64);
  const auto rule = nw::gated_delta_net(-0.1, 0.5);
  auto memory = empty_memory();
  Rows out = x;
  time_calls(state, [&] { nw::step_into(out, x, x, x, memory, rule, nw::UnitLength{}); });
  count(state, "FLOP/s", 3 * flops_of_a_pass);
}

void memory_backward_gated_delta(State& state) {
  const Rows x = random_rows(memory_tokens, 4 * 64);
  const auto rule = nw::gated_delta_net(-0.1, 0.5);
  const auto memory = empty_memory();
  time_calls(state, [&] {
    benchmark::DoNotOptimize(nw::backward(x, x, x, x, memory, rule, nw::UnitLength{}));
  });
  count(state, "FLOP/s", 2 * 3 * memory_tokens * flops_of_a_pass);
}

void neural_memory_256_tokens(State& state) {
  const Rows x = random_rows(256, 64, 0.2F);
  nw::NeuralMemory network(nw::NeuralWeights<float>::random(64, 128, 64));
  time_calls(state, [&] { network.step(x, x, {.alpha = 0.001, .eta = 0.5, .theta = 0.01}); });
  count(state, "FLOP/s", 6 * x.rows() * 2 * 64 * 128);
}

BENCHMARK(linear_attention_by_tokens)->Apply(growing<2048>);
BENCHMARK(performer_256_features);
BENCHMARK_CAPTURE(memory_scan, retention, nw::retention(0.9), 2);
BENCHMARK_CAPTURE(memory_scan, channel_gates,
                  nw::gated_linear_attention(Rows(-random_rows(memory_tokens, 256).cwiseAbs())), 2);
BENCHMARK_CAPTURE(memory_scan, gated_delta, nw::gated_delta_net(-0.1, 0.5), 3);
BENCHMARK_CAPTURE(memory_scan, titans, nw::titans(0.01, 0.5, 0.1), 3);
BENCHMARK_CAPTURE(memory_scan, general_delta,
                  nw::MemoryRule(nw::ChannelDecay{0.9},
                                 nw::GeneralDelta{random_rows(memory_tokens, 256, 0.05F),
                                                  random_rows(memory_tokens, 256, 0.05F)}),
                  4);
BENCHMARK(memory_step_gated_delta)->Unit(benchmark::kMicrosecond);
BENCHMARK(memory_backward_gated_delta);
BENCHMARK(neural_memory_256_tokens);

}  // namespace
}  // namespace bench
