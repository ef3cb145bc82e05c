// Continues a prompt greedily. The text goes to standard output, and all else to standard error.
#include "examples/apps/generate/model.hpp"
#include "examples/apps/generate/tokenizer.hpp"
#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace generate {
namespace {

constexpr const char* usage = R"(usage: generate MODEL "PROMPT" [OPTIONS]
  --tokens N       the most tokens to add (64, or fewer if the folder says so)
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
  const bool has_count = std::count(arguments.begin(), arguments.end(), "--tokens") > 0;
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
  const Tokenizer tokenizer = read_tokenizer(folder);
  const std::vector<int> prompt = tokenizer.encode(arguments[1]);
  if (prompt.empty()) throw std::runtime_error("the prompt is empty");
  if (picture.path) draw(picture, model, tokenizer, prompt, threads);

  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  std::vector<double> times;
  const std::vector<int> added = model.continuation(
      prompt, has_count ? most_tokens : model.decoding.shortened(most_tokens, std::ssize(prompt)),
      threads, [&](int token) {
        times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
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
