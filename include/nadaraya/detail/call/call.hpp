// From a public call's arguments to the checked parameters of the engine, and its route.
#pragma once

#include "nadaraya/detail/adapters/dropout.hpp"
#include "nadaraya/detail/adapters/mapped_kernel.hpp"
#include "nadaraya/detail/adapters/mask.hpp"
#include "nadaraya/detail/adapters/pair_table.hpp"
#include "nadaraya/detail/call/router.hpp"
#include "nadaraya/detail/routes/column_totals.hpp"
#include "nadaraya/detail/routes/shared_keys.hpp"

namespace nadaraya::detail {

/// A call's options, with room for the masks and the modifiers that they become.
template <class T>
struct OptionList {
  AnyOptions<T> options;
  TileMask* masks;
  TileFunction<T>* modifiers;
};

/// What a call does with its kernel. The backward pass and the reference bind it in their own ways.
enum class KernelUse { exact, with_tolerance, unbound };

template <class T>
struct BackwardParams;

/// A `Tolerance` sets this, so that only a call with one compiles routes/fast_summation.hpp.
template <class T>
struct FastSummation {
  const void* kernel = nullptr;
  double tolerance = 0;
  /// It returns false if it declines. Without results, it sums nothing.
  bool (*try_sequence)(const FastSummation&, const Params<T>&, const Sequence&,
                       const Results<T>*) = nullptr;
  bool (*try_gradients)(const FastSummation&, const Params<T>&, const BackwardParams<T>&,
                        const Sequence&, double* parameters) = nullptr;
};

/// Once it is constructed, all input has been checked. It borrows all its arguments.
template <class T>
struct Call {
  Params<T> params;
  Settings settings;
  WorkspaceLoan workspace;
  Route route = Route::all_tiles;
  FeatureMap<T> features;  // in place of the kernel, on the linear-time route
  FastSummation<T> summation;

  /// Only a call that `MayGather` compiles what lists of keys need.
  template <bool MayGather, class Query, class Keys>
  NADARAYA_ONCE Call(const char* name, Function function, std::bool_constant<MayGather> /*tag*/,
                     const Heads<const Query>& queries, const Keys& keys, const OptionList<T>& list)
      : Call(function, shape_of_call(name, queries.shape(), keys), list) {
    params.sequences = settings.sequences(keys, workspace);
    params.queries = queries;
    if constexpr (Ragged<Keys>) params.queries.view.strides.batch = 0;
    params.keys = bind_keys<T>(keys);
    if constexpr (!is_one_run<Keys>) {
      if (params.shape.batch > 1) params.order_tasks = order_by_shared_keys<T>;
    }
    if (has_no_widths(params.shape)) return;
    if constexpr (MayGather) params.keys.gather = gather_keys<T, Keys>;
    if constexpr (requires { check_masks(keys, params.shape, Sequence{}, list.options); }) {
      for (const Sequence& sequence : params.sequences)
        check_masks(keys, params.shape, sequence, list.options);
    }
    bind_all();
  }

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  NADARAYA_ONCE ~Call() = default;

  /// Once the kernel is bound.
  NADARAYA_ONCE void take_route(Function function) {
    route = choose_route<false>(function, params, settings, summation.try_sequence != nullptr);
    params.skips_by_reach = mark_sequences(route, params.sequences);
  }

  /// For an `OptionTable`.
  template <class X, KernelUse use, class Stored>
  static void bind(Call& call, const void* self) {
    const X& option = *static_cast<const X*>(self);
    Params<T>& params = call.params;
    if constexpr (NamesGeometry<X>) {
      if constexpr (use == KernelUse::with_tolerance && HasGeometry<X, SquaredDistance>) {
        if (call.settings.tolerance != nullptr)
          bind_summation(*call.settings.tolerance, option, call.summation);
      }
      call.bind_kernel_or_features(option);
    } else if constexpr (Mask<X>) {
      if (!OneOf<X, KeyLengths, QueryLengths, Segments> || !call.settings.covers(self))
        call.add_mask(option);
    } else if constexpr (std::same_as<X, Dropout>) {
      if (option.rate > 0) params.dropout = {self, drop_pairs<T>};
    } else if constexpr (std::same_as<X, ProductBits>) {
      allow_fewer_bits(option, params, Stored{});
    } else if constexpr (std::same_as<X, OverQueries>) {
      if (call.function_ == Function::log_weights) return;
      params.needs_logs = true;
      call.add_modifier(divide_by_column_totals(params, call.workspace));
    } else if constexpr (PairTable<X>) {
      call.add_modifier({self, add_pair_table<T, X>});
      const AnyView& table = pair_table_of(option);
      if (table.shape.tokens == 1 && table.shape.dim == params.shape.keys && !has_slopes(option))
        params.key_bias = table;
      if (params.screen != nullptr || call.settings.selected != nullptr ||
          table.shape.dim < least_screened_keys)
        return;
      call.screen_ = screen_of(self, table, params.executor, call.workspace);
      params.screen = &call.screen_;
    } else {
      params.needs_offsets = params.needs_offsets || !BiasTable<X>;
      call.add_modifier(bind_modifier<T>(option));
    }
  }

 private:
  Function function_;
  const OptionList<T>& list_;
  std::shared_ptr<const void> mapped_;
  Screen screen_;

  NADARAYA_ONCE Call(Function function, const Shape& shape, const OptionList<T>& list)
      : settings(shape, list.options),
        workspace(shape.call, settings.workspace),
        function_(function),
        list_(list) {
    params.shape = shape;
    params.normalization = settings.normalization(function);
    params.executor = settings.executor;
    params.needs_logs = function == Function::log_weights;
  }

  NADARAYA_ONCE void bind_all() {
    for (auto stage = Stage{}; stage != Stage::never; stage = Stage{static_cast<int>(stage) + 1}) {
      for (const AnyOption<T>& option : list_.options) {
        if (option.self != nullptr && option.table->stage == stage)
          option.table->bind(*this, option.self);
      }
    }
  }

  template <class K>
  void bind_kernel_or_features(const K& kernel) {
    if constexpr (HasFeatureMap<K>) {
      route = choose_route<true>(function_, params, settings);
      if (route == Route::linear_time) {
        features = bind_features<T>(kernel, params.shape);
        return;
      }
    }
    if constexpr (maps_inputs<K>) {
      mapped_ = bind_mapped(kernel, params);
    } else {
      params.kernel = bind_kernel<T>(kernel, params.shape);
    }
    take_route(function_);
  }

  template <Mask M>
  void add_mask(const M& mask) {
    bool has_gap = false;
    for (const TileMask& other : params.masks) has_gap = has_gap || other.find_gaps != nullptr;
    list_.masks[params.masks.size()] = bind_mask(mask, !has_gap);
    params.masks = {list_.masks, params.masks.size() + 1};
    if constexpr (!sees_one_span<M>) {
      if (params.masks.back().fill_row != nullptr) params.pair_masking = &pair_masking<T>;
    }
  }

  void add_modifier(const TileFunction<T>& modifier) {
    list_.modifiers[params.modifiers.size()] = modifier;
    params.modifiers = {list_.modifiers, params.modifiers.size() + 1};
  }
};

}  // namespace nadaraya::detail
