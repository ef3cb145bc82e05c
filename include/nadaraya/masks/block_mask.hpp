// A mask that is worked out once, for many calls.
#pragma once

#include <vector>

#include "nadaraya/masks/boolean.hpp"

namespace nadaraya {

/// The calls that a `BlockMask` is made for. A `batch` or `heads` of 1 serves any number of them.
struct BlockMaskShape {
  Index queries = 0;
  Index keys = 0;
  Index batch = 1;
  Index heads = 1;
  std::optional<Index> query_offset =
      {};  ///< the first query's position; by default keys - queries
};

/// Asks a mask about every pair once, and keeps each query's span of keys. Only rows with holes in
/// their span keep a bit for each key of it, so a band costs no more to keep or to use than
/// `Window`. A call must have the same numbers of queries and keys, and throws if it puts a query
/// at another position.
class BlockMask {
 public:
  /// Takes a mask, boolean data or a function of `At`. Throws if a size is negative.
  template <class M>
  BlockMask(const M& mask, const BlockMaskShape& shape)
      : shape_(shape), offset_(shape.query_offset.value_or(shape.keys - shape.queries)) {
    detail::require(shape.queries >= 0 && shape.keys >= 0 && shape.batch > 0 && shape.heads > 0,
                    "BlockMask",
                    "the sizes must not be negative, nor batch and heads zero, but are [",
                    shape.batch, ", ", shape.heads, ", ", shape.queries, ", ", shape.keys, "]");
    detail::require(-detail::far_position < offset_ && offset_ < detail::far_position, "BlockMask",
                    "the offset must lie within 2^60 of zero, but is ", offset_);
    rows_.reserve(static_cast<std::size_t>(
        detail::checked_product("BlockMask", {shape.batch, shape.heads, shape.queries})));
    if constexpr (Mask<M> || detail::BooleanData<M>) {
      const auto& source = detail::prepared(mask);
      detail::check_option(source, Shape{"BlockMask", shape.batch, shape.heads, shape.heads,
                                         shape.queries, shape.keys});
      fill([&](const At& at) { return detail::key_span_of(source, at); },
           [&](const detail::Pair& at) { return source.visible(at); });
    } else {
      fill([](const At&) { return detail::everywhere; }, [&](const At& at) { return mask(at); });
    }
  }

  template <class M>
  BlockMask(const M& mask, Index queries, Index keys)
      : BlockMask(mask, BlockMaskShape{queries, keys}) {}

  [[nodiscard]] bool visible(At at) const {
    const Row& row = row_at(at);
    return row.keys.contains(at.key) &&
           (row.first_word < 0 || ((word(row, at.key / 64) >> (at.key % 64)) & 1U) != 0);
  }

  [[nodiscard]] Span key_span(At at) const { return row_at(at).keys; }

  [[nodiscard]] Coverage coverage(const Region& region) const {
    bool some = false;
    bool all = true;
    const Span heads = shape_.heads == 1 ? Span{0, 1} : region.heads;
    for (Index head = heads.begin; head < heads.end; ++head) {
      for (Index query = region.queries.begin; query < region.queries.end; ++query) {
        const Index seen = count_visible(row_at({region.batch, head, query, 0}), region.keys);
        some = some || seen > 0;
        all = all && seen == region.keys.size();
      }
    }
    if (!some) return Coverage::empty;
    return all ? Coverage::full : Coverage::partial;
  }

  /// Whether the spans say all. The engine then asks nothing else.
  [[nodiscard]] bool has_no_holes() const { return words_.empty(); }

  void check(const Shape& shape) const {
    detail::require(shape.queries == shape_.queries && shape.keys == shape_.keys, shape.call,
                    "the BlockMask is for ", shape_.queries, " queries and ", shape_.keys,
                    " keys, but the call has ", shape.queries, " and ", shape.keys);
    detail::check_pair_table(shape, "a BlockMask",
                             {shape_.batch, shape_.heads, shape_.queries, shape_.keys}, false);
  }

  /// The positions of the queries that it knows.
  [[nodiscard]] Span query_positions() const { return {offset_, offset_ + shape_.queries}; }

 private:
  struct Row {
    Span keys;
    Index first_word =
        -1;  // of the bits from the word that holds the first key on; none without holes
  };

  template <class KeySpan, class Visible>
  void fill(const KeySpan& key_span, const Visible& visible) {
    std::vector<std::uint64_t> bits(static_cast<std::size_t>(detail::divide_up(shape_.keys, 64)));
    for (Index i = 0; i < shape_.batch * shape_.heads * shape_.queries; ++i) {
      const Index query = i % shape_.queries;
      detail::Pair at{{i / shape_.queries / shape_.heads, i / shape_.queries % shape_.heads,
                       query + offset_, 0},
                      query,
                      0};
      const Span asked = detail::intersect(key_span(at), {0, shape_.keys});
      std::fill(bits.begin(), bits.end(), 0);
      Row row;
      Index seen = 0;
      for (Index key = asked.begin; key < asked.end; ++key) {
        at.key = at.column = key;
        if (!visible(at)) continue;
        row.keys = {seen++ == 0 ? key : row.keys.begin, key + 1};
        bits[static_cast<std::size_t>(key / 64)] |= std::uint64_t{1} << (key % 64);
      }
      if (seen < row.keys.size()) {
        row.first_word = std::ssize(words_);
        words_.insert(words_.end(), bits.begin() + row.keys.begin / 64,
                      bits.begin() + detail::divide_up(row.keys.end, 64));
      }
      rows_.push_back(row);
    }
  }

  [[nodiscard]] const Row& row_at(const At& at) const {
    static constexpr Row unknown{{0, 0}, -1};
    if (!query_positions().contains(at.query)) return unknown;
    const Index item =
        (shape_.batch == 1 ? 0 : at.batch) * shape_.heads + (shape_.heads == 1 ? 0 : at.head);
    return rows_[static_cast<std::size_t>(item * shape_.queries + at.query - offset_)];
  }

  [[nodiscard]] std::uint64_t word(const Row& row, Index index) const {
    return words_[static_cast<std::size_t>(row.first_word + index - row.keys.begin / 64)];
  }

  [[nodiscard]] Index count_visible(const Row& row, Span keys) const {
    const Span part = detail::intersect(row.keys, keys);
    if (row.first_word < 0) return part.size();
    Index count = 0;
    for (Index key = part.begin; key < part.end; key = (key / 64 + 1) * 64) {
      const Index unwanted = 64 - std::min<Index>(64, part.end - key);
      count += std::popcount(word(row, key / 64) >> (key % 64) << unwanted);
    }
    return count;
  }

  BlockMaskShape shape_;
  Index offset_;
  std::vector<Row> rows_;
  std::vector<std::uint64_t> words_;
};

}  // namespace nadaraya
