// Spots that hold more tied rows than a query has neighbours. A query that reaches one has to sum
// all of them, which takes quadratic time unless they are merged into one key.
#pragma once

#include "nadaraya/stats/detail/sums/variables.hpp"

namespace nadaraya::detail {

template <class T>
class Crowds {
 public:
  Crowds(const Locations<T>& at, Index neighbors) {
    const Sample<T> sorted = Sample<T>({at.x, at.size()}, {}).sorted();
    for (const Span run : sorted.equal_runs(/*with_y=*/false)) {
      if (run.size() <= std::max<Index>(neighbors, 32)) continue;
      std::vector<Index>& rows = crowds_.emplace_back();
      for (Index i = run.begin; i < run.end; ++i) rows.push_back(sorted.at.origin(i));
    }
  }

  [[nodiscard]] bool empty() const { return crowds_.empty(); }

  /// Merges each crowd into its first row, whose y becomes sum_i s_i^power y_i, where s_i is a
  /// row's share of the crowd's weight. A power of 1 gives the mean of y. If y holds variances, a
  /// power of 2 gives the variance of that mean.
  [[nodiscard]] Sample<T> merged(const Variables<T>& v, int power) const {
    Sample<T> sample(v.keys, v.y);
    auto& weights = sample.given_weights =
        vector_of(v.keys.size(), [&](Index i) { return v.weight(i); });
    for (const std::vector<Index>& rows : crowds_) {
      T total = 0;
      for (const Index i : rows) total += weights[i];
      for (Index r = 0; r < sample.y.cols(); ++r) {
        T sum = 0;
        for (const Index i : rows)
          sum += weights[i] > 0 ? std::pow(weights[i] / total, power) * sample.y(i, r) : 0;
        sample.y(rows[0], r) = sum;
      }
      for (const Index i : rows) weights[i] = -1;
      weights[rows[0]] = total;
    }
    return sample.pick(rows_where(sample.size(), [&](Index i) { return weights[i] >= 0; }));
  }

  /// In a leave-one-out pass, the neighbours of a row in a crowd are the rest of that crowd.
  /// `take(row, sums)` gets their sum of w, and then for each response that of w^power y.
  void sum_others(const Variables<T>& v, int power, Callback<Index, const T*> take) const {
    for (const std::vector<Index>& rows : crowds_) {
      const Index count = std::ssize(rows);
      Matrix<T> all(count, 1 + v.responses());
      for (Index c = 0; c < all.cols(); ++c) {
        const auto sums = sums_of_others<T>({{count, 0}, count}, 0, [&](Index n) {
          const Index i = rows.begin()[n];
          return c == 0 ? v.weight(i) : std::pow(v.weight(i), power) * v.y(i, c - 1);
        });
        for (Index n = 0; n < count; ++n) all(n, c) = sums[n];
      }
      for (Index n = 0; const Index i : rows) take(i, &all(n++, 0));
    }
  }

 private:
  std::vector<std::vector<Index>> crowds_;
};

}  // namespace nadaraya::detail
