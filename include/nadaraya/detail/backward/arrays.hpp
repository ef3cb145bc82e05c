// Arithmetic on contiguous arrays that have no padding. Every distinct Eigen expression is slow to
// compile, so the code outside the tile loop shares these few.
#pragma once

#include "nadaraya/core/heads.hpp"

namespace nadaraya::detail {

template <class T>
inline auto as_array(T* data, Index count) {
  return Eigen::ArrayX<std::remove_const_t<T>>::Map(data, count);
}

template <class T>
bool all_zero(const T* data, Index count) {
  return std::all_of(data, data + count, [](T x) { return x == 0; });
}

/// The sum of the numbers, added up as `Sum`.
template <class Sum, class T>
Sum sum_of(const T* data, Index count) {
  if constexpr (std::same_as<Sum, T>) {
    return as_array(data, count).sum();
  } else {
    Sum sum = 0;
    for (Index i = 0; i < count; ++i) sum += data[i];
    return sum;
  }
}

/// a . b
template <class T>
inline T dot_of(const T* a, const T* b, Index count) {
  return (as_array(a, count) * as_array(b, count)).sum();
}

/// to += from
template <class To, class From>
void add_array(To* to, const From* from, Index count) {
  if constexpr (std::same_as<To, From>) {
    as_array(to, count) += as_array(from, count);
  } else {
    for (Index i = 0; i < count; ++i) to[i] += static_cast<To>(from[i]);
  }
}

/// to = factor * from. The two may be the same array.
template <class T>
inline void set_scaled(T* to, T factor, const T* from, Index count) {
  as_array(to, count) = factor * as_array(from, count);
}

/// to += factor * from
template <class T>
inline void add_scaled(T* to, T factor, const T* from, Index count) {
  as_array(to, count) += factor * as_array(from, count);
}

/// to *= factor * from
template <class T>
inline void multiply_by_scaled(T* to, T factor, const T* from, Index count) {
  as_array(to, count) *= factor * as_array(from, count);
}

/// Evaluates an expression, and only refers to a matrix or a view.
template <class X>
decltype(auto) in_memory(const X& x) {
  if constexpr (Dense<X> && !InMemory<X>) {
    return x.eval();
  } else {
    return (x);
  }
}

/// Zeroes the rows of `rows` whose row in `gradient` is zero, so that no NaN in them spreads.
template <class T>
void clear_rows_without_gradient(Matrix<T>& rows, const Matrix<T>& gradient) {
  for (Index row = 0; row < std::min(gradient.rows(), rows.rows()); ++row) {
    if (all_zero(gradient.data() + row * gradient.cols(), gradient.cols()))
      std::fill_n(rows.data() + row * rows.cols(), rows.cols(), T{0});
  }
}

}  // namespace nadaraya::detail
