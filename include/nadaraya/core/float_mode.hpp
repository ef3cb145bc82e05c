// The floating-point mode in which the library works.
#pragma once

#include <cstdint>

#include "nadaraya/core/config.hpp"

namespace nadaraya::detail {

/// For its lifetime, this thread treats denormal numbers as 0, which processors may otherwise take
/// a hundred times as long over. It also rounds to nearest and traps nothing, so that all threads
/// give the same bits. Without compiler extensions it does nothing.
class FlushDenormals {
 public:
  FlushDenormals() : callers_(read()) { write(flushing); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { write(callers_); }

 private:
#if defined(NADARAYA_X86)
  using Mode = std::uint32_t;
  static constexpr Mode flushing = 0x9fc0;  // MXCSR: flush to zero, denormals are zero, no traps
  static Mode read() { return __builtin_ia32_stmxcsr(); }
  static void write(Mode mode) {
    asm volatile("" ::: "memory");
    __builtin_ia32_ldmxcsr(mode);
    asm volatile("" ::: "memory");
  }
#elif defined(NADARAYA_NEON)
  using Mode = std::uint64_t;
  static constexpr Mode flushing = Mode{1} << 24;  // FPCR: flush to zero
  static Mode read() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = int;
  static constexpr Mode flushing = 0;
  static Mode read() { return 0; }
  static void write(Mode /*mode*/) {}
#endif

  Mode callers_;
};

}  // namespace nadaraya::detail
