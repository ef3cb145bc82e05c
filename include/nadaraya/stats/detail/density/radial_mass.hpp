// The share of a kernel's integral that lies within a radius, as a table of polynomials. A density
// gets its distribution function and its draws from it, for a user's own kernel too.
#pragma once

#include <vector>

#include "nadaraya/detail/numerics/roots.hpp"
#include "nadaraya/stats/detail/kernel_volume.hpp"

namespace nadaraya::detail {

/// Radii are in bandwidths.
class RadialMass {
 public:
  static constexpr double largest_radius = 0x1p116;

  /// An octave of the radius is halved until a polynomial fits, which also finds kinks and jumps.
  template <class K>
  RadialMass(const K& kernel, Index width, double log_volume) {
    const double log_factor = log_sphere_area(width) - log_volume;
    const auto density = [&](double r) {
      return std::exp(log_factor + static_cast<double>(width - 1) * std::log(r) +
                      log_profile(kernel, r * r));
    };
    constexpr double least = 1 / largest_radius;
    double mass = first_mass_ = density(least) * least / static_cast<double>(width);
    std::array<double, 2> last_octaves{};
    for (int octave = std::ilogb(least); octave < std::ilogb(largest_radius); ++octave) {
      last_octaves = {last_octaves[1], 0};
      std::vector<double> ends{std::ldexp(2.0, octave)};
      for (double begin = ends.back() / 2; !ends.empty();) {
        const Panel panel(density, begin, ends.back(), mass);
        const double added = panel.mass_to(ends.back());
        if (panel.error > 1e-15 * (mass + added) + 1e-290 && panel.half > 0x1p-51 * begin) {
          ends.push_back(begin + panel.half);
          continue;
        }
        panels_.push_back(panel);
        mass += added;
        last_octaves[1] += added;
        begin = ends.back();
        ends.pop_back();
      }
    }
    // What lies beyond is a power of the radius, so its octaves are a geometric series.
    const double ratio = last_octaves[1] > 0 ? last_octaves[1] / last_octaves[0] : 0;
    total_ = mass + (ratio < 1 ? last_octaves[1] * ratio / (1 - ratio) : 0);
    const auto full = std::partition_point(panels_.begin(), panels_.end(),
                                           [&](const Panel& p) { return p.before < total_; });
    if (full != panels_.end()) full_radius_ = full->begin;
  }

  [[nodiscard]] double within(double radius) const {
    const double r = std::min(radius, largest_radius);
    if (r > full_radius_) return 1;
    if (!(r > panels_.front().begin)) return first_mass_ * r * largest_radius / total_;
    const Panel& panel = last_where([=](const Panel& p) { return p.begin <= r; });
    return (panel.before + panel.mass_to(r)) / total_;
  }

  /// The inverse of `within`.
  [[nodiscard]] double radius_of(double share) const {
    const double mass = share * total_;
    if (mass <= first_mass_) return 0;
    const Panel& panel = last_where([=](const Panel& p) { return p.before < mass; });
    const auto excess = [&](double r) { return panel.before + panel.mass_to(r) - mass; };
    const double end = panel.begin + 2 * panel.half;
    if (excess(end) <= 0) return end;
    return find_root(excess, {panel.begin, panel.before - mass}, {end, excess(end)}, 1e-12 * end);
  }

 private:
  /// The integral of the Chebyshev interpolant of the density on an interval.
  struct Panel {
    static constexpr std::size_t degree = 16;

    double begin;
    double half;  // of its width
    double before;
    double error = 0;
    std::array<double, degree + 2> series{};

    template <class Density>
    Panel(const Density& density, double from, double to, double mass_before)
        : begin(from), half((to - from) / 2), before(mass_before) {
      std::array<double, 2 * degree> cosines{};
      for (std::size_t j = 0; j < cosines.size(); ++j)
        cosines[j] = std::cos(std::numbers::pi * static_cast<double>(j) / degree);
      std::array<double, degree + 3> c{};
      for (std::size_t j = 0; j <= degree; ++j) {
        const double term =
            density(begin + half * (1 + cosines[j])) * half * (j % degree == 0 ? 1 : 2) / degree;
        for (std::size_t k = 0; k <= degree; ++k) c[k] += term * cosines[j * k % cosines.size()];
      }
      c[degree] /= 2;
      error = std::abs(c[degree]) + std::abs(c[degree - 1]);
      for (std::size_t k = 1; k < series.size(); ++k) {
        series[k] = (c[k - 1] - c[k + 1]) / static_cast<double>(2 * k);
        series[0] += k % 2 == 1 ? series[k] : -series[k];
      }
    }

    /// By Clenshaw's recurrence.
    [[nodiscard]] double mass_to(double radius) const {
      const double u = (radius - begin) / half - 1;
      double next = 0;
      double after = 0;
      for (std::size_t k = series.size() - 1; k > 0; --k)
        after = std::exchange(next, series[k] - after + 2 * u * next);
      return series[0] - after + u * next;
    }
  };

  template <class Predicate>
  [[nodiscard]] const Panel& last_where(const Predicate& holds) const {
    return std::partition_point(panels_.begin() + 1, panels_.end(), holds)[-1];
  }

  std::vector<Panel> panels_;
  double first_mass_ = 0;  // before the first panel
  double total_ = 1;
  double full_radius_ = largest_radius;  // past which nothing is added
};

/// In one column, a row x adds sign(q - x) within(|q - x|) / 2 to the distribution function at q.
/// That is q - x times this weight, so the sum over the rows is a first moment.
struct MassKernel {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth;
  const RadialMass* mass;

  [[nodiscard]] double weight(double r2) const {
    const double r = std::max(std::sqrt(r2), 1e-100);
    return mass->within(r) / (2 * r);
  }

  template <class T, class Isa>
  [[nodiscard]] NADARAYA_INLINE Pack<T, Isa> weight(const Pack<T, Isa>& r2) const {
    T lanes[static_cast<std::size_t>(Pack<T, Isa>::lanes)];
    r2.store(lanes);
    for (T& lane : lanes) lane = static_cast<T>(weight(double{lane}));
    return Pack<T, Isa>::load(lanes);
  }
};

}  // namespace nadaraya::detail
