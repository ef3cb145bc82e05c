// What the backward pass has beside the call's own parameters. loop.hpp explains g and d.
#pragma once

#include "nadaraya/core/gradients.hpp"
#include "nadaraya/detail/backward/chain_rule.hpp"
#include "nadaraya/detail/engine/output.hpp"

namespace nadaraya::detail {

/// The row of `BackwardParams::of_key_bias` for a batch item and head.
inline double* row_of_key_bias(double* all, const AnyView& table, Index batch, Index head) {
  const Axes& n = table.shape;
  return all + (batch % n.batch * n.heads + head % n.heads) * n.dim;
}

/// Each block of queries makes one addition to the gradients of a key and a value. From this many
/// blocks on, the additions use Kahan's compensation.
inline constexpr Index many_blocks = 128;

/// A view with the layout of another, on `memory`, which it fills with zeros.
template <class T>
Heads<T> zeros_like(const Heads<T>& other, Matrix<T>& memory) {
  const Axes& n = other.shape();
  memory.setZero(n.batch * n.heads * n.tokens, n.dim);
  return {memory.data(), n, other.strides()};
}

template <class T>
struct BackwardParams {
  AnyQueries<T> gradient;
  Heads<const T> out;                          // empty where nothing is divided
  const Normalizer<T>* normalizers = nullptr;  // by `row_index`
  T* dots = nullptr;                           // gets each d, by `row_index`
  const T* of_log_weights = nullptr;           // by `row_index`, if the loss depends on them
  KernelBackward<T> kernel;
  std::span<const ModifierBackward<T>> modifiers;
  Wanted wanted;
  Heads<T> of_queries, of_keys, of_values;  // zeros, with contiguous rows
  Heads<T> lost_of_keys, lost_of_values;    // Kahan's compensation; see `many_blocks`

  // The normalised result, which tells the keys that are too far away to count. It may be missing.
  Heads<const T> means;
  const Normalizer<T>* normalizers_of_means = nullptr;
  /// Where a route adds the gradient of `Params::key_bias`, if that is wanted: a row for each of
  /// its batch items and heads.
  double* of_key_bias = nullptr;

  void compensate(std::array<Matrix<T>, 2>& memory) {
    lost_of_keys = zeros_like(of_keys, memory[0]);
    lost_of_values = zeros_like(of_values, memory[1]);
  }

  [[nodiscard]] Normalizer<T> normalizer_at(Index index) const {
    return normalizers != nullptr ? normalizers[index] : Normalizer<T>{0, 1, false};
  }

  /// Whether the loss does not depend on a row. Such a row adds nothing, even if it holds a NaN.
  [[nodiscard]] bool is_unused(Index index, const T* g) const {
    return all_zero(g, gradient.view.shape.dim) &&
           (of_log_weights == nullptr || of_log_weights[index] == 0);
  }

  /// Sets and returns the d of a row, from its g. It is 0 for a query with no weight, whose result
  /// is a constant.
  T find_dot(Index index, const T* g, Index batch, Index head, Index query) const {
    T dot = 0;
    if (!normalizer_at(index).is_empty && !is_unused(index, g)) {
      const Index width = out.shape().dim;
      if (!out.empty()) {
        const T* const result = &out(batch, head, query, 0);
        dot = dot_of(g, result, width);
        // A padded query that has only a sink gives 0, and its g may be NaN.
        if (!is_finite(dot) && all_zero(result, width)) dot = 0;
      }
      if (of_log_weights != nullptr) dot -= of_log_weights[index];
    }
    return dots[index] = dot;
  }

  /// Where a modifier's parameters start in the list of all. The kernel's come first.
  [[nodiscard]] Index parameters_before(std::size_t modifier) const {
    Index count = wanted.kernel ? kernel.parameter_count : 0;
    for (std::size_t i = 0; wanted.modifiers && i < modifier; ++i)
      count += modifiers[i].parameter_rows * modifiers[i].parameter_columns;
    return count;
  }
};

}  // namespace nadaraya::detail
