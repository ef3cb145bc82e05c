// Kernel density: the mean weight of the sample at a query, over the integral of the kernel.
#pragma once

#include "nadaraya/stats/detail/kernel_volume.hpp"
#include "nadaraya/stats/detail/sample.hpp"

namespace nadaraya {

/// For any kernel of the distance. It keeps a copy of the sample, and works in double. A query that
/// is not finite gets NaN. Each call may end in an executor, and throws on a wrong width.
template <Kernel K>
class KernelDensity {
  using T = detail::DoubleFor<K>;

  static_assert(detail::HasGeometry<K, SquaredDistance> && !detail::is_signed_kernel<K>,
                "nadaraya: a density needs a kernel of the distance that is never negative");

 public:
  /// x is rows x columns. Throws if the kernel has no finite integral, and names a row with weight
  /// that is not finite.
  template <detail::Dense X>
  KernelDensity(const X& x, K kernel, const std::optional<SampleWeights>& weights = {})
      : kernel_(detail::detached(std::move(kernel))) {
    detail::check_estimator_kernel(call, kernel_, x.cols());
    sample_ = {call, x.template cast<double>(), Matrix<T>(x.rows(), 0), weights,
               detail::bandwidth_of(kernel_)};
    log_divisor_ =
        detail::log_volume(call, kernel_, x.cols()) + std::log(static_cast<double>(sample_.size()));
    if constexpr (detail::HasBandwidth<K>) {
      for (Index c = 0; c < x.cols(); ++c)
        log_divisor_ += std::log(detail::for_item(kernel_.bandwidth, c));
    }
  }

  /// mean_j w(q, x_j) / integral of w, for each row q. It is of float for queries of float.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> density(const Q& queries,
                                                            E&&... executor) const {
    return logs(queries, detail::executor_among(executor...)).unaryExpr([](double x) {
      return static_cast<detail::AnswerTo<Q>>(std::exp(x));
    });
  }

  /// Its log, which does not underflow far from the data, and is -inf out of a compact kernel's
  /// reach.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> log_density(const Q& queries,
                                                                E&&... executor) const {
    return logs(queries, detail::executor_among(executor...)).template cast<detail::AnswerTo<Q>>();
  }

 private:
  static constexpr const char* call = "KernelDensity";

  template <class Q>
  [[nodiscard]] Matrix<T> logs(const Q& queries, const detail::AnyExecutor& executor) const {
    const auto at = sample_.queries(call, queries, detail::bandwidth_of(kernel_));
    Matrix<T> out(at.points.rows(), 1);
    detail::with_schedule(call, at.points, sample_.points, kernel_, false, executor,
                          [&](const detail::Schedule<T>& schedule) {
                            detail::run_moments(
                                schedule, sample_.variables(0, at.points),
                                [&](Index query, double shift, const double* total) {
                                  out(query, 0) = *total == 0
                                                      ? detail::minus_infinity<double>()
                                                      : shift + std::log(*total) - log_divisor_;
                                });
                          });
    return at.template restored<double>(out, queries.rows());
  }

  K kernel_;
  detail::Sample<T> sample_;
  double log_divisor_ = 0;
};

}  // namespace nadaraya
