// Sums and products of kernels: `Gaussian{10} * Periodic{1} + 0.1 * Laplacian{2}`. The parts are
// copied.
#pragma once

#include "nadaraya/concepts/kernel.hpp"

namespace nadaraya {
namespace detail {

/// A sum or a product of two kernels. If it is `in_logs`, `combine` takes and gives log weights.
template <bool IsSum, class Left, class Right>
struct Combined {
  using Geometry = Combination;
  static constexpr bool is_signed = is_signed_kernel<Left> || is_signed_kernel<Right>;
  static constexpr bool in_logs =
      !is_signed && (gives_logs<Left, double> || gives_logs<Right, double>);

  Left left;
  Right right;

  Combined(Left first, Right second) : left(std::move(first)), right(std::move(second)) {}

  template <class X>
  NADARAYA_INLINE static X combine(const X& a, const X& b) {
    if constexpr (IsSum && in_logs) {
      const X high = nadaraya::where(a < b, b, a);
      const X low = nadaraya::where(a < b, a, b);
      return nadaraya::where(low <= minus_infinity<double>(), high,
                             high + nadaraya::log(1 + nadaraya::exp(low - high)));
    } else if constexpr (IsSum || in_logs) {
      return a + b;
    } else {
      return a * b;
    }
  }

  /// The same operation on other parts.
  template <class A, class B>
  static Combined<IsSum, A, B> with(A a, B b) {
    return {std::move(a), std::move(b)};
  }
};

/// A factor, as a kernel whose weight is the same for all pairs.
template <bool InLogs>
struct Constant {
  using Geometry = NoMeasure;
  double value;
  double log_value = std::log(value);

  [[nodiscard]] double log_weight(const auto& /*nothing*/) const requires InLogs {
    return log_value;
  }
  [[nodiscard]] double weight(const auto& /*nothing*/) const { return value; }
  void check(const Shape& shape) const { require_positive(shape.call, "a kernel's factor", value); }
};

}  // namespace detail

/// w = w_a + w_b
template <Kernel A, Kernel B>
detail::Combined<true, A, B> operator+(A a, B b) {
  return {std::move(a), std::move(b)};
}

/// w = w_a w_b
template <Kernel A, Kernel B>
detail::Combined<false, A, B> operator*(A a, B b) {
  return {std::move(a), std::move(b)};
}

/// w = factor w_k. Calls throw unless the factor is positive and finite.
template <Kernel K>
auto operator*(double factor, K kernel) {
  return detail::Constant<detail::gives_logs<K, double>>{factor} * std::move(kernel);
}

/// The same, with the factor last.
template <Kernel K>
auto operator*(K kernel, double factor) {
  return factor * std::move(kernel);
}

}  // namespace nadaraya
