// The running sums of a block: sum_j w_ij v_j and sum_j w_ij, both relative to the largest weight.
#pragma once

#include "nadaraya/detail/engine/tile.hpp"

namespace nadaraya::detail {

template <class T>
struct Sums {
  T* values = nullptr;
  T* largest = nullptr;  // a log weight, which stays 0 where the scores are plain weights
  T* total = nullptr;
  Index stride = 0;

  Sums() = default;
  Sums(Index rows, Index width, Carver& memory)
      : values(memory.take<T>(rows * round_up(width, line<T>))),
        largest(memory.take<T>(rows)),
        total(memory.take<T>(rows)),
        stride(round_up(width, line<T>)) {}

  [[nodiscard]] Sums from(Index row) const {
    Sums rest = *this;
    rest.values += row * stride;
    rest.largest += row;
    rest.total += row;
    return rest;
  }

  /// The largest starts finite, so that -inf minus it is no NaN.
  void clear(Index rows, bool logarithmic) const {
    std::fill_n(values, rows * stride, T{0});
    std::fill_n(largest, rows, logarithmic ? std::numeric_limits<T>::lowest() : 0);
    std::fill_n(total, rows, T{0});
  }

  /// Adds the sums of the same rows over other keys.
  void merge(const Sums& other, Index rows) const {
    for (Index row = 0; row < rows; ++row) {
      const T top = std::max(largest[row], other.largest[row]);
      const T ours = std::exp(largest[row] - top);
      const T theirs = std::exp(other.largest[row] - top);
      for (Index i = row * stride; i < (row + 1) * stride; ++i)
        values[i] = values[i] * ours + other.values[i] * theirs;
      total[row] = total[row] * ours + other.total[row] * theirs;
      largest[row] = top;
    }
  }
};

/// Beside one dominant key, each small addition to a float is rounded away, and a long tail with
/// them. So every few tiles the sums move into doubles here, and start again from 0.
template <class T>
class SettledSums {
 public:
  SettledSums(Index rows, Index width, Carver& memory)
      : width_(width), numbers_(memory.take<double>(rows * (width + 2))) {}

  void clear() { is_empty_ = true; }

  NADARAYA_ONCE void take(const Sums<T>& sums, Index rows) {
    if (std::exchange(is_empty_, false)) {
      std::fill_n(numbers_, rows * (width_ + 2), 0.0);
      for (Index row = 0; row < rows; ++row) largest(row) = sums.largest[row];
    }
    for (Index row = 0; row < rows; ++row) {
      // Never 0, which would turn an infinite sum into NaN.
      const double keep = std::exp(std::max(largest(row) - sums.largest[row], -700.0));
      T* const recent = sums.values + row * sums.stride;
      double* const settled = values(row);
      for (Index c = 0; c < width_; ++c) settled[c] = settled[c] * keep + recent[c];
      std::fill_n(recent, width_, T{0});
      total(row) = total(row) * keep + std::exchange(sums.total[row], T{0});
      largest(row) = sums.largest[row];
    }
  }

  /// Makes the sums whole again.
  void give_back(const Sums<T>& sums, Index rows) {
    if (is_empty_) return;
    take(sums, rows);
    for (Index row = 0; row < rows; ++row) {
      for (Index c = 0; c < width_; ++c)
        sums.values[row * sums.stride + c] = static_cast<T>(values(row)[c]);
      sums.total[row] = static_cast<T>(total(row));
    }
  }

 private:
  [[nodiscard]] double* values(Index row) const { return numbers_ + row * (width_ + 2); }
  [[nodiscard]] double& total(Index row) const { return values(row)[width_]; }
  [[nodiscard]] double& largest(Index row) const { return values(row)[width_ + 1]; }

  Index width_;
  double* numbers_;
  bool is_empty_ = true;
};

/// In a product, a weight of 0 times a NaN would let a hidden key through. This takes the values
/// that are not finite out of the product, and adds them to just the rows that attend to them.
template <class T>
NADARAYA_COLD void add_non_finite_values(const Tile<T>& tile, const Sums<T>& sums, Index width,
                                         bool logarithmic) {
  const Panels<T> values = tile.key_tile->fresh_values();
  const bool narrow = tile.key_tile->has_narrow_values();
  const Index count = tile.keys.size();
  for (Index key = 0; key < (narrow ? tile.scores.columns : count); ++key) {
    for (Index column = 0; column < width; ++column) {
      const Index index = tile.in_key_tile.begin + key;
      T& value = narrow ? *values.address(column, index) : *values.address(index, column);
      if (is_finite(value)) continue;
      for (Index row = 0; row < tile.scores.rows; ++row) {
        const T score = tile.scores.row(row)[key];
        if (logarithmic ? is_minus_infinity(score) : score == 0) continue;
        sums.values[row * sums.stride + column] += logarithmic ? value : score * value;
      }
      value = 0;
    }
  }
}

}  // namespace nadaraya::detail
