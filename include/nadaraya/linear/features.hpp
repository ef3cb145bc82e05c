// Kernels with a feature map, w = phi(q) . phi(k), whose sums fold into a state of fixed size.
#pragma once

#include "nadaraya/detail/backward/arrays.hpp"
#include "nadaraya/detail/simd/dual.hpp"
#include "nadaraya/kernels/dot.hpp"
#include "nadaraya/linear/detail/log_products.hpp"

namespace nadaraya {
namespace detail {

template <bool IsSigned>
struct FeatureProduct {
  using Geometry = Dot;
  static constexpr bool has_identity_profile = true;
  static constexpr bool is_signed = IsSigned;

  [[nodiscard]] static auto weight(const auto& product) { return product; }
};

template <class F>
struct ElementFunction {
  F function;

  template <class X>
  NADARAYA_INLINE_CALLS auto of_element(const X& x) const
      noexcept(std::is_nothrow_invocable_v<const F&, const X&>) {
    return function(x);
  }
};

struct LogEluPlusOne {
  [[nodiscard]] static auto of_element(const auto& x) noexcept {
    return nadaraya::where(x > 0, nadaraya::log(x + 1), x);
  }
};

}  // namespace detail

/// w = phi(q) . phi(k). A feature map phi is a function from a `Matrix` of rows to a matrix with as
/// many, or a struct with a generic `of_element(x)`. It may have `is_signed`, and for gradients
/// `backward(gradient, rows)`. If its `logs()` returns a map to the logs of the features, the
/// weights keep their digits where the features underflow or overflow.
///
/// A call and its `backward` take time linear in the tokens. They run on the tiles instead, with
/// the same result, if there is a modifier, `Dropout`, `KeyTotals`, causal `QueryPositions` that
/// jump, or a mask other than `Causal`, the lengths and `Segments`. A sum, a product or a multiple
/// of such kernels always runs on the tiles.
template <class Map>
struct Features {
  using Geometry = Mapped;
  static constexpr bool is_signed = detail::is_signed_kernel<Map>;

  Map feature_map;  ///< phi

  /// Keeps a copy of the map.
  explicit Features(Map map) : feature_map(std::move(map)) {}

  template <class T>
  [[nodiscard]] Matrix<T> map_queries(const Matrix<T>& rows) const {
    if constexpr (detail::Elementwise<Map>) {
      return rows.unaryExpr([&](T x) { return static_cast<T>(feature_map.of_element(x)); });
    } else {
      return feature_map(rows).template cast<T>();
    }
  }
  template <class T>
  [[nodiscard]] Matrix<T> map_keys(const Matrix<T>& rows) const {
    return map_queries(rows);
  }
  static detail::FeatureProduct<is_signed> inner() { return {}; }

  /// From the gradient of the queries' features to that of the queries.
  template <class T>
  requires detail::Elementwise<Map> || requires(const Map& map, const Matrix<T>& rows) {
    map.backward(rows, rows);
  }
  [[nodiscard]] Matrix<T> backward_queries(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    if constexpr (detail::Elementwise<Map>) {
      using Number = detail::Dual<detail::Pack<T, detail::Baseline>>;
      return rows.binaryExpr(gradient, [&](T x, T g) {
        return T{Number(feature_map.of_element(Number(x, g))).slope.value[0]};
      });
    } else {
      return feature_map.backward(gradient, rows);
    }
  }
  template <class T>
  [[nodiscard]] auto backward_keys(const Matrix<T>& gradient, const Matrix<T>& rows) const
      -> decltype(backward_queries(gradient, rows)) {
    return backward_queries(gradient, rows);
  }

  void check(const Shape& shape) const {
    detail::require_same_width(shape);
    detail::check_option(feature_map, shape);
  }

 private:
  template <class Other>
  static Features<Other> with(Other map) {
    return Features<Other>(std::move(map));
  }
  friend auto log_features(const Features& self) { return with(self.feature_map.logs()); }
  friend auto in_logs(const Features& self) {
    return detail::FeaturesInLogs<decltype(log_features(self))>{log_features(self)};
  }
};

/// The feature map that applies f, which is generic in its argument, to each element.
template <class F>
detail::ElementFunction<F> elementwise(F f) {
  return {std::move(f)};
}

/// x + 1 for x > 0, else exp(x)
struct EluPlusOne {
  [[nodiscard]] static auto of_element(const auto& x) noexcept {
    return nadaraya::where(x > 0, x + 1, detail::exp_of_negative(x));
  }
  /// The map to the logs of these features.
  static detail::LogEluPlusOne logs() { return {}; }
};

/// max(x, 0)
struct ReluFeatures {
  [[nodiscard]] static auto of_element(const auto& x) noexcept {
    return nadaraya::where(x <= 0, 0, x);
  }
};

/// x itself, so w = q . k
struct IdentityFeatures {
  static constexpr bool is_signed = true;

  [[nodiscard]] static auto of_element(const auto& x) noexcept { return x; }
};

/// w = 1 + s + s^2 / 2 with s = scale * q . k, the start of the series of softmax attention. It has
/// (width + 1) (width + 2) / 2 features. The default scale is 1 / sqrt(width), and calls throw
/// unless a given one is positive.
struct TaylorFeatures {
  std::optional<double> scale = {};  ///< of the dot product; 1 / sqrt(width) if left out

  /// With x = sqrt(scale) row: 1, then x, and then each x_a x_b for b >= a, where the squares are
  /// divided by sqrt(2).
  template <class T>
  Matrix<T> operator()(const Matrix<T>& rows) const {
    const Index d = rows.cols();
    const T factor = root<T>(d);
    Matrix<T> out(rows.rows(), (d + 1) * (d + 2) / 2);
    for (Index row = 0; row < rows.rows(); ++row) {
      T* const phi = &out(row, 0);
      T* const x = phi + 1;
      phi[0] = 1;
      detail::set_scaled(x, factor, rows.data() + row * d, d);
      for (Index a = 0, next = 1 + d; a < d; next += d - a++) {
        detail::set_scaled(phi + next, x[a], x + a, d - a);
        phi[next] /= std::numbers::sqrt2_v<T>;
      }
    }
    return out;
  }

  template <class T>
  [[nodiscard]] Matrix<T> backward(Matrix<T> gradient, const Matrix<T>& rows) const {
    const Index d = rows.cols();
    const Matrix<T> x = root<T>(d) * rows;
    Matrix<T> back = gradient.middleCols(1, d);
    for (Index a = 0, next = 1 + d; a < d; next += d - a++) {
      gradient.col(next) /= std::numbers::sqrt2_v<T>;
      back.rightCols(d - a) += x.col(a).asDiagonal() * gradient.middleCols(next, d - a);
      back.col(a) +=
          gradient.middleCols(next, d - a).cwiseProduct(x.rightCols(d - a)).rowwise().sum();
    }
    return root<T>(d) * back;
  }

  void check(const Shape& shape) const {
    detail::require_positive(shape.call, "the scale", scale.value_or(1));
  }

 private:
  template <class T>
  [[nodiscard]] T root(Index width) const {
    return static_cast<T>(std::sqrt(detail::scale_or_default(scale, width)));
  }
};

}  // namespace nadaraya
