// The routes of the backward pass other than all tiles.
#pragma once

#include "nadaraya/detail/call/results.hpp"
#include "nadaraya/detail/routes/selected_gradients.hpp"
#include "nadaraya/detail/routes/sorted_gradients.hpp"

namespace nadaraya::detail {

/// Adds the gradients of the sequences that have a route of their own, and returns the others.
template <Needs needs, class T>
std::span<Sequence> add_routed_gradients(Call<T>& call,
                                         [[maybe_unused]] const BackwardParams<T>& back,
                                         [[maybe_unused]] std::vector<double>& parameters) {
  if constexpr (needs.selected_keys || needs.selected_blocks) {
    // The gradient of a table has an entry for each pair, and only the tiles can fill it.
    const auto fills_table = [&](const ModifierBackward<T>& own) {
      return back.wanted.modifiers && own.add_to_table != nullptr;
    };
    if ((call.route == Route::selected_keys || call.route == Route::selected_blocks) &&
        std::none_of(back.modifiers.begin(), back.modifiers.end(), fills_table))
      return add_selected_gradients(call.params, *call.settings.selected, back, call.workspace,
                                    parameters);
  }
  if constexpr (needs.spatial_order) {
    if (call.route == Route::spatial_order)
      return add_sorted_gradients(call.params, back, call.workspace, parameters);
  }
  return call.params.sequences;
}

/// Offers each sequence to fast summation. The call then has only those that it declines, on their
/// exact route.
template <class T>
void add_summed_gradients(Call<T>& call, const FastSummation<T>& fast,
                          const BackwardParams<T>& back, double* parameters) {
  const std::span<Sequence> all = call.params.sequences;
  auto declined = all.begin();
  for (Sequence& sequence : all) {
    if (!fast.try_gradients(fast, call.params, back, sequence, parameters))
      std::swap(sequence, *declined++);
  }
  call.params.sequences = {all.begin(), declined};
  call.summation = {};
  call.take_route(Function::backward);
}

/// A visitor of the options of a call that may have a `Tolerance`.
template <class T>
struct FindSummedKernel {
  void (*&bind)(Call<T>&, const void* kernel);

  template <class X>
  void operator()(const X& /*option*/) const {
    if constexpr (HasGeometry<X, SquaredDistance>) {
      bind = [](Call<T>& call, const void* kernel) {
        if (call.settings.tolerance != nullptr)
          bind_summed_gradients(*call.settings.tolerance, *static_cast<const X*>(kernel),
                                call.summation);
      };
    }
  }
};

}  // namespace nadaraya::detail
