// Turns `ProductBits` into the functions that run a tile's products on integers. The stored
// products are compiled only for the formats of the call.
#pragma once

#include "nadaraya/detail/formats/format.hpp"
#include "nadaraya/detail/products/integer_tile.hpp"
#include "nadaraya/detail/products/stored_dots.hpp"
#include "nadaraya/detail/products/stored_sums.hpp"
#include "nadaraya/detail/products/tile_products.hpp"

#ifdef NADARAYA_INTEGER_DOTS

namespace nadaraya::detail {

/// Stands in for the stored product of a format that shows no integers.
struct NoStoredProduct {
  explicit NoStoredProduct(const auto&... /*arguments*/) {}
};

/// A worker's state, for keys of the format K and values of V.
template <int ValueBits, class K, class V>
struct IntegerWorker {
  IntegerTile<ValueBits> tiles;
  std::conditional_t<ShowsIntegers<K>, StoredDots<K>, NoStoredProduct> dots;
  std::conditional_t<ShowsIntegers<V>, StoredSums<V>, NoStoredProduct> sums;

  static void* lay_out(const Shape& shape, Index rows, Index keys, Index slot_count, Index bits,
                       Arena& memory) {
    auto* const place = memory.take<IntegerWorker>(1);
    const IntegerWorker own{{shape, rows, keys, slot_count, memory},
                            decltype(dots)(shape.query_dim, bits == 8 ? 0.004F : 0.0015F, memory),
                            decltype(sums)(shape.value_dim, memory)};
    return place != nullptr ? std::construct_at(place, own) : nullptr;
  }

  static void start_block(void* self, const Rows<float>& queries) {
    auto& own = *static_cast<IntegerWorker*>(self);
    own.tiles.start_block(queries);
    if constexpr (ShowsIntegers<K>) own.dots.start_block(queries);
  }

  static bool dot(void* self, Way way, KeyTile<float>& tile, const Product<float>& p, Span keys) {
    auto& own = *static_cast<IntegerWorker*>(self);
    if (way != Way::stored_integers) return own.tiles.dot(tile, p, keys);
    if constexpr (ShowsIntegers<K>) own.dots.dot(tile, p, keys);
    return true;
  }

  static void add_values(void* self, Way way, KeyTile<float>& tile, const Product<float>& p,
                         Span keys) {
    auto& own = *static_cast<IntegerWorker*>(self);
    if (way != Way::stored_integers) return own.tiles.add_values(tile, p, keys);
    if constexpr (ShowsIntegers<V>)
      own.sums.multiply(p, tile.stream(/*of_values=*/true, keys.begin));
  }

  static constexpr IntegerWays<float> ways{lay_out, start_block, dot, add_values};
};

}  // namespace nadaraya::detail

#endif
