// A cache, or several, as the keys and values of a call.
#pragma once

#include "nadaraya/detail/call/keys.hpp"
#include "nadaraya/detail/call/rules.hpp"
#include "nadaraya/transformer/kv_cache.hpp"

namespace nadaraya::detail {

template <class>
inline constexpr bool is_cache = false;
template <class S>
inline constexpr bool is_cache<KvCache<S>> = true;

template <class S>
KeyExtent extent_of(const KvCache<S>& cache) {
  const bool is_whole = cache.size() == cache.next_position();
  return {cache.size(), cache.next_position(),
          is_whole ? nullptr : slots_of(cache).positions.data()};
}

/// Whether a mask lets a query see a key that is not in the cache. One that reads the data's
/// indices cannot be asked about such a key.
template <Mask M>
bool may_show(const M& mask, At at) {
  if constexpr (ReadsIndices<M>) {
    return key_span_of(mask, at).contains(at.key);
  } else {
    return mask.visible(at);
  }
}

/// A mask that picks keys by their position, as a window does. With `Causal` alone a query attends
/// to whatever the cache holds.
template <class M>
inline constexpr bool picks_positions = Mask<M>&& uses_positions<M> && !requires {
  requires M::is_prefix;
};

/// After `truncate`, a query may come again from before an eviction. It is refused if its masks
/// then pick a key that is gone.
template <class S, class... Options>
void check_rewind(const KvCache<S>& cache, const Shape& shape, const Sequence& sequence,
                  const Options&... options) {
  const Index until = history_of(cache).rewound_until;
  const Index last = std::min(until, sequence.query_position + sequence.queries.size());
  if (until == 0 || sequence.query_position >= last) return;
  bool picks = false;
  for_each_option([&]<class X>(const X&) { picks = picks || picks_positions<X>; }, options...);
  const auto ask_masks = [&](const auto& ask) {
    for_each_option(
        [&]<class X>(const X& option) {
          if constexpr (Mask<X>) ask(option);
        },
        options...);
  };
  const std::span<const Index> held = slots_of(cache).positions;
  for (Index i = 0; picks && i < (last - sequence.query_position) * shape.heads; ++i) {
    At at{sequence.batch, i % shape.heads, sequence.query_position + i / shape.heads, 0};
    Span wanted{0, cache.next_position()};
    ask_masks([&](const auto& mask) { wanted = intersect(wanted, key_span_of(mask, at)); });
    auto next_held = std::lower_bound(held.begin(), held.end(), wanted.begin);
    for (at.key = wanted.begin; at.key < wanted.end; ++at.key) {
      bool is_missed = next_held == held.end() || *next_held != at.key;
      if (!is_missed) ++next_held;
      ask_masks([&](const auto& mask) { is_missed = is_missed && may_show(mask, at); });
      require(!is_missed, shape.call, "the query at position ", at.query, " needs the key at ",
              at.key,
              ", which was evicted before truncate went back: evict only once the tokens "
              "are accepted, or keep more");
    }
  }
}

template <class S>
struct CacheKeys {
  using Scalar = S;
  static constexpr bool has_one_scalar = true;

  const KvCache<S>* cache;

  [[nodiscard]] const CacheOptions& options() const { return cache->options(); }
  [[nodiscard]] Shape shape(const char* call, const Axes& queries) const {
    return shape_of_call(call, queries, {1, options().heads, cache->size(), options().key_dim},
                         options().value_dim);
  }
  [[nodiscard]] KeyExtent extent(Index /*batch*/) const { return extent_of(*cache); }
  [[nodiscard]] KeyRun locate(Index /*batch*/, Index head, Index key) const {
    return pages_of(*cache).locate(head, key);
  }
  template <class... Options>
  void check_masks(const Shape& call, const Sequence& sequence, const Options&... all) const {
    check_rewind(*cache, call, sequence, all...);
  }
  static bool overlaps(const Footprint& /*place*/) { return false; }
};

/// `Range` is a reference if it was an lvalue.
template <class Range>
struct CacheBatch {
  Range caches;
  List<Index> query_counts;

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
};

template <class Range, class S>
class BatchKeys {
 public:
  using Scalar = S;
  static constexpr bool has_one_scalar = true;

  BatchKeys(const CacheBatch<Range>& batch, const KvCache<S>& first)
      : batch_(batch), first_(first) {}

  [[nodiscard]] const CacheOptions& options() const { return first_.options(); }

  [[nodiscard]] Shape shape(const char* call, Axes queries) const {
    const List<Index>& counts = batch_.query_counts;
    require(counts.size() == 1 || counts.size() == batch_.size(), call,
            "there must be one count of queries, or one for each of the ", batch_.size(),
            " caches, but there are ", counts.size());
    Index total = 0;
    Index longest = 0;
    for (Index i = 0; i < batch_.size(); ++i) {
      const CacheOptions& own = batch_[i].options();
      require(own.heads == options().heads && own.key_dim == options().key_dim &&
                  own.value_dim == options().value_dim,
              call, "the caches must have the same heads and widths, but cache ", i,
              " differs from the first");
      require(0 <= for_item(counts, i) && for_item(counts, i) <= queries.tokens, call,
              "a count of queries must be from 0 to ", queries.tokens, ", but is ",
              for_item(counts, i));
      total += for_item(counts, i);
      longest = std::max(longest, batch_[i].size());
    }
    require(queries.batch == 1 && total == queries.tokens, call, "the caches take ", total,
            " queries in one run, but there are ", queries.batch, " x ", queries.tokens);
    queries.batch = batch_.size();
    Shape shape =
        shape_of_call(call, queries, {batch_.size(), options().heads, longest, options().key_dim},
                      options().value_dim);
    shape.rows = total;
    return shape;
  }

  /// It is asked for each item in turn.
  [[nodiscard]] Span queries_of(Index item) const {
    const Index first = item == 0 ? 0 : queries_.end;
    return queries_ = {first, first + for_item(batch_.query_counts, item)};
  }
  [[nodiscard]] KeyExtent extent(Index item) const { return extent_of(batch_[item]); }
  [[nodiscard]] KeyRun locate(Index item, Index head, Index key) const {
    return pages_of(batch_[item]).locate(head, key);
  }
  template <class... Options>
  void check_masks(const Shape& call, const Sequence& sequence, const Options&... all) const {
    check_rewind(batch_[sequence.batch], call, sequence, all...);
  }
  static bool overlaps(const Footprint& /*place*/) { return false; }

 private:
  const CacheBatch<Range>& batch_;
  const KvCache<S>& first_;
  mutable Span queries_;
};

template <class S>
CacheKeys<S> cache_keys(const KvCache<S>& cache) {
  return {&cache};
}

template <class Range>
auto cache_keys(const CacheBatch<Range>& batch) {
  require(batch.size() > 0, "batch_of", "there must be at least one cache");
  return BatchKeys(batch, batch[0]);
}

template <class C>
concept Caches = requires(const C& caches) {
  detail::cache_keys(caches);
};

template <class Q, class C>
Heads<const ScalarOf<Q>> queries_for(const char* call, const Q& queries, const C& caches) {
  if constexpr (Dense<Q>)
    return heads_of_width(call, queries, cache_keys(caches).options().key_dim);
  return const_view_of(queries);
}

}  // namespace nadaraya::detail
