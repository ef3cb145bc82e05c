// The byte-pair tokenizers that a tokenizer.json describes: on bytes, as in GPT-2, Llama 3 and
// Qwen3, or on characters with a fallback to bytes, as in Llama 2.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

namespace generate {

using Words = std::vector<std::string>;

class Tokenizer {
 public:
  /// Throws on a part that it does not know.
  explicit Tokenizer(const nlohmann::json& description);

  /// Throws unless the text is UTF-8, and if it asks for infilling.
  [[nodiscard]] std::vector<int> encode(const std::string& text) const;

  /// The bytes of a token, which may be part of a character.
  [[nodiscard]] std::string decode(int token) const;

 private:
  /// Rewrites or cuts a word, which may be the first of the text.
  using Stage = std::function<Words(const std::string& word, bool is_first)>;

  using Added = std::map<std::string, int>;

  void load_model(const nlohmann::json& model);
  void add_normalizer(const nlohmann::json& part);
  void add_stages(const nlohmann::json& part);
  void add_template(const nlohmann::json& processor);
  [[nodiscard]] std::string normalized(std::string text) const;
  void encode_plain(const std::string& text, bool is_first, std::vector<int>& tokens) const;
  [[nodiscard]] std::vector<int> letters_of(const std::string& word) const;
  void encode_word(const std::string& word, std::vector<int>& tokens) const;
  [[nodiscard]] int id_of(const std::string& piece) const;

  struct Merge {
    std::size_t rank;
    int token;
  };

  std::vector<std::function<std::string(const std::string&)>> normalizers_;
  std::vector<Stage> stages_;
  std::unordered_map<std::string, int> ids_;
  std::unordered_map<int, std::string> pieces_;
  std::map<std::pair<int, int>, Merge> merges_;
  std::map<int, std::string> added_;
  Added raw_added_;  // these are looked for before normalising, and the others after
  Added normalized_added_;
  std::optional<std::string> infilling_mark_;
  std::optional<std::string> unknown_;
  bool fuses_unknowns_ = false;
  bool falls_back_to_bytes_ = false;
  bool has_template_ = false;
  std::vector<int> before_;
  std::vector<int> after_;
  bool is_byte_level_ = false;
  bool keeps_known_words_ = false;
};

/// The tokenizer of a folder: its tokenizer.json, with what tokenizer_config.json and the older
/// special_tokens_map.json and added_tokens.json change in it.
Tokenizer read_tokenizer(const std::filesystem::path& folder);

}  // namespace generate
