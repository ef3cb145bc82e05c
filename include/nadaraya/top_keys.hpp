// Each query's heaviest keys: nearest neighbours, or what the indexer of a sparse model picks.
#pragma once

#include "nadaraya/attention.hpp"
#include "nadaraya/detail/call/rankings.hpp"

namespace nadaraya {

/// An option of `top_keys` and `key_scores`. The query heads that share a key head get one list,
/// by the sum of their scores times these weights. With `Relu{}` that is DeepSeek's indexer.
class HeadWeights {
 public:
  /// Takes a matrix of (batch * queries) x heads, of any sign. It borrows as `heads` does, and
  /// calls throw on another shape.
  template <detail::Dense M>
  requires detail::Real<detail::ScalarOf<M>>
  explicit HeadWeights(M&& weights) {
    const auto view = detail::const_view_of(std::forward<M>(weights));
    view_ = view;
    owner_ = view.owner();
  }

 private:
  friend const detail::AnyView& weights_of(const HeadWeights& weights) { return weights.view_; }

  detail::AnyView view_;
  std::shared_ptr<const void> owner_;
};

/// Both are (batch * queries) x (heads * count), or with `HeadWeights` (kv_heads * count) wide.
template <std::floating_point T>
struct TopKeys {
  Matrix<Index> indices;  ///< of the keys in the data, heaviest first; -1 fills a short list
  Matrix<T> scores;       ///< log weights if the kernel has them, else weights; -inf beside a -1
};

/// For each query and head, the `count` visible keys of the largest weight after the modifiers. A
/// tie goes to the lower index. No matrix of queries x keys is made. It throws as `smooth` does, on
/// a count below 1, and if a visible key has a score of NaN.
template <detail::Data Q, KeySource Source, detail::NamesGeometry K, class... Options>
TopKeys<detail::SumType<detail::ScalarOf<Q>>> top_keys(const Q& queries, const Source& source,
                                                       const K& kernel, Index count,
                                                       Options&&... options) {
  // Only a single weight that is never negative has a reach.
  constexpr bool may_skip = detail::may_have_reach<K> && !detail::is_signed_kernel<K> &&
                            !detail::is_among<HeadWeights, Options...>;
  TopKeys<detail::SumType<detail::ScalarOf<Q>>> top;
  detail::with_ranking_call<may_skip ? detail::Function::top_keys : detail::Function::scores>(
      "top_keys", detail::queries_for("top_keys", queries, source), source,
      detail::FillTopKeys<may_skip, decltype(top)>{top, count,
                                                   detail::head_weights_among(options...)},
      kernel, options...);
  return top;
}
/// The same, with the keys as a matrix or a view.
template <detail::Data Q, detail::Data Keys, detail::NamesGeometry K, class... Options>
auto top_keys(const Q& queries, const Keys& keys, const K& kernel, Index count,
              Options&&... options) {
  return nadaraya::top_keys(detail::const_view_of(queries), detail::view_keys(keys), kernel, count,
                            options...);
}

/// All the scores that `top_keys` ranks, for a caller that pools them or picks by itself. It has
/// the layout of `TopKeys`, with the keys in place of the count, and -inf for a hidden key.
template <detail::Data Q, KeySource Source, class... Options>
auto key_scores(const Q& queries, const Source& source, Options&&... kernel_and_options) {
  using T = detail::SumType<detail::ScalarOf<Q>>;
  Matrix<T> out;
  detail::with_ranking_call<detail::Function::scores>(
      "key_scores", detail::queries_for("key_scores", queries, source), source,
      detail::FillKeyScores<T>{out, detail::head_weights_among(kernel_and_options...)},
      kernel_and_options...);
  return out;
}
/// The same, with the keys as a matrix or a view.
template <detail::Data Q, detail::Data Keys, class... Options>
auto key_scores(const Q& queries, const Keys& keys, Options&&... kernel_and_options) {
  return nadaraya::key_scores(detail::const_view_of(queries), detail::view_keys(keys),
                              kernel_and_options...);
}

}  // namespace nadaraya
