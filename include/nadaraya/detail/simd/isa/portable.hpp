// 16-byte vectors of GCC and Clang, which the compiler maps to SSE2, NEON or whatever there is.
#pragma once

#include <cmath>

#include "nadaraya/detail/simd/pack.hpp"

#ifdef NADARAYA_X86
#include <emmintrin.h>
#endif

#ifdef NADARAYA_GNU

namespace nadaraya::detail {

struct Portable {
  static constexpr Index bytes = 16;
  static constexpr int product_packs = 2;  // across the register tile of a product
  static constexpr bool has_half = false;
  static constexpr bool exponentiates_by_bits = false;  // it needs a true fused multiply-add
  // Few processors lack AVX2, so SSE2 gets only the simplest tiles, which compile sooner.
  static constexpr bool has_all_tiles = false;

  template <class T>
  using TruthRegister = Vector<std::make_signed_t<Bits<T>>, bytes / static_cast<Index>(sizeof(T))>;

  template <class T, class Body>
  [[gnu::flatten, gnu::noinline]] static auto run(const Body& body) {
    const Body local = body;
    return local.template operator()<Pack<T, Portable>>();
  }

  template <class P>
  static P broadcast(typename P::Scalar x) {
    if constexpr (P::lanes == 4) {
      return P(typename P::Register{x, x, x, x});
    } else {
      return P(typename P::Register{x, x});
    }
  }

  template <class P>
  static P fma(const P& a, const P& b, const P& c) {
    return P(a.value * b.value + c.value);
  }
  template <class P>
  static P larger(const P& a, const P& b) {
    return P(a.value > b.value ? a.value : b.value);
  }
  template <class P>
  static P smaller(const P& a, const P& b) {
    return P(a.value < b.value ? a.value : b.value);
  }
  template <class P>
  static auto less(const P& a, const P& b) {
    return truth<P>(a.value < b.value);
  }
  template <class P>
  static auto less_equal(const P& a, const P& b) {
    return truth<P>(a.value <= b.value);
  }
  template <class P>
  static auto equal(const P& a, const P& b) {
    return truth<P>(a.value == b.value);
  }
  template <class P>
  static P select(const typename P::Condition& condition, const P& yes, const P& no) {
    using Integers = typename P::Integers;
    const auto keep = reinterpret_cast<Integers>(condition.bits);
    return P::from_bits((keep & reinterpret_cast<Integers>(yes.value)) |
                        (~keep & reinterpret_cast<Integers>(no.value)));
  }

  template <class P>
  static P sqrt(const P& x) {
#ifdef NADARAYA_X86
    if constexpr (P::lanes == 4) {
      return P(_mm_sqrt_ps(x.value));
    } else {
      return P(_mm_sqrt_pd(x.value));
    }
#else
    P root = x;
    for (int i = 0; i < P::lanes; ++i) root.value[i] = std::sqrt(x.value[i]);
    return root;
#endif
  }

  // Adding 2^mantissa rounds the fraction away. Larger numbers have none.
  template <class P>
  static P nearest(const P& x) {
    using T = typename P::Scalar;
    const P whole = Bits<T>{1} << (std::numeric_limits<T>::digits - 1);
    const auto sign = reinterpret_cast<typename P::Integers>(x.value) & sign_bit<T>;
    const P size = P::from_bits(reinterpret_cast<typename P::Integers>(x.value) ^ sign);
    auto shifted = size.value + whole.value;
#ifdef NADARAYA_X86
    asm("" : "+x"(shifted));  // or -ffast-math cancels the two steps
#else
    asm("" : "+m"(shifted));
#endif
    const auto rounded = reinterpret_cast<typename P::Integers>(shifted - whole.value);
    return select(size < whole, P::from_bits(rounded | sign), x);
  }

  template <class P>
  static P load_first(const typename P::Scalar* from, Index count) {
    P result(0);
    NADARAYA_UNROLL
    for (int i = 0; i < P::lanes; ++i) {
      if (i < count) result.value[i] = from[i];
    }
    return result;
  }

  template <class P>
  static P widen(const std::int8_t* from, BitField field = {}) {
    const Vector<std::int32_t, 4> integers{from[0], from[1], from[2], from[3]};
    return P(__builtin_convertvector(integers >> field.shift & field.mask, typename P::Register));
  }
  template <class P>
  static P widen(const Eigen::bfloat16* from) {
    return P::from_bits(load_words(from) << 16U);
  }
  template <class P>
  static P widen(const Eigen::half* from) {
    const auto words = load_words(from);
    const auto size = words & 0x7fffU;
    const P count(__builtin_convertvector(reinterpret_cast<Vector<std::int32_t, 4>>(size),
                                          typename P::Register));
    // The exponent's bias goes from 15 to 127, its top value stays the top, and a denormal is a
    // count of 2^-24.
    const P normal = P::from_bits((size << 13U) + (112U << 23U));
    const P special = P::from_bits((size << 13U) | exponent_bits<float>);
    const P result =
        select(count < 0x400, count * 0x1p-24, select(count < 0x7c00, normal, special));
    return P::from_bits(reinterpret_cast<typename P::Integers>(result.value) |
                        ((words ^ size) << 16U));
  }

 private:
  template <class P, class Lanes>
  static typename P::Condition truth(const Lanes& lanes) {
    return typename P::Condition(reinterpret_cast<typename P::Condition::Register>(lanes));
  }

  static Vector<std::uint32_t, 4> load_words(const void* from) {
    Vector<std::uint16_t, 4> words;
    std::memcpy(&words, from, sizeof(words));
    return __builtin_convertvector(words, Vector<std::uint32_t, 4>);
  }
};

}  // namespace nadaraya::detail

#endif
