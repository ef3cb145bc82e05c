// From the moments about a query to the weighted least-squares line there.
#pragma once

#include "nadaraya/stats/detail/moments.hpp"

namespace nadaraya::detail {

template <class T>
struct LocalFits {
  Matrix<T> means;   // queries x responses
  Matrix<T> slopes;  // queries x (responses * columns)
  Matrix<T> lines;   // as `run_variances` takes them
};

/// Solves U x = x in place, where U is the Cholesky factor of the first x.size() columns.
template <class T, class X>
void substitute_back(const Eigen::Map<Matrix<T>>& m, X&& x) {
  for (Index a = x.size() - 1; a >= 0; --a) {
    for (Index b = a + 1; b < x.size(); ++b) x[a] -= m(a + 1, b + 1) * x[b];
    x[a] /= m(a + 1, a + 1);
  }
}

/// The raw moments of the earlier columns, as far as they go into explaining column a. What is left
/// of it carries their rounding. It works in the unused lower triangle.
template <class T>
T inherited_moment(Eigen::Map<Matrix<T>>& m, Index a) {
  auto coefficients = m.row(a).segment(1, a - 1);
  for (Index b = 1; b < a; ++b) m(a, b) = m(b, a);
  substitute_back(m, coefficients);
  T sum = 0;
  for (Index b = 1; b < a; ++b) sum += m(a, b) * m(b, 0) * m(a, b);
  return sum;
}

/// Centres the moments on their weighted mean, and replaces the covariance C of x by its Cholesky
/// factor. A column that adds next to nothing to those before it becomes a unit vector, which gives
/// it a slope of 0 and no part in the other slopes.
template <class T>
void factor_covariance(Eigen::Map<Matrix<T>>& m) {
  constexpr T least_share = 1e-11;  // of a raw moment, so that five digits are left
  constexpr T rounding = 1e-14;
  for (Index a = 1; a < m.rows(); ++a) {
    const T raw = m(a, a);
    for (Index b = a; b < m.cols(); ++b) {
      for (Index above = 0; above < a; ++above) m(a, b) -= m(above, a) * m(above, b);
    }
    if (is_finite(m(a, a)) && m(a, a) > least_share * raw + rounding * inherited_moment(m, a)) {
      m.row(a).tail(m.cols() - a) /= std::sqrt(m(a, a));
      m(a, 0) = raw;
    } else {
      m.row(a).setZero();
      m.col(a).setZero();
      m(a, a) = 1;
    }
  }
}

/// No weight at all gives NaN.
template <class T>
void solve_line(const Variables<T>& v, Index query, T shift, T* moments, LocalFits<T>& fits) {
  Eigen::Map<Matrix<T>> m(moments, v.basis(), v.basis() + v.responses);
  const Index d = v.degree_columns;
  const T total = m(0, 0);
  auto line = fits.lines.row(query);
  line.setZero();
  if (total == 0) {
    fits.means.row(query).setConstant(not_a_number<T>());
    fits.slopes.row(query).setConstant(not_a_number<T>());
    return;
  }
  m /= total;
  fits.means.row(query) = m.row(0).tail(v.responses);
  line[0] = shift;
  line[1] = 1 / total;
  if (d == 0) return;

  factor_covariance(m);
  const auto mean_gap = m.row(0).segment(1, d);
  for (Index r = 0; r < v.responses; ++r) {
    auto slope = fits.slopes.row(query).segment(r * d, d);
    slope = m.col(v.basis() + r).tail(d).transpose();
    substitute_back(m, slope);
    fits.means(query, r) -= slope.dot(mean_gap);
  }
  // The fit is sum_j w_j (1 - t . (gap_j - mean gap)) y_j / total, where C t is the mean gap.
  auto tilt = line.tail(d);
  for (Index a = 0; a < d; ++a)
    tilt[a] = (mean_gap[a] - tilt.head(a).dot(m.col(a + 1).segment(1, a))) / m(a + 1, a + 1);
  substitute_back(m, tilt);
  line[1] = (1 + tilt.dot(mean_gap)) / total;
  tilt /= -total;
}

template <class T>
LocalFits<T> fit_lines(const Schedule<T>& schedule, const Variables<T>& v) {
  const Index rows = schedule.params.shape.queries;
  LocalFits<T> fits{Matrix<T>(rows, v.responses), Matrix<T>(rows, v.responses * v.degree_columns),
                    Matrix<T>(rows, 1 + v.basis())};
  run_moments(schedule, v, [&](Index query, T shift, T* moments) {
    solve_line(v, query, shift, moments, fits);
  });
  return fits;
}

}  // namespace nadaraya::detail
