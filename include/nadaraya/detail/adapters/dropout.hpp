// Turns `Dropout` into a function of a tile of weights.
#pragma once

#include "nadaraya/core/dropout.hpp"
#include "nadaraya/detail/engine/tile.hpp"

namespace nadaraya::detail {

/// A dropped number becomes 0, whatever it was. For double the same 32 bits run in lanes of 64.
template <class T>
void drop_pairs(const void* self, const Tile<T>& tile) {
  const Dropout& dropout = *static_cast<const Dropout*>(self);
  Bits<T> key_words[most_tile_keys<T>] = {};
  for (Index j = 0; j < tile.keys.size(); ++j)
    key_words[j] =
        DropoutHash::of_key(dropout, tile.sequence->position_of_key(tile.keys.begin + j));
  std::uint64_t row_words[strip_rows];
  for (Index i = 0; i < tile.scores.rows; ++i) {
    row_words[i] =
        DropoutHash::of_row(dropout, tile.sequence->item, tile.rows[i].head, tile.rows[i].position);
  }
  // A draw becomes the first fraction bits of a number from 1 to 2, so that it can be compared as a
  // T.
  const auto threshold = static_cast<T>(1 + DropoutHash::threshold(dropout) * 0x1p-23);
  transform(tile.scores, [threshold, factor = static_cast<T>(1 / (1 - dropout.rate)),
                          keys = +key_words, rows = +row_words]<class P>(
                             const P& weight, Index row, Index column) NADARAYA_INLINE_LAMBDA {
    constexpr Bits<T> word = 0xffffffffU;
    constexpr Bits<T> spare_bits = std::numeric_limits<T>::digits - 1 - DropoutHash::bits;
    typename P::Integers x = NADARAYA_LOAD(Bits<T>, P::lanes, keys + column);
    x = (x + static_cast<Bits<T>>(rows[row] & word)) & word;
    x = ((x ^ (x >> 16U)) * Bits<T>{DropoutHash::first_factor} & word) ^
        static_cast<Bits<T>>(rows[row] >> 32U);
    x = (x ^ (x >> 15U)) * Bits<T>{DropoutHash::second_factor} & word;
    const P draw = P::from_bits((x >> Bits<T>{32 - DropoutHash::bits} << spare_bits) |
                                std::bit_cast<Bits<T>>(T{1}));
    return select(draw < threshold, P(0), weight * factor);
  });
}

}  // namespace nadaraya::detail
