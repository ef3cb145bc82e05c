// Continues a prompt greedily. The text goes to standard output, and all else to standard error.
#include <nlohmann/json.hpp>

#include "examples/apps/generate/model.hpp"
#include "examples/apps/generate/tokenizer.hpp"
#include "examples/apps/support/command_line.hpp"
#include "examples/support/plot.hpp"

namespace generate {
namespace {

/// Draws the weights of one head of one block over the tokens.
void draw(const std::string& path, Index drawn_block, Index head, const Model& model,
          const Tokenizer& tokenizer, const std::vector<int>& tokens, const nw::Threads& threads) {
  const Index heads = model.blocks.front().attention.parts().heads;
  if (drawn_block >= std::ssize(model.blocks) || head >= heads) {
    throw std::runtime_error("the model has " + std::to_string(model.blocks.size()) +
                             " layers of " + std::to_string(heads) + " heads, counted from 0");
  }
  Words labels(tokens.size());
  std::ranges::transform(tokens, labels.begin(), [&](int id) { return tokenizer.decode(id); });
  nw::Workspace workspace;
  const auto attend = [&](std::size_t block, const Attention& layer, const Rows& x) {
    if (static_cast<Index>(block) == drawn_block) {
      support::save_weight_map(
          path, "Layer " + std::to_string(block) + ", head " + std::to_string(head),
          layer.weights(x, nw::Causal{}).middleRows(head * x.rows(), x.rows()).cast<double>(),
          labels);
    }
    auto cache = layer.make_cache();
    return attend_causally(layer, x, cache, threads, workspace);
  };
  (void)model.forward(tokens, 0, attend, threads);
}

void run(const support::Arguments& command_line) {
  support::Count most_tokens, thread_count, bits, layer, head;
  support::Text svg;
  bool lists_ids = false;
  const support::Arguments arguments = support::parse_options(
      command_line, "generate MODEL \"PROMPT\"", 2,
      {{"--tokens", &most_tokens, "the most tokens to add (64, or fewer if the folder says so)"},
       {"--threads", &thread_count, "the threads to use (all)"},
       {"--product-bits", &bits, "let attention multiply in 16 or 8 bits"},
       {"--ids", &lists_ids, "list the token ids on standard error"},
       {"--draw", &svg, "draw the weights of a head over the prompt,", "FILE.svg"},
       {"--layer", &layer, "of this layer (0)"},
       {"--head", &head, "and with this number (0)"}});
  const nw::Threads threads(thread_count.value_or(support::core_count()));

  const std::filesystem::path folder = arguments[0];
  Model model(folder);
  if (bits) model.product_bits.emplace(*bits);
  const Tokenizer tokenizer = read_tokenizer(folder);
  const std::vector<int> prompt = tokenizer.encode(arguments[1]);
  if (prompt.empty()) throw std::runtime_error("the prompt is empty");
  if (svg) draw(*svg, layer.value_or(0), head.value_or(0), model, tokenizer, prompt, threads);

  const support::Stopwatch watch;
  std::vector<double> times;
  const std::vector<int> added = model.continuation(
      prompt, most_tokens ? *most_tokens : model.decoding.shortened(64, std::ssize(prompt)),
      threads, [&](int token) {
        times.push_back(watch.seconds());
        if (times.size() == 1) std::cout << arguments[1];
        if (!model.decoding.stops_at(token)) std::cout << tokenizer.decode(token) << std::flush;
      });
  std::cout << (added.empty() ? arguments[1] : "") << std::endl;

  if (lists_ids) std::cerr << json{{"prompt", prompt}, {"added", added}} << '\n';
  const auto rate = [](std::size_t count, double time) {
    return support::number(static_cast<double>(count) / time, 4) + " tokens per second";
  };
  std::cerr << "Read " << prompt.size() << " tokens"
            << (added.empty() ? "" : " at " + rate(prompt.size(), times[0])) << ", and added "
            << added.size()
            << (added.size() > 1 ? " at " + rate(added.size() - 1, times.back() - times[0]) : "")
            << ".\n";
}

}  // namespace
}  // namespace generate

int main(int argc, char** argv) { return support::run_program(argc, argv, generate::run); }
