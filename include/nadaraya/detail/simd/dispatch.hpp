// Runs code that is written on packs with the instruction set in use.
#pragma once

#include "nadaraya/detail/simd/cpu.hpp"
#include "nadaraya/detail/simd/isa/avx2.hpp"
#include "nadaraya/detail/simd/isa/avx512.hpp"
#include "nadaraya/detail/simd/isa/baseline.hpp"

namespace nadaraya::detail {

/// Calls `body.operator()<P>()`, where P is the widest pack of T. The body is compiled once for
/// each instruction set, with all that it calls inlined. It is copied, so that the compiler knows
/// that no store changes what it captured.
template <class T, class Body>
NADARAYA_INLINE auto vectorized(const Body& body) {
#ifdef NADARAYA_X86
  const IsaLevel level = active_isa();
  if (level == IsaLevel::avx512) return Avx512::run<T>(body);
  if (level == IsaLevel::avx2) return Avx2::run<T>(body);
#endif
  return Baseline::run<T>(body);
}

/// The lanes of the widest pack of T.
template <class T>
Index active_lanes() {
  return (Baseline::bytes << static_cast<int>(active_isa())) / static_cast<Index>(sizeof(T));
}

}  // namespace nadaraya::detail
