// Greedy decoding, under the rules of a generation_config.json as transformers applies them.
#pragma once

#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <span>
#include <vector>

namespace generate {

class Decoding {
 public:
  using Tokens = std::vector<int>;
  using Count = std::ptrdiff_t;

  Decoding() = default;

  /// Throws on a setting that would change the tokens and is not supported.
  Decoding(const nlohmann::json& config, Count vocabulary);

  /// The most tokens to add: `most`, or fewer if the file says so.
  [[nodiscard]] Count shortened(Count most, Count prompt_length) const;

  /// The token after `text`, which is the prompt and what was added. It may grow to `full_length`.
  /// The rules change the logits.
  [[nodiscard]] int choose(std::span<float> logits, const Tokens& text, Count prompt_length,
                           Count full_length) const;

  [[nodiscard]] bool stops_at(int token) const;

 private:
  Tokens stop_;
  Tokens suppressed_;
  Tokens suppressed_first_;
  Tokens forced_first_;
  Tokens forced_last_;
  std::map<Tokens, float> biases_;  // for the last token of a sequence, after the others
  float repetition_penalty_ = 1;
  Count unique_ngram_ = 0;
  Count min_length_ = 0;
  std::optional<Count> min_added_;
  std::optional<Count> max_length_;
  std::optional<Count> max_added_;
};

}  // namespace generate
