// Kernels of s = scale * q . k. The default scale is 1 / sqrt(key width), and calls throw unless
// the numbers of a kernel are finite.
#pragma once

#include <optional>

#include "nadaraya/concepts/kernel.hpp"

namespace nadaraya {
namespace detail {

inline double scale_or_default(std::optional<double> scale, Index width) {
  return scale ? *scale : 1 / std::sqrt(static_cast<double>(std::max<Index>(width, 1)));
}

}  // namespace detail

/// w = exp(s): softmax attention.
struct ScaledDot {
  using Geometry = Dot;
  static constexpr bool has_identity_profile = true;

  std::optional<double> scale = {};  ///< of the dot product; 1 / sqrt(width) if left out

  [[nodiscard]] double scale_for(Index width) const {
    return detail::scale_or_default(scale, width);
  }
  [[nodiscard]] static auto log_weight(const auto& s) { return s; }
};

// The next three are meant for `Unnormalized`. Their papers derive a factor or a bias from the
// length of the sequence. Here that is a plain number, so that a weight never depends on how many
// keys a call has.

/// w = factor * s^degree. Its paper has a degree of 3 and a factor of 1 / sqrt(length).
struct Polynomial {
  using Geometry = Dot;
  static constexpr bool is_signed = true;

  int degree = 3;                    ///< the power
  double factor = 1;                 ///< multiplies the weight
  std::optional<double> scale = {};  ///< of the dot product; 1 / sqrt(width) if left out

  [[nodiscard]] double scale_for(Index width) const {
    return detail::scale_or_default(scale, width);
  }
  [[nodiscard]] auto weight(const auto& s) const { return factor * nadaraya::pow(s, degree); }

  void check(const Shape& shape) const {
    detail::require(degree >= 0, shape.call, "the degree must not be negative, but is ", degree);
    detail::require_finite(shape.call, "the factor", factor);
  }
};

/// w = 1 / (1 + exp(-s - bias)). The usual bias is -log(length).
struct Sigmoid {
  using Geometry = Dot;

  double bias = 0;                   ///< added to the score
  std::optional<double> scale = {};  ///< of the dot product; 1 / sqrt(width) if left out

  [[nodiscard]] double scale_for(Index width) const {
    return detail::scale_or_default(scale, width);
  }
  [[nodiscard]] auto weight(const auto& s) const {
    const auto x = s + bias;
    const auto lesser = nadaraya::exp(nadaraya::where(x < 0, x, -x));
    return nadaraya::where(x < 0, lesser, 1) / (1 + lesser);
  }
  void check(const Shape& shape) const { detail::require_finite(shape.call, "the bias", bias); }
};

/// w = factor * max(s, 0). The usual factor is 1 / length, and it must be positive.
struct Relu {
  using Geometry = Dot;

  double factor = 1;                 ///< multiplies the weight
  std::optional<double> scale = {};  ///< of the dot product; 1 / sqrt(width) if left out

  [[nodiscard]] double scale_for(Index width) const {
    return detail::scale_or_default(scale, width);
  }
  [[nodiscard]] auto weight(const auto& s) const { return nadaraya::where(s > 0, factor * s, 0); }
  void check(const Shape& shape) const {
    detail::require_positive(shape.call, "the factor", factor);
  }
};

}  // namespace nadaraya
