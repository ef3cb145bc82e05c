// The table that says how a tile's two products run: queries times keys, and weights times values.
#pragma once

#include "nadaraya/detail/simd/cpu.hpp"

namespace nadaraya::detail {

enum class Way {
  packed,           ///< packed.hpp
  narrow,           ///< packed.hpp, with the keys along the lanes, for values of a few columns
  thin,             ///< thin.hpp
  thin_by_columns,  ///< the same on the transpose
  integers_16,      ///< integer_tile.hpp
  integers_8,       ///< the same
  stored_integers,  ///< stored_dots.hpp and stored_sums.hpp
};

/// How the numbers of a matrix can be read where they lie.
enum class Access { none, by_rows, by_columns };

/// The keys or the values of a tile.
struct Factor {
  Index width = 0;
  Access access = Access::by_rows;
  bool shows_integers = false;  // whether its format does
};

struct TileWork {
  Index rows = 0;  // of the block that reads the tile
  Index tile_keys = 0;
  Factor keys;
  Factor values;
  Index bits = 32;  // 8 or 16 with `ProductBits`
  Index scalar_bytes = 4;
};

struct Products {
  Way keys = Way::packed;
  Way values = Way::packed;

  bool operator==(const Products&) const = default;
};

/// From this many rows on, it pays to round and pack whole tiles of integers.
inline constexpr Index least_rounded_rows = 48;

/// Over fewer keys, no rounding pays.
inline constexpr Index least_rounded_keys = 64;

constexpr bool is_rounded(Way way) { return way >= Way::integers_16; }

constexpr bool reads_in_place(Way way) {
  return way == Way::thin || way == Way::thin_by_columns || way == Way::stored_integers;
}

/// Whether a value fills at most half a pack.
constexpr bool is_narrow(Index width, Index lanes) { return 2 * width <= lanes; }

/// For each product, the first row that holds wins.
constexpr Products choose_products(const TileWork& work, const Processor& processor) {
  const Index lanes = processor.vector_bytes() / work.scalar_bytes;
  const bool may_round = work.bits < 32 && work.tile_keys >= least_rounded_keys;
  const bool has_many_rows = work.rows >= least_rounded_rows;
  const bool has_x86_words = processor.level != IsaLevel::baseline;
  // Without VNNI, AVX-512 has as few ports for a multiply and an add as for one multiply-add. NEON
  // multiplies as many integers of 16 bits at once as floats.
  const bool gains_by_16_bits =
      processor.level == IsaLevel::avx2 || (has_x86_words && processor.has_dots);

  const auto choose = [&](const Factor& factor, bool of_values) {
    const bool narrow = of_values && is_narrow(factor.width, lanes);
    if (may_round && !has_many_rows && factor.shows_integers && !narrow &&
        (has_x86_words || processor.has_neon))
      return Way::stored_integers;
    if (may_round && has_many_rows && factor.width >= 32) {
      if (of_values && work.bits == 8 && processor.has_dots) return Way::integers_8;
      if (gains_by_16_bits && (of_values || factor.width <= 2048)) return Way::integers_16;
    }
    // The sums across the lanes pay only from a few packs of keys on.
    if (narrow) return work.tile_keys > 2 * lanes ? Way::narrow : Way::packed;
    // Each thin score ends in such a sum too, which pays only for wide rows.
    if (work.rows <= (of_values ? 16 : std::clamp<Index>(factor.width / 6, 8, 16))) {
      if (factor.access == Access::by_rows && (of_values || factor.width >= lanes))
        return Way::thin;
      // Only long columns are worth reading where they lie.
      if (factor.access == Access::by_columns && work.tile_keys >= 64) return Way::thin_by_columns;
    }
    return Way::packed;
  };
  return {choose(work.keys, false), choose(work.values, true)};
}

/// The same for x w^T in a layer, where w is outputs x inputs. Contiguous rows of whole packs are
/// always thin, so that a row's result has the same bits whatever other rows there are.
constexpr Way choose_for_weights(Index rows, const Factor& weights, Index lanes) {
  if (weights.access == Access::by_rows && weights.width > 0 && weights.width % lanes == 0)
    return Way::thin;
  return weights.access == Access::by_columns && rows <= 8 ? Way::thin_by_columns : Way::packed;
}

}  // namespace nadaraya::detail
