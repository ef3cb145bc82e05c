// Where the search for a process's parameters starts. The likelihood is flat far from the right
// scale, and can have a peak at each of several.
#pragma once

#include "nadaraya/stats/detail/process/kernel_parameters.hpp"
#include "nadaraya/stats/detail/sample/quantiles.hpp"

namespace nadaraya::detail {

/// Sets the bandwidth of each part of a kernel to a series of scales, from the spread of its rows
/// down to their spacing, and calls `is_best()` after each. A part keeps the last scale for which
/// that held, and then the next part is tried.
template <class K, class T, class IsBest>
void try_scales(K& kernel, [[maybe_unused]] const Matrix<T>& x, const IsBest& is_best) {
  [[maybe_unused]] const auto try_each = [&](auto& setting, int count, const auto& value_at) {
    auto best = setting;
    for (int step = 0; step < count; ++step) {
      setting = value_at(step);
      if (is_best()) best = setting;
    }
    setting = best;
  };
  if constexpr (HasGeometry<K, Combination>) {
    try_scales(kernel.left, x, is_best);
    try_scales(kernel.right, x, is_best);
  } else if constexpr (std::derived_from<K, Periodic>) {
    try_each(kernel.bandwidth, 4, [](int step) { return 3 / std::pow(3, step); });
  } else if constexpr (requires { kernel.key_map, kernel.kernel; }) {
    try_scales(kernel.kernel, kernel.map_keys(x), is_best);
  } else if constexpr (HasBandwidth<K>) {
    Eigen::VectorX<T> widest = vector_of(x.cols(), [&](Index c) {
      return 2 * SortedValues<T>(x.rows(), [&](Index i) { return std::pair(x(i, c), 1); }).spread();
    });
    if (kernel.bandwidth.size() == 1) widest = Eigen::VectorX<T>::Constant(1, widest.maxCoeff());
    for (T& own : widest) own = own > 0 ? own : 1;
    const T steps = std::log(static_cast<T>(x.rows())) / std::log(3) / static_cast<T>(x.cols());
    try_each(kernel.bandwidth, std::max(2, static_cast<int>(std::ceil(steps))),
             [&](int step) { return Bandwidth((widest / std::pow(3, step)).eval()); });
  } else if constexpr (HasParameters<K>) {
    // Nothing is known of their units, so each of the first few is tried from 1e-6 to 1e6 times.
    for (std::size_t i = 0; i < std::min<std::size_t>(4, kernel.function.parameters().size());
         ++i) {
      const auto given = kernel.function.parameters();
      try_each(kernel.function.copy, 16,
               [i, numbers = std::vector<double>(given.begin(), given.end())](int step) {
                 auto changed = std::make_shared<std::vector<double>>(numbers);
                 (*changed)[i] *= std::pow(6, step - 7.5);
                 return changed;
               });
    }
  }
}

}  // namespace nadaraya::detail
