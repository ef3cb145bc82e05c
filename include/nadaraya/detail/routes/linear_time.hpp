// The linear-time route. With w = phi(q) . phi(k), the keys that all later queries see fold into a
// state, sum_j phi(k_j)^T v_j and sum_j phi(k_j). Only the few in between are scored pair by pair.
#pragma once

#include "nadaraya/detail/adapters/features.hpp"
#include "nadaraya/detail/backward/arrays.hpp"
#include "nadaraya/detail/engine/output.hpp"
#include "nadaraya/detail/engine/schedule.hpp"
#include "nadaraya/detail/ops/long_sum.hpp"
#include "nadaraya/detail/products/linear_chunk.hpp"
#include "nadaraya/detail/routes/linear_logs.hpp"

namespace nadaraya::detail {

/// Whether the masks allow this route: all heads of a query see the same first keys with no hole,
/// and the next query sees those and at most one more. A mask's `is_prefix` is only a hint that the
/// check is worth making.
template <class T>
bool shows_growing_prefixes(const Params<T>& params) {
  for (const TileMask& mask : params.masks) {
    if (!mask.is_prefix || mask.narrow == nullptr || mask.fill_row != nullptr ||
        mask.find_gaps != nullptr)
      return false;
  }
  if (params.masks.empty()) return true;
  for (const Sequence& sequence : params.sequences) {
    if (sequence.unordered_keys > 0) return false;
    Index before = 0;
    for (Index i = 0; i < sequence.queries.size(); ++i) {
      for (Index head = 0; head < params.shape.heads; ++head) {
        const QueryRow row{head, sequence.queries.begin + i,
                           sequence.position_of_query(sequence.queries.begin + i)};
        Span positions = everywhere;
        for (const TileMask& mask : params.masks)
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

/// The keys that each query of a block sees. `rows` is scratch.
template <class T>
void find_prefixes(const Params<T>& params, const Block& block, QueryRow* rows, Span* prefixes) {
  const Sequence& sequence = *block.sequence;
  const Index count = block.queries.size();
  for (Index i = 0, query = block.queries.begin; i < count; ++i, ++query) {
    rows[i] = {block.kv_head * params.shape.group(), query, sequence.position_of_query(query)};
    prefixes[i] = everywhere;
  }
  for (const TileMask& mask : params.masks)
    mask.narrow(mask.self, sequence.batch, {rows, static_cast<std::size_t>(count)}, prefixes);
  for (Index i = 0; i < count; ++i)
    prefixes[i] = {sequence.keys.begin, sequence.keys.begin + sequence.keys_at(prefixes[i]).size()};
}

/// The work of the forward pass, in multiply-adds.
template <class T>
double linear_work(const Shape& shape, const FeatureMap<T>& features) {
  return static_cast<double>(shape.batch * shape.heads * (shape.queries + shape.keys)) *
         static_cast<double>(features.size * shape.value_dim);
}

/// Runs a `Task(params, arguments..., memory)` for each key head of each sequence.
template <class Task, class T, class... Arguments>
void run_for_each_key_head(const Params<T>& params, WorkspaceLoan& workspace, double work,
                           const Arguments&... arguments) {
  const Index heads = params.shape.kv_heads;
  run_tasks(
      params.executor, workspace, std::ssize(params.sequences) * heads, work,
      [&](Arena& memory) { Task(params, arguments..., memory); },
      [&](Index task, Arena& memory) {
        Task(params, arguments..., memory)
            .run(params.sequences.begin()[task / heads], task % heads);
      });
}

/// A task: one key head of one sequence.
template <class T>
class LinearTask {
 public:
  LinearTask(const Params<T>& params, const FeatureMap<T>& features, const Results<T>& results,
             Arena& memory)
      : params_(params), features_(features), output_(params, results), memory_(memory) {}

  void run(const Sequence& sequence, Index kv_head) {
    block_ = {&sequence, kv_head, {}, sequence.keys};
    written_ = sequence.keys.begin;
    state_.clear();
    const Index step = params_.masks.empty() ? long_chunk : short_chunk;
    for (Index first = sequence.queries.begin; first < sequence.queries.end; first += step)
      answer(intersect({first, first + step}, sequence.queries));
  }

 private:
  // Multiples of the 6 rows of a register tile. The pairs of a chunk grow with its square.
  static constexpr Index short_chunk = 24;  // the queries of a chunk under a mask
  static constexpr Index long_chunk = 96;   // the rows of a chunk with no pairs to score
  static constexpr Index scored_rows = 12;
  static constexpr Index score_stride = round_up(short_chunk, line<T>);

  void answer(Span queries) {
    block_.queries = queries;
    const Index rows = queries.size() * group_;
    find_prefixes(params_, block_, rows_, ends_);
    const Index last_end = ends_[queries.size() - 1].end;
    const bool hides = ends_[0].end < last_end;
    // The keys that are scored start at the first query's own, so that each is loaded once.
    for (const Index end = hides ? last_end - queries.size() : last_end; written_ < end;)
      write(load_keys({written_, std::min(end, written_ + long_chunk)}));

    params_.queries.copy(block_, group_, queries_, stride_);
    map(queries_, rows);
    read(rows);
    if (hides) {
      const Span scored = load_keys({written_, last_end});
      add_pairs(scored, rows);
      write(scored);
    }
    bool has_logs = false;
    for (Index row = 0; row < rows; ++row) {
      if (ends_[row / group_].end == block_.keys.begin) {
        sums_.from(row).clear_sums(1);
      } else if (features_.apply_logs != nullptr && !are_safe(sums_.from(row))) {
        if (!std::exchange(has_logs, true)) {
          params_.queries.copy(block_, group_, queries_, stride_);
          logs_.map_in_place({queries_, stride_}, rows);
        }
        logs_.add_keys_before(block_, ends_[row / group_].end);
        logs_.answer(queries_ + row * stride_, sums_.from(row));
      } else if (!params_.normalization.divides && sums_.total[row] == 0) {
        // Signed weights may cancel in the total alone.
        sums_.total[row] = all_zero(sums_.from(row).values, sums_.width) ? 0 : 1;
      }
    }
    output_.finish(block_, sums_);
  }

  void map(T* data, Index count) const {
    map_rows(features_, {data, stride_, count, feature_columns_}, params_.shape.query_dim);
  }

  Span load_keys(Span keys) {
    params_.copy_keys(block_.sequence->batch, block_.kv_head, keys, keys_);
    params_.copy_values(block_.sequence->batch, block_.kv_head, keys, chunk_.values);
    map(keys_.data, keys.size());
    return keys;
  }

  /// sum_j phi(k_j), which follows the matrix of the state as one more row.
  [[nodiscard]] T* key_sum(T* state) const { return state + features_.size * state_stride_; }

  /// Adds the loaded keys and values to the state.
  void write(Span keys) {
    chunk_.write({state_.recent(), state_stride_, features_.size, value_columns_},
                 left_factor(keys_).transposed(), keys.size());
    multiply({.out = Rows<T>{key_sum(state_.recent()), 0, 1, round_up(features_.size, line<T>)},
              .a = {&one<T>, 0, 0},
              .depth = keys.size(),
              .rescale = adding<T>},
             keys_);
    state_.count_term();
    written_ = keys.end;
  }

  /// Sets the sums of the queries over all keys in the state.
  void read(Index rows) {
    T* const state = state_.whole();
    std::fill_n(sums_.running_max, rows, T{0});
    std::fill_n(sums_.total, rows, T{0});
    chunk_.read({sums_.values, sums_.stride, rows, value_columns_}, {queries_, stride_},
                {state, state_stride_}, features_.size);
    add_row_products(queries_, stride_, rows, key_sum(state), features_.size, sums_.total);
  }

  /// Scores the pairs within a chunk. It takes a few rows at a time, since the first queries see
  /// only the first keys.
  void add_pairs(Span keys, Index all_rows) {
    transpose_rows(keys_, keys.size(), features_.size, chunk_.key_columns);
    // A weight of 0 times NaN would let a hidden value through. Each row then stops at its own last
    // key, which gives the same bits.
    const bool has_nan = !all_finite(chunk_.values.data, keys.size() * sums_.stride);
    for (Index first = 0; first < all_rows; first += scored_rows) {
      const Index rows = std::min(scored_rows, all_rows - first);
      Span shown[scored_rows];
      for (Index row = 0; row < rows; ++row)
        shown[row] = {keys.begin, ends_[(first + row) / group_].end};
      const Span seen = shown[rows - 1];
      const Scores<T> scores{scores_, score_stride, rows, round_up(seen.size(), active_lanes<T>())};
      const RunningSums<T> sums = sums_.from(first);
      chunk_.score(scores, {queries_ + first * stride_, stride_});
      hide_outside(scores, shown, seen, T{0});
      add_row_sums(scores, false, sums.total);
      for (Index row = 0, step = has_nan ? 1 : rows; row < rows; row += step) {
        chunk_.attend({sums.values + row * sums.stride, sums.stride, step, sums.stride},
                      {scores.row(row), score_stride}, shown[row + step - 1].size());
      }
    }
  }

  const Params<T>& params_;
  const FeatureMap<T>& features_;
  Output<T> output_;
  Arena& memory_;
  Index group_ = params_.shape.group();
  Index feature_columns_ = round_up(std::max(features_.size, params_.shape.query_dim), line<T>);
  Index value_columns_ = round_up(params_.shape.value_dim, line<T>);
  Index stride_ = odd_stride<T>(feature_columns_);  // of the queries and the keys
  Index state_stride_ = value_columns_ + line<T>;
  RunningSums<T> sums_{long_chunk * group_, params_.shape.value_dim, memory_};
  LongSum<T> state_{features_.size * state_stride_ + round_up(features_.size, line<T>), memory_};
  T* queries_ = memory_.take<T>(long_chunk * group_ * stride_);
  Packed<T> keys_{memory_.take<T>(long_chunk * stride_), stride_};
  LinearChunk<T> chunk_{features_.size,
                        take_tall<T>(memory_, features_.size, short_chunk),
                        {memory_.take<T>(long_chunk * sums_.stride), sums_.stride}};
  T* scores_ = memory_.take<T>(scored_rows * score_stride);
  QueryRow* rows_ = memory_.take<QueryRow>(long_chunk);
  Span* ends_ = memory_.take<Span>(long_chunk);
  KeysInLogs<T> logs_{params_, features_, memory_};
  Block block_;
  Index written_ = 0;  // the end of the keys in the state
};

template <class T>
NADARAYA_ONCE void run_in_linear_time(const Params<T>& params, const FeatureMap<T>& features,
                                      WorkspaceLoan& workspace, const Results<T>& results) {
  run_for_each_key_head<LinearTask<T>>(params, workspace, linear_work(params.shape, features),
                                       features, results);
}

}  // namespace nadaraya::detail
