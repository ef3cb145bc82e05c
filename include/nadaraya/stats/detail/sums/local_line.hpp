// From the moments about a query to the weighted least-squares polynomial there.
#pragma once

#include "nadaraya/stats/detail/sums/moments.hpp"

namespace nadaraya::detail {

template <class T>
struct LocalFits {
  Matrix<T> means;               // queries x responses
  Matrix<T> coefficients;        // for each response, those of the functions after the first
  Matrix<T> lines;               // as `run_variances` takes them
  std::vector<char> are_remote;  // too far from the rows to be fitted; see `Basis::lengths`

  LocalFits(Index queries, const Basis& basis, Index responses)
      : means(queries, responses),
        coefficients(queries, responses * (basis.size() - 1)),
        lines(queries, 1 + basis.size()),
        are_remote(basis.lengths.empty() ? 0 : static_cast<std::size_t>(queries)) {}
};

/// One query's moments. They are too few for Eigen's expressions to pay.
template <class T>
struct Moments {
  T* data;
  Index rows;
  Index columns;

  T& operator()(Index a, Index b) const { return data[a * columns + b]; }
};

/// Solves U x = x in place, where U is the Cholesky factor of the first `count` functions after 1.
template <class T>
void substitute_back(const Moments<T>& m, T* x, Index count) {
  for (Index a = count - 1; a >= 0; --a) {
    for (Index b = a + 1; b < count; ++b) x[a] -= m(a + 1, b + 1) * x[b];
    x[a] /= m(a + 1, a + 1);
  }
}

/// sum_b beta_b^2 raw_b, where beta regresses function a on the earlier ones and raw are their raw
/// moments. The variance left of a has rounding in proportion. The lower triangle is scratch
/// memory.
template <class T>
T inherited_moment(const Moments<T>& m, Index a) {
  for (Index b = 1; b < a; ++b) m(a, b) = m(b, a);
  substitute_back(m, &m(a, 1), a - 1);
  T sum = 0;
  for (Index b = 1; b < a; ++b) sum += m(a, b) * m(b, 0) * m(a, b);
  return sum;
}

/// Centres the moments on their weighted mean, and replaces the covariance C of the functions by
/// its Cholesky factor U. The first column gets their raw moments, and `tilt` solves U^T t = the
/// mean f. A function that the earlier ones explain up to rounding is left out: its row and column
/// become those of the identity and its raw moment 0, so its coefficient is 0.
///
/// Returns whether the query is remote: the rows say nothing of the curve there. Either it differs
/// from them in a function that was left out, or they all lie far in the kernel's tail.
template <class T>
bool factor_covariance(const Moments<T>& m, const Basis& basis, T* tilt) {
  constexpr T least_share = 1e-11;  // of a raw moment, so that five digits are left
  constexpr T rounding = 1e-14;
  bool is_remote = false;
  for (Index a = 1; a < m.rows; ++a) {
    const T raw = m(a, a);
    for (Index b = a; b < m.columns; ++b) {
      for (Index above = 0; above < a; ++above) m(a, b) -= m(above, a) * m(above, b);
    }
    T unexplained = m(0, a);  // of the function at the query
    for (Index b = 1; b < a; ++b) unexplained -= tilt[b - 1] * m(b, a);
    const bool is_kept =
        is_finite(m(a, a)) && m(a, a) > least_share * raw + rounding * inherited_moment(m, a);
    if (!basis.lengths.empty()) {
      const T length =
          basis.product(a, [&](Index c) { return basis.lengths.begin()[c] * basis.scale(c); });
      const bool is_linear = basis[a].degree == 1;
      const auto farthest = static_cast<T>(15 + basis.width());
      is_remote = is_remote ||
                  (!is_kept && std::abs(unexplained) > (is_linear ? 0.1 : 1) * length) ||
                  (is_linear && basis.has_light_tails && raw > farthest * length * length);
    }
    if (is_kept) {
      const T root = std::sqrt(m(a, a));
      for (Index b = a; b < m.columns; ++b) m(a, b) /= root;
      m(a, 0) = raw;
      tilt[a - 1] = unexplained / m(a, a);
    } else {
      std::fill_n(&m(a, 0), m.columns, T{0});
      for (Index above = 0; above < a; ++above) m(above, a) = 0;
      m(a, a) = 1;
      tilt[a - 1] = 0;
    }
  }
  return is_remote;
}

/// No weight at all gives NaN.
template <class T>
void solve_line(const Basis& basis, Index query, T shift, T* moments, LocalFits<T>& fits) {
  const Index responses = fits.means.cols();
  const Moments<T> m{moments, basis.size(), basis.size() + responses};
  const Index d = basis.size() - 1;
  const T total = m(0, 0);
  T* const line = &fits.lines(query, 0);
  T* const means = fits.means.data() + query * responses;
  T* const coefficients = fits.coefficients.data() + query * responses * d;
  if (total == 0) {
    std::fill_n(line, 2 + d, T{0});
    std::fill_n(means, responses, not_a_number<T>());
    std::fill_n(coefficients, responses * d, not_a_number<T>());
    std::fill_n(moments, m.rows * m.columns, T{0});
    return;
  }
  for (Index a = 0; a < m.rows; ++a) {
    for (Index b = a; b < m.columns; ++b) m(a, b) /= total;
  }
  T* const tilt = line + 2;
  const bool is_remote = factor_covariance(m, basis, tilt);
  if (!fits.are_remote.empty()) fits.are_remote.begin()[query] = is_remote ? 1 : 0;
  const T* const mean_gap = moments + 1;
  const auto along_mean = [&](const T* x) { return std::inner_product(x, x + d, mean_gap, T{0}); };
  for (Index r = 0; r < responses; ++r) {
    T* const own = coefficients + r * d;
    for (Index a = 0; a < d; ++a) own[a] = m(a + 1, m.rows + r);
    substitute_back(m, own, d);
    means[r] = m(0, m.rows + r) - along_mean(own);
  }
  // The fit is sum_j w_j (1 - t . (f_j - mean f)) y_j / total, where C t is the mean f.
  substitute_back(m, tilt, d);
  line[0] = shift;
  line[1] = (1 + along_mean(tilt)) / total;
  for (Index a = 0; a < d; ++a) tilt[a] /= -total;
}

}  // namespace nadaraya::detail
