// Makes any `IntegerBlock` or `DecodedBlock` a storage format of keys and values.
#pragma once

#include <numeric>

#include "nadaraya/detail/formats/format.hpp"
#include "nadaraya/detail/ops/block_integers.hpp"

namespace nadaraya::detail {

/// The last case is an `offset` that cannot be called so. It gives an error, and is not ignored.
template <class S>
concept HasOffset = requires(const S& block) {
  BlockFormat<S>::offset(block);
}
|| requires(const S& block) { BlockFormat<S>::offset(block, Index{}); }
|| requires { &BlockFormat<S>::offset; };

template <IntegerBlock S>
struct Format<S> {
  using Own = BlockFormat<S>;

  static constexpr bool has_parts = requires(const S& whole) { Own::integers(whole, Index{}); };
  static constexpr bool is_centred = false;
  static constexpr bool is_writable = false;
  static constexpr Index joint_columns = block_columns;
  static constexpr Index element_columns = [] {
    if constexpr (requires { Own::columns; }) {
      static_assert(has_parts || Own::columns == block_columns,
                    "nadaraya: a block of over 32 columns shows its integers part by part");
      return Index{Own::columns};
    } else {
      return block_columns;
    }
  }();

  const S* blocks;
  Index part;

  static constexpr Index bytes_for(Index columns) {
    return divide_up(columns, element_columns) * Index{sizeof(S)};
  }

  NADARAYA_INLINE static Format open(const std::byte* row, const float* /*centres*/) {
    return {reinterpret_cast<const S*>(row), 0};
  }

  [[nodiscard]] NADARAYA_INLINE Format from(Index column) const {
    const Format rest = block(column >> 5);
    return {pinned(rest.blocks), rest.part};
  }

  [[nodiscard]] NADARAYA_INLINE Format block(Index count) const {
    constexpr std::size_t parts = element_columns / block_columns;
    const auto number = static_cast<std::size_t>(part + count);
    return {blocks + number / parts, static_cast<Index>(number % parts)};
  }

  [[nodiscard]] NADARAYA_INLINE_CALLS auto scale() const {
    if constexpr (requires { Own::scale(*blocks, part); }) {
      return Own::scale(*blocks, part);
    } else {
      return Own::scale(*blocks);
    }
  }

  [[nodiscard]] NADARAYA_INLINE_CALLS auto offset() const requires HasOffset<S> {
    if constexpr (requires { Own::offset(*blocks, part); }) {
      return Own::offset(*blocks, part);
    } else {
      return Own::offset(*blocks);
    }
  }

  [[nodiscard]] NADARAYA_INLINE_CALLS decltype(auto) integers() const {
    if constexpr (has_parts) {
      return Own::integers(*blocks, part);
    } else {
      return Own::integers(*blocks);
    }
  }

  template <class P>
  NADARAYA_INLINE P load(Index column) const {
    const Format own = block(column >> 5);
    const P integers = load_integers<P>(own.integers(), column & (block_columns - 1));
    if constexpr (requires { own.offset(); }) {
      return fma(integers, P::broadcast(own.scale()), P::broadcast(own.offset()));
    } else {
      return integers * P::broadcast(own.scale());
    }
  }
};

template <DecodedBlock S>
struct Format<S> {
  static constexpr bool is_writable = false;
  static constexpr Index element_columns = BlockFormat<S>::columns;

  static constexpr Index bytes_for(Index columns) {
    return divide_up(columns, element_columns) * Index{sizeof(S)};
  }

  /// Decodes a few rows of whole lines at a time, and packs those.
  static void pack(StoredRows from, Index rows, Index columns, const Packed<float>& to,
                   PackOptions<float> options) {
    constexpr Index height = line<float>;
    constexpr Index width = std::lcm(element_columns, line<float>);
    std::array<float, height * width> decoded;
    for (Index row = 0; row < rows; row += height) {
      for (Index column = 0; column < columns; column += width) {
        const Rows<float> part{decoded.data(), width, std::min(height, rows - row),
                               std::min(width, columns - column)};
        for (Index i = 0; i < part.rows; ++i) {
          const auto* const blocks = reinterpret_cast<const S*>(from.address(row + i));
          for (Index c = 0; c < part.columns; c += element_columns)
            BlockFormat<S>::decode(blocks[(column + c) / element_columns], part.row(i) + c);
        }
        detail::pack<float, Format<float>>(
            StoredRows::of(part.data, width), part.rows, part.columns,
            options.transposes ? to.from(column, row) : to.from(row, column), options);
      }
    }
  }
};

template <class T, DecodedBlock S>
inline constexpr Decoder<T> decoder_of<T, S>{
    Format<S>::pack, nullptr, nullptr, Format<S>::bytes_for, Format<S>::element_columns, false};

}  // namespace nadaraya::detail
