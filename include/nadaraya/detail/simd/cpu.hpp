// Which instruction set runs: the best that the processor has, chosen once.
#pragma once

#include <cstdlib>
#include <string_view>

#include "nadaraya/core/error.hpp"

namespace nadaraya::detail {

enum class IsaLevel { baseline, avx2, avx512 };

/// What decides between the ways to multiply.
struct Processor {
  IsaLevel level = IsaLevel::baseline;
  bool has_neon = false;
  bool has_dots = false;  // of four bytes: VNNI in vectors of the level's width, or Arm's
  bool has_i8mm = false;

  [[nodiscard]] constexpr Index vector_bytes() const { return 16 << static_cast<int>(level); }
};

inline IsaLevel supported_isa() {
#ifdef NADARAYA_X86
  __builtin_cpu_init();
  // Every processor with these two also has F16C, which older compilers cannot ask for.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return IsaLevel::baseline;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
  return wide ? IsaLevel::avx512 : IsaLevel::avx2;
#else
  return IsaLevel::baseline;
#endif
}

/// The cap that a value of NADARAYA_MAX_ISA sets.
inline IsaLevel isa_cap(const char* value) {
  const std::string_view name = value != nullptr ? value : "";
  if (name == "baseline") return IsaLevel::baseline;
  if (name == "avx2" || name == "avx_vnni") return IsaLevel::avx2;
  require(
      name.empty() || name == "avx512" || name == "avx512bw", "isa",
      "NADARAYA_MAX_ISA must be baseline, avx2 or avx512, or else avx_vnni or avx512bw, but is \"",
      value, "\"");
  return IsaLevel::avx512;
}

NADARAYA_ONCE inline IsaLevel choose_isa() {
  return std::min(supported_isa(), isa_cap(std::getenv("NADARAYA_MAX_ISA")));
}

inline IsaLevel active_isa() {
  static const IsaLevel level = choose_isa();
  return level;
}

}  // namespace nadaraya::detail
