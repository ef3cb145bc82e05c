// The instruction set, chosen once at run time.
#pragma once

#include <cstdlib>
#include <string_view>

#include "nadaraya/core/error.hpp"

namespace nadaraya {
namespace detail {

enum class IsaLevel { baseline, avx2, avx512 };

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
  if (name == "avx2") return IsaLevel::avx2;
  require(name.empty() || name == "avx512", "isa",
          "NADARAYA_MAX_ISA must be baseline, avx2 or avx512, but is \"", value, "\"");
  return IsaLevel::avx512;
}

[[gnu::noinline]] inline IsaLevel choose_isa() {
  return std::min(supported_isa(), isa_cap(std::getenv("NADARAYA_MAX_ISA")));
}

inline IsaLevel active_isa() {
  static const IsaLevel level = choose_isa();
  return level;
}

}  // namespace detail

/// The instruction set in use: "baseline", "avx2" or "avx512". It is the best that the processor
/// has, up to the environment variable NADARAYA_MAX_ISA. Throws if that holds another word.
inline std::string_view isa() {
  constexpr std::array<std::string_view, 3> names{"baseline", "avx2", "avx512"};
  return names[static_cast<std::size_t>(detail::active_isa())];
}

}  // namespace nadaraya
