// The attention layer of a transformer: project, norm, rotate, attend, and project again.
#pragma once

#include "nadaraya/modifiers/formulas.hpp"
#include "nadaraya/transformer/detail/layer_input.hpp"

namespace nadaraya {

/// The weights of a `MultiHeadAttention`. The widths of the heads, and the number of key heads,
/// follow from the weights.
template <class T = float>
struct MultiHeadParts {
  Index heads = 0;
  Projection<T> query = {};
  Projection<T> key = {};
  Projection<T> value = {};
  Projection<T> output = {};
  RmsNorm query_norm = {};
  RmsNorm key_norm = {};
  std::optional<Rope> rope = {};
};

/// For `merged`: the tokens in use in each batch item of the encoder's output.
struct EncoderLengths : NumberList<Index> {
  using NumberList::NumberList;
};

/// output(attention(rope(norm(query(x))), rope(norm(key(x))), value(x)))
///
/// An input is a matrix of tokens x width, or a batch as `heads(x, 1, batch)`. The result has a row
/// for each of its rows. Each call takes the options of `attention`, a kernel among them, and
/// throws as that does; a cache then stays as it was. With a Rope, a `QueryOffset` must say what
/// the Rope does, and a call throws if it would mix frequencies with those of the keys in a cache.
template <std::floating_point T = float>
class MultiHeadAttention {
 public:
  /// Throws unless the parts fit together.
  explicit MultiHeadAttention(MultiHeadParts<T> parts) : parts_(std::move(parts)) {
    const auto divides = [](Index part, Index whole) {
      return part > 0 && whole > 0 && whole % part == 0;
    };
    detail::require(divides(parts_.heads, parts_.query.outputs()), call,
                    "the heads must divide the query's outputs, but there are ", parts_.heads,
                    " and ", parts_.query.outputs());
    detail::require(divides(head_dim(), parts_.key.outputs()) && divides(kv_heads(), parts_.heads),
                    call, "the key's ", parts_.key.outputs(), " outputs must be heads of width ",
                    head_dim(), ", whose number divides ", parts_.heads);
    detail::require(divides(kv_heads(), parts_.value.outputs()), call, "the ", kv_heads(),
                    " key heads must divide the value's outputs, but there are ",
                    parts_.value.outputs());
    detail::require(parts_.output.inputs() == parts_.heads * value_dim(), call,
                    "the output projection needs ", parts_.heads * value_dim(), " inputs, but has ",
                    parts_.output.inputs());
    detail::require(!parts_.rope || parts_.rope->options().head_dim == head_dim(), call,
                    "the Rope must be for heads of width ", head_dim());
    check_norm(parts_.query_norm, parts_.query.outputs());
    check_norm(parts_.key_norm, parts_.key.outputs());
  }

  [[nodiscard]] const MultiHeadParts<T>& parts() const { return parts_; }
  [[nodiscard]] Index head_dim() const { return parts_.query.outputs() / parts_.heads; }
  [[nodiscard]] Index kv_heads() const { return parts_.key.outputs() / head_dim(); }
  [[nodiscard]] Index value_dim() const { return parts_.value.outputs() / kv_heads(); }

  /// An empty cache with the heads and widths of this layer.
  template <class Storage = T>
  [[nodiscard]] KvCache<Storage> make_cache() const {
    return KvCache<Storage>({.heads = kv_heads(), .key_dim = head_dim(), .value_dim = value_dim()});
  }

  /// Self attention, with positions from 0.
  template <detail::Data X, class... Options>
  requires(!detail::is_cache<std::remove_cvref_t<Options>> && ...) Matrix<T>
  operator()(const X& x, Options&&... options) const { return cross(x, x, x, options...); }

  /// Self attention that appends the keys and values of x to the cache, and attends to all of it.
  template <detail::Data X, class S, class... Options>
  Matrix<T> operator()(const X& x, KvCache<S>& cache, Options&&... options) const {
    const detail::LayerRope rope(parts_.rope, call, detail::token_count(x), cache, options...);
    const auto executor = detail::executor_among(options...);
    return detail::all_or_nothing(cache, rope, [&] {
      const auto q = advance(x, cache, rope, executor);
      return project(parts_.output, attention(q, cache, options...), executor);
    });
  }

  /// Cross attention. A Rope counts both sequences from 0.
  template <detail::Data X, detail::Data K, detail::Data V, class... Options>
  requires(!detail::BooleanData<V>) Matrix<T> cross(const X& x, const K& key_source,
                                                    const V& value_source, Options&&... options)
  const {
    const detail::LayerRope rope(parts_.rope, detail::tokens_of(call, x, key_source), options...);
    const auto executor = detail::executor_among(options...);
    return project(parts_.output,
                   attention(queries(x, &rope, executor), keys(key_source, &rope, executor),
                             values(value_source, executor), options...),
                   executor);
  }

  /// The same, with one source for the keys and the values.
  template <detail::Data X, detail::Data Encoded, class... Options>
  Matrix<T> cross(const X& x, const Encoded& encoded, Options&&... options) const
      requires(!(detail::Data<Options> && !detail::BooleanData<Options>)&&...) {
    return cross(x, encoded, encoded, options...);
  }

  /// The keys and values of an encoder's output, projected once for `cross` and `merged`. They are
  /// not rotated.
  template <class Storage = T, detail::Data Encoded, detail::ExecutorOption... E>
  KvCache<Storage> make_cross_cache(const Encoded& encoded, E&&... executor_option) const {
    const auto executor = detail::executor_among(executor_option...);
    auto cache = make_cache<Storage>();
    cache.append(keys(encoded, nullptr, executor), values(encoded, executor));
    return cache;
  }

  /// The same on a cache from `make_cross_cache`. Throws if the layer has a Rope, since nothing
  /// tells where the queries are.
  template <detail::Data X, class S, class... Options>
  Matrix<T> cross(const X& x, const KvCache<S>& encoded, Options&&... options) const {
    detail::require(!parts_.rope, "MultiHeadAttention::cross",
                    "a cross cache is not rotated, but the layer has a Rope");
    check_cache(encoded);
    const auto executor = detail::executor_among(options...);
    return project(parts_.output, attention(queries(x, nullptr, executor), encoded, options...),
                   executor);
  }

  /// Merged attention: one softmax over the keys of x and those of an encoder's output, which are
  /// not rotated. The kernel, `Softcap` and the options for running serve both; `EncoderLengths`
  /// serves the encoder's; all others serve the keys of x. `encoded` may come from
  /// `make_cross_cache`.
  template <detail::Data X, class Encoded, class... Options>
  requires(!detail::is_cache<std::remove_cvref_t<Options>> &&
           ...) Matrix<T> merged(const X& x, const Encoded& encoded, Options&&... options)
  const {
    const detail::LayerRope rope(parts_.rope, detail::tokens_of(call, x, x), options...);
    const auto executor = detail::executor_among(options...);
    const auto q = queries(x, &rope, executor);
    return merge_with(
        q, encoded,
        [&](auto&... own) {
          return partial(q, keys(x, &rope, executor), values(x, executor), own...);
        },
        options...);
  }

  /// The same, with the decoder's own keys in a cache.
  template <detail::Data X, class Encoded, class S, class... Options>
  Matrix<T> merged(const X& x, const Encoded& encoded, KvCache<S>& cache,
                   Options&&... options) const {
    const detail::LayerRope rope(parts_.rope, call, detail::token_count(x), cache, options...);
    detail::require(!rope.is_cut_cache(), call,
                    "merged needs each query's own position, so with a Rope its cache cannot hold "
                    "Segments");
    return detail::all_or_nothing(cache, rope, [&] {
      const auto q = advance(x, cache, rope, detail::executor_among(options...));
      return merge_with(
          q, encoded, [&](auto&... own) { return partial(q, cache, own...); }, options...);
    });
  }

  /// The weights of self attention, as `nadaraya::weights` lays them out.
  template <detail::Data X, class... Options>
  Matrix<T> weights(const X& x, Options&&... options) const {
    const detail::LayerRope rope(parts_.rope, detail::tokens_of(call, x, x), options...);
    const auto executor = detail::executor_among(options...);
    return nadaraya::weights(queries(x, &rope, executor), keys(x, &rope, executor),
                             detail::default_kernel(options...), options...);
  }

 private:
  static constexpr const char* call = "MultiHeadAttention";

  using View = Heads<const T>;

  template <class X>
  View prepare(const X& x, const Projection<T>& projection, const RmsNorm& norm, Index count,
               const detail::LayerRope* rope, const detail::AnyExecutor& executor) const {
    Matrix<T> y = project(projection, detail::rows_for(call, projection, x), executor);
    norm.apply(y);
    const auto side = &projection == &parts_.query ? detail::Side::queries : detail::Side::keys;
    if (rope != nullptr) rope->turn(heads(y, count, detail::batch_size(x)), side);
    return heads(std::move(y), count, detail::batch_size(x));
  }

  template <class X>
  View queries(const X& x, const detail::LayerRope* rope,
               const detail::AnyExecutor& executor) const {
    return prepare(x, parts_.query, parts_.query_norm, parts_.heads, rope, executor);
  }
  template <class X>
  View keys(const X& x, const detail::LayerRope* rope, const detail::AnyExecutor& executor) const {
    return prepare(x, parts_.key, parts_.key_norm, kv_heads(), rope, executor);
  }
  template <class X>
  View values(const X& x, const detail::AnyExecutor& executor) const {
    return prepare(x, parts_.value, {}, kv_heads(), nullptr, executor);
  }

  template <class S>
  void check_cache(const KvCache<S>& cache) const {
    const CacheOptions& has = cache.options();
    detail::require(
        has.heads == kv_heads() && has.key_dim == head_dim() && has.value_dim == value_dim(), call,
        "the cache must have ", kv_heads(), " heads of widths ", head_dim(), " and ", value_dim(),
        ", but has ", has.heads, " of ", has.key_dim, " and ", has.value_dim);
  }

  /// Appends the keys and values of x, and returns its queries.
  template <class X, class S>
  View advance(const X& x, KvCache<S>& cache, const detail::LayerRope& rope,
               const detail::AnyExecutor& executor) const {
    check_cache(cache);
    cache.append(keys(x, &rope, executor), values(x, executor));
    return queries(x, &rope, executor);
  }

  template <class X>
  static constexpr bool serves_encoder =
      detail::NamesGeometry<X> || Executor<X> || detail::OneOf<X, Softcap, Workspace>;

  template <class Encoded, class Own, class... Options>
  Matrix<T> merge_with(const View& q, const Encoded& encoded, const Own& own_part,
                       Options&... options) const {
    static_assert(
        !(detail::OneOf<detail::OptionType<Options>, KeyTotals, OverQueries, IfEmpty> || ...),
        "nadaraya: merged normalises over two sets of keys, and takes no KeyTotals, OverQueries or "
        "IfEmpty");
    const auto executor = detail::executor_among(options...);
    const auto kernel = detail::default_kernel(options...);
    std::optional<KeyLengths> lengths;
    detail::for_each_option(
        [&]<class X>(const X& option) {
          if constexpr (std::same_as<X, EncoderLengths>)
            static_cast<NumberList<Index>&>(lengths.emplace()) = option;
        },
        options...);
    const auto encoder_part = [&](const auto&... source) {
      return partial(q, source..., kernel, lengths,
                     detail::only_if<serves_encoder<detail::OptionType<Options>>>(options)...);
    };
    Partial<T> both = own_part(
        kernel,
        detail::only_if<!std::same_as<detail::OptionType<Options>, EncoderLengths>>(options)...);
    if constexpr (detail::is_cache<Encoded>) {
      check_cache(encoded);
      both = merge(both, encoder_part(encoded));
    } else {
      both = merge(both, encoder_part(keys(encoded, nullptr, executor), values(encoded, executor)));
    }
    return project(parts_.output, both.out, executor);
  }

  MultiHeadParts<T> parts_;
};

}  // namespace nadaraya
