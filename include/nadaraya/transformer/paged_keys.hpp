// Keys and values in a caller's own pool of pages, behind its own block table.
#pragma once

#include "nadaraya/attention.hpp"
#include "nadaraya/core/integer_table.hpp"

namespace nadaraya {

/// A `KeySource` with the meaning of a `batch_of`: the queries of sequence i are the next
/// `query_counts[i]` rows, and sit at its last keys.
///
/// The pools are [pages, kv_heads, page_tokens, dim], with any strides. `table` is a matrix of
/// integers with a row for each sequence, whose key j is in slot j % page_tokens of page
/// table(i, j / page_tokens). Other entries and slots are never read. One count serves for all.
///
/// It borrows its arguments as `heads` does, and allocates nothing. Each call reads them anew, and
/// first throws if the pools differ in shape, a count is negative or beyond the table, or a page in
/// use is not in the pool.
template <class K, class V = K>
class PagedKeys {
 public:
  /// Takes the pools, the table of pages, and each sequence's keys and queries.
  template <detail::IntegerMatrix Table>
  PagedKeys(Heads<const K> key_pool, Heads<const V> value_pool, Table&& table,
            NumberList<Index> key_counts, NumberList<Index> query_counts = 1)
      : pools_{std::move(key_pool), std::move(value_pool)},
        table_(std::forward<Table>(table)),
        key_counts_(std::move(key_counts)),
        query_counts_(std::move(query_counts)) {}

  /// The sizes, as a `KeySource` gives them.
  [[nodiscard]] KeyShape key_shape() const {
    KeyShape shape = pools_.key_shape();
    shape.batch = table_.rows();
    shape.tokens = 0;
    for (Index i = 0; i < shape.batch; ++i) shape.tokens = std::max(shape.tokens, key_count(i));
    return shape;
  }
  /// The number of keys of one sequence.
  [[nodiscard]] Index key_count(Index item) const { return detail::for_item(key_counts_, item); }
  /// The number of its queries.
  [[nodiscard]] Index query_count(Index item) const {
    return detail::for_item(query_counts_, item);
  }

  [[nodiscard]] KeyRun<K, V> run_at(Index item, Index head, Index key) const {
    const Index page_tokens = pools_.keys.shape().tokens;
    return pools_.run_at(table_(item, key / page_tokens), head, key % page_tokens);
  }

  /// Whether a pool lies in that range of addresses.
  [[nodiscard]] bool overlaps(Span addresses) const { return pools_.overlaps(addresses); }

  NADARAYA_ONCE void check(const char* call) const {
    const Axes& pool = pools_.keys.shape();
    const Axes& other = pools_.values.shape();
    detail::require(
        pool.batch == other.batch && pool.heads == other.heads && pool.tokens == other.tokens, call,
        "both pools must have the same pages, heads and page size, but have [", pool.batch, ", ",
        pool.heads, ", ", pool.tokens, "] and [", other.batch, ", ", other.heads, ", ",
        other.tokens, "]");
    detail::require(pool.tokens > 0, call, "a page must hold at least one token");
    pools_.check(call);
    const char* const rows = "rows of the block table";
    detail::require_one_or_each(call, "key_counts", key_counts_, table_.rows(), rows);
    detail::require_one_or_each(call, "query_counts", query_counts_, table_.rows(), rows);
    for (Index item = 0; item < table_.rows(); ++item) {
      const Index keys = key_count(item);
      detail::require(keys == 0 || (keys > 0 && (keys - 1) / pool.tokens < table_.columns()), call,
                      "the block table has room for ", table_.columns(), " pages of ", pool.tokens,
                      " keys, but sequence ", item, " has ", keys, " keys");
      const auto check_page = [&](Index page) {
        detail::require(0 <= page && page < pool.batch, call, "the pool has ", pool.batch,
                        " pages, but the block table of sequence ", item, " names page ", page);
      };
      table_.for_each_in_row(item, check_page, detail::divide_up(keys, pool.tokens));
    }
  }

 private:
  detail::ViewKeys<K, V> pools_;
  detail::IntegerTable table_;
  NumberList<Index> key_counts_;
  NumberList<Index> query_counts_;
};

/// The storage types are those of the pools.
template <class K, class V, class Table>
PagedKeys(Heads<K>, Heads<V>, Table&&, NumberList<Index>, NumberList<Index> = 1)
    -> PagedKeys<std::remove_const_t<K>, std::remove_const_t<V>>;

namespace detail {

template <class K, class V>
inline constexpr bool reads_views<PagedKeys<K, V>> = true;

}  // namespace detail
}  // namespace nadaraya
