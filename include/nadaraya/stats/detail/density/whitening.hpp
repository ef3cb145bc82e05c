// A bandwidth matrix H = L L^T as a change of coordinates, z = L^-1 (x - centre), in which the
// kernel is round again.
#pragma once

#include <Eigen/Cholesky>

#include "nadaraya/stats/detail/sample/sample.hpp"

namespace nadaraya::detail {

template <class T>
class Whitening {
 public:
  /// One that changes nothing.
  Whitening() = default;

  /// The centre is the median, so that the rows keep their digits wherever they lie.
  Whitening(const char* call, const BandwidthMatrix& h, const Sample<T>& sample)
      : centre_(sample.width()) {
    require(h.size() == sample.width(), call, "the bandwidth matrix needs a row for each of the ",
            sample.width(), " columns, but has ", h.size());
    Eigen::MatrixX<T> all(h.size(), h.size());
    for (Index a = 0; a < h.size(); ++a) {
      for (Index b = 0; b <= a; ++b) {
        const T allowed = 1e-6 * std::sqrt(std::abs(h(a, a))) * std::sqrt(std::abs(h(b, b)));
        require(is_finite(h(a, b)) && is_finite(h(b, a)) && std::abs(h(a, b) - h(b, a)) <= allowed,
                call, "the bandwidth matrix must be finite and symmetric, but is not at (", a, ", ",
                b, ")");
        all(a, b) = all(b, a) = h(a, b);
      }
      centre_[a] = sample.sorted_column(a).quantile(0.5);
    }
    const auto factors = [&](Index size) {
      const Eigen::LLT<Eigen::MatrixX<T>> cholesky(
          Eigen::MatrixX<T>(all.topLeftCorner(size, size)));
      factor_ = matrix_of(size, size, cholesky.matrixLLT());
      const auto is_lost = [&](Index a) { return !(squared(factor_(a, a)) > 1e-13 * all(a, a)); };
      return cholesky.info() == Eigen::Success && rows_where(size, is_lost).empty();
    };
    if (factors(h.size())) return;
    Index column = 0;
    while (factors(column + 1)) ++column;
    fail_with(call, "the bandwidth matrix is not positive definite, as when column ", column,
              " is a linear function of those before it");
  }

  [[nodiscard]] bool is_set() const { return factor_.size() > 0; }

  /// log det L
  [[nodiscard]] T log_volume() const {
    return sum_over(factor_.rows(), [&](Index a) { return std::log(factor_(a, a)); });
  }

  /// From x to z.
  [[nodiscard]] PaddedColumns<T> forward(PaddedColumns<T> x) const {
    for (Index a = 0; a < factor_.rows(); ++a) {
      for (Index i = 0; i < x.rows(); ++i)
        x(i, a) = (x(i, a) - centre_[a] - row_times(a, a, x, i)) / factor_(a, a);
    }
    return x;
  }

  /// From z to x.
  [[nodiscard]] PaddedColumns<T> back(PaddedColumns<T> z) const {
    for (Index a = factor_.rows() - 1; a >= 0; --a) {
      for (Index i = 0; i < z.rows(); ++i) z(i, a) = row_times(a, a + 1, z, i) + centre_[a];
    }
    return z;
  }

  /// How far a column of x can change over a distance of one bandwidth.
  [[nodiscard]] T unit(const Bandwidth* bandwidth, Index column) const {
    if (!is_set()) return unit_at(bandwidth, 0, column);
    T length = 0;
    for (Index b = 0; b <= column; ++b)
      length = std::hypot(length, factor_(column, b) * unit_at(bandwidth, 0, b));
    return length;
  }

 private:
  /// sum_b L_ab z_ib over the first `count` columns.
  [[nodiscard]] T row_times(Index a, Index count, const PaddedColumns<T>& z, Index i) const {
    return sum_over(count, [&](Index b) { return factor_(a, b) * z(i, b); });
  }

  Matrix<T> factor_;  // L, in the lower triangle
  Eigen::VectorX<T> centre_;
};

}  // namespace nadaraya::detail
