// Continues a prompt greedily. The text goes to standard output, and all else to standard error.
#include "examples/generate/model.hpp"
#include "examples/generate/tokenizer.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace generate {
namespace {

constexpr const char* usage = R"(usage: generate MODEL "PROMPT" [OPTIONS]
  --tokens N       the most tokens to add (64)
  --threads N      the threads to use (all)
  --ids            list the token ids on standard error
  --draw FILE.svg  draw the weights of a head over the prompt,
  --layer N        of this layer (0)
  --head N         and with this number (0))";

struct Picture {
  std::optional<std::string> path;
  Index layer;
  Index head;
};

void draw(const Picture& picture, const Model& model, const Tokenizer& tokenizer,
          const std::vector<int>& tokens, const nw::Threads& threads) {
  const Index heads = model.blocks.front().attention.parts().heads;
  if (picture.layer >= std::ssize(model.blocks) || picture.head >= heads) {
    throw std::runtime_error("the model has " + std::to_string(model.blocks.size()) +
                             " layers of " + std::to_string(heads) + " heads, counted from 0");
  }
  std::vector<std::string> labels(tokens.size());
  std::transform(tokens.begin(), tokens.end(), labels.begin(),
                 [&](int token) { return tokenizer.decode(token); });
  const auto attend = [&](std::size_t block, const Attention& layer, const Rows& x) {
    if (static_cast<Index>(block) == picture.layer) {
      support::save_weight_map(
          *picture.path,
          "Layer " + std::to_string(picture.layer) + ", head " + std::to_string(picture.head),
          layer.weights(x, nw::Causal{})
              .middleRows(picture.head * x.rows(), x.rows())
              .cast<double>(),
          labels);
    }
    return layer(x, nw::Causal{}, threads);
  };
  (void)model.forward(tokens, 0, attend, threads);
}

void run(support::Arguments arguments) {
  const Index most_tokens = support::take_count(arguments, "--tokens", 64);
  const nw::Threads threads(support::take_count(arguments, "--threads",
                                                std::max(1U, std::thread::hardware_concurrency())));
  const bool lists_ids = support::take_flag(arguments, "--ids");
  const Picture picture{support::take_option(arguments, "--draw"),
                        support::take_count(arguments, "--layer", 0),
                        support::take_count(arguments, "--head", 0)};
  if (arguments.size() != 2) throw std::runtime_error(usage);

  const std::filesystem::path folder = arguments[0];
  const Model model(folder);
  const Tokenizer tokenizer = with_json(
      folder / "tokenizer.json", [](const json& description) { return Tokenizer(description); });
  const std::vector<int> prompt = tokenizer.encode(arguments[1]);
  if (prompt.empty()) throw std::runtime_error("the prompt is empty");
  if (picture.path) draw(picture, model, tokenizer, prompt, threads);

  std::vector caches(model.blocks.size(), model.blocks.front().attention.make_cache());
  nw::Workspace workspace;
  const auto next_after = [&](std::span<const int> tokens) {
    const Rows hidden = model.forward(
        tokens, caches.front().next_position(),
        [&](std::size_t block, const Attention& layer, const Rows& x) {
          return layer(x, caches[block], nw::Causal{}, threads, workspace);
        },
        threads);
    int best = 0;
    model.logits(hidden.bottomRows(1), threads).row(0).maxCoeff(&best);
    return best;
  };

  int token = 0;
  const double prompt_seconds = support::seconds_for([&] { token = next_after(prompt); });
  std::cout << arguments[1] << std::flush;
  std::vector<int> added;
  double seconds = 0;
  while (std::ssize(added) < most_tokens) {
    if (!added.empty())
      seconds += support::seconds_for([&] { token = next_after({&added.back(), 1}); });
    added.push_back(token);
    if (std::count(model.stop_tokens.begin(), model.stop_tokens.end(), token) > 0) break;
    std::cout << tokenizer.decode(token) << std::flush;
    if (caches.front().next_position() == model.most_positions) break;
  }
  std::cout << std::endl;

  if (lists_ids) std::cerr << json{{"prompt", prompt}, {"added", added}} << '\n';
  const auto rate = [](std::size_t count, double time) {
    return support::number(static_cast<double>(count) / time, 4) + " tokens per second";
  };
  std::cerr << "Read " << prompt.size() << " tokens at " << rate(prompt.size(), prompt_seconds)
            << ", and added " << added.size()
            << (added.size() > 1 ? " at " + rate(added.size() - 1, seconds) : "") << ".\n";
}

}  // namespace
}  // namespace generate

int main(int argc, char** argv) { return support::run_program(argc, argv, generate::run); }
