// What the attention layers share: their input, and the care for a cache.
#pragma once

#include "nadaraya/transformer/detail/layer_rope.hpp"
#include "nadaraya/transformer/projection.hpp"
#include "nadaraya/transformer/rms_norm.hpp"

namespace nadaraya::detail {

/// A layer's input is a matrix of tokens x width, or a batch as a view with one head.
template <Data X>
Index batch_size(const X& x) {
  if constexpr (Dense<X>) {
    return 1;
  } else {
    const Axes& size = x.shape();
    require(size.heads == 1 && size.batch > 0, "layer",
            "a batch is a view with one head, as from heads(x, 1, batch), but this one is [",
            size.batch, ", ", size.heads, ", ", size.tokens, ", ", size.dim, "]");
    return size.batch;
  }
}

/// (batch * tokens) x width, for a projection that takes it.
template <class T, Data X>
decltype(auto) rows_for(const char* call, const Projection<T>& projection, const X& x) {
  if constexpr (Dense<X>) {
    return checked_input<T>(call, "the input", x, projection.inputs());
  } else {
    const Index tokens = x.shape().tokens;
    const auto rows = Matrix<ScalarOf<X>>::NullaryExpr(
        batch_size(x) * tokens, x.shape().dim,
        [&](Index row, Index column) { return x(row / tokens, 0, row % tokens, column); });
    return Matrix<T>(checked_input<T>(call, "the input", rows, projection.inputs()));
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

/// The batch and the tokens of a call with no cache.
template <Data X, Data K>
Shape tokens_of(const char* call, const X& x, const K& key_source) {
  return {call, batch_size(x), 1, 1, token_count(x), token_count(key_source)};
}

/// `middleCols` that also takes a matrix with no rows, where Eigen 3.4 would offset a null pointer.
template <class M>
auto columns_of(M& matrix, Index first, Index count) {
  return matrix.middleCols(matrix.rows() > 0 ? first : 0, count);
}

/// Returns what `step` does, and takes back what it appended if it throws.
template <class S, class Step>
auto all_or_nothing(KvCache<S>& cache, const LayerRope& rope, const Step& step) {
  Rollback rollback([&cache, length = cache.next_position()] { cache.truncate(length); });
  auto result = step();
  rollback.commit();
  rope.record_in(cache);
  return result;
}

}  // namespace nadaraya::detail
