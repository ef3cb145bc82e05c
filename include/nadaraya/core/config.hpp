// The version, and what the headers ask of the compiler.
#pragma once

#include <Eigen/Core>

#define NADARAYA_VERSION_MAJOR 0
#define NADARAYA_VERSION_MINOR 1
#define NADARAYA_VERSION_PATCH 0

static_assert(EIGEN_VERSION_AT_LEAST(3, 4, 0), "nadaraya needs Eigen 3.4 or later");

// Code on packs has no instruction set of its own. It takes that of the function it is inlined
// into, so all of it has to be inlined, a user's formula too. NADARAYA_INLINE_CALLS marks the
// functions that call such a formula.
#ifdef __clang__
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

// Marks what runs once in a call. Kept apart, it is compiled once, and not for each set of options.
#define NADARAYA_ONCE [[gnu::noinline]]

// Loops over registers have to be unrolled, or their arrays stay in memory at -O2.
#define NADARAYA_UNROLL _Pragma("GCC unroll 32")

#if defined(__x86_64__)
#define NADARAYA_X86
#endif

// A linker keeps one copy of an inline function. With a namespace for each build target, a file
// that was built for the baseline never gets the copy of one that was built for a newer processor.
#if defined(__AVX512F__)
#define NADARAYA_TARGET for_avx512
#elif defined(__AVX2__)
#define NADARAYA_TARGET for_avx2
#elif defined(__AVX__)
#define NADARAYA_TARGET for_avx
#else
#define NADARAYA_TARGET for_baseline
#endif

namespace nadaraya {
inline namespace NADARAYA_TARGET {
namespace detail {}
}  // namespace NADARAYA_TARGET
}  // namespace nadaraya
