// The threads and the scratch memory of one call of a layer.
#pragma once

#include "nadaraya/detail/call/rules.hpp"

namespace nadaraya::detail {

/// The buffers that a layer keeps while it calls the engine.
enum class LayerUse {
  projection,
  input,
  key_input,
  value_input,
  queries,
  keys,
  values,
  mixed,
  other,
  logs,
  other_logs,
  positions,
  count
};

/// A map of row-major rows with any stride.
template <class T>
using RowsIn = Eigen::Map<
    std::conditional_t<std::is_const_v<T>, const Matrix<std::remove_const_t<T>>, Matrix<T>>, 0,
    Eigen::OuterStride<>>;

template <class T>
RowsIn<T> rows_in(T* data, Index count, Index columns, Index stride) {
  return {data, count, columns, Eigen::OuterStride<>(stride)};
}

/// `middleCols`, with a result of the same type, so that what takes it is compiled once.
template <class Map>
Map some_columns(Map rows, Index first, Index count) {
  return rows_in(rows.data() + (rows.size() > 0 ? first : 0), rows.rows(), count, rows.rowStride());
}

/// Copies rows into a view of one head, in the order in which that lies in memory.
template <class Map, class T>
void copy_to_view(const Map& from, const Heads<T>& to) {
  if (to.empty()) return;
  if (to.strides().dim == 1) {
    for (Index i = 0; i < from.rows(); ++i)
      std::copy_n(from.data() + i * from.rowStride(), from.cols(), &to(0, 0, i, 0));
  } else {
    for (Index c = 0; c < from.cols(); ++c) {
      for (Index i = 0; i < from.rows(); ++i) to(0, 0, i, c) = from(i, c);
    }
  }
}

/// A layer's input is a matrix of tokens x width, or a batch as a view with one head.
template <Data X>
Index row_count(const X& x) {
  if constexpr (Dense<X>) {
    return x.rows();
  } else {
    const Axes& size = x.shape();
    require(size.heads == 1, "layer",
            "a batch is a view with one head, as from heads(x, 1, batch), but this one is [",
            size.batch, ", ", size.heads, ", ", size.tokens, ", ", size.dim, "]");
    return size.batch * size.tokens;
  }
}

/// Such an input as contiguous rows.
template <class T>
struct LayerInput {
  RowsIn<const T> rows;  // (batch * tokens) x width
  Index batch;
  Index tokens;
};

/// The executor and the buffers of one call. With a `Workspace` among the options, it allocates
/// nothing once that has grown.
template <class T>
class LayerMemory {
 public:
  const char* call;
  AnyExecutor executor;
  WorkspaceLoan workspace;

  template <class... Options>
  explicit LayerMemory(const char* name, Options&... options)
      : call(name),
        executor(executor_among(options...)),
        workspace(name, workspace_among(options...), /*is_outer=*/true) {}

  /// Rows in the buffer `use`. They are valid until that buffer is asked for again.
  RowsIn<T> rows(LayerUse use, Index count, Index columns) {
    // Eigen 3.4 would offset the null pointer of an empty block.
    T* const data =
        workspace.reserve<T>(use, checked_product(call, {std::max<Index>(count, 1), columns}));
    return rows_in(data, count, columns, columns);
  }

  /// Reads the input where it lies if it can, and else copies it to the buffer `use`.
  template <Data X>
  LayerInput<T> input(const X& x, LayerUse use = LayerUse::input) {
    assert_same_scalar<T, ScalarOf<X>>();
    if constexpr (!std::same_as<T, ScalarOf<X>>) {
      return input(Heads<const T>());
    } else if constexpr (Dense<X> && !InMemory<X>) {
      const RowsIn<T> value = rows(use, x.rows(), x.cols()) = x.matrix();
      return {rows_in<const T>(value.data(), x.rows(), x.cols(), x.cols()), 1, x.rows()};
    } else {
      return contiguous(const_view_of(x), use);
    }
  }

  /// A view of the output. Throws unless a layer can write a result of this shape there.
  template <class Out>
  Heads<T> output(Out& out, Index count, Index columns) const {
    constexpr bool fits = Dense<Out> && Writable<Out&> && std::same_as<ScalarOf<Out>, T>;
    static_assert(fits,
                  "nadaraya: a layer's output is a writable matrix, block or map of its scalar");
    Heads<T> view;
    if constexpr (fits) view = view_of(out);
    require(out.rows() == count && out.cols() == columns, call, "the output must be ", count, " x ",
            columns, ", but is ", out.rows(), " x ", out.cols());
    check_distinct_elements(call, view);
    return view;
  }

 private:
  NADARAYA_ONCE LayerInput<T> contiguous(const Heads<const T>& x, LayerUse use) {
    const Axes& size = x.shape();
    const Axes& step = x.strides();
    const Index count = row_count(x);
    if (step.dim == 1 && step.tokens >= 0 &&
        (size.batch <= 1 || step.batch == size.tokens * step.tokens))
      return {rows_in(x.data(), count, size.dim, step.tokens), size.batch, size.tokens};
    T* const copy = rows(use, count, size.dim).data();
    for (Index row = 0; row < count && size.dim > 0; ++row) {
      const T* const from = &x(row / size.tokens, 0, row % size.tokens, 0);
      for (Index c = 0; c < size.dim; ++c) copy[row * size.dim + c] = from[c * step.dim];
    }
    return {rows_in<const T>(copy, count, size.dim, size.dim), size.batch, size.tokens};
  }

  template <class... Options>
  static Workspace* workspace_among(Options&... options) {
    FindOption<Workspace> search;
    for_each_option(search, options...);
    return search.found;
  }
};

}  // namespace nadaraya::detail
