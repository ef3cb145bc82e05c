// Bandwidths by cross-validation, beside those of bandwidth_rules.hpp.
#pragma once

#include <functional>

#include "nadaraya/stats/bandwidth_rules.hpp"
#include "nadaraya/stats/detail/bandwidth/octave_search.hpp"
#include "nadaraya/stats/detail/kernel_volume.hpp"
#include "nadaraya/stats/regression.hpp"

namespace nadaraya {

/// The best that a search has found so far. A structured binding takes the first four members.
struct BandwidthSearch {
  Eigen::VectorXd bandwidth;  ///< one for each column
  double error = 0;           ///< the cross-validated error there
  Index evaluations = 0;      ///< the bandwidths that were tried
  bool converged = false;     ///< whether the refinement ended by itself
  /// In some column, the narrowest or the widest bandwidth of the search's range does as well. The
  /// sample then does not determine that bandwidth.
  bool at_edge = false;

  /// For structured bindings.
  template <std::size_t Member>
  [[nodiscard]] auto& get() {
    return std::get<Member>(std::tie(bandwidth, error, evaluations, converged));
  }
  template <std::size_t Member>
  [[nodiscard]] auto& get() const {
    return std::get<Member>(std::tie(bandwidth, error, evaluations, converged));
  }
};

/// A function that a search calls after each evaluation.
struct Progress {
  /// Keeps a copy of the function.
  template <std::invocable<const BandwidthSearch&> F>
  explicit Progress(F function) : report(std::move(function)) {}

  std::function<void(const BandwidthSearch&)> report;  ///< what the search calls
};

namespace detail {

/// Takes out of a sample what would mislead a likelihood. Returns the least bandwidths that hide
/// the rounding of the columns.
template <class K, class T>
Eigen::VectorX<T> prepare_density(Sample<T>& sample, const K& kernel) {
  const Eigen::VectorX<T> steps = untie(sample);
  drop_far_rows(sample);
  // The kernel is matched to a Gaussian by the distance at which its weight has halved.
  const auto weight_at = [&](T r) {
    const auto score = static_cast<T>(profile<T>(kernel, r * r));
    return gives_logs<K, T> ? std::exp(score - static_cast<T>(profile<T>(kernel, T{0}))) : score;
  };
  T half = 0x1p-10;
  while (half < 0x1p10 && weight_at(half) > weight_at(0) / 2) half *= 1.02;
  return steps * (least_bandwidth_in_steps * std::sqrt(2 * std::numbers::ln2) / half);
}

/// The search for the least `error_of(smoother, executor, radius of the block left out)`.
template <bool IsDensity, class T, class K, class Error, class... Options>
BandwidthSearch search_bandwidths(const char* call, PaddedColumns<T> x, PaddedColumns<T> y,
                                  K kernel, const Error& error_of, Options&... options) {
  static_assert(HasBandwidth<K>, "nadaraya: this kernel has no Bandwidth to search for");
  SmootherSettings<K> settings(options...);
  const Progress* const progress = option_among<Progress>(options...);
  const LeaveBlockOut* const block = option_among<LeaveBlockOut>(options...);
  const Index radius = block != nullptr ? block->radius : 0;
  const AnyExecutor executor = executor_among(options...);
  if (radius > 0) settings.fast.reset();

  Sample<T> sample(call, std::move(x), std::move(y), settings.weights);
  require(sample.size() > 1, call, "leaving one out needs two rows with weight");
  // Where lines are nearly singular the error has cliffs, and rounding decides which way a search
  // goes. In one fixed order of the rows, it goes the same way whatever order they came in.
  sample.sort_by_value();
  Eigen::VectorX<T> least = Eigen::VectorX<T>::Zero(sample.width());
  T unit = 1;
  if constexpr (IsDensity) {
    if constexpr (DensityKernel<K>) least = prepare_density(sample, kernel);
  } else if (sample.y.cols() > 0) {
    unit = make_independent(sample, /*may_whiten=*/block == nullptr);
  }
  const auto [first, last] =
      std::minmax_element(sample.at.origins.begin(), sample.at.origins.end());
  const Index longest = (*last - *first - 1) / 2;
  require(0 <= radius && radius <= longest, call, "the radius of a block must be from 0 to ",
          longest, ", so that it leaves a row, but is ", radius);
  const Octaves<T> octaves(sample.at.x.all(), sample.weights(), least);

  const auto error_at = [&](const Eigen::VectorX<T>& at) -> double {
    if constexpr (HasBandwidth<K>) kernel.bandwidth = octaves.bandwidths(at);
    return error_of(Smoother<K>(call, kernel, sample, settings), executor, radius);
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
    if (progress != nullptr) progress->report(best);
    return error;
  };
  best.converged = search_octaves(try_at, best_vertex, octaves);
  best.at_edge = is_at_edge(error_at, best_vertex, octaves);
  return best;
}

/// The weighted mean of -log f(x_i), where the density f has not seen the block around row i. A row
/// with none of the others in reach counts as 1e100, so that a search moves towards reaching it.
template <class K>
double density_error(const Smoother<K>& smoother, const AnyExecutor& executor, Index radius,
                     double log_volume) {
  using T = DoubleFor<K>;
  const Sample<T>& sample = smoother.sample();
  const Eigen::VectorX<T> weights = sample.weights();
  const Eigen::VectorX<T> totals = smoother.log_totals(sample.at, executor, radius);
  const Matrix<T> others = sums_of_others<T>(sample.at, weights, radius);
  T sum = 0;
  for (Index i = 0; i < sample.size(); ++i)
    sum += weights[i] * (is_minus_infinity(totals[i]) ? 1e100 : std::log(others(i, 0)) - totals[i]);
  return sum / weights.sum() + log_volume + log_unit_volume(smoother.kernel(), sample.width());
}

template <class Option>
concept SearchOption = ExecutorOption<Option> ||
    OneOf<OptionType<Option>, SampleWeights, LeaveBlockOut, Tolerance, Progress>;

}  // namespace detail

/// For a regression: the positive bandwidths with the least `leave_one_out_error`. It tries all
/// scales from the spacing of the rows to their range, and refines the best by a simplex search
/// over all columns. If the noise is correlated along one column, the error is that of the series
/// with the correlation taken out. The kernel's own bandwidth is not used. The options are
/// `Degree`, `SampleWeights`, `LeaveBlockOut`, `Tolerance`, `Progress` and an executor.
template <detail::Dense X, detail::Dense Y, Kernel K, class... Options>
BandwidthSearch cross_validate_bandwidth(const X& x, const Y& y, K kernel, Options&&... options) {
  static_assert(((detail::SearchOption<Options> || detail::is_among<Degree, Options>)&&...) &&
                    detail::none_twice<Options...>,
                "nadaraya: the search takes Degree, SampleWeights, LeaveBlockOut, Tolerance, "
                "Progress and an executor, each once");
  const char* const call = "cross_validate_bandwidth";
  detail::require_two_rows(call, x);
  const Degree* const degree = detail::option_among<Degree>(options...);
  const auto error_of = [&](const detail::Smoother<K>& smoother,
                            const detail::AnyExecutor& executor, Index radius) {
    const detail::Basis basis =
        detail::regression_basis(smoother, degree != nullptr ? *degree : Degree());
    return detail::Residuals<K>(smoother, basis, executor, radius).mean_square();
  };
  return detail::search_bandwidths<false>(call, detail::padded_copy(x), detail::padded_copy(y),
                                          std::move(kernel), error_of, options...);
}

/// For a density: the same search for the largest likelihood of each row under the density of the
/// others. Its `error` is the weighted mean of minus the log of that. It looks past rounding,
/// copies and heaps of rows, and leaves out rows that lie far from all others.
template <detail::Dense X, Kernel K, class... Options>
BandwidthSearch cross_validate_bandwidth(const X& x, K kernel, Options&&... options) {
  static_assert((detail::SearchOption<Options> && ...) && detail::none_twice<Options...>,
                "nadaraya: the search for a density takes SampleWeights, LeaveBlockOut, Tolerance, "
                "Progress and an executor, each once");
  static_assert(detail::DensityKernel<K>,
                "nadaraya: a density needs a kernel of the distance that is never negative");
  const char* const call = "cross_validate_bandwidth";
  detail::require_two_rows(call, x);
  const double log_volume = detail::log_volume(call, kernel, x.cols());
  const auto error_of = [&](const detail::Smoother<K>& smoother,
                            const detail::AnyExecutor& executor, Index radius) {
    return detail::density_error(smoother, executor, radius, log_volume);
  };
  return detail::search_bandwidths<true>(call, detail::padded_copy(x),
                                         detail::padded_copy(x.leftCols(0)), std::move(kernel),
                                         error_of, options...);
}

}  // namespace nadaraya

template <>
struct std::tuple_size<nadaraya::BandwidthSearch> : std::integral_constant<std::size_t, 4> {};

template <std::size_t Member>
struct std::tuple_element<Member, nadaraya::BandwidthSearch>
    : std::tuple_element<Member, std::tuple<Eigen::VectorXd, double, Eigen::Index, bool>> {};
