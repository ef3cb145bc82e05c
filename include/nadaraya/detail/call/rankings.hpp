// From a checked call to its top keys, or to all its scores.
#pragma once

#include "nadaraya/detail/call/results.hpp"
#include "nadaraya/detail/routes/top_keys.hpp"

namespace nadaraya {
class HeadWeights;  // top_keys.hpp
}  // namespace nadaraya

namespace nadaraya::detail {

inline void check_head_weights(const Shape& shape, const std::optional<AnyView>& weights) {
  if (!weights || has_no_widths(shape)) return;
  const Axes& n = weights->shape;
  require(n.tokens == shape.rows && n.dim == shape.heads, shape.call,
          "HeadWeights must be queries x heads (", shape.rows, " x ", shape.heads, "), but is ",
          n.tokens, " x ", n.dim);
}

/// The bodies of `with_call`. `Top` is a `TopKeys`.
template <bool MaySort, class Top>
struct FillTopKeys {
  Top& top;
  Index count;
  std::optional<AnyView> weights;

  template <class T>
  void operator()(Call<T>& call, const auto& /*keys*/) const {
    const Shape& shape = call.params.shape;
    require(count >= 1, shape.call, "the count must be at least 1, but is ", count);
    check_head_weights(shape, weights);
    const Index lists = weights ? shape.kv_heads : shape.heads;
    checked_product(shape.call, {std::max<Index>(1, shape.rows), lists, count});
    top.indices.setConstant(shape.rows, lists * count, -1);
    top.scores.setConstant(shape.rows, lists * count, minus_infinity<T>());
    const Ranking<T> ranking(call.params, weights.value_or(AnyView()), /*may_keep_logs=*/true);
    const TopKeySearch<T> search(ranking, count, top.indices.data(), top.scores.data());
    if constexpr (MaySort) {
      if (call.route == Route::spatial_order) {
        for (Sequence& sequence : call.params.sequences) {
          sequence.skips_by_reach = sequence.skips_by_reach && !call.params.kernel.reach.is_compact;
          sequence.is_sorted_in_space ? search.run_sorted(sequence, call.workspace)
                                      : search.run({&sequence, 1}, call.workspace);
        }
        return;
      }
    }
    search.run(call.params.sequences, call.workspace);
  }
};

template <class T>
struct FillKeyScores {
  Matrix<T>& out;
  std::optional<AnyView> weights;

  void operator()(Call<T>& call, const auto& /*keys*/) const {
    const Shape& shape = call.params.shape;
    check_head_weights(shape, weights);
    const Index lists = weights ? shape.kv_heads : shape.heads;
    checked_product(shape.call, {shape.rows, lists, shape.keys});
    out.setConstant(shape.rows, lists * shape.keys, minus_infinity<T>());
    const Ranking<T> ranking(call.params, weights.value_or(AnyView()), /*may_keep_logs=*/false);
    write_key_scores(ranking, call.workspace, out.data());
  }
};

/// `Weights` is `HeadWeights`, which is not yet complete here.
template <class Weights = HeadWeights, class... Options>
std::optional<AnyView> head_weights_among(const Options&... options) {
  const Weights* const weights = option_among<Weights>(options...);
  return weights != nullptr ? std::optional(weights_of(*weights)) : std::nullopt;
}

template <Function function, class Query, class Keys, class Body, class... Options>
void with_ranking_call(const char* name, const Heads<const Query>& queries, const Keys& keys,
                       const Body& body, Options&... options) {
  using Mistaken = typename FirstUnfit<
      Flagged<Options, !OneOf<OptionType<Options>, Unnormalized, OverQueries, IfEmpty, Sinks,
                              KeyTotals, Dropout, Tolerance> &&
                           (count_of<HeadWeights, Options...> < 2 ||
                            !std::same_as<OptionType<Options>, HeadWeights>)>...>::type;
  static_assert(is_valid_option<Mistaken>,
                "nadaraya: keys are ranked before any sum, so these calls take masks, modifiers, "
                "positions, ProductBits, one HeadWeights, an executor and a Workspace");
  if constexpr (std::is_void_v<Mistaken>)
    with_call<function>(name, queries, keys, body,
                        only_if<!std::same_as<OptionType<Options>, HeadWeights>>(options)...);
}

}  // namespace nadaraya::detail
