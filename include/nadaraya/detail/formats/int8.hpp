// Rows of 8-bit integers:  x = centre + scale * integer,  with a scale for each 32 columns.
#pragma once

#include "nadaraya/detail/formats/centres.hpp"

namespace nadaraya::detail {

struct Int8Block {
  float scale;
  std::array<std::int8_t, block_columns> integers;

  template <class P>
  NADARAYA_INLINE P decode(std::size_t column) const {
    return P::load(integers.data() + column);
  }

  /// The largest number becomes 127 or -127.
  template <class P>
  NADARAYA_INLINE void encode(float* numbers) {
    constexpr std::array<float, block_columns> zeros{};
    scale = largest_gap<P>(numbers, zeros.data(), block_columns) / 127;
    const float steps = scale >= std::numeric_limits<float>::min() ? 1 / scale : 0;
    for (Index c = 0; c < block_columns; c += P::lanes)
      nearest(P::load(numbers + c) * steps).store(numbers + c);
    // A local array of a fixed length is what compilers vectorise at -O2.
    std::array<std::int8_t, block_columns> rounded;
    for (std::size_t c = 0; c < rounded.size(); ++c)
      rounded[c] = static_cast<std::int8_t>(numbers[c]);
    integers = rounded;
  }
};

template <>
struct Format<std::int8_t> : CentredFormat<Int8Block> {
  static constexpr Index code = 5;
};

}  // namespace nadaraya::detail
