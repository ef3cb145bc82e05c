// A list of keys for each query, as an indexer of sparse attention picks them.
#pragma once

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/core/integer_table.hpp"

namespace nadaraya {

/// A query sees the keys in its row of `indices`, in all heads. That is a matrix of integers with a
/// row for each query, or for each row of the result. An index counts the keys in the data, not
/// their positions; -1 is no key, and a repeated one counts once. Given directly to a call, it
/// reads no other key, so the time is proportional to the length of the lists. It borrows as
/// `heads` does. Calls throw on another number of rows, and on an index below -1, beyond the keys,
/// or outside its query's segment.
class SelectedKeys {
 public:
  static constexpr bool uses_positions = false;

  /// Takes the matrix of indices.
  template <detail::IntegerMatrix M>
  explicit SelectedKeys(M&& indices) : indices_(std::forward<M>(indices)) {}

  [[nodiscard]] bool visible(const IndexedAt& at) const {
    bool is_listed = false;
    visible_row(at, 1, &is_listed);
    return is_listed;
  }

  void visible_row(const IndexedAt& first, Index count, bool* flags) const {
    std::fill_n(flags, count, false);
    const Span columns{first.column, first.column + count};
    indices_.for_each_in_row(row_for(first.row, first.result_row), [&](Index key) {
      if (columns.contains(key)) flags[key - columns.begin] = true;
    });
  }

  NADARAYA_LAZY
  void check(const Shape& shape) const {
    detail::require_one_for_each_query(shape, "SelectedKeys", indices_.rows());
    for (Index row = 0; row < indices_.rows(); ++row) {
      indices_.for_each_in_row(row, [&](Index key) {
        detail::require(-1 <= key && key < shape.keys, shape.call, "there are ", shape.keys,
                        " keys, but row ", row, " of SelectedKeys has the index ", key);
      });
    }
  }

 private:
  /// Refuses an index into another segment, which was most likely counted from the start of its
  /// own.
  template <std::same_as<SelectedKeys> Self>
  friend void check_in_segment(const Self& self, const Shape& shape, Index batch, Span queries,
                               Span keys) {
    for (Index query = queries.begin; query < queries.end; ++query) {
      const Index row = self.row_for(query, batch * shape.queries + query);
      self.indices_.for_each_in_row(row, [&](Index key) {
        detail::require(key == -1 || keys.contains(key), shape.call, "row ", row,
                        " of SelectedKeys has the index ", key,
                        ", but its segment has the keys from ", keys.begin, " up to ", keys.end,
                        ": indices count through all Segments");
      });
    }
  }

  friend const detail::IntegerTable& indices_of(const SelectedKeys& selected) {
    return selected.indices_;
  }

  [[nodiscard]] Index row_for(Index row, Index result_row) const {
    return result_row < indices_.rows() ? result_row : row;
  }

  detail::IntegerTable indices_;
};

}  // namespace nadaraya
