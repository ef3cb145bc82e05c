// The instruction set in use.
#pragma once

#include <string_view>

#include "nadaraya/detail/simd/cpu.hpp"

namespace nadaraya {
/// The instruction set in use: "baseline", "avx2" or "avx512". It is the best that the processor
/// has, up to the environment variable NADARAYA_MAX_ISA. Throws if that names none.
inline std::string_view isa() {
  constexpr std::array<std::string_view, 3> names{"baseline", "avx2", "avx512"};
  return names[static_cast<std::size_t>(detail::active_isa())];
}

}  // namespace nadaraya
