// Products and inverse roots of whole matrices, on the engine's products. With plain -O2, Eigen's
// own would use only the baseline instructions.
#pragma once

#include <optional>

#include "nadaraya/detail/formats/format.hpp"
#include "nadaraya/detail/numerics/tiled_cholesky.hpp"

namespace nadaraya::detail {

/// A factor of a product, where it lies.
template <class T>
struct Operand {
  const T* data;
  Index rows, columns;
  Index row_stride, column_stride = 1;

  Operand(const Matrix<T>& all) : Operand(all, {0, all.rows()}) {}
  Operand(const Matrix<T>& all, Span some)
      : data(all.data() + some.begin * all.cols()),
        rows(some.size()),
        columns(all.cols()),
        row_stride(all.cols()) {}

  [[nodiscard]] Operand transposed() const {
    Operand other = *this;
    std::swap(other.rows, other.columns);
    std::swap(other.row_stride, other.column_stride);
    return other;
  }
};

template <class T>
Operand<T> transposed(const Matrix<T>& all) {
  return Operand<T>(all).transposed();
}

/// a b
template <class T>
NADARAYA_ONCE Matrix<T> product(const Operand<T>& a, const Operand<T>& b) {
  constexpr Index most_depth = 128;
  Matrix<T> out = Matrix<T>::Zero(a.rows, round_up(b.columns, line<T>));
  Buffer memory;
  T* const room = memory.reserve<T>(Packed<T>::size_of_tall(most_depth, b.columns));
  for (Index first = 0; first < a.columns && out.size() > 0; first += most_depth) {
    const Index depth = std::min(most_depth, a.columns - first);
    const Packed<T> packed = Packed<T>::tall(room, depth);
    StoredRows rows = StoredRows::of(b.data + first * b.row_stride, b.row_stride);
    rows.column_stride = b.column_stride;
    pack<T, Format<T>>(rows, depth, b.columns, packed);
    multiply<T>({.out = {out.data(), out.cols(), a.rows, out.cols()},
                 .a = {a.data + first * a.column_stride, a.row_stride, a.column_stride},
                 .depth = depth,
                 .rescale = adding<T>},
                packed);
  }
  if (out.cols() == b.columns) return out;
  return matrix_of(a.rows, b.columns, out);
}

/// to += factor * from, on the rows from `first` on.
template <class T>
void add_rows(Matrix<T>& to, Index first, T factor, const Matrix<T>& from) {
  Eigen::ArrayX<T>::Map(to.data() + first * to.cols(), from.size()) +=
      factor * Eigen::ArrayX<T>::Map(from.data(), from.size());
}

template <class T>
Matrix<T> rows_in(const Matrix<T>& all, Span some) {
  return Matrix<T>::Map(all.data() + some.begin * all.cols(), some.size(), all.cols());
}

template <class T>
Matrix<T> rows_at(const Matrix<T>& all, const std::vector<Index>& listed) {
  return matrix_of(std::ssize(listed), all.cols(),
                   [&](Index i, Index c) { return all(listed.begin()[i], c); });
}

template <class T>
T squared_row(const Matrix<T>& all, Index row) {
  return sum_over(all.cols(), [&](Index c) { return squared(all(row, c)); });
}

/// The lower triangle V with V A V^T = I, so that A^-1 = V^T V.
template <class T>
struct InverseRoot {
  Matrix<T> root;
  T log_determinant = 0;  // of A

  /// Of A = matrix + diag(shift). Nothing, unless that is positive definite.
  NADARAYA_ONCE static std::optional<InverseRoot> of(const Matrix<T>& matrix,
                                                     const Eigen::VectorX<T>& shift) {
    const Index size = matrix.rows();
    if (size == 0) return InverseRoot();
    const auto columns_of = [&](Span own) {
      return matrix_of(own.end, own.size(),
                       [&](Index i, Index c) { return matrix(i, own.begin + c); });
    };
    const TiledCholesky<T> factor(columns_of, shift, {});
    if (!factor.is_positive_definite()) return {};
    InverseRoot found{Matrix<T>::Zero(size, size), factor.log_determinant()};
    for (Index j = 0; j < factor.tiles(); ++j) {
      const Panel<T> panel = factor.inverse_root(j);
      const Span own = factor.columns(j);
      for (Index i = own.begin; i < size; ++i)
        std::copy_n(panel.row(i), own.size(), &found.root(i, own.begin));
    }
    return found;
  }

  /// A^-1 b
  [[nodiscard]] Matrix<T> solve(const Operand<T>& b) const {
    return product<T>(transposed(root), product<T>(root, b));
  }
};

}  // namespace nadaraya::detail
