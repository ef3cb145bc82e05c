// A density's bandwidth is for the continuous variable behind a sample. Ties would draw it towards
// 0, where the estimate is a row of spikes. They have three causes:
//
//   rounding, which hides all detail below its step, so the bandwidth stays above that;
//   copies of rows, which count once;
//   a heap on one value, such as 0, which counts little more than the values beside it.
#pragma once

#include "nadaraya/stats/detail/sample/copies.hpp"

namespace nadaraya::detail {

/// A Gaussian of so many steps leaves a ripple of 0.2% from the rounding.
inline constexpr double least_bandwidth_in_steps = 0.6;

/// The distinct values of a column, in rising order.
template <class T>
class Levels {
 public:
  explicit Levels(const SortedValues<T>& column) {
    for (const auto& [value, weight] : column.pairs) {
      if (levels_.empty() || levels_.back().value != value) levels_.push_back({value});
      levels_.back().weight += weight;
      ++levels_.back().rows;
    }
  }

  /// Whether the ties come from copies and not from rounding. Rounding repeats about as many values
  /// as it puts exactly one step apart. On an uneven grid, such as the logs of counts, it makes the
  /// median value far more frequent than the rarest.
  [[nodiscard]] bool are_copied() const {
    const Index count = std::ssize(levels_);
    const Level* const all = levels_.data();
    const SortedValues<T> gaps(
        count - 1, [=](Index i) { return std::pair(all[i + 1].value - all[i].value, 1); });
    Index commonest = 0;
    for (Index low = 0, high = 0; high < gaps.size(); ++high) {
      while (gaps.value(low) < 0.99 * gaps.value(high)) ++low;
      commonest = std::max(commonest, high - low + 1);
    }
    const auto rows = vector_of(count, [=](Index i) { return static_cast<T>(all[i].rows); });
    const Index repeated =
        std::count_if(all, all + count, [](const Level& own) { return own.rows > 1; });
    return repeated > 2 * commonest + count / 20 &&
           nth_smallest(rows, count / 2) <= 5 * rows.minCoeff();
  }

  /// The step of the rounding: the 70% quantile, over the rows, of the distance to the next value.
  /// A row with no tie counts as 0. Rare values between two frequent ones are passed over, since
  /// only some rows may be rounded.
  [[nodiscard]] T step() const {
    const Index count = std::ssize(levels_);
    const Level* const all = levels_.data();
    const auto gap = [&](Index i, Index side) -> T {
      for (Index j = i + side; 0 <= j && j < count && std::abs(j - i) < 1000; j += side) {
        if (5 * all[j].rows >= all[i].rows) return std::abs(all[j].value - all[i].value);
      }
      return 0;
    };
    // A heap far from the other values has no such gap on both sides, and takes one of theirs.
    const auto least_nearby = [&](Index i) {
      T least = 0;
      for (Index j = std::max<Index>(i - 1, 1); j < std::min(i + 3, count); ++j) {
        const T own = all[j].value - all[j - 1].value;
        if (least == 0 || own < least) least = own;
      }
      return least;
    };
    const auto step_at = [&](Index i) {
      const T found = all[i].rows > 1 ? std::min(gap(i, -1), gap(i, 1)) : 0;
      return std::pair(all[i].rows > 1 && found == 0 ? least_nearby(i) : found, all[i].weight);
    };
    return SortedValues<T>(count, step_at).quantile(0.7);
  }

 private:
  struct Level {
    T value;
    T weight = 0;
    Index rows = 0;
  };

  std::vector<Level> levels_;
};

/// Takes copies and heaps out of a `sorted` sample. Returns the step of each column.
template <class T>
Eigen::VectorX<T> untie(Sample<T>& sample) {
  match_near_copies(sample);
  const std::vector<Span> runs = sample.equal_runs(/*with_y=*/false);
  const bool has_ties = std::ssize(runs) < sample.size() && runs.size() > 1;
  bool are_copied = false;
  Eigen::VectorX<T> steps(sample.width());
  for (Index c = 0; c < sample.width(); ++c) {
    const Levels<T> levels(sample.sorted_column(c));
    steps[c] = levels.step();
    are_copied = are_copied || (has_ties && levels.are_copied());
  }
  if (!has_ties) return steps;
  std::vector<Index> kept;
  for (auto run = runs.begin(); run != runs.end(); ++run) {
    const Index beside = std::max(run != runs.begin() ? run[-1].size() : 0,
                                  run + 1 != runs.end() ? run[1].size() : 0);
    const bool is_heap = run->size() > 3 * beside + 10;
    const Index count = are_copied ? 1 : is_heap ? 3 * beside : run->size();
    if (count < run->size() && sample.given_weights.size() > 0) {
      const T total = sum_over(*run, [&](Index i) { return sample.weight(i); });
      std::fill_n(&sample.given_weights[run->begin], count, total / static_cast<T>(run->size()));
    }
    for (Index i = 0; i < count; ++i) kept.push_back(run->begin + i);
  }
  sample.keep(kept);
  return vector_of(sample.width(), [&](Index c) {
    return std::max(are_copied ? 0 : steps[c], Levels<T>(sample.sorted_column(c)).step());
  });
}

/// Leaves out the rows beyond a gap of five times the range of the middle four fifths, such as fill
/// values. A likelihood would widen the kernel until it reached them.
template <class T>
void drop_far_rows(Sample<T>& sample) {
  for (Index c = 0; c < sample.width(); ++c) {
    const T* const x = sample.at.x.column(c);
    const SortedValues<T> values = sample.sorted_column(c);
    T low = values.quantile(0.1);
    T high = values.quantile(0.9);
    const T gap = 5 * (high - low);
    if (gap == 0) continue;
    for (const auto& entry : values.pairs) {
      if (entry.first > high && entry.first - high <= gap) high = entry.first;
    }
    for (auto entry = values.pairs.rbegin(); entry != values.pairs.rend(); ++entry) {
      if (entry->first < low && low - entry->first <= gap) low = entry->first;
    }
    sample.keep(rows_where(sample.size(), [&](Index i) { return low <= x[i] && x[i] <= high; }));
  }
}

}  // namespace nadaraya::detail
