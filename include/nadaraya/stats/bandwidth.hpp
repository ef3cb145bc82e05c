// Bandwidths by cross-validation, beside those of bandwidth_rules.hpp.
#pragma once

#include "nadaraya/stats/bandwidth_rules.hpp"
#include "nadaraya/stats/detail/bandwidth/cross_validation.hpp"
#include "nadaraya/stats/regression.hpp"

namespace nadaraya {

/// For a regression: the positive bandwidths with the least `leave_one_out_error`. It tries all
/// scales from the spacing of the rows to their range, and refines the best by a simplex search
/// over all columns. If the noise is correlated along one column, the error is that of the series
/// with the correlation taken out. The kernel's own bandwidth is not used. The options are
/// `Degree`, `SampleWeights`, `LeaveBlockOut`, `Tolerance`, `Progress` and an executor.
template <detail::Dense X, detail::Dense Y, Kernel K, class... Options>
BandwidthSearch cross_validate_bandwidth(const X& x, const Y& y, K kernel, Options&&... options) {
  using Takes =
      detail::Takes<Degree, SampleWeights, LeaveBlockOut, Tolerance, Progress, detail::AnyExecutor>;
  static_assert(detail::is_valid_option<Takes::Mistaken<Options...>>,
                "nadaraya: the search takes Degree, SampleWeights, LeaveBlockOut, Tolerance, "
                "Progress and an executor, each once");
  const char* const call = "cross_validate_bandwidth";
  detail::require_two_rows(call, x);
  return detail::CrossValidation<detail::DoubleFor<K>>(
             call, detail::padded_copy(x), detail::padded_copy(y), std::move(kernel), options...)
      .for_regression(detail::option_among<Degree>(options...));
}

/// For a density: the same search for the largest likelihood of each row under the density of the
/// others. Its `error` is the weighted mean of minus the log of that. It looks past rounding,
/// copies and heaps of rows, and leaves out rows that lie far from all others.
template <detail::Dense X, Kernel K, class... Options>
BandwidthSearch cross_validate_bandwidth(const X& x, K kernel, Options&&... options) {
  using Takes =
      detail::Takes<SampleWeights, LeaveBlockOut, Tolerance, Progress, detail::AnyExecutor>;
  static_assert(detail::is_valid_option<Takes::Mistaken<Options...>>,
                "nadaraya: the search for a density takes SampleWeights, LeaveBlockOut, Tolerance, "
                "Progress and an executor, each once");
  static_assert(detail::HasRadialProfile<K>,
                "nadaraya: a density needs a kernel of the distance that is never negative");
  const char* const call = "cross_validate_bandwidth";
  detail::require_two_rows(call, x);
  return detail::CrossValidation<detail::DoubleFor<K>>(call, detail::padded_copy(x), {x.rows(), 0},
                                                       std::move(kernel), options...)
      .for_density();
}

}  // namespace nadaraya
