// How a row of keys or values is stored. This is the one place where a storage format plugs in:
// specialise `Format<S>` for its type S, as int8.hpp does.
#pragma once

#include "nadaraya/detail/ops/thin_product.hpp"

namespace nadaraya::detail {

/// The columns that a quantised format stores together. Its rows are whole blocks.
inline constexpr Index block_columns = 32;

/// An object of it is one row, opened for reading. This is the format of plain numbers.
template <class S>
struct Format {
  /// Whether a row is an array `numbers`, which may have any stride and end anywhere.
  static constexpr bool is_plain = true;
  /// Whether a row starts with the place of its centre; see centres.hpp.
  static constexpr bool is_centred = false;
  /// The numbers in one S, if a caller's view may hold it. Otherwise 0.
  static constexpr Index element_columns = Real<S> ? 1 : 0;
  /// The type whose range a cache of it has.
  using Range = S;
  /// What a cache's exported arrays call it.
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

  /// The pack at a column, which is a multiple of its lanes.
  template <class P>
  NADARAYA_INLINE P load(Index column) const {
    return P::load(numbers + column);
  }

  /// Writes a row for a cache. `from` is padded with zeros to whole blocks, and may be overwritten.
  template <class P>
  NADARAYA_INLINE static void store(typename P::Scalar* from, Index columns, std::byte* row) {
    S* const to = reinterpret_cast<S*>(row);
    Index c = 0;
    for (; c + P::lanes <= columns; c += P::lanes) P::load(from + c).store(to + c);
    for (; c < columns; ++c) to[c] = convert<S>(from[c]);
  }
};

/// A format as functions of a whole tile, which is all that the engine knows of it.
template <class T>
struct Decoder {
  PackFunction<T> pack;
  void (*dot)(const Product<T>&, const StoredRows&);
  void (*multiply)(const Product<T>&, const StoredRows&);
};

/// A format that needs more than `load`, as int4.hpp does, specialises this too.
template <class T, class S, bool IsListed = false>
inline constexpr Decoder<T> decoder_of{pack<T, Format<S>, IsListed>,
                                       dot_in_place<T, Format<S>, IsListed>,
                                       multiply_in_place<T, Format<S>, IsListed>};

}  // namespace nadaraya::detail
