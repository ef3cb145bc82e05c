#include "examples/apps/generate/model.hpp"

#include "examples/apps/generate/checkpoint.hpp"
#include "examples/apps/generate/rope_config.hpp"

namespace generate {

Rows attend_causally(const Attention& layer, const Rows& x, nw::KvCache<float>& cache,
                     const nw::Threads& threads, nw::Workspace& workspace,
                     const std::optional<nw::ProductBits>& bits) {
  return layer(x, cache, nw::Causal{}, bits, threads, workspace);
}

Rows Norm::operator()(Rows x) const {
  if (bias.size() > 0) x.colwise() -= x.rowwise().mean().eval();
  scale.apply(x);
  if (bias.size() > 0) x.rowwise() += bias.row(0);
  return x;
}

Rows Model::embed(std::span<const int> tokens, Index first_position) const {
  const Index length = first_position + std::ssize(tokens);
  for (const auto& [key, most] : harmless_up_to_) {
    if (length > most)
      throw std::runtime_error("the folder's " + key + " is not supported beyond " +
                               std::to_string(most) + " tokens");
  }
  if (length > most_positions)
    throw std::runtime_error("the model takes at most " + std::to_string(most_positions) +
                             " tokens");
  Rows x(std::ssize(tokens), head_.inputs());
  for (Index i = 0; const int token : tokens) {
    if (token < 0 || token >= head_.outputs())
      throw std::runtime_error("tokenizer.json has the token " + std::to_string(token) +
                               ", but the model has only " + std::to_string(head_.outputs()));
    x.row(i) = token_embedding_(token);
    if (position_embedding_) x.row(i) += position_embedding_(first_position + i);
    ++i;
  }
  return x;
}

Rows Model::forward(std::span<const int> tokens, Index first_position, const Attend& attend,
                    const nw::Threads& threads) const {
  const Index length = first_position + std::ssize(tokens);
  if (!steady_up_to || length <= *steady_up_to)
    return run_blocks(embed(tokens, first_position), attend, threads);
  // When the frequencies change, transformers keeps the cached keys as they were rotated. A layer
  // refuses to mix frequencies, so it gets a Rope that is fixed at those of this length.
  const nw::Rope rope = frozen_at(blocks.front().attention.parts().rope.value(), length);
  const auto stretched = [&](std::size_t block, const Attention& layer, const Rows& x) {
    auto parts = layer.parts();
    parts.rope = rope;
    return attend(block, Attention(std::move(parts)), x);
  };
  return run_blocks(embed(tokens, first_position), stretched, threads);
}

Rows Model::run_blocks(Rows x, const Attend& attend, const nw::Threads& threads) const {
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    const Block& block = blocks[i];
    x += attend(i, block.attention, block.attention_norm(x));
    const Rows input = block.mlp_norm(x);
    Rows inner = block.up(input, threads);
    auto up = inner.array();
    if (block.gate.outputs() > 0) {
      const Rows gate = block.gate(input, threads);
      up *= gate.array() / (1 + (-gate.array()).exp());  // SiLU
    } else {
      up /= 1 + (-1.5957691216F * (up + 0.044715F * up.cube())).exp();  // GELU, in its tanh form
    }
    x += block.down(inner, threads);
  }
  return x;
}

Rows Model::logits(const Rows& hidden, const nw::Threads& threads) const {
  Rows result = head_(final_norm_(hidden), threads);
  if (!result.allFinite())
    throw std::runtime_error("the logits are not finite: the model's numbers overflow");
  return result;
}

std::vector<int> Model::continuation(std::vector<int> prompt, Index most,
                                     const nw::Threads& threads,
                                     const std::function<void(int)>& report) const {
  std::vector caches(blocks.size(), blocks.front().attention.make_cache());
  nw::Workspace workspace;
  const auto attend = [&](std::size_t block, const Attention& layer, const Rows& x) {
    return attend_causally(layer, x, caches[block], threads, workspace, product_bits);
  };
  const Index start = std::ssize(prompt);
  const Index full_length = start + std::min(most, std::numeric_limits<Index>::max() - start);
  std::vector<int> text = std::move(prompt);
  while (std::ssize(text) < full_length) {
    const Index done = caches.front().next_position();
    if (done == most_positions) break;
    const Rows hidden = forward({text.begin() + done, text.end()}, done, attend, threads);
    Rows last = logits(hidden.bottomRows(1), threads);
    text.push_back(
        decoding.choose({last.data(), last.data() + last.size()}, text, start, full_length));
    report(text.back());
    if (decoding.stops_at(text.back())) break;
  }
  return {text.begin() + start, text.end()};
}

Model::Model(const std::filesystem::path& folder) {
  with_json(folder / "config.json", [&](const json& config) {
    const std::string type = config.at("model_type");
    if (type != "gpt2" && type != "llama" && type != "qwen3")
      throw std::invalid_argument("the model type " + type + " is none of gpt2, llama and qwen3");
    expect(config, "is_causal", true);
    expect(config, "is_encoder_decoder", false);
    for (const char* key : {"quantization_config", "transformers_weights"})
      expect(config, key, nullptr);
    expect(config, "per_layer_config", json::object());
    for (const json& layer : config.value("layer_types", json())) {
      if (layer != "full_attention")
        throw std::invalid_argument("layer_types has " + layer.dump() + ", which is not supported");
    }
    // In transformers these shorten the cache. Qwen3 has use_sliding_window for that.
    for (const std::string key : {"sliding_window", "attention_chunk_size"}) {
      if (is_set(config, key) && !is_set(config, "layer_types") && type != "qwen3")
        harmless_up_to_[key] = size_in(config, key);
    }
    weights_ = std::make_shared<Checkpoint>(folder, type == "gpt2" ? "transformer." : "model.");
    type == "gpt2" ? load_gpt2(config) : load_llama(config);
  });
  // If there is a generation_config.json, config.json has no say in decoding.
  const auto own = folder / "generation_config.json";
  with_json(exists(own) ? own : folder / "config.json", [&](const json& config) {
    decoding = Decoding(config, head_.outputs());
    if (!steady_up_to) return;
    // These change how many tokens each pass reads, and so the frequencies that rotate a key.
    if (!setting(config, "use_cache", true)) harmless_up_to_["use_cache"] = *steady_up_to;
    for (const char* key : {"prefill_chunk_size", "prompt_lookup_num_tokens"}) {
      if (is_set(config, key)) harmless_up_to_[key] = *steady_up_to;
    }
  });
}

/// The embeddings and the head. If they are tied, each stands in for the other when it is missing.
void Model::load_ends(const std::string& embeddings, Index vocabulary, Index width, bool are_tied) {
  const Checkpoint& w = *weights_;
  const std::string head = are_tied && !w.has("lm_head.weight") ? embeddings : "lm_head";
  const std::string table = are_tied && !w.has(embeddings + ".weight") ? head : embeddings;
  token_embedding_ = w.table(table, vocabulary, width);
  head_ = w.linear(head, vocabulary, width);
}

void Model::load_gpt2(json config) {
  for (const auto& [own, common] : {std::pair{"n_embd", "hidden_size"},
                                    {"n_positions", "max_position_embeddings"},
                                    {"n_head", "num_attention_heads"},
                                    {"n_layer", "num_hidden_layers"}}) {
    if (is_set(config, common)) config[own] = size_in(config, common);
  }
  expect(config, "activation_function", "gelu_new");
  expect(config, "scale_attn_weights", true);
  expect(config, "scale_attn_by_inverse_layer_idx", false);
  const Checkpoint& w = *weights_;
  const Index width = size_in(config, "n_embd");
  const Index inner = size_in(config, "n_inner", 4 * width);
  const Index vocabulary = size_in(config, "vocab_size");
  const auto norm = [&](const std::string& name) {
    return Norm{{w.tensor(name + ".weight", {width}).matrix<float>(),
                 setting(config, "layer_norm_epsilon", 1e-5)},
                w.tensor(name + ".bias", {width}).matrix<float>()};
  };
  most_positions = size_in(config, "n_positions");
  load_ends("wte", vocabulary, width, setting(config, "tie_word_embeddings", true));
  position_embedding_ = w.table("wpe", most_positions, width);
  for (Index i = 0; i < size_in(config, "n_layer"); ++i) {
    const std::string p = "h." + std::to_string(i) + ".";
    const auto part = [&](Index index) {
      return w.transposed(p + "attn.c_attn", width, width, index, 3);
    };
    blocks.push_back({norm(p + "ln_1"),
                      Attention({.heads = size_in(config, "n_head"),
                                 .query = part(0),
                                 .key = part(1),
                                 .value = part(2),
                                 .output = w.transposed(p + "attn.c_proj", width, width)}),
                      norm(p + "ln_2"),
                      {},
                      w.transposed(p + "mlp.c_fc", inner, width),
                      w.transposed(p + "mlp.c_proj", width, inner)});
  }
  if (w.has("h." + std::to_string(blocks.size()) + ".ln_1.weight"))
    throw std::invalid_argument("n_layer is less than the weights have");
  final_norm_ = norm("ln_f");
}

void Model::load_llama(const json& config) {
  expect(config, "hidden_act", "silu");
  expect(config, "use_sliding_window", false);
  const Checkpoint& w = *weights_;
  const bool is_qwen = config.at("model_type") == "qwen3";
  const Index width = size_in(config, "hidden_size");
  const Index inner = size_in(config, "intermediate_size");
  const Index vocabulary = size_in(config, "vocab_size");
  const Index heads = size_in(config, "num_attention_heads");
  const Index head_dim = size_in(config, "head_dim", is_qwen ? 128 : width / heads);
  const Index kv_width = size_in(config, "num_key_value_heads", heads) * head_dim;
  const auto rms = [&](const std::string& name, Index size) {
    return nw::RmsNorm{w.tensor(name + ".weight", {size}).matrix<float>(),
                       setting(config, "rms_norm_eps", 1e-6)};
  };
  const bool attention_bias = setting(config, "attention_bias", false);
  const bool mlp_bias = !is_qwen && setting(config, "mlp_bias", false);
  const nw::Rope rope =
      rope_of(config, head_dim, size_in(config, "max_position_embeddings", is_qwen ? 32768 : 2048));
  steady_up_to = steady_length(rope);
  load_ends("embed_tokens", vocabulary, width, setting(config, "tie_word_embeddings", false));
  for (Index i = 0; i < size_in(config, "num_hidden_layers"); ++i) {
    const std::string p = "layers." + std::to_string(i) + ".";
    const auto attention = [&](const char* part, Index outputs, Index inputs) {
      return w.linear(p + "self_attn." + part + "_proj", outputs, inputs, attention_bias);
    };
    blocks.push_back(
        {{rms(p + "input_layernorm", width), {}},
         Attention({.heads = heads,
                    .query = attention("q", heads * head_dim, width),
                    .key = attention("k", kv_width, width),
                    .value = attention("v", kv_width, width),
                    .output = attention("o", width, heads * head_dim),
                    .query_norm = is_qwen ? rms(p + "self_attn.q_norm", head_dim) : nw::RmsNorm{},
                    .key_norm = is_qwen ? rms(p + "self_attn.k_norm", head_dim) : nw::RmsNorm{},
                    .rope = rope}),
         {rms(p + "post_attention_layernorm", width), {}},
         w.linear(p + "mlp.gate_proj", inner, width, mlp_bias),
         w.linear(p + "mlp.up_proj", inner, width, mlp_bias),
         w.linear(p + "mlp.down_proj", width, inner, mlp_bias)});
  }
  if (w.has("layers." + std::to_string(blocks.size()) + ".input_layernorm.weight"))
    throw std::invalid_argument("num_hidden_layers is less than the weights have");
  final_norm_ = {rms("norm", width), {}};
}

}  // namespace generate
