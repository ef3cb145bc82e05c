// A tile of keys and values. The engine sees a key source only through `AnyKeys`, and a storage
// format only through a `Decoder`.
#pragma once

#include <span>

#include "nadaraya/core/shape.hpp"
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

  [[nodiscard]] Index address_of(Index batch, Index head, Index key) const {
    RowAddresses unused;
    return reinterpret_cast<Index>(
        locate(self, batch, head, {key, key + 1}, unused).keys.rows.data);
  }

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

template <class T>
class KeyTile;

/// Another way to run a tile's two products, such as on integers. `self` is the worker's state,
/// which `lay_out` returns. A product may return false to leave the work to the `KeyTile`, and must
/// then do so for the whole tile. `is_new` is set when the keys, or the values, in the tile's slot
/// change, and the product clears it.
template <class T>
struct OtherProducts {
  void* (*lay_out)(const Shape&, Index block_rows, Index tile_keys, Index slot_count, Arena&);
  void (*start_block)(void* self, const Rows<T>& queries);
  bool (*dot)(void* self, KeyTile<T>&, Scores<T>, const T* queries, Span keys, bool& is_new);
  bool (*add_values)(void* self, KeyTile<T>&, const Product<T>&, Span keys, bool& is_new);
};

/// The keys and values that are loaded. Each layout is packed when it is first asked for, and then
/// serves all the rows of a block. A worker may also keep a head's tiles, each in a slot, for its
/// next blocks. That changes no result.
template <class T>
class KeyTile {
 public:
  /// With up to this many rows of queries, packing would cost more than the products.
  static constexpr Index most_rows_in_place = 16;

  KeyTile(const AnyKeys<T>& source, const Shape& shape, Index capacity, Index slot_count,
          Arena& memory)
      : source_(source),
        width_(shape.query_dim),
        value_dim_(shape.value_dim),
        lanes_(active_lanes<T>()),
        slot_count_(slot_count),
        slots_(memory.take<Slot>(slot_count)),
        addresses_(memory.take<RowAddresses>(1)),
        key_rows_(memory.take<T>(capacity * round_up(std::max(width_, value_dim_), line<T>))),
        key_size_(Packed<T>::size_of_tall(width_, capacity)),
        slot_size_(key_size_ + std::max(Packed<T>::size_of_tall(value_dim_, capacity),
                                        Packed<T>::size_of_tall(capacity, value_dim_))),
        packed_(memory.take<T>(slot_count * slot_size_)) {
    if (slots_ != nullptr && !memory.was_used)
      std::uninitialized_fill_n(slots_, slot_count, Slot{});
  }

  void use(const OtherProducts<T>* products, void* own) {
    other_ = products;
    others_own_ = own;
  }

  /// These queries will read the next tiles.
  void start_block(const Rows<T>& queries) {
    rows_ = queries.rows;
    if (other_ != nullptr) other_->start_block(others_own_, queries);
  }

  /// Locates some keys. `number` counts the tile among those of its sequence, or is -1 if the tile
  /// is not to be kept.
  void load(Index batch, Index head, Span keys, Index number) {
    const bool is_kept = 0 <= number && number + 1 < slot_count_ && !are_narrow();
    slot_ = slots_ + (is_kept ? number + 1 : 0);
    if (!is_kept || slot_->batch != batch || slot_->head != head ||
        slot_->keys.begin != keys.begin || slot_->keys.end < keys.end || slot_->was_changed)
      *slot_ = {batch, head, keys};
    stored_ = source_.locate(source_.self, batch, head, slot_->keys, *addresses_);
    keys_ = keys;
    has_key_rows_ = has_own_values_ = false;
  }

  [[nodiscard]] Span keys() const { return keys_; }
  [[nodiscard]] const StoredKeys<T>& stored() const { return stored_; }
  [[nodiscard]] Index slot() const { return slot_ - slots_; }
  /// The keys that are packed. A slot may hold more than were asked for.
  [[nodiscard]] Index count() const { return slot_->keys.size(); }

  /// width x keys
  Packed<T> key_columns() {
    const auto packed = Packed<T>::tall(packed_ + slot() * slot_size_, width_);
    if (!std::exchange(slot_->has_key_columns, true))
      stored_.keys.decoder->pack(stored_.keys.rows, count(), width_, packed, {.transposes = true});
    return packed;
  }

  /// keys x width, row-major
  Packed<T> key_rows() {
    const Packed<T> packed{key_rows_, round_up(width_, line<T>)};
    if (!std::exchange(has_key_rows_, true))
      stored_.keys.decoder->pack(stored_.keys.rows, count(), width_, packed, {});
    return packed;
  }

  /// keys x value width, or the transpose if they are narrow. A caller that will change them
  /// gets a fresh copy, which is not kept for the next block.
  Packed<T> values(bool will_change = false) {
    const bool narrow = has_narrow_values();
    if (will_change) slot_->was_changed = slot_->are_values_new = true;
    const auto packed =
        Packed<T>::tall(packed_ + slot() * slot_size_ + key_size_, narrow ? value_dim_ : count());
    if (!std::exchange(slot_->has_values, true) || will_change)
      stored_.values.decoder->pack(stored_.values.rows, count(), value_dim_, packed,
                                   {.transposes = narrow});
    return packed;
  }

  /// Zeroes a value in the stored rows, as the caller has done in the packed ones. A block of few
  /// rows reads the stored values, and the packed ones would give it other last bits. The change is
  /// made in a copy that has the same format and order.
  NADARAYA_COLD void clear_stored_value(Index key, Index column) {
    auto& [rows, decoder] = stored_.values;
    const bool by_columns = is_column_major(rows);
    if (!reads_values_in_place() || (!by_columns && rows.column_stride != 1)) return;
    auto* const copy = reinterpret_cast<std::byte*>(key_rows_);
    const Index bytes = decoder->bytes_for(by_columns ? count() : value_dim_);
    if (!std::exchange(has_own_values_, true)) {
      has_key_rows_ = false;
      Index& stride = by_columns ? rows.column_stride : rows.row_stride;
      for (Index i = 0; i < (by_columns ? value_dim_ : count()); ++i) {
        const std::byte* from = rows.data + i * stride * rows.element_bytes;
        if (rows.addresses != nullptr)
          from = std::exchange(addresses_->values.begin()[i], copy + i * bytes);
        std::memcpy(copy + i * bytes, from, static_cast<std::size_t>(bytes));
      }
      rows.data = copy;
      stride = bytes / rows.element_bytes;
    }
    if (by_columns) std::swap(key, column);
    column -= column % decoder->joint_columns;
    std::fill(copy + key * bytes + decoder->bytes_for(column),
              copy + key * bytes + decoder->bytes_for(column + 1), std::byte{0});
  }

  /// Whether a value fills at most half a pack. The product then puts the keys along the lanes
  /// instead, unless they are too few to pay for the sums across the lanes.
  [[nodiscard]] bool has_narrow_values() const { return are_narrow() && count() > 2 * lanes_; }

  /// scores = queries . keys, on some columns of the tile's `keys`, which start at a whole line.
  void dot(Scores<T> scores, LeftFactor<T> queries, Span keys, Span columns) {
    if (other_ != nullptr && columns.size() == width_ &&
        other_->dot(others_own_, *this, scores, queries.data, keys, slot_->are_keys_new))
      return;
    // Each score of a thin product ends in a sum across the lanes, which pays only for wide rows.
    const bool is_thin = rows_ <= std::clamp<Index>(width_ / 6, 8, most_rows_in_place);
    if (is_thin && columns.size() == width_ && stored_.keys.rows.column_stride == 1 &&
        width_ >= lanes_) {
      scores.columns = keys.size();
      stored_.keys.decoder->dot({.out = scores, .a = queries, .depth = width_},
                                stored_.keys.rows.from_row(keys.begin));
    } else if (is_thin && columns.size() == width_ && is_column_major(stored_.keys.rows)) {
      scores.columns = keys.size();
      stored_.keys.decoder->multiply({.out = scores, .a = queries, .depth = width_},
                                     stored_.keys.rows.from_row(keys.begin).transposed());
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
    if (other_ != nullptr &&
        other_->add_values(others_own_, *this, product, keys, slot_->are_values_new))
      return;
    if (has_narrow_values()) return multiply_narrow(product, values().from(0, keys.begin));
    const bool is_thin = reads_values_in_place();
    if (is_thin && is_column_major(stored_.values.rows)) return add_columns(product, keys);
    if (is_thin && stored_.values.rows.column_stride == 1)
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
  struct Slot {
    Index batch = -1;
    Index head = -1;
    Span keys;
    bool has_key_columns = false;
    bool has_values = false;
    bool was_changed = false;
    bool are_keys_new = true;  // the `is_new` of `OtherProducts`
    bool are_values_new = true;
  };

  [[nodiscard]] bool are_narrow() const { return 2 * value_dim_ <= lanes_; }

  [[nodiscard]] bool reads_values_in_place() const {
    return rows_ <= most_rows_in_place && !are_narrow();
  }

  /// Only long columns are worth reading where they lie.
  [[nodiscard]] bool is_column_major(const StoredRows& rows) const {
    return rows.column_stride != 1 && rows.row_stride == 1 && rows.addresses == nullptr &&
           keys_.size() >= 64;
  }

  /// Each sum is the dot product of a row of weights and a column of the values.
  void add_columns(const Product<T>& product, Span keys) {
    slot_->has_values = false;
    const Rows<T> added{packed_ + slot() * slot_size_ + key_size_, value_dim_, product.out.rows,
                        value_dim_};
    stored_.values.decoder->dot({.out = added, .a = product.a, .depth = keys.size()},
                                stored_.values.rows.from_row(keys.begin).transposed());
    for (Index row = 0; row < added.rows; ++row) {
      const T rescale = product.rescale.factors[row * product.rescale.step];
      for (Index c = 0; c < value_dim_; ++c)
        product.out.row(row)[c] = rescale * product.out.row(row)[c] + added.row(row)[c];
    }
  }

  const AnyKeys<T>& source_;
  Index width_;
  Index value_dim_;
  Index lanes_;
  Index slot_count_;  // the first is for tiles that are not kept
  Slot* slots_;
  RowAddresses* addresses_;
  T* key_rows_;  // or the copy of `clear_stored_value`
  Index key_size_;
  Index slot_size_;
  T* packed_;
  const OtherProducts<T>* other_ = nullptr;
  void* others_own_ = nullptr;
  Slot* slot_ = nullptr;
  StoredKeys<T> stored_;
  Span keys_;
  Index rows_ = 0;
  bool has_key_rows_ = false;
  bool has_own_values_ = false;
};

}  // namespace nadaraya::detail
