// Reads the 32 integers of a block into packs. A format's
// `Nibbles` are constants but for their addresses, so the branches here cost nothing.
#pragma once

#include "nadaraya/concepts/block_format.hpp"
#include "nadaraya/detail/simd/pack.hpp"

namespace nadaraya::detail {

/// Lane i holds `first + step * i`.
template <class P>
NADARAYA_INLINE P count_up(Index first, int step) {
  const auto numbers = NADARAYA_CONVERT(std::int32_t, P::lanes, (P::iota() * step + first).value);
  return P::from_bits(NADARAYA_CAST_BITS(typename P::Integers, numbers));
}

/// Lane i holds the fifth bits from number `first + step * i` on.
template <class P>
NADARAYA_INLINE P fifth_bits_from(const Nibbles& integers, Index first, int step) {
  using Lanes = typename P::Integers;
  const auto* const bytes = static_cast<const std::uint8_t*>(integers.fifth_bits);
  const std::uint32_t bits = std::uint32_t{bytes[0]} | std::uint32_t{bytes[1]} << 8U |
                             std::uint32_t{bytes[2]} << 16U | std::uint32_t{bytes[3]} << 24U;
  return P::from_bits(NADARAYA_CAST_BITS(Lanes, P(std::bit_cast<float>(bits)).value) >>
                      NADARAYA_CAST_BITS(Lanes, count_up<P>(first, step).value));
}

/// The 16 levels in each 16 bytes.
template <class P>
NADARAYA_INLINE P table_of(const std::int8_t* levels) {
  float table[P::lanes];
  NADARAYA_UNROLL
  for (int i = 0; i < P::lanes; i += 4) std::memcpy(table + i, levels, 16);
  return P::load(table);
}

/// The pack at a column, which is a multiple of its lanes.
template <class P>
NADARAYA_INLINE P load_integers(const std::array<std::int8_t, 32>& integers, Index column) {
  return P::load(integers.data() + column);
}

template <class P>
NADARAYA_INLINE P load_integers(const Nibbles& integers, Index column) {
  using Signed = Vector<std::int32_t, P::lanes>;
  P x = P::load_nibbles(static_cast<const std::int8_t*>(integers.pairs) + (column & 15),
                        column >= 16);
  if (integers.levels != nullptr) {
    if constexpr (requires { P::Target::look_up(x, x); }) {
      // The number goes to the highest byte, and its level comes down with the sign.
      const Signed numbers = NADARAYA_CONVERT(std::int32_t, P::lanes, x.value) << 24;
      const P found =
          P::Target::look_up(table_of<P>(integers.levels),
                             P::from_bits(NADARAYA_CAST_BITS(typename P::Integers, numbers)));
      x = P(NADARAYA_CONVERT(float, P::lanes, NADARAYA_CAST_BITS(Signed, found.value) >> 24));
    } else {
      for (int i = 0; i < P::lanes; ++i) x.value[i] = integers.levels[static_cast<int>(x.value[i])];
    }
  }
  if (integers.fifth_bits != nullptr) {
    const Signed bits = NADARAYA_CAST_BITS(Signed, fifth_bits_from<P>(integers, column, 1).value);
    const Signed sixteens = (bits & 1) << 4;
    x += P(NADARAYA_CONVERT(float, P::lanes, sixteens));
  }
  return integers.zero != 0 ? x - integers.zero : x;
}

}  // namespace nadaraya::detail
