// The integer multiply-adds of the instruction set in use, for code above the packs.
#pragma once

#include "nadaraya/detail/simd/isa/integer_dots.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// `vectorized` on floats, for a body that needs those multiply-adds. It is compiled only for the
/// instruction sets that have them.
template <class Body>
NADARAYA_INLINE void with_dots(const Body& body) {
  vectorized<float>([body]<class P>() NADARAYA_INLINE_LAMBDA {
    if constexpr (has_words<typename P::Target>) body.template operator()<P>();
  });
}

/// The same for `body.operator()<P, IsFused>()`, which multiplies words.
template <class Body>
NADARAYA_INLINE void with_word_dots(const Body& body) {
#ifdef NADARAYA_X86
  if (active_processor().has_dots)
    return with_dots([body]<class P>()
                         NADARAYA_INLINE_LAMBDA { body.template operator()<P, true>(); });
#endif
  with_dots([body]<class P>() NADARAYA_INLINE_LAMBDA { body.template operator()<P, false>(); });
}

/// Writes the 16 or 32 bits of x by a store of its own. A compiler would else join neighbouring
/// ones by shuffles, on the ports that the products need.
template <class S>
NADARAYA_INLINE void store_alone(void* to, const S& x) {
  using Short [[gnu::may_alias]] = std::uint16_t;
  using Long [[gnu::may_alias]] = std::uint32_t;
  std::conditional_t<sizeof(S) == 2, std::uint16_t, std::uint32_t> bits = 0;
  std::memcpy(&bits, &x, sizeof(bits));
  if constexpr (sizeof(S) == 2) {
    *static_cast<volatile Short*>(to) = bits;
  } else {
    *static_cast<volatile Long*>(to) = bits;
  }
}

/// The bits of a pack as integers of 16 bits.
template <class P>
using Words = Vector<std::int16_t, 2 * P::lanes>;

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
