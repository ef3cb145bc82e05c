// AVX2 with FMA and F16C: 16 registers of 32 bytes.
#pragma once

#include "nadaraya/detail/simd/isa/x86.hpp"
#include "nadaraya/detail/simd/pack.hpp"

#ifdef NADARAYA_X86
#define NADARAYA_AVX2 [[gnu::target("avx2,fma,f16c")]]

namespace nadaraya::detail {

struct Avx2 : X86 {
  static constexpr Index bytes = 32;
  static constexpr int product_packs = 2;  // 6 x 2 sums, 2 packs of b and 1 of a: 15 registers
  static constexpr bool exponentiates_by_bits = true;

  // GCC's built-ins want `long long` here, which is another type than `long`.
  template <class T>
  using TruthRegister = Vector<std::conditional_t<sizeof(T) == 4, int, long long>,
                               bytes / static_cast<Index>(sizeof(T))>;

  template <class T, class Body>
  [[gnu::flatten, gnu::noinline]] NADARAYA_AVX2 static auto run(const Body& body) {
    const Body local = body;
    return local.template operator()<Pack<T, Avx2>>();
  }

  template <class P>
  NADARAYA_AVX2 static P broadcast(typename P::Scalar x) {
    if constexpr (single<P>) {
      return P(typename P::Register{x, x, x, x, x, x, x, x});
    } else {
      return P(typename P::Register{x, x, x, x});
    }
  }
  template <class P>
  NADARAYA_AVX2 static P hold(const P& x) {
    auto value = x.value;
    asm("" : "+x"(value));
    return P(value);
  }
  template <class P>
  NADARAYA_AVX2 static P fma(const P& a, const P& b, const P& c) {
    if constexpr (single<P>) {
      return P(NADARAYA_256_FMA(ps, a.value, b.value, c.value));
    } else {
      return P(NADARAYA_256_FMA(pd, a.value, b.value, c.value));
    }
  }
  template <class P>
  NADARAYA_AVX2 static P larger(const P& a, const P& b) {
    if constexpr (single<P>) {
      return P(NADARAYA_256(max, ps, a.value, b.value));
    } else {
      return P(NADARAYA_256(max, pd, a.value, b.value));
    }
  }
  template <class P>
  NADARAYA_AVX2 static P smaller(const P& a, const P& b) {
    if constexpr (single<P>) {
      return P(NADARAYA_256(min, ps, a.value, b.value));
    } else {
      return P(NADARAYA_256(min, pd, a.value, b.value));
    }
  }
  template <class P>
  NADARAYA_AVX2 static P sqrt(const P& x) {
    if constexpr (single<P>) {
      return P(NADARAYA_256(sqrt, ps, x.value));
    } else {
      return P(NADARAYA_256(sqrt, pd, x.value));
    }
  }
  template <class P>
  NADARAYA_AVX2 static P nearest(const P& x) {
    if constexpr (single<P>) {
      return P(NADARAYA_256(round, ps, x.value, to_nearest));
    } else {
      return P(NADARAYA_256(round, pd, x.value, to_nearest));
    }
  }

  template <int Predicate, class P>
  NADARAYA_AVX2 static auto compare(const P& a, const P& b) {
    if constexpr (single<P>) {
      return typename P::Condition(NADARAYA_CAST_BITS(
          typename P::Condition::Register, NADARAYA_256(cmp, ps, a.value, b.value, Predicate)));
    } else {
      return typename P::Condition(NADARAYA_CAST_BITS(
          typename P::Condition::Register, NADARAYA_256(cmp, pd, a.value, b.value, Predicate)));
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
  NADARAYA_AVX2 static P select(const typename P::Condition& condition, const P& yes, const P& no) {
    const auto mask = reinterpret_cast<typename P::Register>(condition.bits);
    if constexpr (single<P>) {
      return P(NADARAYA_256(blendv, ps, no.value, yes.value, mask));
    } else {
      return P(NADARAYA_256(blendv, pd, no.value, yes.value, mask));
    }
  }

  template <class P>
  NADARAYA_AVX2 static P load_first(const typename P::Scalar* from, Index count) {
    const auto wanted = less(P::iota(), P(count)).bits;
    if constexpr (single<P>) {
      return P(NADARAYA_256_MASKLOAD(ps, from, wanted));
    } else {
      return P(NADARAYA_256_MASKLOAD(pd, from, wanted));
    }
  }
  template <class P>
  NADARAYA_AVX2 static P widen(const std::int8_t* from, BitField field = {}) {
    long long word = 0;
    std::memcpy(&word, from, sizeof(word));
    const auto stored = Vector<char, 16>(Vector<long long, 2>{word, 0});
    const auto integers = Vector<int, 8>(NADARAYA_256_FROM_INT8(stored));
    return P(__builtin_convertvector(integers >> field.shift & field.mask, typename P::Register));
  }
  /// Replaces each byte by the one that it numbers among the same 16 bytes of `table`.
  template <class P>
  NADARAYA_AVX2 static P look_up(const P& table, const P& numbers) {
    typename P::Register found;
    asm("vpshufb {%2, %1, %0|%0, %1, %2}" : "=x"(found) : "x"(table.value), "x"(numbers.value));
    return P(found);
  }
  template <class P>
  NADARAYA_AVX2 static P widen(const Eigen::bfloat16* from) {
    Vector<short, 8> stored;
    std::memcpy(&stored, from, sizeof(stored));
    return P::from_bits(NADARAYA_CAST_BITS(typename P::Integers, NADARAYA_256_FROM_UINT16(stored))
                        << 16U);
  }
  template <class P>
  NADARAYA_AVX2 static P widen(const Eigen::half* from) {
    Vector<short, 8> stored;
    std::memcpy(&stored, from, sizeof(stored));
    return P(NADARAYA_256_FROM_HALF(stored));
  }
  template <class P>
  NADARAYA_AVX2 static P repeat(const Eigen::half& x) {
    short b = 0;
    std::memcpy(&b, &x, sizeof(b));
    const Vector<short, 8> same{b, b, b, b, b, b, b, b};
    return P(NADARAYA_256_FROM_HALF(same));
  }
  /// GCC would narrow the lanes one by one.
  template <class Narrow, class P>
  NADARAYA_AVX2 static void store_bits(const P& x, void* to) {
    const auto bits = Vector<long long, 4>(x.value);
    const auto low = Vector<int, 4>(NADARAYA_256_HALF(bits, 0));
    const auto high = Vector<int, 4>(NADARAYA_256_HALF(bits, 1));
    auto narrow = NADARAYA_128_TO_UINT16(low, high);
    if constexpr (sizeof(Narrow) == 1) narrow = decltype(narrow)(NADARAYA_128_TO_UINT8(narrow));
    std::memcpy(to, &narrow, 8 * sizeof(Narrow));
  }
  template <class P>
  NADARAYA_AVX2 static void narrow(const P& x, Eigen::half* to) {
    const auto stored = NADARAYA_256_TO_HALF(x.value);
    std::memcpy(static_cast<void*>(to), &stored, sizeof(stored));
  }
};

}  // namespace nadaraya::detail

#undef NADARAYA_AVX2
#endif
