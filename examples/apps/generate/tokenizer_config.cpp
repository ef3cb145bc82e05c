// What the other files of a folder change in its tokenizer.json, as AutoTokenizer reads them in
// transformers 5.
#include "examples/apps/generate/settings.hpp"
#include "examples/apps/generate/tokenizer.hpp"

namespace generate {
namespace {

constexpr const char* qwen_pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

json read_if_there(const std::filesystem::path& path) {
  if (!exists(path)) return json::object();
  return with_json(path, [](const json& contents) { return contents; });
}

/// A token is a text, or an object with flags.
json added_token(const json& token, bool is_special) {
  json whole = token.is_string() ? json{{"content", token}} : token;
  if (!is_set(whole, "content") || !whole["content"].is_string())
    throw std::invalid_argument(token.dump() + " is no token");
  whole.emplace("normalized", !setting(whole, "special", is_special));
  return whole;
}

bool has_content(const json& tokens, const json& content) {
  return std::any_of(tokens.begin(), tokens.end(),
                     [&](const json& token) { return token.at("content") == content; });
}

/// Numbers tokens as tokenizers does, whatever ids the files claim: a known one keeps its id, and a
/// new one gets the next.
json numbered(const json& vocabulary, json tokens) {
  json by_content = json::object();
  auto next = static_cast<std::int64_t>(vocabulary.size());
  for (json& token : tokens) {
    const std::string content = token.at("content");
    if (content.empty()) continue;
    token["id"] = by_content.contains(content) ? by_content[content]["id"]
                                               : vocabulary.value(content, json(next));
    next = std::max(next, std::int64_t{token_id(token["id"])} + 1);
    by_content[content] = std::move(token);
  }
  tokens.clear();
  for (const json& token : by_content) tokens.push_back(token);
  return tokens;
}

/// The special tokens that the settings name, in the order in which they get ids.
json special_tokens(const json& config) {
  json tokens = json::array();
  for (const std::string role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"}) {
    if (is_set(config, role + "_token")) tokens.push_back(config[role + "_token"]);
  }
  for (const auto& [key, token] : config.items()) {
    if (key.ends_with("_token") && token.is_string()) tokens.push_back(token);
  }
  for (const json& token :
       config.value("extra_special_tokens", config.value("additional_special_tokens", json())))
    tokens.push_back(token);
  for (json& token : tokens) token = added_token(token, true);
  return tokens;
}

json byte_level(bool adds_space, bool cuts = true) {
  return {{"type", "ByteLevel"}, {"add_prefix_space", adds_space}, {"use_regex", cuts}};
}

json metaspace(bool adds_space, const char* where) {
  return {
      {"type", "Metaspace"}, {"split", false}, {"prepend_scheme", adds_space ? where : "never"}};
}

/// What a tokenizer class puts in the place of the file's steps.
struct Class {
  json cuts;
  json normalizer;
  json special_tokens;  // unless the settings name others
};

std::optional<Class> class_named(const std::string& name, const json& config) {
  if (name == "PreTrainedTokenizer" || name == "TokenizersBackend") return std::nullopt;
  const bool adds_space = setting(config, "add_prefix_space", name.ends_with("LlamaTokenizer"));
  const json nfc{{"type", "NFC"}};
  const char* const end = "<|endoftext|>";
  json named{{"unk_token", end}, {"eos_token", end}};
  if (name == "Qwen2Tokenizer") {
    const json split{
        {"type", "Split"}, {"behavior", "Isolated"}, {"pattern", {{"Regex", qwen_pattern}}}};
    named["pad_token"] = end;
    return Class{{{"pretokenizers", {split, byte_level(adds_space, false)}}}, nfc, named};
  }
  named["bos_token"] = end;
  if (name == "GPT2Tokenizer") return Class{byte_level(adds_space), nullptr, named};
  named["pad_token"] = "<|padding|>";
  if (name == "GPTNeoXTokenizer") return Class{byte_level(adds_space), nfc, named};
  named = {{"unk_token", "<unk>"}, {"bos_token", "<s>"}, {"eos_token", "</s>"}};
  if (name == "LlamaTokenizer") {
    return Class{metaspace(adds_space, setting(config, "legacy", false) ? "always" : "first"),
                 nullptr, named};
  }
  named.update({{"prefix_token", "\u2581<PRE>"},
                {"middle_token", "\u2581<MID>"},
                {"suffix_token", "\u2581<SUF>"},
                {"eot_token", "\u2581<EOT>"},
                {"fill_token", "<FILL_ME>"}});
  if (name == "CodeLlamaTokenizer") return Class{metaspace(adds_space, "first"), nullptr, named};
  throw std::invalid_argument("the tokenizer_class " + name + " is not supported");
}

/// A class takes only the vocabulary, the merges and the template from tokenizer.json. Returns
/// whether one was applied.
bool apply_class(const std::string& name, json& config, json& description) {
  const std::optional<Class> own = class_named(name, config);
  const auto is_on_bytes = [](const json& cuts) {
    return cuts.dump().find("ByteLevel") != std::string::npos;
  };
  // A class on bytes cannot read a vocabulary of characters, nor the reverse. The file's steps
  // then stay. transformers has a list of the models with such folders.
  if (!own || is_on_bytes(own->cuts) != is_on_bytes(description["pre_tokenizer"])) return false;
  json& model = description.at("model");
  model = {{"type", model.value("type", "BPE")},
           {"vocab", std::move(model.at("vocab"))},
           {"merges", std::move(model.at("merges"))},
           {"byte_fallback", !is_on_bytes(own->cuts)}};
  description["normalizer"] = own->normalizer;
  description["pre_tokenizer"] = own->cuts;
  if (name == "GPTNeoXTokenizer") description.erase("post_processor");
  for (const auto& [role, token] : own->special_tokens.items()) config.emplace(role, token);
  if (name == "CodeLlamaTokenizer" && is_set(config, "unk_token")) {
    model.update(
        {{"unk_token", added_token(config["unk_token"], true)["content"]}, {"fuse_unk", true}});
  }
  return true;
}

std::string class_of(const std::filesystem::path& folder, const json& config) {
  const json model = read_if_there(folder / "config.json");
  // A tokenizer.json that comes alone is taken as it stands.
  const json family = exists(folder / "tokenizer_config.json") ? model.value("model_type", "") : "";
  const std::string usual = family == "gpt2"    ? "GPT2Tokenizer"
                            : family == "qwen3" ? "Qwen2Tokenizer"
                                                : "TokenizersBackend";
  std::string name = setting(config, "tokenizer_class", setting(model, "tokenizer_class", usual));
  if (name.ends_with("Fast")) name.resize(name.size() - 4);
  return name;
}

/// This class always starts a text with its bos_token, and reorders one that has its fill_token.
void finish_code_llama(const json& config, json& description) {
  const auto is = [&](const json& token, const char* role) {
    return is_set(config, role) && added_token(config[role], true)["content"] == token["content"];
  };
  json& processor = description["post_processor"] = json::parse(R"({
    "type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "bos"}}, {"Sequence": {}}],
    "special_tokens": {"bos": {"ids": []}}})");
  for (json& token : description["added_tokens"]) {
    if (is(token, "bos_token")) processor["special_tokens"]["bos"]["ids"].push_back(token["id"]);
    if (is(token, "fill_token")) token["asks_for_infilling"] = true;
  }
}

void apply_config(const std::filesystem::path& folder, json& description) {
  json config = read_if_there(folder / "tokenizer_config.json");
  expect(config, "split_special_tokens", false);
  expect(config, "fix_mistral_regex", false);
  expect(config, "fast_tokenizer_files", nullptr);
  const json own = setting(description, "added_tokens", json::array());
  std::map<int, json> listed;
  if (is_set(config, "added_tokens_decoder")) {
    for (const auto& [id, token] : config["added_tokens_decoder"].items())
      listed[token_id(json::parse(id))] = added_token(token, false);
  } else {
    // Older folders have two more files in place of that list.
    config.update(read_if_there(folder / "special_tokens_map.json"));
    const json specials = special_tokens(config);
    const json more = read_if_there(folder / "added_tokens.json");
    for (const auto& [content, id] : more.items())
      listed[token_id(id)] = added_token(content, has_content(specials, content));
    for (const json& token : own) listed[token_id(token.at("id"))] = token;
  }

  const std::string name = class_of(folder, config);
  const bool has_own_steps = apply_class(name, config, description);
  json added = has_own_steps ? json::array() : own;
  for (const auto& [id, token] : listed) added.push_back(token);
  for (const json& token : special_tokens(config)) {
    if (!has_content(added, token["content"])) added.push_back(token);
  }
  description["added_tokens"] = numbered(description.at("model").at("vocab"), std::move(added));
  if (has_own_steps && name == "CodeLlamaTokenizer") finish_code_llama(config, description);
}

}  // namespace

Tokenizer read_tokenizer(const std::filesystem::path& folder) {
  return with_json(folder / "tokenizer.json", [&](json description) {
    try {
      apply_config(folder, description);
    } catch (const std::invalid_argument& error) {
      const auto config = folder / "tokenizer_config.json";
      if (!exists(config)) throw;
      support::fail(config, error.what());
    }
    return Tokenizer(description);
  });
}

}  // namespace generate
