// How a call is cut into tasks: blocks of queries, and splits of the keys. A sequence's cuts depend
// on its own shape alone. So its result has the same bits on any number of threads, and in any
// batch.
#pragma once

#include <span>

#include "nadaraya/detail/engine/tile.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"

namespace nadaraya::detail {

enum class BlockSize {
  balanced,  ///< enough blocks to spread over threads
  large,     ///< as large as the cache allows
};

/// The sequence that a task belongs to, by `Sequence::first_task`.
inline const Sequence& sequence_of_task(std::span<const Sequence> all, Index task) {
  return std::partition_point(all.begin(), all.end(),
                              [=](const Sequence& s) { return s.first_task <= task; })[-1];
}

class Tiling {
 public:
  Index tile_keys = 0;
  Index block_rows = 0;  // of the largest block
  Index longest = 0;     // the most keys in a sequence
  Index tasks = 0;
  Index split_rows = 0;
  Index kept_tiles = 0;      // by each worker
  bool mixes_heads = false;  // in the order of the tasks, which changes no result
  double work = 0;           // multiply-adds, were nothing masked

  Tiling(const Shape& shape, std::span<Sequence> sequences, Index scalar_bytes, BlockSize size)
      : sequences_(sequences), kv_heads_(shape.kv_heads), group_(shape.group()) {
    // The packed keys and values of a tile get half of a second-level cache of 512 KiB. A block's
    // queries and sums get up to 384 KiB, since they pass through it only once for each tile.
    const Index row_bytes = std::max<Index>(64, (shape.query_dim + shape.value_dim) * scalar_bytes);
    tile_keys = std::clamp<Index>((Index{256} << 10) / row_bytes & -64, 64,
                                  most_tile_keys<char> / scalar_bytes);
    const Index most_rows = std::clamp((Index{384} << 10) / row_bytes, least_rows, 22 * strip_rows);
    for (Sequence& sequence : sequences) {
      // Small blocks cost no more packing where a worker can keep all of a head's tiles.
      const bool fits = sequence.keys.size() * row_bytes <= most_kept_bytes;
      const Index least = size == BlockSize::large ? most_rows
                          : fits                   ? least_rows
                                                   : std::min(11 * strip_rows, most_rows);
      cut_queries(sequence, shape.heads, least, most_rows);
      split_keys(sequence, shape.query_dim + shape.value_dim);
      sequence.keeps_tiles = fits && size != BlockSize::large && sequence.blocks > 1 &&
                             sequence.splits == 1 && !sequence.skips_by_reach;
      if (sequence.keeps_tiles)
        kept_tiles = std::max(kept_tiles, divide_up(sequence.keys.size(), tile_keys));
      sequence.first_task = tasks;
      sequence.first_split_row = split_rows;
      const Index count = shape.kv_heads * sequence.blocks * sequence.splits;
      tasks += count;
      if (sequence.splits > 1) split_rows += count * rows_in_split(sequence);
      block_rows = std::max(block_rows, sequence.block_queries * group_);
      longest = std::max(longest, sequence.keys.size());
      work += static_cast<double>(sequence.queries.size() * shape.heads) *
              static_cast<double>(sequence.keys.size()) *
              static_cast<double>(shape.query_dim + shape.value_dim + 16);
    }
  }

  [[nodiscard]] Index rows_in_split(const Sequence& sequence) const {
    return sequence.block_queries * group_;
  }

  [[nodiscard]] Block block(Index task) const {
    const Sequence& sequence = sequence_of_task(sequences_, task);
    const Index index = task - sequence.first_task;
    const Index each = sequence.blocks * sequence.splits;
    const Index head = mixes_heads ? index % kv_heads_ : index / each;
    const Index rest = mixes_heads ? index / kv_heads_ : index % each;
    const Index split = rest % sequence.splits;
    // The last queries come first: under a causal mask they take longest.
    const Index block = sequence.blocks - 1 - rest / sequence.splits;
    const Index first_split = (head * sequence.blocks + block) * sequence.splits;
    Span keys = piece(sequence.keys, sequence.split_keys, split);
    if (split + 1 == sequence.splits) keys.end = sequence.keys.end;
    return {&sequence, head,  piece(sequence.queries, sequence.block_queries, block),
            keys,      split, sequence.first_split_row + first_split * rows_in_split(sequence)};
  }

  static Span piece(Span whole, Index size, Index index) {
    return intersect(whole, {whole.begin + index * size, whole.begin + (index + 1) * size});
  }

 private:
  // From 4 strips on, packing a tile costs little beside its products. Past 22 nothing is gained.
  static constexpr Index least_rows = 4 * strip_rows;
  static constexpr Index wanted_tasks = 128;  // two for each of 64 workers
  // About a second-level cache. Beyond it, reading a kept tile costs nearly what packing it does.
  static constexpr Index most_kept_bytes = Index{1} << 20;

  void cut_queries(Sequence& sequence, Index heads, Index least, Index most) const {
    const Index queries = sequence.queries.size();
    const Index rows = std::clamp(queries * heads / wanted_tasks, least, most);
    const Index size = std::max<Index>(1, rows / group_);
    if (sequence.skips_by_reach) {
      // Two cells of a spatial order, so that most keys are out of a block's reach.
      sequence.block_queries = std::clamp<Index>(2 * BoxTree::leaf_keys / group_, 1, queries);
    } else {
      const bool is_one = queries <= size || queries * group_ <= least_rows * 3 / 2;
      sequence.block_queries = is_one ? queries : even_cut(queries, size);
    }
    sequence.blocks = queries > 0 ? divide_up(queries, sequence.block_queries) : 1;
  }

  /// With few tasks, long ranges of keys are split too, so that one key head can use every thread.
  /// `width` is that of a key and a value together.
  void split_keys(Sequence& sequence, Index width) const {
    const Index keys = sequence.keys.size();
    const Index rows = sequence.block_queries * group_;
    // A split has from one tile to four: a million multiply-adds, beside which starting and
    // merging it cost little.
    Index least = 256;
    while (least < 1024 && least * rows * width < Index{1} << 20) least *= 2;
    if (sequence.blocks == 1 && rows <= strip_rows && !sequence.skips_by_reach) {
      // Decoding sequences that share their first keys are split at the same points, and a split
      // fits a second-level cache. See routes/shared_keys.hpp.
      constexpr Index most_splits = 256;
      sequence.split_keys = least;
      while (keys > most_splits * sequence.split_keys) sequence.split_keys *= 2;
      sequence.splits = std::max<Index>(1, keys / sequence.split_keys);
      return;
    }
    // The sums of all splits wait in memory, and so are held to 4 MiB of float.
    const Index unsplit = sequence.blocks * kv_heads_;
    const Index room =
        (Index{1} << 21) / std::max<Index>(1, unsplit * rows * std::max<Index>(32, width));
    const Index most = unsplit < 16 ? std::min(room, wanted_tasks / 2 / unsplit) : 1;
    // With many rows, merging splits of one tile costs about 5%. So only a sequence with one or two
    // tasks gets splits that small.
    const Index size = unsplit <= 2 && !sequence.skips_by_reach ? least : 1024;
    sequence.splits = std::max<Index>(1, std::min(keys / size, most));
    sequence.split_keys = round_up(divide_up(keys, sequence.splits), 256);
    sequence.splits = keys > 0 ? divide_up(keys, sequence.split_keys) : 1;
  }

  /// A size near `most` that cuts the queries into nearly equal blocks of whole register tiles.
  [[nodiscard]] Index even_cut(Index queries, Index most) const {
    const Index size = divide_up(queries, divide_up(queries, most));
    return size < strip_rows ? size : round_up(size, group_ % 2 == 0 ? 3 : 6);
  }

  std::span<Sequence> sequences_;
  Index kv_heads_;
  Index group_;
};

}  // namespace nadaraya::detail
