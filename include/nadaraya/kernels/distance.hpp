// Kernels of the distance. Each is a function of r = |(q - k) / h|, where the bandwidth h is one
// number, one for each column, or `per_query(...)`. Calls throw unless it is positive and finite.
#pragma once

#include "nadaraya/core/kernel.hpp"

namespace nadaraya {

/// w = exp(-r^2 / 2)
struct Gaussian {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;

  [[nodiscard]] static auto log_weight(const auto& r2) { return -0.5 * r2; }
  [[nodiscard]] static double reach_at(double log_weight) { return std::sqrt(-2 * log_weight); }
};

/// w = 1 - r^2 for r < 1, else 0
struct Epanechnikov {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;

  [[nodiscard]] static auto weight(const auto& r2) { return nadaraya::where(r2 < 1, 1 - r2, 0); }
  [[nodiscard]] static double reach() { return 1; }
};

}  // namespace nadaraya
