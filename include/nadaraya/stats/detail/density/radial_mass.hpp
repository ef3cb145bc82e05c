// The integral of a radial kernel, and the share of it that lies within a radius, as a table of
// polynomials. A density gets its divisor, its distribution function and its draws from this, for a
// user's own kernel too.
#pragma once

#include "nadaraya/detail/numerics/roots.hpp"
#include "nadaraya/stats/detail/sums/any_kernel.hpp"

namespace nadaraya::detail {

/// The log of the product of the bandwidths.
inline double log_unit_volume(const Bandwidth* bandwidth, Index width) {
  double sum = 0;
  for (Index c = 0; c < width; ++c) sum += std::log(unit_at(bandwidth, 0, c));
  return sum;
}

/// Of the unit sphere, by area(d + 2) = area(d) 2 pi / d. `std::lgamma` would write to a global.
inline double log_sphere_area(Index width) {
  double log_area = std::log(width % 2 == 1 ? 2 : 2 * std::numbers::pi);
  for (Index d = 2 - width % 2; d < width; d += 2)
    log_area += std::log(2 * std::numbers::pi / static_cast<double>(d));
  return log_area;
}

/// Radii are in bandwidths.
template <class T>
class RadialMass {
 public:
  static constexpr double largest_radius = 0x1p116;

  /// An octave of the radius is halved until a polynomial fits, which also finds kinks and jumps.
  /// Throws unless the integral over `width` dimensions is positive and finite.
  RadialMass(const char* call, const AnyKernel<T>& kernel, Index width) {
    const auto log_shell = [&](double r) {
      return static_cast<double>(width - 1) * std::log(r) + kernel.log_weight(r * r);
    };
    constexpr double least = 1 / largest_radius;
    // The masses are kept relative to the largest, so that they stay in range at any width.
    double top = std::numeric_limits<double>::lowest();
    for (int step = 4 * std::ilogb(least); step <= 4 * std::ilogb(largest_radius); ++step)
      top = std::max(top, log_shell(std::exp2(step / 4.0)) + step / 4.0 * std::numbers::ln2);
    const auto density = [&](double r) { return std::exp(log_shell(r) - top); };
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
    require(is_finite(mass) && mass > 0 && ratio < 1 - 1e-6, call,
            "the kernel has no positive, finite integral in ", width, " dimensions");
    total_ = mass + last_octaves[1] * ratio / (1 - ratio);
    log_volume_ = log_sphere_area(width) + top + std::log(total_);
    const auto full = std::partition_point(panels_.begin(), panels_.end(),
                                           [&](const Panel& p) { return p.before < total_; });
    if (full != panels_.end()) full_radius_ = full->begin;
  }

  /// The log of the integral of w(|u|^2) over all u.
  [[nodiscard]] double log_volume() const { return log_volume_; }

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
    return root_between(excess, panel.begin, end, 1e-12 * end);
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
      static const auto cosines = [] {
        std::array<double, 2 * degree> all{};
        for (std::size_t j = 0; j < all.size(); ++j)
          all[j] = std::cos(std::numbers::pi * static_cast<double>(j) / degree);
        return all;
      }();
      std::array<double, degree + 3> c{};
      for (std::size_t j = 0; j <= degree; ++j) {
        const double term =
            density(begin + half * (1 + cosines[j])) * half * (j % degree == 0 ? 1 : 2) / degree;
        for (std::size_t k = 0; k <= degree && term != 0; ++k)
          c[k] += term * cosines[j * k % cosines.size()];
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
  double log_volume_ = 0;
  double full_radius_ = largest_radius;  // past which nothing is added
};

/// In one column, a row x adds sign(q - x) within(|q - x|) / 2 to the distribution function at q.
/// That is q - x times this weight, so the sum over the rows is a first moment.
template <class Mass>
struct MassKernel {
  using Geometry = SquaredDistance;
  Bandwidth bandwidth;
  const Mass* mass;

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
