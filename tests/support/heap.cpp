#include "tests/support/heap.hpp"

#include <atomic>
#include <cstdlib>
#include <malloc.h>
#include <new>

namespace {

std::atomic<long> allocations;
std::atomic<long> held;
std::atomic<long> peak;

void* counted(void* block) {
  ++allocations;
  const long now = held += static_cast<long>(malloc_usable_size(block));
  for (long seen = peak; now > seen && !peak.compare_exchange_weak(seen, now);) {
  }
  return block;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker's names
extern "C" {
void* __real_malloc(std::size_t bytes);
void* __real_calloc(std::size_t count, std::size_t bytes);
void __real_free(void* block);

void* __wrap_malloc(std::size_t bytes) { return counted(__real_malloc(bytes)); }
void* __wrap_calloc(std::size_t count, std::size_t bytes) {
  return counted(__real_calloc(count, bytes));
}
void __wrap_free(void* block) {
  held -= static_cast<long>(malloc_usable_size(block));
  __real_free(block);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

void* operator new(std::size_t bytes) {
  void* const block = __wrap_malloc(bytes);
  return block != nullptr ? block : throw std::bad_alloc();
}
void* operator new[](std::size_t bytes) { return operator new(bytes); }
void operator delete(void* block) noexcept { __wrap_free(block); }
void operator delete[](void* block) noexcept { __wrap_free(block); }
void operator delete(void* block, std::size_t /*bytes*/) noexcept { __wrap_free(block); }
void operator delete[](void* block, std::size_t /*bytes*/) noexcept { __wrap_free(block); }

tests::HeapUse tests::heap_use_of(const std::function<void()>& work) {
  const long before = held;
  peak = before;
  allocations = 0;
  work();
  return {allocations, peak - before};
}
