// Masks that compare the positions of the query and the key.
#pragma once

#include <optional>

#include "nadaraya/concepts/mask.hpp"

namespace nadaraya {

/// key <= query. By default the last query meets the last key; see `QueryOffset`.
struct Causal {
  static constexpr bool sees_whole_span = true;
  static constexpr bool is_prefix = true;

  [[nodiscard]] static bool visible(At at) { return at.key <= at.query; }
  [[nodiscard]] static Span key_span(At at) { return {detail::everywhere.begin, at.query + 1}; }
  [[nodiscard]] static Coverage coverage(const Region& region) {
    if (region.keys.begin >= region.queries.end) return Coverage::empty;
    return region.keys.end <= region.queries.begin + 1 ? Coverage::full : Coverage::partial;
  }
};

/// query - before <= key <= query + after. These are distances, so a window of n keys that ends at
/// the query has `before = n - 1`. A side that is left out is unlimited. Calls throw if a distance
/// is negative.
struct Window {
  static constexpr bool sees_whole_span = true;

  std::optional<Index> before = {};  ///< how far back a query sees
  std::optional<Index> after = {};   ///< how far ahead it sees

  [[nodiscard]] bool visible(At at) const { return key_span(at).contains(at.key); }
  [[nodiscard]] Span key_span(At at) const {
    return {at.query - limited(before), at.query + limited(after) + 1};
  }
  [[nodiscard]] Coverage coverage(const Region& region) const {
    const Span first = key_span({.query = region.queries.begin});
    const Span last = key_span({.query = region.queries.end - 1});
    if (region.keys.end <= first.begin || region.keys.begin >= last.end) return Coverage::empty;
    return region.keys.begin >= last.begin && region.keys.end <= first.end ? Coverage::full
                                                                           : Coverage::partial;
  }

  void check(const Shape& shape) const {
    detail::require(before.value_or(0) >= 0, shape.call,
                    "Window.before is a distance, and must not be negative, but is ",
                    before.value_or(0));
    detail::require(after.value_or(0) >= 0, shape.call,
                    "Window.after is a distance, and must not be negative, but is ",
                    after.value_or(0));
  }

 private:
  static Index limited(std::optional<Index> distance) {
    return std::min(distance.value_or(3 * detail::far_position), 3 * detail::far_position);
  }
};

/// key < count: the first tokens of a sequence, which draw much of a model's attention and so are
/// kept beside a window, as in `either(Window{...}, FirstTokens{4})`. Calls throw if the count is
/// negative.
struct FirstTokens {
  static constexpr bool sees_whole_span = true;

  Index count = 0;  ///< how many

  [[nodiscard]] bool visible(At at) const { return at.key < count; }
  [[nodiscard]] Span key_span(At /*at*/) const { return {0, count}; }
  [[nodiscard]] Coverage coverage(const Region& region) const {
    if (region.keys.begin >= count) return Coverage::empty;
    return region.keys.end <= count ? Coverage::full : Coverage::partial;
  }

  void check(const Shape& shape) const {
    detail::require(count >= 0, shape.call, "FirstTokens must not be negative, but is ", count);
  }
};

/// key != query: each point of a sample is predicted from the others.
struct LeaveOneOut {
  [[nodiscard]] static bool visible(At at) { return at.key != at.query; }
  [[nodiscard]] static Coverage coverage(const Region& region) {
    return detail::intersect(region.queries, region.keys).empty() ? Coverage::full
                                                                  : Coverage::partial;
  }
};

}  // namespace nadaraya
