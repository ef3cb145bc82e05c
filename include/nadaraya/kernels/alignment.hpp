// The alignment scores of Luong and of Bahdanau. They copy their weights, and let queries and keys
// differ in width. Calls throw if the weights do not fit those widths.
#pragma once

#include "nadaraya/detail/products/map_product.hpp"
#include "nadaraya/kernels/dot.hpp"

namespace nadaraya {
namespace detail {

inline void check_weights(const Shape& shape, const char* name, const Matrix<double>& weights,
                          Index rows, Index columns) {
  require(weights.rows() == rows && weights.cols() == columns, shape.call, name, " must be ", rows,
          " x ", columns, ", but are ", weights.rows(), " x ", weights.cols());
}

struct TanhOfSum {
  using Geometry = Additive;
  static constexpr bool has_identity_profile = true;
  Eigen::VectorXd v;

  [[nodiscard]] auto term(const auto& q, const auto& k, Index column) const {
    return v[column] * nadaraya::tanh(q + k);
  }
  [[nodiscard]] static auto log_weight(const auto& sum) { return sum; }
};

}  // namespace detail

/// w = exp(q . k)
struct LuongDot {
  using Geometry = Dot;
  static constexpr bool has_identity_profile = true;

  [[nodiscard]] static auto log_weight(const auto& product) { return product; }
};

/// w = exp(q W k^T), where W is query width x key width.
class LuongGeneral {
 public:
  using Geometry = Mapped;

  /// Copies W.
  template <detail::Dense W>
  explicit LuongGeneral(const W& weights) : weights_(weights.template cast<double>()) {}

  template <class T>
  [[nodiscard]] Matrix<T> map_queries(const Matrix<T>& rows) const {
    return detail::map_product(rows, weights_);
  }
  template <class T>
  static Matrix<T> map_keys(const Matrix<T>& rows) {
    return rows;
  }
  static LuongDot inner() { return {}; }

  template <class T>
  [[nodiscard]] Matrix<T> backward_queries(const Matrix<T>& gradient,
                                           const Matrix<T>& /*rows*/) const {
    return detail::map_product(gradient, weights_.transpose());
  }
  template <class T>
  static Matrix<T> backward_keys(const Matrix<T>& gradient, const Matrix<T>& /*rows*/) {
    return gradient;
  }

  void check(const Shape& shape) const {
    detail::check_weights(shape, "the weights", weights_, shape.query_dim, shape.key_dim);
  }

 private:
  Matrix<double> weights_;
};

/// w = exp(v . tanh(W_q q + W_k k)), where each W has a row for each element of v.
class Bahdanau {
 public:
  using Geometry = Mapped;

  /// Copies the two matrices.
  template <detail::Dense Wq, detail::Dense Wk>
  Bahdanau(const Wq& query_weights, const Wk& key_weights, const NumberList<double>& v)
      : query_weights_(query_weights.template cast<double>()),
        key_weights_(key_weights.template cast<double>()),
        sum_{Eigen::VectorXd::NullaryExpr(v.size(), [&](Index i) { return v[i]; })} {}

  template <class T>
  [[nodiscard]] Matrix<T> map_queries(const Matrix<T>& rows) const {
    return detail::map_product(rows, query_weights_.leftCols(rows.cols()).transpose());
  }
  template <class T>
  [[nodiscard]] Matrix<T> map_keys(const Matrix<T>& rows) const {
    return detail::map_product(rows, key_weights_.rightCols(rows.cols()).transpose());
  }
  [[nodiscard]] const detail::TanhOfSum& inner() const { return sum_; }

  template <class T>
  [[nodiscard]] Matrix<T> backward_queries(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    return detail::map_product(gradient, query_weights_.leftCols(rows.cols()));
  }
  template <class T>
  [[nodiscard]] Matrix<T> backward_keys(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    return detail::map_product(gradient, key_weights_.rightCols(rows.cols()));
  }

  void check(const Shape& shape) const { check_widths(shape, shape.query_dim, shape.key_dim); }

 protected:
  /// Throws unless the matrices fit `v` and have these numbers of columns.
  void check_widths(const Shape& shape, Index query_width, Index key_width) const {
    detail::check_weights(shape, "the weights for the queries", query_weights_, sum_.v.size(),
                          query_width);
    detail::check_weights(shape, "the weights for the keys", key_weights_, sum_.v.size(),
                          key_width);
  }

 private:
  Matrix<double> query_weights_;
  Matrix<double> key_weights_;
  detail::TanhOfSum sum_;
};

/// w = exp(v . tanh(W [q; k])): Bahdanau's score, with its two matrices side by side.
struct LuongConcat : Bahdanau {
  /// Copies W.
  template <detail::Dense W>
  LuongConcat(const W& weights, const NumberList<double>& v) : Bahdanau(weights, weights, v) {}

  void check(const Shape& shape) const {
    check_widths(shape, shape.query_dim + shape.key_dim, shape.query_dim + shape.key_dim);
  }
};

}  // namespace nadaraya
