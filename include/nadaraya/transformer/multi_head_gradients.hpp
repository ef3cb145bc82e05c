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
  Matrix<T> key_source;           ///< these two only for cross attention
  Matrix<T> value_source;         ///< of what the values were projected from
  ProjectionGradients<T> query;   ///< the `input` of these four is empty
  ProjectionGradients<T> key;     ///< of the keys' projection
  ProjectionGradients<T> value;   ///< of the values' projection
  ProjectionGradients<T> output;  ///< of the output's projection
  Eigen::VectorX<T> query_norm;   ///< of that norm's weights
  Eigen::VectorX<T> key_norm;     ///< of that norm's weights
  Gradients<T> attention;         ///< with what `Wanted` asks for
};

/// From the gradient of `layer.cross(x, key_source, value_source, options...)`, which it runs
/// again. The options and the errors are those of `backward`, less the saved `Partial`.
template <class T, detail::Dense G, detail::Data X, detail::Data K, detail::Data V,
          class... Options>
requires(!detail::BooleanData<K>) MultiHeadGradients<T> backward(const MultiHeadAttention<T>& layer,
                                                                 const G& output_gradient,
                                                                 const X& x, const K& key_source,
                                                                 const V& value_source,
                                                                 Options&&... options) {
  const MultiHeadParts<T>& parts = layer.parts();
  const char* const call = "backward";
  using detail::Side;
  detail::LayerMemory<T> memory(call, options...);
  const detail::LayerRope rope(parts.rope, detail::tokens_of(call, x, key_source), memory.workspace,
                               options...);
  const auto& executor = memory.executor;
  const auto view = [&](auto& rows, Index count, const auto& source) {
    return heads(rows, count, detail::batch_size(source));
  };
  const auto prepared = [&](Matrix<T> rows, const RmsNorm& norm, Index count, const auto& source,
                            Side side) {
    norm.apply(rows);
    rope.turn(view(rows, count, source), side);
    return rows;
  };
  const auto query_rows = memory.input(x, parts.query.inputs(), detail::LayerUse::queries);
  const auto key_rows = memory.input(key_source, parts.key.inputs(), detail::LayerUse::keys);
  const auto value_rows =
      memory.input(value_source, parts.value.inputs(), detail::LayerUse::values);
  const Matrix<T> raw_queries = parts.query(query_rows, executor);
  const Matrix<T> raw_keys = parts.key(key_rows, executor);
  const Matrix<T> values = parts.value(value_rows, executor);
  const Matrix<T> queries = prepared(raw_queries, parts.query_norm, parts.heads, x, Side::queries);
  const Matrix<T> keys =
      prepared(raw_keys, parts.key_norm, layer.kv_heads(), key_source, Side::keys);
  const auto q = view(queries, parts.heads, x);
  const auto k = view(keys, layer.kv_heads(), key_source);
  const auto v = view(values, layer.kv_heads(), value_source);

  MultiHeadGradients<T> result;
  const Matrix<T> mixed =
      attention(q, k, v,
                detail::only_if<!detail::OneOf<detail::OptionType<Options>, Wanted, RopePositions>>(
                    options)...);
  // Keeps the gradients of a projection's parameters, and returns that of its input.
  const auto through = [&](const Projection<T>& part, ProjectionGradients<T>& kept,
                           const auto& gradient, const auto& rows) {
    kept = part.backward(gradient, rows, executor);
    return std::exchange(kept.input, {});
  };
  result.attention = backward(through(parts.output, result.output, output_gradient, mixed), q, k, v,
                              detail::for_attention(options)...);
  const auto unprepared = [&](Matrix<T> gradient, const Matrix<T>& raw, const RmsNorm& norm,
                              Eigen::VectorX<T>& of_norm, Index count, const auto& source,
                              Side side) {
    rope.turn(view(gradient, count, source), side, -1);
    of_norm = norm.backward(gradient, raw);
    return gradient;
  };
  const Matrix<T> of_queries = unprepared(result.attention.queries, raw_queries, parts.query_norm,
                                          result.query_norm, parts.heads, x, Side::queries);
  const Matrix<T> of_keys = unprepared(result.attention.keys, raw_keys, parts.key_norm,
                                       result.key_norm, layer.kv_heads(), key_source, Side::keys);
  result.input = through(parts.query, result.query, of_queries, query_rows);
  result.key_source = through(parts.key, result.key, of_keys, key_rows);
  result.value_source = through(parts.value, result.value, result.attention.values, value_rows);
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
