// The backward pass on the cells of `SelectedKeys` and `SelectedBlocks`. Any chunk may add to any
// key. So the chunks of a key head are dealt out to a few tasks, each of which has its own copy of
// the keys' gradients, and the copies are added up in order.
#pragma once

#include "nadaraya/detail/backward/tasks.hpp"
#include "nadaraya/detail/routes/cells.hpp"

namespace nadaraya::detail {

template <class T>
class SelectedGradients {
 public:
  SelectedGradients(const Params<T>& params, const KeyLists& selected,
                    const BackwardParams<T>& back)
      : params_(without_lists(params)), lists_(selected), back_(back) {}

  /// Adds the gradients of the sequences that gain by it, and returns the others.
  std::span<Sequence> run(WorkspaceLoan& workspace, std::vector<double>& parameters) {
    const std::span<Sequence> all = params_.sequences;
    auto end = all.begin();
    for (Sequence& sequence : all) {
      if (is_sparse(sequence)) std::swap(sequence, *end++);
    }
    if (end == all.begin()) return all;
    params_.sequences = {all.begin(), end};
    const CellSizes sizes(shape(), lists_, params_.sequences);
    Schedule<T> schedule(params_, workspace, BlockSize::large);
    sizes.apply_to(schedule.tiling);
    schedule.tiling.block_rows = std::max(sizes.cell_rows, shape().group());
    shorten_tiles(schedule);
    const Index units = deal_out();

    // With very many parameters, one task runs several units.
    const Index count = std::ssize(parameters);
    const Index tasks = std::clamp<Index>((Index{1} << 21) / std::max<Index>(1, count), 1, units);
    std::vector<double> sums(static_cast<std::size_t>(tasks * count));
    schedule.run(
        tasks,
        [&](Arena& memory) {
          Cells(shape(), lists_, sizes, memory);
          BackwardLoop<T>(schedule, back_, memory);
        },
        [&](Index task, Arena& worker) {
          for (Index unit = task; unit < units; unit += tasks, worker.was_used = true)
            run_unit(schedule, sizes, unit, worker, sums.data() + task * count);
        });
    for (Index task = 0; task < tasks; ++task)
      add_array(parameters.data(), sums.data() + task * count, count);
    for (const Part& part : std::span(parts_).subspan(1)) {
      add_array(back_.of_keys.data(), part.sums[0].data(), part.sums[0].size());
      add_array(back_.of_values.data(), part.sums[1].data(), part.sums[1].size());
    }
    return {end, all.end()};
  }

 private:
  struct Part {
    BackwardParams<T> back;
    std::array<Matrix<T>, 2> sums = {};
    std::array<Matrix<T>, 2> lost = {};
  };

  [[nodiscard]] const Shape& shape() const { return params_.shape; }

  /// A gathered key costs about as much as 24 more rows on a tile.
  [[nodiscard]] bool is_sparse(const Sequence& sequence) const {
    const CellPlan plan(shape(), lists_, sequence);
    return plan.is_by_blocks ||
           plan.listed_keys * (plan.members + 24) < sequence.keys.size() * plan.members;
  }

  /// A copy pays where each key is met many times.
  [[nodiscard]] Index parts_of(const Sequence& sequence) const {
    const CellPlan plan(shape(), lists_, sequence);
    const Index meetings = sequence.queries.size() * plan.listed_keys / (sequence.keys.size() + 1);
    return std::clamp<Index>(std::min({8 / shape().kv_heads, plan.chunks, meetings / 8}), 1, 4);
  }

  /// Makes the parts, and returns the number of units: parts of a key head of a sequence.
  Index deal_out() {
    Index units = 0;
    Index most_parts = 1;
    bool has_many_additions = false;
    for (Sequence& sequence : params_.sequences) {
      const CellPlan plan(shape(), lists_, sequence);
      sequence.first_task = units;
      units += shape().kv_heads * parts_of(sequence);
      most_parts = std::max(most_parts, parts_of(sequence));
      // The additions that one key may get; see `many_blocks`.
      sequence.blocks =
          sequence.queries.size() * (shape().group() / plan.members) /
          (plan.is_by_blocks ? CellSizes::queries_in_cell(plan, plan.chunk_queries) : 1);
      has_many_additions = has_many_additions || sequence.blocks >= many_blocks;
    }
    parts_.assign(static_cast<std::size_t>(most_parts), {back_});
    for (Part& part : parts_) {
      if (&part != parts_.data()) {
        part.back.of_keys = zeros_like(back_.of_keys, part.sums[0]);
        part.back.of_values = zeros_like(back_.of_values, part.sums[1]);
      }
      if (has_many_additions) part.back.compensate(part.lost);
    }
    return units;
  }

  void run_unit(const Schedule<T>& schedule, const CellSizes& sizes, Index unit, Arena memory,
                double* parameters) const {
    const Sequence& sequence = sequence_of_task(params_.sequences, unit);
    const CellPlan plan(shape(), lists_, sequence);
    const Index parts = parts_of(sequence);
    const Index part = (unit - sequence.first_task) % parts;
    const Index kv_head = (unit - sequence.first_task) / parts;
    const Cells cells(shape(), lists_, sizes, memory);
    BackwardLoop<T> loop(schedule, parts_.begin()[part].back, memory);
    for (Index chunk = part; chunk < plan.chunks; chunk += parts) {
      const Span queries = Tiling::piece(sequence.queries, plan.chunk_queries, chunk);
      // The sinks need the `dots` of the rows that are in no cell too.
      for (Index query = queries.begin; back_.wanted.sinks && query < queries.end; ++query)
        loop.run_cell({&sequence, kv_head, {query, query + 1}, {}}, parameters);
      cells.for_each({&sequence, kv_head, queries, {}}, plan,
                     [&](const Block& cell) { loop.run_cell(cell, parameters); });
    }
  }

  Params<T> params_;
  ListReader lists_;
  const BackwardParams<T>& back_;
  std::vector<Part> parts_;
};

template <class T>
NADARAYA_ONCE std::span<Sequence> add_selected_gradients(const Params<T>& params,
                                                         const KeyLists& selected,
                                                         const BackwardParams<T>& back,
                                                         WorkspaceLoan& workspace,
                                                         std::vector<double>& parameters) {
  return SelectedGradients<T>(params, selected, back).run(workspace, parameters);
}

}  // namespace nadaraya::detail
