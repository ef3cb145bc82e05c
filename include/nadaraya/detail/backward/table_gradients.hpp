// The gradients of a call's tables of biases. Tasks add directly to the result. A small table that
// many heads or batch items share gets a few more copies, so that more tasks can run at once. If
// many pairs share an entry, the tasks add only to copies in double.
#pragma once

#include <optional>
#include <vector>

#include "nadaraya/detail/backward/chain_rule.hpp"
#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

struct TableCell {
  Index unit;
  Index band;
  Index piece;
  Index copy;  // of the table, to which it adds
};

/// An order for the cells of a backward pass that add to a table of biases; tasks.hpp explains
/// units, bands, pieces and cells. Heads and batch items may share the table, so two cells that
/// touch the same entries run in different rounds, the earlier unit's first. The order follows from
/// the shapes alone, and so do the bits.
class TableOrder {
 public:
  /// `axes` is 1 where a table is broadcast. Units that share entries take turns at the copies.
  TableOrder(const Shape& shape, const Axes& axes, Index copies)
      : axes_(axes),
        kv_heads_(axes.heads > 1 ? shape.kv_heads : 1),
        copies_(copies),
        sharers_(static_cast<std::size_t>(axes.batch * kv_heads_)),
        touched_(sharers_.size() * static_cast<std::size_t>(copies)) {}

  /// How many copies a table of so many bytes gets. More let more cells run at once, but each has
  /// to be cleared and added up.
  static Index copies_for(const Shape& shape, const Axes& axes, Index units, Index bytes) {
    const Index parts = axes.batch * (axes.heads > 1 ? shape.kv_heads : 1);
    return std::max<Index>(1, std::min({(Index{16} << 20) / bytes, units / parts / 2, 64 / parts}));
  }

  /// Adds a unit's grid. A band meets its pieces from the last to the first, and a piece its bands
  /// from the first to the last.
  void add(Index unit, Index batch, Index kv_head, const std::vector<Span>& bands,
           const std::vector<Span>& pieces) {
    const Index part = (axes_.batch > 1 ? batch : 0) * kv_heads_ + kv_head % kv_heads_;
    const Index copy = sharers_.begin()[part]++ % copies_;
    std::vector<Touch>& touched = touched_.begin()[part * copies_ + copy];
    std::vector<Index> next_for_piece(pieces.size());
    for (Index band = 0; band < std::ssize(bands); ++band) {
      Index round = 0;
      for (Index piece = std::ssize(pieces) - 1; piece >= 0; --piece, ++round) {
        const Touch wanted{axes_.tokens > 1 ? bands.begin()[band] : everywhere,
                           axes_.dim > 1 ? pieces.begin()[piece] : everywhere,
                           std::max(round, next_for_piece.begin()[piece])};
        round = claim(touched, wanted);
        next_for_piece.begin()[piece] = round + 1;
        if (round >= std::ssize(rounds_)) rounds_.resize(static_cast<std::size_t>(round) + 1);
        rounds_.begin()[round].push_back({unit, band, piece, copy});
      }
    }
  }

  [[nodiscard]] const std::vector<std::vector<TableCell>>& rounds() const { return rounds_; }

 private:
  struct Touch {
    Span queries;
    Span keys;
    Index round;
  };

  /// Records a cell, and returns its round: the first from `wanted.round` on that follows all
  /// earlier cells on the same entries.
  static Index claim(std::vector<Touch>& touched, Touch wanted) {
    const auto covers = [](Span a, Span b) { return a.begin <= b.begin && b.end <= a.end; };
    for (const Touch& other : touched) {
      if (!intersect(other.queries, wanted.queries).empty() &&
          !intersect(other.keys, wanted.keys).empty())
        wanted.round = std::max(wanted.round, other.round + 1);
    }
    std::erase_if(touched, [&](const Touch& other) {
      return covers(wanted.queries, other.queries) && covers(wanted.keys, other.keys);
    });
    touched.push_back(wanted);
    return wanted.round;
  }

  Axes axes_;
  Index kv_heads_;
  Index copies_;
  std::vector<Index> sharers_;               // the units so far that use each part of the table
  std::vector<std::vector<Touch>> touched_;  // for each part and copy
  std::vector<std::vector<TableCell>> rounds_;
};

inline constexpr Index cleared_piece = 1 << 16;

template <class T>
void clear_in_parallel(Matrix<T>& matrix, const AnyExecutor& executor) {
  executor.for_pieces(matrix.size(), cleared_piece, [&](Span some) {
    std::fill_n(matrix.data() + some.begin, some.size(), T{0});
  });
}

template <class T>
class TableGradients {
 public:
  /// `results` has a matrix for each modifier, or none if their gradients are not wanted. Points
  /// the modifiers that have a table at its cleared copies.
  TableGradients(const Params<T>& params, std::span<ModifierBackward<T>> modifiers,
                 std::vector<Matrix<T>>& results)
      : executor_(params.executor) {
    const Shape& shape = params.shape;
    Axes shared{shape.batch, shape.heads, shape.queries, shape.keys};
    Index bytes = 0;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (modifiers[i].add_to_table == nullptr) continue;
      const Axes& n = modifiers[i].table_axes;
      for (const auto axis : {&Axes::batch, &Axes::heads, &Axes::tokens, &Axes::dim})
        shared.*axis = std::max<Index>(1, std::min(shared.*axis, n.*axis));
      results[i].resize(n.batch * n.heads * n.tokens, n.dim);
      clear_in_parallel(results[i], executor_);
      const bool is_wide = sizeof(T) < sizeof(double) && terms_in_entry(shape, n) > 256;
      bytes += results[i].size() * static_cast<Index>(is_wide ? sizeof(double) : sizeof(T));
      tables_.push_back({&modifiers[i], &results[i], is_wide});
    }
    if (bytes == 0) return;
    const Index copies =
        TableOrder::copies_for(shape, shared, std::ssize(params.sequences) * shape.kv_heads, bytes);
    order_.emplace(shape, shared, copies);
    for (Table& table : tables_) {
      const Index size = table.result->size();
      table.more.resize(table.is_wide ? 0 : copies - 1, size);
      table.wide.resize(table.is_wide ? copies : 0, size);
      clear_in_parallel(table.more, executor_);
      clear_in_parallel(table.wide, executor_);
      if (!table.is_wide) table.copies.push_back({.plain = table.result->data()});
      for (Index i = 0; i < table.more.rows(); ++i)
        table.copies.push_back({.plain = table.more.data() + i * size});
      for (Index i = 0; i < table.wide.rows(); ++i)
        table.copies.push_back({.wide = table.wide.data() + i * size});
      table.modifier->tables = table.copies.data();
    }
  }

  /// Null if there is no table.
  TableOrder* order() { return order_ ? &*order_ : nullptr; }

  /// Adds the copies to the results.
  void add_up() const {
    for (const Table& table : tables_) {
      executor_.for_pieces(table.more.cols(), cleared_piece, [&](Span some) {
        T* const sums = table.result->data() + some.begin;
        for (Index i = 0; i < table.more.rows(); ++i)
          add_array(sums, &table.more(i, some.begin), some.size());
        for (Index i = 0; i < table.wide.rows(); ++i)
          add_array(sums, &table.wide(i, some.begin), some.size());
      });
    }
  }

 private:
  struct Table {
    ModifierBackward<T>* modifier;
    Matrix<T>* result;
    bool is_wide;
    Matrix<T> more = {};             // a row for each further copy
    Matrix<DoubleFor<T>> wide = {};  // a row for each copy, if it `is_wide`
    std::vector<TableSums<T>> copies = {};
  };

  static double terms_in_entry(const Shape& shape, const Axes& n) {
    const auto sharers = [](Index own, Index all) {
      return own == 1 ? static_cast<double>(all) : 1;
    };
    return sharers(n.batch, shape.batch) * sharers(n.heads, shape.heads) *
           sharers(n.tokens, shape.queries) * sharers(n.dim, shape.keys);
  }

  const AnyExecutor& executor_;
  std::vector<Table> tables_;
  std::optional<TableOrder> order_;
};

}  // namespace nadaraya::detail
