// Where the search for a process's parameters starts. The likelihood is flat far from the right
// scale, and can have a peak at each of several.
#pragma once

#include "nadaraya/stats/detail/process/marginal_likelihood.hpp"
#include "nadaraya/stats/detail/sample/column_scale.hpp"

namespace nadaraya::detail {

/// Gives one part of a kernel each scale of the rows that it sees, in turn, and calls `is_best()`
/// for each. The part keeps the last scale for which that held, and the next part follows.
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
    Eigen::VectorX<T> widest(x.cols());
    for (Index c = 0; c < x.cols(); ++c)
      widest[c] = 2 * column_scale<T>(x, c, Eigen::VectorX<T>::Ones(x.rows())).spread;
    if (kernel.bandwidth.size() == 1) widest = Eigen::VectorX<T>::Constant(1, widest.maxCoeff());
    widest = (widest.array() > 0).select(widest, 1);
    const T steps = std::log(static_cast<T>(x.rows())) / std::log(3) / static_cast<T>(x.cols());
    try_each(kernel.bandwidth, std::max(2, static_cast<int>(std::ceil(steps))),
             [&](int step) { return Bandwidth(widest / std::pow(3, step)); });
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

/// The best of the points that it is given.
template <class K>
class Start {
  using T = DoubleFor<K>;

 public:
  Eigen::VectorX<T> at;  // empty until a covariance was positive definite
  T value = 0;

  /// Without known noise, the best common factor of the two variances has a formula.
  Start(MarginalLikelihood<K>& likelihood, const Eigen::VectorX<T>& y, bool may_rescale)
      : likelihood_(likelihood), y_(y), may_rescale_(may_rescale) {}

  /// Returns whether it is the best so far.
  bool add(T signal, T noise, const K& kernel) {
    Eigen::VectorX<T> point = likelihood_.point(signal, noise, kernel);
    std::optional<T> found = likelihood_.value(point);
    for (int tries = 0; !found && tries < 3; ++tries) {
      point[1] += 8;
      found = likelihood_.value(point);
    }
    if (!found) return false;
    if (may_rescale_) {
      const T scale = likelihood_.best_scale();
      point.head(2).array() += std::log(scale);
      *found += static_cast<T>(y_.size()) / 2 * (1 - scale + std::log(scale));
    }
    if (at.size() > 0 && !(*found < value)) return false;
    std::tie(at, value) = std::pair(point, *found);
    return true;
  }

  /// Each scale of each part, with much noise and with little.
  void add_scales(K kernel, const Matrix<T>& x) {
    const T size = y_.squaredNorm() / static_cast<T>(y_.size());
    const T spread = (y_.array() - y_.mean()).square().mean();
    try_scales(kernel, x, [&] {
      const T own = weights(x.topRows(1), x.topRows(1), kernel, Unnormalized{})(0, 0);
      const T signal = size / (own > 0 && is_finite(own) ? own : 1);
      const bool is_best = add(signal, 1e-1 * spread, kernel);
      return add(signal, 1e-3 * spread, kernel) || is_best;
    });
  }

 private:
  MarginalLikelihood<K>& likelihood_;
  const Eigen::VectorX<T>& y_;
  bool may_rescale_;
};

}  // namespace nadaraya::detail
