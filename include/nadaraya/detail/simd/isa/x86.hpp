// The x86 instructions that the packs use. `type` is ps for float and pd for double.
//
// GCC takes over a second to parse <immintrin.h>, which is a fifth of the time to compile a call.
// So it gets the built-in functions behind the intrinsics, which need no header.
#pragma once

#include "nadaraya/detail/simd/vector.hpp"

#if defined(NADARAYA_X86) && defined(__clang__)
#include <immintrin.h>

#define NADARAYA_128_TO_UINT16(a, b) _mm_packus_epi32(__m128i(a), __m128i(b))
#define NADARAYA_128_TO_UINT8(x) _mm_packus_epi16(x, x)
#define NADARAYA_256(name, type, ...) _mm256_##name##_##type(__VA_ARGS__)
#define NADARAYA_256_HALF(x, which) _mm256_extracti128_si256(__m256i(x), which)
#define NADARAYA_256_TWICE(x) _mm256_broadcastsi128_si256(__m128i(x))
#define NADARAYA_256_FMA(type, a, b, c) _mm256_fmadd_##type(a, b, c)
#define NADARAYA_256_MASKLOAD(type, from, mask) _mm256_maskload_##type(from, __m256i(mask))
#define NADARAYA_256_FROM_INT8(x) _mm256_cvtepi8_epi32(__m128i(x))
#define NADARAYA_256_WORDS(x) _mm256_cvtepi8_epi16(__m128i(x))
#define NADARAYA_256_FROM_UINT16(x) _mm256_cvtepu16_epi32(__m128i(x))
#define NADARAYA_256_FROM_HALF(x) _mm256_cvtph_ps(__m128i(x))
#define NADARAYA_256_TO_HALF(x) _mm256_cvtps_ph(x, 0)

#define NADARAYA_512(name, type, a, b) _mm512_##name##_##type(a, b)
#define NADARAYA_512_FMA(type, a, b, c) _mm512_fmadd_##type(a, b, c)
#define NADARAYA_512_SQRT(type, x) _mm512_sqrt_##type(x)
#define NADARAYA_512_ROUND(type, x, mode) _mm512_roundscale_##type(x, mode)
#define NADARAYA_512_COMPARE(type, a, b, predicate) _mm512_cmp_##type##_mask(a, b, predicate)
#define NADARAYA_512_BLEND(type, no, yes, mask) _mm512_mask_blend_##type(mask, no, yes)
#define NADARAYA_512_MASKLOAD(type, from, mask) _mm512_maskz_loadu_##type(mask, from)
#define NADARAYA_512_FROM_INT8(x) _mm512_cvtepi8_epi32(__m128i(x))
#define NADARAYA_512_WORDS(x) _mm512_cvtepi8_epi16(__m256i(x))
#define NADARAYA_512_FROM_UINT16(x) _mm512_cvtepu16_epi32(__m256i(x))
#define NADARAYA_512_FROM_HALF(x) _mm512_cvtph_ps(__m256i(x))
#define NADARAYA_512_TO_HALF(x) _mm512_cvtps_ph(x, 0)

#elif defined(NADARAYA_X86)

// These are used where P is the pack. An AVX-512 built-in also takes the lanes to keep where its
// mask is 0, a mask of all ones, and a 4 for the current rounding.
#define NADARAYA_128_TO_UINT16(a, b) __builtin_ia32_packusdw128(a, b)
#define NADARAYA_128_TO_UINT8(x) __builtin_ia32_packuswb128(x, x)
#define NADARAYA_256(name, type, ...) __builtin_ia32_##name##type##256(__VA_ARGS__)
#define NADARAYA_256_HALF(x, which) __builtin_ia32_extract128i256(x, which)
#define NADARAYA_256_TWICE(x) __builtin_ia32_vbroadcastsi256(x)
#define NADARAYA_256_FMA(type, a, b, c) __builtin_ia32_vfmadd##type##256(a, b, c)
#define NADARAYA_256_MASKLOAD(type, from, mask) \
  __builtin_ia32_maskload##type##256(reinterpret_cast<const typename P::Register*>(from), mask)
#define NADARAYA_256_FROM_INT8(x) __builtin_ia32_pmovsxbd256(x)
#define NADARAYA_256_WORDS(x) __builtin_ia32_pmovsxbw256(x)
#define NADARAYA_256_FROM_UINT16(x) __builtin_ia32_pmovzxwd256(x)
#define NADARAYA_256_FROM_HALF(x) __builtin_ia32_vcvtph2ps256(x)
#define NADARAYA_256_TO_HALF(x) __builtin_ia32_vcvtps2ph256(x, 0)

#define NADARAYA_512(name, type, a, b) \
  __builtin_ia32_##name##type##512_mask(a, b, typename P::Register{}, all<P>, 4)
#define NADARAYA_512_FMA(type, a, b, c) __builtin_ia32_vfmadd##type##512_mask(a, b, c, all<P>, 4)
#define NADARAYA_512_SQRT(type, x) \
  __builtin_ia32_sqrt##type##512_mask(x, typename P::Register{}, all<P>, 4)
#define NADARAYA_512_ROUND(type, x, mode) \
  __builtin_ia32_rndscale##type##_mask(x, mode, typename P::Register{}, all<P>, 4)
#define NADARAYA_512_COMPARE(type, a, b, predicate) \
  __builtin_ia32_cmp##type##512_mask(a, b, predicate, all<P>, 4)
#define NADARAYA_512_BLEND(type, no, yes, mask) \
  __builtin_ia32_blendm##type##_512_mask(no, yes, mask)
#define NADARAYA_512_MASKLOAD(type, from, mask) \
  __builtin_ia32_loadu##type##512_mask(from, typename P::Register{}, mask)
#define NADARAYA_512_FROM_INT8(x) __builtin_ia32_pmovsxbd512_mask(x, Vector<int, 16>{}, all<P>)
#define NADARAYA_512_WORDS(x) __builtin_ia32_pmovsxbw512_mask(x, Vector<short, 32>{}, ~0U)
#define NADARAYA_512_FROM_UINT16(x) __builtin_ia32_pmovzxwd512_mask(x, Vector<int, 16>{}, all<P>)
#define NADARAYA_512_FROM_HALF(x) \
  __builtin_ia32_vcvtph2ps512_mask(x, typename P::Register{}, all<P>, 4)
#define NADARAYA_512_TO_HALF(x) __builtin_ia32_vcvtps2ph512_mask(x, 0, Vector<short, 16>{}, all<P>)

#endif

// GCC for Windows keeps vectors of 32 and 64 bytes on a stack that is aligned to 16, and then moves
// them with instructions that need more (its bug 54412). So the assembler is told to take the
// unaligned forms, which are as fast.
#if defined(NADARAYA_X86) && defined(_WIN32) && !defined(__clang__)
#define NADARAYA_REPLACE(aligned, unaligned) \
  ".macro " #aligned " operands:vararg\n" #unaligned " \\operands\n.endm\n"
asm(".ifndef .Lnadaraya_moves\n.set .Lnadaraya_moves, 1\n"  //
    NADARAYA_REPLACE(vmovaps, vmovups)                      //
    NADARAYA_REPLACE(vmovapd, vmovupd)                      //
    NADARAYA_REPLACE(vmovdqa, vmovdqu)                      //
    NADARAYA_REPLACE(vmovdqa32, vmovdqu32)                  //
    NADARAYA_REPLACE(vmovdqa64, vmovdqu64) ".endif");
#undef NADARAYA_REPLACE
#endif

#ifdef NADARAYA_X86

namespace nadaraya::detail {

/// The immediate operands of the comparisons, which are false for NaN, and of the rounding.
struct X86 {
  static constexpr int is_equal = 0x00;
  static constexpr int is_less = 0x11;
  static constexpr int is_less_or_equal = 0x12;
  static constexpr int to_nearest = 0x08;

  static constexpr bool has_half = true;
  static constexpr bool has_all_tiles = true;

  template <class P>
  static constexpr bool single = sizeof(typename P::Scalar) == sizeof(float);
};

}  // namespace nadaraya::detail

#endif
