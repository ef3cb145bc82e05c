// Rows that are copies of each other, as after a join or a resampling, are one observation. Left
// as several, each would predict the other exactly, and the noise would seem to be 0.
//
// Whole numbers and yes-or-no answers also repeat by chance, and those rows are independent. Chance
// shows in near misses: it makes as many rows that differ by one step of y, or by one step of x.
#pragma once

#include "nadaraya/stats/detail/sample.hpp"

namespace nadaraya::detail {

/// The least positive difference of two values, or 0.
template <class T>
T least_step(Eigen::VectorX<T> values) {
  std::sort(values.begin(), values.end());
  T least = 0;
  for (Index i = 1; i < values.size(); ++i) {
    const T gap = values[i] - values[i - 1];
    if (gap > 0 && (least == 0 || gap < least)) least = gap;
  }
  return least;
}

/// Whether chance explains few of the repeats, in a sample that is sorted by value. A handful
/// changes no estimate, and does not count.
template <class T>
bool has_copies(const Sample<T>& sample, const std::vector<Span>& repeats) {
  const std::vector<Span> spots = sample.equal_runs(/*with_y=*/false);
  const T* const y = sample.y.column(0);
  const auto differs = [&](Span spot) { return y[spot.begin] != y[spot.end - 1]; };
  const bool replicates_differ =
      50 * std::count_if(spots.begin(), spots.end(), differs) >= std::ssize(spots);
  const T step = least_step<T>(sample.y.all().col(0));
  const auto holds = [&](Span spot, T value) {
    return std::binary_search(y + spot.begin, y + spot.end, value);
  };
  Index by_chance = 0;
  Index copied = 0;
  for (auto spot = spots.begin(); const Span run : repeats) {
    while (!spot->contains(run.begin)) ++spot;
    if (run.size() == 1) continue;
    const T own = y[run.begin];
    const bool is_near_in_y = (run.begin > spot->begin && own - y[run.begin - 1] < 1.5 * step) ||
                              (run.end < spot->end && y[run.end] - own < 1.5 * step);
    const bool is_near_in_x = (spot != spots.begin() && holds(spot[-1], own)) ||
                              (spot + 1 != spots.end() && holds(spot[1], own));
    ++(is_near_in_y || (replicates_differ && is_near_in_x) ? by_chance : copied);
  }
  return copied > std::max<Index>(by_chance, 2) && 20 * copied >= std::ssize(repeats);
}

/// Each set of copies as one row with their total weight. Nothing, if the sample has none.
template <class T>
std::optional<Sample<T>> without_copies(Sample<T> sample) {
  sample.sort_by_value();
  const std::vector<Span> repeats = sample.equal_runs(/*with_y=*/true);
  if (std::ssize(repeats) == sample.size() || !has_copies(sample, repeats)) return {};
  const Eigen::VectorX<T> weights = sample.weights();
  Eigen::VectorX<T> totals(std::ssize(repeats));
  std::vector<Index> firsts;
  for (const Span run : repeats) {
    totals[std::ssize(firsts)] = weights.segment(run.begin, run.size()).sum();
    firsts.push_back(run.begin);
  }
  sample.keep(firsts);
  sample.given_weights = totals / totals.maxCoeff();
  return sample;
}

}  // namespace nadaraya::detail
