#include "examples/apps/serve/server.hpp"

#include <nadaraya/transformer/paged_keys.hpp>
#include <numeric>

namespace serve {

Server::Server(const generate::Model& model, Index pages, const nw::Threads& threads)
    : model_(model), threads_(threads), unused_(static_cast<std::size_t>(pages)) {
  const generate::Attention& layer = model.blocks.front().attention;
  keys_.assign(model.blocks.size(), Rows(pages * page_tokens, layer.parts().key.outputs()));
  values_.assign(model.blocks.size(), Rows(pages * page_tokens, layer.parts().value.outputs()));
  std::iota(unused_.begin(), unused_.end(), 0);
}

Index Server::run(std::span<Request> requests) {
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

void Server::check(const Request& request) const {
  const Index most = std::min({std::ssize(unused_) * page_tokens, model_.most_positions,
                               model_.steady_up_to.value_or(model_.most_positions)});
  if (request.text.empty()) throw std::runtime_error("a prompt is empty");
  if (request.most_added > most - request.prompt_length)
    throw std::runtime_error("a request is longer than the " + std::to_string(most) +
                             " tokens that the pool and the model take");
}

void Server::step() {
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

  const auto attend = [&](std::size_t block, const generate::Attention& layer, const Rows& input) {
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

bool Server::add_token(Request& request, std::span<float> logits) {
  std::vector<int>& text = request.text;
  if (request.done < std::ssize(text)) return false;  // more of its prompt is to come
  text.push_back(
      model_.decoding.choose(logits, text, request.prompt_length, request.full_length()));
  if (std::ssize(text) < request.full_length() && !model_.decoding.stops_at(text.back()))
    return false;
  unused_.insert(unused_.end(), request.pages.begin(), request.pages.end());
  return true;
}

}  // namespace serve
