// Vectors, matrices and sums from a formula for one element. They stand in for Eigen's expressions,
// each distinct one of which takes 30 to 100 ms to compile.
#pragma once

#include <cmath>

#include "nadaraya/core/types.hpp"

namespace nadaraya::detail {

template <class Term>
Eigen::VectorX<DoubleFor<Term>> vector_of(Index size, const Term& term) {
  Eigen::VectorX<DoubleFor<Term>> out(size);
  for (Index i = 0; i < size; ++i) out[i] = term(i);
  return out;
}

template <class Term>
Matrix<DoubleFor<Term>> matrix_of(Index rows, Index columns, const Term& term) {
  Matrix<DoubleFor<Term>> out(rows, columns);
  for (Index i = 0; i < rows; ++i) {
    for (Index c = 0; c < columns; ++c) out(i, c) = term(i, c);
  }
  return out;
}

template <class Term>
double sum_over(Span all, const Term& term) {
  double sum = 0;
  for (Index i = all.begin; i < all.end; ++i) sum += term(i);
  return sum;
}

template <class Term>
double sum_over(Index count, const Term& term) {
  return sum_over({0, count}, term);
}

/// The largest term, or 0 if none is positive.
template <class Term>
double max_over(Index count, const Term& term) {
  double largest = 0;
  for (Index i = 0; i < count; ++i) largest = std::max<double>(largest, term(i));
  return largest;
}

constexpr double squared(double x) { return x * x; }

/// The root of the sum of the squared terms, also where those squares would be out of range.
template <class Term>
double norm_over(Index count, const Term& term) {
  const double unit = max_over(count, [&](Index i) { return std::abs(term(i)); });
  if (unit == 0 || !is_finite(unit)) return unit;
  return unit * std::sqrt(sum_over(count, [&](Index i) { return squared(term(i) / unit); }));
}

/// The standard deviation of the terms, with their count in the denominator.
template <class Term>
double deviation_over(Index count, const Term& term) {
  const auto n = static_cast<double>(count);
  const double mean = sum_over(count, term) / n;
  return norm_over(count, [&](Index i) { return term(i) - mean; }) / std::sqrt(n);
}

}  // namespace nadaraya::detail
