// Continuous batching over a pool of pages. The server owns the pool and the block tables, and the
// library reads them where they lie.
#pragma once

#include <list>
#include <numeric>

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
  static constexpr Index chunk = 64;  // of a prompt in one step, so that it does not hold up others

  Server(const generate::Model& model, Index pages, const nw::Threads& threads)
      : model_(model), threads_(threads), unused_(static_cast<std::size_t>(pages)) {
    const generate::Attention& layer = model.blocks.front().attention;
    keys_.assign(model.blocks.size(), Rows(pages * page_tokens, layer.parts().key.outputs()));
    values_.assign(model.blocks.size(), Rows(pages * page_tokens, layer.parts().value.outputs()));
    std::iota(unused_.begin(), unused_.end(), 0);
  }

  /// A request joins the batch as soon as there are pages for all of it, and leaves when it ends.
  /// Returns the most that ran at once.
  Index run(std::span<Request> requests) {
    for (const Request& request : requests) check(request);
    Index largest = 0;
    for (auto next = requests.begin(); next != requests.end() || !batch_.empty();) {
      for (; next != requests.end() && pages_for(*next) <= std::ssize(unused_); ++next) {
        if (next->most_added == 0) continue;
        next->pages.assign(unused_.end() - pages_for(*next), unused_.end());
        unused_.resize(unused_.size() - next->pages.size());
        batch_.push_back(&*next);
      }
      largest = std::max(largest, std::ssize(batch_));
      if (!batch_.empty()) step();
    }
    return largest;
  }

 private:
  static Index pages_for(const Request& request) {
    return (request.full_length() + page_tokens - 1) / page_tokens;
  }

  void check(const Request& request) const {
    const Index most = std::min({std::ssize(unused_) * page_tokens, model_.most_positions,
                                 model_.steady_up_to.value_or(model_.most_positions)});
    if (request.text.empty()) throw std::runtime_error("a prompt is empty");
    if (request.most_added > most - request.prompt_length)
      throw std::runtime_error("a request is longer than the " + std::to_string(most) +
                               " tokens that the pool and the model take");
  }

  /// One pass of the model: a chunk of each prompt, and one token of each other request.
  void step() {
    Rows x;
    nw::Matrix<int> table(std::ssize(batch_), keys_[0].rows() / page_tokens);
    std::vector<Index> key_counts, query_counts, positions, places;
    for (Request* request : batch_) {
      const Index first = request->done;
      const Index count = std::min(chunk, std::ssize(request->text) - first);
      const auto tokens = request->text.begin() + first;
      const Rows own = model_.embed({tokens, tokens + count}, first);
      x.conservativeResize(x.rows() + count, own.cols());
      x.bottomRows(count) = own;
      std::copy(request->pages.begin(), request->pages.end(), &table(std::ssize(key_counts), 0));
      for (Index& at = request->done; at < first + count; ++at) {
        positions.push_back(at);
        places.push_back(request->pages.begin()[at / page_tokens] * page_tokens + at % page_tokens);
      }
      key_counts.push_back(request->done);
      query_counts.push_back(count);
    }

    const auto attend = [&](std::size_t block, const generate::Attention& layer,
                            const Rows& input) {
      const nw::MultiHeadParts<>& parts = layer.parts();
      Rows q = parts.query(input, threads_), k = parts.key(input, threads_);
      parts.query_norm.apply(q);
      parts.key_norm.apply(k);
      if (parts.rope) parts.rope->apply(q, positions);
      if (parts.rope) parts.rope->apply(k, positions);
      keys_[block](places, Eigen::seqN(0, k.cols())) = k;
      values_[block](places, Eigen::seqN(0, parts.value.outputs())) = parts.value(input, threads_);
      const auto pool = [&](const Rows& rows) {
        return nw::heads(rows, layer.kv_heads(), table.cols());
      };
      const nw::PagedKeys paged(pool(keys_[block]), pool(values_[block]), table, key_counts,
                                query_counts);
      return parts.output(nw::attention(q, paged, nw::Causal{}, threads_, workspace_), threads_);
    };
    x = model_.run_blocks(std::move(x), attend, threads_);

    std::vector<Index> last_rows;
    std::partial_sum(query_counts.begin(), query_counts.end(), std::back_inserter(last_rows));
    for (Index& row : last_rows) --row;
    Rows logits = model_.logits(x(last_rows, Eigen::seqN(0, x.cols())), threads_);
    Index row = 0;
    batch_.remove_if([&](Request* request) {
      return add_token(*request, {&logits(row++, 0), static_cast<std::size_t>(logits.cols())});
    });
  }

  /// Returns whether the request has ended, and then takes its pages back.
  bool add_token(Request& request, std::span<float> logits) {
    std::vector<int>& text = request.text;
    if (request.done < std::ssize(text)) return false;  // more of its prompt is to come
    text.push_back(
        model_.decoding.choose(logits, text, request.prompt_length, request.full_length()));
    if (std::ssize(text) < request.full_length() && !model_.decoding.stops_at(text.back()))
      return false;
    unused_.insert(unused_.end(), request.pages.begin(), request.pages.end());
    return true;
  }

  const generate::Model& model_;
  const nw::Threads& threads_;
  std::vector<Rows> keys_, values_;  // for each layer: (pages * page_tokens) x (heads * dim)
  std::vector<int> unused_;
  std::list<Request*> batch_;
  nw::Workspace workspace_;
};

}  // namespace serve
