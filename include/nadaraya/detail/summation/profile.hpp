// A kernel of the distance as fast summation sees it, and what samples of its profile tell.
#pragma once

#include <optional>

#include "nadaraya/detail/adapters/kernel.hpp"
#include "nadaraya/detail/summation/problem.hpp"

namespace nadaraya::detail {

/// Below this, the rounding of an expansion in double would use up the tolerance.
inline constexpr double finest_tolerance = 1e-12;

/// The least and the largest coordinate of some points on each axis.
struct Corners {
  double low[most_axes] = {};
  double high[most_axes] = {};
};

/// A kernel of the distance without its type. It borrows the kernel.
template <class T>
struct RadialKernel {
  const void* kernel = nullptr;
  void (*apply)(const void* kernel, const Scores<T>&) = nullptr;  // from r^2 to the score
  bool gives_logs = false;
  const Bandwidth* bandwidth = nullptr;
};

template <class K>
concept HasRadialProfile = HasGeometry<K, SquaredDistance> && !is_signed_kernel<K> &&
                           (GivesLogWeight<K, double> || GivesWeight<K, double>);

/// Any other kernel gives one with no `apply`.
template <class K, class T = DoubleFor<K>>
RadialKernel<T> radial_kernel(const K& kernel) {
  RadialKernel<T> erased{&kernel, nullptr, gives_logs<K, T>, bandwidth_of(kernel)};
  if constexpr (HasRadialProfile<K>) erased.apply = apply_profile<T, K>;
  return erased;
}

template <class T>
struct Profile : RadialKernel<T> {
  using RadialKernel<T>::gives_logs;

  bool is_squared = false;  // the weight is the square of the kernel's
  Index axes = 0;
  T bandwidths[most_axes] = {1, 1, 1};

  // `survey` finds these.
  T log_peak = 0;             // the log weight at the distance 0
  bool is_separable = false;  // the weight is a product of one factor for each axis
  T units[most_axes] = {};    // where the weight has halved, or the keys' range if that is less

  /// From squared distances in bandwidths to the weights, or their logs if it `gives_logs`.
  void score(const Scores<T>& scores) const {
    this->apply(this->kernel, scores);
    if (!is_squared) return;
    transform(scores, [logs = gives_logs](const auto& s, Index, Index)
                          NADARAYA_INLINE_LAMBDA { return logs ? s + s : s * s; });
  }

  /// From squared distances to log weights, in whole lines. A weight of 0 gives `log_of_nothing`.
  void logs(T* numbers, Index count) const {
    const Scores<T> all{numbers, 0, 1, round_up(count, line<T>)};
    score(all);
    transform(all, [logs = gives_logs]<class P>(const P& s, Index, Index) NADARAYA_INLINE_LAMBDA {
      const P x = logs ? s : log(s);
      return select(is_minus_infinity(x) || x < log_of_nothing, P(log_of_nothing), x);
    });
  }

  /// Samples the profile 128 times in each octave of r^2, as far as the points lie apart. Returns
  /// whether boxes can sum it: it has to start positive and finite, and never rise. All numbers
  /// must lie where their squares, and their powers up to `degree`, cannot overflow.
  bool survey(const Corners& keys, const Corners& queries, Index degree = 0) {
    T ranges[most_axes] = {};
    T farthest = 0;
    for (Index c = 0; c < axes; ++c) {
      const T h = bandwidths[c];
      const T low = std::min(keys.low[c], queries.low[c]);
      const T high = std::max(keys.high[c], queries.high[c]);
      if (h < 1e-100 || h > 1e100 || std::max(-low, high) > 1e70 * h) return false;
      ranges[c] = high - low;
      farthest += ranges[c] / h * (ranges[c] / h);
    }
    constexpr Index steps = 128;
    const int last = std::ilogb(std::max<T>(farthest, 1e-200)) + 5;  // cells overhang their points
    const int first = std::min(last, 0) - 64;
    const Index count = (last - first) * steps;
    Array<T> squares(count);
    for (Index i = 1; i < count; ++i) {
      squares[i] =
          i <= steps ? std::ldexp(1 + static_cast<T>(i) / steps, first) : 2 * squares[i - steps];
    }
    Array<T> g = squares;
    logs(g.data(), count);
    log_peak = g[0];
    for (Index i = 0; i < count; ++i) {
      if (!is_finite(g[i]) || (i > 0 && g[i] > g[i - 1] + 1e-13 * (1 + std::abs(g[i - 1]))))
        return false;
    }
    Index half = 1;
    while (half < count - 1 && g[half] > log_peak - std::numbers::ln2) ++half;
    for (Index c = 0; c < axes; ++c) {
      const T range = keys.high[c] - keys.low[c];
      units[c] = bandwidths[c] * std::sqrt(squares[half]);
      if (range > 1e-6 * units[c]) units[c] = std::min(units[c], range);
      if (degree > 0 && ranges[c] > std::pow(1e200, 1 / static_cast<T>(degree)) * units[c])
        return false;
    }
    is_separable = axes == 1 || is_a_line(squares, g, half);
    return is_something(log_peak);
  }

 private:
  /// A log weight that is linear in r^2 is a sum over the axes. Plain weights may underflow.
  [[nodiscard]] bool is_a_line(const Array<T>& squares, const Array<T>& g, Index through) const {
    const T slope = (g[through] - log_peak) / squares[through];
    for (Index i = 0; i < g.count(); ++i) {
      const T wanted = log_peak + slope * squares[i];
      const bool has_underflowed = !gives_logs && std::max(wanted, g[i]) < -690;
      if (!has_underflowed && std::abs(g[i] - wanted) > 1e-14 * (1 + std::abs(wanted)))
        return false;
    }
    return true;
  }
};

/// Whether to sum in boxes, as far as the kernel and the sizes tell. Calls and estimators both ask
/// here, and then have the profile `survey` their points.
template <class T>
std::optional<Profile<T>> profile_to_sum(const RadialKernel<T>& kernel, double tolerance,
                                         Index queries, Index keys, Index columns) {
  // Sorting a point and planning for it costs as much as some tens of pairs.
  const bool is_worth_it = queries >= 32 && keys >= 512 && queries * keys >= 1 << 19;
  if (kernel.apply == nullptr || !is_worth_it || tolerance < finest_tolerance || columns < 1 ||
      columns > most_axes || varies_by_row(kernel.bandwidth))
    return {};
  Profile<T> profile{kernel};
  profile.axes = columns;
  for (Index c = 0; c < columns; ++c) profile.bandwidths[c] = unit_at(kernel.bandwidth, 0, c);
  return profile;
}

}  // namespace nadaraya::detail
