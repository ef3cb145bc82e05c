// The shape of a call, from its queries and its key source.
#pragma once

#include "nadaraya/detail/adapters/keys.hpp"

namespace nadaraya::detail {

NADARAYA_ONCE inline Shape checked_shape(const char* call, const Axes& queries,
                                         const KeyShape& keys) {
  require(queries.batch == keys.batch, call,
          "queries and keys must have the same batch size, but have ", queries.batch, " and ",
          keys.batch);
  require(queries.heads > 0 && keys.heads > 0 && queries.heads % keys.heads == 0, call,
          "the query heads must be a positive multiple of the key heads, but there are ",
          queries.heads, " and ", keys.heads);
  require((keys.tokens | keys.key_dim | keys.value_dim) >= 0, call,
          "no size of the keys may be negative, but there are ", keys.tokens, " of widths ",
          keys.key_dim, " and ", keys.value_dim);
  checked_product(call, {queries.batch, queries.heads, queries.tokens,
                         std::max<Index>({keys.value_dim, queries.dim, 16})});
  checked_product(call,
                  {queries.heads, std::max({queries.dim, keys.key_dim, keys.value_dim}), 1024});
  checked_product(call, {keys.batch, queries.heads, keys.tokens});
  return {call,        queries.batch, queries.heads,  keys.heads,  queries.tokens,
          keys.tokens, queries.dim,   keys.value_dim, keys.key_dim};
}

template <KeySource Source>
void check_source([[maybe_unused]] const char* call, [[maybe_unused]] const Source& source) {
  if constexpr (requires { source.check(call); }) source.check(call);
}

/// An empty `batch_of` has no cache to tell its heads and widths. Nothing can be checked against
/// them, and there is nothing to compute.
inline bool has_no_widths(const Shape& shape) { return shape.batch == 0 && shape.key_dim == 0; }

/// The source has been checked.
template <KeySource Source>
Shape shape_of_call(const char* call, Axes queries, const Source& source) {
  const KeyShape keys = source.key_shape();
  if constexpr (Ragged<Source>) {
    Index total = 0;
    for (Index item = 0; item < keys.batch; ++item) {
      const Index count = source.query_count(item);
      require(0 <= count && count <= queries.tokens, call, "a count of queries must be from 0 to ",
              queries.tokens, ", but is ", count);
      total += count;
    }
    require((queries.batch == 1 || keys.batch == 0) && total == queries.tokens, call,
            "the sequences take ", total, " queries in one run, but there are ", queries.batch,
            " x ", queries.tokens);
    queries.batch = keys.batch;
  }
  Shape shape = checked_shape(call, queries, keys);
  if (Ragged<Source>) shape.rows = queries.tokens;
  if (Ragged<Source> && has_no_widths(shape)) shape.value_dim = queries.dim;
  return shape;
}

/// The keys of one batch item.
struct KeyExtent {
  Index count = 0;
  Index next_position = 0;           // one past that of the last query, by default
  const Index* positions = nullptr;  // null where they count from 0
  Index counted = far_position;
};

template <KeySource Source>
KeyExtent extent_of([[maybe_unused]] const Source& source, const Shape& shape,
                    [[maybe_unused]] Index item) {
  KeyExtent extent{shape.keys, shape.keys};
  if constexpr (requires { source.key_count(item); }) {
    extent.count = extent.next_position = source.key_count(item);
    require(0 <= extent.count && extent.count <= shape.keys, shape.call,
            "a count of keys must be from 0 to ", shape.keys, ", but is ", extent.count);
  }
  if constexpr (requires { source.key_positions(item); }) {
    const auto [positions, next, counted] = KeyPositions{source.key_positions(item)};
    require(positions.empty() || std::ssize(positions) == extent.count, shape.call, "there are ",
            positions.size(), " positions for ", extent.count, " keys");
    extent.next_position = next;
    extent.counted = counted;
    if (!positions.empty()) extent.positions = positions.data();
  }
  return extent;
}

/// Checks the source, and cuts a matrix of queries into heads of its key width.
template <Data Q, KeySource Source>
Heads<const ScalarOf<Q>> queries_for(const char* call, const Q& queries, const Source& source) {
  check_source(call, source);
  if constexpr (Dense<Q>) {
    const KeyShape keys = source.key_shape();
    const Index width = keys.key_dim;
    if (keys.batch == 0 && width == 0) return const_view_of(queries);
    require(width > 0, call, "a matrix of queries cannot be cut into heads of width ", width);
    return heads_of_width(call, queries, width);
  } else {
    return queries;
  }
}

}  // namespace nadaraya::detail
