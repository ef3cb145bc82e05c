// The elementary functions of a pack, good to a few units in the last place.
#pragma once

#include <array>
#include <numbers>

#include "nadaraya/detail/simd/pack.hpp"

namespace nadaraya::detail {

/// The first argument for float, the second for double.
template <class T, class Value>
constexpr Value by_precision(Value single, Value twice) {
  return std::same_as<T, float> ? single : twice;
}

/// c[0] + c[1] x + c[2] x^2 + ...
template <class P, std::size_t N>
NADARAYA_INLINE P polynomial(const P& x, const std::array<double, N>& c) {
  P sum = c[N - 1];
  NADARAYA_UNROLL
  for (std::size_t i = 2; i <= N; ++i) sum = fma(sum, x, P(c[N - i]));
  return sum;
}

/// 1 / 1!, sign / (1 + step)!, sign^2 / (1 + 2 step)!, ...
template <std::size_t N>
constexpr std::array<double, N> inverse_factorials(int step, double sign) {
  std::array<double, N> terms{1.0};
  int n = 1;
  for (std::size_t i = 1; i < N; ++i) {
    terms[i] = sign * terms[i - 1];
    for (int k = 0; k < step; ++k) terms[i] /= ++n;
  }
  return terms;
}

template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> abs(const Pack<T, Isa>& x) {
  using P = Pack<T, Isa>;
  return P::from_bits(NADARAYA_CAST_BITS(typename P::Integers, x.value) & ~sign_bit<T>);
}

template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> sqrt(const Pack<T, Isa>& x) {
  return Isa::sqrt(x);
}

template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> floor(const Pack<T, Isa>& x) {
  const auto whole = nearest(x);
  return select(x < whole, whole - 1, whole);
}

template <class T, class Isa>
NADARAYA_INLINE Truth<T, Isa> is_number(const Pack<T, Isa>& x) {
  return Isa::equal(x, x);
}

/// True at -inf, by a test that -ffast-math keeps.
template <class T, class Isa>
NADARAYA_INLINE Truth<T, Isa> is_minus_infinity(const Pack<T, Isa>& x) {
  return x <= minus_infinity<T>();
}

/// The polynomial for 2^f with |f| <= 1/2, exactly 1 at 0. Minimax fits, with relative errors of
/// 9e-8 and 4e-18.
template <class T>
constexpr auto exp2_terms() {
  if constexpr (std::same_as<T, float>) {
    return std::array{1.0, 0.693146978, 0.240222421, 0.0555073377, 0.00967151315, 0.00132647198};
  } else {
    return std::array{1.0,
                      0.69314718055994533,
                      0.24022650695910131,
                      0.055504108664820083,
                      0.0096181291075941231,
                      0.0013333558146774608,
                      0.00015403530457106344,
                      1.5252733493190626e-5,
                      1.321543528568003e-6,
                      1.0178199524235818e-7,
                      7.0737826142859365e-9,
                      4.4347812964571685e-10};
  }
}

/// A weight below 2 to this power, beside one of 1, counts as 0.
template <class T>
inline constexpr int least_weight_exponent = by_precision<T>(-100, -900);

/// e^x for x <= 0: a weight relative to the largest. It is exactly 0 far below rounding, and well
/// before its products with the values would turn denormal, which slows many processors down. Packs
/// go through it side by side, since one alone waits for each step.
template <class P, std::size_t N>
NADARAYA_INLINE void relative_weights(P (&x)[N]) {
  using T = typename P::Scalar;
  constexpr auto terms = exp2_terms<T>();
  constexpr int lowest = least_weight_exponent<T>;
  // Adding `magic` leaves the exponent in the lowest bits, biased so that `lowest` gives a factor
  // of 0. The polynomial makes up for the bias. That saves a rounding and a selection.
  constexpr bool by_bits = P::Target::exponentiates_by_bits;
  constexpr int mantissa = std::numeric_limits<T>::digits - 1;
  constexpr auto magic = (Bits<T>{1} << mantissa) + Bits<T>{-lowest};
  constexpr double gain = by_bits ? by_precision<T>(0x1p27, 0x1p123) : 1;
  P whole[N];
  P fraction[N];
  P sum[N];
  NADARAYA_UNROLL
  for (std::size_t i = 0; i < N; ++i) {
    if constexpr (by_bits) {
      const P bounded = larger(P(lowest * std::numbers::ln2), x[i]);
      // Held, or -ffast-math may cancel the rounding.
      whole[i] = held(fma(bounded, P(std::numbers::log2e), P(magic)));
      fraction[i] = fma(bounded, P(std::numbers::log2e), magic - whole[i]);
    } else {
      x[i] = x[i] * std::numbers::log2e;
      whole[i] = nearest(x[i]);
      fraction[i] = x[i] - whole[i];
    }
    sum[i] = gain * terms.back();
  }
  NADARAYA_UNROLL
  for (std::size_t step = 2; step <= terms.size(); ++step) {
    NADARAYA_UNROLL
    for (std::size_t i = 0; i < N; ++i)
      sum[i] = fma(sum[i], fraction[i], P(gain * terms[terms.size() - step]));
  }
  NADARAYA_UNROLL
  for (std::size_t i = 0; i < N; ++i) {
    if constexpr (by_bits) {
      x[i] = sum[i] *
             P::from_bits(NADARAYA_CAST_BITS(typename P::Integers, whole[i].value) << mantissa);
    } else {
      x[i] = select(x[i] < lowest, P(0), times_power_of_two(sum[i], whole[i]));
    }
  }
}

template <class P>
NADARAYA_INLINE P relative_weight(const P& x) {
  P one[1] = {x};
  relative_weights(one);
  return one[0];
}

// ln 2 in two parts, of which the first times any exponent is exact.
template <class T>
inline constexpr double ln2_head = by_precision<T>(0x1.62e4p-1, 0x1.62e42feep-1);
template <class T>
inline constexpr double ln2_tail = by_precision<T>(1.4286068203094172e-6, 1.9082149292705877e-10);

/// e^(x - n ln 2) - 1, where n is the integer nearest to x / ln 2.
template <class P>
NADARAYA_INLINE P reduced_expm1(const P& x, const P& n) {
  using T = typename P::Scalar;
  constexpr auto terms = inverse_factorials<by_precision<T>(7U, 13U)>(1, 1);
  const P r = fma(n, P(-ln2_tail<T>), fma(n, P(-ln2_head<T>), x));
  return r * polynomial(r, terms);
}

template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> exp(const Pack<T, Isa>& x) {
  using P = Pack<T, Isa>;
  const P limit = by_precision<T>(110, 760);
  const P bounded = smaller(limit, larger(-limit, x));
  const P n = nearest(bounded * std::numbers::log2e);
  const P near_one = reduced_expm1(bounded, n) + 1;
  if constexpr (requires { Isa::scale(x, n); }) {
    return Isa::scale(near_one, n);
  } else {
    // Two steps reach the denormals and infinity.
    const P half = nearest(n * 0.5);
    return times_power_of_two(times_power_of_two(near_one, half), n - half);
  }
}

/// (e^2x - 1) / (e^2x + 1), with the difference formed so that small x keeps its digits.
template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> tanh(const Pack<T, Isa>& x) {
  using P = Pack<T, Isa>;
  const P twice = smaller(P(40), larger(P(-40), x + x));
  const P n = nearest(twice * std::numbers::log2e);
  const P power = times_power_of_two(P(1), n);
  const P rise = fma(reduced_expm1(twice, n), power, power - 1);
  return rise / (rise + 2);
}

/// With x = m 2^n and m near 1: n ln 2 + 2 atanh((m - 1) / (m + 1)).
template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> log(const Pack<T, Isa>& x) {
  using P = Pack<T, Isa>;
  constexpr int mantissa = std::numeric_limits<T>::digits - 1;
  constexpr Bits<T> unit = Bits<T>{1} << mantissa;
  constexpr auto terms = [] {
    std::array<double, by_precision<T>(5U, 11U)> series{};
    for (std::size_t i = 0; i < series.size(); ++i)
      series[i] = 2.0 / static_cast<double>(2 * i + 1);
    return series;
  }();

  const auto denormal = x < std::numeric_limits<T>::min();
  const auto bits = NADARAYA_CAST_BITS(typename P::Integers, select(denormal, x * unit, x).value);
  P m = P::from_bits((bits & (unit - 1)) | std::bit_cast<Bits<T>>(T{1}));
  P n = P::from_bits((bits >> mantissa) | std::bit_cast<Bits<T>>(static_cast<T>(unit))) -
        (unit + std::numeric_limits<T>::max_exponent - 1);
  n = select(denormal, n - mantissa, n);
  const auto high = m > std::numbers::sqrt2;
  n = select(high, n + 1, n);
  m = select(high, m * 0.5, m);

  const P s = (m - 1) / (m + 1);
  const P result = fma(n, P(ln2_head<T>), fma(s, polynomial(s * s, terms), n * ln2_tail<T>));
  const P at_edge = select(x < 0, P(not_a_number<T>()), select(x == 0, P(minus_infinity<T>()), x));
  return select(x > 0 && x < plus_infinity<T>(), result, at_edge);
}

/// sin(x - turns pi), negated where `parity` is odd. With pi in three parts the difference keeps
/// its digits up to |x| of 1e4 in float and 1e8 in double.
template <class P>
NADARAYA_INLINE P reduced_sin(const P& x, const P& turns, const P& parity) {
  using T = typename P::Scalar;
  constexpr auto terms = inverse_factorials<by_precision<T>(7U, 11U)>(2, -1);
  P r = fma(turns, P(-by_precision<T>(3.140625, 0x1.921fb5p+1)), x);
  r = fma(turns, P(-by_precision<T>(0x1.fb4p-11, 0x1.110b46p-25)), r);
  r = fma(turns, P(-by_precision<T>(1.5099579909783765e-7, 1.2246467991473532e-16)), r);
  const P sine = r * polynomial(r * r, terms);
  const P half = parity * 0.5;
  return select(nearest(half) == half, sine, -sine);
}

template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> sin(const Pack<T, Isa>& x) {
  const auto n = nearest(x * std::numbers::inv_pi);
  return reduced_sin(x, n, n);
}

template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> cos(const Pack<T, Isa>& x) {
  const auto n = nearest(x * std::numbers::inv_pi + 0.5);
  return reduced_sin(x, n - 0.5, n);
}

}  // namespace nadaraya::detail
