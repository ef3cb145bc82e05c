// Spots that hold more tied rows than a query has neighbours. A query that reaches one has to sum
// all of them, which takes quadratic time unless they are merged into one key.
#pragma once

#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

template <class T>
class Crowds {
 public:
  Crowds(const Locations<T>& at, Index neighbors) {
    Sample<T> sorted;
    sorted.at = {at.x, at.size()};
    sorted.y = {at.size(), 0};
    sorted.sort_by_value();
    for (const Span run : sorted.equal_runs(/*with_y=*/false)) {
      if (run.size() <= std::max<Index>(neighbors, 32)) continue;
      std::vector<Index>& rows = crowds_.emplace_back();
      for (Index i = run.begin; i < run.end; ++i) rows.push_back(sorted.at.origin(i));
    }
  }

  [[nodiscard]] bool empty() const { return crowds_.empty(); }

  /// The first row of each crowd stands for it. With the shares s of its rows in its weight, it
  /// gets sum s^power y: the mean for a power of 1, and for 2 the variance of that mean.
  [[nodiscard]] Sample<T> merged(Sample<T> sample, int power) const {
    Eigen::VectorX<T> weights = sample.weights();
    Columns<T> y = sample.y.all();
    for (const std::vector<Index>& rows : crowds_) {
      T total = 0;
      for (const Index i : rows) total += weights[i];
      Eigen::RowVectorX<T> sum = Eigen::RowVectorX<T>::Zero(y.cols());
      for (const Index i : rows) {
        if (weights[i] > 0) sum += std::pow(weights[i] / total, power) * y.row(i);
        weights[i] = -1;
      }
      y.row(rows[0]) = sum;
      weights[rows[0]] = total;
    }
    sample.y = PaddedColumns<T>(y);
    sample.given_weights = weights;
    sample.keep(rows_where(sample.size(), [&](Index i) { return weights[i] >= 0; }));
    return sample;
  }

  /// A row of a crowd that leaves itself out sees just the rest of it. `take(row, sums)` gets their
  /// sum of w, and then for each response that of w^power y. No difference is taken, since one row
  /// may outweigh the others.
  template <class Take>
  void sum_others(const Eigen::VectorX<T>& weights, const PaddedColumns<T>& y, int power,
                  const Take& take) const {
    for (const std::vector<Index>& rows : crowds_) {
      const Index count = std::ssize(rows);
      Matrix<T> terms(count, 1 + y.cols());
      for (Index n = 0; const Index i : rows)
        terms.row(n++) << weights[i], std::pow(weights[i], power) * y.all().row(i);
      const Matrix<T> others = sums_of_others<T>({PaddedColumns<T>(terms), count}, terms, 0);
      for (Index n = 0; const Index i : rows) take(i, &others(n++, 0));
    }
  }

 private:
  std::vector<std::vector<Index>> crowds_;
};

}  // namespace nadaraya::detail
