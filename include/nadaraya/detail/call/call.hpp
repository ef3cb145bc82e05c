// From a public call's arguments to a checked problem for the engine.
#pragma once

#include "nadaraya/detail/call/settings.hpp"
#include "nadaraya/detail/engine/bind_mapped.hpp"
#include "nadaraya/detail/engine/bind_options.hpp"
#include "nadaraya/detail/engine/column_totals.hpp"

namespace nadaraya::detail {

/// Room for the masks and the modifiers among a call's options.
template <class T, std::size_t Count>
struct Slots {
  std::array<AnyMask, Count> masks;
  std::array<Pass<T>, Count> modifiers;
};

/// Once it is constructed, all input has been checked. It borrows all its arguments.
template <class T>
struct Call {
  Problem<T> problem;
  Settings settings;
  WorkspaceLoan workspace;

  template <std::size_t Count, class Query, class Keys, class... Options>
  Call(const char* name, Function function, Slots<T, Count>& slots,
       const Heads<const Query>& queries, const Keys& keys, Options&... options)
      : settings(problem.shape = keys.shape(name, queries.shape()), options...),
        workspace(name, settings.workspace) {
    problem.sequences = settings.sequences(
        keys, workspace.reserve<Sequence>(Use::sequences, settings.most_sequences()));
    problem.queries = queries;
    if constexpr (shares_queries<Keys>) problem.queries.strides.batch = 0;
    problem.pack_queries = pack<T, Query>;
    problem.keys = {&keys,
                    [](const void* self, Index batch, Index head, Index key) {
                      return static_cast<const Keys*>(self)->locate(batch, head, key);
                    },
                    &reader_of<T, typename Keys::Scalar>};
    problem.normalization = settings.normalization(function);
    problem.executor = settings.executor;
    problem.needs_logs = function == Function::log_weights;
    for_each_option(
        [&](const auto& option) { bind(option, slots.masks.data(), slots.modifiers.data()); },
        options...);
    if constexpr ((std::same_as<OptionType<Options>, OverQueries> || ...)) {
      if (after_modifiers_ == nullptr || function == Function::log_weights) return;
      problem.needs_logs = true;
      after_modifiers_[problem.modifiers.size()] = divide_by_column_totals(problem, workspace);
      problem.modifiers = {after_modifiers_, problem.modifiers.size() + 1};
    }
  }

 private:
  std::shared_ptr<const void> mapped_;
  Pass<T>* after_modifiers_ = nullptr;
  template <class X>
  void bind(const X& option, AnyMask* masks, Pass<T>* modifiers) {
    if constexpr (NamesGeometry<X>) {
      if constexpr (maps_inputs<X>) {
        mapped_ = bind_mapped(option, problem);
      } else {
        problem.kernel = bind_kernel<T>(option, problem.shape);
      }
    } else if constexpr (std::same_as<X, OverQueries>) {
      // It comes last, and takes its place once the totals are known.
      after_modifiers_ = modifiers;
    } else if constexpr (Mask<X>) {
      if (OneOf<X, KeyLengths, QueryLengths, Segments> && settings.covers(&option)) return;
      masks[problem.masks.size()] = bind_mask(option);
      problem.masks = {masks, problem.masks.size() + 1};
    } else if constexpr (Modifier<X, T>) {
      modifiers[problem.modifiers.size()] = bind_modifier<T>(option);
      problem.modifiers = {modifiers, problem.modifiers.size() + 1};
    }
  }
};

/// Checks the arguments, and returns what `body(call)` makes of them.
template <Function function, class Result, class Query, class Keys, class Body, class... Options>
Result with_call(const char* name, const Heads<const Query>& queries, const Keys& keys,
                 const Body& body, Options&&... options) {
  if constexpr (Rules<function, Query, Keys, Options...>::hold) {
    using T = SumType<Query>;
    return [&](auto&&... ready) -> Result {
      Slots<T, sizeof...(Options)> slots;
      Call<T> call(name, function, slots, queries, keys, ready...);
      require(call.settings.has_kernel, name,
              "a call needs a kernel, but its std::optional is empty");
      return body(call);
    }(prepared(options)...);
  } else {
    return Result();
  }
}

}  // namespace nadaraya::detail
