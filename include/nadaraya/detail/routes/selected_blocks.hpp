// The route for `SelectedBlocks`: the tiles run on each cell, and its sums join those of its chunk.
#pragma once

#include "nadaraya/detail/routes/cells.hpp"
#include "nadaraya/detail/routes/tiles.hpp"

namespace nadaraya::detail {

/// One worker's sums over a chunk.
template <class T>
class ChunkSums {
 public:
  ChunkSums(const Schedule<T>& schedule, const ListReader& lists, const CellSizes& sizes,
            Arena& memory)
      : params_(schedule.params),
        cells_(params_.shape, lists, sizes, memory),
        cell_(schedule, memory),
        sums_(sizes.chunk_queries * params_.shape.group(), params_.shape.value_dim, memory),
        is_compensated_(lists.length() > 128 && lists.block() >= 16),
        lost_(is_compensated_ ? sizes.chunk_queries * params_.shape.group() : 0,
              params_.shape.value_dim, memory) {}

  const RunningSums<T>& add_up(const Block& chunk, const CellPlan& plan) {
    const Index rows = chunk.rows(params_.shape.group());
    sums_.clear(rows, params_.is_logarithmic());
    if (is_compensated_) lost_.clear_sums(rows);
    cells_.for_each(chunk, plan, [&](const Block& cell) {
      cell_.add_up(cell, cell_.own());
      join(cell);
    });
    return sums_;
  }

 private:
  /// sums = e^(m - m') sums + e^(cell's m - m') cell's sums, for each row of the cell.
  void join(const Block& cell) const {
    vectorized<T>([&cell, own = cell_.own(), sums = sums_, lost = lost_,
                   group = params_.shape.group(),
                   is_compensated = is_compensated_]<class P>() NADARAYA_INLINE_LAMBDA {
      const auto place_of = [&](Index i) NADARAYA_INLINE_LAMBDA {
        const QueryRow& row = cell.listed.begin()[std::min(i, std::ssize(cell.listed) - 1)];
        return (row.query - cell.queries.begin - cell.kv_head) * group + row.head;
      };
      for (Index i = 0; i < std::ssize(cell.listed); ++i) {
        const Index row = place_of(i);
        const T top = std::max(sums.running_max[row], own.running_max[i]);
        // A factor is never 0, which would turn an infinite sum into NaN.
        const auto rescale = [&](T from) NADARAYA_INLINE_LAMBDA {
          return from == top
                     ? P(1)
                     : larger(relative_weight(P(from - top)), P(std::numeric_limits<T>::min()));
        };
        const P ours = rescale(std::exchange(sums.running_max[row], top));
        const P theirs = rescale(own.running_max[i]);
        // Very many additions need Kahan's step.
        const auto add = [&](P sum, const P& more, P& rest) NADARAYA_INLINE_LAMBDA {
          sum *= ours;
          rest = fma(more, theirs, rest * ours);
          carry(sum, rest);
          return sum;
        };
        const T* const ahead = sums.values + place_of(i + 4) * sums.stride;
        for (Index c = 0, at = row * sums.stride; c < sums.stride; c += P::lanes, at += P::lanes) {
          prefetch_line<false>(ahead + c, 0);
          const P more = P::load(own.values + i * own.stride + c);
          if (is_compensated) {
            P rest = P::load(lost.values + at);
            add(P::load(sums.values + at), more, rest).store(sums.values + at);
            rest.store(lost.values + at);
          } else {
            fma(P::load(sums.values + at), ours, more * theirs).store(sums.values + at);
          }
        }
        P rest = is_compensated ? lost.total[row] : 0;
        sums.total[row] = add(P(sums.total[row]), P(own.total[i]), rest).value[0];
        if (is_compensated) lost.total[row] = rest.value[0];
      }
    });
  }

  const Params<T>& params_;
  Cells cells_;
  BlockSums<T> cell_;
  RunningSums<T> sums_;
  bool is_compensated_;
  RunningSums<T> lost_;
};

template <class T>
NADARAYA_ONCE void run_on_selected_blocks(const Params<T>& given, const KeyLists& selected,
                                          WorkspaceLoan& workspace, const Results<T>& results) {
  const ListReader lists(selected);
  const Params<T> params = without_lists(given);
  const Shape& shape = params.shape;
  const CellSizes sizes(shape, lists, params.sequences);
  Schedule<T> schedule(params, workspace, BlockSize::large);
  sizes.apply_to(schedule.tiling);
  Index tasks = 0;
  for (Sequence& sequence : params.sequences) {
    sequence.first_task = tasks;
    tasks += shape.kv_heads * CellPlan(shape, lists, sequence).chunks;
  }
  const Output<T> output(params, results);
  schedule.run(
      tasks, [&](Arena& memory) { ChunkSums<T>(schedule, lists, sizes, memory); },
      [&](Index task, Arena& memory) {
        const Sequence& sequence = sequence_of_task(params.sequences, task);
        const CellPlan plan(shape, lists, sequence);
        const Index own = task - sequence.first_task;
        const Block chunk{&sequence,
                          own / plan.chunks,
                          Tiling::piece(sequence.queries, plan.chunk_queries, own % plan.chunks),
                          {}};
        ChunkSums<T> worker(schedule, lists, sizes, memory);
        output.finish(chunk, worker.add_up(chunk, plan));
      });
}

}  // namespace nadaraya::detail
