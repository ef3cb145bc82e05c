// Modifiers that add a number from a table. concepts/modifier.hpp explains their members.
#pragma once

#include <vector>

#include "nadaraya/concepts/modifier.hpp"
#include "nadaraya/core/any_view.hpp"
#include "nadaraya/core/list.hpp"

namespace nadaraya {

/// s -> s + table(i, j), by the indices of the query and the key. A bias of -inf hides the key as a
/// mask does, and is as fast: what it hides is skipped.
class Bias {
 public:
  static constexpr bool uses_positions = false;

  /// Takes a matrix of queries x keys or 1 x keys, or a view of [batch, heads, queries, keys] with
  /// 1 on any axis, of any floating-point type. Calls throw on another shape. With `slopes`, a
  /// positive one for each query head, a head adds the table times its slope, as ALiBi does in
  /// ggml.
  template <detail::Data M>
  requires detail::Real<detail::ScalarOf<M>>
  explicit Bias(M&& table, NumberList<double> slopes = {})
      : slopes_(std::move(slopes)), is_matrix_(detail::Dense<M>) {
    const auto view = detail::const_view_of(std::forward<M>(table));
    view_ = view;
    view_.strides = detail::broadcast_strides(view.shape(), view.strides());
    owner_ = view.owner();
  }

  [[nodiscard]] double bias_at(IndexedAt at) const {
    return slope_of(*this, at.head) * view_.get(at.batch, at.head, at.row, at.column);
  }

  void check(const Shape& shape) const {
    detail::check_pair_table(shape, "a Bias", view_.shape, is_matrix_);
    detail::require(slopes_.size() == 0 || slopes_.size() == shape.heads, shape.call,
                    "a Bias needs a slope for each of the ", shape.heads, " heads, but has ",
                    slopes_.size());
    for (Index i = 0; i < slopes_.size(); ++i)
      detail::require_positive(shape.call, "the slope of a Bias", slopes_[i]);
  }

 private:
  friend detail::Footprint footprint_of(const Bias& bias) { return footprint_of(bias.view_); }
  friend const detail::AnyView& pair_table_of(const Bias& bias) { return bias.view_; }
  friend bool has_slopes(const Bias& bias) { return bias.slopes_.size() > 0; }
  friend double slope_of(const Bias& bias, Index head) {
    return bias.slopes_.size() > 0 ? bias.slopes_[head] : 1;
  }

  NumberList<double> slopes_;
  detail::AnyView view_;
  std::shared_ptr<const void> owner_;
  bool is_matrix_;
};

/// How distances fall into the buckets of a `RelativeBias`.
struct RelativeBiasOptions {
  Index max_distance = 128;   ///< all distances from this one on share the last bucket
  bool bidirectional = true;  ///< false in a decoder, where all later keys share the first bucket
};

/// T5's bias: s -> s + table(bucket(key - query), head).
class RelativeBias {
 public:
  /// Copies the table, which is buckets x heads. Throws unless there are 2 buckets for each
  /// direction, and `max_distance` lies beyond those with one distance each. Calls throw unless
  /// there is a column for each query head.
  template <detail::Dense M>
  explicit RelativeBias(const M& table, const RelativeBiasOptions& options = {})
      : buckets_(table.rows()),
        heads_(table.cols()),
        max_distance_(options.max_distance),
        bidirectional_(options.bidirectional) {
    detail::require(
        exact_buckets() >= 1 && max_distance_ > exact_buckets() && max_distance_ < (1 << 24),
        "RelativeBias",
        "it needs 2 buckets for each direction, and a max_distance above half of those "
        "and below 2^24, but has ",
        buckets_, " buckets and a max_distance of ", max_distance_);
    const typename M::PlainObject plain = table;
    for (Index head = 0; head < heads_; ++head) {
      for (Index gap = -max_distance_; gap <= max_distance_; ++gap)
        by_distance_.push_back(detail::convert<double>(plain(bucket(gap), head)));
    }
  }

  /// The row of the table for a key that is `gap` positions after its query. Half of a direction's
  /// buckets hold one distance each, and the others grow geometrically up to `max_distance`.
  [[nodiscard]] Index bucket(Index gap) const {
    const Index count = buckets_ / (bidirectional_ ? 2 : 1);
    const Index first = bidirectional_ && gap > 0 ? count : 0;
    const Index distance = bidirectional_ ? std::abs(gap) : std::max<Index>(-gap, 0);
    const Index exact = exact_buckets();
    if (distance < exact) return first + distance;
    const auto log_ratio = [&](Index n) {
      return std::log(static_cast<double>(n) / static_cast<double>(exact));
    };
    // The quotient can be a whole number, which must not round down.
    const double step =
        static_cast<double>(count - exact) * log_ratio(distance) / log_ratio(max_distance_) + 1e-9;
    return first + std::min(count - 1, exact + static_cast<Index>(step));
  }

  [[nodiscard]] double bias_at(At at) const { return *entry(at.head, at.key - at.query); }

  /// All keys more than `max_distance` before the query share one bias, as do those after it.
  void bias_row(At first, Index count, const auto& add) const {
    const Index gap = first.key - first.query;
    const Index begin = std::clamp<Index>(-max_distance_ - gap, 0, count);
    const Index end = std::clamp<Index>(max_distance_ - gap, 0, count);
    add(entry(first.head, gap), 0, begin);
    add(entry(first.head, gap + begin), 1, end - begin);
    add(entry(first.head, gap + end), 0, count - end);
  }

  [[nodiscard]] std::pair<Index, Index> table_size() const { return {buckets_, heads_}; }
  [[nodiscard]] Index entry_at(At at) const { return bucket(at.key - at.query) * heads_ + at.head; }

  void check(const Shape& shape) const {
    detail::require(heads_ == shape.heads, shape.call,
                    "a RelativeBias needs a column for each of the ", shape.heads,
                    " heads, but has ", heads_);
  }

 private:
  [[nodiscard]] Index exact_buckets() const { return buckets_ / (bidirectional_ ? 4 : 2); }

  [[nodiscard]] const double* entry(Index head, Index gap) const {
    const Index most = max_distance_;
    return by_distance_.data() + head * (2 * most + 1) + most + std::clamp(gap, -most, most);
  }

  Index buckets_;
  Index heads_;
  Index max_distance_;
  bool bidirectional_;
  std::vector<double> by_distance_;  // the table, spread out to each head and distance
};

}  // namespace nadaraya
