// Masks from a function, and from other masks.
#pragma once

#include "nadaraya/masks/boolean.hpp"

namespace nadaraya {
namespace detail {

template <class F>
struct MaskFunction {
  F function;

  [[nodiscard]] bool visible(At at) const { return function(at); }
};

/// Stands in for a mask after a failed assertion, so that no more errors follow.
struct ShowsAll {
  static bool visible(At /*at*/) { return true; }
};

/// The union of two masks. Each member is a value or a reference; see `KeptMask`.
template <class Left, class Right>
struct Either {
  static constexpr bool uses_positions = detail::uses_positions<std::remove_cvref_t<Left>> ||
                                         detail::uses_positions<std::remove_cvref_t<Right>>;

  /// The union of two spans is their hull without the gap between them.
  static constexpr bool sees_whole_span =
      sees_one_span<std::remove_cvref_t<Left>> && sees_one_span<std::remove_cvref_t<Right>>;

  Left left;
  Right right;

  using Where = std::conditional_t<ReadsIndices<Left> || ReadsIndices<Right>, IndexedAt, At>;

  [[nodiscard]] bool visible(Where at) const { return left.visible(at) || right.visible(at); }
  [[nodiscard]] Span key_span(At at) const {
    return hull(key_span_of(left, at), key_span_of(right, at));
  }
  [[nodiscard]] Span key_gap(At at) const requires sees_whole_span {
    const Span a = key_span_of(left, at);
    const Span b = key_span_of(right, at);
    if (a.empty() || b.empty()) return {};
    return {std::min(a.end, b.end), std::max(a.begin, b.begin)};
  }
  [[nodiscard]] Coverage coverage(Region region) const {
    return std::max(coverage_of(left, region), coverage_of(right, region));
  }
  [[nodiscard]] MaskDomain domain() const { return common(known_pairs(left), known_pairs(right)); }

  void check(const Shape& shape) const {
    check_option(left, shape);
    check_option(right, shape);
  }
  friend void check_in_segment(const Either& self, const Shape& shape, Index batch, Span queries,
                               Span keys) {
    check_segment(self.left, shape, batch, queries, keys);
    check_segment(self.right, shape, batch, queries, keys);
  }
};

/// How `either` keeps a mask: by value if it is a temporary or trivially copyable, and else by
/// reference.
template <class M, class Prepared = decltype(prepared(std::declval<M>())),
          class Plain = std::remove_cvref_t<Prepared>>
using KeptMask = std::conditional_t<std::is_lvalue_reference_v<Prepared> &&
                                        !std::is_trivially_copy_constructible_v<Plain>,
                                    const Plain&, Plain>;

}  // namespace detail

/// The keys for which `f(At)` is true. It is asked for every pair, and tiles with no visible pair
/// are then skipped. To ask only once for many calls, make a `BlockMask` of it.
template <class F>
auto mask(F f) {
  constexpr bool fits = std::is_invocable_r_v<bool, const F&, At>;
  static_assert(fits, "nadaraya: mask(f) needs a function from nadaraya::At to bool");
  if constexpr (fits) {
    return detail::MaskFunction<F>{std::move(f)};
  } else {
    return detail::ShowsAll{};
  }
}

/// The keys that one mask or the other shows. (Masks given side by side to a call intersect.)
template <class A, class B>
auto either(A&& a, B&& b) {
  using Left = detail::KeptMask<A>;
  using Right = detail::KeptMask<B>;
  constexpr bool fit = Mask<std::remove_cvref_t<Left>> && Mask<std::remove_cvref_t<Right>>;
  static_assert(fit, "nadaraya: either(a, b) takes two masks");
  if constexpr (fit) {
    return detail::Either<Left, Right>{detail::prepared(std::forward<A>(a)),
                                       detail::prepared(std::forward<B>(b))};
  } else {
    return detail::ShowsAll{};
  }
}

}  // namespace nadaraya
