// The keys and values of one sequence, kept for decoding.
#pragma once

#include "nadaraya/core/list.hpp"
#include "nadaraya/core/rollback.hpp"
#include "nadaraya/transformer/cache_options.hpp"
#include "nadaraya/transformer/detail/encoder.hpp"
#include "nadaraya/transformer/detail/page_table.hpp"
#include "nadaraya/transformer/detail/rewind.hpp"
#include "nadaraya/transformer/eviction.hpp"

namespace nadaraya {

namespace detail {

template <class S>
concept CacheStorage = Real<S> ||(!Format<S>::is_plain && requires { typename Format<S>::Range; });

}  // namespace detail

/// `Storage` is float, double, Eigen::half, Eigen::bfloat16, or std::int8_t with a centre for each
/// row and a scale for each 32 columns. The cache grows by pages, and a copy shares them until it
/// writes. Each key keeps its position when others are evicted. A call that throws leaves the cache
/// as it was.
template <detail::CacheStorage Storage = float>
class KvCache {
 public:
  /// The scalar of the queries, unless those have 16 bits.
  using Scalar = detail::SumType<Storage>;

  /// Throws unless the sizes are positive.
  explicit KvCache(const CacheOptions& options)
      : options_(detail::checked(options)),
        keys_(options.heads, options.key_dim),
        values_(options.heads, options.values_in_keys ? 0 : options.value_dim),
        pages_({options.heads, options.page_tokens, {keys_.row_bytes(), values_.row_bytes()}}) {}

  KvCache(const KvCache&) = default;
  KvCache(KvCache&&) noexcept = default;
  KvCache& operator=(const KvCache& other) { return *this = KvCache(other); }
  KvCache& operator=(KvCache&&) noexcept = default;
  ~KvCache() = default;

  [[nodiscard]] const CacheOptions& options() const { return options_; }
  /// The keys that it holds.
  [[nodiscard]] Index size() const { return std::ssize(positions_); }
  /// The position that the next key gets: the length of the sequence, with what was evicted.
  [[nodiscard]] Index next_position() const { return next_position_; }

  // Qt defines a macro of this name.
#pragma push_macro("slots")
#undef slots
  /// Views that hold until the cache changes.
  [[nodiscard]] CacheSlots slots() const { return slots_of(*this); }
#pragma pop_macro("slots")

  /// The memory of its pages, shared ones too.
  [[nodiscard]] Index bytes() const { return pages_.bytes(); }

  /// Copies, as they were rounded: size x (heads * dim).
  [[nodiscard]] Matrix<Scalar> keys() const { return read(/*of_values=*/false, options().key_dim); }
  [[nodiscard]] Matrix<Scalar> values() const {
    return read(/*of_values=*/true, options().value_dim);
  }

  /// Makes room, so that appending up to this size allocates nothing. Throws if it is negative or
  /// overflows.
  void reserve(Index keys) {
    detail::require(keys >= 0, "KvCache::reserve", "the size must not be negative, but is ", keys);
    detail::checked_product("KvCache::reserve",
                            {keys, options().heads, options().key_dim + options().value_dim});
    detail::make_room(positions_, keys);
    detail::make_room(weights_, keys);
    detail::make_room(lifespans_, keys);
    keys_.reserve();
    values_.reserve();
    pages_.reserve(keys);
  }

  /// Takes matrices of tokens x (heads * dim), or views of [1, heads, tokens, dim]. Throws if a
  /// shape is wrong, or if a finite number is too large for the storage.
  template <detail::Data K, detail::Data V>
  void append(const K& keys, const V& values) {
    detail::require(!options().values_in_keys, "KvCache::append",
                    "this cache has its values in its keys, and takes the keys alone");
    append_views(checked_view("keys", keys, options().key_dim),
                 checked_view("values", values, options().value_dim));
  }

  /// The same for a cache with `values_in_keys`. Each form throws on the other kind of cache.
  template <detail::Data K>
  void append(const K& keys) {
    detail::require(options().values_in_keys, "KvCache::append", "this cache needs values too");
    const auto view = checked_view("keys", keys, options().key_dim);
    append_views(view, view);
  }

  /// Goes back to when the sequence had this length. What was evicted since stays so, and a call
  /// whose window needs such a key throws. Throws unless it is from 0 to `next_position()`.
  void truncate(Index length) {
    detail::require(0 <= length && length <= next_position_, "KvCache::truncate",
                    "the length must be from 0 to ", next_position_, ", but is ", length);
    keep_first(std::lower_bound(positions_.begin(), positions_.end(), length) - positions_.begin());
    next_position_ = length;
    if (size() == length) history_.last_eviction = history_.rewound_until = 0;
    if (length < history_.last_eviction) history_.rewound_until = history_.last_eviction;
  }

  /// Drops all keys, and starts again at position 0.
  void clear() { truncate(0); }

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
      double total = weights_[static_cast<std::size_t>(key)];
      for (Index c = 0; c < (is_row ? 1 : totals.cols()); ++c)
        total += detail::convert<double>(is_row ? view(0, 0, 0, key) : view(0, 0, key, c));
      return total;
    };
    for (Index key = 0; key < count; ++key)
      detail::require(detail::is_finite(sum(key)), "KvCache::add_weights", "the weight of key ",
                      key, " is ", sum(key));
    for (Index key = 0; key < count; ++key) weights_[static_cast<std::size_t>(key)] = sum(key);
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
    for (Index i = 0; i < count; ++i) lifespans_.end()[i - count] = lifespans[i];
  }

  /// Drops the keys that the policy chooses, and returns how many. Throws if it names no slot.
  template <EvictionPolicy Policy>
  Index evict(Policy&& policy) {
    evicted_.clear();
    policy.choose(slots_of(*this), evicted_);
    if (evicted_.empty()) return 0;
    std::sort(evicted_.begin(), evicted_.end());
    evicted_.erase(std::unique(evicted_.begin(), evicted_.end()), evicted_.end());
    detail::require(evicted_.front() >= 0 && evicted_.back() < size(), "KvCache::evict",
                    "there are ", size(), " slots, but the policy chose some from ",
                    evicted_.front(), " to ", evicted_.back());
    pages_.erase(evicted_);
    drop_evicted(positions_);
    drop_evicted(weights_);
    drop_evicted(lifespans_);
    history_.last_eviction = std::max(history_.last_eviction, next_position_);
    return std::ssize(evicted_);
  }

  /// These three make it a `KeySource`.
  [[nodiscard]] KeyShape key_shape() const {
    return {1, options_.heads, size(), options_.key_dim, options_.value_dim};
  }
  [[nodiscard]] KeyPositions key_positions(Index /*item*/) const {
    return {size() < next_position_ ? positions_ : std::span<const Index>(), next_position_};
  }
  [[nodiscard]] KeyRun<Storage> run_at(Index /*item*/, Index head, Index key) const {
    const auto [page, used] = pages_.find(key);
    const RowRun<Storage> keys = keys_.rows_at(page->row(0, head, used.begin), head);
    if (options_.values_in_keys) return {keys, keys, used.size()};
    return {keys, values_.rows_at(page->row(1, head, used.begin), head), used.size()};
  }

 private:
  static constexpr Index endless = std::numeric_limits<Index>::max();

  template <class... Masks>
  friend void check_masks(const KvCache& cache, const Shape& shape,
                          const detail::Sequence& sequence, const Masks&... masks) {
    detail::check_rewind(slots_of(cache), cache.history_, shape, sequence, masks...);
  }
  friend const detail::CacheHistory& history_of(const KvCache& cache) { return cache.history_; }
  friend detail::CacheHistory& history_of(KvCache& cache) { return cache.history_; }
  friend CacheSlots slots_of(const KvCache& cache) {
    return {cache.positions_, cache.weights_, cache.lifespans_, cache.next_position_};
  }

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

  template <class K, class V>
  void append_views(const Heads<const K>& keys, const Heads<const V>& values) {
    const Index count = keys.shape().tokens;
    detail::require(values.shape().tokens == count, "KvCache::append",
                    "there must be a value for each key, but there are ", count, " keys and ",
                    values.shape().tokens, " values");
    detail::Rollback rollback([this, before = size()] { keep_first(before); });
    for (Index i = 0; i < count; ++i) {
      positions_.push_back(next_position_ + i);
      weights_.push_back(0);
      lifespans_.push_back(endless);
    }
    pages_.append(count, [&](const detail::Page& page, Index slot, Span tokens) {
      for (Index head = 0; head < options_.heads; ++head) {
        keys_.write(keys, head, tokens, next_position_, page.row(0, head, slot));
        values_.write(values, head, tokens, next_position_, page.row(1, head, slot));
      }
    });
    next_position_ += count;
    rollback.commit();
  }

  void keep_first(Index keys) noexcept {
    pages_.truncate(keys);
    positions_.erase(positions_.begin() + keys, positions_.end());
    weights_.erase(weights_.begin() + keys, weights_.end());
    lifespans_.erase(lifespans_.begin() + keys, lifespans_.end());
  }

  template <class X>
  void drop_evicted(std::vector<X>& items) const {
    auto kept = items.begin() + evicted_.front();
    for (std::size_t i = 0; i < evicted_.size(); ++i) {
      kept =
          std::copy(items.begin() + evicted_[i] + 1,
                    i + 1 < evicted_.size() ? items.begin() + evicted_[i + 1] : items.end(), kept);
    }
    items.erase(kept, items.end());
  }

  [[nodiscard]] Matrix<Scalar> read(bool of_values, Index width) const {
    Matrix<Scalar> out(size(), options_.heads * width);
    Matrix<Scalar> padded(size(), detail::round_up(width, detail::line<Scalar>));
    for (Index head = 0; head < options_.heads && size() > 0; ++head) {
      detail::bind_keys<Scalar>(*this).copy(0, head, {0, size()}, of_values, width,
                                            {padded.data(), padded.cols()});
      out.middleCols(head * width, width) = padded.leftCols(width);
    }
    return out;
  }

  CacheOptions options_;
  detail::Encoder<Storage> keys_;
  detail::Encoder<Storage> values_;
  detail::PageTable<> pages_;
  std::vector<Index> positions_;
  std::vector<double> weights_;
  std::vector<Index> lifespans_;
  std::vector<Index> evicted_;  // kept for its memory
  Index next_position_ = 0;
  detail::CacheHistory history_;
};

}  // namespace nadaraya
