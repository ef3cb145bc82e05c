// Continues several prompts at once, and prints each text on standard output.
#include "examples/apps/generate/tokenizer.hpp"
#include "examples/apps/serve/server.hpp"
#include "examples/apps/support/command_line.hpp"

namespace serve {
namespace {

void run(const support::Arguments& command_line) {
  support::Count most_tokens, pages, thread_count;
  bool checks = false;
  const support::Arguments arguments = support::parse_options(
      command_line, "serve MODEL \"PROMPT\" ...", 2,
      {{"--tokens", &most_tokens, "the most tokens to add to each (32)"},
       {"--pages", &pages, "the pages of 16 tokens in the pool (128, at most 65536)"},
       {"--threads", &thread_count, "the threads to use (all)"},
       {"--check", &checks, "also run each alone, as generate does, and compare"}});
  if (pages > 65536) throw std::runtime_error("--pages must be at most 65536");
  const nw::Threads threads(thread_count.value_or(support::core_count()));
  const generate::Model model(arguments[0]);
  const generate::Tokenizer tokenizer = generate::read_tokenizer(arguments[0]);

  std::vector<Request> requests;
  for (const std::string& prompt : std::span(arguments).subspan(1))
    requests.push_back({tokenizer.encode(prompt), most_tokens.value_or(32)});
  const Index at_once = Server(model, pages.value_or(128), threads).run(requests);

  for (std::size_t i = 0; i < requests.size(); ++i) {
    const std::vector<int>& text = requests[i].text;
    const auto added = text.begin() + requests[i].prompt_length;
    std::cout << '[' << i + 1 << "] " << arguments[i + 1];
    for (const int token : std::span(added, text.end()))
      std::cout << (model.decoding.stops_at(token) ? "" : tokenizer.decode(token));
    std::cout << std::endl;
    if (checks &&
        std::vector(added, text.end()) !=
            model.continuation({text.begin(), added}, requests[i].most_added, threads, [](int) {}))
      throw std::runtime_error("prompt " + std::to_string(i + 1) + " gets other tokens alone");
  }
  std::cerr << "Served " << requests.size() << " prompts, up to " << at_once << " at once."
            << (checks ? " Each got the tokens that it gets alone.\n" : "\n");
}

}  // namespace
}  // namespace serve

int main(int argc, char** argv) { return support::run_program(argc, argv, serve::run); }
