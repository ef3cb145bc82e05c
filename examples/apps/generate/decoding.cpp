#include "examples/apps/generate/decoding.hpp"

#include <set>

#include "examples/apps/generate/settings.hpp"

namespace generate {
namespace {

constexpr float never = -std::numeric_limits<float>::infinity();

/// One id, or a list of them.
Decoding::Tokens token_ids(const json& ids) {
  Decoding::Tokens tokens;
  for (const json& id : ids) tokens.push_back(token_id(id));
  return tokens;
}

std::optional<Decoding::Count> count_in(const json& config, const std::string& key) {
  if (!is_set(config, key)) return std::nullopt;
  if (!config[key].is_number_integer() || config[key] < 0 || config[key] > (1LL << 62))
    throw std::invalid_argument(key + " must be a whole number that is not negative");
  return config[key].get<Decoding::Count>();
}

/// The settings of sampling are not among these, since they do nothing to greedy decoding.
void refuse_other_searches(const json& config) {
  for (const char* key :
       {"num_beams", "num_return_sequences", "guidance_scale", "encoder_repetition_penalty"})
    expect(config, key, 1);
  for (const char* key : {"penalty_alpha", "encoder_no_repeat_ngram_size"}) expect(config, key, 0);
  for (const char* key : {"token_healing", "use_mtp", "is_assistant"}) expect(config, key, false);
  for (const char* key :
       {"assistant_early_exit", "constraints", "dola_layers", "exponential_decay_length_penalty",
        "force_words_ids", "max_time", "stop_strings", "watermarking_config"})
    expect(config, key, nullptr);
  if (setting<std::string>(config, "cache_implementation", "") == "quantized")
    throw std::invalid_argument("the cache_implementation quantized is not supported");
}

}  // namespace

Decoding::Decoding(const json& config, Count vocabulary)
    : stop_(token_ids(config.value("eos_token_id", json()))),
      suppressed_(token_ids(config.value("suppress_tokens", json()))),
      suppressed_first_(token_ids(config.value("begin_suppress_tokens", json()))),
      repetition_penalty_(setting(config, "repetition_penalty", 1.0F)),
      unique_ngram_(count_in(config, "no_repeat_ngram_size").value_or(0)),
      min_length_(count_in(config, "min_length").value_or(0)),
      min_added_(count_in(config, "min_new_tokens")),
      max_length_(count_in(config, "max_length")),
      max_added_(count_in(config, "max_new_tokens")) {
  refuse_other_searches(config);
  if (!(repetition_penalty_ > 0) || !std::isfinite(repetition_penalty_))
    throw std::invalid_argument("repetition_penalty must be positive and finite");
  const auto known = [&](const std::string& key, const json& ids) {
    Tokens tokens = token_ids(ids);
    if (tokens.empty() || *std::max_element(tokens.begin(), tokens.end()) >= vocabulary) {
      throw std::invalid_argument(key + " needs token ids below " + std::to_string(vocabulary) +
                                  ", but has " + ids.dump());
    }
    return tokens;
  };
  const auto forced = [&](const std::string& key) {
    return is_set(config, key) ? known(key, config[key]) : Tokens{};
  };
  forced_first_ = forced("forced_bos_token_id");
  forced_last_ = forced("forced_eos_token_id");
  for (const json& pair : config.value("sequence_bias", json())) {
    if (!pair.is_array() || pair.size() != 2 || !pair[1].is_number())
      throw std::invalid_argument("sequence_bias must list pairs of token ids and a number");
    biases_[known("sequence_bias", pair[0])] = pair[1];
  }
  for (const json& word : config.value("bad_words_ids", json())) {
    if (word.size() != 1 || !stops_at(token_ids(word)[0]))
      biases_[known("bad_words_ids", word)] = never;
  }
}

Decoding::Count Decoding::shortened(Count most, Count prompt_length) const {
  if (max_added_) return std::min(most, *max_added_);
  return max_length_ > prompt_length ? std::min(most, *max_length_ - prompt_length) : most;
}

int Decoding::choose(std::span<float> logits, const Tokens& text, Count prompt_length,
                     Count full_length) const {
  const Count length = std::ssize(text);
  const auto logit = [&](int token) -> float& { return logits[static_cast<std::size_t>(token)]; };
  const auto ban = [&](const Tokens& tokens) {
    for (const int token : tokens) {
      if (token < std::ssize(logits)) logit(token) = never;
    }
  };
  const auto force = [&](const Tokens& tokens) {
    if (!tokens.empty()) std::fill(logits.begin(), logits.end(), never);
    for (const int token : tokens) logit(token) = 0;
  };

  // The order is that of transformers, and it matters.
  for (const auto& [sequence, bias] : biases_) {
    if (sequence.size() <= text.size() &&
        std::equal(sequence.rbegin() + 1, sequence.rend(), text.rbegin()))
      logit(sequence.back()) += bias;
  }
  if (repetition_penalty_ != 1) {
    for (const int token : std::set(text.begin(), text.end())) {
      float& seen = logit(token);
      seen = seen < 0 ? seen * repetition_penalty_ : seen / repetition_penalty_;
    }
  }
  if (0 < unique_ngram_ && unique_ngram_ <= length) {
    const Count before = unique_ngram_ - 1;
    for (auto last = text.begin() + before; last != text.end(); ++last) {
      if (std::equal(last - before, last, text.end() - before)) logit(*last) = never;
    }
  }
  if (min_added_ ? length - prompt_length < *min_added_ : length < min_length_) ban(stop_);
  if (length == 1) force(forced_first_);
  if (length + 1 == full_length) force(forced_last_);
  ban(suppressed_);
  if (length == (prompt_length == 1 && !forced_first_.empty() ? 2 : prompt_length))
    ban(suppressed_first_);
  return static_cast<int>(std::max_element(logits.begin(), logits.end()) - logits.begin());
}

bool Decoding::stops_at(int token) const {
  return std::find(stop_.begin(), stop_.end(), token) != stop_.end();
}

}  // namespace generate
