// The bandwidths at which the rows of a sample predict each other best.
#pragma once

#include "nadaraya/stats/detail/bandwidth/octave_search.hpp"
#include "nadaraya/stats/detail/density/radial_mass.hpp"
#include "nadaraya/stats/detail/regression/local_model.hpp"
#include "nadaraya/stats/detail/sample/serial_correlation.hpp"
#include "nadaraya/stats/detail/sample/ties.hpp"
#include "nadaraya/stats/progress.hpp"

namespace nadaraya::detail {

template <class T>
class CrossValidation {
 public:
  template <class K, class... Options>
  CrossValidation(const char* call, PaddedColumns<T> x, PaddedColumns<T> y, K kernel,
                  Options&... options)
      : call_(call),
        kernel_(erased(std::move(kernel))),
        sample_(call, std::move(x), std::move(y), option_among<SampleWeights>(options...)),
        settings_(options...),
        block_(option_among<LeaveBlockOut>(options...)),
        progress_(option_among<Progress>(options...)),
        executor_(executor_among(options...)) {
    static_assert(HasBandwidth<K>, "nadaraya: this kernel has no Bandwidth to search for");
    require(progress_ == nullptr || progress_->report != nullptr, call,
            "the function of its Progress has to take a BandwidthSearch");
    if (radius() > 0) settings_.fast.reset();
    require(sample_.size() > 1, call, "leaving one out needs two rows with weight");
    // Where lines are nearly singular the error has cliffs, and rounding decides which way a search
    // goes. In one fixed order of the rows, it goes the same way whatever order they came in.
    sample_ = sample_.sorted();
  }

  /// By the mean squared residual. The degree is null if the caller gave none.
  BandwidthSearch for_regression(const Degree* degree) {
    const T unit =
        sample_.y.cols() > 0 ? make_independent(sample_, /*may_whiten=*/block_ == nullptr) : 1;
    const auto find_error = [&](const Smoother<T>& smoother, double& error) {
      const Basis basis = regression_basis(smoother, degree != nullptr ? *degree : Degree());
      error = Residuals<T>(smoother, basis, executor_, radius()).mean_square();
    };
    return search(find_error, Eigen::VectorX<T>::Zero(sample_.width()), unit);
  }

  /// By the weighted mean of -log f(x_i), where the density f has not seen the block around row i.
  /// A row with none of the others in reach counts as 1e100, so that the search moves to reach it.
  BandwidthSearch for_density() {
    const double log_volume = RadialMass<T>(call_, *kernel_, sample_.width()).log_volume();
    Eigen::VectorX<T> steps = untie(sample_);
    drop_far_rows(sample_);
    const auto find_error = [&](const Smoother<T>& smoother, double& error) {
      const Sample<T>& sample = smoother.sample();
      const Eigen::VectorX<T> totals = smoother.log_totals(sample.at, executor_, radius());
      const auto others =
          sums_of_others(sample.at, radius(), [&](Index i) { return sample.weight(i); });
      error = sample.mean([&](Index i) {
        return is_minus_infinity(totals[i]) ? 1e100 : std::log(others[i]) - totals[i];
      });
      error += log_volume + log_unit_volume(smoother.bandwidth(), sample.width());
    };
    // The least bandwidth that hides the rounding of a column is known for a Gaussian. The kernel
    // is matched to one by the distance at which its weight has halved.
    const T halved = kernel_->log_weight(0) - std::numbers::ln2;
    T half = 0x1p-10;
    while (half < 0x1p10 && kernel_->log_weight(half * half) > halved) half *= 1.02;
    for (T& step : steps)
      step *= least_bandwidth_in_steps * std::sqrt(2 * std::numbers::ln2) / half;
    return search(find_error, steps, 1);
  }

 private:
  [[nodiscard]] Index radius() const { return block_ != nullptr ? block_->radius : 0; }

  /// No bandwidth is below `least`. The errors that it reports are multiplied by unit^2.
  [[nodiscard]] BandwidthSearch search(Callback<const Smoother<T>&, double&> find_error,
                                       const Eigen::VectorX<T>& least, T unit) const {
    const auto [first, last] =
        std::minmax_element(sample_.at.origins.begin(), sample_.at.origins.end());
    const Index longest = (*last - *first - 1) / 2;
    require(0 <= radius() && radius() <= longest, call_, "the radius of a block must be from 0 to ",
            longest, ", so that it leaves a row, but is ", radius());
    const Octaves<T> octaves(sample_, least);

    const auto error_at = [&](const Eigen::VectorX<T>& at) {
      double error = 0;
      find_error({call_, kernel_->with_bandwidth(octaves.bandwidths(at)), sample_, settings_},
                 error);
      return error;
    };
    BandwidthSearch best;
    Vertex<T> best_vertex{};
    const auto try_at = [&](const Eigen::VectorX<T>& at) {
      const double error = error_at(at);
      if (best.evaluations++ == 0 ||
          error < best_vertex.value - 1e-12 * std::abs(best_vertex.value)) {
        best = {octaves.bandwidths(at), error * unit * unit, best.evaluations};
        best_vertex = {at, error};
      }
      if (progress_ != nullptr) progress_->report(best);
      return error;
    };
    best.converged = search_octaves(try_at, best_vertex, octaves);
    best.at_edge = is_at_edge(error_at, best_vertex, octaves);
    return best;
  }

  const char* call_;
  SharedKernel<T> kernel_;
  Sample<T> sample_;
  SmootherSettings<T> settings_;
  const LeaveBlockOut* block_;  // these two are the caller's options, or null
  const Progress* progress_;
  AnyExecutor executor_;
};

}  // namespace nadaraya::detail
