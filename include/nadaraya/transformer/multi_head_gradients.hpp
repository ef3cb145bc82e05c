// The backward pass of `MultiHeadAttention`.
#pragma once

#include "nadaraya/backward.hpp"
#include "nadaraya/transformer/multi_head_attention.hpp"

namespace nadaraya {

/// The gradients of a layer. Each has the shape of its part, and is empty if the layer has no such
/// part.
template <class T>
struct MultiHeadGradients {
  Matrix<T> input;                ///< of x
  Matrix<T> key_source;           ///< of the keys' source, only for cross attention
  Matrix<T> value_source;         ///< the same for the values
  ProjectionGradients<T> query;   ///< of the queries' projection; `input` is empty in all four
  ProjectionGradients<T> key;     ///< of the keys' projection
  ProjectionGradients<T> value;   ///< of the values' projection
  ProjectionGradients<T> output;  ///< of the output's projection
  Eigen::VectorX<T> query_norm;   ///< of the weights of the queries' norm
  Eigen::VectorX<T> key_norm;     ///< of the weights of the keys' norm
  Gradients<T> attention;         ///< of the attention itself, with what `Wanted` asks for
};

namespace detail {

/// A layer's pass from its inputs to the queries, keys and values, and back. It borrows its
/// arguments.
template <class T>
class LayerPass {
 public:
  Heads<const T> q, k, v;

  NADARAYA_ONCE LayerPass(const MultiHeadAttention<T>& layer, const LayerInput<T>& x,
                          const LayerInput<T>& key_source, const LayerInput<T>& value_source,
                          const LayerRope& rope, LayerMemory<T>& memory)
      : parts_(layer.parts()),
        rope_(rope),
        x_(x),
        key_source_(key_source),
        value_source_(value_source),
        raw_queries_(project_to_matrix(parts_.query, x, memory)),
        raw_keys_(project_to_matrix(parts_.key, key_source, memory)) {
    const auto prepared = [&](Matrix<T> rows, const RmsNorm& norm, Index count, Index batch,
                              Side side) {
      norm.apply(rows);
      rope.turn(heads(rows, count, batch), side);
      return heads(std::move(rows), count, batch);
    };
    q = prepared(raw_queries_, parts_.query_norm, parts_.heads, x.batch, Side::queries);
    k = prepared(raw_keys_, parts_.key_norm, layer.kv_heads(), key_source.batch, Side::keys);
    v = heads(project_to_matrix(parts_.value, value_source, memory), layer.kv_heads(),
              value_source.batch);
  }

  /// From `result.attention` to the gradients of the norms, the three projections and the inputs.
  NADARAYA_ONCE void go_back(MultiHeadGradients<T>& result, const AnyExecutor& executor) const {
    Matrix<T> of_queries = result.attention.queries;
    Matrix<T> of_keys = result.attention.keys;
    rope_.turn(heads(of_queries, q.shape().heads, x_.batch), Side::queries, -1);
    rope_.turn(heads(of_keys, k.shape().heads, key_source_.batch), Side::keys, -1);
    result.query_norm = parts_.query_norm.backward(of_queries, raw_queries_);
    result.key_norm = parts_.key_norm.backward(of_keys, raw_keys_);
    result.query = parts_.query.backward(of_queries, x_.rows, executor);
    result.key = parts_.key.backward(of_keys, key_source_.rows, executor);
    result.value = parts_.value.backward(result.attention.values, value_source_.rows, executor);
    result.input.swap(result.query.input);
    result.key_source.swap(result.key.input);
    result.value_source.swap(result.value.input);
  }

 private:
  const MultiHeadParts<T>& parts_;
  const LayerRope& rope_;
  LayerInput<T> x_, key_source_, value_source_;
  Matrix<T> raw_queries_, raw_keys_;  // before the norms
};

}  // namespace detail

/// From the gradient of `layer.cross(x, key_source, value_source, options...)`, which it runs
/// again. The options and the errors are those of `backward`, less the saved `Partial`.
template <class T, detail::Dense G, detail::Data X, detail::Data K, detail::Data V,
          class... Options>
requires(!detail::BooleanData<K>) MultiHeadGradients<T> backward(const MultiHeadAttention<T>& layer,
                                                                 const G& output_gradient,
                                                                 const X& x, const K& key_source,
                                                                 const V& value_source,
                                                                 Options&&... options) {
  using Use = detail::LayerUse;
  detail::LayerMemory<T> memory("backward", options...);
  const auto input = memory.input(x);
  const auto key_input = memory.input(key_source, Use::key_input);
  const auto value_input = memory.input(value_source, Use::value_input);
  const detail::LayerRope rope(layer.parts().rope, memory, input, key_input, options...);
  const detail::LayerPass<T> pass(layer, input, key_input, value_input, rope, memory);
  const Matrix<T> mixed =
      attention(pass.q, pass.k, pass.v,
                detail::only_if<!detail::OneOf<detail::OptionType<Options>, Wanted, RopePositions>>(
                    options)...);

  const Index width = layer.parts().output.outputs();
  detail::require(output_gradient.rows() == mixed.rows() && output_gradient.cols() == width,
                  "backward", "the gradient must be ", mixed.rows(), " x ", width,
                  ", as the layer's output is, but is ", output_gradient.rows(), " x ",
                  output_gradient.cols());
  MultiHeadGradients<T> result;
  result.output = layer.parts().output.backward(output_gradient, mixed, memory.executor);
  result.attention = backward(std::exchange(result.output.input, {}), pass.q, pass.k, pass.v,
                              detail::for_attention(options)...);
  pass.go_back(result, memory.executor);
  return result;
}

/// The same for self attention, `layer(x, options...)`.
template <class T, detail::Dense G, detail::Data X, class... Options>
requires(!(detail::Data<Options> && !detail::BooleanData<Options>)&&...)
    MultiHeadGradients<T> backward(const MultiHeadAttention<T>& layer, const G& output_gradient,
                                   const X& x, Options&&... options) {
  MultiHeadGradients<T> result = backward(layer, output_gradient, x, x, x, options...);
  result.input += std::exchange(result.key_source, {}) + std::exchange(result.value_source, {});
  return result;
}

}  // namespace nadaraya
