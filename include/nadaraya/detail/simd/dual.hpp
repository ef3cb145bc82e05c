// Dual numbers on packs: a formula that runs on them gives its derivative as well.
#pragma once

#include "nadaraya/detail/simd/functions.hpp"

namespace nadaraya::detail {

template <class P>
struct Dual {
  static constexpr Index lanes = P::lanes;
  using Condition = typename P::Condition;

  P value;
  P slope;

  NADARAYA_INLINE Dual(const P& at, const P& rate) : value(at), slope(rate) {}
  template <std::convertible_to<P> Constant>
  NADARAYA_INLINE Dual(const Constant& x) : value(x), slope(0) {}

  NADARAYA_INLINE friend Dual operator+(const Dual& a, const Dual& b) {
    return {a.value + b.value, a.slope + b.slope};
  }
  NADARAYA_INLINE friend Dual operator-(const Dual& a, const Dual& b) {
    return {a.value - b.value, a.slope - b.slope};
  }
  NADARAYA_INLINE friend Dual operator*(const Dual& a, const Dual& b) {
    return {a.value * b.value, fma(a.slope, b.value, a.value * b.slope)};
  }
  NADARAYA_INLINE friend Dual operator/(const Dual& a, const Dual& b) {
    const P quotient = a.value / b.value;
    return {quotient, (a.slope - quotient * b.slope) / b.value};
  }
  NADARAYA_INLINE Dual operator-() const { return {-value, -slope}; }
  NADARAYA_INLINE Dual operator+() const { return *this; }
  NADARAYA_INLINE Dual& operator+=(const Dual& b) { return *this = *this + b; }
  NADARAYA_INLINE Dual& operator-=(const Dual& b) { return *this = *this - b; }
  NADARAYA_INLINE Dual& operator*=(const Dual& b) { return *this = *this * b; }
  NADARAYA_INLINE Dual& operator/=(const Dual& b) { return *this = *this / b; }

  NADARAYA_INLINE friend Condition operator<(const Dual& a, const Dual& b) {
    return a.value < b.value;
  }
  NADARAYA_INLINE friend Condition operator>(const Dual& a, const Dual& b) {
    return a.value > b.value;
  }
  NADARAYA_INLINE friend Condition operator<=(const Dual& a, const Dual& b) {
    return a.value <= b.value;
  }
  NADARAYA_INLINE friend Condition operator>=(const Dual& a, const Dual& b) {
    return a.value >= b.value;
  }
  NADARAYA_INLINE friend Condition operator==(const Dual& a, const Dual& b) {
    return a.value == b.value;
  }
  NADARAYA_INLINE friend Condition operator!=(const Dual& a, const Dual& b) {
    return a.value != b.value;
  }

  NADARAYA_INLINE friend Dual select(const Condition& condition, const Dual& yes, const Dual& no) {
    return {select(condition, yes.value, no.value), select(condition, yes.slope, no.slope)};
  }
};

/// a * b, where an a of 0 stays 0 even if b is not finite.
template <class P>
NADARAYA_INLINE P times_unless_zero(const P& a, const P& b) {
  return select(a == 0, P(0), a * b);
}

// At the kinks of abs and sqrt the slope is 0, so a query that equals a key has a finite gradient.
template <class P>
NADARAYA_INLINE Dual<P> abs(const Dual<P>& x) {
  return {abs(x.value), select(x.value == 0, P(0), select(x.value < 0, -x.slope, x.slope))};
}

template <class P>
NADARAYA_INLINE Dual<P> sqrt(const Dual<P>& x) {
  const P root = sqrt(x.value);
  return {root, select(root == 0, P(0), x.slope / (root + root))};
}

template <class P>
NADARAYA_INLINE Dual<P> floor(const Dual<P>& x) {
  return floor(x.value);
}

template <class P>
NADARAYA_INLINE Dual<P> exp(const Dual<P>& x) {
  const P power = exp(x.value);
  return {power, times_unless_zero(power, x.slope)};
}

template <class P>
NADARAYA_INLINE Dual<P> log(const Dual<P>& x) {
  return {log(x.value), select(x.slope == 0, P(0), x.slope / x.value)};
}

template <class P>
NADARAYA_INLINE Dual<P> tanh(const Dual<P>& x) {
  const P t = tanh(x.value);
  return {t, (1 - t * t) * x.slope};
}

template <class P>
NADARAYA_INLINE Dual<P> sin(const Dual<P>& x) {
  return {sin(x.value), cos(x.value) * x.slope};
}

template <class P>
NADARAYA_INLINE Dual<P> cos(const Dual<P>& x) {
  return {cos(x.value), -sin(x.value) * x.slope};
}

}  // namespace nadaraya::detail
