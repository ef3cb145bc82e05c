// The attention layer of a transformer: project, norm, rotate, attend, and project again.
#pragma once

#include "nadaraya/modifiers/formulas.hpp"
#include "nadaraya/transformer/detail/layer_rope.hpp"
#include "nadaraya/transformer/projection.hpp"
#include "nadaraya/transformer/rms_norm.hpp"

namespace nadaraya {

/// The weights of a `MultiHeadAttention`. The widths of the heads, and the number of key heads,
/// follow from the weights.
template <class T = float>
struct MultiHeadParts {
  Index heads = 0;                ///< the query heads
  Projection<T> query = {};       ///< from the input to the queries
  Projection<T> key = {};         ///< to the keys
  Projection<T> value = {};       ///< to the values
  Projection<T> output = {};      ///< from all heads to the result
  RmsNorm query_norm = {};        ///< of each query head, if any
  RmsNorm key_norm = {};          ///< of each key head, if any
  std::optional<Rope> rope = {};  ///< turns the queries and the keys
};

/// For `merged`: the tokens in use in each batch item of the encoder's output.
struct EncoderLengths : NumberList<Index> {
  using NumberList::NumberList;
};

/// output(attention(rope(norm(query(x))), rope(norm(key(x))), value(x)))
///
/// An input is a matrix of tokens x width, or a batch as `heads(x, 1, batch)`. The result has a row
/// for each of its rows. Each call takes the options of `attention`, including a kernel, and throws
/// as that does; a cache then stays as it was. With a Rope, a `QueryOffset` must agree with the
/// Rope's position of the first query, and a call throws if the keys in a cache were turned with
/// other frequencies.
///
/// Tokens join a cache at the positions that `QueryPositions` or a `TreeMask` give them. One more
/// option, `RopePositions`, moves them for the Rope alone. Each `_into` form writes to a matrix,
/// block or map of the result's shape, which may overlap the input. With a `Workspace` it allocates
/// nothing.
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

  /// The parts that it was made with.
  [[nodiscard]] const MultiHeadParts<T>& parts() const { return parts_; }
  /// The width of a query and of a key.
  [[nodiscard]] Index head_dim() const { return parts_.query.outputs() / parts_.heads; }
  /// The number of key heads.
  [[nodiscard]] Index kv_heads() const { return parts_.key.outputs() / head_dim(); }
  /// The width of a value.
  [[nodiscard]] Index value_dim() const { return parts_.value.outputs() / kv_heads(); }

  /// An empty cache with the heads and widths of this layer.
  template <class Storage = T, class ValueStorage = Storage>
  [[nodiscard]] KvCache<Storage, ValueStorage> make_cache() const {
    return KvCache<Storage, ValueStorage>(
        {.heads = kv_heads(), .key_dim = head_dim(), .value_dim = value_dim()});
  }

  /// Self attention, with positions from 0. With a cache before the options, it appends the keys
  /// and values of x to that, and attends to all of it.
  template <detail::Data X, class... Rest>
  Matrix<T> operator()(const X& x, Rest&&... cache_and_options) const {
    Matrix<T> out = new_output(x);
    forward_into(out, x, cache_and_options...);
    return out;
  }

  /// The same, into a matrix that exists.
  template <detail::Dense Out, detail::Data X, class... Rest>
  void forward_into(Out&& out, const X& x, Rest&&... cache_and_options) const {
    attend_to_self(out, x, std::nullopt, cache_and_options...);
  }

  /// Cross attention from x. The source is one input for both keys and values, two inputs, or a
  /// cache from `make_cross_cache`. A Rope counts both sequences from 0. With a cache it throws if
  /// the layer has a Rope, since the positions of the queries are unknown.
  template <detail::Data X, class Source, class... Rest>
  Matrix<T> cross(const X& x, const Source& source, Rest&&... rest) const {
    Matrix<T> out = new_output(x);
    cross_into(out, x, source, rest...);
    return out;
  }

  /// `cross` into a matrix that exists.
  template <detail::Dense Out, detail::Data X, detail::Data K, detail::Data V, class... Options>
  requires(!detail::BooleanData<V>) void cross_into(Out&& out, const X& x, const K& key_source,
                                                    const V& value_source,
                                                    Options&&... options) const {
    Memory memory(call, options...);
    const Input input = memory.input(x);
    const Input key_input = memory.input(key_source, Use::key_input);
    const Input value_input = memory.input(value_source, Use::value_input);
    const Heads<T> result = output(out, input, memory);
    const detail::LayerRope rope(parts_.rope, memory, input, key_input, options...);
    attend(result, queries(input, &rope, memory),
           keys_and_values(key_input, value_input, &rope, memory), std::nullopt, memory,
           options...);
  }

  template <detail::Dense Out, detail::Data X, detail::Data Encoded, class... Options>
  requires(!(detail::Data<Options> && !detail::BooleanData<Options>)&&...) void cross_into(
      Out&& out, const X& x, const Encoded& encoded, Options&&... options) const {
    cross_into(out, x, encoded, encoded, options...);
  }

  template <detail::Dense Out, detail::Data X, class... S, class... Options>
  void cross_into(Out&& out, const X& x, const KvCache<S...>& encoded, Options&&... options) const {
    detail::require(!parts_.rope, "MultiHeadAttention::cross",
                    "a cross cache is not rotated, but the layer has a Rope");
    static_assert(detail::count_of<RopePositions, Options...> == 0,
                  "nadaraya: a cross cache is not rotated, and takes no RopePositions");
    check_cache(encoded);
    Memory memory(call, options...);
    const Input input = memory.input(x);
    const Heads<T> result = output(out, input, memory);
    attend(result, queries(input, nullptr, memory), encoded, std::nullopt, memory, options...);
  }

  /// The keys and values of an encoder's output, projected once for `cross` and `merged`. They are
  /// not rotated.
  template <class Storage = T, class ValueStorage = Storage, detail::Data Encoded,
            detail::ExecutorOption... E>
  KvCache<Storage, ValueStorage> make_cross_cache(const Encoded& encoded, E&&... executor) const {
    Memory memory(call, executor...);
    auto cache = make_cache<Storage, ValueStorage>();
    const auto rows = encoder_keys(encoded, memory);
    cache.append(rows.keys, rows.values);
    return cache;
  }

  /// Merged attention: one softmax over the keys of x and those of an encoder's output, which are
  /// not rotated. The kernel, `Softcap`, `Dropout`, an executor and a `Workspace` apply to both
  /// sets of keys, `EncoderLengths` to the encoder's, and all other options to those of x.
  /// `encoded` may come from `make_cross_cache`. A cache for the decoder's own keys may come before
  /// the options.
  template <detail::Data X, class Encoded, class... Rest>
  Matrix<T> merged(const X& x, const Encoded& encoded, Rest&&... cache_and_options) const {
    Matrix<T> out = new_output(x);
    merged_into(out, x, encoded, cache_and_options...);
    return out;
  }

  /// `merged` into a matrix that exists.
  template <detail::Dense Out, detail::Data X, class Encoded, class... Rest>
  void merged_into(Out&& out, const X& x, const Encoded& encoded,
                   Rest&&... cache_and_options) const {
    attend_to_self(out, x, encoded, cache_and_options...);
  }

  /// The weights of self attention, as `nadaraya::weights` lays them out.
  template <detail::Data X, class... Options>
  Matrix<T> weights(const X& x, Options&&... options) const {
    Memory memory(call, options...);
    const Input input = memory.input(x);
    const detail::LayerRope rope(parts_.rope, memory, input, input, options...);
    return nadaraya::weights(queries(input, &rope, memory), keys(input, &rope, memory),
                             detail::default_kernel(options...), detail::for_attention(options)...);
  }

 private:
  static constexpr const char* call = "MultiHeadAttention";

  using View = Heads<const T>;
  using Input = detail::LayerInput<T>;
  using Memory = detail::LayerMemory<T>;
  using Use = detail::LayerUse;

  template <class X>
  [[nodiscard]] Matrix<T> new_output(const X& x) const {
    return Matrix<T>(detail::row_count(x), parts_.output.outputs());
  }

  template <class Out>
  Heads<T> output(Out& out, const Input& x, const Memory& memory) const {
    return memory.output(out, x.rows.rows(), parts_.output.outputs());
  }

  /// Projects x into the buffer `use`, norms it, and turns its `count` heads unless `rope` is null.
  NADARAYA_ONCE View prepare(const Input& x, const Projection<T>& projection, const RmsNorm& norm,
                             Index count, const detail::LayerRope* rope, Use use,
                             Memory& memory) const {
    auto y = project(projection, x.rows, use, memory);
    norm.apply(y);
    const Heads<T> view = heads(y, count, x.batch);
    if (rope != nullptr)
      rope->turn(view, use == Use::queries ? detail::Side::queries : detail::Side::keys);
    return view;
  }

  View queries(const Input& x, const detail::LayerRope* rope, Memory& memory) const {
    return prepare(x, parts_.query, parts_.query_norm, parts_.heads, rope, Use::queries, memory);
  }
  View keys(const Input& x, const detail::LayerRope* rope, Memory& memory) const {
    return prepare(x, parts_.key, parts_.key_norm, kv_heads(), rope, Use::keys, memory);
  }
  detail::ViewKeys<T, T> keys_and_values(const Input& key_source, const Input& value_source,
                                         const detail::LayerRope* rope, Memory& memory) const {
    return {keys(key_source, rope, memory),
            prepare(value_source, parts_.value, {}, kv_heads(), nullptr, Use::values, memory)};
  }

  /// The keys and values of an encoder's output, which are not rotated.
  template <class Encoded>
  detail::ViewKeys<T, T> encoder_keys(const Encoded& encoded, Memory& memory) const {
    const Input input = memory.input(encoded);
    return keys_and_values(input, input, nullptr, memory);
  }

  template <class Cache>
  void check_cache(const Cache& cache) const {
    const CacheOptions& has = cache.options();
    detail::require(
        has.heads == kv_heads() && has.key_dim == head_dim() && has.value_dim == value_dim(), call,
        "the cache must have ", kv_heads(), " heads of widths ", head_dim(), " and ", value_dim(),
        ", but has ", has.heads, " of ", has.key_dim, " and ", has.value_dim);
  }

  /// Attends to the keys of x, and to an encoder's too unless `encoded` is `std::nullopt`.
  template <class Out, class X, class Encoded, class... Options>
  requires(!detail::is_cache<std::remove_const_t<Options>> &&
           ...) void attend_to_self(Out& out, const X& x, const Encoded& encoded,
                                    Options&... options) const {
    Memory memory(call, options...);
    const Input input = memory.input(x);
    const detail::LayerRope rope(parts_.rope, memory, input, input, options...);
    const Heads<T> result = output(out, input, memory);
    attend(result, queries(input, &rope, memory), keys_and_values(input, input, &rope, memory),
           encoded, memory, options...);
  }

  template <class Out, class X, class Encoded, class... S, class... Options>
  void attend_to_self(Out& out, const X& x, const Encoded& encoded, KvCache<S...>& cache,
                      Options&... options) const {
    Memory memory(call, options...);
    const Input input = memory.input(x);
    const detail::LayerRope rope(parts_.rope, memory, input, cache, options...);
    detail::require(std::same_as<Encoded, std::nullopt_t> || !rope.has_segments_in_cache(), call,
                    "merged needs each query's own position, so with a Rope its cache cannot hold "
                    "Segments");
    const Heads<T> result = output(out, input, memory);
    check_cache(cache);
    rope.all_or_nothing(cache, [&] {
      const auto rows = keys_and_values(input, input, &rope, memory);
      rope.append_to(cache, rows.keys, rows.values);
      attend(result, queries(input, &rope, memory), cache, encoded, memory, options...);
    });
  }

  template <class Source, class... Options>
  void attend(const Heads<T>& out, const View& q, const Source& source,
              const std::nullopt_t& /*encoded*/, Memory& memory, Options&... options) const {
    auto mixed = memory.rows(Use::mixed, out.shape().tokens, parts_.output.inputs());
    detail::write_result<detail::Function::attention>(
        "attention", mixed, detail::queries_for("attention", q, source), source,
        detail::default_kernel(options...), detail::for_attention(options)...);
    project_into(parts_.output, out, mixed, memory);
  }

  template <class X>
  static constexpr bool serves_encoder =
      detail::NamesGeometry<X> || Executor<X> || detail::OneOf<X, Softcap, Workspace>;

  /// A `Partial` in scratch memory.
  struct Part {
    detail::RowsIn<T> out;
    detail::RowsIn<T> log_weight;
  };

  template <detail::Needs needs>
  struct FillPart {
    Part& part;

    void operator()(auto& checked, const auto& source) const {
      detail::fill_partial<needs>(checked, source, part);
    }
  };

  template <class Source, class... Options>
  static void fill(Part& part, const View& q, const Source& source, Options&&... options) {
    detail::with_call<detail::Function::partial>(
        "partial", detail::queries_for("partial", q, source), source,
        FillPart<detail::needs_of<Options...>>{part}, options...);
  }

  /// Attends to the decoder's own keys and to the encoder's apart, and merges the two results.
  template <class Own, class Encoded, class... Options>
  void attend(const Heads<T>& out, const View& q, const Own& own, const Encoded& encoded,
              Memory& memory, Options&... options) const {
    static_assert(
        !(detail::OneOf<detail::OptionType<Options>, KeyTotals, OverQueries, IfEmpty> || ...),
        "nadaraya: merged normalises over two sets of keys, and takes no KeyTotals, OverQueries or "
        "IfEmpty");
    const auto kernel = detail::default_kernel(options...);
    std::optional<KeyLengths> lengths;
    if (const auto* const given = detail::option_among<EncoderLengths>(options...))
      static_cast<NumberList<Index>&>(lengths.emplace()) = *given;
    const Index rows = out.shape().tokens;
    Part both{memory.rows(Use::mixed, rows, parts_.output.inputs()),
              memory.rows(Use::logs, rows, parts_.heads)};
    Part other{memory.rows(Use::other, rows, parts_.output.inputs()),
               memory.rows(Use::other_logs, rows, parts_.heads)};
    fill(
        both, q, own, kernel,
        detail::only_if<!detail::OneOf<detail::OptionType<Options>, EncoderLengths, RopePositions>>(
            options)...);
    // The encoder's keys count from 0 too, so their dropout needs another seed.
    std::optional<Dropout> dropout;
    if (const auto* const given = detail::option_among<Dropout>(options...))
      dropout = Dropout{given->rate, detail::scrambled(~given->seed)};
    const auto attend_to_encoder = [&](const auto& source) {
      fill(other, q, source, kernel, lengths,
           detail::only_if<detail::is_among<Dropout, Options...>>(dropout),
           detail::only_if<serves_encoder<detail::OptionType<Options>>>(options)...);
    };
    if constexpr (detail::is_cache<Encoded>) {
      check_cache(encoded);
      attend_to_encoder(encoded);
    } else {
      attend_to_encoder(encoder_keys(encoded, memory));
    }
    detail::merge_into<T>(both, other);
    project_into(parts_.output, out, both.out, memory);
  }

  MultiHeadParts<T> parts_;
};

}  // namespace nadaraya
