// Continuous batching over a pool of pages. The server owns the pool and the block tables, and the
// library reads them where they lie.
#pragma once

#include <list>

#include "examples/apps/generate/model.hpp"

namespace serve {

namespace nw = nadaraya;
using generate::Rows;
using nw::Index;

struct Request {
  std::vector<int> text;  // the prompt, and then what was added
  Index most_added = 0;
  Index prompt_length = std::ssize(text);
  Index done = 0;  // the tokens whose keys are in the pool
  std::vector<int> pages = {};

  [[nodiscard]] Index full_length() const { return prompt_length + most_added; }
};

class Server {
 public:
  static constexpr Index page_tokens = 16;
  static constexpr Index chunk = 64;  // the most tokens of one prompt in a step

  Server(const generate::Model& model, Index pages, const nw::Threads& threads);

  /// A request joins the batch as soon as there are pages for all of it, and leaves when it ends.
  /// Returns the most that ran at once.
  Index run(std::span<Request> requests);

 private:
  static Index pages_for(const Request& request) {
    return (request.full_length() + page_tokens - 1) / page_tokens;
  }

  void check(const Request& request) const;
  /// One pass of the model: a chunk of each prompt, and one token of each other request.
  void step();
  /// Returns whether the request has ended, and then takes its pages back.
  bool add_token(Request& request, std::span<float> logits);

  const generate::Model& model_;
  const nw::Threads& threads_;
  std::vector<Rows> keys_, values_;  // for each layer: (pages * page_tokens) x (heads * dim)
  std::vector<int> unused_;
  std::list<Request*> batch_;
  nw::Workspace workspace_;
};

}  // namespace serve
