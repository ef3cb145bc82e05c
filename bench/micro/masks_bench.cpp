// Masks and modifiers on 4 heads of 64. The FLOPs are those of the visible pairs, so a mask that
// skips well has the rate of a dense call.
#include <nadaraya/masks/block_mask.hpp>
#include <nadaraya/masks/lambda.hpp>
#include <nadaraya/masks/lengths.hpp>
#include <nadaraya/masks/selected.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

constexpr Index mask_tokens = 2048;

void time_option(State& state, Index tokens, Index pairs, const auto& option) {
  const Rows x = random_rows(tokens, 4 * 64);
  const auto view = nw::heads(x, 4);
  Rows out = x;
  nw::Workspace workspace;
  time_calls(state, [&] { nw::attention_into(out, view, view, view, option, workspace); });
  count(state, "FLOP/s", 4 * x.cols() * pairs);
  state.SetComplexityN(tokens);
}

void causal_by_tokens(State& state) {
  time_option(state, state.range(0), triangle(state.range(0)), nw::Causal{});
}

void window_of_256_by_tokens(State& state) {
  const Index tokens = state.range(0);
  time_option(state, tokens, triangle(tokens) - triangle(tokens - 256),
              nw::Window{.before = 255, .after = 0});
}

/// Eight documents that each see themselves, as several kinds of mask spell it.
bool is_same_document(Index query, Index key) { return query / 256 == key / 256; }
auto documents_as_lambda() {
  return nw::mask([](nw::At at) { return is_same_document(at.query, at.key); });
}
auto documents_as_table() {
  const auto shows = [](Index query, Index key) { return is_same_document(query, key); };
  return nw::Matrix<bool>::NullaryExpr(mask_tokens, mask_tokens, shows).eval();
}

void mask_of_8_documents(State& state, const auto& mask) {
  time_option(state, mask_tokens, mask_tokens * 256, mask);
}

void selected_keys_128_of_2048(State& state) {
  const Eigen::MatrixXi indices = Eigen::MatrixXi::NullaryExpr(
      mask_tokens, 128,
      [](Index i, Index j) { return static_cast<int>((i + 37 * j) % mask_tokens); });
  time_option(state, mask_tokens, indices.size(), nw::SelectedKeys{indices});
}

void modifier(State& state, const auto& option) {
  time_option(state, mask_tokens, mask_tokens * mask_tokens, option);
}

BENCHMARK(causal_by_tokens)->Apply(growing<512>);
BENCHMARK(window_of_256_by_tokens)->Apply(growing<2048>);
BENCHMARK_CAPTURE(mask_of_8_documents, segments,
                  nw::Segments{Eigen::VectorXi::LinSpaced(9, 0, 2048).eval()});
BENCHMARK_CAPTURE(mask_of_8_documents, lambda, documents_as_lambda());
BENCHMARK_CAPTURE(mask_of_8_documents, block_mask,
                  nw::BlockMask(documents_as_lambda(), mask_tokens, mask_tokens));
BENCHMARK_CAPTURE(mask_of_8_documents, boolean_table, documents_as_table());
BENCHMARK(selected_keys_128_of_2048);
BENCHMARK_CAPTURE(modifier, softcap, nw::Softcap{30});
BENCHMARK_CAPTURE(modifier, alibi, nw::Alibi{});
BENCHMARK_CAPTURE(modifier, bias_table, nw::Bias{random_rows(mask_tokens, mask_tokens)});
BENCHMARK_CAPTURE(modifier, relative_bias, nw::RelativeBias(random_rows(32, 4)));

}  // namespace
}  // namespace bench
