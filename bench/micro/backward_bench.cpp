// The backward pass of causal attention on 4 heads of 64, from the saved forward pass. It counts as
// five products on the visible pairs.
#include <nadaraya/backward.hpp>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/linear/features.hpp>
#include <nadaraya/modifiers/bias.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

/// Returns the FLOPs.
Index time_backward(State& state, Index tokens, nw::Wanted wanted, const auto&... options) {
  const Rows x = random_rows(tokens, 4 * 64);
  const auto view = nw::heads(x, 4);
  const auto saved = nw::partial(view, view, view, nw::Causal{}, options...);
  nw::Gradients<float> gradients;
  nw::Workspace workspace;
  time_calls(state, [&] {
    nw::backward_into(gradients, x, view, view, view, nw::Causal{}, options..., saved, wanted,
                      workspace);
  });
  state.SetComplexityN(tokens);
  return 10 * x.cols() * triangle(tokens);
}

void backward_1024_tokens(State& state, nw::Wanted wanted, const auto&... options) {
  count(state, "FLOP/s", time_backward(state, 1024, wanted, options...));
}

void backward_softmax_2048_tokens(State& state) {
  count(state, "FLOP/s",
        time_backward(state, 2048, {}, nw::ScaledDot{}, nw::Threads(state.range(0))));
}

/// It takes twice the forward pass's two passes over a state, for each token.
void backward_linear_by_tokens(State& state) {
  time_backward(state, state.range(0), {}, nw::Features{nw::EluPlusOne{}});
  count(state, "FLOP/s", 8 * state.range(0) * 4 * 64 * 64);
}

BENCHMARK(backward_softmax_2048_tokens)->Apply(on_one_and_two_threads);
BENCHMARK_CAPTURE(backward_1024_tokens, dropout, {}, nw::ScaledDot{},
                  nw::Dropout{.rate = 0.1, .seed = 1});
BENCHMARK_CAPTURE(backward_1024_tokens, bias_table, {.modifiers = true}, nw::ScaledDot{},
                  nw::Bias{random_rows(1024, 1024)});
BENCHMARK_CAPTURE(backward_1024_tokens, gaussian_bandwidth, {.kernel = true}, nw::Gaussian{4});
BENCHMARK(backward_linear_by_tokens)->Apply(growing<2048>);

}  // namespace
}  // namespace bench
