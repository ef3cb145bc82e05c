// Kernels of r = |(q - k) / h| that are zero from r = 1 on, so the bandwidth h is their radius. It
// takes the same forms as in distance.hpp. The formulas are for r < 1.
#pragma once

#include "nadaraya/concepts/kernel.hpp"

namespace nadaraya {

/// w = 1
struct Uniform {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto weight(const auto& r2) { return nadaraya::where(r2 < 1, 1.0, 0.0); }
  [[nodiscard]] static double reach() { return 1; }
};

/// w = 1 - r
struct Triangular {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto weight(const auto& r2) {
    return nadaraya::where(r2 < 1, 1 - nadaraya::sqrt(r2), 0);
  }
  [[nodiscard]] static double reach() { return 1; }
};

/// w = 1 - r^2
struct Epanechnikov {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto weight(const auto& r2) { return nadaraya::where(r2 < 1, 1 - r2, 0); }
  [[nodiscard]] static double reach() { return 1; }
};

/// w = (1 - r^2)^2
struct Biweight {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto weight(const auto& r2) {
    return nadaraya::where(r2 < 1, (1 - r2) * (1 - r2), 0);
  }
  [[nodiscard]] static double reach() { return 1; }
};

/// w = (1 - r^3)^3
struct Tricube {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  [[nodiscard]] static auto weight(const auto& r2) {
    const auto rest = 1 - r2 * nadaraya::sqrt(r2);
    return nadaraya::where(r2 < 1, rest * rest * rest, 0);
  }
  [[nodiscard]] static double reach() { return 1; }
};

/// w = cos(pi r / 2)
struct Cosine {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth = 1.0;  ///< one for all, or one for each column, query or key

  // Written as a sine, so that it cannot round to below zero at the edge.
  [[nodiscard]] static auto weight(const auto& r2) {
    const auto angle = std::numbers::pi / 2 * (1 - nadaraya::sqrt(r2));
    return nadaraya::where(r2 < 1, nadaraya::sin(angle), 0);
  }
  [[nodiscard]] static double reach() { return 1; }
};

}  // namespace nadaraya
