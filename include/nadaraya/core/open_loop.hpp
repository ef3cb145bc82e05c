// A parallel loop that the threads of a pool may join while it is open.
#pragma once

#include <array>
#include <atomic>
#include <thread>

#include "nadaraya/core/executor.hpp"

namespace nadaraya::detail {

/// The caller waits only for the threads that came, never for one that is stuck behind other work.
/// Such a thread may arrive after the loop, its pool, or even `main` has ended. So it gets a ticket
/// for a door that is never destroyed, and that has no lock which `fork` could leave held.
class OpenLoop {
  struct alignas(64) Door {
    /// From the top: how often it has been used, whether it is open or taken, and the guests
    /// inside.
    std::atomic<std::uint64_t> state;
    OpenLoop* loop;
  };

  static constexpr std::uint64_t open = 1U << 16U;
  static constexpr std::uint64_t taken = 2 * open;
  static constexpr std::uint64_t one_use = 2 * taken;
  static constexpr std::uint64_t guests = open - 1;

 public:
  /// Small enough for a `std::function` to hold without allocating.
  struct Ticket {
    Door* door;
    std::uint64_t state;

    /// Helps with the tasks, unless the loop has closed.
    void operator()() const {
      for (std::uint64_t now = door->state; (now & ~guests) == state;) {
        if (!door->state.compare_exchange_weak(now, now + 1)) continue;
        door->loop->queue_.drain(0, door->loop->body_);
        --door->state;
        return;
      }
    }
  };

  OpenLoop(Index count, Callback<Index, Index> body) : queue_(count), body_(body) {
    static constinit std::array<Door, 256> doors{};
    for (Door& door : doors) {
      std::uint64_t state = door.state;
      if ((state & taken) != 0 || !door.state.compare_exchange_strong(state, state | taken))
        continue;
      door.loop = this;
      ticket_ = {&door, door.state += open};
      return;
    }
  }
  OpenLoop(const OpenLoop&) = delete;
  OpenLoop& operator=(const OpenLoop&) = delete;
  ~OpenLoop() { close(); }

  /// False if all doors are taken by other loops. The caller then works alone.
  [[nodiscard]] bool is_open() const { return ticket_.door != nullptr; }
  [[nodiscard]] Ticket ticket() const { return ticket_; }

  void finish() {
    queue_.drain(0, body_);
    close();
    queue_.rethrow();
  }

 private:
  void close() {
    Door* const door = std::exchange(ticket_.door, nullptr);
    if (door == nullptr) return;
    door->state -= open;
    // The guests are on their last task, so the wait is short.
    while ((door->state & guests) != 0) std::this_thread::yield();
    door->state += one_use - taken;
  }

  TaskQueue queue_;
  Callback<Index, Index> body_;
  Ticket ticket_{};
};

}  // namespace nadaraya::detail
