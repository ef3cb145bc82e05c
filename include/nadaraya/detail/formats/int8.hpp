// Rows of 8-bit integers:  x = centre + scale * integer,  with a scale for each 32 columns.
#pragma once

#include "nadaraya/detail/formats/centres.hpp"

namespace nadaraya::detail {

struct Int8Block {
  float scale;
  std::array<std::int8_t, block_columns> integers;

  [[nodiscard]] NADARAYA_INLINE const auto& shown() const { return integers; }

  template <class P>
  NADARAYA_INLINE P decode(std::size_t column) const {
    return P::load(integers.data() + column);
  }

  /// The largest number becomes 127 or -127.
  template <class P>
  NADARAYA_INLINE void encode(const float* numbers, float largest) {
    scale = largest * (1.0F / 127);
    const P steps = scale >= std::numeric_limits<float>::min() ? 1 / scale : 0;
    NADARAYA_UNROLL
    for (Index c = 0; c < block_columns; c += P::lanes)
      nearest(P::load(numbers + c) * steps).store_bytes(integers.data() + c);
  }
};

template <>
struct Format<std::int8_t> : CentredFormat<Int8Block> {
  static constexpr Index code = 5;
};

}  // namespace nadaraya::detail
