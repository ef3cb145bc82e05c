// Scratch memory that outlives a call.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <memory>
#include <utility>

#include "nadaraya/core/error.hpp"

namespace nadaraya {
namespace detail {

/// Memory that starts at a cache line and only grows. It keeps nothing when it grows or is copied.
class Buffer {
 public:
  Buffer() = default;
  Buffer(const Buffer& /*other*/) {}
  Buffer(Buffer&& other) noexcept
      : memory_(std::move(other.memory_)), bytes_(std::exchange(other.bytes_, 0)) {}
  Buffer& operator=(Buffer other) noexcept {
    std::swap(memory_, other.memory_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Buffer() = default;

  template <class T>
  T* reserve(Index count) {
    const Index needed = count * static_cast<Index>(sizeof(T));
    if (needed > bytes_) grow(needed);
    if (memory_ == nullptr) return nullptr;
    const auto address = reinterpret_cast<std::uintptr_t>(memory_.get());
    return reinterpret_cast<T*>(memory_.get() + (alignment - address % alignment) % alignment);
  }

  [[nodiscard]] Index bytes() const { return bytes_; }

 private:
  static constexpr std::size_t alignment = 64;

  // By half at least, so that a slowly growing need allocates rarely.
  NADARAYA_ONCE void grow(Index needed) {
    const Index bytes = std::max(needed, bytes_ + bytes_ / 2);
    memory_.reset(new std::byte[static_cast<std::size_t>(bytes) + alignment]);
    bytes_ = bytes;
  }

  std::unique_ptr<std::byte[]> memory_;
  Index bytes_ = 0;
};

/// Cuts arrays from a block of memory, each at a cache line. With no block it only adds up the
/// sizes.
struct Arena {
  std::byte* block = nullptr;
  Index used = 0;
  bool was_used = false;  // by an earlier task of the same worker, which took the same arrays

  template <class T>
  T* take(Index count) {
    T* start = block != nullptr ? reinterpret_cast<T*>(block + used) : nullptr;
    used += round_up(count * static_cast<Index>(sizeof(T)), 64);
    return start;
  }
};

/// The buffers of one call of the engine.
enum class Use {
  sequences,
  positions,
  selection,
  screen,
  task_order,
  boxes,
  workers,
  splits,
  normalizers,
  key_totals,
  row_dots,
  column_totals,
  ordered,
  staged_output,
  count
};

/// The buffers of one call, and whether a call has them.
struct BufferSet {
  struct Flag : std::atomic<bool> {
    Flag() : atomic(false) {}
    Flag(const Flag& /*other*/) noexcept : atomic(false) {}
    Flag& operator=(const Flag& /*other*/) noexcept { return *this; }
  };

  std::array<Buffer, static_cast<std::size_t>(Use::count)> buffers;
  Flag is_lent;
};

class WorkspaceLoan;

}  // namespace detail

/// An option that keeps a call's scratch memory for the next call. Once it has grown to fit, the
/// `_into` calls allocate nothing, unless their kernel maps the rows. It serves one call at a time,
/// and a second one throws. A copy starts empty.
class Workspace {
 public:
  /// The memory held.
  [[nodiscard]] Index bytes() const {
    Index total = 0;
    for (const detail::BufferSet* set : {&inner_, &outer_}) {
      for (const detail::Buffer& buffer : set->buffers) total += buffer.bytes();
    }
    return total;
  }

 private:
  friend class detail::WorkspaceLoan;

  detail::BufferSet inner_;  // for the engine
  detail::BufferSet outer_;  // for a caller of the engine, which keeps them meanwhile
};

namespace detail {

/// The caller's workspace for the length of a call, or else one of the call's own.
class WorkspaceLoan {
 public:
  NADARAYA_ONCE WorkspaceLoan(const char* call, Workspace* given, bool is_outer = false)
      : set_(given == nullptr ? &own_
             : is_outer       ? &given->outer_
                              : &given->inner_) {
    require(given == nullptr || !set_->is_lent.exchange(true, std::memory_order_acquire), call,
            "the Workspace is in use by another call");
  }
  WorkspaceLoan(const WorkspaceLoan&) = delete;
  WorkspaceLoan& operator=(const WorkspaceLoan&) = delete;
  NADARAYA_ONCE ~WorkspaceLoan() { set_->is_lent.store(false, std::memory_order_release); }

  [[nodiscard]] bool is_kept() const { return set_ != &own_; }

  /// A caller with the outer buffers names them by an enum of its own.
  template <class T, class Name>
  T* reserve(Name use, Index count) {
    static_assert(static_cast<int>(Name::count) <= static_cast<int>(Use::count));
    return set_->buffers[static_cast<std::size_t>(use)].template reserve<T>(count);
  }

  /// An arena with room for what `lay_out` takes from it.
  template <class LayOut>
  Arena arena_for(Use use, const LayOut& lay_out) {
    Arena sizes;
    lay_out(sizes);
    return {reserve<std::byte>(use, sizes.used)};
  }

 private:
  BufferSet own_;
  BufferSet* set_;
};

}  // namespace detail
}  // namespace nadaraya
