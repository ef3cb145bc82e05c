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
    return {k.batch, k.heads, k.tokens, k.dim, values.shape().dim};
  }

  [[nodiscard]] KeyRun<K, V> run_at(Index item, Index head, Index key) const {
    const auto rows = [&]<class S>(const Heads<const S>& view) {
      return RowRun<S>{view.empty() ? nullptr : &view(item, head, key, 0), view.strides().tokens,
                       view.strides().dim};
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

template <class T, bool IsListed = false, class S>
typename StoredKeys<T>::Part stored_part(const RowRun<S>& run,
                                         const std::byte* const* list = nullptr) {
  return {{reinterpret_cast<std::byte*>(const_cast<S*>(run.data)), run.stride, run.column_stride,
           sizeof(S), run.centres, list},
          &decoder_of<T, S, IsListed>};
}

/// If the keys span several runs, their rows are listed one by one.
template <class T, KeySource Source>
StoredKeys<T> locate_keys(const void* self, Index item, Index head, Span keys,
                          [[maybe_unused]] RowAddresses& list) {
  const Source& source = *static_cast<const Source*>(self);
  RunOf<Source> run = source.run_at(item, head, keys.begin);
  if constexpr (!is_one_run<Source>) {
    if (run.count < keys.size()) {
      const auto count = static_cast<std::size_t>(keys.size());
      for (std::size_t i = 0; i < count;) {
        if (i > 0) run = source.run_at(item, head, keys.begin + static_cast<Index>(i));
        require(run.count > 0, "KeySource", "run_at must give at least one key, but gives ",
                run.count);
        for (Index j = 0; j < run.count && i < count; ++j, ++i) {
          list.keys[i] = reinterpret_cast<const std::byte*>(run.keys.data + j * run.keys.stride);
          list.values[i] =
              reinterpret_cast<const std::byte*>(run.values.data + j * run.values.stride);
        }
      }
      std::fill_n(&list.keys[count], StoredRows::spare_addresses, list.keys[count - 1]);
      std::fill_n(&list.values[count], StoredRows::spare_addresses, list.values[count - 1]);
      return {stored_part<T, true>(run.keys, list.keys.data()),
              stored_part<T, true>(run.values, list.values.data())};
    }
  }
  return {stored_part<T>(run.keys), stored_part<T>(run.values)};
}

template <class T, KeySource Source>
AnyKeys<T> bind_keys(const Source& source) {
  return {&source, locate_keys<T, Source>};
}

}  // namespace nadaraya::detail
