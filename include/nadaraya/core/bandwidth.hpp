// The unit in which a kernel measures distance.
#pragma once

#include "nadaraya/core/list.hpp"
#include "nadaraya/core/shape.hpp"

namespace nadaraya {

/// The unit of distance: one number, or one for each column. See also `per_query` and
/// `per_key`.
class Bandwidth : public NumberList<double> {
 public:
  using NumberList::NumberList;

  /// Whether each query has its own, and not each column.
  [[nodiscard]] bool is_per_query() const { return axis_ == Axis::queries; }
  /// Whether each key has its own.
  [[nodiscard]] bool is_per_key() const { return axis_ == Axis::keys; }

  /// Throws unless there is one positive, finite number for each column, query or key, or one for
  /// all.
  NADARAYA_ONCE void check(const Shape& shape) const {
    if (is_per_key()) {
      detail::require_one_or_each(shape.call, "the bandwidth", *this,
                                  size() == shape.keys ? size() : shape.batch * shape.keys, "keys");
    } else {
      detail::require_one_or_each(shape.call, "the bandwidth", *this,
                                  is_per_query() ? shape.rows : shape.query_dim,
                                  is_per_query() ? "queries" : "columns");
    }
    for (Index i = 0; i < size(); ++i)
      detail::require_positive(shape.call, "a bandwidth", (*this)[i]);
  }

 private:
  friend Bandwidth per_query(Bandwidth bandwidths);
  friend Bandwidth per_key(Bandwidth bandwidths);

  enum class Axis { columns, queries, keys } axis_ = Axis::columns;
};

/// A bandwidth for each row of the result: `Gaussian{per_query(h)}`.
inline Bandwidth per_query(Bandwidth bandwidths) {
  bandwidths.axis_ = Bandwidth::Axis::queries;
  return bandwidths;
}

/// A bandwidth for each key, or for each of the batch * keys: `Gaussian{per_key(h)}`. A weight is
/// not divided by its key's volume, except in a `KernelDensity`.
inline Bandwidth per_key(Bandwidth bandwidths) {
  bandwidths.axis_ = Bandwidth::Axis::keys;
  return bandwidths;
}

namespace detail {

/// The entry of a bandwidth for each key. `key` counts through the whole batch.
inline Index entry_of_key(const Bandwidth& bandwidth, Index key) {
  return key < bandwidth.size() ? key : key % bandwidth.size();
}

/// One number for all keys is a plain bandwidth.
inline bool is_for_each_key(const Bandwidth* bandwidth) {
  return bandwidth != nullptr && bandwidth->is_per_key() && bandwidth->size() != 1;
}

/// Whether a bandwidth depends on the rows, and not on the columns.
inline bool varies_by_row(const Bandwidth* bandwidth) {
  return bandwidth != nullptr && (bandwidth->is_per_query() || bandwidth->is_per_key());
}

/// The bandwidth for one query, column and key. Without one it is 1.
inline double unit_at(const Bandwidth* bandwidth, Index query, Index column, Index key = 0) {
  if (bandwidth == nullptr) return 1;
  if (bandwidth->is_per_key()) return (*bandwidth)[entry_of_key(*bandwidth, key)];
  return for_item(*bandwidth, bandwidth->is_per_query() ? query : column);
}

}  // namespace detail
}  // namespace nadaraya
