// The tile loop: the scores of a block, tile by tile, with the modifiers and the masks applied.
#pragma once

#include "nadaraya/detail/engine/reach.hpp"
#include "nadaraya/detail/engine/tiling.hpp"

namespace nadaraya::detail {

/// Calls `body(task, memory)` for each task. `carve` takes from its argument what a body will.
NADARAYA_ONCE inline void run_tasks(const AnyExecutor& executor, WorkspaceLoan& workspace,
                                    Index tasks, double work, Callback<Carver&> carve,
                                    Callback<Index, Carver&> body) {
  Carver sizes;
  carve(sizes);
  const Index workers = executor.workers_for(tasks, work);
  auto* const memory = workspace.reserve<std::byte>(Use::workers, workers * sizes.used);
  executor.run(tasks, workers, [&](Index task, Index worker) {
    Carver own{memory + worker * sizes.used};
    body(task, own);
  });
}

/// What all the tasks of a call share.
template <class T>
struct Plan {
  const Problem<T>& problem;
  WorkspaceLoan& workspace;
  KeyBoxes<T> boxes;
  Tiling tiling;

  NADARAYA_ONCE Plan(const Problem<T>& of, WorkspaceLoan& memory,
                     BlockSize size = BlockSize::balanced)
      : problem(of),
        workspace(memory),
        boxes(of, memory),
        tiling(of.shape, of.sequences, sizeof(T), boxes.exist() ? BlockSize::compact : size) {}

  void run(Index tasks, Callback<Carver&> carve, Callback<Index, Carver&> body) const {
    run_tasks(problem.executor, workspace, tasks, tiling.work, carve, body);
  }
};

/// The rows of a block are its queries, each with all the heads of its group. For each tile of
/// keys, which is packed once, the rows pass in strips.
template <class T>
class Walk {
 public:
  /// With `keeps_stages`, the scores that each later step starts from are kept; see `stage`.
  Walk(const Plan<T>& plan, Carver& memory, bool keeps_stages = false)
      : problem_(plan.problem),
        // A kept workspace gets whole tiles at once, so that it need not grow with a cache.
        tile_keys_(plan.workspace.is_kept()
                       ? plan.tiling.tile_keys
                       : std::min(plan.tiling.tile_keys, round_up(plan.tiling.longest, line<T>))),
        stride_((tile_keys_ / line<T> | 1) * line<T>),
        query_stride_(round_up(problem_.shape.query_dim, line<T>)),
        rows_(memory.take<Row>(plan.tiling.block_rows)),
        shown_(memory.take<Span>(plan.tiling.block_rows)),
        gaps_(memory.take<Span>(plan.tiling.block_rows)),
        strips_(memory.take<Strip>(divide_up(plan.tiling.block_rows, strip_rows))),
        queries_(memory.take<T>(plan.tiling.block_rows * query_stride_)),
        scores_(memory.take<T>(std::min(strip_rows, plan.tiling.block_rows) * stride_)),
        stages_(keeps_stages
                    ? memory.take<T>((std::ssize(problem_.modifiers) + 1) * strip_rows * stride_)
                    : nullptr),
        key_offsets_(memory.take<T>(stride_)),
        spare_(memory.take<T>(std::max(strip_rows, problem_.shape.query_dim))),
        visible_(memory.take<bool>(problem_.marking == nullptr ? 0 : (strip_rows + 1) * stride_)),
        key_tile_(*problem_.keys.key_reader, *problem_.keys.value_reader, problem_.shape.query_dim,
                  problem_.shape.value_dim, tile_keys_, memory),
        route_(problem_, plan.boxes) {}

  /// Calls `visit(tile, first row)` for each tile with a visible pair. Hidden pairs hold the score
  /// of no weight. A kernel's far keys are skipped only if there is a `floor`; see `KeyRoute`.
  void over(const Block& block, const Floor* floor, Callback<const Tile<T>&, Index> visit) {
    over(block, floor, visit, [] {});
  }

  /// The same, and `next_keys()` before each tile of keys.
  void over(const Block& block, const Floor* floor, Callback<const Tile<T>&, Index> visit,
            Callback<> next_keys) {
    start(block, floor);
    for (Span keys = route_.peek(tile_keys_); !keys.empty(); keys = route_.peek(tile_keys_)) {
      if (block_gap_.contains(keys.begin)) {
        route_.advance_to(block_gap_.end);
        continue;
      }
      if (!block_gap_.empty() && keys.contains(block_gap_.begin)) keys.end = block_gap_.begin;
      next_keys();
      load_keys(keys);
      route_.advance_to(keys_.end);
      for (Index row = 0; row < row_count_; row += strip_rows) {
        Tile<T> tile;
        if (score(row, tile)) visit(tile, row);
      }
    }
  }

  /// The keys that are packed, of which a tile has some.
  [[nodiscard]] Span loaded_keys() const { return keys_; }

  /// 0 is the plain weights before their log, and i + 1 is the input of modifier i.
  [[nodiscard]] Scores<T> stage(const Tile<T>& tile, std::size_t index) const {
    return {stages_ + static_cast<Index>(index) * strip_rows * stride_, stride_, tile.scores.rows,
            tile.scores.columns};
  }

  /// Gives the hidden pairs the score of no weight.
  void hide(const Tile<T>& tile, Span shown_to_all) const {
    const T hidden = problem_.is_logarithmic() ? minus_infinity<T>() : 0;
    if (tile.visible != nullptr) problem_.marking->hide(tile, hidden);
    if (intersect(shown_to_all, tile.keys).size() < tile.scores.columns)
      hide_outside(tile.scores, tile.shown, tile.keys, hidden);
    for (Index row = 0; tile.gaps != nullptr && row < tile.scores.rows; ++row) {
      const Span gap = intersect(tile.gaps[row], tile.keys);
      if (!gap.empty())
        std::fill_n(tile.scores.row(row) + (gap.begin - tile.keys.begin), gap.size(), hidden);
    }
  }

 private:
  /// The keys that some of a strip's rows see, those that all may see, and those in the gaps of
  /// all.
  struct Strip {
    Span some;
    Span all;
    Span gap = {};
  };

  void start(const Block& block, const Floor* floor) {
    const Sequence& sequence = *block.sequence;
    const Index group = problem_.shape.group();
    block_ = block;
    row_count_ = 0;
    for (Index query = block.queries.begin; query < block.queries.end; ++query) {
      for (Index head = block.kv_head * group; head < (block.kv_head + 1) * group; ++head) {
        rows_[row_count_++] = {head, query,
                               sequence.query_position + query - sequence.queries.begin};
      }
    }
    const Span keys = find_shown();
    find_gaps();
    for (Index i = 0; i < group && !keys.empty(); ++i) {
      problem_.pack_queries(
          rows_of(problem_.queries, sequence.batch, rows_[i].head, block.queries.begin),
          block.queries.size(), problem_.shape.query_dim, problem_.kernel.query_scale,
          {queries_ + i * query_stride_, group * query_stride_});
    }
    route_.start(sequence, block.kv_head, keys, rows(), {queries_, query_stride_}, floor);
  }

  [[nodiscard]] std::span<const Row> rows() const {
    return {rows_, static_cast<std::size_t>(row_count_)};
  }

  /// Finds the span of keys for each row and each strip, and returns that of the block.
  Span find_shown() {
    bool narrowed = false;
    for (const AnyMask& mask : problem_.masks) {
      if (mask.narrow == nullptr) continue;
      if (!std::exchange(narrowed, true)) std::fill_n(shown_, row_count_, everywhere);
      mask.narrow(mask.self, block_.sequence->batch, rows(), shown_);
    }
    if (!narrowed) {
      std::fill_n(shown_, row_count_, block_.keys);
      std::fill_n(strips_, divide_up(row_count_, strip_rows), Strip{block_.keys, block_.keys});
      return block_.keys;
    }
    Span keys;
    for (Index first = 0; first < row_count_; first += strip_rows) {
      Strip strip{{}, block_.keys};
      for (Index row = first; row < std::min(row_count_, first + strip_rows); ++row) {
        shown_[row] = intersect(block_.sequence->keys_at(shown_[row]), block_.keys);
        strip = {hull(strip.some, shown_[row]), intersect(strip.all, shown_[row])};
      }
      strips_[first / strip_rows] = strip;
      keys = hull(keys, strip.some);
    }
    return keys;
  }

  void find_gaps() {
    for (const AnyMask& mask : problem_.masks) {
      if (mask.find_gaps == nullptr) continue;
      has_gaps_ = true;
      mask.find_gaps(mask.self, block_.sequence->batch, rows(), gaps_);
      block_gap_ = everywhere;
      for (Index row = 0; row < row_count_; ++row) {
        gaps_[row] = block_.sequence->keys_at(gaps_[row]);
        Span& of_strip = strips_[row / strip_rows].gap;
        of_strip = row % strip_rows == 0 ? gaps_[row] : intersect(of_strip, gaps_[row]);
        block_gap_ = intersect(block_gap_, gaps_[row]);
      }
    }
  }

  void load_keys(Span wanted) {
    const Sequence& sequence = *block_.sequence;
    const KeyRun run = problem_.locate(sequence.batch, block_.kv_head, wanted);
    keys_ = {wanted.begin, wanted.begin + run.count};
    key_tile_.load(run, row_count_);
    if (problem_.modifiers.empty()) return;
    // The last keys are those nearest to the queries, where it matters most that offsets are exact.
    anchor_ = sequence.position_of_key(keys_.end - 1);
    for (Index i = 0; i < round_up(run.count, line<T>); ++i) {
      key_offsets_[i] =
          static_cast<T>(i < run.count ? sequence.position_of_key(keys_.begin + i) - anchor_ : 0);
    }
  }

  bool score(Index first_row, Tile<T>& tile) {
    const Strip& strip = strips_[first_row / strip_rows];
    Span seen = intersect(strip.some, keys_);
    if (strip.gap.contains(seen.begin)) seen.begin = strip.gap.end;
    if (strip.gap.contains(seen.end - 1)) seen.end = strip.gap.begin;
    if (seen.empty()) return false;
    const Span local{(seen.begin - keys_.begin) & -line<T>, seen.end - keys_.begin};
    tile.sequence = block_.sequence;
    tile.rows = rows_ + first_row;
    tile.keys = {keys_.begin + local.begin, seen.end};
    tile.scores = {scores_, stride_, std::min(strip_rows, row_count_ - first_row),
                   round_up(local.size(), line<T>)};
    tile.queries = queries_ + first_row * query_stride_;
    tile.query_stride = query_stride_;
    tile.columns = {0, problem_.shape.query_dim};
    tile.shape = &problem_.shape;
    tile.key_tile = &key_tile_;
    tile.in_key_tile = local;
    tile.anchor = anchor_;
    tile.key_offsets = key_offsets_ + local.begin;
    tile.shown = shown_ + first_row;
    tile.gaps = has_gaps_ ? gaps_ + first_row : nullptr;
    tile.spare = spare_;
    if (problem_.marking != nullptr && !problem_.marking->mark(problem_.masks, tile, visible_))
      return false;

    problem_.kernel.score(tile);
    if (problem_.is_logarithmic() && !problem_.kernel.gives_logs) {
      keep_stage(tile, 0);
      problem_.kernel.take_logs(tile.scores);
    }
    for (std::size_t i = 0; i < problem_.modifiers.size(); ++i) {
      keep_stage(tile, i + 1);
      problem_.modifiers[i](tile);
    }
    hide(tile, strip.all);
    return true;
  }

  void keep_stage(const Tile<T>& tile, std::size_t index) const {
    if (stages_ != nullptr)
      std::copy_n(scores_, tile.scores.rows * stride_, stage(tile, index).data);
  }

  const Problem<T>& problem_;
  Index tile_keys_;
  Index stride_;  // an odd number of lines, so that the rows spread over the cache's sets
  Index query_stride_;
  Row* rows_;
  Span* shown_;
  Span* gaps_;
  Strip* strips_;
  T* queries_;
  T* scores_;
  T* stages_;
  T* key_offsets_;
  T* spare_;
  bool* visible_;
  KeyTile<T> key_tile_;
  KeyRoute<T> route_;
  Block block_;
  Index row_count_ = 0;
  bool has_gaps_ = false;
  Span block_gap_;  // the keys that lie in the gaps of all rows
  Span keys_;
  Index anchor_ = 0;
};

/// Visits all tiles so that a task owns its keys, and meets their queries in a fixed order.
template <class T>
void walk_by_keys(const Plan<T>& plan, Callback<const Tile<T>&, Index> visit) {
  constexpr Index task_keys = 1024;
  const Shape& shape = plan.problem.shape;
  const Index pieces = divide_up(plan.tiling.longest, task_keys);
  plan.run(
      std::ssize(plan.problem.sequences) * shape.kv_heads * pieces,
      [&](Carver& memory) { Walk<T>(plan, memory); },
      [&](Index task, Carver& memory) {
        Walk<T> walk(plan, memory);
        const Sequence& sequence =
            plan.problem.sequences[static_cast<std::size_t>(task / pieces / shape.kv_heads)];
        const Span keys = Tiling::piece(sequence.keys, task_keys, task % pieces);
        for (Index block = 0; block < sequence.blocks && !keys.empty(); ++block) {
          const Span queries = Tiling::piece(sequence.queries, sequence.block_queries, block);
          walk.over({&sequence, task / pieces % shape.kv_heads, queries, keys}, nullptr, visit);
        }
      });
}

}  // namespace nadaraya::detail
