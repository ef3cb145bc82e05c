// The running sums of a block's rows: sum_j w_ij v_j and sum_j w_ij, both divided by e^m, where m
// is the row's running maximum. ops/running_softmax.hpp has the step.
#pragma once

#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/ops/running_softmax.hpp"

namespace nadaraya::detail {

template <class T, class Sum = T>
struct RunningSums {
  Index width = 0;
  Index stride = 0;
  Sum* values = nullptr;
  Sum* total = nullptr;
  T* running_max = nullptr;  // it stays 0 where the scores are plain weights

  RunningSums() = default;
  RunningSums(Index rows, Index columns, Arena& memory)
      : width(columns),
        stride(round_up(columns, line<T>)),
        values(memory.take<Sum>(rows * stride)),
        total(memory.take<Sum>(rows)),
        running_max(memory.take<T>(rows)) {}

  [[nodiscard]] RunningSums from(Index row) const {
    RunningSums rest = *this;
    rest.values += row * stride;
    rest.total += row;
    rest.running_max += row;
    return rest;
  }

  /// The maximum starts finite, so that -inf minus it is no NaN.
  void clear(Index rows, bool logarithmic) const {
    std::fill_n(running_max, rows, logarithmic ? std::numeric_limits<T>::lowest() : 0);
    clear_sums(rows);
  }
  void clear_sums(Index rows) const {
    std::fill_n(values, rows * stride, Sum{0});
    std::fill_n(total, rows, Sum{0});
  }

  /// Adds the sums of the same rows over other keys.
  template <class Other>
  NADARAYA_ONCE void merge(const RunningSums<T, Other>& other, Index rows) const {
    for (Index row = 0; row < rows; ++row) {
      const T top = std::max(running_max[row], other.running_max[row]);
      // The factor is never 0, which would turn an infinite sum into NaN.
      const auto rescale = [=](double from) {
        return from == top ? 1 : std::exp(std::max(from - top, -700.0));
      };
      const double ours = rescale(running_max[row]);
      const double theirs = rescale(other.running_max[row]);
      // Runs of a fixed length, into a local array, are what compilers vectorise at -O2.
      for (Index first = row * stride; first < row * stride + width; first += line<T>) {
        std::array<Sum, static_cast<std::size_t>(line<T>)> merged;
        for (Index i = 0; i < line<T>; ++i)
          merged.begin()[i] =
              static_cast<Sum>(values[first + i] * ours + other.values[first + i] * theirs);
        std::copy(merged.begin(), merged.end(), values + first);
      }
      total[row] = static_cast<Sum>(total[row] * ours + other.total[row] * theirs);
      running_max[row] = top;
    }
  }
};

/// What a pass has summed so far. For a kernel whose weight is never exactly 0, this tells which
/// keys are too far away to count. A distant key with a large value or sample weight can matter
/// where its kernel weight alone would not.
template <class T>
struct SumsSoFar {
  RunningSums<T> sums;
  const double* largest_terms = nullptr;  // for each column; by default the largest |value|
  double log_largest_factor = 0;          // by which the pass multiplies a key's weight
  const T* least_scores = nullptr;  // in place of the sums: for each row, the least that counts
  bool is_final = false;            // whether the sums are already those of all keys
};

}  // namespace nadaraya::detail
