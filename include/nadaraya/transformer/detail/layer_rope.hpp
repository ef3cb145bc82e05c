// Where a layer's Rope puts each token, and for which length it picks its frequencies.
#pragma once

#include "nadaraya/masks/lengths.hpp"
#include "nadaraya/transformer/cache_attention.hpp"
#include "nadaraya/transformer/rope.hpp"

namespace nadaraya::detail {

enum class Side { queries, keys };

/// Each batch item or segment is turned as it would be alone, without its padding. Its queries and
/// keys share their frequencies. It borrows its arguments.
class LayerRope {
 public:
  /// For a call with no cache, in which positions count from 0.
  template <class... Options>
  LayerRope(const std::optional<Rope>& rope, const Shape& shape, const Options&... options)
      : rope_(rope ? &*rope : nullptr), shape_(shape) {
    if (rope) for_each_option([&](const auto& option) { note(option); }, options...);
  }

  /// For tokens that are about to join a cache. Throws if its keys have other frequencies.
  template <class S, class... Options>
  LayerRope(const std::optional<Rope>& rope, const char* call, Index tokens,
            const KvCache<S>& cache, const Options&... options)
      : rope_(rope ? &*rope : nullptr),
        shape_{call, 1, 1, 1, tokens, cache.size() + tokens},
        first_(cache.next_position()) {
    if (!rope) return;
    for_each_option([&](const auto& option) { note(option); }, options...);
    // A cache has one run of positions and one set of frequencies. Within a segment, the
    // differences of those positions are still right.
    is_cut_ = std::exchange(segments_, nullptr) != nullptr;
    const bool is_padded = key_lengths_ != nullptr && (*key_lengths_)[0] < shape_.keys;
    key_lengths_ = nullptr;
    query_lengths_ = nullptr;
    shape_.keys = tokens;
    const Index length = first_ + tokens;
    require(!(is_cut_ || is_padded) || RopeAccess::has_same_frequencies(*rope, length, 0), call,
            "past its original_length the Rope's frequencies follow the length of a sequence, so a "
            "cache cannot hold Segments or padding; give each sequence a cache of its own");
    const Index before = history_of(cache).rope_length > 0 ? history_of(cache).rope_length : first_;
    require(
        cache.size() == 0 || tokens == 0 || RopeAccess::has_same_frequencies(*rope, before, length),
        call, "the cached keys were turned for a length of ", before,
        ", but beyond its original_length the Rope has other frequencies for ", length,
        ": clear the cache, and give it all tokens in one call");
  }

  /// Whether a token's position may differ from its place in its own segment.
  [[nodiscard]] bool is_cut_cache() const { return is_cut_; }

  /// Once the tokens are in the cache for good.
  template <class S>
  void record_in(KvCache<S>& cache) const {
    if (rope_ != nullptr && shape_.queries > 0)
      history_of(cache).rope_length = cache.next_position();
  }

  /// Turns a view in place. With a direction of -1 it turns a gradient back.
  template <class T>
  void turn(const Heads<T>& x, Side side, double direction = 1) const {
    if (rope_ == nullptr || x.empty()) return;
    const Index segments = segments_ != nullptr ? segment_count(*segments_) : 1;
    for (Index item = 0; item < x.shape().batch; ++item) {
      for (Index i = 0; i < segments; ++i) {
        const Span queries =
            segments_ != nullptr ? segment_queries(*segments_, i) : Span{0, shape_.queries};
        const Span keys = segments_ != nullptr ? segment_keys(*segments_, i) : Span{0, shape_.keys};
        const Span own = side == Side::queries ? queries : keys;
        if (own.empty()) continue;
        RopeAccess::turn(*rope_,
                         Heads<T>(&x(item, 0, own.begin, 0),
                                  {1, x.shape().heads, own.size(), x.shape().dim}, x.strides()),
                         first_, first_ + length_in_use(item, queries, keys), direction);
      }
    }
  }

 private:
  /// Where both sides have the same tokens, the lengths of one also mark the other's padding.
  [[nodiscard]] Index length_in_use(Index item, Span queries, Span keys) const {
    const auto in_use = [&](Span tokens, const NumberList<Index>* own,
                            const NumberList<Index>* other) {
      const NumberList<Index>* const lengths =
          own != nullptr || shape_.queries != shape_.keys ? own : other;
      return lengths != nullptr && item < lengths->size()
                 ? intersect(tokens, {0, (*lengths)[item]}).size()
                 : tokens.size();
    };
    return std::max(in_use(queries, query_lengths_, key_lengths_),
                    in_use(keys, key_lengths_, nullptr));
  }

  template <class X>
  void keep_first(const X*& kept, const X& option) const {
    option.check(shape_);
    if (kept == nullptr) kept = &option;
  }

  template <class X>
  void note([[maybe_unused]] const X& option) {
    if constexpr (std::same_as<X, Segments>) keep_first(segments_, option);
    if constexpr (std::same_as<X, KeyLengths>) keep_first(key_lengths_, option);
    if constexpr (std::same_as<X, QueryLengths>) keep_first(query_lengths_, option);
    // Masks and biases may not put the first query elsewhere than the Rope does.
    if constexpr (std::same_as<X, QueryOffset>) {
      for (Index i = 0; i < option.size(); ++i)
        require(option[i] == first_, shape_.call, "the Rope puts the first query at ", first_,
                ", but a QueryOffset is ", option[i]);
    }
  }

  const Rope* rope_;
  Shape shape_;
  Index first_ = 0;
  bool is_cut_ = false;
  const Segments* segments_ = nullptr;
  const KeyLengths* key_lengths_ = nullptr;
  const QueryLengths* query_lengths_ = nullptr;
};

}  // namespace nadaraya::detail
