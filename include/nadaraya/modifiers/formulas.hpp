// Modifiers that are a formula in the score and the positions.
#pragma once

#include "nadaraya/concepts/borrowed.hpp"

namespace nadaraya {

/// s -> cap * tanh(s / cap). Calls throw unless the cap is positive and finite.
struct Softcap {
  static constexpr bool uses_positions = false;

  /// Takes the cap.
  template <detail::Arithmetic Number>
  explicit Softcap(Number limit) : cap(static_cast<double>(limit)) {}

  [[nodiscard]] auto modify(const auto& score, const auto& /*at*/) const {
    return cap * nadaraya::tanh(score * (1 / cap));
  }

  void check(const Shape& shape) const { detail::require_positive(shape.call, "a Softcap", cap); }

  double cap;  ///< all scores end up between -cap and cap
};

namespace detail {

struct AlibiOfHead {
  double slope;
  [[nodiscard]] auto modify(const auto& score, const auto& at) const {
    return score - slope * nadaraya::abs(at.query - at.key);
  }
};

}  // namespace detail

/// s -> s - slope[head] * |query - key|. `Alibi{}` has the slopes of `default_slope`. Calls throw
/// unless given slopes are finite, and one for each query head.
struct Alibi {
  NumberList<double> slopes = {};  ///< one for each query head, or none

  /// With n the largest power of two up to `heads`: 2^(-8 (head + 1) / n) for the first n heads,
  /// and then every other slope of 2n heads. This is the rule of the ALiBi paper and of BLOOM.
  static double default_slope(Index head, Index heads) {
    const auto n = static_cast<Index>(std::bit_floor(static_cast<std::size_t>(heads)));
    return std::exp2(static_cast<double>(head < n ? -8 * (head + 1) : -4 * (2 * (head - n) + 1)) /
                     static_cast<double>(n));
  }

  /// The modifier for one head, out of `heads`.
  [[nodiscard]] detail::AlibiOfHead for_head(Index head, Index heads) const {
    return {slopes.size() > 0 ? slopes[head] : default_slope(head, heads)};
  }

  void check(const Shape& shape) const {
    detail::require(slopes.size() == 0 || slopes.size() == shape.heads, shape.call,
                    "Alibi needs a slope for each of the ", shape.heads, " heads, but has ",
                    slopes.size());
    for (Index i = 0; i < slopes.size(); ++i) {
      detail::require(detail::is_finite(slopes[i]), shape.call,
                      "an Alibi slope must be finite, but number ", i, " is ", slopes[i]);
    }
  }
};

namespace detail {

template <>
inline constexpr auto borrowing_member<Alibi> = &Alibi::slopes;

template <class F>
struct ModifierFunction {
  F function;

  template <class Score, class Where>
  NADARAYA_INLINE_CALLS auto modify(const Score& score, Where at) const
      -> decltype(function(score, at)) {
    return function(score, at);
  }
};

}  // namespace detail

/// s -> f(s, at), with f generic in both arguments; see `Modifier`. Given parameters, in a
/// contiguous container, it is f(s, at, p).
template <class F, class... Parameters>
auto modify(F f, Parameters&&... parameters) {
  auto bound = detail::with_parameters(std::move(f), std::forward<Parameters>(parameters)...);
  return detail::ModifierFunction<decltype(bound)>{std::move(bound)};
}

}  // namespace nadaraya
