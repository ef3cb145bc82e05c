// Usage: race_model BACKEND MODEL TEXT
// Tokens a second of a whole model at several depths, for stock and with the backend, as a table.
// The contenders take turns in one process, and each keeps its best time.
#include <chrono>
#include <cstdio>
#include <iostream>
#include <utility>

#include "model.hpp"

using namespace checks;

namespace {

constexpr int prompt = 512;
constexpr int generated = 16;

struct Contender {
  Context context;
  bool is_fused = true;
  double best[2] = {0, 0};  // for the prompt, and for generation

  void take_turn(const Tokens& text, int depth) {
    for (const int task : {0, 1}) {
      const auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < (task == 0 ? 1 : generated); ++i) {
        const auto first = text.begin() + depth + i;
        context.step({Tokens(first, first + (task == 0 ? prompt : 1))});
      }
      const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
      best[task] = std::max(best[task], (task == 0 ? prompt : generated) / time.count());
      llama_memory_seq_rm(context.memory(), 0, depth, -1);
    }
  }
};

/// The last contender reads the text up to a depth, and the others get its cache. One without flash
/// attention keeps its values in another layout, and so reads the text itself.
void fill(std::vector<Contender>& all, const Tokens& text, int from, int depth) {
  for (const Contender& one : all) {
    for (int i = from; i < depth && (&one == &all.back() || !one.is_fused); i += prompt)
      one.context.step({Tokens(text.begin() + i, text.begin() + i + prompt)});
  }
  std::vector<std::uint8_t> state(llama_state_seq_get_size(all.back().context.get(), 0));
  llama_state_seq_get_data(all.back().context.get(), state.data(), state.size(), 0);
  for (const Contender& one : all) {
    require(depth == 0 || !one.is_fused ||
                llama_state_seq_set_data(one.context.get(), state.data(), state.size(), 0) > 0,
            "the cache was not copied");
  }
}

void race(const char* backend, llama_model* model, const Tokens& text, ggml_type cache) {
  std::vector<Contender> all;
  llama_context_params settings = parameters(8192, cache);
  // Quantised values need flash attention.
  for (const auto mode : {LLAMA_FLASH_ATTN_TYPE_ENABLED, LLAMA_FLASH_ATTN_TYPE_DISABLED}) {
    settings.flash_attn_type = mode;
    if (mode == LLAMA_FLASH_ATTN_TYPE_ENABLED || cache == GGML_TYPE_F16)
      all.push_back({Context(model, settings), mode == LLAMA_FLASH_ATTN_TYPE_ENABLED});
  }
  const std::size_t stock = all.size();
  ggml_backend_reg_t registry = load_backend(backend);
  const auto bits = cache == GGML_TYPE_F16 ? std::vector{"", "16"} : std::vector{""};
  for (const char* allowed : bits) {
    setenv("NADARAYA_BITS", allowed, 1);
    all.push_back({Context(model, parameters(8192, cache))});
  }
  for (int from = 0; const int depth : {0, 2048, 4096, 7680}) {
    fill(all, text, std::exchange(from, depth), depth);
    for (Contender& one : all) one.best[0] = one.best[1] = 0;
    for (int round = 0; round < (depth == 0 ? 6 : 2); ++round) {
      for (Contender& one : all) one.take_turn(text, depth);
    }
    for (std::size_t i = stock; i < all.size(); ++i) {
      std::printf("| %s | %s | %d |", ggml_type_name(cache),
                  i == stock ? "default" : bits[i - stock], depth);
      for (const int task : {0, 1}) {
        const double theirs = std::max(all[0].best[task], all[stock - 1].best[task]);
        std::printf(" %.4g | %.4g | %.2f |", all[i].best[task], theirs, all[i].best[task] / theirs);
      }
      std::cout << std::endl;
    }
  }
  all.clear();
  ggml_backend_unload(registry);
}

}  // namespace

int main(int count, char** arguments) try {
  require(count == 4, "usage: race_model BACKEND MODEL TEXT");
  const llama_model_ptr model = load_model(arguments[2]);
  const Tokens text = tokens_of(model.get(), arguments[3], 8192);
  std::puts(
      "| Cache | Bits | Depth | Prompt | Stock | Ratio | Generation | Stock | Ratio "
      "|\n|---|---|---|---|---|---|---|---|---|");
  for (const ggml_type cache : {GGML_TYPE_F16, GGML_TYPE_Q8_0})
    race(arguments[1], model.get(), text, cache);
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
