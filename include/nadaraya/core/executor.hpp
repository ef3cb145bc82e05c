// What an executor is, and how tasks are spread over one.
#pragma once

#include <atomic>
#include <exception>

#include "nadaraya/core/error.hpp"
#include "nadaraya/core/float_mode.hpp"

namespace nadaraya {
namespace detail {

/// A borrowed function, so that what calls it is compiled once.
template <class... Arguments>
class Callback {
 public:
  template <class F>
  requires(!std::same_as<F, Callback>) Callback(const F& function)
      : function_(&function), call_([](const void* f, Arguments... arguments) {
          (*static_cast<const F*>(f))(arguments...);
        }) {}

  void operator()(Arguments... arguments) const { call_(function_, arguments...); }

 private:
  const void* function_;
  void (*call_)(const void*, Arguments...);
};

}  // namespace detail

/// `parallel_for(n, task)` calls `task(i)` once for each i below n, and returns when all are done.
/// `concurrency()` is how many can run at once. The tasks that the library passes never throw.
template <class E>
concept Executor = requires(E& executor, Index n, detail::Callback<Index> task) {
  { executor.concurrency() } -> std::convertible_to<Index>;
  executor.parallel_for(n, task);
};

namespace detail {

/// The numbers of the tasks not yet taken, shared by all workers. The first exception ends the run.
class TaskQueue {
 public:
  explicit TaskQueue(Index count) : count_(count) {}

  void drain(Index worker, const Callback<Index, Index>& run) noexcept {
#ifdef __cpp_exceptions
    try {
#endif
      for (Index task = next_++; task < count_; task = next_++) run(task, worker);
#ifdef __cpp_exceptions
    } catch (...) {
      next_ = count_;
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
#endif
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  Index count_;
  std::atomic<Index> next_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

/// Calls `run(task, worker)` for each task. Each worker takes the next task when it is free.
template <class E>
void spread_tasks(E& executor, Index tasks, Index workers, Callback<Index, Index> run) {
  TaskQueue queue(tasks);
  // The mode is set inside the task, or threads that the executor starts would inherit it.
  const auto work = [&](Index worker) {
    const FlushDenormals flush;
    queue.drain(worker, run);
  };
  Callback<Index> task(work);
  executor.parallel_for(workers, task);
  queue.rethrow();
}

/// Any executor, or none. It is an executor itself.
class AnyExecutor {
 public:
  AnyExecutor() = default;

  template <class E>
  requires(!std::same_as<std::remove_const_t<E>, AnyExecutor> &&
           Executor<E>) explicit AnyExecutor(E& executor)
      : executor_(&executor),
        concurrency_(std::max<Index>(1, static_cast<Index>(executor.concurrency()))),
        spread_([](const void* self, Index tasks, Index workers, Callback<Index, Index> run) {
          spread_tasks(*const_cast<E*>(static_cast<const E*>(self)), tasks, workers, run);
        }) {}

  [[nodiscard]] Index concurrency() const { return concurrency_; }
  void parallel_for(Index n, Callback<Index> task) const {
    run(n, std::min(n, concurrency_), [&](Index i, Index /*worker*/) { task(i); });
  }

  [[nodiscard]] bool is_set() const { return executor_ != nullptr; }

  /// The workers worth waking for tasks that take this many multiply-adds together.
  [[nodiscard]] Index workers_for(Index tasks, double work) const {
    constexpr double work_for_a_worker = 1 << 17;
    const double worthwhile = std::min(work / work_for_a_worker, static_cast<double>(tasks));
    return std::clamp<Index>(static_cast<Index>(worthwhile), 1, concurrency_);
  }

  /// Calls `run(task, worker)` for each task. A worker takes one task at a time.
  void run(Index tasks, Index workers, const Callback<Index, Index>& run) const {
    if (workers > 1) return spread_(executor_, tasks, workers, run);
    const FlushDenormals flush;
    for (Index task = 0; task < tasks; ++task) run(task, 0);
  }

  /// Calls `body` with pieces of a long range, each of whose items takes a few nanoseconds.
  void for_pieces(Index count, Index piece, Callback<Span> body) const {
    const Index tasks = divide_up(count, piece);
    run(tasks, workers_for(tasks, 32 * static_cast<double>(count)), [&](Index task, Index) {
      body({task * piece, std::min(count, (task + 1) * piece)});
    });
  }

 private:
  const void* executor_ = nullptr;
  Index concurrency_ = 1;
  void (*spread_)(const void*, Index, Index, Callback<Index, Index>) = nullptr;
};

}  // namespace detail
}  // namespace nadaraya
