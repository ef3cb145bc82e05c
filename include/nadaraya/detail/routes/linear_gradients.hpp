// The backward pass of the linear-time route. With q and k for the features, the total Z_i, and the
// g and d of backward/loop.hpp, let G_i = (g_i, -d_i) / Z_i and V_j = (v_j, 1). A weight then has
// the gradient G_i . V_j, and the sums over pairs fold into two states:
//
//   forwards:   S = sum_j V_j^T k_j    gives a query   G_i S
//   backwards:  R = sum_i G_i^T q_i    gives a key     V_j R,  and its value  k_j R^T
//
// Only the pairs within a chunk are taken one by one.
#pragma once

#include "nadaraya/detail/routes/linear_log_gradients.hpp"

namespace nadaraya::detail {

/// A task: one key head of one sequence.
template <class T>
class LinearGradientTask {
 public:
  LinearGradientTask(const Params<T>& params, const BackwardParams<T>& back,
                     const FeatureMap<T>& map, FeaturesBackward<T> unmap, Arena& memory)
      : params_(params), back_(back), map_(map), unmap_(unmap), memory_(memory) {}

  void run(const Sequence& sequence, Index kv_head) {
    block_ = {&sequence, kv_head, {}, sequence.keys};
    const Index chunks = divide_up(sequence.queries.size(), chunk);
    state_.clear();
    next_key_ = sequence.keys.begin;
    ahead_ = chunk;
    for (Index i = 0; i < chunks; ++i) go_forwards(Tiling::piece(sequence.queries, chunk, i));
    state_.clear();
    ahead_ = -chunk;
    for (Index i = chunks - 1; i >= 0; --i) go_backwards(Tiling::piece(sequence.queries, chunk, i));
    finish_keys_from(sequence.keys.begin);
  }

 private:
  static constexpr Index chunk = 24;

  static bool is_finite_block(const Packed<T>& matrix, Index count, Index columns) {
    for (Index row = 0; row < count; ++row) {
      if (!all_finite(matrix.address(row, 0), columns)) return false;
    }
    return true;
  }

  [[nodiscard]] Index row_count() const { return block_.queries.size() * group_; }
  [[nodiscard]] Index batch() const { return block_.sequence->batch; }
  [[nodiscard]] Index value_columns() const { return round_up(value_dim_, line<T>); }

  /// Prefetches the next chunk of these rows. The processor does not do that by itself, since the
  /// task reads several arrays in turn, and its second pass runs backwards.
  void prefetch_next(const StoredRows& rows, Index width) const {
    if (rows.addresses != nullptr || rows.column_stride != 1) return;
    const Index step = rows.row_stride * rows.element_bytes;
    const Index bytes = std::min(width * rows.element_bytes, step);
    for (Index row = ahead_; row < ahead_ + chunk; ++row) {
      for (Index i = 0; i < bytes; i += 64) {
        prefetch_line<true>(reinterpret_cast<std::uintptr_t>(rows.data) +
                            static_cast<std::uintptr_t>(row * step + i));
      }
    }
  }
  void prefetch_next_queries(const AnyView& view) const {
    for (Index i = 0; i < group_; ++i) {
      prefetch_next(rows_of(view, batch(), block_.kv_head * group_ + i, block_.queries.begin),
                    view.shape.dim);
    }
  }
  void prefetch_next_keys(Span keys, bool of_values) const {
    RowAddresses unused;
    const StoredKeys<T> found = params_.keys.locate(params_.keys.self, batch(), block_.kv_head,
                                                    {keys.begin, keys.begin + 1}, unused);
    prefetch_next((of_values ? found.values : found.keys).rows, of_values ? value_dim_ : width_);
  }

  [[nodiscard]] Packed<T> as_state(T* sums) const { return {sums, odd_stride<T>(map_.size)}; }

  /// Sets `shown_`, and returns the keys that only some of these queries see. All of them see the
  /// keys before those.
  Span start_chunk(Span queries) {
    block_.queries = queries;
    const Span keys = block_.keys;
    const bool is_first = queries.begin == block_.sequence->queries.begin;
    std::array<QueryRow, chunk + 1> rows;
    std::array<Span, chunk + 1> prefixes;
    Block with_previous = block_;
    with_previous.queries.begin -= is_first ? 0 : 1;
    find_prefixes(params_, with_previous, rows.data(), prefixes.data());
    const Span* const own = prefixes.data() + (is_first ? 0 : 1);
    for (Index row = 0; row < row_count(); ++row) shown_[row] = own[row / group_];
    const Index end = own[queries.size() - 1].end;
    if (own[0].end == end) return {end, end};
    return {is_first ? std::max(keys.begin, own[0].end - 1) : prefixes[0].end, end};
  }

  /// Copies the queries, before the feature map. Idle rows become 0.
  void load_queries(const Packed<T>& to) const {
    params_.queries.copy(block_, group_, to.data, to.row_stride);
    prefetch_next_queries(params_.queries.view);
    for (Index row = 0; row < row_count(); ++row) {
      if (is_idle_[row]) std::fill_n(to.address(row, 0), width_, T{0});
    }
  }

  /// Sets `gradient_` to G, and marks the idle rows. The first pass also finds each d.
  void load_gradient(bool has_dots) {
    back_.gradient.copy(block_, group_, gradient_.data, gradient_.row_stride);
    prefetch_next_queries(back_.gradient.view);
    T shares[strip_rows];
    for (Index first = 0; first < row_count(); first += strip_rows) {
      const Index count = std::min(strip_rows, row_count() - first);
      T dots[strip_rows];
      for (Index i = 0, row = first; i < count; ++i, ++row) {
        const Index query = block_.queries.begin + row / group_;
        const Index head = block_.kv_head * group_ + row % group_;
        const Index index = row_index(params_.shape, *block_.sequence, query, head);
        const Normalizer<T> by = back_.normalizer_at(index);
        if (!has_dots) back_.find_dot(index, gradient_.address(row, 0), batch(), head, query);
        is_idle_[row] = by.is_empty || shown_[row].empty() || needs_logs(map_, by) ||
                        back_.is_unused(index, gradient_.address(row, 0));
        shares[i] = is_idle_[row] ? 0 : 1 / by.divisor;
        dots[i] = is_idle_[row] ? 0 : -back_.dots[index] * shares[i];
      }
      transform(gradient_.from(first, 0).block(count, value_columns()),
                [share = +shares]<class P>(const P& g, Index row, Index)
                    NADARAYA_INLINE_LAMBDA { return times_unless_zero(P(share[row]), g); });
      for (Index i = 0; i < count; ++i) *gradient_.address(first + i, value_dim_) = dots[i];
    }
  }

  void map(const Packed<T>& rows, Index count) const {
    map_rows(map_, {rows.data, rows.row_stride, count, round_up(widest_, line<T>)}, width_);
  }

  void load_keys(Span keys) const {
    params_.copy_keys(batch(), block_.kv_head, keys, keys_);
    prefetch_next_keys(keys, /*of_values=*/false);
    map(keys_, keys.size());
    params_.copy_values(batch(), block_.kv_head, keys, values_);
    prefetch_next_keys(keys, /*of_values=*/true);
    for (Index j = 0; j < keys.size(); ++j) *values_.address(j, value_dim_) = 1;
  }

  /// state += a^T b
  void write(const Packed<T>& a, const Packed<T>& b, Index count) {
    multiply({.out = as_state(state_.recent()).block(value_dim_ + 1, columns_),
              .a = left_factor(a).transposed(),
              .depth = count,
              .rescale = adding<T>},
             b);
    state_.count_term();
    is_transposed_ = false;
  }

  /// pairs = a b^T over `depth` columns, and 0 where a query is idle or does not see a key.
  void find_pairs(const Packed<T>& a, const Packed<T>& b, Index depth, Span keys) const {
    transpose_rows(b, keys.size(), depth, key_columns_);
    const Rows<T> pairs = pairs_.block(row_count(), keys.size());
    multiply({.out = pairs, .a = left_factor(a), .depth = depth}, key_columns_);
    hide_outside(pairs, shown_, keys, T{0});
    for (Index row = 0; row < row_count(); ++row) {
      if (is_idle_[row]) std::fill_n(pairs.row(row), keys.size(), T{0});
    }
  }

  /// Adds pairs * keys to the gradient of the queries' features. A hidden pair's 0 times NaN would
  /// be NaN, so if a key is not finite, each row stops at its own last key. That gives the same
  /// bits.
  void add_to_queries(Span keys) const {
    const Index step = is_finite_block(keys_, keys.size(), columns_) ? row_count() : 1;
    for (Index row = 0; row < row_count(); row += step) {
      multiply({.out = of_features_.from(row, 0).block(step, columns_),
                .a = left_factor(pairs_.from(row, 0)),
                .depth = intersect(shown_[row + step - 1], keys).size(),
                .rescale = adding<T>},
               keys_);
    }
  }

  /// to += pairs^T b. Likewise, if b has a NaN, each key starts at the first row that sees it.
  void add_to_keys(const Packed<T>& to, Index columns, const Packed<T>& b, Span keys) const {
    const Index step = is_finite_block(b, row_count(), columns) ? keys.size() : 1;
    for (Index j = 0, row = 0; j < keys.size(); j += step) {
      while (shown_[row].end <= keys.begin + j) ++row;
      multiply({.out = to.from(j, 0).block(step, columns),
                .a = left_factor(pairs_.from(row, j)).transposed(),
                .depth = row_count() - row,
                .rescale = adding<T>},
               b.from(row, 0));
    }
  }

  void go_forwards(Span queries) {
    const Span paired = start_chunk(queries);
    while (next_key_ < paired.begin) {
      const Span keys{next_key_, std::min(paired.begin, next_key_ + chunk)};
      load_keys(keys);
      write(values_, keys_, keys.size());
      next_key_ = keys.end;
    }
    load_gradient(/*has_dots=*/false);
    const Rows<T> out = of_features_.block(row_count(), columns_);
    multiply({.out = out, .a = left_factor(gradient_), .depth = value_dim_ + 1},
             as_state(state_.whole()));
    prefetch_next_queries(back_.out);
    if (!paired.empty()) {
      load_keys(paired);
      find_pairs(gradient_, values_, value_dim_ + 1, paired);
      add_to_queries(paired);
      write(values_, keys_, paired.size());
      next_key_ = paired.end;
    }
    prefetch_next_queries(back_.of_queries);
    load_queries(inputs_);
    unmap_(map_, out, inputs_.data, width_);
    for (Index row = 0; row < row_count() && width_ > 0; ++row) {
      if (is_idle_[row]) continue;
      std::copy_n(out.row(row), width_,
                  &back_.of_queries(batch(), block_.kv_head * group_ + row % group_,
                                    queries.begin + row / group_, 0));
    }
  }

  void go_backwards(Span queries) {
    const Span paired = start_chunk(queries);
    finish_keys_from(paired.end);
    load_gradient(/*has_dots=*/true);
    load_queries(queries_);
    map(queries_, row_count());
    for (Index row = 0; row < row_count(); ++row) {
      if (is_idle_[row]) std::fill_n(queries_.address(row, 0), columns_, T{0});
    }
    // Keys that only idle queries see keep their gradients of 0, whatever they hold.
    Span used{paired.begin, has_queries_ ? paired.end : paired.begin};
    for (Index row = 0; row < row_count(); ++row) {
      if (!is_idle_[row]) used.end = std::max(used.end, shown_[row].end);
    }
    if (!used.empty()) {
      read(used);
      find_pairs(gradient_, values_, value_dim_ + 1, used);
      add_to_keys(of_features_, columns_, queries_, used);
      find_pairs(queries_, keys_, map_.size, used);
      add_to_keys(of_values_, value_columns(), gradient_, used);
      store(used);
    }
    next_key_ = std::min(next_key_, paired.begin);
    write(gradient_, queries_, row_count());
    has_queries_ = has_queries_ || std::count(is_idle_, is_idle_ + row_count(), false) > 0;
  }

  /// Sets the gradients that some keys and their values get from the queries in the state.
  void read(Span keys) {
    load_keys(keys);
    const Packed<T> state = as_state(state_.whole());
    if (!std::exchange(is_transposed_, true))
      transpose_rows(state, value_dim_, map_.size, transposed_);
    multiply({.out = of_features_.block(keys.size(), columns_),
              .a = left_factor(values_),
              .depth = value_dim_ + 1},
             state);
    multiply({.out = of_values_.block(keys.size(), value_columns()),
              .a = left_factor(keys_),
              .depth = map_.size},
             transposed_);
  }

  void store(Span keys) {
    params_.copy_keys(batch(), block_.kv_head, keys, inputs_);
    unmap_(map_, of_features_.block(keys.size(), columns_), inputs_.data, width_);
    for (const auto& [from, to] :
         {std::pair(&of_features_, &back_.of_keys), std::pair(&of_values_, &back_.of_values)}) {
      for (Index j = 0; j < keys.size() && !to->empty(); ++j)
        std::copy_n(from->address(j, 0), to->shape().dim,
                    &(*to)(batch(), block_.kv_head, keys.begin + j, 0));
      prefetch_next(rows_of(*to, batch(), block_.kv_head, keys.begin), to->shape().dim);
    }
    next_key_ = keys.begin;
  }

  /// Stores the gradients of the remaining keys from `first` on, which no earlier query sees.
  void finish_keys_from(Index first) {
    if (!has_queries_) next_key_ = std::min(next_key_, first);
    while (next_key_ > first) {
      const Span keys{std::max(first, next_key_ - chunk), next_key_};
      read(keys);
      store(keys);
    }
  }

  const Params<T>& params_;
  const BackwardParams<T>& back_;
  const FeatureMap<T>& map_;
  FeaturesBackward<T> unmap_;
  Arena& memory_;
  Index group_ = params_.shape.group();
  Index most_rows_ = chunk * group_;
  Index width_ = params_.shape.query_dim;
  Index value_dim_ = params_.shape.value_dim;
  Index columns_ = round_up(map_.size, line<T>);  // of the features
  Index widest_ = std::max(map_.size, width_);    // of a row that is mapped in place
  Packed<T> inputs_ = take_rows<T>(memory_, most_rows_, widest_);
  Packed<T> queries_ = take_rows<T>(memory_, most_rows_, widest_);
  Packed<T> keys_ = take_rows<T>(memory_, chunk, widest_);
  Packed<T> of_features_ = take_rows<T>(memory_, most_rows_, widest_);
  Packed<T> gradient_ = take_rows<T>(memory_, most_rows_, value_dim_ + 1);
  Packed<T> values_ = take_rows<T>(memory_, chunk, value_dim_ + 1);
  Packed<T> of_values_ = take_rows<T>(memory_, chunk, value_dim_);
  LongSum<T> state_{(value_dim_ + 1) * odd_stride<T>(map_.size), memory_};
  Packed<T> transposed_ = take_rows<T>(memory_, map_.size, value_dim_);
  Packed<T> key_columns_ = take_rows<T>(memory_, std::max(map_.size, value_dim_ + 1), chunk);
  Packed<T> pairs_ = take_rows<T>(memory_, most_rows_, chunk);
  Span* shown_ = memory_.take<Span>(most_rows_);
  // A row that adds nothing here: it has no weight or gradient, or needs logs.
  bool* is_idle_ = memory_.take<bool>(most_rows_);
  Block block_;
  // Forwards, the first key that is not in the state. Backwards, the first whose gradient is done.
  Index next_key_ = 0;
  Index ahead_ = 0;  // from a chunk to the next, in rows
  bool is_transposed_ = false;
  bool has_queries_ = false;  // whether the state has any query that is not idle
};

template <class T>
NADARAYA_ONCE void run_linear_gradients(const Params<T>& params, const BackwardParams<T>& back,
                                        const FeatureMap<T>& map, const Unmaps<T>& unmap,
                                        WorkspaceLoan& workspace) {
  const double work = 3 * linear_work(params.shape, map);
  run_for_each_key_head<LinearGradientTask<T>>(params, workspace, work, back, map,
                                               unmap.of_features);
  if (back.normalizers != nullptr &&
      std::any_of(back.normalizers, back.normalizers + params.shape.rows * params.shape.heads,
                  [&](const Normalizer<T>& by) { return needs_logs(map, by); }))
    run_for_each_key_head<LogGradientTask<T>>(params, workspace, work, back, map, unmap.of_logs);
}

}  // namespace nadaraya::detail
