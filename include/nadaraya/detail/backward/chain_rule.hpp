// What a kernel or a modifier gets in the backward pass, to take the gradient of a tile's scores
// back to its own inputs.
#pragma once

#include <span>

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/concepts/parameters.hpp"
#include "nadaraya/detail/backward/arrays.hpp"
#include "nadaraya/detail/engine/tile.hpp"
#include "nadaraya/detail/simd/dual.hpp"

namespace nadaraya::detail {

/// The queries of a strip and the keys of a tile, with the sums of their gradients. Each matrix
/// starts at the tile's first row or key.
template <class T>
struct RowGradients {
  Packed<T> queries;  // the rows themselves, with what is not finite as 0
  Packed<T> keys;
  Packed<T> of_queries;
  Packed<T> of_keys;
  Packed<T> of_key_columns;  // the same transposed, for geometries that go column by column
  bool* used_key_columns;
  Packed<T> spare_rows;  // for a strip and a tile, if the kernel asks for them
};

/// A kernel's backward pass as a function of a tile, whose scores hold the gradient. `parameters`
/// is null unless their gradients are wanted.
template <class T>
struct KernelBackward {
  const void* self = nullptr;
  Index parameter_count = 0;
  void (*apply)(const void* self, const Tile<T>&, const RowGradients<T>&,
                double* parameters) = nullptr;
  bool needs_spare_rows = false;
};

/// The gradient of a table, in one of two precisions. The other pointer is null.
template <class T>
struct TableSums {
  T* plain = nullptr;
  double* wide = nullptr;
};

/// The same for a modifier. `input` is the scores before it. `apply` may be null.
template <class T>
struct ModifierBackward {
  const void* self = nullptr;
  Index parameter_rows = 0;
  Index parameter_columns = 1;
  void (*apply)(const void* self, const Tile<T>&, const Scores<T>& input,
                double* parameters) = nullptr;

  // A table with an entry for each pair can be very large, so its gradient is kept apart from
  // `parameters`.
  void (*add_to_table)(const void* self, const Tile<T>&, const TableSums<T>&) = nullptr;
  Axes table_axes = {};
  const TableSums<T>* tables = nullptr;  // the copies of its gradient, if that is wanted
};

/// A user's parameters as dual numbers. Number `seeded` has a slope of 1, and the others of 0.
template <class P, class Number>
struct SeededParameters {
  std::span<const Number> values;
  Index seeded;

  [[nodiscard]] std::size_t size() const { return values.size(); }
  template <std::integral Integer>
  NADARAYA_INLINE Dual<P> operator[](Integer i) const {
    return {P(values[static_cast<std::size_t>(i)]), P(static_cast<Index>(i) == seeded ? 1 : 0)};
  }
};

template <class X>
Index user_parameter_count([[maybe_unused]] const X& x) {
  if constexpr (HasParameters<X>) {
    return std::ssize(x.function.parameters());
  } else {
    return 0;
  }
}

/// The slope of the function in one of its parameters.
template <class P, HasParameters X, class... Rest>
NADARAYA_INLINE_CALLS P parameter_slope(const X& x, Index parameter, const P& first,
                                        const Rest&... rest) {
  const auto all = x.function.parameters();
  const SeededParameters<P, ContainedIn<decltype(all)>> seeded{all, parameter};
  return Dual<P>(x.function.function(Dual<P>(first), rest..., seeded)).slope;
}

/// The sum over a tile of the gradient times `factor(row, column)`.
template <class T, class Factor>
double weighted_sum(const Scores<T>& gradient, const Factor& factor) {
  return vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    double total = 0;
    for (Index row = 0; row < gradient.rows; ++row) {
      P sum(0);
      for (Index column = 0; column < gradient.columns; column += P::lanes) {
        const P g = P::load(gradient.row(row) + column);
        sum += times_unless_zero(g, P(factor(g, row, column)));
      }
      total += lane_sum(sum);
    }
    return total;
  });
}

/// Multiplies the gradient by `slope(gradient, row, column)`.
template <class T, class Slope>
void chain(const Scores<T>& gradient, const Slope& slope) {
  transform(gradient, [=]<class P>(const P& g, Index row, Index column) NADARAYA_INLINE_LAMBDA {
    return times_unless_zero(g, P(slope(g, row, column)));
  });
}

}  // namespace nadaraya::detail
