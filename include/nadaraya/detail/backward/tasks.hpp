// The tasks of the backward pass. Both queries and keys collect sums, so tasks must not share
// either. A unit is one key head of one sequence. Its blocks of queries are grouped into bands, and
// its keys are cut into pieces. A cell is one band against one piece.
//
// A block always meets its pieces from the last to the first, and a piece its blocks from the first
// to the last. One task can run a unit band by band. Many tasks can run it one diagonal of cells at
// a time, since no two cells of a diagonal share a row. Both ways give the same bits.
#pragma once

#include "nadaraya/detail/backward/loop.hpp"
#include "nadaraya/detail/backward/table_gradients.hpp"

namespace nadaraya::detail {

/// The backward pass keeps five matrices for a tile of keys, and the forward pass two. To fit the
/// same 256 KiB of cache, the keys and values get 96 KiB.
template <class T>
void shorten_tiles(Schedule<T>& schedule) {
  const Shape& shape = schedule.params.shape;
  const Index row_bytes = std::max<Index>(1, shape.query_dim + shape.value_dim) * Index{sizeof(T)};
  schedule.tiling.tile_keys =
      std::clamp<Index>((Index{96} << 10) / row_bytes & -32, 64, schedule.tiling.tile_keys);
}

template <class T>
class BackwardTasks {
 public:
  BackwardTasks(Schedule<T>& schedule, const BackwardParams<T>& back)
      : schedule_(schedule), back_(back) {
    shorten_tiles(schedule);
    for (const Sequence& sequence : params_.sequences) {
      blocks_ = std::max(blocks_, sequence.blocks);
      bands_ = std::max(bands_, bands_of(sequence));
      pieces_ = std::max(pieces_, pieces_of(sequence));
    }
  }

  /// Returns the parameters' gradients. `order` is for a pass that adds to tables of pairs.
  std::vector<double> run(TableOrder* order) {
    // Each block has its own list of the parameters' sums if all lists fit in 16 MiB. Otherwise
    // each task has one.
    const Index room = std::max<Index>(1, (Index{1} << 21) / std::max<Index>(1, count_));
    sums_by_block_ = units_ * blocks_ <= (order != nullptr ? 8 * room : room);
    const Index tasks = sums_by_block_     ? units_
                        : order != nullptr ? 1
                                           : std::min({units_, room, Index{64}});
    const Index lists = sums_by_block_ ? units_ * blocks_ : tasks;
    parameters_.resize(static_cast<std::size_t>(std::max<Index>(1, lists) * count_));

    const Index workers = params_.executor.workers_for(units_ * bands_, schedule_.tiling.work);
    if (order != nullptr) {
      run_in_order(*order);
    } else if (sums_by_block_ && units_ % workers != 0 && units_ < 4 * workers) {
      run_by_diagonals();
    } else {
      run_by_units(tasks);
    }
    for (Index i = count_; i < std::ssize(parameters_); ++i)
      parameters_.begin()[i % count_] += parameters_.begin()[i];
    parameters_.resize(static_cast<std::size_t>(count_));
    return std::move(parameters_);
  }

 private:
  /// Each cell costs a little even where all of it is masked, so there are at most 32 bands. One
  /// that is out of reach costs more.
  static Index band_blocks(const Sequence& sequence) {
    return divide_up(sequence.blocks, sequence.skips_by_reach ? 8 : 32);
  }
  static Index bands_of(const Sequence& sequence) {
    return divide_up(sequence.blocks, band_blocks(sequence));
  }

  /// Whole tiles, and about as many pieces as bands.
  [[nodiscard]] Index piece_keys(const Sequence& sequence) const {
    return round_up(std::max<Index>(1, divide_up(sequence.keys.size(), bands_of(sequence))),
                    schedule_.tiling.tile_keys);
  }
  [[nodiscard]] Index pieces_of(const Sequence& sequence) const {
    return std::max<Index>(1, divide_up(sequence.keys.size(), piece_keys(sequence)));
  }
  [[nodiscard]] const Sequence& sequence_of(Index unit) const {
    return params_.sequences[static_cast<std::size_t>(unit / params_.shape.kv_heads)];
  }

  void run_cells(BackwardLoop<T>& loop, Index task, Index unit, Index band, Span pieces,
                 Index table_copy = 0) {
    const Sequence& sequence = sequence_of(unit);
    const Span blocks = Tiling::piece({0, sequence.blocks}, band_blocks(sequence), band);
    for (Index block = blocks.begin; block < blocks.end; ++block) {
      const Span queries = Tiling::piece(sequence.queries, sequence.block_queries, block);
      loop.run({&sequence, unit % params_.shape.kv_heads, queries, {}}, piece_keys(sequence),
               pieces,
               parameters_.data() + (sums_by_block_ ? unit * blocks_ + block : task) * count_,
               table_copy);
    }
  }

  void run_tasks(Index tasks, Callback<Index, BackwardLoop<T>&> body) const {
    schedule_.run(
        tasks, [&](Arena& memory) { BackwardLoop<T>(schedule_, back_, memory); },
        [&](Index task, Arena& memory) {
          BackwardLoop<T> loop(schedule_, back_, memory);
          body(task, loop);
        });
  }

  void run_by_units(Index tasks) {
    run_tasks(tasks, [&](Index task, BackwardLoop<T>& loop) {
      for (Index unit = task; unit < units_; unit += tasks) {
        for (Index band = 0; band < bands_of(sequence_of(unit)); ++band)
          run_cells(loop, task, unit, band, {0, pieces_of(sequence_of(unit))});
      }
    });
  }

  void run_by_diagonals() {
    for (Index shift = 1 - pieces_; shift < bands_; ++shift) {
      const Span bands = intersect({0, bands_}, {shift, shift + pieces_});
      run_tasks(units_ * bands.size(), [&](Index task, BackwardLoop<T>& loop) {
        const Index unit = task % units_;
        const Index band = bands.begin + task / units_;
        const Index piece = band - shift;
        if (piece < pieces_of(sequence_of(unit)))
          run_cells(loop, task, unit, band, {piece, piece + 1});
      });
    }
  }

  void run_in_order(TableOrder& order) {
    const auto cut = [](Span whole, Index size, Index count) {
      std::vector<Span> parts(static_cast<std::size_t>(count));
      for (Index i = 0; i < count; ++i) parts.begin()[i] = Tiling::piece(whole, size, i);
      return parts;
    };
    for (Index unit = 0; unit < units_; ++unit) {
      const Sequence& s = sequence_of(unit);
      order.add(unit, s.batch, unit % params_.shape.kv_heads,
                cut(s.queries, band_blocks(s) * s.block_queries, bands_of(s)),
                cut(s.keys, piece_keys(s), pieces_of(s)));
    }
    for (const std::vector<TableCell>& cells : order.rounds()) {
      // With one list of parameters for all, one task takes the whole round.
      const Index tasks = sums_by_block_ ? std::ssize(cells) : 1;
      run_tasks(tasks, [&](Index task, BackwardLoop<T>& loop) {
        for (Index i = task; i < std::ssize(cells); i += tasks) {
          const TableCell& cell = cells.begin()[i];
          run_cells(loop, 0, cell.unit, cell.band, {cell.piece, cell.piece + 1}, cell.copy);
        }
      });
    }
  }

  const Schedule<T>& schedule_;
  const BackwardParams<T>& back_;
  const Params<T>& params_ = schedule_.params;
  Index units_ = std::ssize(params_.sequences) * params_.shape.kv_heads;
  Index count_ = back_.parameters_before(back_.modifiers.size());  // of the parameters
  Index blocks_ = 0;                                               // the most of any unit
  Index bands_ = 0;
  Index pieces_ = 0;
  bool sums_by_block_ = false;
  std::vector<double> parameters_;
};

/// Adds the gradients of all tiles, and returns those of the parameters. `order` may be null.
template <class T>
NADARAYA_ONCE std::vector<double> run_backward_tasks(const Params<T>& params,
                                                     BackwardParams<T> back,
                                                     WorkspaceLoan& workspace, TableOrder* order) {
  Schedule<T> schedule(params, workspace, BlockSize::large);
  std::array<Matrix<T>, 2> lost;
  if (std::any_of(params.sequences.begin(), params.sequences.end(),
                  [](const Sequence& s) { return s.blocks >= many_blocks; }))
    back.compensate(lost);
  return BackwardTasks<T>(schedule, back).run(order);
}

}  // namespace nadaraya::detail
