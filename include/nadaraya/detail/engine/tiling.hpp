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

class Tiling {
 public:
  Index tile_keys = 0;
  Index block_rows = 0;  // of the largest block
  Index longest = 0;     // the most keys in a sequence
  Index tasks = 0;
  Index split_rows = 0;
  double work = 0;  // multiply-adds, were nothing masked

  Tiling(const Shape& shape, std::span<Sequence> sequences, Index scalar_bytes, BlockSize size)
      : sequences_(sequences), kv_heads_(shape.kv_heads), group_(shape.group()) {
    // The packed keys and values of a tile get half of a second-level cache of 512 KiB. A block's
    // queries and sums get up to 384 KiB, since they pass through it only once for each tile.
    const Index row_bytes = std::max<Index>(64, (shape.query_dim + shape.value_dim) * scalar_bytes);
    tile_keys = std::clamp<Index>((Index{256} << 10) / row_bytes & -64, 64,
                                  most_tile_keys<char> / scalar_bytes);
    const Index most_rows = std::clamp((Index{384} << 10) / row_bytes, least_rows, 22 * strip_rows);
    for (Sequence& sequence : sequences) {
      cut_queries(sequence, shape.heads, size == BlockSize::large ? most_rows : least_rows,
                  most_rows);
      split_keys(sequence);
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
    const Sequence& sequence =
        *(std::partition_point(sequences_.begin(), sequences_.end(),
                               [&](const Sequence& s) { return s.first_task <= task; }) -
          1);
    const Index index = task - sequence.first_task;
    // The heads of a split come together, since they may lie in the same pages of memory.
    const bool is_split = sequence.splits > 1;
    const Index head = is_split ? index % kv_heads_ : index / sequence.blocks;
    const Index rest = is_split ? index / kv_heads_ : index % sequence.blocks;
    const Index split = rest % sequence.splits;
    // The last queries come first: under a causal mask they take longest.
    const Index block = sequence.blocks - 1 - rest / sequence.splits;
    const Index first_split = (head * sequence.blocks + block) * sequence.splits;
    Span keys = piece(sequence.keys, sequence.split_keys, split);
    if (split + 1 == sequence.splits) keys.end = sequence.keys.end;
    return {&sequence,
            head,
            piece(sequence.queries, sequence.block_queries, block),
            keys,
            split,
            sequence.first_split_row + first_split * rows_in_split(sequence)};
  }

  static Span piece(Span whole, Index size, Index index) {
    return intersect(whole, {whole.begin + index * size, whole.begin + (index + 1) * size});
  }

 private:
  // From 4 strips on, packing a tile costs little beside its products. Past 22 nothing is gained.
  static constexpr Index least_rows = 4 * strip_rows;

  void cut_queries(Sequence& sequence, Index heads, Index least, Index most) const {
    constexpr Index wanted_blocks = 22;  // so that threads finish at about the same time
    const Index queries = sequence.queries.size();
    const Index rows = std::clamp(queries * heads / wanted_blocks, least, most);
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
  /// A split has at least four tiles, beside which merging it costs little.
  void split_keys(Sequence& sequence) const {
    constexpr Index least_keys = 1024;
    const Index keys = sequence.keys.size();
    if (sequence.queries.size() * group_ <= strip_rows && !sequence.skips_by_reach) {
      // Decoding sequences that share their first keys are split at the same points, and a split
      // fits a second-level cache. See routes/shared_keys.hpp.
      constexpr Index most_splits = 256;
      sequence.split_keys = least_keys;
      while (keys > most_splits * sequence.split_keys) sequence.split_keys *= 2;
      sequence.splits = std::max<Index>(1, keys / sequence.split_keys);
      return;
    }
    const Index unsplit = sequence.blocks * kv_heads_;
    sequence.splits =
        std::clamp<Index>(keys / least_keys, 1, unsplit < 16 ? divide_up(32, unsplit) : 1);
    sequence.split_keys = round_up(divide_up(keys, sequence.splits), 256);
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
