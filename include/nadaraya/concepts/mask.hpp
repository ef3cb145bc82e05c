// What a mask is: a rule for which keys a query sees.
#pragma once

#include "nadaraya/core/shape.hpp"

namespace nadaraya {

/// One pair of a query and a key.
struct At {
  Index batch = 0;  ///< the item of the batch
  Index head = 0;   ///< the query's head
  Index query = 0;  ///< the query's position
  Index key = 0;    ///< the key's position
};

/// A tile: all the pairs in these spans of heads and positions.
struct Region {
  Index batch = 0;  ///< the item of the batch
  Span heads;       ///< the query heads
  Span queries;     ///< the positions of the queries
  Span keys;        ///< the positions of the keys
};

/// How much of a region is visible. `partial` is always a right answer.
enum class Coverage { empty, partial, full };

/// A pair with its indices in the data too. They differ from its positions under `QueryOffset`, in
/// `Segments`, and in a cache that has evicted keys.
struct IndexedAt : At {
  Index row = 0;         ///< the query's index
  Index column = 0;      ///< the key's index
  Index result_row = 0;  ///< `row`, counted through the whole batch
  Span rows = {};        ///< of the pair's sequence, padding left out
  Span columns = {};     ///< the same for the keys
  Index heads = 1;       ///< the call's query heads
};

/// The pairs that a mask which was worked out beforehand has an answer for.
struct MaskDomain {
  Span queries = detail::everywhere;  ///< positions
  Span keys = detail::everywhere;     ///< positions too
  /// A query's position minus its index. If these are limited, each key's position is its index.
  Span offsets = detail::everywhere;
};

/// A struct with `bool visible(At) const`, which may take an `IndexedAt` instead. These members are
/// optional:
///   - `Coverage coverage(const Region&) const`, so that only partial tiles are asked pair by pair;
///   - `Span key_span(At) const`, the positions outside of which the query sees no key (`at.key` is
///     not set), and `static constexpr bool sees_whole_span = true` if it sees all of them;
///   - `Span key_gap(At) const`, positions within that span which the query does not see, and which
///     `sees_whole_span` then leaves out;
///   - `static constexpr bool is_prefix = true`, if that span is all keys up to a fixed distance
///     from the query. With `sees_whole_span`, feature maps then take linear time;
///   - `bool has_holes() const`, where only the object knows whether it sees its whole span;
///   - `void visible_row(IndexedAt first, Index count, bool* flags) const`, which answers at once
///     for one query and a run of keys whose indices and positions both count up;
///   - `MaskDomain domain() const`, outside of which calls throw;
///   - `static constexpr bool uses_positions = false`, if it reads neither `at.query` nor `at.key`.
template <class M>
concept Mask = requires(const M& mask, const IndexedAt& at) {
  { mask.visible(at) } -> std::convertible_to<bool>;
};

namespace detail {

template <class M>
concept HasKeySpan = requires(const M& mask, const At& at) {
  mask.key_span(at);
};

template <class M>
concept HasKeyGap = requires(const M& mask, const At& at) {
  mask.key_gap(at);
};

/// The span, less any gap, is exactly what the query sees.
template <class M>
inline constexpr bool spans_say_all = HasKeySpan<M>&& requires {
  requires M::sees_whole_span;
};

template <class M>
inline constexpr bool sees_one_span = spans_say_all<M> && !HasKeyGap<M>;

template <Mask M>
Span key_span_of(const M& mask, At at) {
  if constexpr (HasKeySpan<M>) {
    return intersect(mask.key_span(at), everywhere);
  } else {
    return everywhere;
  }
}

template <class M>
concept ReadsIndices = !requires(const M& mask, const At& at) {
  mask.visible(at);
};

/// Whether a mask lets a query see a key of which only the position is known. One that reads the
/// data's indices cannot be asked about such a key.
template <Mask M>
bool may_show(const M& mask, At at) {
  if constexpr (ReadsIndices<M>) {
    return key_span_of(mask, at).contains(at.key);
  } else {
    return mask.visible(at);
  }
}

inline MaskDomain common(const MaskDomain& a, const MaskDomain& b) {
  return {intersect(a.queries, b.queries), intersect(a.keys, b.keys),
          intersect(a.offsets, b.offsets)};
}

template <class M>
MaskDomain known_pairs(const M& mask) {
  if constexpr (requires {
                  { mask.domain() } -> std::same_as<MaskDomain>;
                }) {
    return mask.domain();
  } else {
    return {};
  }
}

/// A mask that lists keys refuses those outside the segment of their queries.
template <class M>
concept ChecksSegments = requires(const M& mask, const Shape& shape, Span some) {
  check_in_segment(mask, shape, 0, some, some);
};

template <class M>
void check_segment(const M& mask, const Shape& shape, Index batch, Span queries, Span keys) {
  if constexpr (ChecksSegments<M>) check_in_segment(mask, shape, batch, queries, keys);
}

template <Mask M>
Coverage coverage_of(const M& mask, Region region) {
  if constexpr (requires { mask.coverage(region); }) {
    return mask.coverage(region);
  } else {
    return Coverage::partial;
  }
}

}  // namespace detail
}  // namespace nadaraya
