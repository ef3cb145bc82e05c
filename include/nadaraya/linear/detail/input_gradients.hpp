// Stores the gradients of a memory's inputs, after taking them back through the norm, the feature
// map and the scale of `MemoryHead::load`. Each head of the state has its own columns here, so no
// two tasks write the same number.
#pragma once

#include "nadaraya/detail/backward/features.hpp"
#include "nadaraya/linear/detail/memory_call.hpp"

namespace nadaraya::detail {

/// The backward pass of `normalize_rows`. `inputs` are the rows before it.
template <class T>
void backward_normalize(const Rows<T>& gradient, const T* inputs, T epsilon) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index row = 0; row < gradient.rows; ++row) {
      T* const g = gradient.row(row);
      const T* const x = inputs + row * gradient.stride;
      P squares(0);
      P along(0);
      for (Index c = 0; c < gradient.columns; c += P::lanes) {
        squares = fma(P::load(x + c), P::load(x + c), squares);
        along = fma(P::load(x + c), P::load(g + c), along);
      }
      const T squared = lane_sum(squares) + epsilon;
      // A row with no gradient keeps none, whatever it holds.
      if (!is_finite(squared) && all_zero(g, gradient.columns)) continue;
      const P part = -lane_sum(along) / squared;
      const P factor = 1 / std::sqrt(squared);
      for (Index c = 0; c < gradient.columns; c += P::lanes)
        (fma(part, P::load(x + c), P::load(g + c)) * factor).store(g + c);
    }
  });
}

template <class T>
struct MemoryBackward {
  AnyQueries<T> gradient;  // of the output
  Unmaps<T> unmap = {};
  std::array<Heads<T>, 3> of_data = {};
  Heads<T> of_decays = {};  // each is empty if the rule has no such gate
  Heads<T> of_rates = {};
  Heads<T> of_momenta = {};
  std::array<Heads<T>, 2> of_general = {};

  /// As a visitor of the options, it binds the derivative of the feature map.
  template <class X>
  void operator()(const X& /*option*/) {
    if constexpr (ElementwiseFeatures<X>) unmap = bind_features_backward<T, X>();
  }

  /// Copies the output's gradient for one query head of the group.
  void load_gradient(const MemoryHead<T>& head, Index member, Span tokens,
                     const Packed<T>& to) const {
    const Index own = head.head * head.params.group + member;
    gradient.pack(rows_of(gradient.view, head.batch, own, tokens.begin), tokens.size(),
                  head.params.shape.value_dim, to, {});
  }

  /// Stores the gradient of some queries, keys or values. `rows` is the gradient of what `load`
  /// gave, or of its logs. `scratch` has room for as many rows.
  void store_rows(const MemoryHead<T>& head, typename MemoryHead<T>::Part part, Index member,
                  Span tokens, const Rows<T>& rows, T* scratch, bool of_logs = false) const {
    const MemoryParams<T>& params = head.params;
    const bool has_map = params.features.apply != nullptr;
    const auto epsilon = static_cast<T>(params.unit_epsilon.value_or(0));
    if (part == head.queries && params.scale != 1 && !of_logs)
      multiply_scores(rows, static_cast<T>(params.scale));
    if (part != head.values && has_map) {
      head.copy(part, member, tokens, scratch, rows.stride);
      if (params.unit_epsilon)
        normalize_rows<T>({scratch, rows.stride, rows.rows, rows.columns}, epsilon);
      (of_logs ? unmap.of_logs : unmap.of_features)(params.features, rows, scratch, head.width());
    }
    if (part != head.values && params.unit_epsilon) {
      head.copy(part, member, tokens, scratch, rows.stride);
      backward_normalize(rows, scratch, epsilon);
    }
    const Heads<T>& to = of_data[part];
    const Index own = part == head.queries ? head.head * params.group + member : head.head;
    for (Index t = 0; t < tokens.size(); ++t)
      std::copy_n(rows.row(t), to.shape().dim, &to(head.batch, own, tokens.begin + t, 0));
  }

  /// From the gradient of each channel's G to that of the gate.
  void store_decay(const MemoryHead<T>& head, Index token, const T* of_decay,
                   const T* decay) const {
    if (of_decays.empty()) return;
    const Recurrence& rule = head.params.rule;
    const Index width = head.width();
    T* const to = &of_decays(head.batch, head.head, token, 0);
    if (!rule.per_channel) {
      *to = sum_of<T>(of_decay, width) * rule.slope(decay[0]);
    } else if (rule.form == Recurrence::Form::log) {
      as_array(to, width) = as_array(of_decay, width) * as_array(decay, width);
    } else {
      std::copy_n(of_decay, width, to);
    }
  }
};

}  // namespace nadaraya::detail
