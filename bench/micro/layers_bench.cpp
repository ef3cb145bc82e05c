// RoPE, the parts of a layer and whole layers, for a model that is 768 wide, with 12 heads of 64.
#include <nadaraya/transformer/latent_attention.hpp>
#include <nadaraya/transformer/multi_head_gradients.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

constexpr Index model_width = 768;

void rope_512_tokens(State& state, nw::Pairing pairing) {
  const nw::Rope rope({.head_dim = 64, .pairing = pairing});
  Rows x = random_rows(512, model_width);
  time_calls(state, [&] { rope.apply(x, 1000); });
  count_bytes(state, x.size() * Index{sizeof(float)});
}

void rms_norm_512_tokens(State& state) {
  const nw::RmsNorm norm(std::vector(model_width, 1.0));
  Rows x = random_rows(512, model_width);
  time_calls(state, [&] { norm.apply(x); });
  count_bytes(state, x.size() * Index{sizeof(float)});
}

Rows weight(Index outputs, Index inputs) { return random_rows(outputs, inputs, 0.05F); }

void projection(State& state) {
  const nw::Projection<float> map(weight(model_width, model_width));
  const Rows x = random_rows(state.range(0), model_width);
  Rows out = x;
  nw::Workspace workspace;
  time_calls(state, [&] { map.forward_into(out, x, workspace); });
  count(state, "FLOP/s", 2 * model_width * x.size());
}

nw::MultiHeadAttention<float> multi_head_layer() {
  const auto square = [] { return weight(model_width, model_width); };
  return nw::MultiHeadAttention<float>({.heads = 12,
                                        .query = square(),
                                        .key = square(),
                                        .value = square(),
                                        .output = square(),
                                        .rope = nw::Rope({.head_dim = 64})});
}

/// Of the four projections, and of attention on so many pairs.
Index layer_flops(Index tokens, Index pairs) {
  return 8 * tokens * model_width * model_width + 4 * model_width * pairs;
}

void multi_head_prefill_512_tokens(State& state) {
  const auto layer = multi_head_layer();
  const Rows x = random_rows(512, model_width);
  Rows out = x;
  nw::Workspace workspace;
  time_calls(state, [&] { layer.forward_into(out, x, nw::Causal{}, workspace); });
  count(state, "FLOP/s", layer_flops(512, triangle(512)));
}

/// The backward pass counts as twice the forward one, although it also repeats that.
void multi_head_backward_512_tokens(State& state) {
  const auto layer = multi_head_layer();
  const Rows x = random_rows(512, model_width);
  time_calls(state, [&] { benchmark::DoNotOptimize(nw::backward(layer, x, x, nw::Causal{})); });
  count(state, "FLOP/s", 2 * layer_flops(512, triangle(512)));
}

/// The bytes are those of the cache alone.
void time_step(State& state, const auto& layer) {
  auto cache = layer.make_cache();
  layer(random_rows(1024, model_width), cache, nw::Causal{});
  const Index bytes = cache.bytes();
  const Rows x = random_rows(1, model_width);
  Rows out = x;
  nw::Workspace workspace;
  time_calls(state, [&] {
    layer.forward_into(out, x, cache, nw::Causal{}, workspace);
    cache.truncate(1024);
  });
  count_bytes(state, bytes);
}

void multi_head_decode_1024_keys(State& state) { time_step(state, multi_head_layer()); }

void latent_decode_1024_keys(State& state) {
  time_step(state, nw::LatentAttention<float>({.heads = 12,
                                               .query = weight(12 * 96, model_width),
                                               .latent = weight(256 + 32, model_width),
                                               .key_value = weight(12 * 128, 256),
                                               .output = weight(model_width, model_width),
                                               .rope = nw::Rope({.head_dim = 32})}));
}

BENCHMARK_CAPTURE(rope_512_tokens, halves, nw::Pairing::halves);
BENCHMARK_CAPTURE(rope_512_tokens, interleaved, nw::Pairing::interleaved);
BENCHMARK(rms_norm_512_tokens);
BENCHMARK(projection)->ArgName("tokens")->Arg(1)->Arg(512);
BENCHMARK(multi_head_prefill_512_tokens);
BENCHMARK(multi_head_backward_512_tokens);
BENCHMARK(multi_head_decode_1024_keys);
BENCHMARK(latent_decode_1024_keys);

}  // namespace
}  // namespace bench
