// Masks for padded and for packed sequences. Given directly to a call, they also set where each
// sequence's positions start. Inside `either` they are plain masks.
#pragma once

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/core/list.hpp"

namespace nadaraya {
namespace detail {

inline void check_lengths(const NumberList<Index>& lengths, const char* name, Index tokens,
                          const Shape& shape) {
  require(lengths.size() == shape.batch, shape.call, name, " needs a length for each of the ",
          shape.batch, " batch items, but has ", lengths.size());
  for (Index i = 0; i < lengths.size(); ++i) {
    require(0 <= lengths[i] && lengths[i] <= tokens, shape.call, name, " must be from 0 to ",
            tokens, ", but number ", i, " is ", lengths[i]);
  }
}

inline void check_boundaries(const NumberList<Index>& boundaries, const char* name, Index tokens,
                             const Shape& shape) {
  const Index count = boundaries.size();
  require(count > 0, shape.call, "Segments has no boundaries for the ", name);
  require(boundaries[0] == 0 && boundaries[count - 1] == tokens, shape.call, "the Segments of the ",
          name, " must run from 0 to ", tokens, ", but run from ", boundaries[0], " to ",
          boundaries[count - 1]);
  for (Index i = 1; i < count; ++i) {
    require(boundaries[i - 1] <= boundaries[i], shape.call, "the Segments of the ", name,
            " must not fall, but ", boundaries[i], " follows ", boundaries[i - 1]);
  }
}

}  // namespace detail

/// The number of keys in use in each batch item. The rest are padding, and are never read. This
/// does not say where the queries sit, so an option that needs positions also needs `QueryLengths`
/// or `QueryOffset`. Calls throw unless there is a length for each item, from 0 to the number of
/// keys.
struct KeyLengths : NumberList<Index> {
  using NumberList::NumberList;
  static constexpr bool uses_positions = false;

  [[nodiscard]] bool visible(const IndexedAt& at) const { return at.column < (*this)[at.batch]; }
  void check(const Shape& shape) const {
    detail::check_lengths(*this, "KeyLengths", shape.keys, shape);
  }
};

/// The number of queries in use in each batch item. The rest are padding, and see no key. Calls
/// throw unless there is a length for each item, from 0 to the number of queries.
struct QueryLengths : NumberList<Index> {
  using NumberList::NumberList;
  static constexpr bool uses_positions = false;

  [[nodiscard]] bool visible(const IndexedAt& at) const { return at.row < (*this)[at.batch]; }
  void check(const Shape& shape) const {
    detail::check_lengths(*this, "QueryLengths", shape.queries, shape);
  }
};

/// Sequences packed one after another. Sequence i has the queries from `queries[i]` up to
/// `queries[i + 1]`, and sees only its own keys. Each list runs from 0 to the number of tokens;
/// without `keys`, the one list serves for both. Positions start anew in each sequence. Calls throw
/// unless the lists are equally long and never fall.
struct Segments {
  static constexpr bool uses_positions = false;

  NumberList<Index> queries;    ///< the boundaries among the queries
  NumberList<Index> keys = {};  ///< those among the keys, if they differ

  [[nodiscard]] bool visible(const IndexedAt& at) const {
    Span candidates{0, segment_count(*this)};
    while (candidates.size() > 1) {
      const Index middle = candidates.begin + candidates.size() / 2;
      (queries[middle] <= at.row ? candidates.begin : candidates.end) = middle;
    }
    return segment_keys(*this, candidates.begin).contains(at.column);
  }

  void check(const Shape& shape) const {
    detail::check_boundaries(queries, "queries", shape.queries, shape);
    detail::check_boundaries(key_boundaries(), "keys", shape.keys, shape);
    detail::require(key_boundaries().size() == queries.size(), shape.call,
                    "Segments needs as many boundaries for the keys as for the queries, but has ",
                    keys.size(), " and ", queries.size());
  }

 private:
  friend Index segment_count(const Segments& all) { return all.queries.size() - 1; }
  friend Span segment_queries(const Segments& all, Index i) {
    return {all.queries[i], all.queries[i + 1]};
  }
  friend Span segment_keys(const Segments& all, Index i) {
    return {all.key_boundaries()[i], all.key_boundaries()[i + 1]};
  }

  [[nodiscard]] const NumberList<Index>& key_boundaries() const {
    return keys.size() > 0 ? keys : queries;
  }
};

}  // namespace nadaraya
