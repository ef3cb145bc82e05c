// The numbers of a kernel that can be fitted.
#pragma once

#include "nadaraya/detail/backward/kernel.hpp"
#include "nadaraya/kernels/combined.hpp"
#include "nadaraya/kernels/mapped.hpp"

namespace nadaraya::detail {

struct KernelParameter {
  double value;
  bool is_positive;
  std::optional<Index> slot;  // in `Gradients::kernel`, if it has one

  /// What a search moves: the log of a number that is positive by nature, and else the asinh.
  [[nodiscard]] double coordinate() const {
    return is_positive ? std::log(value) : std::asinh(value);
  }
  [[nodiscard]] double value_at(double coordinate) const {
    const double bounded = std::clamp(coordinate, -700.0, 700.0);
    return is_positive ? std::exp(bounded) : std::sinh(bounded);
  }
  /// The derivative of `value_at`.
  [[nodiscard]] double slope_at(double coordinate) const {
    return is_positive ? value_at(coordinate) : std::hypot(1.0, value_at(coordinate));
  }
};

/// Replaces each by `change(parameter)`. They come in the order of `Gradients::kernel`, and the
/// alpha of a `RationalQuadratic` after its bandwidth. Periods and the scales of dot products stay.
template <class K, class Change>
void change_parameters(K& kernel, const Change& change, [[maybe_unused]] Index slot = 0) {
  if constexpr (HasGeometry<K, Combination>) {
    change_parameters(kernel.left, change, slot);
    change_parameters(kernel.right, change, slot + parameter_count(kernel.left));
  } else if constexpr (HasGeometry<K, NoMeasure>) {
    kernel.value = change({kernel.value, true, slot});
    kernel.log_value = std::log(kernel.value);
  } else if constexpr (std::derived_from<K, Periodic>) {
    kernel.bandwidth = change({kernel.bandwidth, true, slot});
  } else if constexpr (requires {
                         kernel.key_map;
                         change_parameters(kernel.kernel, change);
                       }) {
    change_parameters(kernel.kernel, change, slot);
  } else if constexpr (!WrapsKernel<K>) {
    if constexpr (HasBandwidth<K>) {
      std::vector<double> changed;
      for (Index i = 0; i < kernel.bandwidth.size(); ++i)
        changed.push_back(change({kernel.bandwidth[i], true, slot + i}));
      kernel.bandwidth = std::move(changed);
    }
    if constexpr (std::derived_from<K, RationalQuadratic>)
      kernel.alpha = change({kernel.alpha, true, {}});
    if constexpr (HasParameters<K>) {
      using Number = ContainedIn<decltype(kernel.function.parameters())>;
      static_assert(std::same_as<Number, double>,
                    "nadaraya: parameters that are fitted must be double");
      auto changed = std::make_shared<std::vector<Number>>();
      slot += geometry_parameter_count(kernel);
      for (const Number value : kernel.function.parameters())
        changed->push_back(change({value, false, slot++}));
      kernel.function.copy = std::move(changed);
    }
  }
}

template <class K>
std::vector<KernelParameter> parameters_of(K kernel) {
  std::vector<KernelParameter> all;
  change_parameters(kernel,
                    [&](const KernelParameter& own) { return all.emplace_back(own).value; });
  return all;
}

template <class K>
K kernel_at(K kernel, const double* coordinates) {
  change_parameters(kernel,
                    [&](const KernelParameter& own) { return own.value_at(*coordinates++); });
  return kernel;
}

/// Calls `visit` with each term of a sum of kernels, in order. Any other kernel is one term.
template <class K, class Visit>
void for_each_term(const K& kernel, const Visit& visit) {
  visit(kernel);
}
template <class Left, class Right, class Visit>
void for_each_term(const Combined<true, Left, Right>& sum, const Visit& visit) {
  for_each_term(sum.left, visit);
  for_each_term(sum.right, visit);
}

}  // namespace nadaraya::detail
