// How a row of keys or values is stored. `Format<S>` has the members of the one below.
// formats/blocks.hpp makes it for any block that shows its integers or can be decoded. For a cache
// it also needs `largest`, `code` and `store`, and may set `most_columns`.
#pragma once

#include "nadaraya/detail/products/key_tile.hpp"

namespace nadaraya::detail {

/// The columns that a quantised format stores together. Its rows are whole blocks.
inline constexpr Index block_columns = 32;

/// The format of plain numbers. An object of a format is one row, opened for reading.
template <class S>
struct Format {
  /// The columns that are stored together. Rows are padded to a multiple of it.
  static constexpr Index joint_columns = 1;
  /// Whether a row starts with the place of its centre; see centres.hpp.
  static constexpr bool is_centred = false;
  /// Whether a cache can write it.
  static constexpr bool is_writable = Real<S>;
  /// The numbers in one S, if a caller's view may hold it. Otherwise 0.
  static constexpr Index element_columns = Real<S> ? 1 : 0;
  /// A cache refuses a finite number beyond this, which would round to infinity.
  static constexpr double largest = std::same_as<S, Eigen::half> ? 0x1.ffdffep15
                                    : std::same_as<S, Eigen::bfloat16>
                                        ? 0x1.fefffep127
                                        : std::numeric_limits<SumType<S>>::max();
  /// The format's unique number in a cache's exported arrays; docs/engines.md lists them.
  static constexpr Index code = std::same_as<S, float>         ? 1
                                : std::same_as<S, double>      ? 2
                                : std::same_as<S, Eigen::half> ? 3
                                                               : 4;

  const S* numbers;

  /// The size of a row of this many columns, or the place of a column.
  static constexpr Index bytes_for(Index columns) { return columns * Index{sizeof(S)}; }

  NADARAYA_INLINE static Format open(const std::byte* row, const float* /*centres*/) {
    return {reinterpret_cast<const S*>(row)};
  }

  /// The row from a multiple of `joint_columns` on.
  [[nodiscard]] NADARAYA_INLINE Format from(Index column) const {
    return {pinned(numbers + column)};
  }

  /// The pack at a column, which is a multiple of its lanes.
  template <class P>
  NADARAYA_INLINE P load(Index column) const {
    return P::load(numbers + column);
  }

  /// Fewer numbers than a pack. Only a format with `joint_columns` of 1 has it.
  template <class P>
  NADARAYA_INLINE P load_first(Index column, Index count) const {
    return P::load_first(numbers + column, count);
  }

  /// Writes a row for a cache. `given` is padded with zeros to whole blocks, and may be
  /// overwritten.
  template <class P>
  NADARAYA_INLINE static void store(typename P::Scalar* given, Index columns, std::byte* row) {
    S* const to = reinterpret_cast<S*>(row);
    Index c = 0;
    for (; c + P::lanes <= columns; c += P::lanes) P::load(given + c).store(to + c);
    for (; c < columns; ++c) to[c] = convert<S>(given[c]);
  }
};

template <class S>
concept CacheStorage = Format<S>::is_writable;

/// The types of a call's keys and values, as a tag.
template <class K, class V>
struct Storages {};

/// An open row also has `scale()`, `integers()` and maybe `offset()`, of its first 32 columns,
/// and `block(count)`, which is the row from so many times 32 columns on.
template <class F>
concept ShowsIntegers = requires(const F& row) {
  row.integers();
};

/// A format that needs more than `load`, as `Int4` does, specialises this too.
template <class T, class S>
inline constexpr Decoder<T> decoder_of{pack<T, Format<S>>,
                                       dot_in_place<T, Format<S>>,
                                       multiply_in_place<T, Format<S>>,
                                       Format<S>::bytes_for,
                                       Format<S>::element_columns > block_columns
                                           ? Format<S>::element_columns
                                           : Format<S>::joint_columns,
                                       ShowsIntegers<Format<S>>,
                                       std::same_as<S, T>};

}  // namespace nadaraya::detail
