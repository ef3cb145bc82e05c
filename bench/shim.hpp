// What the files of the C interface share.
#pragma once

#include "bench/workload.hpp"

#define EXPORTED extern "C" [[gnu::visibility("default")]]

namespace nw = nadaraya;
using nw::Index;

namespace bench {

inline nw::Threads& threads() {
  static nw::Threads pool(1);
  return pool;
}

inline nw::Workspace& workspace() {
  static nw::Workspace memory;
  return memory;
}

}  // namespace bench
