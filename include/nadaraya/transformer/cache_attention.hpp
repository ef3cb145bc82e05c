// Several caches in one call. Each call of smooth.hpp and attention.hpp takes them, or one cache,
// in place of keys and values. By default the last query sits at the last position that was
// appended. No call changes a cache.
#pragma once

#include "nadaraya/attention.hpp"
#include "nadaraya/transformer/kv_cache.hpp"

namespace nadaraya {
namespace detail {

template <class>
inline constexpr bool is_cache = false;
template <class... Storage>
inline constexpr bool is_cache<KvCache<Storage...>> = true;

/// The `KeySource` that `batch_of` returns. `Range` is a reference if the caches were an lvalue.
template <class Range>
struct CacheBatch {
  Range caches;
  NumberList<Index> query_counts;

  [[nodiscard]] Index size() const { return std::ssize(caches); }

  const auto& operator[](Index i) const {
    const auto& item = std::begin(caches)[i];
    if constexpr (is_cache<std::remove_cvref_t<decltype(item)>>) {
      return item;
    } else if constexpr (requires { *item; }) {
      require(item != nullptr, "batch_of", "cache ", i, " is a null pointer");
      return *item;
    } else {
      return item.get();
    }
  }

  [[nodiscard]] KeyShape key_shape() const {
    if (size() == 0) return {.batch = 0};
    KeyShape shape = (*this)[0].key_shape();
    for (Index i = 1; i < size(); ++i) shape.tokens = std::max(shape.tokens, key_count(i));
    shape.batch = size();
    return shape;
  }
  [[nodiscard]] Index key_count(Index item) const { return (*this)[item].size(); }
  [[nodiscard]] Index query_count(Index item) const { return for_item(query_counts, item); }
  [[nodiscard]] KeyPositions key_positions(Index item) const {
    return (*this)[item].key_positions(0);
  }
  [[nodiscard]] auto run_at(Index item, Index head, Index key) const {
    return (*this)[item].run_at(0, head, key);
  }

  void check(const char* call) const {
    require(query_counts.size() == 1 || query_counts.size() == size(), call,
            "there must be one count of queries, or one for each of the ", size(),
            " caches, but there are ", query_counts.size());
    for (Index i = 1; i < size(); ++i) {
      const CacheOptions& first = (*this)[0].options();
      const CacheOptions& own = (*this)[i].options();
      require(own.heads == first.heads && own.key_dim == first.key_dim &&
                  own.value_dim == first.value_dim,
              call, "the caches must have the same heads and widths, but cache ", i,
              " differs from the first");
    }
  }

  template <class Options>
  friend void check_masks(const CacheBatch& batch, const Shape& shape, const Sequence& sequence,
                          Options options) {
    check_masks(batch[sequence.batch], shape, sequence, options);
  }
};

}  // namespace detail

/// Several sequences for one call, as in continuous batching. `caches` is a random-access range of
/// caches, or of pointers to them. The queries of cache i are the next `query_counts[i]` rows, and
/// so are its results; one count serves for all. Options see cache i as batch item i. Calls throw
/// unless all have the same heads and widths, and the counts add up to the queries. With no cache,
/// the result has no rows and the queries' columns.
template <class Range>
detail::CacheBatch<Range> batch_of(Range&& caches, NumberList<Index> query_counts = 1) {
  return {std::forward<Range>(caches), std::move(query_counts)};
}

}  // namespace nadaraya
