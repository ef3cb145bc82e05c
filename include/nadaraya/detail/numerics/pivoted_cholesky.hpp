// The start of a Cholesky factor, from a matrix's diagonal and the few columns that it asks for.
#pragma once

#include <vector>

#include "nadaraya/detail/numerics/loops.hpp"

namespace nadaraya::detail {

template <class T>
struct PivotedCholesky {
  static constexpr double least_share = 1e-10;  // of the largest diagonal element, for a pivot

  Eigen::MatrixX<T> factor;
  std::vector<Index> pivots;
  Eigen::VectorX<T> rest;  // of the diagonal
};

/// Takes the largest pivot.
struct LargestPivot {
  template <class T>
  Index operator()(const Eigen::VectorX<T>& /*rest*/, Index largest) const {
    return largest;
  }
};

/// `choose(rest, largest)` returns the next pivot, or -1 to stop.
template <class T, class Column, class Choose = LargestPivot>
PivotedCholesky<T> pivoted_cholesky(const Eigen::VectorX<T>& diagonal, const Column& column_of,
                                    Index most_rank, const Choose& choose = {}) {
  Eigen::MatrixX<T> factor(diagonal.size(), std::min(most_rank, diagonal.size()));
  std::vector<Index> pivots;
  Eigen::VectorX<T> rest = diagonal;
  const double least = std::max(0.0, PivotedCholesky<T>::least_share * diagonal.maxCoeff());
  for (Index rank = 0, pivot = 0; rank < factor.cols() && rest.maxCoeff(&pivot) > least; ++rank) {
    pivot = choose(rest, pivot);
    if (pivot < 0) break;
    const auto row = vector_of(rank, [&](Index k) { return factor(pivot, k); });
    Eigen::VectorX<T> column = column_of(pivot);
    column.noalias() -= factor.leftCols(rank) * row;
    column /= std::sqrt(rest[pivot]);
    for (Index i = 0; i < rest.size(); ++i) rest[i] -= squared(factor(i, rank) = column[i]);
    pivots.push_back(pivot);
  }
  factor.conservativeResize(Eigen::NoChange, std::ssize(pivots));
  return {std::move(factor), std::move(pivots), std::move(rest)};
}

}  // namespace nadaraya::detail
