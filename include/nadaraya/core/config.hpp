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

// Loops over registers have to be unrolled, or their arrays stay in memory at -O2.
#define NADARAYA_UNROLL _Pragma("GCC unroll 32")

#if defined(__x86_64__)
#define NADARAYA_X86
#endif
