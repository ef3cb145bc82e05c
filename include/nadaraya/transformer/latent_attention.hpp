// DeepSeek's multi-head latent attention: all heads' keys and values are linear in one small latent
// vector, so only that is cached.
#pragma once

#include "nadaraya/transformer/detail/layer_input.hpp"

namespace nadaraya {

/// The weights of a `LatentAttention`. The comments give the names in DeepSeek's checkpoints.
template <class T = float>
struct LatentParts {
  Index heads = 0;                ///< the query heads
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

  /// What it was made with.
  [[nodiscard]] const LatentParts<T>& parts() const { return parts_; }

  /// One head, which holds a token's latent and its rotated columns once.
  template <class Storage = T>
  [[nodiscard]] KvCache<Storage> make_cache() const {
    return KvCache<Storage>(
        {.heads = 1, .key_dim = rank() + rotary(), .value_dim = rank(), .values_in_keys = true});
  }

  /// Self attention with positions from 0. With a cache before the options, it appends the latents
  /// of x to that, and attends to all of it.
  template <detail::Data X, class... Rest>
  Matrix<T> operator()(const X& x, Rest&&... cache_and_options) const {
    return detail::new_rows<T>(x, parts_.output.outputs(),
                               [&](auto& out) { forward_into(out, x, cache_and_options...); });
  }

  /// It makes the keys and values from the latents.
  template <detail::Dense Out, detail::Data X, class... Options>
  requires(!detail::is_cache<std::remove_cvref_t<Options>> &&
           ...) void forward_into(Out&& out, const X& x, Options&&... options) const {
    Memory memory(call, options...);
    const detail::LayerRope rope(parts_.rope, detail::tokens_of(call, x, x), memory.workspace,
                                 options...);
    memory.check_output(out, detail::row_count(x), parts_.output.outputs());
    const Index count = parts_.heads;
    const Index batch = detail::batch_size(x);
    const auto q = queries(x, rope, memory);
    const auto latent = latents(x, rope, memory);
    const auto expanded = project(parts_.key_value, latent.leftCols(rank()), Use::values, memory);
    auto keys = memory.rows(Use::other, latent.rows(), count * head_dim());
    for (Index head = 0; head < count; ++head) {
      keys.middleCols(head * head_dim(), plain()) =
          expanded.middleCols(head * (plain() + value_dim()), plain());
      keys.middleCols(head * head_dim() + plain(), rotary()) = latent.rightCols(rotary());
    }
    auto mixed = memory.rows(Use::mixed, out.rows(), parts_.output.inputs());
    attention_into(mixed, heads(q, count, batch), heads(keys, count, batch),
                   columns_from(heads(expanded, count, batch), plain()),
                   detail::for_attention(options)...);
    project_into(parts_.output, out, mixed, memory);
  }

  /// It attends to the cache with key_value absorbed: its key rows go into the queries, and its
  /// value rows are applied to the result. That holds for any kernel of the dot product.
  template <detail::Dense Out, detail::Data X, class... S, class... Options>
  void forward_into(Out&& out, const X& x, KvCache<S...>& cache, Options&&... options) const {
    const CacheOptions& has = cache.options();
    detail::require(has.values_in_keys && has.heads == 1 && has.key_dim == rank() + rotary() &&
                        has.value_dim == rank(),
                    call, "the cache must come from make_cache of a layer of these widths");
    Memory memory(call, options...);
    const detail::LayerRope rope(parts_.rope, call, detail::token_count(x), cache, memory.workspace,
                                 options...);
    memory.check_output(out, detail::row_count(x), parts_.output.outputs());
    detail::all_or_nothing(cache, rope, [&] {
      auto q = queries(x, rope, memory);
      q *= static_cast<T>(rescaling(detail::default_kernel(options...), options...));
      rope.append_to(cache, heads(latents(x, rope, memory), 1, detail::batch_size(x)));
      const auto rows_of_head = [&](Index head, Index first, Index count) {
        return Span{head * (plain() + value_dim()) + first,
                    head * (plain() + value_dim()) + first + count};
      };
      auto absorbed = memory.rows(Use::keys, q.rows(), parts_.heads * has.key_dim);
      for (Index head = 0; head < parts_.heads; ++head) {
        const auto query = q.middleCols(head * head_dim(), head_dim());
        project_into(slice(parts_.key_value, rows_of_head(head, 0, plain()), true),
                     absorbed.middleCols(head * has.key_dim, rank()), query.leftCols(plain()),
                     memory);
        absorbed.middleCols(head * has.key_dim + rank(), rotary()) = query.rightCols(rotary());
      }
      auto sums = memory.rows(Use::values, q.rows(), parts_.heads * rank());
      attention_into(sums, absorbed, cache, detail::for_attention(options)...);
      auto mixed = memory.rows(Use::mixed, q.rows(), parts_.output.inputs());
      for (Index head = 0; head < parts_.heads; ++head) {
        project_into(slice(parts_.key_value, rows_of_head(head, plain(), value_dim()), false),
                     mixed.middleCols(head * value_dim(), value_dim()),
                     sums.middleCols(head * rank(), rank()), memory);
      }
      project_into(parts_.output, out, mixed, memory);
    });
  }

 private:
  static constexpr const char* call = "LatentAttention";

  using Memory = detail::LayerMemory<T>;
  using Use = detail::LayerUse;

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
  detail::RowsIn<T> queries(const X& x, const detail::LayerRope& rope, Memory& memory) const {
    const auto input =
        memory.input(x, (has_query_down() ? parts_.query_down : parts_.query).inputs());
    auto normed = memory.rows(Use::mixed, input.rows(), parts_.query.inputs());
    if (has_query_down()) {
      project_into(parts_.query_down, normed, input, memory);
    } else {
      normed = input;
    }
    parts_.query_norm.apply(normed);
    auto q = project(parts_.query, normed, Use::queries, memory);
    rope.turn(columns_from(heads(q, parts_.heads, detail::batch_size(x)), plain()),
              detail::Side::queries);
    return q;
  }

  template <class X>
  detail::RowsIn<T> latents(const X& x, const detail::LayerRope& rope, Memory& memory) const {
    auto latent =
        project(parts_.latent, memory.input(x, parts_.latent.inputs()), Use::keys, memory);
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
