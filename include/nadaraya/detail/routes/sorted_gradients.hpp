// The backward pass on copies that are sorted in space; see spatial_order.hpp.
#pragma once

#include "nadaraya/detail/backward/tasks.hpp"
#include "nadaraya/detail/routes/spatial_order.hpp"

namespace nadaraya::detail {

/// One head of one sequence.
template <class T>
class SortedGradients {
 public:
  SortedGradients(const Params<T>& params, const BackwardParams<T>& back, const Sequence& sequence,
                  Index head)
      : params_(params), back_(back), sequence_(sequence), head_(head) {}

  void run(SortedSequence<T>& sorted, WorkspaceLoan& workspace, std::vector<double>& parameters) {
    const Params<T> own = sorted.sort(head_, workspace);
    const Shape& shape = own.shape;
    BackwardParams<T> back = back_;
    gather(sorted, back);
    std::array<Matrix<T>, 3> of;
    const auto zeros = [](Matrix<T>& rows, Index count, Index width) {
      return view_of(rows.setZero(count, width));
    };
    back.of_queries = zeros(of[0], shape.queries, shape.query_dim);
    back.of_keys = zeros(of[1], shape.keys, shape.query_dim);
    back.of_values = zeros(of[2], shape.keys, shape.value_dim);
    // No two tasks have the same keys at once.
    std::vector<double> of_biases(
        static_cast<std::size_t>(back_.of_key_bias != nullptr ? shape.keys : 0));
    const ModifierBackward<T> bias{.self = of_biases.data(),
                                   .apply = of_biases.empty() ? nullptr : add_to_biases};
    back.modifiers = {&bias, own.modifiers.size()};
    add_array(parameters.data(), run_backward_tasks(own, back, workspace, nullptr).data(),
              std::ssize(parameters));

    const Index batch = sequence_.batch;
    const Index kv_head = head_ / params_.shape.group();
    const auto add_row = [&](const Heads<T>& to, Index head, Index token, const Matrix<T>& from,
                             Index row) {
      for (Index c = 0; c < from.cols(); ++c) to(batch, head, token, c) += from(row, c);
    };
    for (Index i = 0; i < shape.queries; ++i)
      add_row(back_.of_queries, head_, sorted.query_at(i), of[0], i);
    for (Index j = 0; j < shape.keys; ++j) {
      add_row(back_.of_keys, kv_head, sorted.key_at(j), of[1], j);
      add_row(back_.of_values, kv_head, sorted.key_at(j), of[2], j);
      if (!of_biases.empty() && params_.key_bias)
        row_of_key_bias(back_.of_key_bias, *params_.key_bias, batch, head_)[sorted.key_at(j)] +=
            of_biases.begin()[j];
    }
  }

 private:
  static void add_to_biases(const void* self, const Tile<T>& tile, const Scores<T>& /*input*/,
                            double* /*parameters*/) {
    alignas(64) T sums[most_tile_keys<T>] = {};
    add_column_sums(tile.scores, sums);
    add_array(static_cast<double*>(const_cast<void*>(self)) + tile.keys.begin, sums,
              tile.keys.size());
  }

  /// Points `back` at sorted copies of what it has for each query.
  void gather(const SortedSequence<T>& sorted, BackwardParams<T>& back) {
    const Index count = sequence_.queries.size();
    const auto index_of = [&](Index i) {
      return row_index(params_.shape, sequence_, sorted.query_at(i), head_);
    };
    const auto rows = [&](const AnyView& from, Matrix<T>& to) -> Heads<const T> {
      to.resize(count, params_.shape.value_dim);
      for (Index i = 0; i < count; ++i) {
        for (Index c = 0; c < to.cols(); ++c)
          to(i, c) = static_cast<T>(from.get(sequence_.batch, head_, sorted.query_at(i), c));
      }
      return view_of(to);
    };
    const auto numbers = [&]<class X>(const X* from, std::vector<X>& to) -> const X* {
      for (Index i = 0; from != nullptr && i < count; ++i) to.push_back(from[index_of(i)]);
      return from != nullptr ? to.data() : nullptr;
    };
    back.gradient = rows(back_.gradient.view, gradient_);
    if (!back_.out.empty()) back.out = rows(back_.out, out_);
    if (!back_.means.empty()) back.means = back_.out.empty() ? rows(back_.means, out_) : back.out;
    back.normalizers = numbers(back_.normalizers, normalizers_[0]);
    back.normalizers_of_means = numbers(back_.normalizers_of_means, normalizers_[1]);
    back.of_log_weights = numbers(back_.of_log_weights, of_log_weights_);
    dots_.resize(static_cast<std::size_t>(count));
    back.dots = dots_.data();
  }

  const Params<T>& params_;
  const BackwardParams<T>& back_;
  const Sequence& sequence_;
  Index head_;
  Matrix<T> gradient_;
  Matrix<T> out_;
  std::array<std::vector<Normalizer<T>>, 2> normalizers_;
  std::vector<T> of_log_weights_;
  std::vector<T> dots_;
};

/// Adds the gradients of the sequences that are sorted, and returns the others.
template <class T>
NADARAYA_ONCE std::span<Sequence> add_sorted_gradients(const Params<T>& params,
                                                       const BackwardParams<T>& back,
                                                       WorkspaceLoan& workspace,
                                                       std::vector<double>& parameters) {
  auto rest = params.sequences.begin();
  for (Sequence& sequence : params.sequences) {
    if (!sequence.is_sorted_in_space) {
      std::swap(sequence, *rest++);
      continue;
    }
    for_each_sorted_head<T>(
        params, sequence, workspace, [&](SortedSequence<T>& sorted, Index head) {
          SortedGradients<T>(params, back, sequence, head).run(sorted, workspace, parameters);
        });
  }
  return {params.sequences.begin(), rest};
}

}  // namespace nadaraya::detail
