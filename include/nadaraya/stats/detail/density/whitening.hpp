// A bandwidth matrix H = L L^T as a change of coordinates, z = L^-1 (x - centre), in which the
// kernel is round again.
#pragma once

#include <Eigen/Cholesky>

#include "nadaraya/stats/detail/sample/column_scale.hpp"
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
      centre_[a] = column_scale<T>(sample.at.x.all().col(a), 0, sample.weights()).median;
    }
    const auto factors = [&](Index size) {
      const Eigen::LLT<Eigen::MatrixX<T>> cholesky(all.topLeftCorner(size, size));
      factor_ = cholesky.matrixL();
      return cholesky.info() == Eigen::Success &&
             (factor_.diagonal().array().square() > 1e-13 * all.diagonal().head(size).array())
                 .all();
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
    T sum = 0;
    for (Index a = 0; a < factor_.rows(); ++a) sum += std::log(factor_(a, a));
    return sum;
  }

  [[nodiscard]] Columns<T> forward(Columns<T> rows) const {
    for (Index a = 0; a < factor_.rows(); ++a) {
      rows.col(a).array() -= centre_[a];
      for (Index b = 0; b < a; ++b) rows.col(a) -= factor_(a, b) * rows.col(b);
      rows.col(a) /= factor_(a, a);
    }
    return rows;
  }

  [[nodiscard]] Columns<T> back(Columns<T> rows) const {
    for (Index a = factor_.rows() - 1; a >= 0; --a) {
      rows.col(a) *= factor_(a, a);
      for (Index b = 0; b < a; ++b) rows.col(a) += factor_(a, b) * rows.col(b);
      rows.col(a).array() += centre_[a];
    }
    return rows;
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
  Matrix<T> factor_;
  Eigen::VectorX<T> centre_;
};

}  // namespace nadaraya::detail
