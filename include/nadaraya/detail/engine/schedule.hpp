// The tasks of a call, and the scratch memory of the workers that run them.
#pragma once

#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/detail/engine/running_sums.hpp"
#include "nadaraya/detail/engine/tiling.hpp"

namespace nadaraya::detail {

/// Calls `body(task, memory)` for each task, with its worker's arena. To find the arena's size,
/// `lay_out` first takes from an empty one what a body will take. `work` is in multiply-adds.
NADARAYA_ONCE inline void run_tasks(const AnyExecutor& executor, WorkspaceLoan& workspace,
                                    Index tasks, double work, Callback<Arena&> lay_out,
                                    Callback<Index, Arena&> body) {
  Arena sizes;
  lay_out(sizes);
  const Index workers = executor.workers_for(tasks, work);
  if (sizes.used == 0) {
    return executor.run(tasks, workers, [&](Index task, Index /*worker*/) {
      Arena none;
      body(task, none);
    });
  }
  // Each worker's memory starts with a line that says whether it has had a task.
  const Index size = 64 + sizes.used;
  auto* const memory = workspace.reserve<std::byte>(Use::workers, workers * size);
  for (Index worker = 0; worker < workers; ++worker) memory[worker * size] = std::byte{0};
  executor.run(tasks, workers, [&](Index task, Index worker) {
    std::byte* const start = memory + worker * size;
    Arena own{start + 64, 0, std::exchange(*start, std::byte{1}) != std::byte{0}};
    body(task, own);
  });
}

/// What all the tasks of a pass over the tiles share.
template <class T>
struct Schedule {
  const Params<T>& params;
  WorkspaceLoan& workspace;
  Tiling tiling;

  NADARAYA_ONCE Schedule(const Params<T>& of, WorkspaceLoan& memory,
                         BlockSize size = BlockSize::balanced)
      : params(of), workspace(memory), tiling(of.shape, of.sequences, sizeof(T), size) {
    // Many workers need all long tasks to start early, and rarely get two blocks of one head.
    const bool has_many_workers = of.executor.concurrency() > 4;
    if (has_many_workers) tiling.kept_tiles = 0;
    tiling.mixes_heads = has_many_workers || (tiling.split_rows > 0 && heads_share_pages());
    if (of.skips_by_reach) of.kernel.skipping->build_boxes(of, memory);
  }

  void run(Index tasks, Callback<Arena&> lay_out, Callback<Index, Arena&> body) const {
    run_tasks(params.executor, workspace, tasks, tiling.work, lay_out, body);
  }

 private:
  /// Whether the heads of a token lie in one page of memory, as with token-major keys. Running the
  /// heads together then saves address translations.
  [[nodiscard]] bool heads_share_pages() const {
    const Sequence& first = params.sequences.front();
    if (params.shape.kv_heads < 2 || first.keys.empty()) return false;
    const auto address = [&](Index head) {
      return params.keys.address_of(first.batch, head, first.index_of_key(first.keys.begin));
    };
    return std::abs(address(1) - address(0)) <= 4096;
  }
};

/// The two steps of skipping keys that are out of reach. adapters/reach.hpp implements them.
template <class T>
struct Skipping {
  void (*build_boxes)(const Params<T>&, WorkspaceLoan&);
  void (*for_each_tile)(const Schedule<T>&, const Block&, const Rows<T>& queries, Index most_keys,
                        const SumsSoFar<T>*, Callback<Span> visit);
};

}  // namespace nadaraya::detail
