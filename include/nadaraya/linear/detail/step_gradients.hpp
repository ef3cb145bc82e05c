// The backward pass through one token of a memory. It replaces chunk_gradients.hpp for the general
// delta rule, for features that need scales, and for numbers that are not finite. Here 0 times
// anything is 0, so a gate of 0 and a gradient of 0 both stop a NaN.
#pragma once

#include <numeric>

#include "nadaraya/linear/detail/input_gradients.hpp"

namespace nadaraya::detail {

template <class T>
class StepGradients {
 public:
  StepGradients(const MemoryParams<T>& params, const MemoryBackward<T>& back, Arena& memory)
      : params_(params), back_(back), memory_(memory) {}

  /// `head.state` is the state after the token. Adds what the outputs give to `of_state`.
  void undo_reads(const MemoryHead<T>& head, Index token, const Packed<T>& of_state) const {
    const Index value_dim = params_.shape.value_dim;
    T* const g = of_error_;
    for (Index member = 0; member < params_.group; ++member) {
      head.load_query(member, token, query_);
      std::fill_n(g, params_.value_columns(), T{0});
      back_.load_gradient(head, member, {token, token + 1}, {g, 0});
      if (params_.shape.normalized) {
        recall_row(query_, head.state, width_, params_.value_columns(), recalled_);
        const T divisor = recalled_[value_dim] + static_cast<T>(params_.shape.epsilon);
        const T share = divisor == 0 ? 0 : 1 / divisor;
        for (Index j = 0; j < value_dim; ++j) g[j] = times(g[j], share);
        g[value_dim] = -times(dot(g, recalled_, value_dim), share);
      }
      row_dots(head.state, g, of_row_);
      add_outer(of_state, nullptr, query_, g);
      store_row(head, head.queries, member, token, query_);
    }
  }

  /// `head.state` is a copy of the state before the token, and is overwritten. `of_state` comes in
  /// as the gradient of the state after the token, and leaves as that of the state before.
  void undo_write(const MemoryHead<T>& head, Index token, const Packed<T>& of_state) const {
    const Recurrence& rule = params_.rule;
    if (rule.is_general()) return undo_general_write(head, token, of_state);
    const bool corrects = !rule.rates.empty();
    const bool has_momentum = params_.shape.momentum;
    const MemoryStep<T> in = head.load_step(token);
    const T rate = corrects ? head.at(rule.rates, token) : 1;
    const auto s = [&](Index c) { return head.state.address(c, 0); };
    const auto u = [&](Index c) { return head.state.address(width_ + c, 0); };
    const auto of_s = [&](Index c) { return of_state.address(c, 0); };
    const auto of_u = [&](Index c) { return of_state.address(has_momentum ? width_ + c : c, 0); };
    // The shares of S and of U in what the key recalls.
    const auto in_s = [&](Index c) { return rule.errs_before_forgetting ? 1 : in.decay[c]; };
    const T in_u = rule.errs_before_forgetting ? 0 : in.eta;

    // e = rate miss, and S and U each gain k^T e.
    T* const miss = in.value;
    std::fill_n(of_error_, params_.value_columns(), T{0});
    for (Index c = 0; c < width_; ++c) {
      if (corrects) add(miss, -times(in.key[c], in_s(c)), s(c));
      if (corrects && has_momentum) add(miss, -times(in.key[c], in_u), u(c));
      if (has_momentum) add(of_u(c), 1, of_s(c));
      add(of_error_, in.key[c], of_u(c));
    }
    if (corrects) back_.of_rates(head.batch, head.head, token, 0) = dot(of_error_, miss, columns_);
    T* const of_miss = of_error_;
    for (Index j = 0; j < columns_; ++j) of_miss[j] = times(of_error_[j], rate);

    T of_eta = 0;
    for (Index c = 0; c < width_; ++c) {
      of_row_[c] = times(rate, dot(of_u(c), miss, columns_));
      if (corrects) of_row_[c] -= times(in_s(c), dot(of_miss, s(c), columns_));
      if (corrects && has_momentum) of_row_[c] -= times(in_u, dot(of_miss, u(c), columns_));
      if (corrects && !rule.errs_before_forgetting) {
        add(of_s(c), -in.key[c], of_miss);
        if (has_momentum) add(of_u(c), -in.key[c], of_miss);
      }
      query_[c] = dot(of_s(c), s(c), columns_);
      scale(of_s(c), in.decay[c]);
      if (rule.errs_before_forgetting) add(of_s(c), -in.key[c], of_miss);
      if (!has_momentum) continue;
      of_eta += dot(of_u(c), u(c), columns_);
      scale(of_u(c), times(in.eta, in.rescale_of(c)));
    }
    if (has_momentum) back_.of_momenta(head.batch, head.head, token, 0) = of_eta;
    store_decay(head, token, in, query_);
    back_.store_rows(head, head.values, 0, {token, token + 1},
                     {of_miss, 0, 1, params_.value_columns()}, nullptr);
    store_row(head, head.keys, 0, token, in.key);
  }

 private:
  /// With e = a S and the gradient D of S' = G S + b^T e + k^T v, that of S is G D + a^T (b D).
  void undo_general_write(const MemoryHead<T>& head, Index token, const Packed<T>& of_state) const {
    const MemoryStep<T> in = head.load_step(token);
    head.load_erasure(token, in);
    const auto store_general = [&](std::size_t which) {
      const Heads<T>& to = back_.of_general[which];
      T* const row = &to(head.batch, head.head, token, 0);
      to.shape().dim == width_ ? void(std::copy_n(of_row_, width_, row))
                               : void(*row = sum_of<T>(of_row_, width_));
    };
    row_dots(of_state, in.scratch, of_row_);
    store_general(1);
    combine_rows(in.probe + params_.key_columns(), of_state, recalled_);
    row_dots(head.state, recalled_, of_row_);
    store_general(0);
    row_dots(of_state, head.state, query_);
    store_decay(head, token, in, query_);
    combine_rows(in.key, of_state, of_error_);
    back_.store_rows(head, head.values, 0, {token, token + 1},
                     {of_error_, 0, 1, params_.value_columns()}, nullptr);
    row_dots(of_state, in.value, of_row_);
    add_outer(of_state, in.decay, in.probe, recalled_);
    store_row(head, head.keys, 0, token, in.key);
  }

  template <class P>
  NADARAYA_INLINE static P product(const P& a, const P& b) {
    return select(a == 0 || b == 0, P(0), a * b);
  }

  /// out_c = row c of a . row c of b
  void row_dots(const Packed<T>& a, const Packed<T>& b, T* out) const {
    std::fill_n(out, width_, T{0});
    vectorized<T>(
        [=, rows = width_, columns = params_.value_columns()]<class P>() NADARAYA_INLINE_LAMBDA {
          add_over_rows<P, T>(rows, columns, nullptr, out, 1,
                              [&](Index c, Index j) NADARAYA_INLINE_LAMBDA {
                                return product(P::load(a.data + c * a.row_stride + j),
                                               P::load(b.data + c * b.row_stride + j));
                              });
        });
  }
  void row_dots(const Packed<T>& a, T* row, T* out) const { row_dots(a, {row, 0}, out); }

  /// out = factors matrix
  void combine_rows(const T* factors, const Packed<T>& matrix, T* out) const {
    recall_row(factors, matrix, width_, params_.value_columns(), out);
    if (all_finite(out, params_.value_columns())) return;
    std::fill_n(out, params_.value_columns(), T{0});
    for (Index c = 0; c < width_; ++c) add(out, factors[c], matrix.address(c, 0));
  }

  /// matrix = diag(decay) matrix + column^T row. Without a decay it is 1.
  void add_outer(const Packed<T>& matrix, const T* decay, const T* column, const T* row) const {
    transform(Rows<T>{matrix.data, matrix.row_stride, width_, params_.value_columns()},
              [=]<class P>(const P& x, Index c, Index j) NADARAYA_INLINE_LAMBDA {
                return (decay != nullptr ? product(x, P(decay[c])) : x) +
                       product(P(column[c]), P::load(row + j));
              });
  }

  static T times(T a, T b) { return a == 0 || b == 0 ? 0 : a * b; }
  static T dot(const T* a, const T* b, Index count) {
    return std::inner_product(a, a + count, b, T{0}, std::plus<>(), times);
  }
  void add(T* to, T factor, const T* row) const {
    for (Index j = 0; j < columns_; ++j) to[j] += times(factor, row[j]);
  }
  void scale(T* row, T factor) const {
    for (Index j = 0; j < columns_; ++j) row[j] = times(row[j], factor);
  }

  /// Stores the gradient of a query or a key. `of_row_` is the gradient of its `features`, which
  /// are overwritten.
  void store_row(const MemoryHead<T>& head, typename MemoryHead<T>::Part part, Index member,
                 Index token, T* features) const {
    const Index columns = params_.key_columns();
    for (Index c = 0; params_.has_scales() && c < width_; ++c)
      of_row_[c] = times(of_row_[c], features[c]);
    std::fill(of_row_ + width_, of_row_ + columns, T{0});
    back_.store_rows(head, part, member, {token, token + 1}, {of_row_, 0, 1, columns}, features,
                     /*of_logs=*/params_.has_scales());
  }

  void store_decay(const MemoryHead<T>& head, Index token, const MemoryStep<T>& in,
                   const T* of_decay) const {
    if (back_.of_decays.empty()) return;
    const Recurrence& rule = params_.rule;
    T* const to = &back_.of_decays(head.batch, head.head, token, 0);
    std::fill_n(to, rule.per_channel ? width_ : 1, T{0});
    for (Index c = 0; c < width_; ++c) {
      to[rule.per_channel ? c : 0] += times(of_decay[c], rule.slope(in.decay[c], in.rescale_of(c)));
    }
  }

  const MemoryParams<T>& params_;
  const MemoryBackward<T>& back_;
  Arena& memory_;
  Index width_ = params_.shape.key_dim;
  Index columns_ = params_.shape.value_dim + (params_.shape.normalized ? 1 : 0);  // of the state
  T* query_ = memory_.take<T>(params_.key_columns());
  T* of_row_ = memory_.take<T>(params_.key_columns());
  T* of_error_ = memory_.take<T>(params_.value_columns());
  T* recalled_ = memory_.take<T>(params_.value_columns());
};

}  // namespace nadaraya::detail
