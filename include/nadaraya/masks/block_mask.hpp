// A mask that is worked out once, for many calls.
#pragma once

#include <vector>

#include "nadaraya/masks/boolean.hpp"

namespace nadaraya {

/// The calls that a `BlockMask` is made for. A `batch` or `heads` of 1 serves any number of them.
struct BlockMaskOptions {
  Index queries = 0;  ///< in each sequence
  Index keys = 0;     ///< in each sequence
  Index batch = 1;    ///< the sequences
  Index heads = 1;    ///< the query heads
  /// The first query's position. The default is keys - queries.
  std::optional<Index> query_offset = {};
};

/// Asks a mask about every pair once, and keeps each query's span of keys. Only a query with holes
/// in its span also keeps a bit for each key, so a band costs no more to keep or to use than
/// `Window`. A call must have the same numbers of queries and keys. It throws if it has a position
/// that was not asked about, as a cache has after an eviction. If the mask was made from boolean
/// data or lengths, a call also throws if it moves a token to another position, as `Segments` do.
class BlockMask {
 public:
  /// Takes a mask, boolean data or a function of `At`. Throws if a size is negative.
  template <class M>
  BlockMask(const M& mask, const BlockMaskOptions& options)
      : options_(options), offset_(options.query_offset.value_or(options.keys - options.queries)) {
    detail::require(
        options.queries >= 0 && options.keys >= 0 && options.batch > 0 && options.heads > 0,
        "BlockMask", "the sizes must not be negative, nor batch and heads zero, but are [",
        options.batch, ", ", options.heads, ", ", options.queries, ", ", options.keys, "]");
    detail::require(-detail::far_position < offset_ && offset_ < detail::far_position, "BlockMask",
                    "the offset must lie within 2^60 of zero, but is ", offset_);
    rows_.reserve(static_cast<std::size_t>(
        detail::checked_product("BlockMask", {options.batch, options.heads, options.queries})));
    if constexpr (Mask<M> || detail::BooleanData<M>) {
      const auto& source = detail::prepared(mask);
      offsets_ = detail::known_pairs(source).offsets;
      if constexpr (detail::ReadsIndices<decltype(source)>) offsets_ = {offset_, offset_ + 1};
      detail::check_option(source, Shape{"BlockMask", options.batch, options.heads, options.heads,
                                         options.queries, options.keys});
      fill([&](At at) { return detail::key_span_of(source, at); },
           [&](IndexedAt at) { return source.visible(at); });
    } else {
      fill([](At) { return detail::everywhere; }, [&](At at) { return mask(at); });
    }
  }

  /// For any batch and heads, with the default offset.
  template <class M>
  BlockMask(const M& mask, Index queries, Index keys)
      : BlockMask(mask, BlockMaskOptions{queries, keys}) {}

  [[nodiscard]] bool visible(At at) const {
    const Row& row = row_at(at);
    return row.keys.contains(at.key) &&
           (row.first_word < 0 || ((word(row, at.key / 64) >> (at.key % 64)) & 1U) != 0);
  }

  [[nodiscard]] Span key_span(At at) const { return row_at(at).keys; }

  [[nodiscard]] Coverage coverage(const Region& region) const {
    bool some = false;
    bool all = true;
    const Span heads = options_.heads == 1 ? Span{0, 1} : region.heads;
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

  void check(const Shape& shape) const {
    detail::require(shape.queries == options_.queries && shape.keys == options_.keys, shape.call,
                    "the BlockMask is for ", options_.queries, " queries and ", options_.keys,
                    " keys, but the call has ", shape.queries, " and ", shape.keys);
    detail::check_pair_table(shape, "a BlockMask",
                             {options_.batch, options_.heads, options_.queries, options_.keys},
                             false);
  }

  /// Whether some query sees only a part of its `key_span`.
  [[nodiscard]] bool has_holes() const { return !words_.empty(); }

  /// The pairs that it was made for.
  [[nodiscard]] MaskDomain domain() const {
    return {{offset_, offset_ + options_.queries}, {0, options_.keys}, offsets_};
  }

 private:
  struct Row {
    Span keys;
    // Where its bits start in `words_`, with the word of its first key. It is -1 if it has no
    // holes.
    Index first_word = -1;
  };

  template <class KeySpan, class Visible>
  void fill(const KeySpan& key_span, const Visible& visible) {
    std::vector<std::uint64_t> bits(static_cast<std::size_t>(detail::divide_up(options_.keys, 64)));
    for (Index i = 0; i < options_.batch * options_.heads * options_.queries; ++i) {
      const Index query = i % options_.queries;
      IndexedAt at{{i / options_.queries / options_.heads, i / options_.queries % options_.heads,
                    query + offset_, 0},
                   query,
                   0,
                   i / options_.queries / options_.heads * options_.queries + query,
                   {0, options_.queries},
                   {0, options_.keys},
                   options_.heads};
      const Span asked = detail::intersect(key_span(at), {0, options_.keys});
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
    if (!domain().queries.contains(at.query)) return unknown;
    const Index item =
        (options_.batch == 1 ? 0 : at.batch) * options_.heads + (options_.heads == 1 ? 0 : at.head);
    return rows_[static_cast<std::size_t>(item * options_.queries + at.query - offset_)];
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

  BlockMaskOptions options_;
  Index offset_;
  Span offsets_ = detail::everywhere;  // as in `MaskDomain`
  std::vector<Row> rows_;
  std::vector<std::uint64_t> words_;
};

}  // namespace nadaraya
