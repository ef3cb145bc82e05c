// Where a layer puts each token, and for which length its Rope picks the frequencies.
#pragma once

#include "nadaraya/masks/lengths.hpp"
#include "nadaraya/transformer/cache_attention.hpp"
#include "nadaraya/transformer/detail/layer_memory.hpp"
#include "nadaraya/transformer/rope.hpp"

namespace nadaraya::detail {

enum class Side { queries, keys };

/// Applies a layer's Rope, if it has one, at the positions that the options and the cache give.
/// Each batch item or segment is turned as it would be alone, without its padding, and its queries
/// and keys share their frequencies. It borrows its arguments.
class LayerRope {
 public:
  /// For a call with no cache, in which positions count from 0.
  template <class T, class... Options>
  LayerRope(const std::optional<Rope>& rope, LayerMemory<T>& memory, const LayerInput<T>& x,
            const LayerInput<T>& key_source, const Options&... options)
      : rope_(rope ? &*rope : nullptr), shape_{memory.call, x.batch,  1,
                                               1,           x.tokens, key_source.tokens} {
    for_each_option(NoteOption{*this}, options...);
    if (rope) start_from_zero(memory.workspace);
  }

  /// For tokens that are about to join a cache. Throws if its keys have other frequencies.
  template <class T, class... S, class... Options>
  LayerRope(const std::optional<Rope>& rope, LayerMemory<T>& memory, const LayerInput<T>& x,
            const KvCache<S...>& cache, const Options&... options)
      : rope_(rope ? &*rope : nullptr),
        shape_{memory.call, 1, 1, 1, x.tokens, cache.size() + x.tokens},
        first_(cache.next_position()),
        history_(history_of(cache)) {
    for_each_option(NoteOption{*this}, options...);
    start_after_cache(table_of(cache), memory.workspace);
  }

  /// Whether the cache holds `Segments`, so that positions do not start at 0 in each segment.
  [[nodiscard]] bool has_segments_in_cache() const { return has_segments_; }

  /// Appends the tokens' rows at their positions.
  template <class Cache, class... Views>
  void append_to(Cache& cache, const Views&... rows) const {
    if (positions_.empty()) return cache.append(rows...);
    cache.append_at(positions_, rows...);
  }

  /// Runs `step`, and takes back what it appended if it throws.
  template <class Cache, class Step>
  void all_or_nothing(Cache& cache, const Step& step) const {
    auto undo = undo_of_appends(cache);
    step();
    undo.commit();
    record_in(cache);
  }

  /// Turns a view in place. With a direction of -1 it turns a gradient back.
  template <class T>
  void turn(const Heads<T>& x, Side side, double direction = 1) const {
    if (rope_ == nullptr || x.empty()) return;
    if (table_) return turn_for_length(*rope_, x, *table_, length_, direction);
    const Index first = first_ + history_.rope_offset;
    const Index segments = segments_ != nullptr ? segment_count(*segments_) : 1;
    for (Index item = 0; item < x.shape().batch; ++item) {
      for (Index i = 0; i < segments; ++i) {
        const Span queries =
            segments_ != nullptr ? segment_queries(*segments_, i) : Span{0, shape_.queries};
        const Span keys = segments_ != nullptr ? segment_keys(*segments_, i) : Span{0, shape_.keys};
        const Span own = side == Side::queries ? queries : keys;
        if (own.empty()) continue;
        turn_for_length(*rope_,
                        Heads<T>(&x(item, 0, own.begin, 0),
                                 {1, x.shape().heads, own.size(), x.shape().dim}, x.strides()),
                        first, first + length_in_use(item, queries, keys), direction);
      }
    }
  }

 private:
  struct NoteOption {
    LayerRope& self;
    void operator()(const auto& option) const { self.note(option); }
  };

  /// Records the turns in the cache, once the append can no longer be undone. Later text goes on
  /// after the largest of the `RopePositions`.
  template <class Cache>
  void record_in(Cache& cache) const {
    if (rope_ == nullptr || shape_.queries == 0) return;
    CacheHistory& history = history_of(cache);
    history.rope_length = std::max<Index>(1, length_);
    history.is_turned_by_caller = 0;
    if (!has_rope_positions_) return;
    // One past the largest position so far, for the Rope and in the cache.
    Index next = first_ + history_.rope_offset;
    Index end = first_;
    for (Index i = 0; i < shape_.queries; ++i) {
      Index largest = -far_position;
      table_.value().for_each_in_row(i, [&](Index own) { largest = std::max(largest, own); });
      if (i == 0 && history_.rope_offset == unknown_offset) next = largest;
      const Index position = positions_.empty() ? first_ + i : positions_.begin()[i];
      table_of(cache).turns.end()[i - shape_.queries] = {next - end, largest - position};
      next = std::max(next, largest + 1);
      end = std::max(end, position + 1);
    }
    history.rope_offset = next - end;
  }

  NADARAYA_LAZY
  NADARAYA_ONCE void start_from_zero(WorkspaceLoan& memory) {
    require(listed_ == nullptr, shape_.call,
            "without a cache, QueryPositions would not move the keys: use RopePositions");
    require(shape_.queries == shape_.keys || (tree_ == nullptr && !table_), shape_.call,
            "with a Rope, RopePositions and a TreeMask are for self attention");
    list_positions(memory);
    if (table_) length_ = table_length();
    require(!table_ || (shape_.batch <= 1 && segments_ == nullptr && key_lengths_ == nullptr) ||
                has_same_frequencies(*rope_, length_, 0),
            shape_.call,
            "past its original_length the Rope's frequencies follow the length of a sequence, so "
            "listed positions take one sequence at a time");
  }

  template <class Table>
  NADARAYA_ONCE void start_after_cache(const Table& cache, WorkspaceLoan& memory) {
    const char* const call = shape_.call;
    const Index tokens = shape_.queries;
    has_rope_positions_ = table_.has_value();
    list_positions(memory);
    if (rope_ == nullptr) return;
    // A cache has one run of positions and one set of frequencies for all segments. Within a
    // segment, the differences of those positions are still right.
    has_segments_ = std::exchange(segments_, nullptr) != nullptr;
    const bool is_padded = key_lengths_ != nullptr && (*key_lengths_)[0] < shape_.keys;
    key_lengths_ = nullptr;
    query_lengths_ = nullptr;
    shape_.keys = tokens;
    const Index lowest =
        positions_.empty() ? first_ : *std::min_element(positions_.begin(), positions_.end());
    require(has_rope_positions_ || tokens == 0 || is_text_from(cache, history_, lowest), call,
            "the cache has had RopePositions beyond position ", lowest,
            ", so tokens that go back there need them too");
    const Index before = history_.rope_length > 0 ? history_.rope_length : first_;
    length_ = table_ ? table_length() : first_ + history_.rope_offset + tokens;
    require(!(has_segments_ || is_padded) || has_same_frequencies(*rope_, length_, 0), call,
            "past its original_length the Rope's frequencies follow the length of a sequence, so a "
            "cache cannot hold Segments or padding; give each sequence a cache of its own");
    require(cache.size() == 0 || tokens == 0 || has_same_frequencies(*rope_, before, length_), call,
            "the cached keys were turned for a length of ", before,
            ", but beyond its original_length the Rope has other frequencies for ", length_,
            ": clear the cache, and give it all tokens in one call");
  }

  /// Sets `positions_` from `QueryPositions` or a `TreeMask`, and `table_` from those unless
  /// `RopePositions` have set it.
  template <class Position = Index>
  void list_positions(WorkspaceLoan& memory) {
    if (listed_ == nullptr && tree_ == nullptr) return;
    require(segments_ == nullptr && key_lengths_ == nullptr && query_lengths_ == nullptr,
            shape_.call, "in a layer, QueryPositions and a TreeMask take no Segments or padding");
    const Index count = listed_ != nullptr ? listed_->size() : tree_->size();
    auto* const own = memory.reserve<Index>(LayerUse::positions, 2 * count);
    for (Index i = 0; i < count && listed_ != nullptr; ++i) own[i] = (*listed_)[i];
    for (Index i = 0; i < count && listed_ == nullptr; i += shape_.queries)
      place_nodes(*tree_, i, shape_.queries, first_, own + i);
    positions_ = {own, own + count};
    for (Index i = 0; i < count; ++i) own[count + i] = own[i] + history_.rope_offset;
    if (!table_) table_.emplace(rows_in<Position>(own + count, count, 1, 1));
  }

  /// One more than the largest position in `table_`. Throws unless it fits the Rope and the tokens.
  [[nodiscard]] Index table_length() const {
    return TokenPositions(table_.value())
        .checked_length(shape_.call, {shape_.batch, 1, shape_.queries, 1},
                        std::ssize(rope_->options().sections));
  }

  /// The length of a sequence without its padding. If there are as many queries as keys,
  /// `KeyLengths` alone marks the padding of both.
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
    if constexpr (std::same_as<X, QueryPositions>) keep_first(listed_, option);
    if constexpr (std::same_as<X, TreeMask>) keep_first(tree_, option);
    if constexpr (std::same_as<X, RopePositions>) {
      require(rope_ != nullptr && !table_, shape_.call,
              "a layer takes RopePositions once, and only if it has a Rope");
      table_ = table_of(option);
    }
    // Masks and biases must put the first query where the Rope does.
    if constexpr (std::same_as<X, QueryOffset>) {
      for (Index i = 0; i < option.size() && rope_ != nullptr; ++i)
        require(option[i] == first_, shape_.call, "the Rope puts the first query at ", first_,
                ", but a QueryOffset is ", option[i]);
    }
  }

  const Rope* rope_;
  Shape shape_;
  Index first_ = 0;
  CacheHistory history_;
  Index length_ = 0;                   // picks the frequencies, with a table or a cache
  std::span<const Index> positions_;   // in the cache; empty if they count up from `first_`
  std::optional<IntegerTable> table_;  // the Rope's positions; likewise
  bool has_segments_ = false;
  bool has_rope_positions_ = false;
  const Segments* segments_ = nullptr;
  const KeyLengths* key_lengths_ = nullptr;
  const QueryLengths* query_lengths_ = nullptr;
  const QueryPositions* listed_ = nullptr;
  const TreeMask* tree_ = nullptr;
};

/// Passes an option on to attention, and `std::nullopt` in place of `RopePositions`.
template <class Option>
decltype(auto) for_attention(Option& option) {
  return only_if<!std::same_as<OptionType<Option>, RopePositions>>(option);
}

}  // namespace nadaraya::detail
