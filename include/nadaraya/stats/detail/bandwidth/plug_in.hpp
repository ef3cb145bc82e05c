// The direct plug-in bandwidth of Ruppert, Sheather and Wand (1995), for a Gaussian local line:
//
//   h = (noise * range / (2 sqrt(pi) n * mean of m''^2))^(1/5)
//
// Quartics on a few blocks give first guesses. Those set the bandwidths of a local cubic, for the
// second derivative m'' of the curve, and of a local line, for the variance of the noise. The steps
// and the trimming are those of `dpill` in R's KernSmooth, on the rows themselves in place of bins.
#pragma once

#include "nadaraya/stats/detail/sample/weighted_column.hpp"
#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

template <class T>
class PlugIn {
 public:
  /// The sample must be sorted by x. This leaves out a hundredth of the weight at each end, and
  /// scales x to [0, 1] and y to a size of 1.
  PlugIn(const char* call, Sample<T> sample, const SmootherSettings<T>& settings,
         const AnyExecutor& executor)
      : call_(call), settings_(settings), executor_(executor), sample_(std::move(sample)) {
    const Eigen::VectorX<T> all = weight_before();
    const T total = all[sample_.size()];
    const T trimmed = total * (0.01 + 1e-12);
    sample_.keep(rows_where(
        sample_.size(), [&](Index i) { return all[i + 1] > trimmed && total - all[i] > trimmed; }));
    rows_ = effective_rows(call, sample_.weights());
    require(rows_ > 5.5, call, "the rule needs 6 rows, but the sample counts as ", rows_);
    const Index distinct = std::ssize(sample_.equal_runs(/*with_y=*/false));
    require(distinct >= 5, call, "the rule needs 5 distinct values of x, but there are ", distinct);
    const Index n = sample_.size();
    const T first = sample_.at.x(0, 0);
    const T middle = sample_.y(n / 2, 0);
    range_ = sample_.at.x(n - 1, 0) - first;
    const T size = max_over(n, [&](Index i) { return std::abs(sample_.y(i, 0) - middle); });
    require(size > 0, call, "y is constant, so it has no bandwidth");
    for (Index i = 0; i < n; ++i) {
      sample_.at.x(i, 0) = (sample_.at.x(i, 0) - first) / range_;
      sample_.y(i, 0) = (sample_.y(i, 0) - middle) / size;
    }
  }

  [[nodiscard]] T solve() const {
    const T root_pi = std::sqrt(std::numbers::pi);
    const Guess guess = best_quartics();
    require(guess.noise > 1e-20, call_, "y has no noise, so the best bandwidth is 0");
    require(std::abs(guess.second_times_fourth) > 0, call_, no_curvature);
    const T constant = (guess.second_times_fourth < 0 ? 3.0 / 8 : 15.0 / 16) / root_pi;
    const T curvature = mean_squared_curvature(
        std::pow(constant * guess.noise / (std::abs(guess.second_times_fourth) * rows_), 1.0 / 7));
    require(curvature > 0, call_, no_curvature);
    const T of_gaussian =
        (2 + 8 * std::numbers::sqrt2 - 16 / std::numbers::sqrt3) / (std::numbers::sqrt2 * root_pi);
    const T noise = noise_variance(
        std::pow(of_gaussian * std::pow(guess.noise / (curvature * rows_), 2), 1.0 / 9));
    require(is_finite(noise) && noise > 0, call_,
            "the rows are too far apart to tell the noise from the curve");
    return range_ * std::pow(noise / (2 * root_pi * curvature * rows_), 0.2);
  }

 private:
  static constexpr const char* no_curvature =
      "the sample shows no curvature, as when x has few distinct values";

  struct Guess {
    T squares = 0;  // the mean squared residual
    T noise = 0;
    T second_times_fourth = 0;  // the mean product of those derivatives
  };

  /// The weight of the rows before each row, and then the total.
  [[nodiscard]] Eigen::VectorX<T> weight_before() const {
    Eigen::VectorX<T> sums = Eigen::VectorX<T>::Zero(sample_.size() + 1);
    for (Index i = 0; i < sample_.size(); ++i) sums[i + 1] = sums[i] + sample_.weight(i);
    return sums;
  }

  /// On 1 to 5 blocks of at least 20 rows, as Mallows' Cp prefers.
  [[nodiscard]] Guess best_quartics() const {
    const T most = std::clamp<T>(std::floor(rows_ / 20 + 1e-9), 1, 5);
    Guess best = quartics(most);
    const T noise = best.noise;
    T least = std::numeric_limits<T>::max();
    for (int blocks = 1; blocks <= most && noise > 0; ++blocks) {
      const Guess guess = quartics(blocks);
      const T cp = guess.squares * rows_ / noise + 10 * blocks;
      if (cp < least) std::tie(best, least) = std::pair(guess, cp);
    }
    return best;
  }

  /// The blocks have a whole number of effective rows each, and the last takes the rest.
  [[nodiscard]] Guess quartics(T blocks) const {
    const Eigen::VectorX<T> before = weight_before();
    const T total = before[sample_.size()];
    const T each = std::floor(rows_ / blocks + 1e-9) / rows_ * total;
    const auto block_of = [&](Index i) {
      return std::min(blocks - 1, std::floor((before[i] + before[i + 1]) / 2 / each));
    };
    Guess guess;
    for (Span block; block.end < sample_.size();) {
      block.begin = block.end;
      while (block.end < sample_.size() && block_of(block.end) == block_of(block.begin))
        ++block.end;
      add_quartic(block, total, guess);
    }
    guess.noise = guess.squares * rows_ / (rows_ - 5 * blocks);
    return guess;
  }

  void add_quartic(Span block, T total_weight, Guess& guess) const {
    const T* const x = sample_.at.x.column(0);
    const T* const y = sample_.y.column(0);
    const T centre = (x[block.begin] + x[block.end - 1]) / 2;
    const T unit = std::max<T>(x[block.end - 1] - centre, 1e-30);
    const auto share = [&](Index i) { return sample_.weight(i) / total_weight; };
    T moments[5 * 6] = {};
    for (Index i = block.begin; i < block.end; ++i) {
      const T u = (x[i] - centre) / unit;
      const T terms[] = {1, u, u * u, u * u * u, u * u * u * u, y[i]};
      for (Index n = 0; n < 5 * 6; ++n) moments[n] += share(i) * terms[n / 6] * terms[n % 6];
    }
    const Basis quartic(1, 4, nullptr);
    LocalFits<T> fit(1, quartic, 1);
    solve_line<T>(quartic, 0, 0, moments, fit);
    const T* const c = fit.coefficients.data();
    for (Index i = block.begin; i < block.end; ++i) {
      const T u = (x[i] - centre) / unit;
      const T residual = y[i] - fit.means(0, 0) - u * (c[0] + u * (c[1] + u * (c[2] + u * c[3])));
      guess.squares += share(i) * residual * residual;
      guess.second_times_fourth +=
          share(i) * (2 * c[1] + u * (6 * c[2] + 12 * u * c[3])) * 24 * c[3] / std::pow(unit, 6);
    }
  }

  /// A twentieth of the range at each end adds nothing, since the derivative is least sure there.
  [[nodiscard]] T mean_squared_curvature(T bandwidth) const {
    const Smoother<T> smoother(call_, erased_gaussian(bandwidth), sample_, settings_);
    const Sample<T>& sample = smoother.sample();
    const Basis cubic = smoother.basis(3);
    const LocalFits<T> fits = smoother.fit({sample.at, cubic, executor_}, sample.y);
    return sample.mean([&](Index i) {
      const T second = 2 * squared(cubic.scale(0)) * fits.coefficients(i, 1);
      return std::abs(sample.at.x(i, 0) - 0.5) <= 0.45 ? squared(second) : 0;
    });
  }

  /// A residual of the fit sum_j l_ij y_j has 1 - 2 l_ii + sum_j l_ij^2 times the noise's variance.
  [[nodiscard]] T noise_variance(T bandwidth) const {
    const Smoother<T> smoother(call_, erased_gaussian(bandwidth), sample_, settings_);
    const Sample<T>& sample = smoother.sample();
    const Basis line = smoother.basis(1);
    const LocalFits<T> fits = smoother.fit({sample.at, line, executor_}, sample.y);
    const Eigen::VectorX<T> shares = smoother.squared_shares({sample.at, line, executor_}, fits);
    const Eigen::VectorX<T> leverages = smoother.leverages(fits);
    const T freedom = sample.mean([&](Index i) { return 1 - 2 * leverages[i] + shares[i]; });
    if (freedom < 1e-6) return 0;
    return sample.mean([&](Index i) { return squared(sample.y(i, 0) - fits.means(i, 0)); }) /
           freedom;
  }

  const char* call_;
  const SmootherSettings<T>& settings_;
  const AnyExecutor& executor_;
  Sample<T> sample_;
  T rows_ = 0;
  T range_ = 1;
};

}  // namespace nadaraya::detail
