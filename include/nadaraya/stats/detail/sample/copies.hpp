// Rows that are copies of each other, as after a join or a resampling, are one observation. Left
// as several, each would predict the other exactly, and the noise would seem to be 0.
//
// Whole numbers and yes-or-no answers also repeat by chance, and those rows are independent. Chance
// shows in near misses: it makes as many rows that differ by one step of y, or by one step of x.
#pragma once

#include "nadaraya/stats/detail/sample/sample.hpp"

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

/// Copies that were saved with fewer digits differ by far less than neighbouring rows do. If a
/// sample that is sorted by value has many such, this makes them equal.
template <class T>
void match_near_copies(Sample<T>& sample) {
  const Index n = sample.size();
  if (n < 6) return;
  Columns<T> rows(n, sample.width() + sample.y.cols());
  rows.leftCols(sample.width()) = sample.at.x.all();
  rows.rightCols(sample.y.cols()) = sample.y.all();
  Eigen::ArrayX<T> are_near = Eigen::ArrayX<T>::Ones(n - 1);
  Eigen::ArrayX<T> differ = Eigen::ArrayX<T>::Zero(n - 1);
  for (Index c = 0; c < rows.cols(); ++c) {
    const Eigen::ArrayX<T> gaps = (rows.col(c).tail(n - 1) - rows.col(c).head(n - 1)).cwiseAbs();
    Eigen::ArrayX<T> sorted = gaps;
    const auto large = sorted.begin() + (n - 1) * 4 / 5;
    std::nth_element(sorted.begin(), large, sorted.end());
    are_near *= (gaps <= 0.003 * *large).template cast<T>();
    differ = differ.max((gaps > 0).template cast<T>());
  }
  // A long run of near rows is a tight cluster.
  for (Index first = 0, end = 0; first < n - 1; first = ++end) {
    while (end < n - 1 && are_near[end] > 0) ++end;
    if (end - first > 4) are_near.segment(first, end - first).setZero();
  }
  if (8 * (are_near * differ).sum() < static_cast<T>(n)) return;
  for (Index i = 1; i < n; ++i) {
    if (are_near[i - 1] > 0) rows.row(i) = rows.row(i - 1);
  }
  sample.at.x = PaddedColumns<T>(rows.leftCols(sample.width()));
  sample.y = PaddedColumns<T>(rows.rightCols(sample.y.cols()));
  sample.sort_by_value();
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
  match_near_copies(sample);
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
