// Kernels of the distance. Each is a function of r = |(q - k) / h|, where the bandwidth h is one
// number, one for each column, `per_query(...)` or `per_key(...)`. Calls throw unless it is
// positive and finite.
#pragma once

#include "nadaraya/concepts/kernel.hpp"

namespace nadaraya {

/// w = exp(-r^2 / 2)
struct Gaussian {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto log_weight(const auto& r2) { return -0.5 * r2; }
  [[nodiscard]] static double reach_at(double log_weight) { return std::sqrt(-2 * log_weight); }
};

/// w = exp(-r), which is also Matern 1/2
struct Laplacian {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto log_weight(const auto& r2) { return -nadaraya::sqrt(r2); }
  [[nodiscard]] static double reach_at(double log_weight) { return -log_weight; }
};

namespace detail {

/// A t beyond which (1 + t)^2 exp(-t) is below the weight.
inline double matern_reach(double log_weight) {
  return -log_weight + 2 * std::log(7 - 2 * log_weight);
}

/// Keeps an infinite distance from turning into inf - inf.
NADARAYA_INLINE auto matern_argument(const auto& t2) {
  return nadaraya::sqrt(nadaraya::min(t2, 1e36));
}

}  // namespace detail

/// w = (1 + t) exp(-t), with t = sqrt(3) r
struct Matern32 {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto log_weight(const auto& r2) {
    const auto t = detail::matern_argument(3 * r2);
    return nadaraya::log(1 + t) - t;
  }
  [[nodiscard]] static double reach_at(double log_weight) {
    return detail::matern_reach(log_weight) / std::sqrt(3.0);
  }
};

/// w = (1 + t + t^2 / 3) exp(-t), with t = sqrt(5) r
struct Matern52 {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto log_weight(const auto& r2) {
    const auto t = detail::matern_argument(5 * r2);
    return nadaraya::log(1 + t + t * t * (1.0 / 3)) - t;
  }
  [[nodiscard]] static double reach_at(double log_weight) {
    return detail::matern_reach(log_weight) / std::sqrt(5.0);
  }
};

/// w = (1 + r^2 / (2 alpha))^-alpha. Calls throw unless alpha is positive and finite.
struct RationalQuadratic {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key
  double alpha = 1;           ///< the larger, the closer to a Gaussian

  [[nodiscard]] auto log_weight(const auto& r2) const {
    return -alpha * nadaraya::log(1 + r2 * (0.5 / alpha));
  }
  void check(const Shape& shape) const { detail::require_positive(shape.call, "alpha", alpha); }
};

}  // namespace nadaraya
