// Runs a tile's two products in the ways that choose.hpp names.
#pragma once

#include "nadaraya/detail/products/key_tile.hpp"

namespace nadaraya::detail {

/// The ways on integers, as functions, so that only a call with `ProductBits` compiles them. `self`
/// is a worker's state, which `lay_out` returns.
template <class T>
struct IntegerWays {
  void* (*lay_out)(const Shape&, Index block_rows, Index tile_keys, Index slot_count, Index bits,
                   Arena&);
  void (*start_block)(void* self, const Rows<T>& queries);
  /// It returns false, with nothing done, if all scores would be too coarse.
  bool (*dot)(void* self, Way, KeyTile<T>&, const Product<T>&, Span keys);
  void (*add_values)(void* self, Way, KeyTile<T>&, const Product<T>&, Span keys);
};

/// What a call's products may use. By default they are exact.
template <class T>
struct Precision {
  Index bits = 32;
  Processor processor{active_isa()};
  const IntegerWays<T>* integers = nullptr;

  [[nodiscard]] Products choose(const Shape& shape, Index rows, Index tile_keys,
                                const StoredKeys<T>& stored) const {
    return choose_products({rows, tile_keys, stored.keys.as_factor(shape.query_dim),
                            stored.values.as_factor(shape.value_dim), bits, sizeof(T)},
                           processor);
  }
};

/// One worker's tile of keys, and its products.
template <class T>
class TileProducts {
 public:
  TileProducts(const AnyKeys<T>& source, const Shape& shape, const Precision<T>& precision,
               Index block_rows, Index capacity, Index slot_count, Arena& memory)
      : shape_(shape),
        precision_(precision),
        lanes_(active_lanes<T>()),
        tile_(source, shape, capacity, slot_count, memory) {
    if (precision.integers != nullptr)
      own_ = precision.integers->lay_out(shape, block_rows, capacity, slot_count, precision.bits,
                                         memory);
  }

  KeyTile<T>& tile() { return tile_; }

  /// These queries will read the next tiles.
  void start_block(const Rows<T>& queries) {
    rows_ = queries.rows;
    if (own_ != nullptr) precision_.integers->start_block(own_, queries);
  }

  /// As `KeyTile::load`. The block goes on with the keys up to `end`.
  void load(const KeyHead& head, Span keys, Index number, Index end) {
    // Narrow values are packed in one of two ways, by the number of keys, and so are never kept.
    tile_.load(head, keys, is_narrow(shape_.value_dim, lanes_) ? -1 : number);
    ways_ = precision_.choose(shape_, rows_, keys.size(), tile_.stored());
    if (reads_in_place(ways_.keys) || reads_in_place(ways_.values)) tile_.look_ahead(end);
  }

  [[nodiscard]] Products ways() const { return ways_; }

  /// scores = queries . keys, on some columns of the tile's `keys`, which start at a whole line.
  void dot(Scores<T> scores, LeftFactor<T> queries, Span keys, Span columns) {
    const auto& [rows, decoder] = tile_.stored().keys;
    const Way way = columns.size() == shape_.query_dim ? ways_.keys : Way::packed;
    scores.columns = keys.size();
    Product<T> product{.out = scores, .a = queries, .depth = columns.size()};
    if (way == Way::thin) return decoder->dot(product, tile_.stream(false, keys.begin));
    if (way == Way::thin_by_columns)
      return decoder->multiply(product, {rows.from_row(keys.begin).transposed()});
    if (way != Way::packed && precision_.integers->dot(own_, way, tile_, product, keys)) return;
    product.out.columns = (keys.size() + lanes_ - 1) & -lanes_;
    multiply(product, tile_.key_columns().from(columns.begin, keys.begin));
  }

  /// sums = rescale * sums + weights values. The weights past `keys` are zero, up to a line.
  void add_values(Rows<T> sums, Rescale<T> rescale, LeftFactor<T> weights, Span keys) {
    sums.columns = shape_.value_dim;
    const Product<T> product{.out = sums, .a = weights, .depth = keys.size(), .rescale = rescale};
    switch (ways_.values) {
      case Way::packed:
        return add_packed(product, keys);
      case Way::narrow:
        return multiply_narrow(product, tile_.values(/*transposed=*/true).from(0, keys.begin));
      case Way::thin:
        return tile_.stored().values.decoder->multiply(product, tile_.stream(true, keys.begin));
      case Way::thin_by_columns:
        return add_columns(product, keys);
      default:
        return precision_.integers->add_values(own_, ways_.values, tile_, product, keys);
    }
  }

 private:
  void add_packed(Product<T> product, Span keys) {
    // After a dominant key, each key of one run can lose half a unit in the last place of a sum.
    constexpr Index longest_run = 128;
    product.out.columns = (product.out.columns + lanes_ - 1) & -lanes_;
    for (Index first = keys.begin; first < keys.end; first += longest_run) {
      product.depth = std::min(longest_run, keys.end - first);
      multiply(product, tile_.values().from(first, 0));
      product.a.data += longest_run;
      product.rescale = adding<T>;
    }
  }

  /// Each sum is the dot product of a row of weights and a column of the values.
  void add_columns(const Product<T>& product, Span keys) {
    const auto& [rows, decoder] = tile_.stored().values;
    const Index width = shape_.value_dim;
    const Rows<T> added{tile_.take_room_of_values(), round_up(width, 4), product.out.rows, width};
    decoder->dot({.out = added, .a = product.a, .depth = keys.size()},
                 {rows.from_row(keys.begin).transposed()});
    for (Index row = 0; row < added.rows; ++row) {
      const T rescale = product.rescale.factors[row * product.rescale.step];
      for (Index c = 0; c < width; ++c)
        product.out.row(row)[c] = rescale * product.out.row(row)[c] + added.row(row)[c];
    }
  }

  const Shape& shape_;
  const Precision<T>& precision_;
  Index lanes_;
  KeyTile<T> tile_;
  void* own_ = nullptr;
  Index rows_ = 0;
  Products ways_;
};

}  // namespace nadaraya::detail
