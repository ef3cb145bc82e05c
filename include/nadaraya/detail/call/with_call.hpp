// From the arguments of a public function to a `Call`: the one step that is compiled for each list
// of options.
#pragma once

#include "nadaraya/detail/call/call.hpp"

namespace nadaraya::detail {

template <class T, class X, KernelUse use>
constexpr Stage stage_of() {
  if constexpr (NamesGeometry<X> || std::same_as<X, ProductBits>) {
    if (use == KernelUse::unbound) return Stage::never;
    return NamesGeometry<X> ? Stage::kernel : Stage::products;
  } else if constexpr (OneOf<X, SelectedKeys, SelectedBlocks>) {
    return Stage::selected_keys;  // first, so that its route can drop it from the masks
  } else if constexpr (Mask<X> || Modifier<X, T> || std::same_as<X, Dropout>) {
    return Stage::masks_and_modifiers;
  } else {
    return std::same_as<X, OverQueries> ? Stage::over_queries : Stage::never;
  }
}

template <class T, class Given, KernelUse use, class Stored>
inline constexpr OptionTable<T> table_of_option = [] {
  using X = std::remove_const_t<Given>;
  OptionTable<T> table{Settings::note_option<Given>, stage_of<T, X, use>()};
  if constexpr (stage_of<T, X, use>() != Stage::never)
    table.bind = Call<T>::template bind<X, use, Stored>;
  if constexpr (Mask<X>) {
    table.key_span = [](const void* mask, At at) {
      return key_span_of(*static_cast<const X*>(mask), at);
    };
    table.may_show = [](const void* mask, At at) {
      return may_show(*static_cast<const X*>(mask), at);
    };
    if constexpr (ChecksSegments<X>) {
      table.check_segment = [](const void* mask, const Shape& shape, Index batch, Span queries,
                               Span keys) {
        check_segment(*static_cast<const X*>(mask), shape, batch, queries, keys);
      };
    }
  }
  return table;
}();

/// It borrows the argument.
template <class T, KernelUse use, class Stored, class Argument>
AnyOption<T> any_option([[maybe_unused]] Argument&& argument) {
  using X = OptionType<Argument>;
  if constexpr (!std::same_as<X, std::nullopt_t>) {
    if (auto* const option = option_in(argument)) {
      // Only these two are changed by a call, and only a kernel and the products depend on its use.
      using Given = std::conditional_t<Executor<X> || std::same_as<X, Workspace>,
                                       std::remove_pointer_t<decltype(option)>, const X>;
      constexpr bool depends = NamesGeometry<X> || std::same_as<X, ProductBits>;
      constexpr KernelUse own_use = depends ? use : KernelUse::exact;
      using Formats = std::conditional_t<std::same_as<X, ProductBits>, Stored, void>;
      return {const_cast<X*>(option), &table_of_option<T, Given, own_use, Formats>};
    }
  }
  return {};
}

template <bool MayGather, class Query, class Keys, class Body, class T>
NADARAYA_ONCE void run_call(const char* name, Function function, const Heads<const Query>& queries,
                            const Keys& keys, const Body& body,
                            std::initializer_list<AnyOption<T>> options, TileMask* masks,
                            TileFunction<T>* modifiers) {
  const OptionList<T> list{{options.begin(), options.size()}, masks, modifiers};
  Call<T> call(name, function, std::bool_constant<MayGather>(), queries, keys, list);
  body(call, keys);
}

/// Checks the arguments, and runs `body(call, keys)`.
template <Function function, class Query, class Keys, class Body, class... Options>
void with_call(const char* name, const Heads<const Query>& queries, const Keys& keys,
               const Body& body, Options&&... options) {
  if constexpr (Rules<function, Query, Keys, Options...>::hold) {
    using T = SumType<Query>;
    using Stored = Storages<KeyStorageOf<Keys>, ValueStorageOf<Keys>>;
    constexpr KernelUse use = function == Function::backward    ? KernelUse::unbound
                              : is_among<Tolerance, Options...> ? KernelUse::with_tolerance
                                                                : KernelUse::exact;
    TileMask masks[1 + (0 + ... + (Mask<OptionType<Options>> || BooleanData<OptionType<Options>>))];
    TileFunction<T> modifiers[sizeof...(Options)];
    run_call<is_among<SelectedKeys, Options...> || is_among<SelectedBlocks, Options...> ||
             (PairTable<OptionType<Options>> || ...)>(
        name, function, queries, keys, body, {any_option<T, use, Stored>(prepared(options))...},
        masks, modifiers);
  } else {
    Rules<function, Query, Keys, Options...>::explain();
  }
}

}  // namespace nadaraya::detail
