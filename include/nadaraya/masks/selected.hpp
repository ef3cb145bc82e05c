// Lists of keys, or of blocks of keys, for each query, as an indexer of sparse attention picks
// them.
#pragma once

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/core/integer_table.hpp"

namespace nadaraya {
namespace detail {

/// The mask that both are. A row of the table has `lists` lists, one after another.
class KeyLists {
 public:
  static constexpr bool uses_positions = false;

  [[nodiscard]] bool visible(const IndexedAt& at) const {
    bool is_listed = false;
    visible_row(at, 1, &is_listed);
    return is_listed;
  }

  void visible_row(const IndexedAt& first, Index count, bool* flags) const {
    std::fill_n(flags, count, false);
    const Span columns{first.column, first.column + count};
    indices_.for_each_in_part(row_for(first.row, first.result_row),
                              part(first.head * lists_ / first.heads), [&](Index entry) {
                                const Span shown = intersect(keys_of(entry), columns);
                                for (Index key = shown.begin; key < shown.end; ++key)
                                  flags[key - columns.begin] = true;
                              });
  }

  NADARAYA_LAZY
  void check(const Shape& shape) const {
    require_one_for_each_query(shape, name_, indices_.rows());
    require(lists_ == 1 || lists_ == shape.kv_heads || lists_ == shape.heads, shape.call, name_,
            " needs 1 list, or one for each of the ", shape.kv_heads, " key heads or ", shape.heads,
            " query heads, but has ", lists_);
    const Index end = divide_up(shape.keys, block_);
    for (Index row = 0; row < indices_.rows(); ++row) {
      indices_.for_each_in_row(row, [&](Index entry) {
        if (-1 <= entry && entry < end) return;
        require(block_ == 1, shape.call, "there are ", end, " blocks of ", block_,
                " keys, but row ", row, " of ", name_, " has the index ", entry);
        fail_with(shape.call, "there are ", end, " keys, but row ", row, " of ", name_,
                  " has the index ", entry);
      });
    }
  }

 protected:
  KeyLists(const char* name, IntegerTable indices, Index block, Index lists)
      : name_(name),
        indices_(std::move(indices)),
        block_(std::min(block, far_position)),
        lists_(lists) {
    require(block > 0, name, "a block needs at least one key, but has ", block);
    require(lists > 0 && indices_.columns() % lists == 0, name, "the ", indices_.columns(),
            " columns of the indices cannot be cut into ", lists, " lists");
  }

 private:
  friend class ListReader;

  /// Refuses an index into another segment, which was most likely counted from the start of its
  /// own.
  template <std::derived_from<KeyLists> Self>
  friend void check_in_segment(const Self& self, const Shape& shape, Index batch, Span queries,
                               Span keys) {
    self.check_within(shape, batch, queries, keys);
  }

  NADARAYA_LAZY
  void check_within(const Shape& shape, Index batch, Span queries, Span keys) const {
    for (Index query = queries.begin; query < queries.end; ++query) {
      const Index row = row_for(query, batch * shape.queries + query);
      indices_.for_each_in_row(row, [&](Index entry) {
        require(entry == -1 || !intersect(keys_of(entry), keys).empty(), shape.call, "row ", row,
                " of ", name_, " has the index ", entry, ", but its segment has the keys from ",
                keys.begin, " up to ", keys.end, ": indices count through all Segments");
      });
    }
  }

  [[nodiscard]] Span keys_of(Index entry) const { return {entry * block_, (entry + 1) * block_}; }

  [[nodiscard]] Span part(Index list) const {
    const Index length = indices_.columns() / lists_;
    return {list * length, (list + 1) * length};
  }

  [[nodiscard]] Index row_for(Index row, Index result_row) const {
    return result_row < indices_.rows() ? result_row : row;
  }

  const char* name_;
  IntegerTable indices_;
  Index block_;
  Index lists_;
};

/// The lists as their routes read them.
class ListReader {
 public:
  explicit ListReader(const KeyLists& all) : all_(all) {}

  [[nodiscard]] Index block() const { return all_.block_; }
  [[nodiscard]] Index lists() const { return all_.lists_; }
  [[nodiscard]] Index length() const { return all_.part(0).size(); }
  [[nodiscard]] Span keys_of(Index entry) const { return all_.keys_of(entry); }

  void copy(Index query, Index result_row, Index list, Index* to) const {
    all_.indices_.copy(all_.row_for(query, result_row), all_.part(list), to);
  }

  /// For a sequence of a source whose batch items each have their own number of keys.
  NADARAYA_LAZY
  void check_end(const char* call, Index query, Index result_row, Index keys) const {
    const Index row = all_.row_for(query, result_row);
    all_.indices_.for_each_in_row(row, [&](Index entry) {
      require(keys_of(entry).begin < keys, call, "row ", row, " of ", all_.name_, " has the index ",
              entry, ", but its sequence has ", keys, " keys, in blocks of ", block());
    });
  }

 private:
  const KeyLists& all_;
};

}  // namespace detail

/// A query sees the keys in its row of `indices`, in all heads. That is a matrix of integers with a
/// row for each query, or for each row of the result. An index counts the keys in the data, not
/// their positions; -1 is no key, and a repeated one counts once. Given directly to a call or to
/// `backward`, it reads no other key, so the time is proportional to the length of the lists. It
/// borrows as `heads` does. Calls throw on another number of rows, and on an index below -1, beyond
/// the keys, or outside its query's segment.
class SelectedKeys : public detail::KeyLists {
 public:
  /// Takes the matrix of indices.
  template <detail::IntegerMatrix M>
  explicit SelectedKeys(M&& indices)
      : KeyLists("SelectedKeys", detail::IntegerTable(std::forward<M>(indices)), 1, 1) {}
};

/// The same for blocks: entry b shows the keys from b * block up to (b + 1) * block. `indices` has
/// `lists * n` columns, where `lists` is 1, the key heads or the query heads. Calls also throw on
/// a block that lies past the end of its own cache.
class SelectedBlocks : public detail::KeyLists {
 public:
  /// Throws unless the block and the lists are positive, and the lists have one length.
  template <detail::IntegerMatrix M>
  SelectedBlocks(M&& indices, Index block, Index lists = 1)
      : KeyLists("SelectedBlocks", detail::IntegerTable(std::forward<M>(indices)), block, lists) {}
};

}  // namespace nadaraya
