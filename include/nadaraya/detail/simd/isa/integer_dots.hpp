// Multiply-adds of small integers. A lane of 32 bits holds two integers of 16 bits or four of 8,
// and `add_dots` adds the dot product of two such lanes to a sum of 32 bits. The packs here only
// carry those bits.
//
// Instructions that a processor may lack are written in assembly, so that the loops around them
// need no target of their own.
#pragma once

#include "nadaraya/detail/simd/dispatch.hpp"

#if defined(NADARAYA_NEON) && defined(__linux__)
#include <sys/auxv.h>
#endif

#if defined(NADARAYA_X86) || defined(NADARAYA_NEON)
#define NADARAYA_INTEGER_DOTS
#endif

namespace nadaraya::detail {

NADARAYA_LAZY
Processor find_processor() {
  Processor found{active_isa()};
#if defined(NADARAYA_X86)
  const char* const cap = std::getenv("NADARAYA_MAX_ISA");
  if (cap != nullptr && (std::string_view(cap) == "avx2" || std::string_view(cap) == "avx512bw"))
    return found;
  if (found.level == IsaLevel::avx512) found.has_dots = __builtin_cpu_supports("avx512vnni");
  if (found.level == IsaLevel::avx2) {
    // Older compilers cannot ask for AVX-VNNI. A sub-leaf that does not exist reads as 0.
    unsigned eax = 7;
    unsigned ecx = 1;
    asm("cpuid" : "+a"(eax), "+c"(ecx) : : "rbx", "rdx");
    found.has_dots = (eax & 0x10U) != 0;
  }
#elif defined(NADARAYA_NEON)
  found.has_neon = true;
#if defined(__linux__)
  found.has_dots = (getauxval(AT_HWCAP) & (1U << 20U)) != 0;   // HWCAP_ASIMDDP
  found.has_i8mm = (getauxval(AT_HWCAP2) & (1U << 13U)) != 0;  // HWCAP2_I8MM
#endif
#ifdef __ARM_FEATURE_DOTPROD
  found.has_dots = true;
#endif
#ifdef __ARM_FEATURE_MATMUL_INT8
  found.has_i8mm = true;
#endif
#endif
  return found;
}

/// With all its features, up to NADARAYA_MAX_ISA.
NADARAYA_LAZY
const Processor& active_processor() {
  static const Processor found = find_processor();
  return found;
}

/// Whether an instruction set has the operations below.
template <class Isa>
inline constexpr bool has_words = false;

/// What the right factor of 8 bits has to be raised by, where an instruction takes it unsigned.
template <class Isa>
inline constexpr int dot_offset = 0;

// Each instruction set has these. A word is an integer of 16 bits.
//
//   load_words(to, bytes)      a word from each of the next signed bytes
//   repeat_words(to, bytes, c) the words of 16 bytes from number c % 16 on, and again if they fit
//   interleave(a, b)           in each 16 bytes, a gets four columns of both, and b the next four
//   load_parts(to, parts, c)   16 bytes from each of the addresses plus c
//   split_bytes(x, even, odd)  bytes 0 and 2 of each lane, and 1 and 3, laid out as by `interleave`
//   add_dots<16>(sums, a, b)   a has two weights in each lane, and b is from `interleave`
//   add_dots<8>(sums, a, b)    the bytes of a have no sign; it needs `Processor::has_dots`
//
// On x86, `IsFused` takes VNNI's one instruction for 16 bits too, in place of two.

#ifdef NADARAYA_X86

template <>
inline constexpr bool has_words<Avx512> = true;
template <>
inline constexpr bool has_words<Avx2> = true;

#define NADARAYA_X86_WORDS(Isa, features, in, prefix)                                            \
  template <class = void>                                                                        \
  [[gnu::target(features)]] inline void split_bytes(                                             \
      const Pack<float, Isa>& x, Pack<float, Isa>& even, Pack<float, Isa>& odd) {                \
    using Lanes = Pack<float, Isa>::Integers;                                                    \
    const Lanes low_bytes = Lanes{} + 0x10001U;                                                  \
    decltype(even.value) low;                                                                    \
    decltype(odd.value) high;                                                                    \
    asm("vpmaddubsw {%2, %1, %0|%0, %1, %2}" : "=" in(low) : in(low_bytes), in(x.value));        \
    asm("vpsraw {$8, %1, %0|%0, %1, 8}" : "=" in(high) : in(x.value));                           \
    even.value = low;                                                                            \
    odd.value = high;                                                                            \
  }                                                                                              \
  template <int Bits, bool IsFused = false>                                                      \
  [[gnu::target(features)]] inline void add_dots(                                                \
      Pack<float, Isa>& sums, const Pack<float, Isa>& a, const Pack<float, Isa>& b) {            \
    auto value = sums.value;                                                                     \
    if constexpr (Bits == 8) {                                                                   \
      asm(prefix "vpdpbusd {%2, %1, %0|%0, %1, %2}" : "+" in(value) : in(a.value), in(b.value)); \
    } else if constexpr (IsFused) {                                                              \
      asm(prefix "vpdpwssd {%2, %1, %0|%0, %1, %2}" : "+" in(value) : in(a.value), in(b.value)); \
    } else {                                                                                     \
      decltype(value) products;                                                                  \
      asm("vpmaddwd {%3, %2, %1|%1, %2, %3}\n\tvpaddd {%1, %0, %0|%0, %0, %1}"                   \
          : "+" in(value), "=&" in(products)                                                     \
          : in(a.value), in(b.value));                                                           \
    }                                                                                            \
    sums.value = value;                                                                          \
  }                                                                                              \
  template <class = void>                                                                        \
  [[gnu::target(features)]] inline void interleave(Pack<float, Isa>& a, Pack<float, Isa>& b) {   \
    decltype(a.value) front;                                                                     \
    decltype(a.value) back;                                                                      \
    asm("vpunpcklwd {%2, %1, %0|%0, %1, %2}" : "=" in(front) : in(a.value), in(b.value));        \
    asm("vpunpckhwd {%2, %1, %0|%0, %1, %2}" : "=" in(back) : in(a.value), in(b.value));         \
    a.value = front;                                                                             \
    b.value = back;                                                                              \
  }

#define NADARAYA_WIDE "avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c"
// NOLINTBEGIN(bugprone-branch-clone): it does not read the assembly
NADARAYA_X86_WORDS(Avx512, NADARAYA_WIDE, "v", "")
NADARAYA_X86_WORDS(Avx2, "avx2,fma,f16c", "x", "%{vex%} ")
// NOLINTEND(bugprone-branch-clone)

NADARAYA_LAZY
[[gnu::target(NADARAYA_WIDE)]] inline void load_words(Pack<float, Avx512>& to, const void* from) {
  Vector<char, 32> bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  to.value = Vector<float, 16>(NADARAYA_512_WORDS(bytes));
}

NADARAYA_LAZY
[[gnu::target(NADARAYA_WIDE)]] inline void repeat_words(Pack<float, Avx512>& to, const void* from,
                                                        Index /*first*/) {
  Vector<long long, 2> bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  to.value = Vector<float, 16>(NADARAYA_512_WORDS((Vector<char, 32>(NADARAYA_256_TWICE(bytes)))));
}

NADARAYA_LAZY
[[gnu::target("avx2,fma,f16c")]] inline void load_words(Pack<float, Avx2>& to, const void* from) {
  Vector<char, 16> bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  to.value = Vector<float, 8>(NADARAYA_256_WORDS(bytes));
}

inline const auto& sixteen(const char* bytes) {
  return *reinterpret_cast<const std::array<char, 16>*>(bytes);
}

// No operand is named in a narrower width, which Clang 19 gets wrong for the upper 16 registers.
NADARAYA_LAZY
[[gnu::target(NADARAYA_WIDE)]] inline void load_parts(Pack<float, Avx512>& to,
                                                      const char* const* parts, Index offset) {
  Vector<float, 16> value;
  asm("vbroadcastf32x4 {%1, %0|%0, %1}\n\tvinsertf32x4 {$1, %2, %0, %0|%0, %0, %2, 1}\n\t"
      "vinsertf32x4 {$2, %3, %0, %0|%0, %0, %3, 2}\n\tvinsertf32x4 {$3, %4, %0, %0|%0, %0, %4, 3}"
      : "=v"(value)
      : "m"(sixteen(parts[0] + offset)), "m"(sixteen(parts[1] + offset)),
        "m"(sixteen(parts[2] + offset)), "m"(sixteen(parts[3] + offset)));
  to.value = value;
}

NADARAYA_LAZY
[[gnu::target("avx2,fma,f16c")]] inline void load_parts(Pack<float, Avx2>& to,
                                                        const char* const* parts, Index offset) {
  Vector<float, 8> value;
  asm("vbroadcastf128 {%1, %0|%0, %1}\n\tvinsertf128 {$1, %2, %0, %0|%0, %0, %2, 1}"
      : "=x"(value)
      : "m"(sixteen(parts[0] + offset)), "m"(sixteen(parts[1] + offset)));
  to.value = value;
}

#undef NADARAYA_WIDE
#undef NADARAYA_X86_WORDS

#elif defined(NADARAYA_NEON)

template <>
inline constexpr bool has_words<Neon> = true;
template <>
inline constexpr int dot_offset<Neon> = 128;

using NeonPack = Pack<float, Neon>;

inline void load_words(NeonPack& to, const void* from) {
  to.value = vreinterpretq_f32_s16(vmovl_s8(vld1_s8(static_cast<const std::int8_t*>(from))));
}

inline void interleave(NeonPack& a, NeonPack& b) {
  const float64x2_t left = vreinterpretq_f64_f32(a.value);
  const float64x2_t right = vreinterpretq_f64_f32(b.value);
  a.value = vreinterpretq_f32_f64(vzip1q_f64(left, right));
  b.value = vreinterpretq_f32_f64(vzip2q_f64(left, right));
}

inline void load_parts(NeonPack& to, const char* const* parts, Index offset) {
  std::memcpy(&to.value, *parts + offset, 16);
}

inline void split_bytes(const NeonPack& x, NeonPack& even, NeonPack& odd) {
  const uint8x16_t order{0, 4, 8, 12, 2, 6, 10, 14, 1, 5, 9, 13, 3, 7, 11, 15};
  const int8x16_t bytes = vqtbl1q_s8(vreinterpretq_s8_f32(x.value), order);
  even.value = vreinterpretq_f32_s16(vmovl_s8(vget_low_s8(bytes)));
  odd.value = vreinterpretq_f32_s16(vmovl_high_s8(bytes));
}

/// An instruction of three registers, as a number. A directive that enabled its name would clear
/// the other extensions of the file, such as SVE.
#define NADARAYA_ENCODED(code, sums, a, b)                                                   \
  asm(".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28," \
      "29,30,31\n\t.set .Lnadaraya_v\\n, \\n\n\t.endr\n\t"                                   \
      ".inst " code " | .Lnadaraya_%0 | (.Lnadaraya_%1 << 5) | (.Lnadaraya_%2 << 16)"        \
      : "+w"(sums)                                                                           \
      : "w"(a), "w"(b))

template <int Bits, bool IsFused = false>
void add_dots(NeonPack& sums, const NeonPack& a, const NeonPack& b) {
  auto value = sums.value;
  if constexpr (Bits == 16) {
    const int16x4_t weights = vget_low_s16(vreinterpretq_s16_f32(a.value));
    const int16x8_t pairs = vreinterpretq_s16_f32(b.value);
    const int32x4_t first =
        vmlal_lane_s16(vreinterpretq_s32_f32(value), vget_low_s16(pairs), weights, 0);
    value = vreinterpretq_f32_s32(vmlal_high_lane_s16(first, pairs, weights, 1));
  } else {
#ifdef __ARM_FEATURE_DOTPROD
    asm("udot %0.4s, %1.16b, %2.16b" : "+w"(value) : "w"(a.value), "w"(b.value));
#else
    NADARAYA_ENCODED("0x6e809400", value, a.value, b.value);
#endif
  }
  sums.value = value;
}

/// i8mm's `ummla`. Each half of a and of b is a row of 8 bytes, and the sums are 2 x 2: a b^T.
template <class P>
void add_matrix(P& sums, const P& a, const P& b) {
  auto value = sums.value;
#ifdef __ARM_FEATURE_MATMUL_INT8
  asm("ummla %0.4s, %1.16b, %2.16b" : "+w"(value) : "w"(a.value), "w"(b.value));
#else
  NADARAYA_ENCODED("0x6e80a400", value, a.value, b.value);
#endif
  sums.value = value;
}

#undef NADARAYA_ENCODED

#endif

#ifdef NADARAYA_INTEGER_DOTS

template <class P>
NADARAYA_INLINE void repeat_words(P& to, const void* from, Index first) requires(P::lanes < 16) {
  load_words(to, static_cast<const std::int8_t*>(from) + (first & 8));
}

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
