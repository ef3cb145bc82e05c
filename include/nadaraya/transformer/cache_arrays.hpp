// A cache as plain arrays, to store it or to send it elsewhere. docs/engines.md has the layout.
#pragma once

#include "nadaraya/transformer/kv_cache.hpp"

namespace nadaraya {

/// All that a `KvCache` holds.
struct CacheArrays {
  std::vector<std::int64_t> header;  ///< the version of the layout, then formats, sizes and counts
  /// [heads, size, the bytes of a row], followed by the originals of keys that `renumber` turned.
  std::vector<std::uint8_t> keys;
  std::vector<std::uint8_t> values;     ///< [heads, size, the bytes of a row]
  std::vector<float> key_centres;       ///< the keys' centres, for a quantised storage
  std::vector<float> value_centres;     ///< the same for the values
  std::vector<std::int64_t> positions;  ///< one for each key
  std::vector<double> weights;          ///< what `add_weights` has summed
  std::vector<std::int64_t> lifespans;  ///< what `set_lifespans` was given

  /// Equal in every array.
  friend bool operator==(const CacheArrays&, const CacheArrays&) = default;
};

namespace detail {

/// The first entries of `CacheArrays::header`, in their order. Each key's `KeyTurn` follows. A
/// change needs a new version, and `from_arrays` has to go on reading the old ones.
struct CacheHeader {
  Index version = 1;
  Index key_format = 0;
  Index value_format = 0;
  Index heads = 0;
  Index key_dim = 0;
  Index value_dim = 0;
  Index page_tokens = 0;
  Index values_in_keys = 0;
  Index size = 0;
  Index next_position = 0;
  Index next_number = 0;
  CacheHistory history = {};
  Index originals = 0;  // how many of `CacheRows::originals` follow the keys
};

using HeaderEntries = std::array<std::int64_t, 19>;

/// The length of a header of version 1. It has no `KeyTurn`s, so all its keys count as text with
/// the current `rope_offset`.
inline constexpr Index entries_of_version_1 = 17;

struct CacheAccess {
  template <class K, class V>
  static CacheArrays to_arrays(const KvCache<K, V>& cache) {
    const auto& rows = cache.rows_;
    const CacheOptions& has = rows.options;
    const auto& turns = cache.slots_.turns;
    const bool is_simple = rows.originals.size() == 0 && cache.history_.is_turned_by_caller == 0 &&
                           std::all_of(turns.begin(), turns.end(), [&](const KeyTurn& turn) {
                             return turn.is_text_at(cache.history_.rope_offset);
                           });
    const auto header = std::bit_cast<HeaderEntries>(CacheHeader{
        is_simple ? 1 : 2, Format<K>::code, Format<V>::code, has.heads, has.key_dim, has.value_dim,
        has.page_tokens, has.values_in_keys, cache.size(), cache.next_position(), rows.next_number,
        cache.history_, rows.originals.size()});
    CacheArrays arrays;
    arrays.header.assign(header.begin(),
                         is_simple ? header.begin() + entries_of_version_1 : header.end());
    for (std::size_t i = 0; i < turns.size() && !is_simple; ++i)
      arrays.header.insert(arrays.header.end(), {turns[i].before, turns[i].own, turns[i].moved});
    export_rows(rows.pages, 0, has.heads, rows.keys.row_bytes(), arrays.keys);
    export_rows(rows.originals, 0, has.heads, rows.keys.row_bytes(), arrays.keys);
    export_rows(rows.pages, 1, has.heads, rows.values.row_bytes(), arrays.values);
    arrays.key_centres = used_centres(rows, rows.keys);
    arrays.value_centres = used_centres(rows, rows.values);
    arrays.positions.assign(cache.slots_.positions.begin(), cache.slots_.positions.end());
    arrays.weights = cache.slots_.weights;
    arrays.lifespans.assign(cache.slots_.lifespans.begin(), cache.slots_.lifespans.end());
    return arrays;
  }

  template <class K, class V>
  static KvCache<K, V> from_arrays(const CacheArrays& arrays) {
    const CacheHeader header = checked_header(arrays, Format<K>::code, Format<V>::code);
    // No array confirms `page_tokens`, so a corrupt value must not cause a huge allocation.
    KvCache<K, V> cache(
        {header.heads, header.key_dim, header.value_dim, header.page_tokens,
         header.values_in_keys != 0},
        std::min(header.page_tokens, std::max(header.size, CacheOptions().page_tokens)));
    auto& rows = cache.rows_;
    check_part("keys", header, header.originals, rows.keys, arrays.keys, arrays.key_centres);
    check_part("values", header, 0, rows.values, arrays.values, arrays.value_centres);
    rows.keys.set_centres(arrays.key_centres);
    rows.values.set_centres(arrays.value_centres);
    const Index key_bytes = rows.keys.row_bytes();
    import_rows(rows.pages, header.heads, header.size, {arrays.keys.data(), arrays.values.data()},
                {key_bytes, rows.values.row_bytes()});
    import_rows(rows.originals, header.heads, header.originals,
                {arrays.keys.data() + header.heads * header.size * key_bytes}, {key_bytes});
    rows.next_number = header.next_number;
    cache.slots_ = {{arrays.positions.begin(), arrays.positions.end()},
                    arrays.weights,
                    {arrays.lifespans.begin(), arrays.lifespans.end()},
                    {},
                    header.next_position};
    const Index offset = header.history.rope_offset;
    cache.slots_.turns.assign(arrays.positions.size(), {offset, offset});
    for (Index key = 0; key < header.size && header.version > 1; ++key) {
      const auto own = arrays.header.end() - 3 * (header.size - key);
      cache.slots_.turns.begin()[key] = {own[0], own[1], own[2]};
    }
    cache.slots_.note_order();
    cache.history_ = header.history;
    forget_offset_before_known_keys(cache.history_, header.next_position);
    return cache;
  }

 private:
  static constexpr const char* call = "from_arrays";

  /// Appends the keys (part 0) or the values (part 1) to `bytes`, head by head.
  template <class Table>
  static void export_rows(const Table& table, std::size_t part, Index heads, Index row_bytes,
                          std::vector<std::uint8_t>& bytes) {
    const Index size = table.size();
    bytes.reserve(bytes.size() + static_cast<std::size_t>(heads * size * row_bytes));
    for (Index head = 0; head < heads && size > 0; ++head) {
      for (Index key = 0; key < size;) {
        const auto [page, used] = table.find(key);
        const auto* const first =
            reinterpret_cast<const std::uint8_t*>(page->row(part, head, used.begin));
        bytes.insert(bytes.end(), first, first + used.size() * row_bytes);
        key += used.size();
      }
    }
  }

  template <class Table>
  static void import_rows(Table& table, Index heads, Index size,
                          std::array<const std::uint8_t*, 2> parts,
                          std::array<Index, 2> row_bytes) {
    table.append(size, [&](const Page& page, Index slot, Span tokens) {
      for (std::size_t part = 0; part < 2; ++part) {
        for (Index head = 0; head < heads && row_bytes[part] > 0; ++head)
          std::memcpy(page.row(part, head, slot),
                      parts[part] + (head * size + tokens.begin) * row_bytes[part],
                      static_cast<std::size_t>(tokens.size() * row_bytes[part]));
      }
    });
  }

  /// The encoder's centres, with zeros for those that no row can use yet. Dropped rows may have
  /// left numbers there.
  template <class AllRows, class S>
  static std::vector<float> used_centres(const AllRows& rows, const Encoder<S>& encoder) {
    std::vector<float> centres(static_cast<std::size_t>(encoder.centre_numbers()));
    const Index each = encoder.centre_numbers() / rows.options.heads;
    const Index used =
        rows.next_number > 0 ? (latest_centre(rows.next_number - 1) + 1) * each / centre_count : 0;
    for (Index head = 0; head < rows.options.heads && used > 0; ++head)
      std::copy_n(encoder.centres().begin() + head * each, used, centres.begin() + head * each);
    return centres;
  }

  NADARAYA_LAZY
  static CacheHeader checked_header(const CacheArrays& arrays, Index key_format,
                                    Index value_format) {
    require(!arrays.header.empty(), call, "the header is empty");
    const Index version = arrays.header[0];
    require(version == 1 || version == 2, call, "the arrays have the version ", version,
            ", but this release reads versions 1 and 2");
    HeaderEntries entries{};
    const Index fixed = version == 1 ? entries_of_version_1 : std::ssize(entries);
    const Index count = fixed + (version == 1 ? 0 : 3 * std::ssize(arrays.positions));
    require(std::ssize(arrays.header) == count, call, "the header must have ", count,
            " entries, but has ", arrays.header.size());
    std::copy_n(arrays.header.begin(), fixed, entries.begin());
    const auto header = std::bit_cast<CacheHeader>(entries);
    for (Index i = 0; const Index entry : arrays.header) {
      const bool has_sign =
          i >= fixed || i == Index{offsetof(CacheHeader, history.rope_offset) / 8};
      require((has_sign ? -far_position : 0) <= entry && entry <= far_position, call, "entry ", i,
              " of the header is out of range: ", entry);
      ++i;
    }
    require(header.key_format == key_format && header.value_format == value_format, call,
            "the arrays have the formats ", header.key_format, " and ", header.value_format,
            ", but the storages asked for have ", key_format, " and ", value_format);
    const CacheHistory& history = header.history;
    require(header.values_in_keys <= 1 && header.next_number >= header.size &&
                header.originals <= header.size && history.is_turned_by_caller <= 1 &&
                history.rewound_until <= history.last_eviction &&
                (history.rope_length > 0 ||
                 (history.rope_offset == 0 && history.rope_offset_from == 0)),
            call, "the header contradicts itself");
    const Index size = header.size;
    require(std::ssize(arrays.positions) == size && std::ssize(arrays.weights) == size &&
                std::ssize(arrays.lifespans) == size,
            call, "there are ", size, " keys, but ", arrays.positions.size(), " positions, ",
            arrays.weights.size(), " weights and ", arrays.lifespans.size(), " lifespans");
    for (std::size_t i = 0; i < arrays.positions.size(); ++i) {
      require(Span{0, header.next_position}.contains(arrays.positions[i]), call,
              "the positions must be from 0 and below ", header.next_position, ", but key ", i,
              " is at ", arrays.positions[i]);
      require(is_finite(arrays.weights[i]) && arrays.lifespans[i] >= 0, call, "key ", i,
              " has the weight ", arrays.weights[i], " and the lifespan ", arrays.lifespans[i]);
    }
    return header;
  }

  template <class S>
  static void check_part(const char* name, const CacheHeader& header, Index originals,
                         const Encoder<S>& encoder, const std::vector<std::uint8_t>& bytes,
                         const std::vector<float>& centres) {
    const Index needed =
        checked_product(call, {header.heads, header.size + originals, encoder.row_bytes()});
    require(std::ssize(bytes) == needed, call, "the ", name, " must have ", needed,
            " bytes, but have ", bytes.size());
    require(std::ssize(centres) == encoder.centre_numbers(), call, "the centres of the ", name,
            " must be ", encoder.centre_numbers(), " numbers, but are ", centres.size());
    for (const float x : centres) require(is_finite(x), call, "a centre of the ", name, " is ", x);
    const Index current = header.heads * header.size;
    for (Index i = 0; i < current + header.heads * originals; ++i) {
      const auto* const row = reinterpret_cast<const std::byte*>(bytes.data());
      const Index key = i < current ? i % header.size : (i - current) % originals;
      require(
          encoder.may_be_row(row + i * encoder.row_bytes(), header.next_number - header.size + key),
          call, "row ", i, " of the ", name, " names a centre that it cannot have");
    }
  }
};

}  // namespace detail

/// Copies the rows as they are stored, with their scales, positions, weights and lifespans.
template <class Storage, class ValueStorage>
CacheArrays to_arrays(const KvCache<Storage, ValueStorage>& cache) {
  return detail::CacheAccess::to_arrays(cache);
}

/// The cache that the arrays came from, to the same bits. Throws if they have a newer version, have
/// other storages than those named, or do not fit together.
template <detail::CacheStorage Storage = float, detail::CacheStorage ValueStorage = Storage>
KvCache<Storage, ValueStorage> from_arrays(const CacheArrays& arrays) {
  return detail::CacheAccess::from_arrays<Storage, ValueStorage>(arrays);
}

}  // namespace nadaraya
