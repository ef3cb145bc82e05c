// A parallel loop that the threads of a pool may join while it is open.
#pragma once

#include <array>
#include <atomic>
#include <thread>

#include "nadaraya/core/executor.hpp"

namespace nadaraya::detail {

/// The caller waits only for the threads that joined, never for one that is stuck behind other
/// work. Such a thread may start after the loop, its pool, or even `main` has ended. So it does not
/// point to the loop, but to a static slot that says whether the loop still runs. The slots are
/// atomics, since `fork` could leave a lock held.
class OpenLoop {
  struct alignas(64) Slot {
    /// From the high bits down: how often the slot has been used, whether a loop has taken it,
    /// whether threads may join, and how many are at work.
    std::atomic<std::uint64_t> state;
    OpenLoop* loop;
  };

  static constexpr std::uint64_t open = 1U << 16U;
  static constexpr std::uint64_t taken = 2 * open;
  static constexpr std::uint64_t one_use = 2 * taken;
  static constexpr std::uint64_t working = open - 1;

 public:
  /// The job that a thread of the pool is given. It is small enough for a `std::function` to hold
  /// without allocating.
  struct Ticket {
    Slot* slot;
    std::uint64_t state;

    /// Helps with the tasks, unless the loop has closed.
    void operator()() const {
      for (std::uint64_t now = slot->state; (now & ~working) == state;) {
        if (!slot->state.compare_exchange_weak(now, now + 1)) continue;
        slot->loop->queue_.drain(0, slot->loop->body_);
        --slot->state;
        return;
      }
    }
  };

  OpenLoop(Index count, Callback<Index, Index> body) : queue_(count), body_(body) {
    static constinit std::array<Slot, 256> all{};
    for (Slot& slot : all) {
      std::uint64_t state = slot.state;
      if ((state & taken) != 0 || !slot.state.compare_exchange_strong(state, state | taken))
        continue;
      slot.loop = this;
      ticket_ = {&slot, slot.state += open};
      return;
    }
  }
  OpenLoop(const OpenLoop&) = delete;
  OpenLoop& operator=(const OpenLoop&) = delete;
  ~OpenLoop() { close(); }

  /// False if all slots are taken by other loops. The caller then works alone.
  [[nodiscard]] bool is_open() const { return ticket_.slot != nullptr; }
  [[nodiscard]] Ticket ticket() const { return ticket_; }

  void finish() {
    queue_.drain(0, body_);
    close();
    queue_.rethrow();
  }

 private:
  void close() {
    Slot* const slot = std::exchange(ticket_.slot, nullptr);
    if (slot == nullptr) return;
    slot->state -= open;
    // The threads that joined are on their last task, so the wait is short.
    while ((slot->state & working) != 0) std::this_thread::yield();
    slot->state += one_use - taken;
  }

  TaskQueue queue_;
  Callback<Index, Index> body_;
  Ticket ticket_{};
};

}  // namespace nadaraya::detail
