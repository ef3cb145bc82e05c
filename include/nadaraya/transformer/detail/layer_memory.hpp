// The threads and the scratch memory of one call of a layer.
#pragma once

#include "nadaraya/detail/call/rules.hpp"

namespace nadaraya::detail {

/// The buffers that a layer keeps while it calls the engine.
enum class LayerUse {
  projection,
  input,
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

/// Row-major rows that lie elsewhere.
template <class T>
using RowsIn = Eigen::Map<
    std::conditional_t<std::is_const_v<T>, const Matrix<std::remove_const_t<T>>, Matrix<T>>, 0,
    Eigen::OuterStride<>>;

/// A layer's input is a matrix of tokens x width, or a batch as a view with one head.
template <Data X>
Index batch_size(const X& x) {
  if constexpr (Dense<X>) {
    return 1;
  } else {
    const Axes& size = x.shape();
    require(size.heads == 1, "layer",
            "a batch is a view with one head, as from heads(x, 1, batch), but this one is [",
            size.batch, ", ", size.heads, ", ", size.tokens, ", ", size.dim, "]");
    return size.batch;
  }
}

/// The tokens of each batch item.
template <Data X>
Index token_count(const X& x) {
  if constexpr (Dense<X>) {
    return x.rows();
  } else {
    return x.shape().tokens;
  }
}

template <Data X>
Index row_count(const X& x) {
  return batch_size(x) * token_count(x);
}

/// With a `Workspace` among the options, it allocates nothing once that has grown.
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

  /// They last until the next rows for the same use.
  RowsIn<T> rows(LayerUse use, Index count, Index columns) {
    // Eigen 3.4 would offset the null pointer of an empty block.
    T* const data =
        workspace.reserve<T>(use, checked_product(call, {std::max<Index>(count, 1), columns}));
    return {data, count, columns, Eigen::OuterStride<>(columns)};
  }

  /// The (batch * tokens) x width rows of an input: where they lie, or else a copy for `use`.
  template <Data X>
  RowsIn<const T> input(const X& x, Index width, LayerUse use = LayerUse::input) {
    assert_same_scalar<T, ScalarOf<X>>();
    if constexpr (!std::same_as<T, ScalarOf<X>>) {
      return {nullptr, 0, 0, Eigen::OuterStride<>(0)};
    } else if constexpr (Dense<X> && !InMemory<X>) {
      require_columns(call, "the input", x, width);
      return read_only(rows(use, x.rows(), width) = x.matrix());
    } else {
      const auto view = const_view_of(x);
      const Axes& size = view.shape();
      const Axes& step = view.strides();
      require(size.dim == width, call, "the input must have ", width, " columns, not ", size.dim);
      const Index count = row_count(x);
      if (step.dim == 1 && step.tokens >= 0 &&
          (size.batch <= 1 || step.batch == size.tokens * step.tokens))
        return {view.data(), count, width, Eigen::OuterStride<>(step.tokens)};
      return read_only(rows(use, count, width) =
                           Matrix<T>::NullaryExpr(count, width, [&](Index row, Index c) {
                             return view(row / size.tokens, 0, row % size.tokens, c);
                           }));
    }
  }

  /// Throws unless a layer can write a result of this shape there.
  template <class Out>
  void check_output(Out& out, Index count, Index columns) const {
    static_assert(Dense<Out> && Writable<Out&> && std::same_as<ScalarOf<Out>, T>,
                  "nadaraya: a layer's output is a writable matrix, block or map of its scalar");
    require(out.rows() == count && out.cols() == columns, call, "the output must be ", count, " x ",
            columns, ", but is ", out.rows(), " x ", out.cols());
    check_distinct_elements(call, view_of(out));
  }

 private:
  static RowsIn<const T> read_only(const RowsIn<T>& own) {
    return {own.data(), own.rows(), own.cols(), Eigen::OuterStride<>(own.outerStride())};
  }

  template <class... Options>
  static Workspace* workspace_among(Options&... options) {
    FindOption<Workspace> search;
    for_each_option(search, options...);
    return search.found;
  }
};

}  // namespace nadaraya::detail
