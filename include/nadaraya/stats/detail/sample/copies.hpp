// Rows that are copies of each other, as after a join or a resampling, are one observation. Left
// as several, each would predict the other exactly, and the noise would seem to be 0.
//
// Whole numbers and yes-or-no answers also repeat by chance, and those rows are independent. Chance
// shows in near misses: it makes as many rows that differ by one step of y, or by one step of x.
#pragma once

#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

/// Copies that were saved with fewer digits differ by far less than neighbouring rows do. If a
/// `sorted` sample has many such, this makes them equal.
template <class T>
void match_near_copies(Sample<T>& sample) {
  const Index n = sample.size();
  if (n < 6) return;
  // Element i of these compares row i with the next.
  std::vector<char> are_near(static_cast<std::size_t>(n - 1), 1);
  std::vector<char> differ(are_near.size());
  for (const T* const x : sample.columns(/*with_y=*/true)) {
    const auto gaps = vector_of(n - 1, [=](Index i) { return std::abs(x[i + 1] - x[i]); });
    const T limit = 0.003 * nth_smallest(gaps, (n - 1) * 4 / 5);
    for (Index i = 0; i < n - 1; ++i) {
      if (gaps[i] > limit) are_near.begin()[i] = 0;
      if (gaps[i] > 0) differ.begin()[i] = 1;
    }
  }
  std::vector<Index> originals;
  Index changed = 0;
  for (Index first = 0, last = 0; first < n; first = ++last) {
    while (last < n - 1 && are_near.begin()[last] != 0) ++last;
    const bool is_cluster = last - first > 4;  // too many near rows to be copies
    for (Index i = first; i <= last; ++i) originals.push_back(is_cluster ? i : first);
    if (!is_cluster) changed += std::count(differ.begin() + first, differ.begin() + last, 1);
  }
  if (8 * changed < n) return;
  sample.at.x = sample.at.x.pick(originals);
  sample.y = sample.y.pick(originals);
  sample = sample.sorted();
}

/// Whether chance explains few of the repeats, in a `sorted` sample. A handful
/// changes no estimate, and does not count.
template <class T>
bool has_copies(const Sample<T>& sample, const std::vector<Span>& repeats) {
  const std::vector<Span> spots = sample.equal_runs(/*with_y=*/false);
  const T* const y = sample.y.column(0);
  const auto differs = [&](Span spot) { return y[spot.begin] != y[spot.end - 1]; };
  const bool replicates_differ =
      50 * std::count_if(spots.begin(), spots.end(), differs) >= std::ssize(spots);
  const T step = SortedValues<T>(y, sample.weights()).gap_quantile(1e-30);  // the least gap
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

/// A `sorted` sample, with each set of copies as one row that has their total
/// weight. Nothing, if it has no copies.
template <class T>
std::optional<Sample<T>> without_copies(Sample<T> sample) {
  match_near_copies(sample);
  const std::vector<Span> repeats = sample.equal_runs(/*with_y=*/true);
  if (std::ssize(repeats) == sample.size() || !has_copies(sample, repeats)) return {};
  sample = sample.merged(repeats);
  sample.given_weights /= sample.given_weights.maxCoeff();
  return sample;
}

}  // namespace nadaraya::detail
