// The options of which a call has at most one, and the sequences that follow from them.
#pragma once

#include "nadaraya/concepts/borrowed.hpp"
#include "nadaraya/detail/call/any_option.hpp"
#include "nadaraya/detail/call/positions.hpp"
#include "nadaraya/detail/call/rules.hpp"
#include "nadaraya/detail/call/shape.hpp"
#include "nadaraya/masks/lengths.hpp"
#include "nadaraya/masks/position.hpp"
#include "nadaraya/masks/selected.hpp"

namespace nadaraya::detail {

class Settings {
 public:
  const KeyTotals* key_totals = nullptr;
  const OverQueries* over_queries = nullptr;
  const KeyLists* selected = nullptr;  // a second one is a plain mask
  bool selects_blocks = false;
  const ProductBits* product_bits = nullptr;
  const Tolerance* tolerance = nullptr;
  const Dropout* dropout = nullptr;
  bool leaves_one_out = false;
  Workspace* workspace = nullptr;
  AnyExecutor executor;

  /// Checks each option against the shape.
  template <class T>
  NADARAYA_ONCE Settings(const Shape& shape, AnyOptions<T> options) : shape_(shape) {
    if (has_no_widths(shape)) return;
    for (const AnyOption<T>& option : options) {
      if (option.self != nullptr) option.table->note(*this, option.self);
    }
    check_together();
    for (const AnyOption<T>& option : options) {
      if (segments_ != nullptr && option.is_mask() && option.table->check_segment != nullptr)
        check_segments(option);
    }
  }

  /// For an `OptionTable`.
  template <class X>
  static void note_option(Settings& settings, void* option) {
    settings.add(*static_cast<X*>(option));
  }

  NADARAYA_ONCE void check_together() const {
    require(has_kernel_, shape_.call, "a call needs a kernel, but its std::optional is empty");
    require(key_lengths_ == nullptr || !uses_positions_ || query_lengths_ != nullptr ||
                segments_ != nullptr || offset_ != nullptr || has_listed_positions(),
            shape_.call,
            "with KeyLengths alone the positions of the queries are ambiguous, and an option needs "
            "them: add QueryLengths or QueryOffset");
    require(offset_ == nullptr || positions_ == nullptr, shape_.call,
            "a call takes QueryOffset or QueryPositions, but has both");
  }

  /// Whether the sequences take care of a mask.
  [[nodiscard]] bool covers(const void* mask) const {
    return mask == key_lengths_ || mask == query_lengths_ || mask == segments_;
  }

  /// Whether numbers that an option borrows may lie there.
  NADARAYA_ONCE [[nodiscard]] bool may_read(const Footprint& place) const {
    for (std::size_t i = 0; i < borrowed_count_; ++i) {
      if (may_overlap(borrowed_[i], place)) return true;
    }
    return false;
  }

  NADARAYA_ONCE [[nodiscard]] Normalization normalization(Function function) const {
    const bool skips_keys = over_queries != nullptr && !over_queries->then_keys;
    require(!skips_keys || function != Function::partial, shape_.call,
            "a Partial is normalised over its keys, so OverQueries needs then_keys; other results "
            "simply add");
    Normalization rule{unnormalized_ == nullptr && !skips_keys, sinks_, 0};
    if (function == Function::smooth && rule.divides) rule.fill = not_a_number<double>();
    if (function != Function::partial && if_empty_ != nullptr) rule.fill = if_empty_->value;
    return rule;
  }

  /// Padding queries get a sequence with no keys.
  template <class Keys>
  NADARAYA_ONCE std::span<Sequence> sequences(const Keys& keys, WorkspaceLoan& memory) const {
    Sequence* const first = memory.reserve<Sequence>(
        Use::sequences, shape_.batch * (segments_ != nullptr ? segment_count(*segments_) : 1) *
                            (query_lengths_ != nullptr ? 2 : 1));
    Sequence* end = first;
    Span queries{0, Ragged<Keys> ? 0 : shape_.queries};
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      if constexpr (Ragged<Keys>) queries = {queries.end, queries.end + keys.query_count(batch)};
      const KeyExtent extent = extent_of(keys, shape_, batch);
      end = add_sequences(batch, queries, extent, end);
      if (check_end_ != nullptr && extent.count < shape_.keys)
        check_blocks(batch, queries, extent.count);
    }
    const std::span all(first, end);
    if constexpr (requires { keys.key_positions(0); }) {
      for (Sequence& sequence : all) note_order(sequence);
    }
    if (has_listed_positions())
      list_positions_(shape_, positions_, tree_, offset_ != nullptr, all, memory);
    for (const Sequence& sequence : all) {
      if (domain_.queries.end != everywhere.end && !sequence.keys.empty()) check_domain(sequence);
    }
    return all;
  }

 private:
  [[nodiscard]] bool has_listed_positions() const {
    return positions_ != nullptr || tree_ != nullptr;
  }

  template <class T>
  void check_segments(const AnyOption<T>& mask) const {
    for (Index batch = 0; batch < shape_.batch; ++batch) {
      const Span used{0, query_lengths_ != nullptr ? (*query_lengths_)[batch] : shape_.queries};
      for (Index i = 0; i < segment_count(*segments_); ++i)
        mask.table->check_segment(mask.self, shape_, batch,
                                  intersect(segment_queries(*segments_, i), used),
                                  segment_keys(*segments_, i));
    }
  }

  NADARAYA_ONCE void check_blocks(Index batch, Span queries, Index keys) const {
    const Index first_row = Sequence{batch, queries, {}}.first_row(shape_);
    if (query_lengths_ != nullptr) queries.end = queries.begin + (*query_lengths_)[batch];
    for (Index query = queries.begin; query < queries.end; ++query)
      (ListReader(*selected).*check_end_)(shape_.call, query, first_row + query, keys);
  }

  /// For a source that gives positions. If the last ones are those of a tree, the queries do not
  /// simply count up to the last.
  NADARAYA_LAZY
  void note_order(Sequence& sequence) const {
    if (sequence.key_positions == nullptr) return;
    const Index* const end = sequence.key_positions + sequence.keys.size();
    sequence.unordered_keys = count_unordered({sequence.key_positions, end});
    const Index* const last = end - std::min(sequence.queries.size(), sequence.keys.size());
    bool is_clear = std::adjacent_find(last, end, std::greater_equal<>()) == end;
    for (Index i = 1; sequence.has_given_positions && i <= end - last; ++i)
      is_clear = is_clear && end[-i] == sequence.position_of_query(sequence.queries.end - i);
    require(is_clear || !uses_positions_ || offset_ != nullptr || has_listed_positions(),
            shape_.call,
            "the last keys do not count up to the end of the sequence, so the positions of the "
            "queries are ambiguous: add QueryPositions or a TreeMask");
  }

  template <class X>
  void once(X*& slot, X& option, const char* name) const {
    require(slot == nullptr, shape_.call, "a call takes at most one ", name, ", but has two");
    slot = &option;
  }

  template <class Given>
  void add(Given& option) {
    using X = std::remove_const_t<Given>;
    if constexpr (OneOf<X, QueryPositions, TreeMask>) list_positions_ = list_positions<>;
    for_each_borrowed(std::as_const(option),
                      [&](const auto& part) { note_borrowed(footprint_of(part)); });
    if constexpr (NamesGeometry<X>) {
      require(!std::exchange(has_kernel_, true), shape_.call,
              "a call takes one kernel, but has two");
      check_kernel(option, shape_);
    } else if constexpr (Executor<X>) {
      require(!executor.is_set(), shape_.call, "a call takes at most one executor, but has two");
      executor = executor_among(option);
    } else if constexpr (std::same_as<X, Workspace>) {
      once(workspace, option, "Workspace");
    } else {
      check_option(option, shape_);
      note(std::as_const(option));
    }
  }

  void note(const QueryOffset& option) { once(offset_, option, "QueryOffset"); }
  void note(const QueryPositions& option) { once(positions_, option, "QueryPositions"); }
  void note(const TreeMask& option) { once(tree_, option, "TreeMask"); }
  void note(const SelectedKeys& option) { selected = selected != nullptr ? selected : &option; }
  void note(const SelectedBlocks& option) {
    if (selected != nullptr) return;
    selected = &option;
    selects_blocks = true;
    check_end_ = &ListReader::check_end<>;
  }
  void note(const Unnormalized& option) { once(unnormalized_, option, "Unnormalized"); }
  void note(const OverQueries& option) { once(over_queries, option, "OverQueries"); }
  void note(const IfEmpty& option) { once(if_empty_, option, "IfEmpty"); }
  void note(const ProductBits& option) { once(product_bits, option, "ProductBits"); }
  void note(const Tolerance& option) { once(tolerance, option, "Tolerance"); }
  void note(const Dropout& option) { once(dropout, option, "Dropout"); }
  void note(const Sinks& option) { once(sinks_, option, "Sinks"); }
  void note(const KeyTotals& option) { once(key_totals, option, "KeyTotals"); }
  // A second one of these three is a plain mask.
  void note(const KeyLengths& option) {
    key_lengths_ = key_lengths_ != nullptr ? key_lengths_ : &option;
  }
  void note(const QueryLengths& option) {
    query_lengths_ = query_lengths_ != nullptr ? query_lengths_ : &option;
  }
  void note(const Segments& option) { segments_ = segments_ != nullptr ? segments_ : &option; }

  template <class MaskOrModifier>
  void note(const MaskOrModifier& option) {
    leaves_one_out = leaves_one_out || std::same_as<MaskOrModifier, LeaveOneOut>;
    uses_positions_ = uses_positions_ || uses_positions<MaskOrModifier>;
    domain_ = common(domain_, known_pairs(option));
  }

  NADARAYA_ONCE void note_borrowed(const Footprint& place) {
    if (place.bytes.empty()) return;
    // The last one stands for all further ones too.
    if (borrowed_count_ < borrowed_.size()) ++borrowed_count_;
    Span& last = borrowed_[borrowed_count_ - 1].bytes;
    last = hull(last, place.bytes);
  }

  NADARAYA_ONCE void check_domain(const Sequence& sequence) const {
    const Span keys = sequence.positions_of(sequence.keys);
    require(domain_.keys.contains(keys.begin) && domain_.keys.contains(keys.end - 1), shape_.call,
            "a mask was made for ", domain_.keys.end, " key positions, but the call has a key at ",
            keys.begin < 0 ? keys.begin : keys.end - 1);
    Span queries;
    bool counts_up = true;
    const Index first = sequence.position_of_query(sequence.queries.begin);
    for (Index i = 0; i < sequence.queries.size(); ++i) {
      const Index position = sequence.position_of_query(sequence.queries.begin + i);
      queries = hull(queries, {position, position + 1});
      counts_up = counts_up && position == first + i;
    }
    require(domain_.queries.contains(queries.begin) && domain_.queries.contains(queries.end - 1),
            shape_.call, "a mask was made for the query positions ", domain_.queries.begin, " to ",
            domain_.queries.end - 1, ", but the call has ", queries.begin, " to ", queries.end - 1);
    if (domain_.offsets.end == everywhere.end) return;
    Index key = sequence.keys.end - 1;
    while (key > sequence.keys.begin && sequence.key_positions != nullptr &&
           sequence.position_of_key(key) == key)
      --key;
    require(counts_up && domain_.offsets.contains(first - sequence.queries.begin) &&
                sequence.position_of_key(key) == key,
            shape_.call,
            "a mask that was made from indices needs each token at the position that it had then, "
            "but query ",
            sequence.queries.begin, " is at ", first,
            counts_up ? "" : ", the others do not follow it,", " and key ", key, " at ",
            sequence.position_of_key(key));
  }

  Sequence* add_sequences(Index batch, Span all_queries, const KeyExtent& extent,
                          Sequence* end) const {
    const Span used_queries{all_queries.begin, query_lengths_ != nullptr
                                                   ? all_queries.begin + (*query_lengths_)[batch]
                                                   : all_queries.end};
    const Span used_keys{
        0, key_lengths_ != nullptr ? std::min(extent.count, (*key_lengths_)[batch]) : extent.count};
    const bool aligns_what_is_used = key_lengths_ != nullptr && query_lengths_ != nullptr;
    require(segments_ == nullptr || (extent.positions == nullptr && extent.count == shape_.keys &&
                                     all_queries.size() == shape_.queries),
            shape_.call, "Segments cannot cut a cache that has evicted keys, or several caches");

    const Index count = segments_ != nullptr ? segment_count(*segments_) : 1;
    for (Index i = 0; i < count; ++i) {
      const Span queries = segments_ != nullptr ? segment_queries(*segments_, i) : all_queries;
      const Span keys = segments_ != nullptr ? segment_keys(*segments_, i) : Span{0, extent.count};
      Sequence sequence{batch, intersect(queries, used_queries), intersect(keys, used_keys), 0,
                        extent.positions};
      sequence.item = batch * count + i;
      const Span aligned_keys = aligns_what_is_used ? sequence.keys : keys;
      const Index after_last_key = aligned_keys.size() == extent.count ? extent.next_position
                                   : aligned_keys.empty()
                                       ? 0
                                       : sequence.position_of_key(aligned_keys.end - 1) + 1;
      sequence.query_position =
          offset_ != nullptr
              ? for_item(*offset_, batch)
              : after_last_key - (aligns_what_is_used ? sequence.queries : queries).size();
      sequence.has_given_positions = sequence.queries.size() > extent.counted;
      if (!sequence.queries.empty()) std::construct_at(end++, sequence);
      const Span padding{std::max(queries.begin, used_queries.end), queries.end};
      if (!padding.empty()) std::construct_at(end++, Sequence{batch, padding, {}});
    }
    return end;
  }

  Shape shape_;
  const QueryOffset* offset_ = nullptr;
  const QueryPositions* positions_ = nullptr;
  const TreeMask* tree_ = nullptr;
  // Only a call that names one of those two compiles what this points to.
  void (*list_positions_)(const Shape&, const QueryPositions*, const TreeMask*, bool,
                          std::span<Sequence>, WorkspaceLoan&) = nullptr;
  void (ListReader::*check_end_)(const char*, Index, Index, Index) const = nullptr;
  const Unnormalized* unnormalized_ = nullptr;
  const IfEmpty* if_empty_ = nullptr;
  const Sinks* sinks_ = nullptr;
  const KeyLengths* key_lengths_ = nullptr;
  const QueryLengths* query_lengths_ = nullptr;
  const Segments* segments_ = nullptr;
  bool has_kernel_ = false;
  bool uses_positions_ = false;
  MaskDomain domain_;
  std::array<Footprint, 8> borrowed_;
  std::size_t borrowed_count_ = 0;
};

}  // namespace nadaraya::detail
