// Kernels of the dot product.
#pragma once

#include <optional>

#include "nadaraya/core/kernel.hpp"

namespace nadaraya {

/// w = exp(scale * q . k): softmax attention. The default scale is 1 / sqrt(key width). Calls throw
/// unless the scale is finite.
struct ScaledDot {
  using Geometry = Dot;
  static constexpr bool has_identity_profile = true;

  std::optional<double> scale = {};

  [[nodiscard]] double scale_for(Index width) const {
    return scale ? *scale : 1 / std::sqrt(static_cast<double>(std::max<Index>(width, 1)));
  }
  [[nodiscard]] static auto log_weight(const auto& product) { return product; }

  void check(const Shape& shape) const {
    detail::require(detail::is_finite(scale.value_or(1)), shape.call,
                    "the scale must be finite, but is ", scale.value_or(1));
  }
};

}  // namespace nadaraya
