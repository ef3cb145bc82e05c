// An engine's memory: sequences scattered over a pool of pages, with NaN in all that is not in use.
#pragma once

#include <nadaraya/transformer/paged_keys.hpp>

#include "tests/support/testing.hpp"

namespace tests {

struct Pool {
  Index heads;
  Index page_tokens;
  Index width;
  nw::Axes strides;
  std::vector<Index> lengths;
  std::vector<Matrix<float>> keys, values;  // of each sequence, as tokens x (heads * width)
  Eigen::MatrixXi table;
  Matrix<float> key_pages, value_pages;

  /// `order` is 0 for [pages, heads, tokens, dim], 1 for the tokens before the heads, and 2 for the
  /// tokens last.
  Pool(Random& random, std::vector<Index> counts, Index kv_heads, Index dim, Index page_size,
       Index order = 0)
      : heads(kv_heads), page_tokens(page_size), width(dim), lengths(std::move(counts)) {
    const Index page = heads * page_tokens * width;
    strides = order == 0   ? nw::Axes{page, page_tokens * width, width, 1}
              : order == 1 ? nw::Axes{page, width, heads * width, 1}
                           : nw::Axes{page, page_tokens * width, 1, page_tokens};
    const Index most = *std::max_element(lengths.begin(), lengths.end()) / page_tokens + 1;
    std::vector<int> unused(static_cast<std::size_t>(most) * lengths.size());
    std::iota(unused.begin(), unused.end(), 0);
    std::shuffle(unused.begin(), unused.end(), random.bits());
    key_pages = value_pages = Matrix<float>::Constant(std::ssize(unused), page, NAN);
    table.setConstant(std::ssize(lengths), most, -7);
    for (Index item = 0; const Index length : lengths) {
      keys.push_back(random.matrix(length, heads * width));
      values.push_back(random.matrix(length, heads * width));
      for (Index key = 0; key < length; ++key) {
        int& entry = table(item, key / page_tokens);
        if (entry < 0) entry = unused.back(), unused.pop_back();
        for (Index c = 0; c < heads * width; ++c) {
          view(key_pages)(entry, c / width, key % page_tokens, c % width) = keys.back()(key, c);
          view(value_pages)(entry, c / width, key % page_tokens, c % width) = values.back()(key, c);
        }
      }
      ++item;
    }
  }

  nw::Heads<float> view(Matrix<float>& pages) const {
    return {pages.data(), {pages.rows(), heads, page_tokens, width}, strides};
  }

  nw::PagedKeys<float> paged(nw::NumberList<Index> query_counts = 1) {
    return nw::PagedKeys(view(key_pages), view(value_pages), table, lengths,
                         std::move(query_counts));
  }

  /// Stacks what `attend(q, k, v, first row)` gives for each sequence alone.
  template <class Attend>
  Matrix<float> one_by_one(const Matrix<float>& q, const std::vector<Index>& query_counts,
                           const Attend& attend) const {
    Matrix<float> out(q.rows(), q.cols());
    Index first = 0;
    for (std::size_t i = 0; i < lengths.size(); first += query_counts[i++]) {
      if (query_counts[i] == 0) continue;
      out.middleRows(first, query_counts[i]) =
          attend(nw::heads(q.middleRows(first, query_counts[i]), q.cols() / width),
                 nw::heads(keys[i], heads), nw::heads(values[i], heads), first);
    }
    return out;
  }
};

using View = nw::Heads<const float>;

}  // namespace tests
