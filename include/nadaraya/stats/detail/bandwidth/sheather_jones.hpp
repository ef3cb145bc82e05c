// The bandwidth of Sheather and Jones (1991) that solves its own equation. A Gaussian density has
// the least asymptotic error at h = (2 sqrt(pi) n R2)^(-1/5), where Rk is the integral of the
// squared k-th derivative of the true density. R2 is estimated with a bandwidth that depends on h.
#pragma once

#include "nadaraya/detail/numerics/roots.hpp"
#include "nadaraya/stats/detail/sample/ties.hpp"
#include "nadaraya/stats/detail/sample/weighted_column.hpp"
#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

template <class T>
class SheatherJones {
 public:
  SheatherJones(const char* call, Sample<T> sample, Index column,
                const SmootherSettings<T>& settings, const AnyExecutor& executor)
      : call_(call), settings_(settings), executor_(executor), sample_(std::move(sample)) {
    sample_.at.x = {sample_.size(), 1, [&](Index i, Index) { return sample_.at.x(i, column); }};
    sample_ = sample_.sorted();
    step_ = untie(sample_)[0];
    rows_ = effective_rows(call, sample_.weights());
    const SortedValues<T> values = sample_.sorted_column(0);
    const T range = interquartile_range(values, sample_.total_weight(), rows_);
    const T median = values.quantile(0.5);
    require(range > 0, call, "the middle half of column ", column,
            " is one value, so the rule has no scale to start from: try robust_bandwidth");
    scale_ = std::min<T>(standard_deviations(call, sample_)[0], range / 1.349);
    for (Index i = 0; i < sample_.size(); ++i)
      sample_.at.x(i, 0) = std::clamp((sample_.at.x(i, 0) - median) / scale_, -1e60, 1e60);
    // The terms of a derivative cancel.
    settings_.tighten(1e-4);
  }

  /// The constants are those of R's `bw.SJ`, and so is the range in which a root is sought first.
  [[nodiscard]] T solve() const {
    const T ratio = roughness(2, 1.24 * std::pow(rows_, -1.0 / 7)) /
                    roughness(3, 1.23 * std::pow(rows_, -1.0 / 9));
    const T pilot = 1.357 * std::pow(ratio, 1.0 / 7);
    const auto excess = [&](T log_h) {
      const T r2 = roughness(2, pilot * std::exp(log_h * 5 / 7));
      return -std::log(2 * std::sqrt(std::numbers::pi) * rows_ * r2) / 5 - log_h;
    };
    const auto at = [&](T log_h) { return FunctionValue{log_h, excess(log_h)}; };
    FunctionValue high = at(std::log(1.144) - std::log(rows_) / 5);
    FunctionValue low = at(high.at - std::log(10.0));
    // The excess is positive for a small h and negative for a large one.
    while (high.value > 0 && low.value > 0) low = std::exchange(high, at(high.at + 0.25));
    while (high.value < 0 && low.value < 0) high = std::exchange(low, at(low.at - 0.25));
    return std::max(scale_ * std::exp(find_root(excess, low, high, 1e-9)),
                    least_bandwidth_in_steps * step_);
  }

 private:
  /// Rk for k = 2 or 3, from derivative 2k of the Gaussian at all pairs, each row's own included.
  /// That is a Hermite polynomial times the Gaussian, so it follows from the even moments.
  [[nodiscard]] T roughness(int k, T bandwidth) const {
    // Derivatives magnify the ripple of the rounding, so it takes more than a step to hide it.
    bandwidth = std::max(bandwidth, 1.1 * step_ / scale_);
    constexpr T hermite[2][4] = {{3, -6, 1, 0}, {15, -45, 15, -1}};
    const Smoother<T> smoother(call_, erased_gaussian(bandwidth), sample_, settings_);
    const Basis basis = smoother.basis(k);
    const T unit = bandwidth * basis.scale(0);
    Eigen::VectorX<T> sums(sample_.size());
    smoother.moments({smoother.sample().at, basis, executor_}, {}, /*are_solved=*/false,
                     [&](Index row, T shift, const T* moments) {
                       T sum = 0;
                       for (Index a = k; a >= 0; --a)
                         sum = sum / (unit * unit) + hermite[k - 2][a] * moments[a * (k + 2)];
                       sums[row] = sum * std::exp(shift);
                     });
    const Eigen::VectorX<T> weights = smoother.sample().weights();
    const T pairs = weights.sum() * weights.sum() - weights.dot(weights);
    const T found = weights.dot(sums) /
                    (pairs * std::pow(bandwidth, 2 * k + 1) * std::sqrt(2 * std::numbers::pi));
    require(is_finite(found) && found > 0, call_,
            "the curvature of the density cannot be estimated from this sample");
    return found;
  }

  const char* call_;
  SmootherSettings<T> settings_;
  const AnyExecutor& executor_;
  Sample<T> sample_;  // the column, in units of the scale
  T scale_ = 1;
  T step_ = 0;  // of its rounding
  T rows_ = 0;
};

}  // namespace nadaraya::detail
