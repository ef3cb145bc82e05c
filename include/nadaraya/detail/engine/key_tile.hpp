// A tile of keys and values. The engine sees a key source only through `AnyKeys`, and a storage
// format only through a `Decoder`.
#pragma once

#include <span>

#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/formats/format.hpp"

namespace nadaraya::detail {

/// A row of scores is at most 1 KiB; see `strip_rows`.
template <class T>
inline constexpr Index most_tile_keys = 16 * line<T>;

/// Room to list the rows of a tile that spans several runs of memory.
struct RowAddresses {
  std::array<const std::byte*, most_tile_keys<float> + StoredRows::spare_addresses> keys, values;
};

template <class T>
struct StoredKeys {
  struct Part {
    StoredRows rows;
    const Decoder<T>* decoder;
  };
  Part keys, values;
};

template <class T>
struct AnyKeys {
  const void* self = nullptr;
  /// Finds up to a tile of keys.
  StoredKeys<T> (*locate)(const void* self, Index batch, Index head, Span keys,
                          RowAddresses&) = nullptr;
  /// The same for a list of keys. It is set only where a call has one.
  StoredKeys<T> (*gather)(const void* self, Index batch, Index head, std::span<const Index> keys,
                          RowAddresses&) = nullptr;

  /// Packs any number of keys, or else their values.
  void copy(Index batch, Index head, Span keys, bool of_values, Index width,
            const Packed<T>& to) const {
    RowAddresses addresses;
    for (Index first = keys.begin; first < keys.end; first += most_tile_keys<T>) {
      const Span some{first, std::min(keys.end, first + most_tile_keys<T>)};
      const StoredKeys<T> found = locate(self, batch, head, some, addresses);
      const auto& [rows, decoder] = of_values ? found.values : found.keys;
      decoder->pack(rows, some.size(), width, to.from(first - keys.begin, 0), {});
    }
  }
};

/// Each layout is packed when it is first asked for, and then serves all the rows of a block.
template <class T>
class KeyTile {
 public:
  /// With up to this many rows of queries, packing would cost more than the products.
  static constexpr Index most_rows_in_place = 16;

  KeyTile(const AnyKeys<T>& source, Index width, Index value_dim, Index capacity, Arena& memory)
      : source_(source),
        width_(width),
        value_dim_(value_dim),
        lanes_(active_lanes<T>()),
        addresses_(memory.take<RowAddresses>(1)),
        key_columns_(memory.take<T>(Packed<T>::size_of_tall(width, capacity))),
        values_(memory.take<T>(has_narrow_values() ? Packed<T>::size_of_tall(value_dim, capacity)
                                                   : Packed<T>::size_of_tall(capacity, value_dim))),
        key_rows_(memory.take<T>(capacity * round_up(width, line<T>))) {}

  /// `rows` is how many rows of queries will read the tile.
  void load(Index batch, Index head, Span keys, Index rows) {
    stored_ = source_.locate(source_.self, batch, head, keys, *addresses_);
    keys_ = keys;
    rows_ = rows;
    has_key_columns_ = has_key_rows_ = has_values_ = false;
  }

  [[nodiscard]] Span keys() const { return keys_; }
  [[nodiscard]] const StoredKeys<T>& stored() const { return stored_; }

  /// width x keys
  Packed<T> key_columns() {
    const auto packed = Packed<T>::tall(key_columns_, width_);
    if (!std::exchange(has_key_columns_, true))
      stored_.keys.decoder->pack(stored_.keys.rows, keys_.size(), width_, packed,
                                 {.transposes = true});
    return packed;
  }

  /// keys x width, row-major
  Packed<T> key_rows() {
    const Packed<T> packed{key_rows_, round_up(width_, line<T>)};
    if (!std::exchange(has_key_rows_, true))
      stored_.keys.decoder->pack(stored_.keys.rows, keys_.size(), width_, packed, {});
    return packed;
  }

  /// keys x value width, or the transpose if they are narrow. `afresh` is for one who changes them.
  Packed<T> values(bool afresh = false) {
    const bool narrow = has_narrow_values();
    const auto packed = Packed<T>::tall(values_, narrow ? value_dim_ : keys_.size());
    if (!std::exchange(has_values_, true) || afresh)
      stored_.values.decoder->pack(stored_.values.rows, keys_.size(), value_dim_, packed,
                                   {.transposes = narrow});
    return packed;
  }

  /// They would fill at most half a pack, so the keys go along the lanes instead.
  [[nodiscard]] bool has_narrow_values() const { return 2 * value_dim_ <= lanes_; }

  /// scores = queries . keys, on some columns of the tile's `keys`, which start at a whole line.
  void dot(Scores<T> scores, LeftFactor<T> queries, Span keys, Span columns) {
    // Each score of a thin product ends in a sum across the lanes, which only wide rows make up
    // for.
    const bool is_thin = rows_ <= std::clamp<Index>(width_ / 6, 8, most_rows_in_place);
    if (is_thin && columns.size() == width_ && stored_.keys.rows.column_stride == 1 &&
        width_ >= lanes_) {
      scores.columns = keys.size();
      stored_.keys.decoder->dot({.out = scores, .a = queries, .depth = width_},
                                stored_.keys.rows.from_row(keys.begin));
    } else {
      scores.columns = (keys.size() + lanes_ - 1) & -lanes_;
      multiply({.out = scores, .a = queries, .depth = columns.size()},
               key_columns().from(columns.begin, keys.begin));
    }
  }

  /// sums = rescale * sums + weights values. The weights past `keys` are zero, up to a line.
  void add_values(Rows<T> sums, Rescale<T> rescale, LeftFactor<T> weights, Span keys) {
    sums.columns = value_dim_;
    Product<T> product{.out = sums, .a = weights, .depth = keys.size(), .rescale = rescale};
    if (has_narrow_values()) return multiply_narrow(product, values().from(0, keys.begin));
    if (rows_ <= most_rows_in_place && !has_values_ && stored_.values.rows.column_stride == 1)
      return stored_.values.decoder->multiply(product, stored_.values.rows.from_row(keys.begin));
    // After a dominant key, each key of one run can lose half a unit in the last place of a sum.
    constexpr Index longest_run = 128;
    product.out.columns = (value_dim_ + lanes_ - 1) & -lanes_;
    for (Index first = keys.begin; first < keys.end; first += longest_run) {
      product.depth = std::min(longest_run, keys.end - first);
      multiply(product, values().from(first, 0));
      product.a.data += longest_run;
      product.rescale = adding<T>;
    }
  }

 private:
  const AnyKeys<T>& source_;
  Index width_;
  Index value_dim_;
  Index lanes_;
  RowAddresses* addresses_;
  T* key_columns_;
  T* values_;
  T* key_rows_;
  StoredKeys<T> stored_;
  Span keys_;
  Index rows_ = 0;
  bool has_key_columns_ = false;
  bool has_key_rows_ = false;
  bool has_values_ = false;
};

}  // namespace nadaraya::detail
