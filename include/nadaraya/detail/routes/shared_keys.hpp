// Sequences that share their first keys, as requests with one system prompt do, read them from
// memory once. Tasks that start at the same key run one after another, and so find it in the cache.
//
// Only the order of the tasks changes, so the bits of the result stay the same.
#pragma once

#include "nadaraya/detail/engine/schedule.hpp"

namespace nadaraya::detail {

/// Returns the tasks in that order, or null if no two sequences start at the same key.
template <class T>
const Index* order_by_shared_keys(const Schedule<T>& schedule) {
  const Params<T>& params = schedule.params;
  const Index tasks = schedule.tiling.tasks;
  Index* const order = schedule.workspace.template reserve<Index>(Use::task_order, 2 * tasks);
  Index* const addresses = order + tasks;
  const auto address_of = [&](Index batch, Index head, Span keys) {
    return keys.empty() ? 0 : params.keys.address_of(batch, head, keys.begin);
  };
  const auto sort = [&](Index count) {
    for (Index i = 0; i < count; ++i) order[i] = i;
    std::sort(order, order + count, [=](Index a, Index b) {
      return addresses[a] != addresses[b] ? addresses[a] < addresses[b] : a < b;
    });
  };

  Index count = 0;
  for (const Sequence& sequence : params.sequences) {
    if (!sequence.keys.empty()) addresses[count++] = address_of(sequence.batch, 0, sequence.keys);
  }
  sort(count);
  const auto start_together = [=](Index a, Index b) { return addresses[a] == addresses[b]; };
  if (std::adjacent_find(order, order + count, start_together) == order + count) return nullptr;

  for (Index task = 0; task < tasks; ++task) {
    const Block block = schedule.tiling.block(task);
    addresses[task] = address_of(block.sequence->batch, block.kv_head, block.keys);
  }
  sort(tasks);
  return order;
}

}  // namespace nadaraya::detail
