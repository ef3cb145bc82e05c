// The numbers that steer a memory's rule.
#pragma once

#include "nadaraya/core/any_view.hpp"

namespace nadaraya {

/// One number or a table of them; memory_rule.hpp has the forms.
class MemoryGate {
 public:
  /// One number for all tokens and heads.
  MemoryGate(double constant) : constant_(constant) {}

  /// From a matrix or a view.
  template <detail::Data M>
  requires detail::Real<detail::ScalarOf<M>> MemoryGate(M&& values)
      : is_table_(true), is_matrix_(detail::Dense<M>) {
    const auto view = detail::const_view_of(std::forward<M>(values));
    view_ = view;
    owner_ = view.owner();
  }

 private:
  /// The gate as a view of `size`, which is [batch, heads, tokens, width]. Throws unless its shape
  /// fits, and all its numbers lie from `low` to `high`.
  friend detail::AnyView checked_gate(const MemoryGate& gate, const char* call, const char* name,
                                      const Axes& size, double low, double high) {
    detail::AnyView view =
        gate.is_table_ ? gate.view_ : Heads<const double>(&gate.constant_, {1, 1, 1, 1});
    const Axes has = view.shape;
    if (gate.is_matrix_) {
      detail::require(has.tokens == size.batch * size.tokens && has.dim == size.heads * size.dim,
                      call, name, " must be ", size.batch * size.tokens, " x ",
                      size.heads * size.dim, ", but is ", has.tokens, " x ", has.dim);
      view.shape = size;
      view.strides = {size.tokens * view.strides.tokens, size.dim * view.strides.dim,
                      view.strides.tokens, view.strides.dim};
    }
    const auto fits = [&](Index Axes::*axis) {
      return view.shape.*axis == size.*axis || view.shape.*axis == 1;
    };
    detail::require(
        fits(&Axes::batch) && fits(&Axes::heads) && fits(&Axes::tokens) && fits(&Axes::dim), call,
        name, " must be [", size.batch, ", ", size.heads, ", ", size.tokens, ", ", size.dim,
        "], or 1 on any axis, but is [", has.batch, ", ", has.heads, ", ", has.tokens, ", ",
        has.dim, "]");
    const Axes& n = view.shape;
    for (Index i = 0; i < n.batch * n.heads * n.tokens; ++i) {
      const Index token = i % n.tokens;
      view.visit(view.address(i / n.tokens / n.heads, i / n.tokens % n.heads, token),
                 [&](const auto* row) {
                   for (Index c = 0; c < n.dim; ++c) {
                     const auto x = detail::convert<double>(row[c * view.strides.dim]);
                     detail::require(!detail::is_nan(x) && low <= x && x <= high, call, name,
                                     " must be from ", low, " to ", high, ", but is ", x,
                                     " at token ", token);
                   }
                 });
    }
    view.strides = detail::broadcast_strides(view.shape, view.strides);
    return view;
  }

  double constant_ = 0;
  bool is_table_ = false;
  bool is_matrix_ = false;
  detail::AnyView view_;
  std::shared_ptr<const void> owner_;
};

}  // namespace nadaraya
