// Reads the integers of blocks as words of 16 bits: of one row with the columns along the lanes, or
// of a pack of rows with those along the lanes.
#pragma once

#include "nadaraya/detail/ops/block_integers.hpp"
#include "nadaraya/detail/simd/integers.hpp"
#include "nadaraya/detail/simd/shuffle.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// The words of a block's integers from a column on, which is a multiple of twice the lanes.
template <class P>
NADARAYA_INLINE P words_of(const std::array<std::int8_t, 32>& integers, Index column) {
  P words;
  load_words(words, integers.data() + column);
  return words;
}

template <class P>
NADARAYA_INLINE P words_of(const Nibbles& integers, Index column) {
  using Lanes = typename P::Integers;
  const auto as_pack = [](const Words<P>& words) NADARAYA_INLINE_LAMBDA {
    return P(reinterpret_cast<typename P::Register>(words));
  };
  P x;
  repeat_words(x, integers.pairs, column);
  const Lanes shifts = (reinterpret_cast<Lanes>(count_up<P>(column, 2).value) & 16U) >> 2U;
  auto words = reinterpret_cast<Words<P>>(reinterpret_cast<Lanes>(x.value) >> shifts & 0xf000fU);
  if (integers.levels != nullptr) {
    // The number goes to the high byte, and its level comes down with the sign.
    x = P::Target::look_up(table_of<P>(integers.levels), as_pack(words << 8));
    words = reinterpret_cast<Words<P>>(x.value) >> 8;
  }
  if (integers.fifth_bits != nullptr) {
    const auto bits = reinterpret_cast<Lanes>(fifth_bits_from<P>(integers, column, 2).value);
    words += reinterpret_cast<Words<P>>((bits & 1U) << 4U | (bits & 2U) << 19U);
  }
  return as_pack(words - static_cast<std::int16_t>(integers.zero));
}

/// About the root mean square of such integers.
inline float typical_size(const std::array<std::int8_t, 32>& /*integers*/) { return 64; }
inline float typical_size(const Nibbles& integers) {
  if (integers.levels != nullptr) return 64;
  const float range = integers.fifth_bits != nullptr ? 32 : 16;
  return range / 4 + std::abs(range / 2 - static_cast<float>(integers.zero));
}

/// Of the bytes of each row, `to[n][i]` gets the four from 16 n + 4 i on, in that row's lane.
template <class P, int Count, class Start>
NADARAYA_INLINE void load_transposed(P (&to)[Count][4], const Start& start) {
  NADARAYA_UNROLL
  for (int i = 0; i < 4; ++i) {
    const char* parts[P::lanes / 4];
    NADARAYA_UNROLL
    for (int part = 0; part < P::lanes / 4; ++part)
      parts[part] = reinterpret_cast<const char*>(start(4 * part + i));
    NADARAYA_UNROLL
    for (int n = 0; n < Count; ++n) load_parts(to[n][i], parts, 16 * n);
  }
  NADARAYA_UNROLL
  for (int n = 0; n < Count; ++n) transpose_fours(to[n], LaneList<P>{});
}

/// For `for_each_four_columns`, where `bytes(row)` is the address of 32 integers.
template <class P, class Bytes, class Take>
NADARAYA_INLINE void take_bytes(const Bytes& bytes, const Take& take) {
  P fours[2][4];
  load_transposed(fours, bytes);
  NADARAYA_UNROLL
  for (unsigned i = 0; i < 8; ++i) take(i, fours[i / 4][i % 4]);
}

/// The same for `Nibbles` that all have the zero and the levels of the first.
template <class P, class Integers, class Take>
NADARAYA_INLINE void take_nibbles(const Integers& integers, const Take& take) {
  using Lanes = typename P::Integers;
  const Nibbles first = integers(0);
  P fours[1][4];
  load_transposed(fours, [&](int row) NADARAYA_INLINE_LAMBDA { return integers(row).pairs; });
  float fifth_bits[P::lanes] = {};
  for (int row = 0; first.fifth_bits != nullptr && row < P::lanes; ++row)
    std::memcpy(fifth_bits + row, integers(row).fifth_bits, 4);
  NADARAYA_UNROLL
  for (unsigned i = 0; i < 8; ++i) {
    P x = P::from_bits(reinterpret_cast<Lanes>(fours[0][i % 4].value) >> (i & 4U) & 0xf0f0f0fU);
    if (first.levels != nullptr) x = P::Target::look_up(table_of<P>(first.levels), x);
    auto bytes = reinterpret_cast<Vector<std::uint8_t, 4 * P::lanes>>(x.value);
    if (first.fifth_bits != nullptr) {
      // The product moves bit j of four to bit 4 of byte j.
      const Lanes four = reinterpret_cast<Lanes>(P::load(fifth_bits).value) >> (4 * i) & 15U;
      bytes += reinterpret_cast<decltype(bytes)>(four * 0x2040810U & 0x10101010U);
    }
    bytes -= static_cast<std::uint8_t>(first.zero);
    take(i, P(reinterpret_cast<typename P::Register>(bytes)));
  }
}

/// Calls `take(i, pack)` with integers 4 i to 4 i + 3 of each row, as the bytes of its lane.
/// `integers(row)` is what a format shows.
template <class P, class Integers, class Take>
NADARAYA_INLINE void for_each_four_columns(const Integers& integers, const Take& take) {
  using Shown = decltype(integers(0));
  if constexpr (std::same_as<std::remove_cvref_t<Shown>, Nibbles>) {
    // For most formats these are constants, and only one branch is compiled.
    bool are_alike = true;
    NADARAYA_UNROLL
    for (int row = 1; row < P::lanes; ++row) {
      are_alike &= integers(row).zero == integers(0).zero &&
                   integers(row).levels == integers(0).levels &&
                   (integers(row).fifth_bits == nullptr) == (integers(0).fifth_bits == nullptr);
    }
    if (are_alike) return take_nibbles<P>(integers, take);
    std::int8_t bytes[P::lanes][32];
    for (int row = 0; row < P::lanes; ++row) {
      for (Index c = 0; c < 32; c += P::lanes)
        load_integers<P>(integers(row), c).store_bytes(bytes[row] + c);
    }
    take_bytes<P>([&](int row) NADARAYA_INLINE_LAMBDA { return &bytes[row]; }, take);
  } else if constexpr (std::is_reference_v<Shown>) {
    take_bytes<P>([&](int row) NADARAYA_INLINE_LAMBDA { return integers(row).data(); }, take);
  } else {
    Shown computed[P::lanes];
    for (int row = 0; row < P::lanes; ++row) computed[row] = integers(row);
    take_bytes<P>([&](int row) NADARAYA_INLINE_LAMBDA { return computed[row].data(); }, take);
  }
}

}  // namespace nadaraya::detail

#endif
