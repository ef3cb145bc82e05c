// The coordinates of a local polynomial. They have to agree with the kernel on which rows are near:
// if 0 and 360 get the same weights, they must get the same fit.
//
// So the gaps of a `Periodic` column wrap, and a kernel that maps its rows has its polynomial in
// the mapped rows.
#pragma once

#include <cstring>

#include "nadaraya/kernels/mapped.hpp"
#include "nadaraya/stats/detail/sample/column_scale.hpp"
#include "nadaraya/stats/detail/sums/local_line.hpp"

namespace nadaraya::detail {

/// Calls `visit` with each part of a sum or a product that looks at the rows.
template <class K, class Visit>
void for_each_part(K& kernel, const Visit& visit) {
  if constexpr (HasGeometry<K, Combination>) {
    for_each_part(kernel.left, visit);
    for_each_part(kernel.right, visit);
  } else if constexpr (!HasGeometry<K, NoMeasure>) {
    visit(kernel);
  }
}

/// For each column, or 0. Beside a part that is not periodic, rows a period apart are different
/// places, and a line follows their trend. A column then wraps only if it holds angles: it spans
/// one period at most, and the other parts are too wide to see it.
template <class K, class T>
std::vector<double> periods_of(const K& kernel, const PaddedColumns<T>& x) {
  std::vector<double> periods;
  for (Index c = 0; c < x.cols(); ++c) {
    double period = 0;
    std::optional<double> narrowest;  // of the other parts
    for_each_part(kernel, [&]<class Part>(const Part& part) {
      if constexpr (std::derived_from<Part, Periodic>) {
        period = std::max(period, for_item(part.period, c));
      } else {
        const double own = HasBandwidth<Part> ? unit_at(bandwidth_of(part), 0, c) : 0;
        narrowest = std::min(own, narrowest.value_or(own));
      }
    });
    const T range = x.all().col(c).maxCoeff() - x.all().col(c).minCoeff();
    periods.push_back(!narrowest || (range <= period && *narrowest >= 10 * period) ? period : 0);
  }
  return periods;
}

/// The mapped rows of all parts, side by side. There are no columns if a part sees the rows
/// themselves, or treats queries and keys differently.
template <class K, class T>
Matrix<T> mapped_rows(const K& kernel, const Matrix<T>& rows) {
  Matrix<T> all(rows.rows(), 0);
  bool are_mapped = true;
  for_each_part(kernel, [&]<class Part>(const Part& part) {
    if constexpr (HasGeometry<Part, Mapped> && !HasFeatureMap<Part>) {
      Matrix<T> own = part.map_queries(rows);
      const Matrix<T> as_keys = part.map_keys(rows);
      are_mapped = are_mapped && own.rows() == rows.rows() && as_keys.size() == own.size() &&
                   std::memcmp(own.data(), as_keys.data(),
                               sizeof(T) * static_cast<std::size_t>(own.size())) == 0;
      if (!are_mapped) return;
      if (Matrix<T> again = mapped_rows(part.inner(), own); again.cols() > 0)
        own = std::move(again);
      all.conservativeResize(Eigen::NoChange, all.cols() + own.cols());
      all.rightCols(own.cols()) = own;
    } else {
      are_mapped = false;
    }
  });
  return are_mapped ? all : Matrix<T>(rows.rows(), 0);
}

/// The first or second derivatives in x of polynomials in the mapped rows, laid out as those of
/// local_line.hpp. A map has no derivative of its own, so these are central differences.
template <class K, class T>
Matrix<T> mapped_derivatives(const K& kernel, const Sample<T>& sample, const Matrix<T>& queries,
                             const Basis& basis, const LocalFits<T>& fits, int order) {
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
  const Matrix<T> centres = mapped_rows(kernel, queries);
  for (Index n = 0; n < count << order; ++n) {
    const Index place = n >> order;
    Matrix<T> moved = queries;
    Eigen::VectorX<T> factors = Eigen::VectorX<T>::Ones(queries.rows());
    for (Index k = 0, rest = place; k < order; ++k, rest /= d) {
      const T sign = (n >> k) % 2 == 0 ? 1 : -1;
      moved.col(rest % d) += sign * steps.col(rest % d);
      factors.array() /= 2 * sign * steps.col(rest % d).array();
    }
    const Matrix<T> gaps = mapped_rows(kernel, moved) - centres;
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
