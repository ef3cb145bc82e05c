// The numbers that an option may read where its caller keeps them.
#pragma once

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/concepts/modifier.hpp"
#include "nadaraya/concepts/parameters.hpp"

namespace nadaraya::detail {

/// The member in which a built-in option keeps a list, or another kernel.
template <class Option>
inline constexpr auto borrowing_member = nullptr;

/// Calls `visit` with each list of real numbers, table or set of parameters in an option. What a
/// user's function has captured cannot be seen.
template <class Option, class Visit>
void for_each_borrowed(Option& option, const Visit& visit) {
  using X = std::remove_const_t<Option>;
  if constexpr (std::derived_from<X, NumberList<double>>) visit(option);
  if constexpr (HasBandwidth<X>) visit(option.bandwidth);
  if constexpr (HasParameters<X>) visit(option.function);
  if constexpr (BiasTable<X> && requires { footprint_of(option); }) visit(option);
  if constexpr (HasGeometry<X, Combination>) {
    for_each_borrowed(option.left, visit);
    for_each_borrowed(option.right, visit);
  }
  if constexpr (std::is_member_pointer_v<decltype(borrowing_member<X>)>)
    for_each_borrowed(option.*borrowing_member<X>, visit);
}

/// The kernel with copies of its numbers, for a class that keeps it.
template <class K>
K detached(K kernel) {
  for_each_borrowed(kernel, []<class Part>(Part& part) {
    if constexpr (!std::is_const_v<Part>) detach(part);
  });
  return kernel;
}

}  // namespace nadaraya::detail
