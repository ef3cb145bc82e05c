// The tile loop, which all passes share:
//
//   for each tile of the keys that a block of queries can see:
//     for each strip of the block's rows:
//       scores = kernel(queries, keys); apply the modifiers; hide what the masks hide
//       visit(scores)
#pragma once

#include "nadaraya/detail/engine/schedule.hpp"
#include "nadaraya/detail/engine/visible_keys.hpp"

namespace nadaraya::detail {

/// Takes a tile, and the index of its first row in the block. It may overwrite the scores.
template <class T>
using TileVisitor = Callback<const Tile<T>&, Index>;

/// One worker's loop, with its scratch memory.
template <class T>
class TileLoop {
 public:
  /// With `keeps_stages`, the scores that each later step starts from are kept; see `stage`.
  TileLoop(const Schedule<T>& schedule, Arena& memory, bool keeps_stages = false)
      : schedule_(schedule),
        params_(schedule.params),
        // A kept workspace gets whole tiles at once, so that it need not grow with a cache.
        tile_keys_(
            schedule.workspace.is_kept()
                ? schedule.tiling.tile_keys
                : std::min(schedule.tiling.tile_keys, round_up(schedule.tiling.longest, line<T>))),
        stride_(odd_stride<T>(tile_keys_)),
        query_stride_(round_up(params_.shape.query_dim, line<T>)),
        rows_(memory.take<QueryRow>(schedule.tiling.block_rows)),
        visible_(schedule.tiling.block_rows, memory),
        queries_(memory.take<T>(schedule.tiling.block_rows * query_stride_)),
        scores_(memory.take<T>(std::min(strip_rows, schedule.tiling.block_rows) * stride_)),
        stages_(keeps_stages
                    ? memory.take<T>((std::ssize(params_.modifiers) + 2) * strip_rows * stride_)
                    : nullptr),
        key_offsets_(memory.take<T>(stride_)),
        spare_(memory.take<T>(std::max(strip_rows, params_.shape.query_dim))),
        flags_(memory.take<bool>(params_.pair_masking == nullptr ? 0 : (strip_rows + 1) * stride_)),
        products_(params_.keys, params_.shape, params_.precision, schedule.tiling.block_rows,
                  tile_keys_, 1 + schedule.tiling.kept_tiles, memory) {}

  /// Visits each tile that has a visible pair. Hidden pairs hold the score of no weight. Keys whose
  /// weight is tiny but not 0 are skipped only if `sums` is given.
  void run(const Block& block, TileVisitor<T> visit, const SumsSoFar<T>* sums = nullptr) {
    Index end = 0;  // of the keys that are sure to be read
    const auto visit_keys = [&](Span keys) {
      if (visible_.has_holes() && trimmed({0, row_count_}, keys).empty()) return;
      load_keys(keys, end);
      for (Index row = 0; row < row_count_; row += strip_rows) {
        Tile<T> tile;
        if (score(row, tile)) visit(tile, row);
      }
    };
    for (const Span keys : start(block)) {
      if (block.sequence->skips_by_reach && (sums != nullptr || params_.kernel.reach.is_compact)) {
        params_.kernel.skipping->for_each_tile(
            schedule_, {block.sequence, block.kv_head, block.queries, keys},
            {queries_, query_stride_, row_count_}, tile_keys_, sums, visit_keys);
        continue;
      }
      end = keys.end;
      for (Index first = keys.begin; first < keys.end; first += tile_keys_)
        visit_keys({first, std::min(keys.end, first + tile_keys_)});
    }
  }

  /// The scores that a step started from. Index 0 is the plain weights before their log, and i + 1
  /// is the input of modifier i.
  [[nodiscard]] Scores<T> stage(const Tile<T>& tile, std::size_t index) const {
    return {stages_ + static_cast<Index>(index) * strip_rows * stride_, stride_, tile.scores.rows,
            tile.scores.columns};
  }

  /// Gives the hidden pairs the score of no weight.
  void hide(const Tile<T>& tile) const {
    const T hidden = params_.is_logarithmic() ? minus_infinity<T>() : 0;
    if (tile.visible != nullptr) params_.pair_masking->hide(tile, hidden);
    visible_.hide(tile, hidden);
  }

 private:
  /// Lists the block's rows, packs its queries, and returns the keys that they can see.
  std::array<Span, 2> start(const Block& block) {
    const Index group = params_.shape.group();
    block_ = block;
    row_count_ = block.rows(group);
    block.for_each_row(group, [&](Index i, const QueryRow& row) { rows_[i] = row; });
    // Listed keys are numbered in their own way.
    const Screen* const screen = block.sequence->whole == nullptr ? params_.screen : nullptr;
    const auto keys =
        visible_.find(params_.masks, screen, block, {rows_, static_cast<std::size_t>(row_count_)});
    if (!keys[0].empty() || !keys[1].empty())
      params_.queries.copy(block, group, queries_, query_stride_, params_.kernel.query_scale);
    products_.start_block({queries_, query_stride_, row_count_});
    return keys;
  }

  [[nodiscard]] Span trimmed(Span rows, Span keys) const {
    return params_.screen->trim(block_.sequence->batch, {rows_ + rows.begin, rows_ + rows.end},
                                keys);
  }

  void load_keys(Span keys, Index end) {
    const Sequence& sequence = *block_.sequence;
    const Index first = keys.begin - sequence.keys.begin;
    const bool is_kept = sequence.keeps_tiles && first % tile_keys_ == 0;
    products_.load({sequence.batch, block_.kv_head, sequence.key_indices}, keys,
                   is_kept ? first / tile_keys_ : -1, end);
    if (!params_.needs_offsets) return;
    // The last keys are those nearest to the queries, where it matters most that offsets are exact.
    anchor_ = sequence.position_of_key(keys.end - 1);
    for (Index i = 0; i < round_up(keys.size(), line<T>); ++i) {
      key_offsets_[i] =
          static_cast<T>(i < keys.size() ? sequence.position_of_key(keys.begin + i) - anchor_ : 0);
    }
  }

  /// Makes the tile of one strip, and returns false if none of its pairs is visible.
  bool score(Index first_row, Tile<T>& tile) {
    const Span loaded = products_.tile().keys();
    Span seen = visible_.of_strip(first_row, loaded);
    if (visible_.has_holes())
      seen = trimmed({first_row, std::min(first_row + strip_rows, row_count_)}, seen);
    if (seen.empty()) return false;
    const Span local{(seen.begin - loaded.begin) & -line<T>, seen.end - loaded.begin};
    tile.sequence = block_.sequence;
    tile.rows = rows_ + first_row;
    tile.keys = {loaded.begin + local.begin, seen.end};
    tile.scores = {scores_, stride_, std::min(strip_rows, row_count_ - first_row),
                   round_up(local.size(), line<T>)};
    tile.queries = queries_ + first_row * query_stride_;
    tile.query_stride = query_stride_;
    tile.columns = {0, params_.shape.query_dim};
    tile.shape = &params_.shape;
    tile.products = &products_;
    tile.key_tile = &products_.tile();
    tile.in_key_tile = local;
    tile.anchor = anchor_;
    tile.key_offsets = key_offsets_ + local.begin;
    tile.shown = visible_.shown(first_row);
    tile.gaps = visible_.gaps(first_row);
    tile.screen = params_.screen;
    tile.spare = spare_;
    if (stages_ != nullptr) tile.measures = stage(tile, params_.modifiers.size() + 1).data;
    if (params_.pair_masking != nullptr &&
        !params_.pair_masking->find_visible(params_.masks, tile, flags_))
      return false;

    params_.kernel.score(tile);
    if (params_.is_logarithmic() && !params_.kernel.gives_logs) {
      keep_stage(tile, 0);
      params_.kernel.take_logs(tile.scores);
    }
    for (std::size_t i = 0; i < params_.modifiers.size(); ++i) {
      keep_stage(tile, i + 1);
      params_.modifiers[i](tile);
    }
    hide(tile);
    return true;
  }

  void keep_stage(const Tile<T>& tile, std::size_t index) const {
    if (stages_ != nullptr)
      std::copy_n(scores_, tile.scores.rows * stride_, stage(tile, index).data);
  }

  const Schedule<T>& schedule_;
  const Params<T>& params_;
  Index tile_keys_;
  Index stride_;  // of the scores
  Index query_stride_;
  QueryRow* rows_;
  VisibleKeys visible_;
  T* queries_;
  T* scores_;
  T* stages_;
  T* key_offsets_;
  T* spare_;
  bool* flags_;
  TileProducts<T> products_;
  Block block_;
  Index row_count_ = 0;
  Index anchor_ = 0;
};

/// Visits all tiles so that a task owns its keys, and meets their queries in a fixed order.
template <class T>
void for_each_tile_by_keys(const Schedule<T>& schedule, TileVisitor<T> visit) {
  constexpr Index task_keys = 1024;
  const Shape& shape = schedule.params.shape;
  const Index pieces = divide_up(schedule.tiling.longest, task_keys);
  schedule.run(
      std::ssize(schedule.params.sequences) * shape.kv_heads * pieces,
      [&](Arena& memory) { TileLoop<T>(schedule, memory); },
      [&](Index task, Arena& memory) {
        TileLoop<T> loop(schedule, memory);
        const Sequence& sequence =
            schedule.params.sequences[static_cast<std::size_t>(task / pieces / shape.kv_heads)];
        const Span keys = Tiling::piece(sequence.keys, task_keys, task % pieces);
        for (Index block = 0; block < sequence.blocks && !keys.empty(); ++block) {
          const Span queries = Tiling::piece(sequence.queries, sequence.block_queries, block);
          loop.run({&sequence, task / pieces % shape.kv_heads, queries, keys}, visit);
        }
      });
}

}  // namespace nadaraya::detail
