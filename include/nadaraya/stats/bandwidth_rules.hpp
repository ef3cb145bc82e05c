// Formulas for the bandwidth of a `Gaussian`. All throw on a constant column, and on a row with
// weight that is not finite. With `SampleWeights`, the number of rows n is Kish's effective one,
// (sum w)^2 / sum w^2.
#pragma once

#include "nadaraya/stats/detail/bandwidth/plug_in.hpp"
#include "nadaraya/stats/detail/bandwidth/sheather_jones.hpp"
#include "nadaraya/stats/detail/sample/serial_correlation.hpp"

namespace nadaraya {
namespace detail {

template <Dense X>
void require_two_rows(const char* call, const X& x) {
  require(x.rows() > 1 && x.cols() > 0, call, "the sample needs two rows and a column, but is ",
          x.rows(), " x ", x.cols());
}

template <Dense X>
Sample<DoubleFor<X>> rule_sample(const char* call, const X& x,
                                 const std::optional<SampleWeights>& weights) {
  require_two_rows(call, x);
  return {call, x, weights ? &*weights : nullptr};
}

/// n^(-1 / (columns + 4))
template <class T>
T scott_factor(const char* call, const Sample<T>& sample) {
  return std::pow(effective_rows(call, sample.weights()), -1 / static_cast<T>(sample.width() + 4));
}

template <class... Options>
void assert_rule_options() {
  static_assert(is_valid_option<Takes<SampleWeights, Tolerance, AnyExecutor>::Mistaken<Options...>>,
                "nadaraya: this rule takes SampleWeights, Tolerance and an executor, each once");
}

}  // namespace detail

/// For a density: each column's standard deviation times n^(-1 / (d + 4)), for d columns.
template <detail::Dense X>
Eigen::VectorXd scott_bandwidth(const X& x, const std::optional<SampleWeights>& weights = {}) {
  const char* const call = "scott_bandwidth";
  const auto sample = detail::rule_sample(call, x, weights);
  return detail::standard_deviations(call, sample) * detail::scott_factor(call, sample);
}

/// Scott's, times (4 / (d + 2))^(1 / (d + 4)), which is 1.06 for one column.
template <detail::Dense X>
Eigen::VectorXd silverman_bandwidth(const X& x, const std::optional<SampleWeights>& weights = {}) {
  const char* const call = "silverman_bandwidth";
  const auto sample = detail::rule_sample(call, x, weights);
  const auto d = static_cast<double>(x.cols());
  return std::pow(4 / (d + 2), 1 / (d + 4)) *
         (detail::standard_deviations(call, sample) * detail::scott_factor(call, sample));
}

/// Scott's rule as a `BandwidthMatrix`: the covariance of the columns times n^(-2 / (d + 4)).
template <detail::Dense X>
BandwidthMatrix scott_bandwidth_matrix(const X& x,
                                       const std::optional<SampleWeights>& weights = {}) {
  const char* const call = "scott_bandwidth_matrix";
  const auto sample = detail::rule_sample(call, x, weights);
  detail::standard_deviations(call, sample);
  std::vector<Eigen::VectorX<detail::DoubleFor<X>>> columns(static_cast<std::size_t>(x.cols()));
  for (Index c = 0; c < x.cols(); ++c)
    columns.begin()[c] = detail::scott_factor(call, sample) * detail::deviations(call, sample, c);
  return BandwidthMatrix(detail::matrix_of(x.cols(), x.cols(), [&](Index a, Index b) {
    return columns.begin()[a].dot(columns.begin()[b]);
  }));
}

/// For the density of each column alone, and not widened by outliers: 0.9 n^(-1/5) times the lesser
/// of the standard deviation and the interquartile range over 1.34, unless that range is 0. On a
/// rounded column it is at least 0.6 of the step.
template <detail::Dense X>
Eigen::VectorXd robust_bandwidth(const X& x, const std::optional<SampleWeights>& weights = {}) {
  const char* const call = "robust_bandwidth";
  const auto sample = detail::rule_sample(call, x, weights);
  auto spread = detail::standard_deviations(call, sample);
  const double rows = detail::effective_rows(call, sample.weights());
  const double factor = 0.9 * std::pow(rows, -0.2);
  for (Index c = 0; c < spread.size(); ++c) {
    const auto column = sample.sorted_column(c);
    const double range = detail::interquartile_range(column, sample.total_weight(), rows);
    const double step = detail::Levels(column).step();
    const double least = step < spread[c] ? detail::least_bandwidth_in_steps * step : 0;
    if (range > 0) spread[c] = std::min(spread[c], range / 1.34);
    spread[c] = std::max(factor * spread[c], least);
  }
  return spread;
}

/// For the density of each column alone, by the rule of Sheather and Jones, which also suits one
/// with several modes. It looks past rounding, copies and heaps of rows. It sums over pairs of
/// rows, so give a large sample a `Tolerance`. The other options are `SampleWeights` and an
/// executor. Throws if a column's interquartile range is 0.
template <detail::Dense X, class... Options>
Eigen::VectorXd sheather_jones_bandwidth(const X& x, Options&&... options) {
  detail::assert_rule_options<Options...>();
  using T = detail::DoubleFor<X>;
  const char* const call = "sheather_jones_bandwidth";
  const detail::SmootherSettings<T> settings(options...);
  detail::require_two_rows(call, x);
  const detail::Sample<T> sample(call, x, detail::option_among<SampleWeights>(options...));
  const detail::AnyExecutor executor = detail::executor_among(options...);
  auto found = detail::standard_deviations(call, sample);
  for (Index c = 0; c < found.size(); ++c)
    found[c] = detail::SheatherJones<T>(call, sample, c, settings, executor).solve();
  return found;
}

/// For a local line of one column y on one column x, by the plug-in rule of Ruppert, Sheather and
/// Wand. It has the options of `sheather_jones_bandwidth`. Throws on fewer than 6 rows or 5
/// distinct x, if y has no noise, and if it finds no curvature, as on ten or so distinct x.
template <detail::Dense X, detail::Dense Y, class... Options>
Eigen::VectorXd plug_in_bandwidth(const X& x, const Y& y, Options&&... options) {
  detail::assert_rule_options<Options...>();
  using T = detail::DoubleFor<X>;
  const char* const call = "plug_in_bandwidth";
  detail::require_columns(call, "x", x, 1);
  detail::require_columns(call, "y", y, 1);
  const detail::SmootherSettings<T> settings(options...);
  const detail::AnyExecutor executor = detail::executor_among(options...);
  detail::Sample<T> sample(call, detail::padded_copy(x), detail::padded_copy(y),
                           detail::option_among<SampleWeights>(options...));
  sample = sample.sorted();
  detail::make_independent(sample);
  const detail::PlugIn<T> rule(call, std::move(sample), settings, executor);
  return Eigen::VectorX<T>::Constant(1, rule.solve());
}

}  // namespace nadaraya
