// The integer multiply-adds of the instruction set in use, for code above the packs.
#pragma once

#include "nadaraya/detail/simd/isa/integer_dots.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// `vectorized` on floats, for a body that needs `add_dots` of so many bits. It is compiled only
/// for the instruction sets that have that, and `fast_integer_dots` must have allowed it.
template <int Bits, class Body>
NADARAYA_INLINE void with_dots(const Body& body) {
  vectorized<float>([body]<class P>() NADARAYA_INLINE_LAMBDA {
    if constexpr (has_dots<typename P::Target, Bits>) body.template operator()<P>();
  });
}

/// Rounds the 32 / Bits packs `number(i)`, each times `factor(i)`, and joins them lane by lane into
/// words. `Offset` is added to each integer.
template <class P, int Bits, bool IsSigned, int Offset = 0, class Number, class Factor>
NADARAYA_INLINE P to_words(const Number& number, const Factor& factor) {
  // Adding this leaves the integer in the lowest bits. Without a sign, the 15 above it are zeros.
  constexpr float magic = (IsSigned ? 0x1.8p23F : 0x1p23F) + Offset;
  constexpr std::uint32_t field = (1U << Bits) - 1;
  typename P::Integers words{};
  NADARAYA_UNROLL
  for (int i = 0; i < 32 / Bits; ++i) {
    const auto bits =
        reinterpret_cast<typename P::Integers>(fma(P(number(i)), P(factor(i)), P(magic)).value);
    words |= (bits & (IsSigned || i == 0 ? field : ~0U)) << (i * Bits);
  }
  return P::from_bits(words);
}

}  // namespace nadaraya::detail

#endif
