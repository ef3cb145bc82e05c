// AVX-512 (F, DQ, BW and VL): 32 registers of 64 bytes.
#pragma once

#include "nadaraya/detail/simd/isa/x86.hpp"
#include "nadaraya/detail/simd/pack.hpp"

#ifdef NADARAYA_X86
#define NADARAYA_AVX512 [[gnu::target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c")]]

// Some of GCC's built-ins take their mask as a signed number.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion"

namespace nadaraya::detail {

struct Avx512 : X86 {
  static constexpr Index bytes = 64;
  static constexpr int product_packs = 4;  // 6 x 4 sums, 4 packs of b and 1 of a: 29 registers
  static constexpr bool exponentiates_by_bits = false;

  template <class T>
  using TruthRegister = std::conditional_t<sizeof(T) == sizeof(float), std::uint16_t, std::uint8_t>;

  template <class P>
  static constexpr auto all = static_cast<TruthRegister<typename P::Scalar>>(0xffff);

  template <class T, class Body>
  [[gnu::flatten, gnu::noinline]] NADARAYA_AVX512 static auto run(const Body& body) {
    const Body local = body;
    return local.template operator()<Pack<T, Avx512>>();
  }

  template <class P>
  NADARAYA_AVX512 static P broadcast(typename P::Scalar x) {
    if constexpr (single<P>) {
      return P(typename P::Register{x, x, x, x, x, x, x, x, x, x, x, x, x, x, x, x});
    } else {
      return P(typename P::Register{x, x, x, x, x, x, x, x});
    }
  }
  template <class P>
  NADARAYA_AVX512 static P fma(const P& a, const P& b, const P& c) {
    if constexpr (single<P>) {
      return P(NADARAYA_512_FMA(ps, a.value, b.value, c.value));
    } else {
      return P(NADARAYA_512_FMA(pd, a.value, b.value, c.value));
    }
  }
  template <class P>
  NADARAYA_AVX512 static P larger(const P& a, const P& b) {
    if constexpr (single<P>) {
      return P(NADARAYA_512(max, ps, a.value, b.value));
    } else {
      return P(NADARAYA_512(max, pd, a.value, b.value));
    }
  }
  template <class P>
  NADARAYA_AVX512 static P smaller(const P& a, const P& b) {
    if constexpr (single<P>) {
      return P(NADARAYA_512(min, ps, a.value, b.value));
    } else {
      return P(NADARAYA_512(min, pd, a.value, b.value));
    }
  }
  template <class P>
  NADARAYA_AVX512 static P sqrt(const P& x) {
    if constexpr (single<P>) {
      return P(NADARAYA_512_SQRT(ps, x.value));
    } else {
      return P(NADARAYA_512_SQRT(pd, x.value));
    }
  }
  template <class P>
  NADARAYA_AVX512 static P nearest(const P& x) {
    if constexpr (single<P>) {
      return P(NADARAYA_512_ROUND(ps, x.value, to_nearest));
    } else {
      return P(NADARAYA_512_ROUND(pd, x.value, to_nearest));
    }
  }
  template <class P>
  NADARAYA_AVX512 static P scale(const P& x, const P& exponent) {
    if constexpr (single<P>) {
      return P(NADARAYA_512(scalef, ps, x.value, exponent.value));
    } else {
      return P(NADARAYA_512(scalef, pd, x.value, exponent.value));
    }
  }

  template <int Predicate, class P>
  NADARAYA_AVX512 static auto compare(const P& a, const P& b) {
    if constexpr (single<P>) {
      return typename P::Condition(NADARAYA_512_COMPARE(ps, a.value, b.value, Predicate));
    } else {
      return typename P::Condition(NADARAYA_512_COMPARE(pd, a.value, b.value, Predicate));
    }
  }
  template <class P>
  NADARAYA_INLINE static auto less(const P& a, const P& b) {
    return compare<is_less>(a, b);
  }
  template <class P>
  NADARAYA_INLINE static auto less_equal(const P& a, const P& b) {
    return compare<is_less_or_equal>(a, b);
  }
  template <class P>
  NADARAYA_INLINE static auto equal(const P& a, const P& b) {
    return compare<is_equal>(a, b);
  }
  template <class P>
  NADARAYA_AVX512 static P select(const typename P::Condition& condition, const P& yes,
                                  const P& no) {
    if constexpr (single<P>) {
      return P(NADARAYA_512_BLEND(ps, no.value, yes.value, condition.bits));
    } else {
      return P(NADARAYA_512_BLEND(pd, no.value, yes.value, condition.bits));
    }
  }

  template <class P>
  NADARAYA_AVX512 static P load_first(const typename P::Scalar* from, Index count) {
    const auto wanted = static_cast<typename P::Condition::Register>((1U << count) - 1);
    if constexpr (single<P>) {
      return P(NADARAYA_512_MASKLOAD(ps, from, wanted));
    } else {
      return P(NADARAYA_512_MASKLOAD(pd, from, wanted));
    }
  }
  template <class P>
  NADARAYA_AVX512 static P widen(const std::int8_t* from, BitField field = {}) {
    Vector<char, 16> stored;
    std::memcpy(&stored, from, sizeof(stored));
    const auto integers = reinterpret_cast<Vector<int, 16>>(NADARAYA_512_FROM_INT8(stored));
    return P(__builtin_convertvector(integers >> field.shift & field.mask, typename P::Register));
  }
  /// Replaces each byte by the one that it numbers among the same 16 bytes of `table`.
  template <class P>
  NADARAYA_AVX512 static P look_up(const P& table, const P& numbers) {
    typename P::Register found;
    asm("vpshufb {%2, %1, %0|%0, %1, %2}" : "=v"(found) : "v"(table.value), "v"(numbers.value));
    return P(found);
  }
  template <class P>
  NADARAYA_AVX512 static P widen(const Eigen::bfloat16* from) {
    Vector<short, 16> stored;
    std::memcpy(&stored, from, sizeof(stored));
    return P::from_bits(NADARAYA_CAST_BITS(typename P::Integers, NADARAYA_512_FROM_UINT16(stored))
                        << 16U);
  }
  template <class P>
  NADARAYA_AVX512 static P widen(const Eigen::half* from) {
    Vector<short, 16> stored;
    std::memcpy(&stored, from, sizeof(stored));
    return P(NADARAYA_512_FROM_HALF(stored));
  }
  template <class P>
  NADARAYA_AVX512 static P repeat(const Eigen::half& x) {
    short b = 0;
    std::memcpy(&b, &x, sizeof(b));
    const Vector<short, 16> same{b, b, b, b, b, b, b, b, b, b, b, b, b, b, b, b};
    return P(NADARAYA_512_FROM_HALF(same));
  }
  template <class P>
  NADARAYA_AVX512 static void narrow(const P& x, Eigen::half* to) {
    const auto stored = NADARAYA_512_TO_HALF(x.value);
    std::memcpy(static_cast<void*>(to), &stored, sizeof(stored));
  }
};

}  // namespace nadaraya::detail

#pragma GCC diagnostic pop
#undef NADARAYA_AVX512
#endif
