// A tile of keys and values, of any storage, in whichever layout its readers ask for.
#pragma once

#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/simd/thin_product.hpp"

namespace nadaraya::detail {

template <class T>
using PackFunction = void (*)(const Strided&, Index, Index, T, const Panels<T>&);

/// All that depends on the type in which keys and values are stored.
template <class T>
struct Reader {
  PackFunction<T> pack;
  void (*dot)(const Product<T>&, const Strided&);
  void (*multiply)(const Product<T>&, const Strided&);
};

template <class T, class S>
inline constexpr Reader<T> reader_of{pack<T, S>, dot_in_place<T, S>, multiply_in_place<T, S>};

/// Keys and values that lie evenly in memory, from some key on.
struct KeyRun {
  Strided keys;
  Strided values;
  Index count = 0;
};

/// Each layout is packed when it is first asked for, and then serves all the rows of a block.
template <class T>
class KeyTile {
 public:
  // With few queries, as in decoding, packing would cost more than the products.
  static constexpr Index most_rows_in_place = 16;

  KeyTile(const Reader<T>& key_reader, const Reader<T>& value_reader, Index width, Index value_dim,
          Index capacity, Carver& memory)
      : key_reader_(&key_reader),
        value_reader_(&value_reader),
        width_(width),
        value_dim_(value_dim),
        lanes_(active_lanes<T>()),
        key_columns_(memory.take<T>(Panels<T>::size_of_tall(width, capacity))),
        values_(memory.take<T>(has_narrow_values() ? Panels<T>::size_of_tall(value_dim, capacity)
                                                   : Panels<T>::size_of_tall(capacity, value_dim))),
        key_rows_(memory.take<T>(capacity * round_up(width, line<T>))) {}

  /// `rows` is how many queries will read the tile.
  void load(const KeyRun& run, Index rows) {
    run_ = run;
    rows_ = rows;
    has_key_columns_ = has_key_rows_ = has_values_ = false;
  }

  /// width x keys
  Panels<T> key_columns() {
    const auto panels = Panels<T>::tall(key_columns_, width_);
    if (!std::exchange(has_key_columns_, true))
      key_reader_->pack(run_.keys.transposed(), width_, run_.count, 1, panels);
    return panels;
  }

  /// keys x width, row-major
  Panels<T> key_rows() {
    const Panels<T> panels{key_rows_, round_up(width_, line<T>), line<T>};
    if (!std::exchange(has_key_rows_, true))
      key_reader_->pack(run_.keys, run_.count, width_, 1, panels);
    return panels;
  }

  /// value width x keys if they are narrow, else keys x value width
  Panels<T> values() {
    const bool narrow = has_narrow_values();
    const auto panels = Panels<T>::tall(values_, narrow ? value_dim_ : run_.count);
    if (!std::exchange(has_values_, true)) {
      value_reader_->pack(narrow ? run_.values.transposed() : run_.values,
                          narrow ? value_dim_ : run_.count, narrow ? run_.count : value_dim_, 1,
                          panels);
    }
    return panels;
  }

  /// The same, packed anew, for a caller that changes them.
  Panels<T> fresh_values() {
    has_values_ = false;
    return values();
  }

  [[nodiscard]] bool has_narrow_values() const { return 2 * value_dim_ <= lanes_; }

  /// The product of queries with some columns of the keys in `keys`, which starts at a whole line.
  void dot(Product<T> product, Span keys, Span columns) {
    product.depth = columns.size();
    if (columns.size() == width_ && rows_ <= std::clamp<Index>(width_ / 6, 8, most_rows_in_place) &&
        run_.keys.column_stride == 1 && width_ >= lanes_) {
      product.columns = keys.size();
      key_reader_->dot(product, run_.keys.from_row(keys.begin));
    } else {
      product.columns = (keys.size() + lanes_ - 1) & -lanes_;
      multiply(product, key_columns().from(columns.begin, keys.begin));
    }
  }

  /// The product of weights with the values in `keys`. Weights past those are zero, up to a line.
  void weigh(Product<T> product, Span keys) {
    product.depth = keys.size();
    product.columns = (value_dim_ + lanes_ - 1) & -lanes_;
    if (has_narrow_values()) {
      product.columns = value_dim_;
      multiply_narrow(product, values().from(0, keys.begin));
    } else if (rows_ <= most_rows_in_place && !has_values_ && run_.values.column_stride == 1) {
      product.columns = value_dim_;
      value_reader_->multiply(product, run_.values.from_row(keys.begin));
    } else {
      // After a dominant key, each key of a run can lose half a unit in the last place.
      constexpr Index longest_run = 128;
      for (Index first = keys.begin; first < keys.end; first += longest_run) {
        product.depth = std::min(longest_run, keys.end - first);
        multiply(product, values().from(first, 0));
        product.a += longest_run;
        product.keep = ones<T>.data();
      }
    }
  }

 private:
  const Reader<T>* key_reader_;
  const Reader<T>* value_reader_;
  Index width_;
  Index value_dim_;
  Index lanes_;
  T* key_columns_;
  T* values_;
  T* key_rows_;
  KeyRun run_;
  Index rows_ = 0;
  bool has_key_columns_ = false;
  bool has_key_rows_ = false;
  bool has_values_ = false;
};

}  // namespace nadaraya::detail
