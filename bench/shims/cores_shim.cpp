// A simulation of many cores, behind the C interface of shim.cpp. A call runs on one thread, but is
// cut and ordered as for many. Each task's time is recorded, and the schedule is replayed.
#include <chrono>
#include <queue>

#include "bench/shims/shim.hpp"

using namespace bench;

namespace {

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/// An executor whose loops are timed task by task. All between them counts as serial.
struct Replay {
  Index count;
  double saved = 0;  // by running the loops on all workers

  [[nodiscard]] Index concurrency() const { return count; }
  void parallel_for(Index n, auto&& task) {
    for (Index i = 0; i < n; ++i) task(i);
  }

  void run_tasks(Index tasks, Index workers, nw::detail::Callback<Index, Index> run) {
    constexpr double waking = 20e-6;  // assumed, for each loop
    std::priority_queue<double, std::vector<double>, std::greater<>> idle;  // since when
    for (Index worker = 0; worker < workers; ++worker) idle.push(waking);
    const nw::detail::FlushDenormals flush;
    const double start = now();
    double end = 0;
    for (Index task = 0; task < tasks; ++task) {
      const double since = idle.top();
      idle.pop();
      const double before = now();
      run(task, 0);  // a real worker has its scratch memory in a cache of its own
      const double until = since + now() - before;
      idle.push(until);
      end = std::max(end, until);
    }
    saved += now() - start - end;
  }
};

/// The library hands its tasks to this overload, in place of its own queue.
void spread_tasks(Replay& replay, Index tasks, Index workers,
                  nw::detail::Callback<Index, Index> run) {
  replay.run_tasks(tasks, workers, run);
}

template <class Call>
double replayed(Index workers, const Call& call) {
  Replay replay{workers};
  const double start = now();
  call(replay);
  return now() - start - replay.saved;
}

}  // namespace

/// Each returns the seconds that the call would take on so many workers.
EXPORTED double replay_attention(Index workers, const Workload* w, const float* q, const float* k,
                                 const float* v, float* out) {
  return replayed(workers, [&](Replay& replay) {
    w->with_options([&](const auto&... options) {
      nw::attention_into(query_view(*w, out), query_view(*w, q), key_view(*w, k), key_view(*w, v),
                         options..., replay, workspace());
    });
  });
}

EXPORTED double replay_gradients(Index workers, const Workload* w, const float* q, const float* k,
                                 const float* v, const float* gradient) {
  static nw::Gradients<float> kept;
  static nw::Partial<float> saved;
  return replayed(workers, [&](Replay& replay) {
    nw::partial_into(saved, query_view(*w, q), key_view(*w, k), key_view(*w, v), nw::ScaledDot{},
                     nw::Causal{}, replay, workspace());
    nw::backward_into(kept, query_view(*w, gradient), query_view(*w, q), key_view(*w, k),
                      key_view(*w, v), saved, nw::Causal{}, replay, workspace());
  });
}

/// At the points themselves, which have two columns.
EXPORTED double replay_fit(Index workers, Index count, double bandwidth, const float* x,
                           const float* y, float* out) {
  const nw::Heads points(x, {1, 1, count, 2});
  return replayed(workers, [&](Replay& replay) {
    nw::smooth_into(nw::Heads(out, {1, 1, count, 1}), points, points,
                    nw::Heads(y, {1, 1, count, 1}), nw::Gaussian{bandwidth}, replay, workspace());
  });
}
