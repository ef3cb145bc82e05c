// Cuts the pairs that lists show into cells, which are blocks for the tile loop. A task is a chunk
// of queries on one key head. Where many of them choose the same block of keys, a cell is that
// block with the rows that chose it. Otherwise a cell is one query with the keys on its list.
#pragma once

#include "nadaraya/detail/engine/schedule.hpp"
#include "nadaraya/detail/routes/key_lists.hpp"

namespace nadaraya::detail {

/// How one sequence is cut. It depends on that sequence alone.
struct CellPlan {
  static constexpr Index wanted_rows = 11 * strip_rows;

  Index members;  // the query heads of a key head that share a list
  Span blocks;
  Index listed_keys;  // at most, for a query
  Index chunk_queries;
  Index chunks;
  bool is_by_blocks;

  CellPlan(const Shape& shape, const ListReader& lists, const Sequence& sequence)
      : members(std::min(shape.group(), shape.heads / lists.lists())),
        blocks{sequence.keys.begin / lists.block(), divide_up(sequence.keys.end, lists.block())},
        listed_keys(std::min(sequence.keys.size(),
                             std::min(lists.length(), blocks.size()) * lists.block())) {
    const Index queries = sequence.queries.size();
    const Index length = std::max<Index>(1, lists.length());
    const auto queries_for = [&](Index rows) { return rows * blocks.size() / (length * members); };
    // A block should meet enough rows to pay for its packing. Past that, more tasks are better.
    // The sums and the lists of a chunk stay within a few MiB.
    const Index wanted = std::clamp(queries * shape.kv_heads / 16, queries_for(4 * strip_rows),
                                    queries_for(2 * wanted_rows));
    const Index most = std::min({queries, 8192 / shape.group(), (Index{1} << 18) / length});
    chunk_queries = std::max<Index>(1, std::min(most, wanted));
    is_by_blocks = lists.block() >= 16 && chunk_queries * length >= 2 * blocks.size();
    if (!is_by_blocks)
      chunk_queries = std::clamp<Index>(queries / 64, 1, divide_up(64, shape.group()));
    chunks = divide_up(queries, chunk_queries);
  }
};

/// The most that any sequence of a call needs.
struct CellSizes {
  Index chunk_queries = 1;
  Index cell_rows = 1;
  Index entries = 0;  // of a chunk's lists
  Index blocks = 0;
  Index listed_keys = 0;
  double work = 0;  // in multiply-adds

  CellSizes(const Shape& shape, const ListReader& lists, std::span<const Sequence> sequences) {
    for (const Sequence& sequence : sequences) {
      const CellPlan plan(shape, lists, sequence);
      const Index together = plan.is_by_blocks ? plan.chunk_queries : 1;
      chunk_queries = std::max(chunk_queries, plan.chunk_queries);
      cell_rows = std::max(cell_rows, queries_in_cell(plan, together) * plan.members);
      entries = std::max(entries, together * lists.length());
      blocks = std::max(blocks, plan.is_by_blocks ? plan.blocks.size() : 0);
      listed_keys = std::max(listed_keys, plan.is_by_blocks ? 0 : plan.listed_keys);
      work += static_cast<double>(sequence.queries.size() * shape.heads) *
              static_cast<double>(plan.listed_keys + 1) *
              static_cast<double>(shape.query_dim + shape.value_dim + 16);
    }
  }

  static Index queries_in_cell(const CellPlan& plan, Index wanted) {
    return std::min(wanted, divide_up(2 * CellPlan::wanted_rows, plan.members));
  }

  /// Sizes the scratch memory of the tile loops for cells.
  void apply_to(Tiling& tiling) const {
    tiling.block_rows = cell_rows;
    tiling.kept_tiles = 0;
    tiling.work = work;
  }
};

/// One worker's cells.
class Cells {
 public:
  Cells(const Shape& shape, const ListReader& lists, const CellSizes& sizes, Arena& memory)
      : shape_(shape),
        lists_(lists),
        entries_(memory.take<Index>(sizes.entries)),
        counts_(memory.take<Index>(sizes.chunk_queries)),
        bits_(memory.take<std::uint64_t>(lists.length())),
        ends_(memory.take<Index>(sizes.blocks + 1)),
        askers_(memory.take<Index>(sizes.entries)),
        indices_(memory.take<Index>(sizes.listed_keys)),
        positions_(memory.take<Index>(sizes.listed_keys)),
        rows_(memory.take<QueryRow>(sizes.cell_rows)) {}

  /// A row meets its keys in rising order.
  NADARAYA_LAZY
  void for_each(const Block& chunk, const CellPlan& plan, Callback<const Block&> visit) const {
    const Index first = chunk.kv_head * shape_.group();
    for (Index head = first; head < first + shape_.group(); head += plan.members) {
      const Span heads{head, head + plan.members};
      plan.is_by_blocks ? by_blocks(chunk, plan, heads, visit)
                        : by_queries(chunk, plan, heads, visit);
    }
  }

 private:
  /// Writes a query's blocks in rising order, and returns how many there are.
  NADARAYA_LAZY
  Index read(const Sequence& sequence, const CellPlan& plan, Index query, Index head,
             Index* to) const {
    lists_.copy(query, sequence.first_row(shape_) + query, head * lists_.lists() / shape_.heads,
                to);
    return sort_selection(to, lists_.length(), plan.blocks, bits_);
  }

  static QueryRow* add_rows(const Sequence& sequence, Index query, Span heads, QueryRow* to) {
    for (Index head = heads.begin; head < heads.end; ++head)
      *to++ = {head, query, sequence.position_of_query(query)};
    return to;
  }

  NADARAYA_LAZY
  void by_queries(Block cell, const CellPlan& plan, Span heads,
                  Callback<const Block&> visit) const {
    const Sequence& whole = *cell.sequence;
    for (Index query = cell.queries.begin; query < cell.queries.end; ++query) {
      Index count = 0;
      for (const Index block :
           std::span(entries_, entries_ + read(whole, plan, query, heads.begin, entries_))) {
        const Span keys = intersect(lists_.keys_of(block), whole.keys);
        for (Index key = keys.begin; key < keys.end; ++key) indices_[count++] = key;
      }
      if (count == 0) continue;
      Sequence own = listed_sequence(whole, query, {0, count}, indices_, positions_);
      own.blocks = whole.blocks;
      cell.sequence = &own;
      cell.keys = own.keys;
      cell.listed = {rows_, add_rows(whole, query, heads, rows_)};
      visit(cell);
    }
  }

  /// A counting sort turns the blocks of each query into the queries of each block.
  NADARAYA_LAZY
  void by_blocks(Block cell, const CellPlan& plan, Span heads, Callback<const Block&> visit) const {
    const Sequence& whole = *cell.sequence;
    const auto blocks_of = [&](Index i) {
      return std::span(entries_ + i * lists_.length(), static_cast<std::size_t>(counts_[i]));
    };
    std::fill_n(ends_, plan.blocks.size() + 1, 0);
    for (Index i = 0; i < cell.queries.size(); ++i) {
      counts_[i] =
          read(whole, plan, cell.queries.begin + i, heads.begin, entries_ + i * lists_.length());
      for (const Index block : blocks_of(i)) ++ends_[block - plan.blocks.begin + 1];
    }
    for (Index b = 0; b < plan.blocks.size(); ++b) ends_[b + 1] += ends_[b];
    for (Index i = 0; i < cell.queries.size(); ++i) {
      for (const Index block : blocks_of(i))
        askers_[ends_[block - plan.blocks.begin]++] = cell.queries.begin + i;
    }
    for (Index b = 0, next = 0; b < plan.blocks.size(); ++b) {
      cell.keys = intersect(lists_.keys_of(plan.blocks.begin + b), whole.keys);
      while (next < ends_[b]) {
        const Index left = ends_[b] - next;
        const Index count =
            divide_up(left, divide_up(left, CellSizes::queries_in_cell(plan, left)));
        QueryRow* end = rows_;
        for (Index i = 0; i < count; ++i) end = add_rows(whole, askers_[next++], heads, end);
        cell.listed = {rows_, end};
        visit(cell);
      }
    }
  }

  const Shape& shape_;
  const ListReader& lists_;
  Index* entries_;
  Index* counts_;  // of each query's entries
  std::uint64_t* bits_;
  Index* ends_;  // of each block's askers
  Index* askers_;
  Index* indices_;
  Index* positions_;
  QueryRow* rows_;
};

}  // namespace nadaraya::detail
