// Turns a key source into what the engine reads. This is the one place where any of them plugs in:
// two views, a cache, or a caller's own.
#pragma once

#include "nadaraya/concepts/key_source.hpp"
#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

template <KeySource Source>
using RunOf = decltype(std::declval<const Source&>().run_at(0, 0, 0));
template <KeySource Source>
using KeyStorageOf = typename decltype(RunOf<Source>::keys)::Storage;
template <KeySource Source>
using ValueStorageOf = typename decltype(RunOf<Source>::values)::Storage;

/// Its batch items take their queries in turn from one run of rows.
template <class Source>
concept Ragged = requires(const Source& source) {
  source.query_count(0);
};

/// Keys and values that lie in two views.
template <class K, class V>
struct ViewKeys {
  Heads<const K> keys;
  Heads<const V> values;

  [[nodiscard]] KeyShape key_shape() const {
    const Axes& k = keys.shape();
    return {k.batch, k.heads, k.tokens, k.dim * Format<K>::element_columns,
            values.shape().dim * Format<V>::element_columns};
  }

  [[nodiscard]] KeyRun<K, V> run_at(Index item, Index head, Index key) const {
    const auto rows = [&]<class S>(const Heads<const S>& view) {
      return RowRun<S>{view.empty() ? nullptr : &view(item, head, key, 0), view.strides().tokens,
                       Real<S> ? view.strides().dim : 1};
    };
    return {rows(keys), rows(values), keys.shape().tokens - key};
  }

  NADARAYA_ONCE void check(const char* call) const {
    const Axes& k = keys.shape();
    const Axes& v = values.shape();
    require(k.tokens == v.tokens, call, "there must be a value for each key, but there are ",
            k.tokens, " keys and ", v.tokens, " values");
    require(k.batch == v.batch && k.heads == v.heads, call,
            "keys and values must have the same batch size and heads, but have [", k.batch, ", ",
            k.heads, "] and [", v.batch, ", ", v.heads, "]");
    require((Real<K> || k.dim <= 1 || keys.strides().dim == 1) &&
                (Real<V> || v.dim <= 1 || values.strides().dim == 1),
            call,
            "the elements of a row of fp8 or of blocks must be adjacent, but keys and values have "
            "the strides ",
            keys.strides().dim, " and ", values.strides().dim);
  }

  [[nodiscard]] bool overlaps(Span addresses) const {
    return may_overlap(footprint_of(keys), {addresses}) ||
           may_overlap(footprint_of(values), {addresses});
  }
};

template <class>
inline constexpr bool is_one_run = false;
template <class K, class V>
inline constexpr bool is_one_run<ViewKeys<K, V>> = true;

/// Whether a source reads a caller's views, which cannot hold the formats of a cache.
template <class Source>
inline constexpr bool reads_views = is_one_run<Source>;

template <Data K, Data V>
NADARAYA_ONCE ViewKeys<ScalarOf<K>, ScalarOf<V>> view_keys(const K& keys, const V& values) {
  return {const_view_of(keys), const_view_of(values)};
}

/// Keys with values of no width.
template <Data K>
ViewKeys<ScalarOf<K>, ScalarOf<K>> view_keys(const K& keys) {
  const auto view = const_view_of(keys);
  return {view,
          {view.data(),
           {view.shape().batch, view.shape().heads, view.shape().tokens, 0},
           view.strides()}};
}

template <class T, class S>
typename StoredKeys<T>::Part stored_part(const RowRun<S>& run,
                                         const std::byte* const* list = nullptr) {
  return {{reinterpret_cast<std::byte*>(const_cast<S*>(run.data)), run.stride, run.column_stride,
           sizeof(S), run.centres, list},
          &decoder_of<T, S>};
}

/// Lists the rows of `count` keys one by one. Key i is `key_at(i)`, and `AreInOrder` says that they
/// count up by one.
template <class T, bool AreInOrder, KeySource Source, class KeyAt>
StoredKeys<T> list_rows(const Source& source, Index item, Index head, Index count,
                        const KeyAt& key_at, RowAddresses& list) {
  const std::byte** const keys = list.keys.data();
  const std::byte** const values = list.values.data();
  RunOf<Source> run;
  for (Index i = 0; i < count;) {
    run = source.run_at(item, head, key_at(i));
    require(run.count > 0, "KeySource", "run_at must give at least one key, but gives ", run.count);
    const Index most = std::min(run.count, count - i);
    Index used = AreInOrder ? most : 1;
    while (used < most && key_at(i + used) == key_at(i) + used) ++used;
    for (Index j = 0; j < used; ++j, ++i) {
      keys[i] = reinterpret_cast<const std::byte*>(run.keys.data + j * run.keys.stride);
      values[i] = reinterpret_cast<const std::byte*>(run.values.data + j * run.values.stride);
    }
  }
  return {stored_part<T>(run.keys, keys), stored_part<T>(run.values, values)};
}

/// If the keys span several runs, their rows are listed.
template <class T, KeySource Source>
StoredKeys<T> locate_keys(const void* self, Index item, Index head, Span keys,
                          [[maybe_unused]] RowAddresses& list) {
  const Source& source = *static_cast<const Source*>(self);
  const RunOf<Source> run = source.run_at(item, head, keys.begin);
  if constexpr (!is_one_run<Source>) {
    const auto key_at = [=](Index i) { return keys.begin + i; };
    if (run.count < keys.size())
      return list_rows<T, true>(source, item, head, keys.size(), key_at, list);
  }
  return {stored_part<T>(run.keys), stored_part<T>(run.values)};
}

template <class T, KeySource Source>
StoredKeys<T> gather_keys(const void* self, Index item, Index head, std::span<const Index> keys,
                          RowAddresses& list) {
  const auto key_at = [=](Index i) { return keys[static_cast<std::size_t>(i)]; };
  return list_rows<T, false>(*static_cast<const Source*>(self), item, head, std::ssize(keys),
                             key_at, list);
}

template <class T, KeySource Source>
AnyKeys<T> bind_keys(const Source& source) {
  return {&source, locate_keys<T, Source>};
}

}  // namespace nadaraya::detail
