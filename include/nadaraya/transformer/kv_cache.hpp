// The keys and values of one sequence, kept for decoding.
#pragma once

#include "nadaraya/core/rollback.hpp"
#include "nadaraya/transformer/detail/cache_positions.hpp"
#include "nadaraya/transformer/detail/cache_rows.hpp"

namespace nadaraya {

class Rope;

namespace detail {

struct CacheAccess;

}  // namespace detail

/// The keys and values of a sequence's past tokens. Each storage is float, double, Eigen::half,
/// Eigen::bfloat16, `Fp8`, std::int8_t or `Int4`. The last two have a centre for each row and a
/// scale for each 32 columns. The cache grows by pages, and a copy shares them until it writes.
/// Each key keeps its position when others are evicted. A call that throws leaves the cache as it
/// was.
template <detail::CacheStorage Storage = float, detail::CacheStorage ValueStorage = Storage>
class KvCache {
 public:
  /// The scalar of the queries, unless those have 16 bits.
  using Scalar = detail::SumType<Storage>;
  static_assert(std::same_as<Scalar, detail::SumType<ValueStorage>>,
                "nadaraya: a cache's keys and values are both double, or neither is");

  /// Throws unless the sizes are positive. `Int4` takes widths up to 1,024.
  explicit KvCache(const CacheOptions& options) : rows_(options, options.page_tokens) {}

  KvCache(const KvCache&) = default;
  KvCache(KvCache&&) noexcept = default;
  /// Becomes a copy.
  KvCache& operator=(const KvCache& other) { return *this = KvCache(other); }
  KvCache& operator=(KvCache&&) noexcept = default;
  ~KvCache() = default;

  /// The options that it was made with.
  [[nodiscard]] const CacheOptions& options() const { return rows_.options; }
  /// The number of keys that it holds.
  [[nodiscard]] Index size() const { return slots_.size(); }
  /// The position that the next key gets: the length of the sequence, with what was evicted.
  [[nodiscard]] Index next_position() const { return slots_.next_position; }

  /// The position, weight and lifespan of each key. The views are valid until the cache changes.
  [[nodiscard]] CacheSlots held_slots() const { return slots_.view(); }

  /// The bytes of its pages, including those that it shares with copies.
  [[nodiscard]] Index bytes() const { return rows_.pages.bytes() + rows_.originals.bytes(); }

  /// A copy of the keys, as the storage rounded them: size x (heads * dim).
  [[nodiscard]] Matrix<Scalar> keys() const { return rows_.read({0, size()}, /*of_values=*/false); }
  /// The same for the values.
  [[nodiscard]] Matrix<Scalar> values() const {
    return rows_.read({0, size()}, /*of_values=*/true);
  }

  /// Makes room, so that appending up to this size allocates nothing. Throws if it is negative or
  /// overflows.
  void reserve(Index keys) {
    detail::require(keys >= 0, "KvCache::reserve", "the size must not be negative, but is ", keys);
    const CacheOptions& shape = options();
    detail::checked_product("KvCache::reserve",
                            {keys, shape.heads, shape.key_dim + shape.value_dim});
    slots_.reserve(keys);
    rows_.reserve(keys);
  }

  /// Takes matrices of tokens x (heads * dim), or views of [1, heads, tokens, dim]. Throws if a
  /// shape is wrong, or if a finite number is too large for the storage.
  template <detail::Data K, detail::Data V>
  void append(const K& keys, const V& values) {
    append_rows(nullptr, keys, values);
  }

  /// The same for a cache with `values_in_keys`. Each form throws on the other kind of cache.
  template <detail::Data K>
  void append(const K& keys) {
    append_rows(nullptr, keys);
  }

  /// Both forms of `append`, with a position for each key. They may repeat and come in any order,
  /// as in a tree of drafts. Throws as `append` does, and if a position is missing or negative.
  template <detail::Data K, detail::Data... V>
  void append_at(const NumberList<Index>& positions, const K& keys, const V&... values) {
    append_rows(&positions, keys, values...);
  }

  /// Goes back to when the sequence had this length, by dropping the keys from that position on.
  /// Keys that were evicted since then do not return, and a call that would see one throws. Throws
  /// unless the length is from 0 to `next_position()`.
  void truncate(Index length) {
    detail::require(0 <= length && length <= next_position(), "KvCache::truncate",
                    "the length must be from 0 to ", next_position(), ", but is ", length);
    const Index rope_offset = detail::rope_offset_at(slots_, history_, length);
    Index count = size();
    while (count > 0 && position_of(count - 1) >= length) --count;
    listed_.clear();
    for (Index key = 0; key < count && !slots_.rises; ++key) {
      if (position_of(key) >= length) listed_.push_back(key);
    }
    drop_listed();
    keep_first(count - std::ssize(listed_));
    history_.rope_offset = rope_offset;
    detail::end_at(slots_, history_, length);
  }

  /// Drops all keys, and starts again at position 0.
  void clear() { truncate(0); }

  /// Keeps the accepted ones among the last `drafts` keys, and drops the rest. `accepted` counts
  /// the drafts from 0, and runs from the root to the last accepted one. These keys become the next
  /// positions of the sequence. Only the rounding of a quantised storage may show that there were
  /// others.
  ///
  /// Throws unless the list rises and stays within the drafts. If the drafts came with positions,
  /// or a layer's Rope turned them by their positions in the cache, the accepted ones must also be
  /// at consecutive positions from the lowest.
  void keep_branch(Index drafts, const NumberList<Index>& accepted) {
    const detail::Drafts last(slots_, history_, drafts);
    last.list_skipped(accepted, listed_);
    const Index kept = size() - drafts + accepted.size();
    drop_listed();
    keep_first(kept);
    last.join_sequence();
  }

  /// Gives each key a new position, and goes on after the largest. It is for keys that no `Rope`
  /// has turned. Throws if a position is missing or negative.
  void renumber(const NumberList<Index>& positions) {
    detail::check_key_positions("KvCache::renumber", positions, size());
    detail::require(history_.rope_length == 0 || size() == 0, "KvCache::renumber",
                    "a layer has turned these keys, so it needs that layer's Rope");
    detail::set_positions(slots_, history_, positions, slots_.turns);
  }

  /// The same for keys that `rope` has turned: it turns them on to their new positions. Any gap
  /// that evicted `RopePositions` left is closed too. The cache keeps each key as it was appended
  /// and turns that, so a key is rounded only once more however often it moves. With
  /// `values_in_keys`, the last columns of a head turn. Also throws if the Rope has another width,
  /// or a turned key is too large for the storage.
  template <std::same_as<Rope> AnyRope>
  void renumber(const NumberList<Index>& positions, const AnyRope& rope) {
    const char* const call = "KvCache::renumber";
    detail::check_key_positions(call, positions, size());
    const Index width = options().key_dim;
    const Index turning = rope.options().head_dim;
    detail::require(options().values_in_keys ? turning <= width : turning == width, call,
                    "the keys have the width ", width, ", but the Rope is for ", turning);
    const Index length = history_.rope_length > 0 ? history_.rope_length : next_position();
    detail::CacheRows<Storage, ValueStorage> turned = rows_;
    const auto turns = detail::turns_at(slots_, history_, positions);
    for (Index key = 0; key < size(); ++key) {
      const Index moved = turns.begin()[key].moved;
      const auto shift = [&](Scalar* row) {
        rope.shift(Heads<Scalar>(row + width - turning, {1, options().heads, 1, turning},
                                 {0, width, 0, 1}),
                   moved, length);
        return moved != 0;
      };
      if (moved != slots_.turns.begin()[key].moved) turned.turn_key(key, shift);
    }
    detail::set_positions(slots_, history_, positions, turns);
    if (size() == 0) return;
    rows_ = std::move(turned);
    if (std::exchange(history_.rope_length, length) == 0) history_.is_turned_by_caller = 1;
  }

  /// Adds each row's sum to the weight of its key. The rows are those that `KeyTotals` writes.
  /// Throws unless there is one for each key, and all are finite.
  template <detail::Dense M>
  void add_weights(const M& totals) {
    const auto view = detail::const_view_of(totals);
    const bool is_row = M::RowsAtCompileTime == 1;
    const Index count = is_row ? totals.cols() : totals.rows();
    detail::require(count == size(), "KvCache::add_weights", "there must be a row for each of the ",
                    size(), " keys, but there are ", count);
    const auto sum = [&](Index key) {
      double total = slots_.weights.begin()[key];
      for (Index c = 0; c < (is_row ? 1 : totals.cols()); ++c)
        total += detail::convert<double>(is_row ? view(0, 0, 0, key) : view(0, 0, key, c));
      return total;
    };
    for (Index key = 0; key < count; ++key)
      detail::require(detail::is_finite(sum(key)), "KvCache::add_weights", "the weight of key ",
                      key, " is ", sum(key));
    for (Index key = 0; key < count; ++key) slots_.weights.begin()[key] = sum(key);
  }

  /// Sets how many positions each of the newest keys is to live, where the default is forever; see
  /// `Expired`. Throws if there are more numbers than keys, or one is negative.
  void set_lifespans(const NumberList<Index>& lifespans) {
    const Index count = lifespans.size();
    detail::require(count <= size(), "KvCache::set_lifespans", "there are ", count,
                    " lifespans for ", size(), " keys");
    for (Index i = 0; i < count; ++i)
      detail::require(lifespans[i] >= 0, "KvCache::set_lifespans",
                      "a lifespan must not be negative, but is ", lifespans[i]);
    for (Index i = 0; i < count; ++i) slots_.lifespans.end()[i - count] = lifespans[i];
  }

  /// Drops the keys that the policy chooses, and returns how many. Throws if it names a slot that
  /// does not exist.
  template <EvictionPolicy Policy>
  Index evict(Policy&& policy) {
    listed_.clear();
    policy.choose(slots_.view(), listed_);
    if (listed_.empty()) return 0;
    std::sort(listed_.begin(), listed_.end());
    listed_.erase(std::unique(listed_.begin(), listed_.end()), listed_.end());
    detail::require(listed_.front() >= 0 && listed_.back() < size(), "KvCache::evict", "there are ",
                    size(), " slots, but the policy chose some from ", listed_.front(), " to ",
                    listed_.back());
    drop_listed();
    history_.last_eviction = std::max(history_.last_eviction, next_position());
    return std::ssize(listed_);
  }

  /// The sizes. With `key_positions` and `run_at`, this makes the cache a `KeySource`.
  [[nodiscard]] KeyShape key_shape() const { return rows_.key_shape(); }
  /// The position of each key that it holds.
  [[nodiscard]] KeyPositions key_positions(Index /*item*/) const {
    return {detail::counts_from_zero(slots_) ? std::span<const Index>() : slots_.positions,
            next_position(), history_.counted};
  }
  [[nodiscard]] KeyRun<Storage, ValueStorage> run_at(Index item, Index head, Index key) const {
    return rows_.run_at(item, head, key);
  }

 private:
  friend struct detail::CacheAccess;

  KvCache(const CacheOptions& options, Index page_tokens) : rows_(options, page_tokens) {}

  template <class Options>
  friend void check_masks(const KvCache& cache, const Shape& shape,
                          const detail::Sequence& sequence, Options options) {
    detail::check_rewind(cache.slots_.view(), cache.history_, shape, sequence, options);
  }
  friend const detail::CacheHistory& history_of(const KvCache& cache) { return cache.history_; }
  friend detail::CacheHistory& history_of(KvCache& cache) { return cache.history_; }

  friend const detail::SlotTable<>& table_of(const KvCache& cache) { return cache.slots_; }
  friend detail::SlotTable<>& table_of(KvCache& cache) { return cache.slots_; }

  /// Removes every key that was appended after this object was made.
  struct Undo {
    KvCache& cache;
    Index count = cache.size();
    Index length = cache.next_position();
    Index counted = cache.history_.counted;

    void operator()() const {
      cache.keep_first(count);
      cache.slots_.next_position = length;
      cache.history_.counted = counted;
    }
  };
  friend detail::Rollback<Undo> undo_of_appends(KvCache& cache) {
    return detail::Rollback<Undo>({cache});
  }

  [[nodiscard]] Index position_of(Index key) const { return slots_.positions.begin()[key]; }

  template <class M>
  auto checked_view(const char* name, const M& data, Index width) const {
    static_assert(detail::Real<detail::ScalarOf<M>>,
                  "nadaraya: a cache takes float, double, half or bfloat16");
    const auto whole = detail::const_view_of(data);
    const Axes& size = whole.shape();
    const Index heads = options().heads;
    detail::require(
        detail::Dense<M> ? size.dim == heads * width : size == Axes{1, heads, size.tokens, width},
        "KvCache::append", "the ", name, " must be ", heads, " heads of width ", width,
        " of one sequence, but are [", size.batch, ", ", size.heads, ", ", size.tokens, ", ",
        size.dim, "]");
    return detail::Dense<M> ? detail::split_columns(whole, heads) : whole;
  }

  template <class K>
  void append_rows(const NumberList<Index>* positions, const K& keys) {
    detail::require(options().values_in_keys, "KvCache::append", "this cache needs values too");
    const auto view = checked_view("keys", keys, options().key_dim);
    append_views(positions, view, view);
  }

  template <class K, class V>
  void append_rows(const NumberList<Index>* positions, const K& keys, const V& values) {
    detail::require(!options().values_in_keys, "KvCache::append",
                    "this cache has its values in its keys, and takes the keys alone");
    append_views(positions, checked_view("keys", keys, options().key_dim),
                 checked_view("values", values, options().value_dim));
  }

  template <class K, class V>
  void append_views(const NumberList<Index>* positions, const Heads<const K>& keys,
                    const Heads<const V>& values) {
    const Index count = keys.shape().tokens;
    detail::require(values.shape().tokens == count, "KvCache::append",
                    "there must be a value for each key, but there are ", count, " keys and ",
                    values.shape().tokens, " values");
    if (positions != nullptr) {
      detail::check_key_positions("KvCache::append", *positions, count);
      // The list may be a view of this cache's own positions, which are about to move.
      listed_.clear();
      for (Index i = 0; i < count; ++i) listed_.push_back((*positions)[i]);
    }
    auto undo = undo_of_appends(*this);
    slots_.reserve(size() + count);
    rows_.append(keys, values);
    for (Index i = 0; i < count; ++i)
      slots_.add(positions != nullptr ? listed_.begin()[i] : next_position(), history_.rope_offset);
    history_.counted =
        positions != nullptr ? 0 : std::min(history_.counted + count, detail::far_position);
    undo.commit();
  }

  void keep_first(Index keys) noexcept {
    if (history_.counted < detail::far_position)
      history_.counted = std::max<Index>(0, history_.counted - (size() - keys));
    rows_.keep_first(keys);
    slots_.keep_first(keys);
  }

  void drop_listed() {
    if (listed_.empty()) return;
    rows_.erase(listed_);
    slots_.erase(listed_);
  }

  detail::CacheRows<Storage, ValueStorage> rows_;
  detail::SlotTable<> slots_;
  detail::CacheHistory history_;
  std::vector<Index> listed_;  // scratch: the keys to drop, or the positions to append
};

}  // namespace nadaraya
