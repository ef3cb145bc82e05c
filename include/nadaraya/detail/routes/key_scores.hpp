// The scores by which keys are ranked, tile by tile: the kernel's own, after the modifiers, and
// -inf for a hidden key. With weights for the heads, those of a group are added up.
#pragma once

#include "nadaraya/detail/engine/tile_loop.hpp"

namespace nadaraya::detail {

/// A call whose tiles hold such scores. The engine takes them for logs, and so hides by -inf.
template <class T>
class Ranking {
 public:
  Params<T> params;
  AnyView head_weights;  // rows x heads, or empty

  /// With `may_keep_logs`, modified weights stay logs, so that small ones keep their order.
  Ranking(const Params<T>& given, const AnyView& weights, bool may_keep_logs)
      : params(given), head_weights(weights), given_(given) {
    params.shape.value_dim = 0;
    params.kernel.gives_logs = true;
    if (given.kernel.gives_logs || given.modifiers.empty()) return;
    keeps_logs_ = may_keep_logs && weights.empty();
    params.modifiers = {};
    params.kernel.score = {this, [](const void* self, const Tile<T>& tile) {
                             static_cast<const Ranking*>(self)->modify_weights(tile);
                           }};
  }
  Ranking(const Ranking&) = delete;
  Ranking& operator=(const Ranking&) = delete;

  /// The lists of a query on one key head.
  [[nodiscard]] Index lists_in_group() const {
    return head_weights.empty() ? params.shape.group() : 1;
  }

  [[nodiscard]] bool has_plain_weights() const { return !given_.kernel.gives_logs; }

  /// From what is compared to what the caller gets.
  [[nodiscard]] T shown(T score) const { return keeps_logs_ ? std::exp(score) : score; }

 private:
  /// Modifiers change the log of a weight. A weight of 0 stays 0 and visible, unless they hide it.
  void modify_weights(const Tile<T>& tile) const {
    SpareScores<T> spare;
    const Tile<T> plain = spare.for_tile(tile);
    given_.kernel.score(plain);
    const auto weight_at =
        [weights = plain.scores]<class P>(const P&, Index row, Index column)
            NADARAYA_INLINE_LAMBDA { return P::load(weights.row(row) + column); };
    transform(tile.scores,
              [=]<class P>(const P& x, Index row, Index column) NADARAYA_INLINE_LAMBDA {
                const P weight = weight_at(x, row, column);
                return select(weight == 0, P(0), log(weight));
              });
    for (const TileFunction<T>& modifier : given_.modifiers) modifier(tile);
    transform(tile.scores, [=, logs = keeps_logs_]<class P>(const P& x, Index row,
                                                            Index column) NADARAYA_INLINE_LAMBDA {
      const P found = select(weight_at(x, row, column) == 0,
                             P(logs ? std::numeric_limits<T>::lowest() : 0), logs ? x : exp(x));
      return select(is_minus_infinity(x), x, found);
    });
  }

  const Params<T>& given_;
  bool keeps_logs_ = false;
};

/// Takes the scores of some lists of a block, from one on, against some keys.
template <class T>
using ScoreVisitor = Callback<const Scores<T>&, Index, Span>;

/// One worker's loop. List i of a block is of its query i / `lists_in_group`.
template <class T>
class ScoreLoop {
 public:
  ScoreLoop(const Schedule<T>& schedule, const AnyView& head_weights, Arena& memory)
      : shape_(schedule.params.shape),
        head_weights_(head_weights),
        loop_(schedule, memory),
        stride_(odd_stride<T>(schedule.tiling.tile_keys)),
        weights_(memory.take<T>(head_weights.empty() ? 0 : schedule.tiling.block_rows)),
        sums_(memory.take<T>(
            head_weights.empty() ? 0 : schedule.tiling.block_rows / shape_.group() * stride_)) {}

  void run(const Block& block, ScoreVisitor<T> visit, const SumsSoFar<T>* so_far = nullptr) {
    if (head_weights_.empty()) {
      return loop_.run(
          block, [&](const Tile<T>& tile, Index row) { visit(tile.scores, row, tile.keys); },
          so_far);
    }
    block.for_each_row(shape_.group(), [&](Index i, const QueryRow& row) {
      weights_[i] = static_cast<T>(
          head_weights_.get(0, 0, block.sequence->row_of_query(shape_, row.query), row.head));
    });
    Span keys;
    const auto flush = [&] {
      if (keys.empty()) return;
      const Scores<T> sums{sums_, stride_, block.queries.size(), round_up(keys.size(), line<T>)};
      transform(sums, []<class P>(const P& sum, Index, Index) NADARAYA_INLINE_LAMBDA {
        return select(sum == no_head, P(minus_infinity<T>()), sum);
      });
      visit(sums, 0, keys);
    };
    loop_.run(block, [&](const Tile<T>& tile, Index first_row) {
      if (keys.empty() || keys.begin != tile.key_tile->keys().begin) {
        flush();
        keys = tile.key_tile->keys();
        std::fill_n(sums_, block.queries.size() * stride_, no_head);
      }
      add_heads(tile.scores, first_row, sums_ + tile.in_key_tile.begin);
    });
    flush();
  }

 private:
  /// Marks a sum that has no term yet. A sum of terms may be -inf, and has to stay so.
  static constexpr T no_head = std::numeric_limits<T>::lowest();

  /// A key that is hidden in some heads has the sum of the others.
  void add_heads(const Scores<T>& scores, Index first_row, T* to) const {
    vectorized<T>([=, weights = weights_ + first_row, group = shape_.group(),
                   stride = stride_]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index row = 0; row < scores.rows; ++row) {
        T* const sums = to + (first_row + row) / group * stride;
        const P weight = weights[row];
        for (Index c = 0; c < scores.columns; c += P::lanes) {
          const P score = P::load(scores.row(row) + c);
          const P sum = P::load(sums + c);
          select(is_minus_infinity(score), sum,
                 fma(weight, score, select(sum == no_head, P(0), sum)))
              .store(sums + c);
        }
      }
    });
  }

  const Shape& shape_;
  const AnyView& head_weights_;
  TileLoop<T> loop_;
  Index stride_;
  T* weights_;
  T* sums_;
};

/// Fills `out`, which is rows x (lists * keys) and holds -inf.
template <class T>
NADARAYA_ONCE void write_key_scores(const Ranking<T>& ranking, WorkspaceLoan& workspace, T* out) {
  const Shape& shape = ranking.params.shape;
  const Index lists = ranking.lists_in_group();
  const Schedule<T> schedule(ranking.params, workspace);
  schedule.run(
      schedule.tiling.tasks,
      [&](Arena& memory) { ScoreLoop<T>(schedule, ranking.head_weights, memory); },
      [&](Index task, Arena& memory) {
        const Block block = schedule.tiling.block(task);
        ScoreLoop<T>(schedule, ranking.head_weights, memory)
            .run(block, [&](const Scores<T>& scores, Index first, Span keys) {
              for (Index i = first; i < first + scores.rows; ++i) {
                const Index row =
                    block.sequence->row_of_query(shape, block.queries.begin + i / lists);
                const Index list = (row * shape.kv_heads + block.kv_head) * lists + i % lists;
                std::copy_n(scores.row(i - first), keys.size(),
                            out + list * shape.keys + keys.begin);
              }
            });
      });
}

}  // namespace nadaraya::detail
