// Row-major matrices in a task's scratch memory, as operands of the products.
#pragma once

#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/formats/format.hpp"

namespace nadaraya::detail {

template <class T>
Packed<T> take_rows(Arena& memory, Index count, Index columns) {
  return {memory.take<T>(count * odd_stride<T>(columns)), odd_stride<T>(columns)};
}

template <class T>
Packed<T> take_tall(Arena& memory, Index count, Index columns) {
  return Packed<T>::tall(memory.take<T>(Packed<T>::size_of_tall(count, columns)), count);
}

template <class T>
LeftFactor<T> left_factor(const Packed<T>& matrix) {
  return {matrix.data, matrix.row_stride};
}

/// to = from^T, where `from` is `rows` x `columns`.
template <class T>
void transpose_rows(const Packed<T>& from, Index rows, Index columns, const Packed<T>& to) {
  pack<T, Format<T>>(StoredRows::of(from.data, from.row_stride), rows, columns, to,
                     {.transposes = true});
}

}  // namespace nadaraya::detail
