// How a row of keys or values is stored. This is the one place where a storage format plugs in:
// specialise `Format<S>` for its type S, with the members of the one below. transformer/ggml.hpp
// has a short one for views. For a cache it also needs `largest`, `code` and `store`, and may set
// `most_columns`; int8.hpp has a centred one, whose `store` is that of centres.hpp.
#pragma once

#include "nadaraya/detail/ops/thin_product.hpp"

namespace nadaraya::detail {

/// The columns that a quantised format stores together. Its rows are whole blocks.
inline constexpr Index block_columns = 32;

/// The format of plain numbers. An object of a format is one row, opened for reading.
template <class S>
struct Format {
  /// Only the four real types are plain: their rows may have any stride, and end anywhere. All
  /// other rows are contiguous, and padded to whole blocks.
  static constexpr bool is_plain = true;
  /// Whether a row starts with the place of its centre; see centres.hpp.
  static constexpr bool is_centred = false;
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

template <class S>
concept CacheStorage = Real<S> ||(!Format<S>::is_plain && requires { Format<S>::largest; });

/// A format as functions of a whole tile, which is all that the engine knows of it.
template <class T>
struct Decoder {
  PackFunction<T> pack;
  void (*dot)(const Product<T>&, const StoredRows&);
  void (*multiply)(const Product<T>&, const StoredRows&);
  Index (*bytes_for)(Index columns);
  Index joint_columns;     // the columns that are stored together
  Index integer_bits = 0;  // 8 or 4 for the rows of int8.hpp and int4.hpp, else 0
};

/// A format that needs more than `load`, as int4.hpp does, specialises this too.
template <class T, class S, bool IsListed = false>
inline constexpr Decoder<T> decoder_of{pack<T, Format<S>, IsListed>,
                                       dot_in_place<T, Format<S>, IsListed>,
                                       multiply_in_place<T, Format<S>, IsListed>,
                                       Format<S>::bytes_for,
                                       Format<S>::is_plain ? 1 : block_columns,
                                       std::same_as<S, std::int8_t> ? 8 : 0};

}  // namespace nadaraya::detail
