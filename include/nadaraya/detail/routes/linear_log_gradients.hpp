// The backward pass for the queries of linear_logs.hpp. With the log L_i of a query's total, a pair
// has the share e^(a_ic + b_jc - L_i) in feature c, and its log has the gradient G_i . V_j, for
// G_i = (g_i, -d_i) and V_j = (v_j, 1). As in linear_gradients.hpp, the keys are summed forwards
// and the queries backwards.
#pragma once

#include "nadaraya/detail/backward/features.hpp"
#include "nadaraya/detail/backward/loop.hpp"
#include "nadaraya/detail/routes/linear_time.hpp"

namespace nadaraya::detail {

/// Whether a row's gradients have to come from the logs of the features.
template <class T>
bool needs_logs(const FeatureMap<T>& map, const Normalizer<T>& by) {
  return map.apply_logs != nullptr && !by.is_empty && (by.shift != 0 || !is_safe_total(by.divisor));
}

/// A task: one key head of one sequence. It adds to the gradients from `LinearGradientTask`.
template <class T>
class LogGradientTask {
 public:
  LogGradientTask(const Params<T>& params, const BackwardParams<T>& back, const FeatureMap<T>& map,
                  FeaturesBackward<T> of_map, Arena& memory)
      : params_(params), back_(back), map_(map), unmap_(of_map), memory_(memory) {}

  void run(const Sequence& sequence, Index kv_head) {
    block_ = {&sequence, kv_head, {}, sequence.keys};
    for (Index i = 0; i < divide_up(sequence.queries.size(), chunk); ++i) go_forwards(i);
    if (wanted_.empty()) return;
    logs_.sums.clear();
    for (Index end = last_key_; end > sequence.keys.begin; end -= chunk)
      go_backwards({std::max(sequence.keys.begin, end - chunk), end});
  }

 private:
  static constexpr Index chunk = KeysInLogs<T>::chunk;

  [[nodiscard]] Index batch() const { return block_.sequence->batch; }
  [[nodiscard]] Index head_of(Index row) const { return block_.kv_head * group_ + row % group_; }
  [[nodiscard]] Index query_of(Index row) const { return block_.queries.begin + row / group_; }
  [[nodiscard]] Index index_of(Index row) const {
    return row_index(params_.shape, *block_.sequence, query_of(row), head_of(row));
  }
  [[nodiscard]] Index end_of(Index row) const { return prefixes_.begin()[row / group_].end; }

  /// Loads a chunk of the queries, unless none of them needs the logs.
  bool load_queries(Index number) {
    block_.queries = Tiling::piece(block_.sequence->queries, chunk, number);
    const Index rows = block_.queries.size() * group_;
    std::array<QueryRow, chunk> scratch;
    find_prefixes(params_, block_, scratch.data(), prefixes_.data());
    bool any = false;
    for (Index row = 0; row < rows && !any; ++row)
      any = needs_logs(map_, back_.normalizer_at(index_of(row)));
    if (!any) return false;
    back_.gradient.copy(block_, group_, gradient_.data, gradient_.row_stride);
    params_.queries.copy(block_, group_, queries_.data, queries_.row_stride);
    logs_.map_in_place(queries_, rows);
    return true;
  }

  [[nodiscard]] bool is_wanted(Index row) const {
    return needs_logs(map_, back_.normalizer_at(index_of(row))) &&
           end_of(row) > block_.keys.begin &&
           !back_.is_unused(index_of(row), gradient_.address(row, 0));
  }

  /// Makes G the current row of the sums, and returns -L.
  [[nodiscard]] double take_row(Index row) const {
    const Normalizer<T> by = back_.normalizer_at(index_of(row));
    logs_.sums.set_row(gradient_.address(row, 0), -back_.dots[index_of(row)]);
    return -(by.shift + std::log(double{by.divisor}));
  }

  void go_forwards(Index number) {
    if (!load_queries(number)) return;
    const Index rows = block_.queries.size() * group_;
    std::fill_n(of_logs_.data, rows * of_logs_.row_stride, T{0});
    for (Index row = 0; row < rows; ++row) {
      if (!is_wanted(row)) continue;
      wanted_ = hull(wanted_, {query_of(row), query_of(row) + 1});
      last_key_ = end_of(row);
      logs_.add_keys_before(block_, last_key_);
      logs_.sums.weigh(queries_.address(row, 0), take_row(row));
      logs_.sums.write_dots(of_logs_.address(row, 0));
    }
    params_.queries.copy(block_, group_, inputs_.data, inputs_.row_stride);
    unmap(rows);
    for (Index row = 0; row < rows; ++row) {
      if (is_wanted(row))
        add_to(back_.of_queries, head_of(row), query_of(row), of_logs_.address(row, 0));
    }
  }

  /// Adds the queries that see this key to the sums, unless they are there already.
  void add_queries_that_see(Index key) {
    for (; !wanted_.empty(); --wanted_.end) {
      const Index query = wanted_.end - 1;
      if (!block_.queries.contains(query) || !has_queries_)
        has_queries_ = load_queries((query - block_.sequence->queries.begin) / chunk);
      const Index first = (query - block_.queries.begin) * group_;
      if (end_of(first) <= key) return;
      for (Index row = first; has_queries_ && row < first + group_; ++row) {
        if (is_wanted(row)) logs_.sums.add(queries_.address(row, 0), take_row(row));
      }
    }
  }

  void go_backwards(Span keys) {
    logs_.load(block_, keys);
    std::fill_n(of_logs_.data, keys.size() * of_logs_.row_stride, T{0});
    for (Index j = keys.size() - 1; j >= 0; --j) {
      add_queries_that_see(keys.begin + j);
      logs_.sums.weigh(logs_.keys.address(j, 0), 0);
      logs_.sums.set_row(logs_.values.address(j, 0), 1);
      logs_.sums.write_dots(of_logs_.address(j, 0));
      logs_.sums.mix();
      add_to(back_.of_values, block_.kv_head, keys.begin + j, logs_.sums.row());
    }
    params_.copy_keys(batch(), block_.kv_head, keys, inputs_);
    unmap(keys.size());
    for (Index j = 0; j < keys.size(); ++j)
      add_to(back_.of_keys, block_.kv_head, keys.begin + j, of_logs_.address(j, 0));
  }

  void unmap(Index rows) const {
    unmap_(logs_.map, of_logs_.block(rows, round_up(map_.size, line<T>)), inputs_.data,
           params_.shape.query_dim);
  }

  template <class Number>
  void add_to(const Heads<T>& to, Index head, Index token, const Number* row) const {
    for (Index c = 0; c < to.shape().dim; ++c)
      to(batch(), head, token, c) += static_cast<T>(row[c]);
  }

  const Params<T>& params_;
  const BackwardParams<T>& back_;
  const FeatureMap<T>& map_;
  FeaturesBackward<T> unmap_;
  Arena& memory_;
  Index group_ = params_.shape.group();
  Index most_rows_ = chunk * group_;
  KeysInLogs<T> logs_{params_, map_, memory_};
  Packed<T> queries_ = take_rows<T>(memory_, most_rows_, logs_.columns);
  Packed<T> gradient_ = take_rows<T>(memory_, most_rows_, params_.shape.value_dim);
  Packed<T> inputs_ = take_rows<T>(memory_, most_rows_, logs_.columns);
  Packed<T> of_logs_ = take_rows<T>(memory_, most_rows_, logs_.columns);
  std::array<Span, chunk> prefixes_;
  Block block_;
  Span wanted_;  // holds the queries that need the logs, and are not yet in the backward sums
  Index last_key_ = 0;  // one past the last key that they see
  bool has_queries_ = false;
};

}  // namespace nadaraya::detail
