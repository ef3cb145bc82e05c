// The matrix product for a kernel's map, which gets the rows of a whole batch at once.
#pragma once

#include "nadaraya/detail/products/packed.hpp"

namespace nadaraya::detail {

/// rows * weights. Unlike Eigen's product, it gives a row the same bits among any others.
template <class T, class W>
Matrix<T> map_product(const Matrix<T>& rows, const W& weights) {
  const Index columns = round_up(weights.cols(), line<T>);
  Matrix<T> padded = Matrix<T>::Zero(weights.rows(), columns);
  padded.leftCols(weights.cols()) = weights.template cast<T>();
  Matrix<T> out(rows.rows(), columns);
  multiply({.out = Rows<T>{out.data(), columns, out.rows(), columns},
            .a = {rows.data(), rows.cols()},
            .depth = rows.cols()},
           Packed<T>{padded.data(), columns});
  out.conservativeResize(Eigen::NoChange, weights.cols());
  return out;
}

}  // namespace nadaraya::detail
