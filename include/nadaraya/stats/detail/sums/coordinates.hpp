// The coordinates of a local polynomial. They have to agree with the kernel on which rows are near:
// if 0 and 360 get the same weights, they must get the same fit.
//
// So the gaps of a `Periodic` column wrap, and a kernel that maps its rows has its polynomial in
// the mapped rows.
#pragma once

#include <cstring>

#include "nadaraya/kernels/mapped.hpp"
#include "nadaraya/stats/detail/sample/sample.hpp"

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

/// The period at which the gaps of each column wrap, or 0. If the kernel also has a part that is
/// not periodic, rows a period apart are different places, and a line should follow their trend. A
/// column then wraps only if it spans one period at most, and the other parts are ten periods wide
/// or more.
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
    const T range = x.extremes(c).second - x.extremes(c).first;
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
      all = matrix_of(all.rows(), all.cols() + own.cols(), [&](Index i, Index c) {
        return c < all.cols() ? all(i, c) : own(i, c - all.cols());
      });
    } else {
      are_mapped = false;
    }
  });
  return are_mapped ? all : Matrix<T>(rows.rows(), 0);
}

}  // namespace nadaraya::detail
