#include <numeric>

#include "examples/apps/serve/server.hpp"
#include "tests/examples/files.hpp"

namespace tests {
namespace {

using nlohmann::json;

using Tokens = std::vector<int>;

/// Element i of a tensor is sin(i^2 + the sum of its name's bytes). The tokens and logits in these
/// tests are those of transformers 5.17 on such a folder.
class TinyLlama : public InFolder {
 protected:
  json config{{"model_type", "llama"},      {"hidden_size", 8},
              {"intermediate_size", 5},     {"vocab_size", 7},
              {"num_attention_heads", 2},   {"num_hidden_layers", 1},
              {"tie_word_embeddings", true}};
  json header;
  std::string data;
  const nw::Threads serial{1};
  nw::Workspace workspace;
  const Tokens with_own_head{2, 4, 3, 5, 4, 6, 2, 4, 3, 5, 4, 6};

  TinyLlama() {
    add("model.embed_tokens.weight", {7, 8});
    for (const std::string name :
         {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"})
      add("model." + name + ".weight", {8});
    for (const std::string name : {"q", "k", "v", "o"})
      add("model.layers.0.self_attn." + name + "_proj.weight", {8, 8});
    add("model.layers.0.mlp.gate_proj.weight", {5, 8});
    add("model.layers.0.mlp.up_proj.weight", {5, 8});
    add("model.layers.0.mlp.down_proj.weight", {8, 5});
  }

  void add(const std::string& name, const std::vector<int>& shape) {
    const std::size_t begin = data.size();
    for (int i = 0; i < shape[0] * (shape.size() > 1 ? shape[1] : 1); ++i) {
      const auto number =
          static_cast<float>(std::sin(std::accumulate(name.begin(), name.end(), i * i)));
      data.append(reinterpret_cast<const char*>(&number), sizeof number);
    }
    header[name] = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", {begin, data.size()}}};
  }

  void add_head() { add("lm_head.weight", {7, 8}); }

  void set_first(const std::string& name, float number) {
    std::memcpy(&data[header.at(name)["data_offsets"][0].get<std::size_t>()], &number,
                sizeof number);
  }

  void set_rules(const std::string& keys) {
    support::write_file(folder / "generation_config.json", "{" + keys + "}");
  }

  generate::Model load() {
    support::write_file(folder / "config.json", config.dump());
    support::write_file(folder / "model.safetensors", safetensors_bytes(header, data));
    return generate::Model(folder);
  }

  Tokens added(const Tokens& prompt = {3, 1, 6}, Index most = 12) {
    return load().continuation(prompt, most, serial, [](int) {});
  }
};

TEST_F(TinyLlama, EachServedRequestGetsTheTokensThatItGetsAlone) {
  add_head();
  const generate::Model model = load();
  std::vector<serve::Request> requests;
  for (const int length : {3, 150, 1, 17, 64, 9}) {
    Tokens prompt;
    for (int i = 0; i < length; ++i) prompt.push_back((i * i + length) % 7);
    requests.push_back({prompt, length % 23});
  }
  EXPECT_EQ(serve::Server(model, 13, serial).run(requests), 3);
  for (const serve::Request& request : requests) {
    const auto start = request.text.begin() + request.prompt_length;
    EXPECT_EQ(Tokens(start, request.text.end()),
              added({request.text.begin(), start}, request.most_added));
  }
  EXPECT_THROW(serve::Server(model, 2, serial).run(requests), std::runtime_error);
}

TEST_F(TinyLlama, DecodingEqualsOnePass) {
  const generate::Model model = load();
  auto cache = model.blocks[0].attention.make_cache();
  const auto logits = [&](const std::vector<int>& tokens) {
    const auto attend = [&](std::size_t, const generate::Attention& layer,
                            const generate::Rows& x) {
      return generate::attend_causally(layer, x, cache, serial, workspace);
    };
    return model.logits(model.forward(tokens, cache.next_position(), attend, serial), serial);
  };
  const Matrix<float> whole = logits({3, 1, 6});
  cache.truncate(2);
  EXPECT_TRUE(near(logits({6}), whole.row(2)));
  EXPECT_FAILS(logits({7}), "tokenizer.json has the token 7");
}

TEST_F(TinyLlama, OnlyTheTypeOfATensorThatIsUsedMatters) {
  add_head();
  add("unused", {1});
  header["unused"]["shape"] = {4};
  for (const std::string type : {"I8", "F8_E4M3"}) {
    header["unused"]["dtype"] = type;
    EXPECT_EQ(added(), with_own_head);
  }
  header["lm_head.weight"]["dtype"] = "F8_E4M3";
  EXPECT_FAILS(load(), "lm_head.weight is quantised, as F8_E4M3");
}

TEST_F(TinyLlama, AMismatchedOrTruncatedFileIsNamed) {
  config["eos_token_id"] = 1e30;
  EXPECT_FAILS(load(), "config.json: 1e+30 is no token id");
  config["intermediate_size"] = 6;
  EXPECT_FAILS(
      load(),
      "model.safetensors: layers.0.mlp.gate_proj.weight is [5,8], but config.json calls for [6,8]");
  config.erase("vocab_size");
  EXPECT_FAILS(load(), "config.json: vocab_size");
  data.pop_back();
  EXPECT_FAILS(load(), "model.safetensors: it is truncated");
  config["model_type"] = "bert";
  EXPECT_FAILS(load(), "config.json: the model type bert");
}

TEST_F(TinyLlama, TyingOnlyStandsInForAMissingTensor) {
  EXPECT_EQ(added(), (Tokens{2, 4, 6, 2, 4, 6, 6, 2, 4, 6, 6, 2}));
  const Tokens tied = added();
  header["lm_head.weight"] = header["model.embed_tokens.weight"];
  EXPECT_FAILS(load(), "overlaps another tensor");
  const json embeddings = header["model.embed_tokens.weight"];
  header.erase("model.embed_tokens.weight");
  EXPECT_EQ(added(), tied);
  config["tie_word_embeddings"] = false;
  EXPECT_FAILS(load(), "no tensor embed_tokens.weight");

  config["tie_word_embeddings"] = true;
  header["model.embed_tokens.weight"] = embeddings;
  add_head();
  EXPECT_EQ(added(), with_own_head);
  add("embed_tokens.weight", {7, 8});
  EXPECT_FAILS(load(), "embed_tokens.weight twice");
}

TEST_F(TinyLlama, TheConfigurationSaysWhichBiasesThereAre) {
  add_head();
  config["attention_bias"] = true;
  EXPECT_FAILS(load(), "no tensor layers.0.self_attn.q_proj.bias");
  for (const std::string name : {"q", "k", "v", "o"})
    add("model.layers.0.self_attn." + name + "_proj.bias", {8});
  EXPECT_EQ(added(), Tokens(12, 2));
  config["attention_bias"] = false;
  add("lm_head.bias", {7});
  EXPECT_EQ(added(), with_own_head);
  config["mlp_bias"] = true;
  EXPECT_FAILS(load(), "no tensor layers.0.mlp.gate_proj.bias");
}

TEST_F(TinyLlama, NumbersThatAreNotFiniteAreRefused) {
  const std::string whole = data;
  for (const auto& tensor : header.items()) {
    for (const float number : {NAN, -INFINITY}) {
      set_first(tensor.key(), number);
      EXPECT_FAILS(load(), tensor.key().substr(6) + " has a NaN or an infinity");
    }
    data = whole;
  }
  set_first("model.norm.weight", 3e38F);
  set_first("model.embed_tokens.weight", 3e38F);
  EXPECT_FAILS(added(), "the logits are not finite");
}

TEST(Safetensors, FindsAnInfinityInEachFloatingType) {
  using namespace std::string_view_literals;
  const auto is_finite = [](const char* dtype, std::string_view bytes) {
    return support::Tensor{dtype, {1}, bytes, 1}.is_finite();
  };
  EXPECT_FALSE(is_finite("F16", "\x00\x7C"sv));
  EXPECT_TRUE(is_finite("BF16", "\x00\x7C"sv));
  EXPECT_FALSE(is_finite("BF16", "\x80\x7F"sv));
  EXPECT_FALSE(is_finite("F64", "\0\0\0\0\0\0\0\x7F"sv));  // only as a float
}

TEST_F(TinyLlama, TheRulesOfDecodingAreThoseOfTransformers) {
  add_head();
  const std::map<std::string, Tokens> cases{
      {R"("eos_token_id": [5, 4, 0])", {2, 4}},
      {R"("do_sample": true, "temperature": 0.6, "num_beams": 1)", with_own_head},
      {R"("repetition_penalty": 3.0)", {2, 4, 3, 5, 4, 6, 2, 4, 3, 0, 2, 4}},
      {R"("no_repeat_ngram_size": 2)", {2, 4, 3, 5, 4, 6, 6, 0, 6, 3, 6, 1}},
      {R"("suppress_tokens": [3, 99])", {2, 4, 6, 2, 4, 6, 2, 4, 6, 2, 4, 6}},
      {R"("begin_suppress_tokens": [0, 1, 2, 3])", {6, 2, 4, 3, 1, 6, 2, 6, 2, 4, 3, 1}},
      {R"("eos_token_id": [2], "min_length": 5)", {6, 6, 2}},
      {R"("eos_token_id": [0, 1, 2, 3, 4], "min_new_tokens": 3, "min_length": 10)", {6, 6, 6, 2}},
      {R"("forced_eos_token_id": [5, 4])", {2, 4, 3, 5, 4, 6, 2, 4, 3, 5, 4, 4}},
      {R"("bad_words_ids": [[5], [4, 3]])", {2, 4, 6, 2, 4, 6, 2, 4, 6, 2, 4, 6}},
      {R"("bad_words_ids": [[4], [3, 1, 6, 2]], "eos_token_id": 4)", {2, 4}},
      {R"("sequence_bias": [[[1], 2.5], [[4, 3], -9.0]])", Tokens(12, 1)}};
  for (const auto& [rules, tokens] : cases) {
    set_rules(rules);
    EXPECT_EQ(added(), tokens) << rules;
  }
  set_rules(R"("forced_bos_token_id": 5, "begin_suppress_tokens": [0, 1, 2, 3, 4, 5])");
  EXPECT_EQ(added({3}), (Tokens{5, 6, 2, 4, 3, 5, 4, 6, 2, 4, 3, 5}));
  set_rules(R"("max_length": 8)");
  EXPECT_EQ(load().decoding.shortened(64, 3), 5);
  set_rules(R"("max_length": 8, "max_new_tokens": 9)");
  EXPECT_EQ(load().decoding.shortened(64, 3), 9);
}

TEST_F(TinyLlama, TheRulesComeFromOneFile) {
  add_head();
  config["eos_token_id"] = 4;
  config["begin_suppress_tokens"] = {0, 1, 2, 3};
  EXPECT_EQ(added(), (Tokens{6, 2, 4}));
  set_rules("");
  EXPECT_EQ(added(), with_own_head);
}

TEST_F(TinyLlama, ASettingThatIsNotSupportedIsNamed) {
  const json valid = config;
  const json settings = json::parse(R"({
    "is_causal": false, "layer_types": ["sliding_attention"], "attention_bias": "yes",
    "quantization_config": {"quant_method": "fp8"}, "transformers_weights": "other.safetensors",
    "rope_parameters": {"full_attention": {"rope_theta": 5}},
    "sliding_window": 14, "attention_chunk_size": 14})");
  for (const auto& item : settings.items()) {
    (config = valid)[item.key()] = item.value();
    EXPECT_FAILS(added({3, 1, 6}, 13), item.key());
  }
  (config = valid)["sliding_window"] = 14;
  EXPECT_EQ(added().size(), 12U);  // the last token is not read, so these fit

  config = valid;
  const json rules = json::parse(R"({
    "num_beams": 4, "penalty_alpha": 0.6, "guidance_scale": 2, "stop_strings": ["."],
    "exponential_decay_length_penalty": [1, 2.0], "cache_implementation": "quantized",
    "repetition_penalty": 0, "min_new_tokens": 1.5, "bad_words_ids": [[7]],
    "forced_eos_token_id": 7, "sequence_bias": [[[], 1.0]]})");
  for (const auto& item : rules.items()) {
    set_rules('"' + item.key() + "\": " + item.value().dump());
    EXPECT_FAILS(load(), item.key());
  }
  support::write_file(folder / "adapter_config.json", "{}");
  EXPECT_FAILS(load(), "adapters are not supported");
}

TEST_F(TinyLlama, RopeScalingsMatchTransformersPastTheOriginalLength) {
  add_head();
  config.update(json::parse(R"({"max_position_embeddings": 4, "rope_theta": 2.0,
                                "rope_parameters": {"rope_type": "default"}})"));
  const auto expect_logits = [&](const char* scaling, const Eigen::RowVector3f& wanted) {
    config["rope_scaling"] = json::parse(scaling);
    const generate::Model model = load();
    auto cache = model.blocks[0].attention.make_cache();
    const auto attend = [&](std::size_t, const generate::Attention& layer,
                            const generate::Rows& x) {
      return generate::attend_causally(layer, x, cache, serial, workspace);
    };
    generate::Rows hidden;
    for (const Tokens& part : {Tokens{3, 1, 6}, {2}, {4}, {5}, {0}})
      hidden = model.forward(part, cache.next_position(), attend, serial);
    EXPECT_LT((model.logits(hidden, serial).leftCols(3) - wanted).norm(), 1e-4) << scaling;
  };
  expect_logits("null", {-0.297624F, -2.310188F, -0.098839F});
  expect_logits(R"({"type": "linear", "factor": 4})", {-0.046058F, -2.209742F, -0.679751F});
  expect_logits(R"({"type": "dynamic", "factor": 4})", {-0.700884F, -0.720126F, 2.338923F});
  expect_logits(
      R"({"type": "longrope", "factor": 4, "short_factor": [1, 2], "long_factor": [3, 5]})",
      {1.586510F, 0.272479F, -3.272224F});
  set_rules(R"("use_cache": false)");
  EXPECT_FAILS(added(), "use_cache is not supported beyond 4 tokens");
  config["original_max_position_embeddings"] = 2;
  expect_logits(R"({"type": "yarn", "factor": null})", {-0.238181F, -2.325801F, -0.062118F});
  config["partial_rotary_factor"] = 0.5;
  EXPECT_FAILS(load(), "partial_rotary_factor");
}

}  // namespace
}  // namespace tests
