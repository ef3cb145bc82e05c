// The rows of a cache's keys and values: their pages and their formats. It knows no positions.
#pragma once

#include "nadaraya/concepts/key_source.hpp"
#include "nadaraya/detail/adapters/keys.hpp"
#include "nadaraya/transformer/cache_options.hpp"
#include "nadaraya/transformer/detail/encoder.hpp"
#include "nadaraya/transformer/detail/page_table.hpp"

namespace nadaraya::detail {

/// The rows are a `KeySource` themselves, which `read` relies on.
template <class K, class V>
struct CacheRows {
  using T = SumType<K>;

  CacheOptions options;
  Encoder<K> keys;
  Encoder<V> values;
  PageTable<> pages;
  /// The first keys as they were appended. It is empty until `renumber` turns a key. Each turn
  /// starts from these, so that the roundings do not add up.
  PageTable<> originals;
  /// The number that the next row gets, which picks its centre. Key i has a number of at least i,
  /// and the numbers rise.
  Index next_number = 0;

  CacheRows(const CacheOptions& sizes, Index page_tokens)
      : options(checked(sizes)),
        keys(sizes.heads, sizes.key_dim),
        values(sizes.heads, sizes.values_in_keys ? 0 : sizes.value_dim),
        pages({sizes.heads, page_tokens, {keys.row_bytes(), values.row_bytes()}}),
        originals({sizes.heads, page_tokens, {keys.row_bytes(), 0}}) {
    require(std::same_as<K, V> || !sizes.values_in_keys, "KvCache",
            "values that lie in the keys cannot have a storage of their own");
  }

  [[nodiscard]] KeyShape key_shape() const {
    return {1, options.heads, pages.size(), options.key_dim, options.value_dim};
  }

  [[nodiscard]] KeyRun<K, V> run_at(Index /*item*/, Index head, Index key) const {
    const auto [page, used] = pages.find(key);
    const RowRun<K> key_rows = keys.rows_at(page->row(0, head, used.begin), head);
    if constexpr (std::same_as<K, V>) {
      if (options.values_in_keys) return {key_rows, key_rows, used.size()};
    }
    return {key_rows, values.rows_at(page->row(1, head, used.begin), head), used.size()};
  }

  void reserve(Index count) {
    keys.reserve();
    values.reserve();
    pages.reserve(count);
  }

  /// If it throws, some of the rows may have been added.
  template <class FromKey, class FromValue>
  void append(const Heads<const FromKey>& new_keys, const Heads<const FromValue>& new_values) {
    const Index first = next_number;
    pages.append(new_keys.shape().tokens, [&](const Page& page, Index slot, Span tokens) {
      // A few tokens at a time, since all their heads may lie in the same pages of memory.
      for (Index done = 0; done < tokens.size(); done += 16) {
        const Span some = intersect(tokens, {tokens.begin + done, tokens.begin + done + 16});
        for (Index head = 0; head < options.heads; ++head)
          keys.write(new_keys, head, some, first, page.row(0, head, slot + done));
        for (Index head = 0; head < options.heads; ++head)
          values.write(new_values, head, some, first, page.row(1, head, slot + done));
      }
      next_number += tokens.size();
    });
  }

  void keep_first(Index count) noexcept {
    next_number = count > 0 ? next_number - (pages.size() - count) : 0;
    pages.truncate(count);
    originals.truncate(count);
  }

  /// Takes out keys, given in rising order.
  void erase(std::span<const Index> gone) {
    pages.prepare_erase(gone);
    originals.prepare_erase(gone);
    pages.erase(gone);
    originals.erase(gone);
  }

  /// Decodes the original of a key to a row of heads * key_dim, lets `turn(row)` change it, and
  /// stores the result. If `turn` returns false, the original itself is stored.
  template <class Turn>
  void turn_key(Index key, const Turn& turn) {
    const Index first = originals.size();
    originals.append(key + 1 - first, [&](const Page& page, Index slot, Span some) {
      for (Index i = 0; i < some.size(); ++i)
        copy_key(pages, first + some.begin + i, page, slot + i);
    });
    const auto [page, slot] = pages.own_slot(key);
    copy_key(originals, key, *page, slot);
    Matrix<T> row = read({key, key + 1}, /*of_values=*/false);
    if (!turn(row.data())) return;
    const Heads<const T> view(row.data(), {1, options.heads, 1, options.key_dim});
    for (Index head = 0; head < options.heads; ++head)
      keys.write(view, head, {0, 1}, key, page->row(0, head, slot), /*is_new=*/false);
  }

  void copy_key(const PageTable<>& from, Index key, const Page& to, Index slot) const {
    const auto [page, used] = from.find(key);
    for (Index head = 0; head < options.heads; ++head)
      std::copy_n(page->row(0, head, used.begin), keys.row_bytes(), to.row(0, head, slot));
  }

  /// Some keys or values, as they were rounded.
  [[nodiscard]] Matrix<T> read(Span some, bool of_values) const {
    const Index width = of_values ? options.value_dim : options.key_dim;
    Matrix<T> out(some.size(), options.heads * width);
    Matrix<T> padded(some.size(), round_up(width, line<T>));
    for (Index head = 0; head < options.heads && !some.empty(); ++head) {
      bind_keys<T>(*this).copy(0, head, some, of_values, width, {padded.data(), padded.cols()});
      out.middleCols(head * width, width) = padded.leftCols(width);
    }
    return out;
  }
};

}  // namespace nadaraya::detail
