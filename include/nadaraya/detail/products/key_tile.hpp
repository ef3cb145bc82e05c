// A tile of keys and values: where they lie, and their packed copies. The engine sees a key source
// only through `AnyKeys`, and a storage format only through a `Decoder`.
#pragma once

#include <span>

#include "nadaraya/core/shape.hpp"
#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/products/choose.hpp"
#include "nadaraya/detail/products/thin.hpp"

namespace nadaraya::detail {

/// The rows that are scored at once: four register tiles of 6 rows. With 1 KiB of scores in each,
/// they fit a first-level cache of 32 KiB.
inline constexpr Index strip_rows = 24;

/// A row of scores is at most 1 KiB; see `strip_rows`.
template <class T>
inline constexpr Index most_tile_keys = 16 * line<T>;

/// Room to list the rows of a tile that spans several runs of memory.
struct RowAddresses {
  std::array<const std::byte*, most_tile_keys<float>> keys, values;
};

/// A format as functions of a whole tile.
template <class T>
struct Decoder {
  PackFunction<T> pack;
  // The thin products. They are null for a format that can only be decoded into memory.
  void (*dot)(const Product<T>&, const StreamedRows&);
  void (*multiply)(const Product<T>&, const StreamedRows&);
  Index (*bytes_for)(Index columns);
  Index joint_columns;  // the columns that are stored together
  bool shows_integers;
  bool is_plain = false;  // whether the numbers are of T
};

inline Access access_to(const StoredRows& rows) {
  if (rows.column_stride == 1) return Access::by_rows;
  return rows.row_stride == 1 && rows.addresses == nullptr ? Access::by_columns : Access::none;
}

template <class T>
struct StoredKeys {
  struct Part {
    StoredRows rows;
    const Decoder<T>* decoder;

    [[nodiscard]] Factor as_factor(Index width) const {
      return {width, decoder->dot != nullptr ? access_to(rows) : Access::none,
              decoder->shows_integers};
    }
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

/// The keys of one head of one batch item. With `indices`, key i is key `indices[i]` of the source.
struct KeyHead {
  Index batch = -1;
  Index head = -1;
  const Index* indices = nullptr;

  bool operator==(const KeyHead&) const = default;
};

/// The keys and values that are loaded. Each layout is packed when it is first asked for, and then
/// serves all the rows of a block. A worker may also keep a head's tiles, each in a slot, for its
/// next blocks. That changes no result.
template <class T>
class KeyTile {
 public:
  KeyTile(const AnyKeys<T>& source, const Shape& shape, Index capacity, Index slot_count,
          Arena& memory)
      : source_(source),
        width_(shape.query_dim),
        value_dim_(shape.value_dim),
        slot_count_(slot_count),
        slots_(memory.take<Slot>(slot_count)),
        addresses_(memory.take<RowAddresses>(2)),
        key_rows_(memory.take<T>(capacity * round_up(std::max(width_, value_dim_), line<T>))),
        key_size_(Packed<T>::size_of_tall(width_, capacity)),
        slot_size_(key_size_ + std::max(Packed<T>::size_of_tall(value_dim_, capacity),
                                        Packed<T>::size_of_tall(capacity, value_dim_))),
        packed_(memory.take<T>(slot_count * slot_size_)) {
    if (slots_ != nullptr && !memory.was_used)
      std::uninitialized_fill_n(slots_, slot_count, Slot{});
  }

  /// Locates some keys. `number` counts the tile among those of its sequence, or is -1 if the tile
  /// is not to be kept.
  void load(const KeyHead& head, Span keys, Index number) {
    const bool is_kept = 0 <= number && number + 1 < slot_count_;
    slot_ = slots_ + (is_kept ? number + 1 : 0);
    if (!is_kept || slot_->head != head || slot_->keys.begin != keys.begin ||
        slot_->keys.end < keys.end || slot_->was_changed)
      *slot_ = {head, keys};
    stored_ = locate(slot_->keys, addresses_[0]);
    is_cold_ = next_count_ == 0 || keys.begin != keys_.end;
    next_count_ = 0;
    keys_ = keys;
    has_key_rows_ = has_own_values_ = false;
  }

  /// Locates the first of the keys that follow, up to `end`, so that a product can prefetch them.
  void look_ahead(Index end) {
    next_count_ = std::clamp<Index>(end - keys_.end, 0, StreamedRows::most_ahead);
    if (next_count_ == 0) return;
    next_ = locate({keys_.end, keys_.end + next_count_}, addresses_[1]);
  }

  [[nodiscard]] Span keys() const { return keys_; }
  [[nodiscard]] const StoredKeys<T>& stored() const { return stored_; }
  [[nodiscard]] Index slot() const { return slot_ - slots_; }
  /// The keys that are packed. A slot may hold more than were asked for.
  [[nodiscard]] Index count() const { return slot_->keys.size(); }

  /// The stored keys, or else the values, from one of the tile's on.
  [[nodiscard]] StreamedRows stream(bool of_values, Index first) const {
    return {(of_values ? stored_.values : stored_.keys).rows.from_row(first),
            (of_values ? next_.values : next_.keys).rows, next_count_, is_cold_};
  }

  /// Whether the slot's keys, or else its values, have changed since this was last asked.
  bool take_change(bool of_values) {
    return std::exchange(of_values ? slot_->are_values_new : slot_->are_keys_new, false);
  }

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

  /// keys x value width, or the transpose. A slot holds only one of the two. A caller that will
  /// change them gets a fresh copy, which is not kept for the next block.
  Packed<T> values(bool transposed = false, bool will_change = false) {
    if (will_change) slot_->was_changed = slot_->are_values_new = true;
    const auto packed = Packed<T>::tall(packed_ + slot() * slot_size_ + key_size_,
                                        transposed ? value_dim_ : count());
    if (!std::exchange(slot_->has_values, true) || will_change)
      stored_.values.decoder->pack(stored_.values.rows, count(), value_dim_, packed,
                                   {.transposes = transposed});
    return packed;
  }

  /// The keys, or else the values, to be read by whole packs along their rows. They are not copied
  /// if they already lie so.
  Packed<T> plain_rows(bool of_values) {
    const auto& [rows, decoder] = of_values ? stored_.values : stored_.keys;
    if (decoder->is_plain && rows.column_stride == 1 && rows.addresses == nullptr &&
        (of_values ? value_dim_ : width_) % line<T> == 0 && !slot_->was_changed)
      return {reinterpret_cast<T*>(rows.data), rows.row_stride};
    return of_values ? values() : key_rows();
  }

  /// The memory of the packed values, for a product that does without them.
  T* take_room_of_values() {
    slot_->has_values = false;
    return packed_ + slot() * slot_size_ + key_size_;
  }

  /// Zeroes a value in the stored rows, and those that are stored with it. The change is made in a
  /// copy that has the same format and order.
  NADARAYA_COLD void clear_stored_value(Index key, Index column) {
    auto& [rows, decoder] = stored_.values;
    const bool by_columns = access_to(rows) == Access::by_columns;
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

 private:
  struct Slot {
    KeyHead head;
    Span keys;
    bool has_key_columns = false;
    bool has_values = false;
    bool was_changed = false;
    bool are_keys_new = true;  // see `take_change`
    bool are_values_new = true;
  };

  StoredKeys<T> locate(Span keys, RowAddresses& addresses) const {
    const auto& [batch, head, indices] = slot_->head;
    if (indices == nullptr) return source_.locate(source_.self, batch, head, keys, addresses);
    return source_.gather(source_.self, batch, head, {indices + keys.begin, indices + keys.end},
                          addresses);
  }

  const AnyKeys<T>& source_;
  Index width_;
  Index value_dim_;
  Index slot_count_;  // the first is for tiles that are not kept
  Slot* slots_;
  RowAddresses* addresses_;  // of the tile, and of the keys that follow
  T* key_rows_;              // or the copy of `clear_stored_value`
  Index key_size_;
  Index slot_size_;
  T* packed_;
  Slot* slot_ = nullptr;
  StoredKeys<T> stored_;
  StoredKeys<T> next_;
  Index next_count_ = 0;
  Span keys_;
  bool is_cold_ = true;
  bool has_key_rows_ = false;
  bool has_own_values_ = false;
};

}  // namespace nadaraya::detail
