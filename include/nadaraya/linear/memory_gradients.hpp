// The backward pass of `scan`.
#pragma once

#include "nadaraya/linear/detail/scan_gradients.hpp"
#include "nadaraya/linear/memory.hpp"

namespace nadaraya {

/// The gradients of a scan's inputs.
template <std::floating_point T>
struct MemoryGradients {
  /// Each is (batch * tokens) x (heads * dim).
  Matrix<T> queries;
  Matrix<T> keys;    ///< in the same layout
  Matrix<T> values;  ///< in the same layout

  /// Of the gate that forgets. This and the next two are empty if that part of the rule has no
  /// numbers. The gradient of a matrix has its shape, and that of one number is 1 x 1. That of a
  /// view is (batch * tokens) x (heads * dim) of its own axes, and that of a `FixedDecay` is one
  /// row.
  Matrix<T> forget;
  Matrix<T> write;     ///< of beta or theta
  Matrix<T> momentum;  ///< of eta

  /// Of the state before the scan.
  MemoryState<T> state;

  Matrix<T> a = {};  ///< of a `GeneralDelta`, with the shape of a gate's
  Matrix<T> b = {};  ///< the same
};

/// From the gradients of the output and of the last state of `scan` to those of its inputs. The
/// other arguments are the scan's, with the state as it was before: keep a copy of that. It throws
/// as `scan` does, and if a gradient has the wrong shape. The bits do not depend on the threads.
template <detail::Data G, class T, detail::Data Q, detail::Data K, detail::Data V, class Forget,
          class Write, class... Options>
MemoryGradients<T> backward(const G& output_gradient, const MemoryState<T>& state_gradient,
                            const Q& queries, const K& keys, const V& values,
                            const MemoryState<T>& state, const MemoryRule<Forget, Write>& rule,
                            Options&&... options) {
  const char* const name = "backward";
  const auto parts = [](const MemoryOptions& o) {
    return std::array<Index, 6>{
        o.batch, o.heads, o.key_dim, o.value_dim, o.momentum ? 1 : 0, o.normalized ? 1 : 0};
  };
  detail::require(parts(state_gradient.options()) == parts(state.options()), name,
                  "the gradient of the state must have the sizes and the parts of the state");
  detail::assert_fits_state<T, detail::ScalarOf<G>>();
  detail::MemoryCall<T> call(name, state, queries, options...);
  call.learn_from(keys, values, rule);
  const auto& in_memory = detail::in_memory(output_gradient);
  detail::MemoryBackward<T> back{detail::result_view<false>(
      call.output_shape(), state.options().value_dim, in_memory, "the output's gradient")};
  detail::for_each_option(back, options...);
  MemoryState<T> of_state = state_gradient;
  auto all = detail::run_scan_gradients(call, back, state, of_state);
  return {std::move(all[0]),   std::move(all[1]), std::move(all[2]),
          std::move(all[3]),   std::move(all[4]), std::move(all[5]),
          std::move(of_state), std::move(all[6]), std::move(all[7])};
}

/// The same for a loss that does not depend on the last state.
template <detail::Data G, detail::Data Q, detail::Data K, detail::Data V, class State, class Rule,
          class... Options>
requires detail::OneOf<std::remove_cvref_t<State>, MemoryState<float>, MemoryState<double>>
auto backward(const G& output_gradient, const Q& queries, const K& keys, const V& values,
              State&& state, Rule&& rule, Options&&... options) {
  return nadaraya::backward(output_gradient, std::remove_cvref_t<State>(state.options()), queries,
                            keys, values, state, rule, options...);
}

}  // namespace nadaraya
