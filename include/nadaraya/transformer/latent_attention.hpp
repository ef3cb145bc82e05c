// DeepSeek's multi-head latent attention: all heads' keys and values are linear in one small latent
// vector, so only that is cached.
#pragma once

#include "nadaraya/transformer/detail/layer_rope.hpp"
#include "nadaraya/transformer/projection.hpp"
#include "nadaraya/transformer/rms_norm.hpp"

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

  /// The parts that it was made with.
  [[nodiscard]] const LatentParts<T>& parts() const { return parts_; }

  /// An empty cache with one head, which holds each token's latent and rotated key columns.
  template <class Storage = T>
  [[nodiscard]] KvCache<Storage> make_cache() const {
    return KvCache<Storage>(
        {.heads = 1, .key_dim = rank() + rotary(), .value_dim = rank(), .values_in_keys = true});
  }

  /// Self attention with positions from 0. With a cache before the options, it appends the latents
  /// of x to that, and attends to all of it.
  template <detail::Data X, class... Rest>
  Matrix<T> operator()(const X& x, Rest&&... cache_and_options) const {
    Matrix<T> out(detail::row_count(x), parts_.output.outputs());
    forward_into(out, x, cache_and_options...);
    return out;
  }

  /// The same, into a matrix that exists. With no cache, it expands the latents to keys and values.
  template <detail::Dense Out, detail::Data X, class... Options>
  requires(!detail::is_cache<std::remove_cvref_t<Options>> &&
           ...) void forward_into(Out&& out, const X& x, Options&&... options) const {
    Memory memory(call, options...);
    const Input input = memory.input(x);
    const detail::LayerRope rope(parts_.rope, memory, input, input, options...);
    const Heads<T> result = memory.output(out, input.rows.rows(), parts_.output.outputs());
    const auto q = queries(input, rope, memory);
    const auto source = keys_and_values(input, rope, memory);
    auto mixed = memory.rows(Use::mixed, q.rows(), parts_.output.inputs());
    attention_into(mixed, heads(q, parts_.heads, input.batch), source,
                   detail::for_attention(options)...);
    project_into(parts_.output, result, mixed, memory);
  }

  /// With a cache, it attends to the latents themselves. The key rows of key_value multiply the
  /// queries, and its value rows multiply the result. That is exact for any kernel of the dot
  /// product.
  template <detail::Dense Out, detail::Data X, class... S, class... Options>
  void forward_into(Out&& out, const X& x, KvCache<S...>& cache, Options&&... options) const {
    const CacheOptions& has = cache.options();
    detail::require(has.values_in_keys && has.heads == 1 && has.key_dim == rank() + rotary() &&
                        has.value_dim == rank(),
                    call, "the cache must come from make_cache of a layer of these widths");
    Memory memory(call, options...);
    const Input input = memory.input(x);
    const detail::LayerRope rope(parts_.rope, memory, input, cache, options...);
    const Heads<T> result = memory.output(out, input.rows.rows(), parts_.output.outputs());
    Rescaling rescaling{head_dim(), has.key_dim};
    const auto kernel = detail::default_kernel(options...);
    detail::for_each_option(rescaling, kernel, options...);
    rope.all_or_nothing(cache, [&] {
      const Scratch q = queries(input, rope, memory);
      rope.append_to(cache, heads(latents(input, rope, memory), 1, input.batch));
      const Scratch absorbed = absorb_keys(q, rescaling.factor, memory);
      Scratch sums = memory.rows(Use::values, q.rows(), parts_.heads * rank());
      attention_into(sums, absorbed, cache, detail::for_attention(options)...);
      project_into(parts_.output, result, expand_values(sums, memory), memory);
    });
  }

 private:
  static constexpr const char* call = "LatentAttention";

  using Input = detail::LayerInput<T>;
  using Scratch = detail::RowsIn<T>;
  using Memory = detail::LayerMemory<T>;
  using Use = detail::LayerUse;

  [[nodiscard]] bool has_query_down() const { return parts_.query_down.outputs() > 0; }
  [[nodiscard]] Index rank() const { return parts_.key_value.inputs(); }
  [[nodiscard]] Index rotary() const { return parts_.rope ? parts_.rope->options().head_dim : 0; }
  [[nodiscard]] Index head_dim() const { return parts_.query.outputs() / parts_.heads; }
  /// The columns of a query or a key that do not rotate.
  [[nodiscard]] Index plain() const { return head_dim() - rotary(); }
  [[nodiscard]] Index value_dim() const {
    return parts_.key_value.outputs() / parts_.heads - plain();
  }
  /// The first of a head's rows of key_value: `plain()` for its key, and then those for its value.
  [[nodiscard]] Index key_row(Index head) const { return head * (plain() + value_dim()); }

  /// Each head without its first columns.
  template <class S>
  static Heads<S> columns_from(const Heads<S>& view, Index first) {
    const Axes& size = view.shape();
    return {view.empty() ? view.data() : view.data() + first,
            {size.batch, size.heads, size.tokens, size.dim - first},
            view.strides()};
  }

  NADARAYA_ONCE Scratch queries(const Input& x, const detail::LayerRope& rope,
                                Memory& memory) const {
    Scratch normed = memory.rows(Use::mixed, x.rows.rows(), parts_.query.inputs());
    if (has_query_down()) {
      project_into(parts_.query_down, detail::view_of(normed), x.rows, memory);
    } else {
      detail::require_columns(call, "the input", x.rows, normed.cols());
      detail::copy_to_view(x.rows, detail::view_of(normed));
    }
    parts_.query_norm.apply(normed);
    Scratch q = project(parts_.query, normed, Use::queries, memory);
    rope.turn(columns_from(heads(q, parts_.heads, x.batch), plain()), detail::Side::queries);
    return q;
  }

  /// Each row has the normed latent, and then the rotated key columns.
  NADARAYA_ONCE Scratch latents(const Input& x, const detail::LayerRope& rope,
                                Memory& memory) const {
    Scratch latent = project(parts_.latent, x.rows, Use::keys, memory);
    parts_.latent_norm.apply(detail::some_columns(latent, 0, rank()));
    rope.turn(columns_from(heads(latent, 1, x.batch), rank()), detail::Side::keys);
    return latent;
  }

  /// A view of some columns, to write to.
  static Heads<T> columns(const Scratch& rows, Index first, Index count) {
    return detail::view_of(detail::some_columns(rows, first, count));
  }

  NADARAYA_ONCE detail::ViewKeys<T, T> keys_and_values(const Input& x,
                                                       const detail::LayerRope& rope,
                                                       Memory& memory) const {
    using detail::copy_to_view, detail::some_columns;
    const Scratch latent = latents(x, rope, memory);
    const Scratch expanded =
        project(parts_.key_value, some_columns(latent, 0, rank()), Use::values, memory);
    const Scratch keys = memory.rows(Use::other, latent.rows(), parts_.heads * head_dim());
    for (Index head = 0; head < parts_.heads; ++head) {
      copy_to_view(some_columns(expanded, key_row(head), plain()),
                   columns(keys, head * head_dim(), plain()));
      copy_to_view(some_columns(latent, rank(), rotary()),
                   columns(keys, head * head_dim() + plain(), rotary()));
    }
    return {heads(keys, parts_.heads, x.batch),
            columns_from(heads(expanded, parts_.heads, x.batch), plain())};
  }

  /// Scales the queries, and multiplies each head's unrotated columns by its key rows of key_value.
  NADARAYA_ONCE Scratch absorb_keys(Scratch q, double factor, Memory& memory) const {
    detail::set_scaled(q.data(), static_cast<T>(factor), q.data(), q.size());
    const Index width = rank() + rotary();
    Scratch absorbed = memory.rows(Use::keys, q.rows(), parts_.heads * width);
    for (Index head = 0; head < parts_.heads; ++head) {
      project_into(slice(parts_.key_value, {key_row(head), key_row(head) + plain()}, true),
                   columns(absorbed, head * width, rank()),
                   detail::some_columns(q, head * head_dim(), plain()), memory);
      detail::copy_to_view(detail::some_columns(q, head * head_dim() + plain(), rotary()),
                           columns(absorbed, head * width + rank(), rotary()));
    }
    return absorbed;
  }

  /// Multiplies each head's mean of the latents by its value rows of key_value.
  NADARAYA_ONCE Scratch expand_values(const Scratch& sums, Memory& memory) const {
    Scratch mixed = memory.rows(Use::mixed, sums.rows(), parts_.output.inputs());
    for (Index head = 0; head < parts_.heads; ++head) {
      project_into(slice(parts_.key_value, {key_row(head) + plain(), key_row(head + 1)}, false),
                   columns(mixed, head * value_dim(), value_dim()),
                   detail::some_columns(sums, head * rank(), rank()), memory);
    }
    return mixed;
  }

  /// A kernel's scale may depend on the width, which absorbing changes. This visitor of the options
  /// finds the factor on the queries that makes up for it.
  struct Rescaling {
    Index true_width;
    Index absorbed_width;
    double factor = 1;

    template <class X>
    void operator()([[maybe_unused]] const X& kernel) {
      if constexpr (detail::NamesGeometry<X>) {
        static_assert(detail::HasGeometry<X, Dot>,
                      "nadaraya: a latent cache needs a kernel of the dot product");
        const double used = detail::dot_scale(kernel, absorbed_width);
        if (used != 0) factor = detail::dot_scale(kernel, true_width) / used;
      }
    }
  };

  LatentParts<T> parts_;
};

}  // namespace nadaraya
