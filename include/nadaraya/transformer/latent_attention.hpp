// DeepSeek's multi-head latent attention: all heads' keys and values are linear in one small latent
// vector, so only that is cached.
#pragma once

#include "nadaraya/transformer/detail/layer_input.hpp"

namespace nadaraya {

/// The weights of a `LatentAttention`. The comments give the names in DeepSeek's checkpoints.
template <class T = float>
struct LatentParts {
  Index heads = 0;
  Projection<T> query_down = {};  ///< q_a_proj; may be absent
  RmsNorm query_norm = {};        ///< q_a_layernorm
  Projection<T> query = {};       ///< q_b_proj, or q_proj; the last columns of each head rotate
  Projection<T> latent = {};  ///< kv_a_proj_with_mqa: the latent, then the key columns that rotate
  RmsNorm latent_norm = {};   ///< kv_a_layernorm
  Projection<T> key_value = {};  ///< kv_b_proj, with no bias: for each head its key, then its value
  Projection<T> output = {};     ///< o_proj
  std::optional<Rope> rope = {};  ///< its head_dim is the number of columns that rotate
};

/// A token's keys and values are key_value(latent_norm(c)), where latent(x) gives c and the key
/// columns that rotate, which all heads share. Inputs, options and errors are as for
/// `MultiHeadAttention`.
template <std::floating_point T = float>
class LatentAttention {
 public:
  /// Throws unless the parts fit together.
  explicit LatentAttention(LatentParts<T> parts) : parts_(std::move(parts)) {
    const Index count = parts_.heads;
    detail::require(
        count > 0 && parts_.query.outputs() % count == 0 && parts_.key_value.outputs() % count == 0,
        call, "the ", count,
        " heads must divide the outputs of query and key_value, but there are ",
        parts_.query.outputs(), " and ", parts_.key_value.outputs());
    detail::require(rank() > 0 && parts_.latent.outputs() == rank() + rotary(), call,
                    "latent needs ", rank(), " + ", rotary(),
                    " outputs (the inputs of key_value, and the Rope's head_dim), but has ",
                    parts_.latent.outputs());
    detail::require(plain() >= 0 && value_dim() > 0, call, "a head has ", plain(),
                    " key columns that do not rotate, and ", value_dim(), " value columns");
    detail::require(parts_.output.inputs() == count * value_dim(), call,
                    "the output projection needs ", count * value_dim(), " inputs, but has ",
                    parts_.output.inputs());
    detail::require(!has_query_down() || parts_.query_down.outputs() == parts_.query.inputs(), call,
                    "query needs the ", parts_.query_down.outputs(),
                    " outputs of query_down, but takes ", parts_.query.inputs());
    detail::require(!parts_.key_value.has_bias(), call, "key_value must have no bias");
    check_norm(parts_.query_norm, parts_.query.inputs());
    check_norm(parts_.latent_norm, rank());
  }

  [[nodiscard]] const LatentParts<T>& parts() const { return parts_; }

  /// One head, which holds a token's latent and its rotated columns once.
  template <class Storage = T>
  [[nodiscard]] KvCache<Storage> make_cache() const {
    return KvCache<Storage>(
        {.heads = 1, .key_dim = rank() + rotary(), .value_dim = rank(), .values_in_keys = true});
  }

  /// Self attention with positions from 0, on keys and values that are made from the latents.
  template <detail::Data X, class... Options>
  requires(!detail::is_cache<std::remove_cvref_t<Options>> && ...) Matrix<T>
  operator()(const X& x, Options&&... options) const {
    const detail::LayerRope rope(parts_.rope, detail::tokens_of(call, x, x), options...);
    const auto executor = detail::executor_among(options...);
    const Index count = parts_.heads;
    const Index batch = detail::batch_size(x);
    const Matrix<T> latent = latents(x, rope, executor);
    const Matrix<T> expanded = project(parts_.key_value, latent.leftCols(rank()), executor);
    Matrix<T> keys(latent.rows(), count * head_dim());
    for (Index head = 0; head < count; ++head) {
      detail::columns_of(keys, head * head_dim(), plain()) =
          detail::columns_of(expanded, head * (plain() + value_dim()), plain());
      detail::columns_of(keys, head * head_dim() + plain(), rotary()) =
          detail::columns_of(latent, rank(), rotary());
    }
    return project(
        parts_.output,
        attention(heads(queries(x, rope, executor), count, batch), heads(keys, count, batch),
                  columns_from(heads(expanded, count, batch), plain()), options...),
        executor);
  }

  /// Appends the latents of x, and attends to the cache with key_value absorbed: its key rows go
  /// into the queries, and its value rows are applied to the result. That holds for any kernel of
  /// the dot product.
  template <detail::Data X, class S, class... Options>
  Matrix<T> operator()(const X& x, KvCache<S>& cache, Options&&... options) const {
    const CacheOptions& has = cache.options();
    detail::require(has.values_in_keys && has.heads == 1 && has.key_dim == rank() + rotary() &&
                        has.value_dim == rank(),
                    call, "the cache must come from make_cache of a layer of these widths");
    const auto executor = detail::executor_among(options...);
    const detail::LayerRope rope(parts_.rope, call, detail::token_count(x), cache, options...);
    return detail::all_or_nothing(cache, rope, [&] {
      cache.append(heads(latents(x, rope, executor), 1, detail::batch_size(x)));
      const Matrix<T> q = queries(x, rope, executor) *
                          static_cast<T>(rescaling(detail::default_kernel(options...), options...));
      Matrix<T> absorbed(q.rows(), parts_.heads * has.key_dim);
      Matrix<T> out(q.rows(), parts_.heads * value_dim());
      const auto rows_of_head = [&](Index head, Index first, Index count) {
        return Span{head * (plain() + value_dim()) + first,
                    head * (plain() + value_dim()) + first + count};
      };
      for (Index head = 0; head < parts_.heads; ++head) {
        const auto query = detail::columns_of(q, head * head_dim(), head_dim());
        detail::columns_of(absorbed, head * has.key_dim, rank()) =
            project(slice(parts_.key_value, rows_of_head(head, 0, plain()), true),
                    query.leftCols(plain()), executor);
        detail::columns_of(absorbed, head * has.key_dim + rank(), rotary()) =
            detail::columns_of(query, plain(), rotary());
      }
      const Matrix<T> mixed = attention(absorbed, cache, options...);
      for (Index head = 0; head < parts_.heads; ++head) {
        detail::columns_of(out, head * value_dim(), value_dim()) =
            project(slice(parts_.key_value, rows_of_head(head, plain(), value_dim()), false),
                    detail::columns_of(mixed, head * rank(), rank()), executor);
      }
      return project(parts_.output, out, executor);
    });
  }

 private:
  static constexpr const char* call = "LatentAttention";

  [[nodiscard]] bool has_query_down() const { return parts_.query_down.outputs() > 0; }
  [[nodiscard]] Index rank() const { return parts_.key_value.inputs(); }
  [[nodiscard]] Index rotary() const { return parts_.rope ? parts_.rope->options().head_dim : 0; }
  [[nodiscard]] Index head_dim() const { return parts_.query.outputs() / parts_.heads; }
  [[nodiscard]] Index plain() const { return head_dim() - rotary(); }
  [[nodiscard]] Index value_dim() const {
    return parts_.key_value.outputs() / parts_.heads - plain();
  }

  /// Each head without its first columns.
  template <class S>
  static Heads<S> columns_from(const Heads<S>& view, Index first) {
    const Axes& size = view.shape();
    return {view.empty() ? view.data() : view.data() + first,
            {size.batch, size.heads, size.tokens, size.dim - first},
            view.strides()};
  }

  template <class X>
  Matrix<T> queries(const X& x, const detail::LayerRope& rope,
                    const detail::AnyExecutor& executor) const {
    Matrix<T> q = has_query_down() ? project(parts_.query_down,
                                             detail::rows_for(call, parts_.query_down, x), executor)
                                   : Matrix<T>(detail::rows_for(call, parts_.query, x));
    parts_.query_norm.apply(q);
    q = project(parts_.query, q, executor);
    rope.turn(columns_from(heads(q, parts_.heads, detail::batch_size(x)), plain()),
              detail::Side::queries);
    return q;
  }

  template <class X>
  Matrix<T> latents(const X& x, const detail::LayerRope& rope,
                    const detail::AnyExecutor& executor) const {
    Matrix<T> latent = project(parts_.latent, detail::rows_for(call, parts_.latent, x), executor);
    parts_.latent_norm.apply(latent.leftCols(rank()));
    rope.turn(columns_from(heads(latent, 1, detail::batch_size(x)), rank()), detail::Side::keys);
    return latent;
  }

  /// A kernel's scale may follow the width, which absorbing changes.
  template <class... Options>
  double rescaling(const Options&... options) const {
    double factor = 1;
    detail::for_each_option(
        [&]<class X>(const X& kernel) {
          if constexpr (detail::NamesGeometry<X>) {
            static_assert(detail::HasGeometry<X, Dot>,
                          "nadaraya: a latent cache needs a kernel of the dot product");
            const double used = detail::dot_scale(kernel, rank() + rotary());
            if (used != 0) factor = detail::dot_scale(kernel, head_dim()) / used;
          }
        },
        options...);
    return factor;
  }

  LatentParts<T> parts_;
};

}  // namespace nadaraya
