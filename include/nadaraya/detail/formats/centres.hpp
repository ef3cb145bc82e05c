// What the quantised rows of a cache are measured from.
//
// Real keys have channels that are large and nearly constant. Under a shared scale, one of them
// would round all its neighbours to 0. So a row may be stored as its difference from a centre. The
// centres are the rows number 0, 1, 2, 4, 8 and so on, in the order of writing. They follow a slow
// drift, and do not depend on how the sequence was cut into appends, or on what was truncated.
#pragma once

#include "nadaraya/detail/formats/format.hpp"

namespace nadaraya::detail {

/// Each head has this many centres: all zeros, and then those up to row 2^18.
inline constexpr Index centre_count = 21;

/// The last centre that the row of this number may be measured from.
inline Index latest_centre(Index number) {
  const auto bits = static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(number)));
  return std::min(bits + 1, centre_count - 1);
}

/// What a row that is being written is measured from.
struct Centring {
  float* centres;  // of its head
  Index number;
  bool is_new;  // only a new row may become a centre, since other rows may use the old one
};

struct Larger {
  template <class P>
  NADARAYA_INLINE P operator()(const P& a, const P& b) const {
    return larger(a, b);
  }
};

/// The largest |number| in each of four blocks. If `count` is below four, the last block is
/// repeated.
template <class P>
NADARAYA_INLINE void largest_in_blocks(const float* numbers, Index count, float* largest) {
  P packs[4];
  NADARAYA_UNROLL
  for (Index i = 0; i < 4; ++i) {
    const float* const block = numbers + std::min(i, count - 1) * block_columns;
    packs[i] = abs(P::load(block));
    NADARAYA_UNROLL
    for (Index c = P::lanes; c < block_columns; c += P::lanes)
      packs[i] = larger(abs(P::load(block + c)), packs[i]);
  }
  store_four(packs, largest, Larger{});
}

/// Subtracts a centre from a new row of whole blocks, and returns the offset of that centre in
/// `centres`. It takes the nearer of the last two centres if that at least halves the row, and else
/// the zeros.
template <class P>
NADARAYA_INLINE Index subtract_centre(float* row, Index columns, const Centring& centring) {
  float* const centres = centring.centres;
  const Index latest = latest_centre(centring.number);
  if (centring.is_new && (centring.number == 0 || latest > latest_centre(centring.number - 1)))
    std::copy_n(row, columns, centres + latest * columns);
  // The largest gap to the zeros, to the latest centre, and to the one before it.
  P packs[4] = {P(0), P(0), P(0), P(0)};
  for (Index c = 0; c < columns; c += P::lanes) {
    const P x = P::load(row + c);
    packs[0] = larger(abs(x), packs[0]);
    packs[1] = larger(abs(x - P::load(centres + latest * columns + c)), packs[1]);
    packs[2] = larger(abs(x - P::load(centres + (latest - 1) * columns + c)), packs[2]);
  }
  float gaps[4];
  store_four(packs, gaps, Larger{});
  const Index nearer = gaps[2] < gaps[1] ? latest - 1 : latest;
  const Index best = std::min(gaps[1], gaps[2]) < gaps[0] / 2 ? nearer * columns : 0;
  for (Index c = 0; best > 0 && c < columns; c += P::lanes)
    (P::load(row + c) - P::load(centres + best + c)).store(row + c);
  return best;
}

/// A format whose row is a 32-bit place in `centres`, and then blocks. A `Block` has a `scale`,
/// `encode<P>(numbers, largest)`, `decode<P>(column)`, which leaves the scale out, and its integers
/// as `shown()`.
template <class Block>
struct CentredFormat {
  static constexpr Index joint_columns = block_columns;
  static constexpr bool is_writable = true;
  static constexpr bool is_centred = true;
  static constexpr Index element_columns = 0;
  static constexpr double largest = std::numeric_limits<float>::max();

  const Block* blocks;
  const float* centre;

  static constexpr Index bytes_for(Index columns) {
    return 4 + divide_up(columns, block_columns) * Index{sizeof(Block)};
  }

  NADARAYA_INLINE static std::int32_t centre_place(const std::byte* row) {
    std::int32_t start = 0;
    std::memcpy(&start, row, 4);
    return start;
  }

  NADARAYA_INLINE static CentredFormat open(const std::byte* row, const float* centres) {
    return {reinterpret_cast<const Block*>(row + 4), centres + centre_place(row)};
  }

  [[nodiscard]] NADARAYA_INLINE CentredFormat from(Index column) const {
    return {pinned(blocks + static_cast<std::size_t>(column) / block_columns),
            pinned(centre + column)};
  }

  [[nodiscard]] NADARAYA_INLINE CentredFormat block(Index count) const {
    return {blocks + count, centre + count * block_columns};
  }
  [[nodiscard]] NADARAYA_INLINE auto scale() const { return blocks->scale; }
  [[nodiscard]] NADARAYA_INLINE decltype(auto) integers() const { return blocks->shown(); }

  template <class P>
  NADARAYA_INLINE P load(Index column) const {
    const auto c = static_cast<std::size_t>(column);
    const Block& own = blocks[c / block_columns];
    return fma(own.template decode<P>(c % block_columns), P::broadcast(own.scale),
               P::load(centre + c));
  }

  /// A block that is not finite becomes NaN.
  template <class P>
  NADARAYA_INLINE static void store(float* given, Index columns, std::byte* row,
                                    const Centring& centring, bool is_finite_row) {
    const Index padded = round_up(columns, block_columns);
    // The zeros stand in for a row that is not finite, in case it is to become a centre.
    const auto start = static_cast<std::int32_t>(
        subtract_centre<P>(is_finite_row ? given : centring.centres, padded, centring));
    std::memcpy(row, &start, 4);
    auto* const to = reinterpret_cast<Block*>(row + 4);
    const Index count = padded / block_columns;
    float tops[4];
    for (Index i = 0; i < count; ++i, given += block_columns) {
      if (i % 4 == 0) largest_in_blocks<P>(given, count - i, tops);
      if (is_finite_row || std::all_of(given, given + block_columns, is_finite<float>)) {
        to[i].template encode<P>(given, tops[i % 4]);
      } else {
        to[i] = {convert<decltype(Block::scale)>(not_a_number<float>()), {}};
      }
    }
  }
};

}  // namespace nadaraya::detail
