// Kernels on mapped rows. A call maps each row once, and holds the mapped copies while it runs.
#pragma once

#include "nadaraya/concepts/borrowed.hpp"
#include "nadaraya/kernels/distance.hpp"
#include "nadaraya/kernels/dot.hpp"

namespace nadaraya {
namespace detail {

template <class F, class G, class K>
struct MappedKernel {
  using Geometry = Mapped;
  F query_map;
  G key_map;
  K kernel;

  template <class T>
  [[nodiscard]] Matrix<T> map_queries(const Matrix<T>& rows) const {
    return query_map(rows).template cast<T>();
  }
  template <class T>
  [[nodiscard]] Matrix<T> map_keys(const Matrix<T>& rows) const {
    return key_map(rows).template cast<T>();
  }
  [[nodiscard]] const K& inner() const { return kernel; }
};

template <class F, class G, class K>
inline constexpr auto borrowing_member<MappedKernel<F, G, K>> = &MappedKernel<F, G, K>::kernel;

}  // namespace detail

/// w = kernel(f(q), g(k)). Each map takes a `Matrix` of rows, of the call's float or double, and
/// returns a matrix with as many rows, each a function of its own row alone. Calls throw if a map
/// changes the number of rows.
template <class F, class G, Kernel K>
detail::MappedKernel<F, G, K> mapped(F query_map, G key_map, K kernel) {
  return {std::move(query_map), std::move(key_map), std::move(kernel)};
}

/// w = kernel(f(q), f(k)): a deep kernel, if f is a network.
template <class F, Kernel K>
detail::MappedKernel<F, F, K> mapped(const F& map, K kernel) {
  return {map, map, std::move(kernel)};
}

/// w = exp(scale * cos(q, k)). A row of zeros has a cosine of 0 with all others.
struct CosineSimilarity {
  using Geometry = Mapped;
  double scale = 1;  ///< the inverse of the temperature

  template <class T>
  static Matrix<T> map_queries(const Matrix<T>& rows) {
    Matrix<T> unit(rows.rows(), rows.cols());
    for (Index i = 0; i < rows.rows(); ++i) unit.row(i) = inverse_length(rows, i) * rows.row(i);
    return unit;
  }
  template <class T>
  static Matrix<T> map_keys(const Matrix<T>& rows) {
    return map_queries(rows);
  }
  [[nodiscard]] ScaledDot inner() const { return {scale}; }

  template <class T>
  static Matrix<T> backward_queries(const Matrix<T>& gradient, const Matrix<T>& rows) {
    // With the unit row u = x / |x|, it is (g - (u . g) u) / |x|.
    Matrix<T> found = map_queries(rows);
    for (Index i = 0; i < rows.rows(); ++i) {
      const T along = found.row(i).dot(gradient.row(i));
      found.row(i) = inverse_length(rows, i) * (gradient.row(i) - along * found.row(i));
    }
    return found;
  }
  template <class T>
  static Matrix<T> backward_keys(const Matrix<T>& gradient, const Matrix<T>& rows) {
    return backward_queries(gradient, rows);
  }

 private:
  template <class T>
  static T inverse_length(const Matrix<T>& rows, Index row) {
    double squares = 0;
    for (Index c = 0; c < rows.cols(); ++c) squares += double{rows(row, c)} * rows(row, c);
    return static_cast<T>(squares == 0 ? 0 : 1 / std::sqrt(squares));
  }
};

/// w = exp(-2 sum_c sin^2(pi (q_c - k_c) / period) / bandwidth^2), with one period or one for each
/// column. It is a Gaussian on points wound around circles. Calls throw unless all are positive.
struct Periodic {
  using Geometry = Mapped;
  NumberList<double> period = 1.0;  ///< one for all columns, or one for each
  double bandwidth = 1;             ///< the smaller, the sharper each peak

  template <class T>
  [[nodiscard]] Matrix<T> map_queries(const Matrix<T>& rows) const {
    return Matrix<T>::NullaryExpr(rows.rows(), 2 * rows.cols(), [&](Index row, Index column) {
      const double length = detail::for_item(period, column / 2);
      const double angle =
          2 * std::numbers::pi * std::remainder(double{rows(row, column / 2)}, length) / length;
      return static_cast<T>(column % 2 == 0 ? std::cos(angle) : std::sin(angle));
    });
  }
  template <class T>
  [[nodiscard]] Matrix<T> map_keys(const Matrix<T>& rows) const {
    return map_queries(rows);
  }
  [[nodiscard]] Gaussian inner() const { return {bandwidth}; }

  template <class T>
  [[nodiscard]] Matrix<T> backward_queries(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    const Matrix<T> circle = map_queries(rows);
    return Matrix<T>::NullaryExpr(rows.rows(), rows.cols(), [&](Index row, Index c) {
      const T along = gradient(row, 2 * c + 1) * circle(row, 2 * c) -
                      gradient(row, 2 * c) * circle(row, 2 * c + 1);
      return static_cast<T>(2 * std::numbers::pi / detail::for_item(period, c) * along);
    });
  }
  template <class T>
  [[nodiscard]] Matrix<T> backward_keys(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    return backward_queries(gradient, rows);
  }

  void check(const Shape& shape) const {
    detail::require(shape.query_dim == shape.key_dim &&
                        (period.size() == 1 || period.size() == shape.query_dim),
                    shape.call, "Periodic needs one period, or one for each column, but has ",
                    period.size(), " for widths of ", shape.query_dim, " and ", shape.key_dim);
    for (Index i = 0; i < period.size(); ++i)
      detail::require_positive(shape.call, "a period", period[i]);
  }
};

template <>
inline constexpr auto detail::borrowing_member<Periodic> = &Periodic::period;

}  // namespace nadaraya
