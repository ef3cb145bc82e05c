// From a public call's arguments to a checked problem for the engine.
#pragma once

#include "nadaraya/detail/call/settings.hpp"
#include "nadaraya/detail/engine/bind_mapped.hpp"
#include "nadaraya/detail/engine/bind_options.hpp"
#include "nadaraya/detail/engine/column_totals.hpp"
#include "nadaraya/detail/engine/folded.hpp"
#include "nadaraya/detail/engine/marking.hpp"

namespace nadaraya::detail {

/// Room for the masks and the modifiers among a call's options.
template <class T, std::size_t Count>
struct OptionRoom {
  std::array<AnyMask, Count> masks;
  std::array<Pass<T>, Count> modifiers;
};

/// Once it is constructed, all input has been checked. It borrows all its arguments.
template <class T>
struct Call {
  Problem<T> problem;
  Settings settings;
  WorkspaceLoan workspace;

  template <Function function, std::size_t Count, class Query, class Keys, class... Options>
  Call(const char* name, std::integral_constant<Function, function> /*kind*/,
       OptionRoom<T, Count>& room, const Heads<const Query>& queries, const Keys& keys,
       Options&... options)
      : settings(problem.shape = keys.shape(name, queries.shape()), options...),
        workspace(name, settings.workspace) {
    set_up(function, queries, keys);
    if constexpr (requires { keys.check_masks(problem.shape, Sequence{}); }) {
      for (const Sequence& sequence : problem.sequences) {
        if (!sequence.keys.empty())
          keys.check_masks(problem.shape, sequence, only_if<Mask<OptionType<Options>>>(options)...);
      }
    }
    for_each_option(
        [&](const auto& option) { bind(option, room.masks.data(), room.modifiers.data()); },
        options...);
    for_each_option(
        [&]<class X>(const X& kernel) {
          // The backward pass binds it in its own way.
          if constexpr (NamesGeometry<X> && function != Function::backward)
            bind_kernel_for(function, kernel);
        },
        options...);
    if constexpr ((std::same_as<OptionType<Options>, OverQueries> || ...)) {
      if (settings.over_queries == nullptr || function == Function::log_weights) return;
      problem.needs_logs = true;
      room.modifiers[problem.modifiers.size()] = divide_by_column_totals(problem, workspace);
      problem.modifiers = {room.modifiers.data(), problem.modifiers.size() + 1};
    }
  }

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  NADARAYA_ONCE ~Call() = default;

 private:
  std::shared_ptr<const void> mapped_;

  template <class Query, class Keys>
  NADARAYA_ONCE void set_up(Function function, const Heads<const Query>& queries,
                            const Keys& keys) {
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
  }

  /// Whether the result needs only sums over all keys, or over all up to each query.
  [[nodiscard]] bool can_fold(Function function) const {
    const bool looks_at_pairs = function == Function::weights ||
                                function == Function::log_weights ||
                                settings.key_totals != nullptr || settings.over_queries != nullptr;
    return !looks_at_pairs && problem.modifiers.empty() && shows_growing_prefixes(problem);
  }

  template <class K>
  NADARAYA_ONCE void bind_kernel_for([[maybe_unused]] Function function, const K& kernel) {
    if constexpr (HasFeatureMap<K>) {
      if (can_fold(function)) {
        problem.features = bind_features<T>(kernel, problem.shape);
        return;
      }
    }
    if constexpr (maps_inputs<K>) {
      mapped_ = bind_mapped(kernel, problem);
    } else {
      problem.kernel = bind_kernel<T>(kernel, problem.shape);
    }
  }

  template <class X>
  NADARAYA_ONCE void bind(const X& option, AnyMask* masks, Pass<T>* modifiers) {
    if constexpr (Mask<X>) {
      if (OneOf<X, KeyLengths, QueryLengths, Segments> && settings.covers(&option)) return;
      const bool has_gap = std::any_of(problem.masks.begin(), problem.masks.end(),
                                       [](const AnyMask& m) { return m.find_gaps != nullptr; });
      masks[problem.masks.size()] = bind_mask(option, !has_gap);
      problem.masks = {masks, problem.masks.size() + 1};
      if constexpr (!sees_one_span<X>) {
        if (problem.masks.back().mark != nullptr) problem.marking = &marking<T>;
      }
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
      OptionRoom<T, sizeof...(Options)> room;
      Call<T> call(name, std::integral_constant<Function, function>(), room, queries, keys,
                   ready...);

      return body(call);
    }(prepared(options)...);
  } else {
    Rules<function, Query, Keys, Options...>::explain();
    return Result();
  }
}

}  // namespace nadaraya::detail
