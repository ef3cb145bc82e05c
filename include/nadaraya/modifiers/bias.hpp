// Modifiers that add a number from a table.
#pragma once

#include <vector>

#include "nadaraya/core/any_view.hpp"
#include "nadaraya/core/mask.hpp"
#include "nadaraya/core/modifier.hpp"
#include "nadaraya/detail/engine/tile.hpp"

namespace nadaraya {
namespace detail {

/// -inf on either side hides the pair, whatever the other holds.
template <class P>
NADARAYA_INLINE P add_bias(const P& score, const P& bias) {
  return select(is_minus_infinity(score) || is_minus_infinity(bias),
                P(minus_infinity<typename P::Scalar>()), score + bias);
}

/// Adds `count` biases, `step` apart, to a row of scores.
template <class T, class S>
void add_biases(T* scores, const S* biases, Index step, Index count) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    Index i = 0;
    for (; step == 1 && i + P::lanes <= count; i += P::lanes)
      add_bias(P::load(scores + i), P::load(biases + i)).store(scores + i);
    for (; i < count; i += P::lanes) {
      T gathered[static_cast<std::size_t>(P::lanes)] = {};
      for (Index lane = 0; lane < std::min(P::lanes, count - i); ++lane)
        gathered[lane] = convert<T>(biases[(i + lane) * step]);
      add_bias(P::load(scores + i), P::load(gathered)).store(scores + i);
    }
  });
}

}  // namespace detail

/// s -> s + bias(i, j), by the indices of the query and the key. It takes a matrix of queries x
/// keys or 1 x keys, or a view of [batch, heads, queries, keys] with 1 on any axis, of any
/// floating-point type. A bias of -inf hides the key as a mask does.
class Bias : public detail::TableModifier {
 public:
  static constexpr bool uses_positions = false;

  template <detail::Data M>
  requires detail::Real<detail::ScalarOf<M>>
  explicit Bias(M&& table) : is_matrix_(detail::Dense<M>) {
    const auto view = detail::const_view_of(std::forward<M>(table));
    view_ = view;
    view_.strides = detail::broadcast_strides(view.shape(), view.strides());
    owner_ = view.owner();
  }

  [[nodiscard]] double bias(const detail::Pair& at) const {
    return view_.get(at.batch, at.head, at.row, at.column);
  }

  template <class T>
  void add_to(const detail::Tile<T>& tile) const {
    for (Index row = 0; row < tile.scores.rows; ++row) {
      const detail::Pair at = tile.pair(row, 0);
      view_.visit(view_.address(at.batch, at.head, at.row, at.column), [&](const auto* biases) {
        detail::add_biases(tile.scores.row(row), biases, view_.strides.dim, tile.keys.size());
      });
    }
  }

  [[nodiscard]] const detail::AnyView& table() const { return view_; }

  [[nodiscard]] std::pair<Index, Index> entries() const {
    return {view_.shape.batch * view_.shape.heads * view_.shape.tokens, view_.shape.dim};
  }
  [[nodiscard]] Index entry_of(const detail::Pair& at) const {
    const Axes& n = view_.shape;
    const auto on = [](Index size, Index i) { return size == 1 ? 0 : i; };
    return ((on(n.batch, at.batch) * n.heads + on(n.heads, at.head)) * n.tokens +
            on(n.tokens, at.row)) *
               n.dim +
           on(n.dim, at.column);
  }

  void check(const Shape& shape) const {
    detail::check_pair_table(shape, "a Bias", view_.shape, is_matrix_);
  }

 private:
  detail::AnyView view_;
  std::shared_ptr<const void> owner_;
  bool is_matrix_;
};

struct RelativeBiasOptions {
  Index max_distance = 128;
  bool bidirectional = true;  ///< false in a decoder, where all later keys share the first bucket
};

/// T5's bias: s -> s + table(bucket(key - query), head). It copies the table, which is buckets x
/// heads. Throws unless there are enough buckets, and `max_distance` lies beyond those with one
/// distance each.
class RelativeBias : public detail::TableModifier {
 public:
  template <detail::Dense M>
  explicit RelativeBias(const M& table, RelativeBiasOptions options = {})
      : buckets_(table.rows()), heads_(table.cols()), options_(options) {
    detail::require(exact_buckets() >= 1 && options.max_distance > exact_buckets() &&
                        options.max_distance < (1 << 24),
                    "RelativeBias",
                    "it needs 2 buckets for each direction, and a max_distance above half of those "
                    "and below 2^24, but has ",
                    buckets_, " buckets and a max_distance of ", options.max_distance);
    const typename M::PlainObject plain = table;
    for (Index head = 0; head < heads_; ++head) {
      for (Index gap = -options.max_distance; gap <= options.max_distance; ++gap) {
        by_distance_.push_back(detail::convert<double>(plain(bucket(gap), head)));
      }
    }
  }

  /// The row of the table for a key that is `gap` positions after its query. Half of a direction's
  /// buckets hold one distance each, and the others grow geometrically up to `max_distance`.
  [[nodiscard]] Index bucket(Index gap) const {
    const Index count = buckets_ / (options_.bidirectional ? 2 : 1);
    const Index first = options_.bidirectional && gap > 0 ? count : 0;
    const Index distance = options_.bidirectional ? std::abs(gap) : std::max<Index>(-gap, 0);
    const Index exact = exact_buckets();
    if (distance < exact) return first + distance;
    const auto log_ratio = [&](Index n) {
      return std::log(static_cast<double>(n) / static_cast<double>(exact));
    };
    // The quotient can be a whole number, which must not round down.
    const double step = static_cast<double>(count - exact) * log_ratio(distance) /
                            log_ratio(options_.max_distance) +
                        1e-9;
    return first + std::min(count - 1, exact + static_cast<Index>(step));
  }

  [[nodiscard]] std::pair<Index, Index> entries() const { return {buckets_, heads_}; }
  [[nodiscard]] Index entry_of(const At& at) const {
    return bucket(at.key - at.query) * heads_ + at.head;
  }

  [[nodiscard]] double bias(const At& at) const { return *entry(at.head, at.key - at.query); }

  template <class T>
  void add_to(const detail::Tile<T>& tile) const {
    const Index count = tile.keys.size();
    for (Index row = 0; row < tile.scores.rows; ++row) {
      const At first = tile.pair(row, 0);
      const double* const begin = entry(first.head, first.key - first.query);
      const double* const last = entry(first.head, tile.pair(row, count - 1).key - first.query);
      T* const scores = tile.scores.row(row);
      if (begin == last) {
        detail::transform(detail::Scores<T>{scores, 0, 1, tile.scores.columns},
                          [far = *begin]<class P>(const P& score, Index, Index)
                              NADARAYA_INLINE_LAMBDA { return detail::add_bias(score, P(far)); });
        continue;
      }
      constexpr Index run = 64;
      std::array<T, run> biases;
      for (Index i = 0; i < count; i += run) {
        const Index length = std::min(run, count - i);
        for (Index j = 0; j < length; ++j)
          biases[static_cast<std::size_t>(j)] = static_cast<T>(bias(tile.pair(row, i + j)));
        detail::add_biases(scores + i, biases.data(), 1, length);
      }
    }
  }

  void check(const Shape& shape) const {
    detail::require(heads_ == shape.heads, shape.call,
                    "a RelativeBias needs a column for each of the ", shape.heads,
                    " heads, but has ", heads_);
  }

 private:
  [[nodiscard]] Index exact_buckets() const { return buckets_ / (options_.bidirectional ? 4 : 2); }

  [[nodiscard]] const double* entry(Index head, Index gap) const {
    const Index most = options_.max_distance;
    return by_distance_.data() + head * (2 * most + 1) + most + std::clamp(gap, -most, most);
  }

  Index buckets_;
  Index heads_;
  RelativeBiasOptions options_;
  std::vector<double> by_distance_;
};

}  // namespace nadaraya
