// The linear-time route. With w = phi(q) . phi(k), the keys that all later queries see fold into
// sum_j phi(k_j)^T v_j and sum_j phi(k_j), and only the few in between are scored pair by pair.
#pragma once

#include "nadaraya/detail/engine/forward.hpp"

namespace nadaraya::detail {

template <class T, class K>
FeatureMap<T> bind_features(const K& kernel, const Shape& shape) {
  if constexpr (Elementwise<decltype(K::feature_map)>) {
    return {&kernel, shape.query_dim, [](const void* self, const Scores<T>& rows, Index /*width*/) {
              transform(rows, [&map = static_cast<const K*>(self)->feature_map](const auto& x,
                                                                                Index, Index)
                                  NADARAYA_INLINE_LAMBDA { return map.of_element(x); });
            }};
  } else {
    const Index size = kernel.map_queries(Matrix<T>::Zero(1, shape.query_dim).eval()).cols();
    return {&kernel, size, [](const void* self, const Scores<T>& rows, Index width) {
              Eigen::Map<Matrix<T>, 0, Eigen::OuterStride<>> all(rows.data, rows.rows, rows.columns,
                                                                 Eigen::OuterStride<>(rows.stride));
              const Matrix<T> mapped =
                  static_cast<const K*>(self)->map_queries(Matrix<T>(all.leftCols(width)));
              require(mapped.rows() == all.rows() && mapped.cols() <= all.cols(), "Features",
                      "the map must keep the rows, and always give the same number of features");
              all.leftCols(mapped.cols()) = mapped;
            }};
  }
}

/// What the route assumes of the masks: all heads of a query see the same first keys with no hole,
/// and the next query sees those and at most one more. `is_prefix` only says that it pays to look.
template <class T>
bool shows_growing_prefixes(const Problem<T>& problem) {
  for (const AnyMask& mask : problem.masks) {
    if (!mask.is_prefix || mask.narrow == nullptr || mask.mark != nullptr ||
        mask.find_gaps != nullptr)
      return false;
  }
  if (problem.masks.empty()) return true;
  for (const Sequence& sequence : problem.sequences) {
    Index before = 0;
    for (Index i = 0; i < sequence.queries.size(); ++i) {
      for (Index head = 0; head < problem.shape.heads; ++head) {
        const Row row{head, sequence.queries.begin + i, sequence.query_position + i};
        Span positions = everywhere;
        for (const AnyMask& mask : problem.masks)
          mask.narrow(mask.self, sequence.batch, {&row, 1}, &positions);
        const Span keys = sequence.keys_at(positions);
        const Index growth = keys.size() - std::exchange(before, keys.size());
        if (!keys.empty() && keys.begin != sequence.keys.begin) return false;
        if (growth != 0 && (head > 0 || (i > 0 && growth != 1))) return false;
      }
    }
  }
  return true;
}

/// One key head of one sequence.
template <class T>
class Folding {
 public:
  static constexpr Index chunk = 24;       // queries that meet keys pair by pair
  static constexpr Index long_chunk = 96;  // rows at once where none do
  static constexpr Index folds_to_settle = 64;

  Folding(const Problem<T>& problem, Carver& memory)
      : problem_(problem),
        group_(problem.shape.group()),
        features_(problem.features.size),
        feature_stride_(
            (round_up(std::max(features_, problem.shape.query_dim), line<T>) / line<T> | 1) *
            line<T>),
        value_columns_(round_up(problem.shape.value_dim, line<T>)),
        sums_(long_chunk * group_, problem.shape.value_dim, memory),
        state_stride_(sums_.stride + line<T>),
        state_size_(features_ * state_stride_ + feature_stride_),
        recent_(memory.take<T>(state_size_)),
        settled_(memory.take<T>(state_size_)),
        whole_(memory.take<T>(state_size_)),
        queries_(memory.take<T>(long_chunk * group_ * feature_stride_)),
        keys_(memory.take<T>(long_chunk * feature_stride_)),
        key_columns_(
            Panels<T>::tall(memory.take<T>(Panels<T>::size_of_tall(features_, chunk)), features_)),
        values_{memory.take<T>(long_chunk * sums_.stride), sums_.stride},
        scores_{memory.take<T>(chunk * group_ * round_up(chunk, line<T>)),
                round_up(chunk, line<T>)},
        ones_(memory.take<T>(std::max({features_, chunk * group_, long_chunk}))),
        rows_(memory.take<Row>(long_chunk)),
        spans_(memory.take<Span>(long_chunk)),
        shown_(memory.take<Span>(chunk * group_)) {}

  void run(const Sequence& sequence, Index kv_head, const Output<T>& output) {
    sequence_ = &sequence;
    kv_head_ = kv_head;
    folded_ = sequence.keys.begin;
    folds_ = folds_in_whole_ = 0;
    std::fill_n(recent_, state_size_, T{0});
    std::fill_n(ones_, std::max({features_, chunk * group_, long_chunk}), T{1});
    const Index step = problem_.masks.empty() ? long_chunk : chunk;
    for (Index first = sequence.queries.begin; first < sequence.queries.end; first += step) {
      const Span queries = intersect({first, first + step}, sequence.queries);
      if (answer(queries, output)) continue;
      // A weight of 0 times NaN would let a hidden key through, and a lone query hides none.
      for (Index query = queries.begin; query < queries.end; ++query)
        answer({query, query + 1}, output);
    }
  }

 private:
  /// Returns false, with the keys that it hid not yet folded, if the sums are not finite.
  bool answer(Span queries, const Output<T>& output) {
    const Index rows = queries.size() * group_;
    find_ends(queries);
    const Index last_end = spans_[queries.size() - 1].end;
    const bool hides = spans_[0].end < last_end;
    // The keys that are scored start at the first query's own, so that each is loaded once.
    for (const Index end = hides ? last_end - queries.size() : last_end; folded_ < end;)
      fold(load_keys({folded_, std::min(end, folded_ + long_chunk)}));

    for (Index i = 0; i < group_; ++i) {
      const Strided from =
          rows_of(problem_.queries, sequence_->batch, kv_head_ * group_ + i, queries.begin);
      problem_.pack_queries(from, queries.size(), problem_.shape.query_dim, 1,
                            {queries_ + i * feature_stride_, group_ * feature_stride_});
    }
    map(queries_, rows);
    std::fill_n(sums_.largest, rows, T{0});
    std::fill_n(sums_.total, rows, T{0});
    T* const state = whole_state();
    multiply<T>(
        {queries_, feature_stride_, sums_.values, sums_.stride, rows, value_columns_, features_},
        {state, state_stride_});
    add_row_products(queries_, feature_stride_, rows, key_sum(state), features_, sums_.total);
    const Span scored{folded_, last_end};
    if (hides) {
      add_near_keys(load_keys(scored), queries.size());
      if (!all_finite(sums_.values, rows * sums_.stride)) return false;
      fold(scored);
    }
    for (Index row = 0; row < rows; ++row) {
      T* const values = sums_.values + row * sums_.stride;
      if (spans_[row / group_].end == sequence_->keys.begin) {
        sums_.total[row] = 0;
        std::fill_n(values, value_columns_, T{0});
      } else if (!problem_.normalization.divides && sums_.total[row] == 0) {
        // Signed weights may cancel in the total alone.
        sums_.total[row] =
            std::any_of(values, values + problem_.shape.value_dim, [](T x) { return x != 0; }) ? 1
                                                                                               : 0;
      }
    }
    output.finish({sequence_, kv_head_, queries, sequence_->keys}, sums_);
    return true;
  }

  /// Sets the keys that each query sees.
  void find_ends(Span queries) {
    for (Index i = 0; i < queries.size(); ++i) {
      rows_[i] = {kv_head_ * group_, queries.begin + i,
                  sequence_->query_position + queries.begin + i - sequence_->queries.begin};
      spans_[i] = everywhere;
    }
    for (const AnyMask& mask : problem_.masks)
      mask.narrow(mask.self, sequence_->batch, {rows_, static_cast<std::size_t>(queries.size())},
                  spans_);
    for (Index i = 0; i < queries.size(); ++i)
      spans_[i].end = sequence_->keys.begin + sequence_->keys_at(spans_[i]).size();
  }

  void map(T* rows, Index count) const {
    const Index columns = round_up(std::max(features_, problem_.shape.query_dim), line<T>);
    problem_.features.apply(problem_.features.self, {rows, feature_stride_, count, columns},
                            problem_.shape.query_dim);
    for (Index row = 0; row < count && features_ < columns; ++row)
      std::fill(rows + row * feature_stride_ + features_, rows + row * feature_stride_ + columns,
                T{0});
  }

  Span load_keys(Span keys) {
    problem_.copy_keys(sequence_->batch, kv_head_, keys, &KeyRun::keys, {keys_, feature_stride_});
    problem_.copy_keys(sequence_->batch, kv_head_, keys, &KeyRun::values, values_);
    map(keys_, keys.size());
    return keys;
  }

  void fold(Span keys) {
    multiply({keys_, 1, recent_, state_stride_, features_, value_columns_, keys.size(), ones_,
              feature_stride_},
             values_);
    multiply<T>(
        {ones_, 0, key_sum(recent_), 0, 1, round_up(features_, line<T>), keys.size(), ones_},
        {keys_, feature_stride_});
    folded_ = keys.end;
    if (++folds_ % folds_to_settle != 0) return;
    if (folds_ == folds_to_settle) std::fill_n(settled_, state_size_, T{0});
    transform(Scores<T>{recent_, 0, 1, state_size_},
              [settled = settled_]<class P>(const P& recent, Index, Index i)
                  NADARAYA_INLINE_LAMBDA {
                    P sum = P::load(settled + i);
                    P rest = recent;
                    carry(sum, rest);
                    sum.store(settled + i);
                    return rest;
                  });
  }

  /// A state is sum_j phi(k_j)^T v_j, and then this row, sum_j phi(k_j).
  [[nodiscard]] T* key_sum(T* state) const { return state + features_ * state_stride_; }

  T* whole_state() {
    if (folds_ < folds_to_settle) return recent_;
    if (std::exchange(folds_in_whole_, folds_) != folds_) {
      transform(Scores<T>{whole_, 0, 1, state_size_},
                [recent = recent_, settled = settled_]<class P>(const P&, Index, Index i)
                    NADARAYA_INLINE_LAMBDA { return P::load(settled + i) + P::load(recent + i); });
    }
    return whole_;
  }

  void add_near_keys(Span keys, Index queries) {
    pack<T, T>(Strided{reinterpret_cast<std::byte*>(keys_), 1, feature_stride_, sizeof(T)},
               features_, keys.size(), 1, key_columns_);
    for (Index row = 0; row < queries * group_; ++row)
      shown_[row] = {keys.begin, spans_[row / group_].end};
    // The first queries see only the first keys.
    for (Index first = 0; first < queries * group_; first += 12) {
      const Index rows = std::min<Index>(12, queries * group_ - first);
      const Span seen = shown_[first + rows - 1];
      const Scores<T> scores{scores_.data, scores_.stride, rows,
                             round_up(seen.size(), active_lanes<T>())};
      multiply({queries_ + first * feature_stride_, feature_stride_, scores.data, scores.stride,
                rows, scores.columns, features_},
               key_columns_);
      hide_outside(scores, shown_ + first, seen, T{0});
      add_row_sums(scores, false, sums_.total + first);
      multiply({scores.data, scores.stride, sums_.values + first * sums_.stride, sums_.stride, rows,
                value_columns_, seen.size(), ones_},
               values_);
    }
  }

  const Problem<T>& problem_;
  Index group_;
  Index features_;
  Index feature_stride_;
  Index value_columns_;
  Sums<T> sums_;
  Index state_stride_;
  Index state_size_;
  T* recent_;  // the state is kept in two parts, so that a large sum does not swallow new keys
  T* settled_;
  T* whole_;
  T* queries_;
  T* keys_;
  Panels<T> key_columns_;
  Panels<T> values_;
  Scores<T> scores_;
  T* ones_;
  Row* rows_;
  Span* spans_;
  Span* shown_;
  const Sequence* sequence_ = nullptr;
  Index kv_head_ = 0;
  Index folds_ = 0;
  Index folds_in_whole_ = 0;
  Index folded_ = 0;  // the end of the keys in the state
};

template <class T>
NADARAYA_ONCE void run_folded(const Problem<T>& problem, WorkspaceLoan& workspace,
                              const Results<T>& results) {
  const Shape& shape = problem.shape;
  const double work =
      static_cast<double>(shape.batch * shape.heads * (shape.queries + shape.keys)) *
      static_cast<double>(problem.features.size * shape.value_dim);
  run_tasks(
      problem.executor, workspace, std::ssize(problem.sequences) * shape.kv_heads, work,
      [&](Carver& memory) { Folding<T>(problem, memory); },
      [&](Index task, Carver& memory) {
        Folding<T>(problem, memory)
            .run(problem.sequences[static_cast<std::size_t>(task / shape.kv_heads)],
                 task % shape.kv_heads, {problem, results});
      });
}

}  // namespace nadaraya::detail
