// The slopes and the second derivatives of local polynomials at their queries.
#pragma once

#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

/// queries x (responses * columns^order), for an order of 1 or 2.
template <class T>
Matrix<T> derivatives_of(const Basis& basis, const LocalFits<T>& fits, int order) {
  const Index d = basis.width();
  const Index count = order == 1 ? d : d * d;
  std::vector<Index> terms(static_cast<std::size_t>(count));  // the function of each derivative
  for (Index a = 1; a < basis.size(); ++a) {
    if (basis[a].degree != order) continue;
    const Index first = basis[basis[a].parent].column;
    terms.begin()[first * d + basis[a].column] = a;
    if (order == 2) terms.begin()[basis[a].column * d + first] = a;
  }
  return matrix_of(fits.means.rows(), fits.means.cols() * count, [&](Index i, Index n) {
    const T own =
        fits.coefficients(i, n / count * (basis.size() - 1) + terms.begin()[n % count] - 1);
    if (order == 1) return own * basis.scale(n % d);
    return own * basis.scale(n / d % d) * basis.scale(n % d) * (n / d % d == n % d ? 2 : 1);
  });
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
  const auto spreads = vector_of(d, [&](Index c) { return sample.sorted_column(c).spread(); });
  const auto steps = matrix_of(queries.rows(), d, [&](Index i, Index c) {
    const T size = std::max<T>(spreads[c] > 0 ? spreads[c] : 1, std::abs(queries(i, c)) * 0x1p-24);
    return std::ldexp(T{1}, std::ilogb(size) - (order == 1 ? 19 : 13));
  });
  const Matrix<T> centres = kernel.mapped_rows(queries);
  for (Index n = 0; n < count << order; ++n) {
    const Index place = n >> order;
    Matrix<T> moved = queries;
    Eigen::VectorX<T> factors = Eigen::VectorX<T>::Ones(queries.rows());
    for (Index k = 0, rest = place; k < order; ++k, rest /= d) {
      const T sign = (n >> k) % 2 == 0 ? 1 : -1;
      for (Index i = 0; i < out.rows(); ++i) {
        moved(i, rest % d) += sign * steps(i, rest % d);
        factors[i] /= 2 * sign * steps(i, rest % d);
      }
    }
    const Matrix<T> mapped = kernel.mapped_rows(moved);
    for (Index i = 0; i < out.rows(); ++i) {
      for (Index a = 1; a < basis.size(); ++a) {
        const T term = basis.product(
            a, [&](Index c) { return (mapped(i, c) - centres(i, c)) * basis.scale(c); });
        for (Index r = 0; r < fits.means.cols(); ++r)
          out(i, r * count + place) +=
              factors[i] * term * fits.coefficients(i, r * (basis.size() - 1) + a - 1);
      }
    }
  }
  return out;
}

}  // namespace nadaraya::detail
