// Refuses a matrix that cannot fit, before it has filled the memory piece by piece.
#pragma once

#include <new>

#include "nadaraya/core/error.hpp"

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace nadaraya::detail {

/// The machine has to have so many bytes, and grant them in one piece, which stays untouched.
inline void require_memory(const char* call, double bytes, const char* what, const char* advice) {
  if (bytes < 0x1p28) return;
  double installed = 0x1p47;
#ifdef _SC_PHYS_PAGES
  if (const long pages = sysconf(_SC_PHYS_PAGES); pages > 0)
    installed = static_cast<double>(pages) * static_cast<double>(sysconf(_SC_PAGESIZE));
#endif
  void* const granted =
      bytes < installed ? ::operator new(static_cast<std::size_t>(bytes), std::nothrow) : nullptr;
  const bool fits = granted != nullptr;
  ::operator delete(granted);
  require(fits, call, what, " needs ", std::ceil(bytes / 1e8) / 10,
          " GB, which is more memory than there is: ", advice);
}

}  // namespace nadaraya::detail
