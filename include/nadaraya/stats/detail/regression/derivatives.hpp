// The slopes and the second derivatives of local polynomials at their queries.
#pragma once

#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

/// queries x (responses * columns)
template <class T>
Matrix<T> first_derivatives(const Basis& basis, const LocalFits<T>& fits) {
  const Index d = basis.width();
  return Matrix<T>::NullaryExpr(fits.means.rows(), fits.means.cols() * d, [&](Index i, Index n) {
    return fits.coefficients(i, n / d * (basis.size() - 1) + n % d) * basis.scale(n % d);
  });
}

/// queries x (responses * columns * columns), for a degree of 2.
template <class T>
Matrix<T> second_derivatives(const Basis& basis, const LocalFits<T>& fits) {
  const Index d = basis.width();
  Matrix<T> out = Matrix<T>::Zero(fits.means.rows(), fits.means.cols() * d * d);
  for (Index r = 0; r < fits.means.cols(); ++r) {
    for (Index a = 1 + d; a < basis.size(); ++a) {
      const Index first = basis[basis[a].parent].column;
      const Index second = basis[a].column;
      // A square gets both.
      for (const Index place : {first * d + second, second * d + first}) {
        out.col(r * d * d + place) += fits.coefficients.col(r * (basis.size() - 1) + a - 1) *
                                      basis.scale(first) * basis.scale(second);
      }
    }
  }
  return out;
}

/// The first or second derivatives in x of polynomials in the mapped rows, laid out as those above.
/// A map has no derivative of its own, so these are central differences.
template <class T>
Matrix<T> mapped_derivatives(const AnyKernel<T>& kernel, const Sample<T>& sample,
                             const Matrix<T>& queries, const Basis& basis, const LocalFits<T>& fits,
                             int order) {
  const Index d = queries.cols();
  const Index count = order == 1 ? d : d * d;
  Matrix<T> out = Matrix<T>::Zero(queries.rows(), fits.means.cols() * count);
  if (queries.rows() == 0) return out;
  Matrix<T> steps(queries.rows(), d);
  for (Index c = 0; c < d; ++c) {
    const T spread = column_scale<T>(sample.at.x.all(), c, sample.weights()).spread;
    steps.col(c) = queries.col(c).unaryExpr([&](T q) {
      const T size = std::max<T>(spread > 0 ? spread : 1, std::abs(q) * 0x1p-24);
      return std::ldexp(T{1}, std::ilogb(size) - (order == 1 ? 19 : 13));
    });
  }
  const Matrix<T> centres = kernel.mapped_rows(queries);
  for (Index n = 0; n < count << order; ++n) {
    const Index place = n >> order;
    Matrix<T> moved = queries;
    Eigen::VectorX<T> factors = Eigen::VectorX<T>::Ones(queries.rows());
    for (Index k = 0, rest = place; k < order; ++k, rest /= d) {
      const T sign = (n >> k) % 2 == 0 ? 1 : -1;
      moved.col(rest % d) += sign * steps.col(rest % d);
      factors.array() /= 2 * sign * steps.col(rest % d).array();
    }
    const Matrix<T> gaps = kernel.mapped_rows(moved) - centres;
    for (Index i = 0; i < out.rows(); ++i) {
      for (Index a = 1; a < basis.size(); ++a) {
        const T term = basis.product(a, [&](Index c) { return gaps(i, c) * basis.scale(c); });
        for (Index r = 0; r < fits.means.cols(); ++r)
          out(i, r * count + place) +=
              factors[i] * term * fits.coefficients(i, r * (basis.size() - 1) + a - 1);
      }
    }
  }
  return out;
}

}  // namespace nadaraya::detail
