// The instruction set that every processor of the build target has.
#pragma once

#include "nadaraya/detail/simd/isa/neon.hpp"
#include "nadaraya/detail/simd/isa/portable.hpp"
#include "nadaraya/detail/simd/isa/standard.hpp"

namespace nadaraya::detail {

#if defined(NADARAYA_NEON)
using Baseline = Neon;
#elif defined(NADARAYA_GNU)
using Baseline = Portable;
#else
using Baseline = Standard;
#endif

}  // namespace nadaraya::detail
