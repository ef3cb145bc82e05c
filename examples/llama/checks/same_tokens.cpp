// Usage: same_tokens BACKEND MODEL TEXT
// With llama.cpp's default flags, the backend runs every layer and picks the tokens that stock
// does.
#include <iostream>

#include "model.hpp"

using namespace checks;

namespace {

constexpr int steps = 40;

struct Case {
  const char* name;
  std::vector<int> prompts;  // their lengths
  bool is_unified = false;
  bool shifts = false;
};

/// Greedy tokens, step by step.
std::vector<Tokens> generate(llama_model* model, const Tokens& text, const Case& wanted) {
  llama_context_params settings = parameters(3072, GGML_TYPE_F16);
  settings.n_seq_max = static_cast<unsigned>(wanted.prompts.size());
  settings.kv_unified = wanted.is_unified;
  const Context context(model, settings);
  std::vector<Tokens> added;
  auto next = text.begin();
  for (const int length : wanted.prompts) {
    added.emplace_back(next, next + length);
    next += length;
  }
  std::vector<Tokens> all;
  for (int step = 0; step < steps; ++step) {
    if (wanted.shifts && step == 5) {
      llama_memory_seq_rm(context.memory(), 0, 8, 308);
      llama_memory_seq_add(context.memory(), 0, 308, -1, -300);
    }
    all.push_back(context.step(added));
    for (std::size_t i = 0; i < added.size(); ++i) added[i] = {all.back()[i]};
  }
  return all;
}

}  // namespace

int main(int count, char** arguments) try {
  require(count == 4, "usage: same_tokens BACKEND MODEL TEXT");
  const llama_model_ptr model = load_model(arguments[2]);
  const Tokens text = tokens_of(model.get(), arguments[3], 1000);
  const Case cases[] = {{"one sequence", {700}},
                        {"three sequences", {300, 70, 150}},
                        {"three sequences in a unified cache", {300, 70, 150}, true},
                        {"a context shift", {600}, false, true}};
  std::vector<std::vector<Tokens>> of_stock;
  for (const Case& one : cases) of_stock.push_back(generate(model.get(), text, one));
  ggml_backend_reg_t backend = load_backend(arguments[1]);
  for (auto wanted = of_stock.begin(); const Case& one : cases) {
    const long before = calls_of(backend);
    require(generate(model.get(), text, one) == *wanted++,
            std::string("other tokens for ") + one.name);
    const long calls = calls_of(backend) - before;
    require(calls >= long{steps} * llama_model_n_layer(model.get()),
            std::string("stock ran attention for ") + one.name);
    std::cout << "The same " << steps << " tokens for " << one.name << ", in " << calls
              << " calls\n";
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
