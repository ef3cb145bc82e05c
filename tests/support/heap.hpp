// Watches the heap. Only the memory tests link this, with the linker's --wrap of malloc.
#pragma once

#include <functional>

namespace tests {

struct HeapUse {
  long allocations = 0;
  long peak_bytes = 0;  // above what was held before
};

HeapUse heap_use_of(const std::function<void()>& work);

}  // namespace tests
