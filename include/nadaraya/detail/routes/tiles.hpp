// The route of the tiles, which serves any call:  out_i = sum_j w_ij v_j / sum_j w_ij, with a
// running softmax over the tile loop.
#pragma once

#include "nadaraya/detail/engine/output.hpp"
#include "nadaraya/detail/engine/tile_loop.hpp"

namespace nadaraya::detail {

/// In a product, a weight of 0 times a NaN would let a hidden key through. This takes the values
/// that are not finite out of the product, and adds them to just the rows that attend to them.
template <class T>
NADARAYA_COLD void add_non_finite_values(const Tile<T>& tile, const RunningSums<T>& sums,
                                         bool logarithmic, const TileFunction<T>& dropout) {
  SpareScores<T> spare;
  const Tile<T> kept = spare.for_tile(tile);
  std::fill_n(kept.scores.data, kept.scores.rows * kept.scores.stride, T{1});
  if (dropout) dropout(kept);
  const Way way = tile.products->ways().values;
  const bool narrow = way == Way::narrow;
  const Packed<T> values = tile.key_tile->values(narrow, /*will_change=*/true);
  // Numbers that are stored together can only be taken out together.
  const Index joint =
      reads_in_place(way) ? tile.key_tile->stored().values.decoder->joint_columns : 1;
  for (Index key = 0; key < (narrow ? tile.scores.columns : tile.keys.size()); ++key) {
    const Index index = tile.in_key_tile.begin + key;
    const auto value_at = [&](Index column) -> T& {
      return narrow ? *values.address(column, index) : *values.address(index, column);
    };
    for (Index found = 0; found < sums.width; ++found) {
      if (is_finite(value_at(found))) continue;
      const Span columns = Tiling::piece({0, sums.width}, joint, found / joint);
      for (Index column = columns.begin; column < columns.end; ++column) {
        const T value = is_finite(value_at(column)) ? not_a_number<T>() : value_at(column);
        for (Index row = 0; row < tile.scores.rows; ++row) {
          const T score = tile.scores.row(row)[key];
          if (logarithmic ? is_minus_infinity(score) : score == 0) continue;
          if (kept.scores.row(row)[key] == 0) continue;
          sums.values[row * sums.stride + column] += logarithmic ? value : score * value;
        }
        value_at(column) = 0;
      }
      if (reads_in_place(way)) tile.key_tile->clear_stored_value(index, found);
    }
  }
}

/// One worker's sums over a block.
template <class T>
class BlockSums {
 public:
  BlockSums(const Schedule<T>& schedule, Arena& memory)
      : params_(schedule.params),
        loop_(schedule, memory),
        own_(schedule.tiling.block_rows, params_.shape.value_dim, memory),
        settled_(schedule.tiling.block_rows, params_.shape.value_dim, memory),
        rescale_(memory.take<T>(strip_rows + line<T>)) {}

  /// The worker's own sums, for a block whose sums need not outlive its task.
  [[nodiscard]] const RunningSums<T>& own() const { return own_; }

  void add_up(const Block& block, const RunningSums<T>& sums) {
    const Index rows = block.rows(params_.shape.group());
    add_up(block, sums, rows, /*carefully=*/false);
    if (!all_finite(sums.values, rows * sums.stride)) add_up(block, sums, rows, /*carefully=*/true);
  }

  /// Merges the sums of all splits of a block's rows into `own()`, in their order.
  void merge_splits(const Block& block, const RunningSums<T>& first, Index rows_apart) const {
    const Index rows = block.queries.size() * params_.shape.group();
    settled_.clear(rows, params_.is_logarithmic());
    for (Index split = 0; split < block.sequence->splits; ++split)
      settled_.merge(first.from(split * rows_apart), rows);
    own_.clear(rows, params_.is_logarithmic());
    own_.merge(settled_, rows);
  }

 private:
  /// After one dominant key, a float rounds each small addition away, and so loses a long tail of
  /// keys. So every few tiles the sums are moved into doubles, and start again from 0. With
  /// `carefully`, values that are not finite take the slow path above.
  void add_up(const Block& block, const RunningSums<T>& sums, Index rows, bool carefully) {
    const bool logarithmic = params_.is_logarithmic();
    constexpr Index tiles_to_settle = 16;  // each makes up to 8 additions to a sum
    Index tiles = 0;
    Index first_key = -1;
    const auto visit = [&](const Tile<T>& tile, Index first_row) {
      const bool has_new_keys = first_key != tile.key_tile->keys().begin;
      first_key = tile.key_tile->keys().begin;
      if (has_new_keys) ++tiles;
      if (has_new_keys && tiles > 1 && (tiles - 1) % tiles_to_settle == 0) {
        if (tiles - 1 == tiles_to_settle) settled_.clear(rows, logarithmic);
        settled_.merge(sums, rows);
        sums.clear_sums(rows);
      }
      add_tile(tile, sums.from(first_row), carefully);
    };
    sums.clear(rows, logarithmic);
    const SumsSoFar<T> so_far{sums};
    loop_.run(block, visit, logarithmic ? &so_far : nullptr);
    if (tiles > tiles_to_settle) sums.merge(settled_, rows);
  }

  void add_tile(const Tile<T>& tile, const RunningSums<T>& sums, bool carefully) const {
    const bool logarithmic = params_.is_logarithmic();
    const Scores<T>& scores = tile.scores;
    if (carefully) add_non_finite_values(tile, sums, logarithmic, params_.dropout);
    if (logarithmic) {
      exponentiate(scores, sums.running_max, sums.total, rescale_);
      // An infinite sum times 0 would be NaN.
      for (Index row = 0; carefully && row < scores.rows; ++row)
        rescale_[row] = std::max(rescale_[row], std::numeric_limits<T>::min());
    } else {
      // If the result is not normalised, the total only tells whether there was any weight. It then
      // sums the absolute weights, which cannot cancel.
      params_.kernel.add_totals(scores, !params_.normalization.divides, sums.total);
    }
    if (params_.dropout) params_.dropout(tile);
    tile.products->add_values({sums.values, sums.stride, scores.rows},
                              logarithmic ? Rescale<T>{rescale_} : adding<T>,
                              {scores.data, scores.stride}, tile.in_key_tile);
  }

  const Params<T>& params_;
  TileLoop<T> loop_;
  RunningSums<T> own_;
  RunningSums<T, double> settled_;
  T* rescale_;
};

/// The one entry to the forward pass. It depends on nothing but the precision.
template <class T>
NADARAYA_ONCE void run_tiles(const Schedule<T>& schedule, const Results<T>& results) {
  const Tiling& tiling = schedule.tiling;
  const Shape& shape = schedule.params.shape;
  const Output<T> output(schedule.params, results);
  // The sums of split keys wait here, and merge in a fixed order once all are done.
  const auto lay_out = [&](Arena& memory) {
    return RunningSums<T>(tiling.split_rows, shape.value_dim, memory);
  };
  Arena for_splits = schedule.workspace.arena_for(Use::splits, lay_out);
  const RunningSums<T> splits = lay_out(for_splits);
  const auto lay_out_worker = [&](Arena& memory) { BlockSums<T>(schedule, memory); };
  const auto order_tasks = schedule.params.order_tasks;
  const Index* const order = order_tasks != nullptr ? order_tasks(schedule) : nullptr;

  schedule.run(tiling.tasks, lay_out_worker, [&](Index task, Arena& memory) {
    BlockSums<T> worker(schedule, memory);
    const Block block = tiling.block(order != nullptr ? order[task] : task);
    const bool is_split = block.sequence->splits > 1;
    const Index row = block.first_split_row + block.split * tiling.rows_in_split(*block.sequence);
    worker.add_up(block, is_split ? splits.from(row) : worker.own());
    if (!is_split) output.finish(block, worker.own());
  });
  if (tiling.split_rows == 0) return;

  run_tasks(schedule.params.executor, schedule.workspace, tiling.tasks,
            static_cast<double>(tiling.split_rows * shape.value_dim), lay_out_worker,
            [&](Index task, Arena& memory) {
              const Block block = tiling.block(task);
              if (block.sequence->splits == 1 || block.split > 0) return;
              const BlockSums<T> worker(schedule, memory);
              worker.merge_splits(block, splits.from(block.first_split_row),
                                  tiling.rows_in_split(*block.sequence));
              output.finish(block, worker.own());
            });
}

}  // namespace nadaraya::detail
