// Seeded normal numbers that are the same with every standard library.
#pragma once

#include <cmath>
#include <numbers>

#include "nadaraya/core/scramble.hpp"
#include "nadaraya/detail/numerics/loops.hpp"

namespace nadaraya::detail {

/// SplitMix64, and the transform of Box and Muller.
template <class T>
class NormalSource {
 public:
  explicit NormalSource(std::uint64_t seed) : state_(seed) {}

  Matrix<T> matrix(Index rows, Index columns) {
    return matrix_of(rows, columns, [&](Index, Index) {
      const double radius = std::sqrt(-2 * std::log(uniform()));
      return radius * std::cos(2 * std::numbers::pi * uniform());
    });
  }

  /// Rows that are each standard normal, and orthogonal within each block of `columns` rows.
  Matrix<T> orthogonal_rows(Index rows, Index columns) {
    Matrix<T> out = matrix(rows, columns);
    for (Index i = 0; i < rows; ++i) {
      for (Index j = i - i % columns; j < i; ++j)
        out.row(i) -= out.row(i).dot(out.row(j)) * out.row(j);
      out.row(i).normalize();
    }
    return matrix(rows, columns).rowwise().norm().asDiagonal() * out;
  }

  /// Above 0, and up to 1.
  double uniform() {
    return static_cast<double>((scrambled(state_ += golden_step) >> 11U) + 1) * 0x1p-53;
  }

 private:
  std::uint64_t state_;
};

}  // namespace nadaraya::detail
