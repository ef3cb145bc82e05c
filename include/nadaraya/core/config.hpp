// The version, and what the headers ask of the compiler.
#pragma once

// GCC 12 warns of the lanes that its own AVX-512 intrinsics leave undefined, wherever Eigen uses
// them. Only the first to include them can prevent that.
#if defined(__AVX512F__) && defined(__GNUC__) && __GNUC__ == 12
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <immintrin.h>
#pragma GCC diagnostic pop
#endif

#include <Eigen/Core>

#define NADARAYA_VERSION_MAJOR 0
#define NADARAYA_VERSION_MINOR 3
#define NADARAYA_VERSION_PATCH 0

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "nadaraya needs Eigen 3.4 or later");
static_assert(sizeof(Eigen::Index) == 8, "nadaraya needs 64-bit indices");

// The extensions of GCC and Clang appear only here, in float_mode.hpp and in detail/simd.
// Another compiler, or any with NADARAYA_NO_EXTENSIONS, gets standard C++ that does the same more
// slowly. So does nvcc's pass for the device, which reads this code but runs none of it.
#if defined(__GNUC__) && !defined(NADARAYA_NO_EXTENSIONS) && !defined(__CUDA_ARCH__)
#define NADARAYA_GNU
#endif

// nvcc hands `GCC unroll` on to the host's compiler, but warns that it does not know it.
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_suppress 1675
#endif

#if defined(NADARAYA_GNU) && defined(__x86_64__)
#define NADARAYA_X86
#elif defined(NADARAYA_GNU) && defined(__aarch64__)
#define NADARAYA_NEON
#endif

// Code on packs has no instruction set of its own. It takes that of the function it is inlined
// into, so all of it has to be inlined, a user's formula too. NADARAYA_INLINE_CALLS marks the
// functions that call such a formula.
#if defined(NADARAYA_GNU) && defined(__clang__)
// Clang's `flatten` reaches one level only.
#define NADARAYA_INLINE [[gnu::always_inline]] inline
#define NADARAYA_INLINE_CALLS [[gnu::always_inline, gnu::flatten]] inline
#define NADARAYA_INLINE_LAMBDA __attribute__((always_inline, flatten))
#else
// GCC's `flatten` reaches all levels, but can miss what an `always_inline` function calls.
#define NADARAYA_INLINE inline
#define NADARAYA_INLINE_CALLS inline
#define NADARAYA_INLINE_LAMBDA
#endif

#ifdef NADARAYA_GNU
// Marks what runs once in a call. Kept apart, it is compiled once, and not for each set of options.
#define NADARAYA_ONCE [[gnu::noinline]]
// Marks what only bad input reaches.
#define NADARAYA_COLD [[gnu::cold, gnu::noinline]]
// Loops over registers have to be unrolled, or their arrays stay in memory at -O2.
#define NADARAYA_UNROLL _Pragma("GCC unroll 32")
// Makes the optimiser forget what it knows of an integer variable.
#define NADARAYA_FORGET(integer) asm("" : "+r"(integer))
#else
#define NADARAYA_ONCE
#define NADARAYA_COLD
#define NADARAYA_UNROLL
#define NADARAYA_FORGET(integer) (integer) = *static_cast<volatile decltype(integer)*>(&(integer))
#endif

// Makes a function a template, so that only the files that call it pay for what it instantiates.
#define NADARAYA_LAZY template <class = void>

// A linker keeps one copy of an inline function. With a namespace for each build target, each file
// keeps the tile loop that was built for it. The public templates, and Eigen's, are still shared.
#if !defined(NADARAYA_GNU)
#define NADARAYA_TARGET for_standard
#elif defined(__AVX512F__)
#define NADARAYA_TARGET for_avx512
#elif defined(__AVX2__)
#define NADARAYA_TARGET for_avx2
#elif defined(__AVX__)
#define NADARAYA_TARGET for_avx
#else
#define NADARAYA_TARGET for_baseline
#endif

/// The library.
namespace nadaraya {
inline namespace NADARAYA_TARGET {
namespace detail {}
}  // namespace NADARAYA_TARGET
}  // namespace nadaraya
