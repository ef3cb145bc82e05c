// Minimises an error over the base-2 logs of the bandwidths. The error can have several valleys, as
// where a trend and a season overlap, and level ground between them. So all scales of the sample
// are tried before the best is refined.
#pragma once

#include "nadaraya/detail/numerics/simplex.hpp"
#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

/// Each column's first guess at a bandwidth, and the octaves about it in which the error can
/// change.
template <class T>
struct Octaves {
  Eigen::VectorX<T> guess;
  Eigen::VectorX<T> lowest;
  Eigen::VectorX<T> highest;
  Eigen::VectorX<T> least;  // no bandwidth is narrower

  /// The guess is Scott's rule, on a standard deviation of at most twice the robust spread. A
  /// constant column gets 1.
  Octaves(const Sample<T>& sample, Eigen::VectorX<T> narrowest)
      : guess(Eigen::VectorX<T>::Ones(sample.width())),
        lowest(Eigen::VectorX<T>::Zero(sample.width())),
        highest(lowest),
        least(std::move(narrowest)) {
    const auto n = static_cast<T>(sample.size());
    const T scott = std::pow(n, -1 / static_cast<T>(sample.width() + 4));
    for (Index c = 0; c < sample.width(); ++c) {
      const SortedValues<T> column = sample.sorted_column(c);
      const T spread = column.spread();
      if (spread == 0) continue;
      const auto z = [&, median = column.quantile(0.5)](Index i) {
        return std::clamp((column.value(i) - median) / spread, -1e100, 1e100);
      };
      const T deviation = deviation_over(column.size(), z) * std::sqrt(n / (n - 1));
      guess[c] = std::exp2(octave_of(scott * spread * std::min<T>(deviation, 2)));
      const T range = column.pairs.back().first - column.value(0);
      lowest[c] =
          octave_of(std::max(least[c], column.gap_quantile(0.1) / 16)) - std::log2(guess[c]);
      highest[c] = octave_of(2 * range) - std::log2(guess[c]);
    }
  }

  /// The bandwidths at these octaves from the guess. They stay positive and finite.
  [[nodiscard]] Eigen::VectorX<T> bandwidths(const Eigen::VectorX<T>& at) const {
    return vector_of(at.size(), [&](Index c) {
      const T octave = std::log2(guess[c]) + std::clamp(at[c], lowest[c] - 30, highest[c] + 30);
      return std::max(least[c], std::exp2(std::clamp(octave, -limit, limit)));
    });
  }

 private:
  static constexpr T limit = 1000;

  static T octave_of(T length) {
    return std::log2(std::clamp(length, std::exp2(-limit), std::exp2(limit)));
  }
};

/// Calls `visit` an octave apart, from `high` down to `low` or just below, but at most 65 times.
template <class Visit>
void descend_octaves(double high, double low, const Visit& visit) {
  const double stride = std::max(1.0, (high - low) / 64);
  for (int step = 0; high - step * stride > low - stride; ++step) visit(high - step * stride);
}

/// Returns whether the search converged. `error_at` keeps `best` at its least value so far.
template <class Function, class T>
bool search_octaves(const Function& error_at, const Vertex<T>& best, const Octaves<T>& octaves) {
  const Index width = octaves.guess.size();
  const auto all_at = [&](double octave) { error_at(Eigen::VectorX<T>::Constant(width, octave)); };
  const auto refine = [&] {
    return search_simplex(error_at, Vertex<T>(best), 0.25, 2e-3, 200 * width);
  };
  for (int step = 8; step >= -16; --step) all_at(step / 2.0);
  descend_octaves(std::ceil(octaves.highest.maxCoeff()), 5, all_at);
  descend_octaves(-9, octaves.lowest.minCoeff(), all_at);
  const bool converged = refine();
  if (width == 1) return converged;

  // One column may need a far finer scale than the others.
  const double refined = best.value;
  for (Index c = 0; c < width; ++c) {
    Eigen::VectorX<T> at = best.at;
    descend_octaves(std::ceil(octaves.highest[c]), octaves.lowest[c], [&](double octave) {
      at[c] = octave;
      error_at(at);
    });
  }
  return best.value < refined ? refine() : converged;
}

/// Whether some column's best lies beyond an end of its octaves, or that end does as well.
template <class Function, class T>
bool is_at_edge(const Function& error_at, const Vertex<T>& best, const Octaves<T>& octaves) {
  for (Index c = 0; c < best.at.size(); ++c) {
    if (best.at[c] <= octaves.lowest[c] || best.at[c] >= octaves.highest[c]) return true;
    Eigen::VectorX<T> at = best.at;
    for (const T edge : {octaves.lowest[c], octaves.highest[c]}) {
      at[c] = edge;
      if (error_at(at) <= best.value + 1e-9 * std::abs(best.value)) return true;
    }
  }
  return false;
}

}  // namespace nadaraya::detail
