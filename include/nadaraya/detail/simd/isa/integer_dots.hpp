// Multiply-adds of small integers. A lane is a word of 32 bits, which holds two integers of 16 bits
// or four of 8, and `add_dots` adds the dot product of two such words to a sum of 32 bits. The
// packs here only carry those bits.
//
// The instructions are written in assembly, so that the loops around them need no target of their
// own.
#pragma once

#include "nadaraya/detail/simd/dispatch.hpp"

#if defined(NADARAYA_NEON) && defined(__linux__)
#include <sys/auxv.h>
#endif

#if defined(NADARAYA_X86) || defined(NADARAYA_NEON)
#define NADARAYA_INTEGER_DOTS
#endif

namespace nadaraya::detail {

/// Which of them this processor runs faster than it does `float`.
struct IntegerDots {
  bool of_16_bits = false;
  bool of_8_bits = false;        // unsigned times signed
  bool of_stored_bytes = false;  // the same, with `load_parts` and `transpose_bytes`
};

inline IntegerDots fast_integer_dots() {
#if defined(NADARAYA_X86)
  // AVX-512 without VNNI has as few ports for a multiply and an add as for one multiply-add.
  const bool has_vnni = active_isa() == IsaLevel::avx512 && __builtin_cpu_supports("avx512vnni");
  return {has_vnni || active_isa() == IsaLevel::avx2, has_vnni, has_vnni};
#elif defined(NADARAYA_NEON) && defined(__ARM_FEATURE_DOTPROD)
  return {false, true};
#elif defined(NADARAYA_NEON) && defined(__linux__)
  return {false, (getauxval(AT_HWCAP) & (1U << 20U)) != 0};  // HWCAP_ASIMDDP
#else
  return {};
#endif
}

/// Whether an instruction set has the form of so many bits.
template <class Isa, int Bits>
inline constexpr bool has_dots = false;

/// What the right factor of 8 bits has to be raised by, where an instruction takes it unsigned.
template <class Isa>
inline constexpr int dot_offset = 0;

#ifdef NADARAYA_X86

template <int Bits>
inline constexpr bool has_dots<Avx512, Bits> = true;
template <>
inline constexpr bool has_dots<Avx2, 16> = true;

#define NADARAYA_AVX512 [[gnu::target("avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c")]]

template <int Bits>
NADARAYA_AVX512 inline void add_dots(Pack<float, Avx512>& sums, const Pack<float, Avx512>& a,
                                     const Pack<float, Avx512>& b) {
  auto value = sums.value;
  if constexpr (Bits == 16) {
    asm("vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+v"(value) : "v"(a.value), "v"(b.value));
  } else {
    asm("vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+v"(value) : "v"(a.value), "v"(b.value));
  }
  sums.value = value;
}

/// A pack from 2 or 4 equal parts, of which part i lies `offset` bytes after `from[i * step]`.
template <int Parts>
NADARAYA_AVX512 inline void load_parts(Pack<float, Avx512>& to, const std::byte* const* from,
                                       Index step, Index offset) {
  const auto part = [&](int i) -> const auto& {
    return *reinterpret_cast<const std::array<char, 64 / Parts>*>(from[i * step] + offset);
  };
  Vector<float, 16> value;
  // No operand is named in a narrower width, which Clang 19 gets wrong for the upper 16 registers.
  if constexpr (Parts == 2) {
    asm("vbroadcastf32x8 {%1, %0|%0, %1}\n\tvinsertf32x8 {$1, %2, %0, %0|%0, %0, %2, 1}"
        : "=v"(value)
        : "m"(part(0)), "m"(part(1)));
  } else {
    asm("vbroadcastf32x4 {%1, %0|%0, %1}\n\tvinsertf32x4 {$1, %2, %0, %0|%0, %0, %2, 1}\n\t"
        "vinsertf32x4 {$2, %3, %0, %0|%0, %0, %3, 2}\n\tvinsertf32x4 {$3, %4, %0, %0|%0, %0, %4, 3}"
        : "=v"(value)
        : "m"(part(0)), "m"(part(1)), "m"(part(2)), "m"(part(3)));
  }
  to.value = value;
}

/// Transposes the 4 x 4 bytes of each four words.
NADARAYA_LAZY
NADARAYA_AVX512 inline void transpose_bytes(Pack<float, Avx512>& words) {
  constexpr std::uint32_t first = 0x0c080400;
  constexpr std::uint32_t next = 0x01010101;
  const Vector<std::uint32_t, 16> order =
      Vector<std::uint32_t, 16>{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3} * next + first;
  auto value = words.value;
  asm("vpshufb {%1, %0, %0|%0, %0, %1}" : "+v"(value) : "v"(order));
  words.value = value;
}

#undef NADARAYA_AVX512

template <int Bits>
[[gnu::target("avx2,fma,f16c")]] inline void add_dots(Pack<float, Avx2>& sums,
                                                      const Pack<float, Avx2>& a,
                                                      const Pack<float, Avx2>& b) {
  auto value = sums.value;
  decltype(value) products;
  asm("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}"
      : "+x"(value), "=&x"(products)
      : "x"(a.value), "x"(b.value));
  sums.value = value;
}

#elif defined(NADARAYA_NEON)

template <>
inline constexpr bool has_dots<Neon, 8> = true;
template <>
inline constexpr int dot_offset<Neon> = 128;

template <int Bits>
void add_dots(Pack<float, Neon>& sums, const Pack<float, Neon>& a, const Pack<float, Neon>& b) {
  auto value = sums.value;
#ifdef __ARM_FEATURE_DOTPROD
  asm("udot %0.4s, %1.16b, %2.16b" : "+w"(value) : "w"(a.value), "w"(b.value));
#else
  // The same instruction as a number. A directive that enabled its name would clear the other
  // extensions of the file, such as SVE.
  asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,"
      "29,30,31\n\t.set .Lnadaraya_v\\n, \\n\n\t.endr\n\t"
      ".inst 0x6e809400 | .Lnadaraya_%0 | (.Lnadaraya_%1 << 5) | (.Lnadaraya_%2 << 16)"
      : "+w"(value)
      : "w"(a.value), "w"(b.value));
#endif
  sums.value = value;
}

#endif

#ifdef NADARAYA_INTEGER_DOTS

template <class P>
NADARAYA_INLINE P sums_as_float(const P& sums) {
  const auto integers = reinterpret_cast<Vector<std::int32_t, P::lanes>>(sums.value);
  return P(__builtin_convertvector(integers, typename P::Register));
}

/// The larger of two numbers with no sign, where NaN is the largest of all.
template <class P>
NADARAYA_INLINE P larger_bits(const P& a, const P& b) {
  const auto left = reinterpret_cast<typename P::Integers>(a.value);
  const auto right = reinterpret_cast<typename P::Integers>(b.value);
  return P::from_bits(left > right ? left : right);
}

#endif

}  // namespace nadaraya::detail
