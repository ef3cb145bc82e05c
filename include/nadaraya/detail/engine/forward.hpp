// The smoother itself: out_i = sum_j w_ij v_j / sum_j w_ij, streamed over the tiles.
#pragma once

#include "nadaraya/detail/engine/output.hpp"
#include "nadaraya/detail/engine/walk.hpp"

namespace nadaraya::detail {

template <class T>
class Forward {
 public:
  Forward(const Plan<T>& plan, const Results<T>& results)
      : plan_(plan), problem_(plan.problem), output_(problem_, results) {}

  NADARAYA_ONCE void run() {
    const Tiling& tiling = plan_.tiling;
    const Index width = problem_.shape.value_dim;
    if (tiling.split_rows > 0) {
      Carver memory;
      splits_ = Sums<T>(tiling.split_rows, width, memory);
      memory = {plan_.workspace.template reserve<std::byte>(Use::splits, memory.used)};
      splits_ = Sums<T>(tiling.split_rows, width, memory);
    }
    plan_.run(
        tiling.tasks, [&](Carver& memory) { Scratch(plan_, memory); },
        [&](Index task, Carver& memory) {
          Scratch scratch(plan_, memory);
          run_block(tiling.block(task), scratch);
        });
    for (Index task = 0; task < tiling.tasks && tiling.split_rows > 0; ++task)
      merge_splits(tiling.block(task));
  }

 private:
  struct Scratch {
    Walk<T> walk;
    Sums<T> sums;
    SettledSums<T> settled;
    T* keep;

    Scratch(const Plan<T>& plan, Carver& memory)
        : walk(plan, memory),
          sums(plan.tiling.block_rows, plan.problem.shape.value_dim, memory),
          settled(plan.tiling.block_rows, plan.problem.shape.value_dim, memory),
          keep(memory.take<T>(strip_rows + line<T>)) {}
  };

  [[nodiscard]] Index rows_in(const Block& block) const {
    return block.queries.size() * problem_.shape.group();
  }

  [[nodiscard]] Sums<T> sums_of_split(const Block& block, Index split) const {
    return splits_.from(block.first_split_row +
                        split * plan_.tiling.rows_in_split(*block.sequence));
  }

  void run_block(const Block& block, Scratch& scratch) const {
    const bool is_split = block.sequence->splits > 1;
    const Sums<T> sums = is_split ? sums_of_split(block, block.split) : scratch.sums;
    add_up(block, scratch, sums, false);
    if (!all_finite(sums.values, rows_in(block) * sums.stride)) add_up(block, scratch, sums, true);
    if (!is_split) output_.finish(block, sums);
  }

  void add_up(const Block& block, Scratch& scratch, const Sums<T>& all, bool carefully) const {
    const bool logarithmic = problem_.is_logarithmic();
    const Index width = problem_.shape.value_dim;
    all.clear(rows_in(block), logarithmic);
    std::fill_n(scratch.keep, strip_rows, T{1});
    scratch.settled.clear();
    const auto find_floor = [&](double& floor) { floor = floor_of(block, all); };
    const Floor floor(find_floor);
    // A tile makes 32 additions to a sum where its values are read in place, and else 2.
    const Index tiles_to_settle = rows_in(block) <= KeyTile<T>::most_rows_in_place ? 4 : 16;
    Index tiles = 0;
    const auto next_keys = [&] {
      if (tiles++ < tiles_to_settle) return;
      scratch.settled.take(all, rows_in(block));
      tiles = 1;
    };
    scratch.walk.over(
        block, logarithmic ? &floor : nullptr,
        [&](const Tile<T>& tile, Index first_row) {
          const Sums<T> sums = all.from(first_row);
          const Scores<T>& scores = tile.scores;
          if (carefully) add_non_finite_values(tile, sums, width, logarithmic);
          if (logarithmic) {
            exponentiate(scores, sums.largest, sums.total, scratch.keep);
            // An infinite sum times 0 would be NaN.
            for (Index row = 0; carefully && row < scores.rows; ++row)
              scratch.keep[row] = std::max(scratch.keep[row], std::numeric_limits<T>::min());
          } else {
            // Where nothing is divided the total only tells whether there was a weight, so none may
            // cancel.
            problem_.kernel.add_totals(scores, !problem_.normalization.divides, sums.total);
          }
          tile.key_tile->weigh({.a = scores.data,
                                .a_stride = scores.stride,
                                .out = sums.values,
                                .out_stride = sums.stride,
                                .rows = scores.rows,
                                .keep = scratch.keep},
                               tile.in_key_tile);
        },
        next_keys);
    scratch.settled.give_back(all, rows_in(block));
  }

  /// The least of a row's total and of its |sum of values| / largest |value|, over the block.
  [[nodiscard]] double floor_of(const Block& block, const Sums<T>& sums) const {
    const double* const sizes = plan_.boxes.value_sizes(block.sequence->batch, block.kv_head);
    double floor = std::numeric_limits<double>::max();
    for (Index row = 0; row < rows_in(block); ++row) {
      double least = sums.total[row];
      for (Index c = 0; c < problem_.shape.value_dim; ++c) {
        const double sum = std::abs(sums.values[row * sums.stride + c]);
        if (sum < least * sizes[c]) least = sum / sizes[c];
      }
      floor = std::min(floor, sums.largest[row] + log_floor<T>(least));
    }
    return floor;
  }

  void merge_splits(const Block& block) const {
    if (block.sequence->splits == 1 || block.split > 0) return;
    const Sums<T> sums = sums_of_split(block, 0);
    for (Index split = 1; split < block.sequence->splits; ++split)
      sums.merge(sums_of_split(block, split), rows_in(block));
    output_.finish(block, sums);
  }

  const Plan<T>& plan_;
  const Problem<T>& problem_;
  Output<T> output_;
  Sums<T> splits_;
};

}  // namespace nadaraya::detail
