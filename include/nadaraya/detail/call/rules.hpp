// What the compiler checks about a call's arguments. Each mistake gets one sentence.
#pragma once

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/concepts/modifier.hpp"
#include "nadaraya/core/dropout.hpp"
#include "nadaraya/core/executor.hpp"
#include "nadaraya/core/options.hpp"
#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/adapters/keys.hpp"
#include "nadaraya/masks/boolean.hpp"

namespace nadaraya::detail {

enum class Function {
  smooth,
  attention,
  partial,
  weights,
  log_weights,
  backward,
  top_keys,
  scores
};

template <class X>
struct Unwrap {
  using Type = X;
};
template <class X>
struct Unwrap<std::optional<X>> {
  using Type = X;
};

/// An argument's type without references, const and `std::optional`.
template <class Argument>
using OptionType = typename Unwrap<std::remove_cvref_t<Argument>>::Type;

/// An executor, or a `std::optional` of one.
template <class Argument>
concept ExecutorOption = Executor<OptionType<Argument>>;

template <class Argument, class X = OptionType<Argument>>
concept CanRun =
    !Executor<X> || !std::is_const_v<std::remove_reference_t<Argument>> || Executor<const X>;

/// In a function of its own, so that it gives one error however many calls see the executor.
template <class Argument>
void assert_can_run() {
  static_assert(CanRun<Argument>, "nadaraya: this executor is const, but its parallel_for is not");
}

template <class X>
concept HasCheck = requires(X& x, const Shape& shape) {
  x.check(shape);
};

template <class X>
concept HasScale = requires(X& x) {
  x.scale_for(Index{});
};

template <class X, class T>
concept Option = OneOf<X, std::nullopt_t, QueryOffset, QueryPositions, Unnormalized, OverQueries,
                       IfEmpty, Sinks, KeyTotals, Dropout, ProductBits, Tolerance, Workspace> ||
    NamesGeometry<X> || BooleanData<X> || Mask<X> || Executor<X> || Modifier<X, T>;

template <class... Arguments>
inline constexpr int kernel_count = (0 + ... + (NamesGeometry<OptionType<Arguments>> ? 1 : 0));

/// Kernels that are there for certain, not in a `std::optional`.
template <class... Arguments>
inline constexpr int certain_kernel_count =
    (0 + ... + (NamesGeometry<std::remove_cvref_t<Arguments>> ? 1 : 0));

template <class X, class... Arguments>
inline constexpr int count_of = (0 + ... + (std::same_as<OptionType<Arguments>, X> ? 1 : 0));

template <class X, class... Arguments>
inline constexpr bool is_among = (std::same_as<OptionType<Arguments>, X> || ...);

/// The first argument, without its wrappings, whose flag is false; or else void.
template <class... Flagged>
struct FirstUnfit : std::type_identity<void> {};
template <class Argument, bool Fits>
struct Flagged;
template <class Argument, bool Fits, class... Rest>
struct FirstUnfit<Flagged<Argument, Fits>, Rest...>
    : std::conditional_t<Fits, FirstUnfit<Rest...>, std::type_identity<OptionType<Argument>>> {};

/// A `static_assert` on this makes the compiler print the type beside the message.
template <class Mistaken>
inline constexpr bool is_valid_option = std::is_void_v<Mistaken>;

/// The options that a function takes. `AnyExecutor` stands for all executors.
template <class... Allowed>
struct Takes {
  template <class X>
  static constexpr bool allows = OneOf<X, Allowed...> ||
                                 (Executor<X> && OneOf<AnyExecutor, Allowed...>);

  /// The first argument that is none of them, or that is given twice; or else void.
  template <class... Arguments>
  using Mistaken = typename FirstUnfit<
      Flagged<Arguments, std::same_as<OptionType<Arguments>, std::nullopt_t> ||
                             (allows<OptionType<Arguments>> &&
                              count_of<OptionType<Arguments>, Arguments...> == 1)>...>::type;
};

/// Gradients are only of plain numbers.
template <class S, class T, class Keys, Function function>
concept IsStorageFor = std::same_as<T, SumType<S>> &&
    (Real<S> || (function != Function::backward &&
                 (Format<S>::element_columns > 0 || (CacheStorage<S> && !reads_views<Keys>))));

/// Unless the rules `hold`, a call compiles nothing but `explain`, so that no more errors follow.
template <Function function, class Query, class Keys, class... Arguments>
struct Rules {
  using T = SumType<Query>;

  static constexpr bool scalars_match = Real<Query> &&
                                        IsStorageFor<KeyStorageOf<Keys>, T, Keys, function> &&
                                        IsStorageFor<ValueStorageOf<Keys>, T, Keys, function>;

  using Mistaken =
      typename FirstUnfit<Flagged<Arguments, Option<OptionType<Arguments>, T>>...>::type;
  static constexpr bool all_are_options = std::is_void_v<Mistaken>;

  static constexpr bool has_one_kernel =
      certain_kernel_count<Arguments...> <= 1 && kernel_count<Arguments...> >= 1;

  static constexpr bool kernels_fit =
      ((!NamesGeometry<OptionType<Arguments>> || Kernel<OptionType<Arguments>, T>)&&...);

  static constexpr bool needs_logs =
      function == Function::partial || function == Function::log_weights ||
      ((Modifier<OptionType<Arguments>, T> || std::same_as<OptionType<Arguments>, OverQueries>) ||
       ...);
  static constexpr bool signs_fit =
      !needs_logs || !(is_signed_kernel<OptionType<Arguments>> || ...);

  static constexpr bool can_merge =
      function != Function::partial || !(std::same_as<OptionType<Arguments>, Unnormalized> || ...);

  static constexpr bool can_total =
      function != Function::log_weights || !(std::same_as<OptionType<Arguments>, KeyTotals> || ...);

  static constexpr bool can_write = !((std::same_as<OptionType<Arguments>, Workspace> &&
                                       std::is_const_v<std::remove_reference_t<Arguments>>) ||
                                      ...);

  // Calls see options as const, and would silently pass such a member over.
  static constexpr bool members_are_const =
      ((HasCheck<OptionType<Arguments>> == HasCheck<const OptionType<Arguments>> &&
        HasScale<OptionType<Arguments>> == HasScale<const OptionType<Arguments>>)&&...);

  static constexpr bool hold = scalars_match && all_are_options && has_one_kernel && kernels_fit &&
                               signs_fit && can_merge && can_total && can_write &&
                               members_are_const;

  /// Apart from `hold`, which Clang would no longer take for a constant after a failed assertion.
  static void explain() {
    static_assert(scalars_match,
                  "nadaraya: queries, keys and values are all double, or each of float, half and "
                  "bfloat16; keys and values may also be fp8 or blocks, except in backward. A "
                  "block of your own needs a BlockFormat that meets IntegerBlock or DecodedBlock");
    static_assert(is_valid_option<Mistaken>,
                  "nadaraya: the argument in is_valid_option is no option of this call. If it is a "
                  "lambda, it goes into radial, dot_product, "
                  "pairwise, mask or modify, and for all but "
                  "pairwise and mask it takes auto");
    static_assert(has_one_kernel || !all_are_options, "nadaraya: a call takes exactly one kernel");
    static_assert(kernels_fit,
                  "nadaraya: a kernel needs a const weight or log_weight that takes one auto "
                  "argument, or two rows if it is pairwise, and returns a number");
    static_assert(signs_fit,
                  "nadaraya: weights that can be negative have no logarithm, which partial, "
                  "log_weights and modifiers need");
    static_assert(can_merge,
                  "nadaraya: a Partial is normalised; Unnormalized results of smooth simply add");
    static_assert(can_total, "nadaraya: log_weights normalises nothing, so it has no KeyTotals");
    static_assert(can_write, "nadaraya: a Workspace cannot be const");
    static_assert(members_are_const, "nadaraya: an option's check and scale_for must be const");
  }
};

/// The option that an argument holds, or null.
template <class Argument>
auto* option_in(Argument& argument) {
  if constexpr (is_optional<std::remove_const_t<Argument>>) {
    return argument ? &*argument : nullptr;
  } else {
    return std::addressof(argument);
  }
}

template <class Visitor, class Argument>
void visit_option(Visitor& visit, Argument& argument) {
  if constexpr (!std::same_as<OptionType<Argument>, std::nullopt_t>) {
    if (auto* const option = option_in(argument)) visit(*option);
  }
}

/// Calls `visit` with each option that is present, in order.
template <class Visitor, class... Arguments>
void for_each_option([[maybe_unused]] Visitor&& visit, Arguments&... arguments) {
  (visit_option(visit, arguments), ...);
}

/// A visitor with a name, unlike a lambda, is compiled once for all lists of options.
template <class Wanted>
struct FindOption {
  Wanted* found = nullptr;

  template <class X>
  void operator()([[maybe_unused]] X& option) {
    if constexpr (std::same_as<const X, const Wanted>) found = &option;
  }
};

/// The option of this type, or null.
template <class Wanted, class... Options>
const Wanted* option_among(const Options&... options) {
  FindOption<const Wanted> search;
  (visit_option(search, options), ...);
  return search.found;
}

struct FindExecutor {
  AnyExecutor found;

  template <class X>
  void operator()([[maybe_unused]] X& option) {
    assert_can_run<X>();
    if constexpr (Executor<X>) found = AnyExecutor(option);
  }
};

/// The executor among the options, or none.
template <class... Options>
AnyExecutor executor_among(Options&... options) {
  FindExecutor search;
  (visit_option(search, options), ...);
  return search.found;
}

/// The option, or else none.
template <bool Keep, class Option>
decltype(auto) only_if(Option& option) {
  if constexpr (Keep) {
    return (option);
  } else {
    return (std::nullopt);
  }
}

}  // namespace nadaraya::detail
