// The gradients of a call's tables of biases. Tasks add directly to the result. A small table that
// many heads or batch items share gets a few more copies, so that more tasks can run at once. If
// many pairs share an entry, the tasks add only to copies in double.
#pragma once

#include <optional>

#include "nadaraya/detail/backward/chain_rule.hpp"
#include "nadaraya/detail/backward/table_order.hpp"
#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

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
