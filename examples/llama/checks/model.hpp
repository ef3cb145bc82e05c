// A model and its contexts in llama.cpp, with or without the backend.
#pragma once

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <llama-cpp.h>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace checks {

using Tokens = std::vector<llama_token>;

inline void require(bool holds, const std::string& otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

/// Contexts that are made after this have the backend.
inline ggml_backend_reg_t load_backend(const char* path) {
  ggml_backend_reg_t registry = ggml_backend_load(path);
  require(registry != nullptr, "the backend did not load");
  return registry;
}

/// How many operators the backend has run.
inline long calls_of(ggml_backend_reg_t registry) {
  return reinterpret_cast<long (*)()>(
      ggml_backend_reg_get_proc_address(registry, "nadaraya_calls"))();
}

inline llama_model_ptr load_model(const char* path) {
  llama_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
      },
      nullptr);
  llama_backend_init();
  llama_model_ptr model(llama_model_load_from_file(path, llama_model_default_params()));
  require(model != nullptr, "the model did not load");
  return model;
}

inline Tokens tokens_of(const llama_model* model, const char* path, int count) {
  const std::string text = (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  Tokens tokens(text.size());
  const auto size = static_cast<int>(text.size());
  require(llama_tokenize(llama_model_get_vocab(model), text.data(), size, tokens.data(), size,
                         false, false) >= count,
          "the text is too short");
  tokens.resize(static_cast<std::size_t>(count));
  return tokens;
}

/// The defaults, but on two threads.
inline llama_context_params parameters(unsigned length, ggml_type cache) {
  llama_context_params all = llama_context_default_params();
  all.n_ctx = length;
  all.n_threads = all.n_threads_batch = 2;
  all.type_k = all.type_v = cache;
  return all;
}

class Context {
 public:
  Context(llama_model* model, const llama_context_params& settings)
      : own_(llama_init_from_model(model, settings)) {
    require(own_ != nullptr, "there is no context");
  }

  [[nodiscard]] llama_context* get() const { return own_.get(); }
  [[nodiscard]] llama_memory_t memory() const { return llama_get_memory(get()); }

  /// Appends some tokens to each sequence, in one batch, and returns the likeliest next one of
  /// each.
  Tokens step(const std::vector<Tokens>& added) const {
    Tokens tokens;
    std::vector<llama_pos> positions;
    std::vector<llama_seq_id> sequences;
    std::vector<std::int8_t> wanted;
    for (llama_seq_id sequence = 0; const Tokens& some : added) {
      for (llama_pos position = llama_memory_seq_pos_max(memory(), sequence);
           const llama_token token : some) {
        tokens.push_back(token);
        positions.push_back(++position);
        sequences.push_back(sequence);
        wanted.push_back(0);
      }
      wanted.back() = 1;
      ++sequence;
    }
    std::vector<std::int32_t> ones(tokens.size(), 1);
    std::vector<llama_seq_id*> lists(tokens.size());
    for (std::size_t i = 0; i < lists.size(); ++i) lists[i] = &sequences[i];
    const auto count = static_cast<int>(tokens.size());
    require(llama_decode(get(), {count, tokens.data(), nullptr, positions.data(), ones.data(),
                                 lists.data(), wanted.data()}) == 0,
            "decoding failed");
    const int words = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(get())));
    Tokens next;
    for (int i = 0; i < count; ++i) {
      if (wanted.begin()[i] == 0) continue;
      const float* const logits = llama_get_logits_ith(get(), i);
      next.push_back(static_cast<llama_token>(std::max_element(logits, logits + words) - logits));
    }
    return next;
  }

 private:
  llama_context_ptr own_;
};

}  // namespace checks
