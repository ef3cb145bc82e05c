// Top keys, and attention on selected blocks.
#include <nadaraya/backward.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/top_keys.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

void top_10_of_8192_keys(State& state) {
  const Rows q = random_rows(256, 128), k = random_rows(8192, 128);
  time_calls(state, [&] { benchmark::DoNotOptimize(nw::top_keys(q, k, nw::ScaledDot{}, 10)); });
  count(state, "FLOP/s", 2 * q.rows() * k.size());
}

void nearest_10_in_3_columns_by_points(State& state) {
  const Rows x = random_rows(state.range(0), 3);
  time_calls(state, [&] {
    benchmark::DoNotOptimize(nw::top_keys(x, x, nw::Gaussian{}, 10, nw::LeaveOneOut{}));
  });
  state.SetComplexityN(state.range(0));
}

void selected_4_blocks_of_64(State& state, bool is_backward) {
  constexpr Index tokens = 4096;
  const Rows x = random_rows(tokens, 4 * 64);
  const auto view = nw::heads(x, 4);
  const nw::SelectedBlocks blocks(
      nw::Matrix<Index>::NullaryExpr(tokens, 4,
                                     [](Index i, Index j) { return (7 * i + 13 * j) % 64; }),
      64);
  const auto part = nw::partial(view, view, view, nw::ScaledDot{}, blocks);
  time_calls(state, [&] {
    if (is_backward)
      return benchmark::DoNotOptimize(nw::backward(x, view, view, view, blocks, part));
    benchmark::DoNotOptimize(nw::attention(view, view, view, blocks));
  });
  count(state, "FLOP/s", (is_backward ? 10 : 4) * x.size() * 4 * 64);
}

BENCHMARK(top_10_of_8192_keys);
BENCHMARK(nearest_10_in_3_columns_by_points)->Apply(growing<8192>);
BENCHMARK_CAPTURE(selected_4_blocks_of_64, forward, false);
BENCHMARK_CAPTURE(selected_4_blocks_of_64, backward, true);

}  // namespace
}  // namespace bench
