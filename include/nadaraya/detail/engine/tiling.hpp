// How a call is cut into tasks: blocks of queries, and splits of the keys. The cuts depend on the
// shape alone, and so do the bits of the result.
#pragma once

#include <span>

#include "nadaraya/detail/engine/tile.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"

namespace nadaraya::detail {

enum class BlockSize {
  compact,   ///< two cells of a spatial order, which pays where keys can be out of reach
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
      : sequences_(sequences), group_(shape.group()) {
    // The packed keys and values of a tile get half of a second-level cache of 512 KiB. A block's
    // queries and sums get up to 384 KiB, since they pass through it only once for each tile.
    const Index row_bytes = std::max<Index>(64, (shape.query_dim + shape.value_dim) * scalar_bytes);
    tile_keys = std::clamp<Index>((Index{256} << 10) / row_bytes & -64, 64,
                                  most_tile_keys<char> / scalar_bytes);
    // From 4 strips on, packing a tile costs little beside its products. Past 22 nothing is gained.
    constexpr Index least_rows = 4 * strip_rows;
    const Index most_rows = std::clamp((Index{384} << 10) / row_bytes, least_rows, 22 * strip_rows);
    constexpr Index wanted_blocks = 22;  // so that threads finish at about the same time
    Index all_rows = 0;
    for (const Sequence& sequence : sequences) all_rows += sequence.queries.size() * shape.heads;
    const bool compact = size == BlockSize::compact;
    const Index rows = compact ? 2 * BoxTree::leaf_keys
                       : size == BlockSize::large
                           ? most_rows
                           : std::clamp(all_rows / wanted_blocks, least_rows, most_rows);
    const Index most_queries = std::max<Index>(1, rows / group_);

    Index unsplit_tasks = 0;
    for (Sequence& sequence : sequences) {
      const Index queries = sequence.queries.size();
      sequence.block_queries = queries <= most_queries || compact ? std::min(queries, most_queries)
                                                                  : even_cut(queries, most_queries);
      sequence.blocks = queries <= most_queries ? 1 : divide_up(queries, sequence.block_queries);
      block_rows = std::max(block_rows, sequence.block_queries * group_);
      longest = std::max(longest, sequence.keys.size());
      if (!sequence.keys.empty()) unsplit_tasks += sequence.blocks * shape.kv_heads;
      work += static_cast<double>(queries * shape.heads) *
              static_cast<double>(sequence.keys.size()) *
              static_cast<double>(shape.query_dim + shape.value_dim + 16);
    }

    // With few tasks, long ranges of keys are split too, so that one key head can use every thread.
    // A split has at least four tiles, beside which merging it costs little.
    const Index most_splits =
        0 < unsplit_tasks && unsplit_tasks < 16 ? divide_up(32, unsplit_tasks) : 1;
    for (Sequence& sequence : sequences) {
      sequence.splits = std::clamp<Index>(sequence.keys.size() / 1024, 1, most_splits);
      sequence.first_task = tasks;
      sequence.first_split_row = split_rows;
      const Index count = shape.kv_heads * sequence.blocks * sequence.splits;
      tasks += count;
      if (sequence.splits > 1) split_rows += count * rows_in_split(sequence);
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
    const Index split = index % sequence.splits;
    const Index unsplit = index / sequence.splits;
    // The last queries come first: under a causal mask they take longest.
    const Index block = sequence.blocks - 1 - unsplit % sequence.blocks;
    const Index split_keys = round_up(divide_up(sequence.keys.size(), sequence.splits), 256);
    return {&sequence,
            unsplit / sequence.blocks,
            piece(sequence.queries, sequence.block_queries, block),
            piece(sequence.keys, split_keys, split),
            split,
            sequence.first_split_row + (index - split) * rows_in_split(sequence)};
  }

  static Span piece(Span whole, Index size, Index index) {
    return intersect(whole, {whole.begin + index * size, whole.begin + (index + 1) * size});
  }

 private:
  /// A size near `most` that cuts the queries into nearly equal blocks of whole register tiles.
  [[nodiscard]] Index even_cut(Index queries, Index most) const {
    const Index size = divide_up(queries, divide_up(queries, most));
    return size < strip_rows ? size : round_up(size, group_ % 2 == 0 ? 3 : 6);
  }

  std::span<Sequence> sequences_;
  Index group_;
};

}  // namespace nadaraya::detail
