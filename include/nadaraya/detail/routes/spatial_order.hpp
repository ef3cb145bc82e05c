// The route for large samples in few dimensions: the tiles, on copies that are sorted in space.
// Neighbouring rows then lie close together, so most tiles are out of the kernel's reach.
#pragma once

#include "nadaraya/detail/adapters/keys.hpp"
#include "nadaraya/detail/routes/tiles.hpp"
#include "nadaraya/detail/spatial/order.hpp"

namespace nadaraya::detail {

/// The sorted copies of one head of one sequence.
template <class T>
class SortedSequence {
 public:
  SortedSequence(const Params<T>& params, const Sequence& sequence, Arena& memory)
      : params_(params),
        sequence_(sequence),
        shape_{params.shape.call,
               1,
               1,
               1,
               sequence.queries.size(),
               sequence.keys.size(),
               params.shape.query_dim,
               params.shape.value_dim},
        widest_(std::max(shape_.query_dim, shape_.value_dim)),
        points_(memory.take<OrderedPoint>(std::max(shape_.queries, shape_.keys))),
        spare_(memory.take<OrderedPoint>(std::max(shape_.queries, shape_.keys))),
        query_rows_(memory.take<Index>(shape_.queries)),
        key_rows_(memory.take<Index>(shape_.keys)),
        biases_(memory.take<T>(params.key_bias ? shape_.keys + line<T> : 0)),
        normalizers_(memory.take<Normalizer<T>>(shape_.queries)),
        unsorted_(
            memory.take<T>(std::max(shape_.queries * shape_.query_dim, shape_.keys * widest_))),
        queries_(memory.take<T>(shape_.queries * shape_.query_dim)),
        keys_(memory.take<T>(shape_.keys * shape_.query_dim)),
        values_(memory.take<T>(shape_.keys * shape_.value_dim)),
        out_(memory.take<T>(shape_.queries * (shape_.value_dim + 1))) {}

  SortedSequence(const SortedSequence&) = delete;
  SortedSequence& operator=(const SortedSequence&) = delete;

  /// Returns the call on the copies of one head. It borrows this object.
  Params<T> sort(Index head, WorkspaceLoan& workspace) {
    copy(head, workspace);
    source_ = {view(keys_, shape_.keys, shape_.query_dim),
               view(values_, shape_.keys, shape_.value_dim)};
    whole_ = {0, {0, shape_.queries}, {0, shape_.keys}};
    whole_.query_rows = query_rows_;
    whole_.key_rows = key_rows_;
    whole_.skips_by_reach = true;
    Params<T> own = params_;
    own.shape = shape_;
    own.sequences = {&whole_, 1};
    own.queries = view(queries_, shape_.queries, shape_.query_dim);
    own.keys = bind_keys<T>(source_);
    own.order_tasks = nullptr;
    if (!params_.key_bias) return own;
    // The router lets no other modifier through.
    for (Index i = 0; i < shape_.keys; ++i)
      biases_[i] = static_cast<T>(params_.key_bias->get(sequence_.batch, head, 0, key_at(i)));
    std::fill_n(biases_ + shape_.keys, line<T>, T{0});
    add_biases_ = {biases_, add_biases};
    own.modifiers = {&add_biases_, 1};
    own.key_bias = view(biases_, 1, shape_.keys);
    own.screen = nullptr;
    return own;
  }

  /// Where the call has a sorted query, or key.
  [[nodiscard]] Index query_at(Index i) const { return sequence_.queries.begin + points_[i].index; }
  [[nodiscard]] Index key_at(Index i) const {
    return key_rows_[i] - sequence_.batch * params_.shape.keys;
  }

  void run(Index head, WorkspaceLoan& workspace, const Results<T>& results) {
    const Params<T> own = sort(head, workspace);
    T* const logs = out_ + shape_.queries * shape_.value_dim;
    Results<T> sorted;
    sorted.write_to(view(out_, shape_.queries, shape_.value_dim));
    if (!results.log_weights.empty()) sorted.log_weights = view(logs, shape_.queries, 1);
    if (results.normalizers != nullptr) sorted.normalizers = normalizers_;
    run_tiles(Schedule<T>(own, workspace), sorted);

    params_.executor.for_pieces(shape_.queries, sorted_piece, [&](Span some) {
      for (Index i = some.begin; i < some.end; ++i) {
        for (Index c = 0; c < shape_.value_dim; ++c)
          results.out.set(sequence_.batch, head, query_at(i), c, out_[i * shape_.value_dim + c]);
        if (!results.log_weights.empty())
          results.log_weights.set(sequence_.batch, head, query_at(i), 0, logs[i]);
        if (results.normalizers != nullptr)
          results.normalizers[row_index(params_.shape, sequence_, query_at(i), head)] =
              normalizers_[i];
      }
    });
  }

 private:
  static Heads<T> view(T* data, Index rows, Index columns) { return {data, {1, 1, rows, columns}}; }

  static void add_biases(const void* self, const Tile<T>& tile) {
    transform(tile.scores, [biases = static_cast<const T*>(self) + tile.keys.begin]<class P>(
                               const P& score, Index, Index key) NADARAYA_INLINE_LAMBDA {
      const P bias = P::load(biases + key);
      return select(is_minus_infinity(score) || is_minus_infinity(bias), P(minus_infinity<T>()),
                    score + bias);
    });
  }

  /// Fills `unsorted_` with the rows that `read(tokens, to)` packs, less their padding.
  void read_rows(Span tokens, Index columns, WorkspaceLoan& workspace,
                 Callback<Span, const Packed<T>&> read) const {
    constexpr Index chunk = 1024;
    const Index stride = round_up(columns, line<T>);
    const auto lay_out = [=](Arena& memory) { return memory.take<T>(chunk * stride); };
    run_tasks(params_.executor, workspace, divide_up(tokens.size(), chunk),
              static_cast<double>(tokens.size() * stride), lay_out, [&](Index task, Arena& memory) {
                const Packed<T> staging{lay_out(memory), stride};
                const Span some = Tiling::piece(tokens, chunk, task);
                read(some, staging);
                for (Index i = 0; i < some.size(); ++i)
                  std::copy_n(staging.address(i, 0), columns,
                              unsorted_ + (task * chunk + i) * columns);
              });
  }

  /// Writes the rows of `unsorted_` to `to` in spatial order, and returns that order.
  std::span<OrderedPoint> sort_rows(Index count, T* to) const {
    const std::span points(points_, static_cast<std::size_t>(count));
    params_.executor.for_pieces(count, sorted_piece, [&](Span some) {
      for (Index i = some.begin; i < some.end; ++i) points_[i] = {{}, i};
    });
    sort_in_space(unsorted_, shape_.query_dim, params_.kernel.reach.bandwidth, points, to, spare_,
                  params_.executor);
    return points;
  }

  void copy(Index head, WorkspaceLoan& workspace) {
    const Index batch = sequence_.batch;
    const Index kv_head = head / params_.shape.group();
    read_rows(sequence_.keys, shape_.query_dim, workspace,
              [&](Span keys, const Packed<T>& to) { params_.copy_keys(batch, kv_head, keys, to); });
    const auto key_order = sort_rows(shape_.keys, keys_);
    for (Index i = 0; i < shape_.keys; ++i)
      key_rows_[i] = sequence_.row_of_key(params_.shape, sequence_.keys.begin + points_[i].index);
    read_rows(sequence_.keys, shape_.value_dim, workspace, [&](Span keys, const Packed<T>& to) {
      params_.copy_values(batch, kv_head, keys, to);
    });
    gather_rows<T>(unsorted_, shape_.value_dim, key_order, values_, params_.executor);
    read_rows(sequence_.queries, shape_.query_dim, workspace,
              [&](Span queries, const Packed<T>& to) {
                params_.queries.copy({&sequence_, head, queries, {}}, 1, to.data, to.row_stride);
              });
    sort_rows(shape_.queries, queries_);
    params_.executor.for_pieces(shape_.queries, sorted_piece, [&](Span some) {
      for (Index i = some.begin; i < some.end; ++i)
        query_rows_[i] = sequence_.row_of_query(params_.shape, query_at(i));
    });
  }

  const Params<T>& params_;
  const Sequence& sequence_;
  Shape shape_;
  Index widest_;
  OrderedPoint* points_;
  OrderedPoint* spare_;
  Index* query_rows_;
  Index* key_rows_;
  T* biases_;
  Normalizer<T>* normalizers_;
  T* unsorted_;
  T* queries_;
  T* keys_;
  T* values_;
  T* out_;
  ViewKeys<T, T> source_;
  Sequence whole_;
  TileFunction<T> add_biases_;
};

/// Calls `visit(copies, head)` for each head of a sequence.
template <class T>
void for_each_sorted_head(const Params<T>& params, const Sequence& sequence,
                          WorkspaceLoan& workspace, Callback<SortedSequence<T>&, Index> visit) {
  Arena memory = workspace.arena_for(
      Use::ordered, [&](Arena& sizes) { SortedSequence<T>(params, sequence, sizes); });
  SortedSequence<T> sorted(params, sequence, memory);
  for (Index head = 0; head < params.shape.heads; ++head) visit(sorted, head);
}

template <class T>
NADARAYA_ONCE void run_in_spatial_order(const Params<T>& params, WorkspaceLoan& workspace,
                                        const Results<T>& results) {
  for (Sequence& sequence : params.sequences) {
    if (sequence.is_sorted_in_space) {
      for_each_sorted_head<T>(
          params, sequence, workspace,
          [&](SortedSequence<T>& sorted, Index head) { sorted.run(head, workspace, results); });
    } else {
      Params<T> own = params;
      own.sequences = {&sequence, 1};
      run_tiles(Schedule<T>(own, workspace), results);
    }
  }
}

}  // namespace nadaraya::detail
