// Gaussian process regression, with the covariance signal_variance * w(x, x') and independent
// noise.
#pragma once

#include "nadaraya/stats/detail/process/process_model.hpp"

namespace nadaraya {

/// It keeps a copy of x, and works in double. See `status` for whether the fit worked: if not, the
/// other calls throw with the cause. Calls may end in an executor, and throw on a wrong width.
template <Kernel K>
class GaussianProcess {
  using T = detail::DoubleFor<K>;

 public:
  /// y is one column. Throws on a wrong shape or option, names a row that is not finite, and
  /// refuses a factor that the memory cannot hold. More may follow: `NoiseVariances`, `Progress`,
  /// an executor, and a `Tolerance` for an iterative fit, whose mean is then off by about that
  /// share of the size of y.
  template <detail::Dense X, detail::Dense Y, class... More>
  GaussianProcess(const X& x, const Y& y, K kernel, const GaussianProcessOptions& options = {},
                  More&&... more)
      : model_(detail::ErasedCovariance<K, detail::is_among<Tolerance, More...>>::share(
                   std::move(kernel)),
               {"GaussianProcess", x, y, options, detail::option_among<NoiseVariances>(more...)},
               options, detail::helpers_among(more...)) {}

  /// The same with the default options.
  template <detail::Dense X, detail::Dense Y, detail::NotProcessOptions First, class... More>
  GaussianProcess(const X& x, const Y& y, K kernel, First&& first, More&&... more)
      : GaussianProcess(x, y, std::move(kernel), GaussianProcessOptions(), first, more...) {}

  /// The copy of the kernel that it keeps.
  [[nodiscard]] const K& kernel() const {
    return *static_cast<const K*>(model_.posterior().prior.covariance->kernel);
  }
  /// What it was made with.
  [[nodiscard]] const GaussianProcessOptions& options() const { return model_.options(); }

  /// Whether the fit worked.
  [[nodiscard]] SolveStatus status() const { return model_.posterior().status; }

  /// Those of conjugate gradients, and else 0.
  [[nodiscard]] Index iterations() const { return model_.posterior().iterations; }

  /// m + k_q (K + noise I)^-1 (y - m) for each row q, with the prior mean m, the covariances K
  /// within x, and k_q between q and x.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> mean(const Q& queries, E&&... executor) const {
    return model_.mean(queries.template cast<double>(), detail::executor_among(executor...))
        .template cast<detail::AnswerTo<Q>>();
  }

  /// sqrt(k_qq - k_q (K + noise I)^-1 k_q^T): of the function, without the noise.
  /// An iterative process samples more than 64 of them, each to a standard error below 1%.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> standard_deviation(const Q& queries,
                                                                       E&&... executor) const {
    return model_
        .standard_deviation(queries.template cast<double>(), detail::executor_among(executor...))
        .template cast<detail::AnswerTo<Q>>();
  }

  /// queries x queries: the posterior covariance of the function, without the noise.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> covariance(const Q& queries, E&&... executor) const {
    return model_.covariance(queries.template cast<double>(), detail::executor_among(executor...))
        .template cast<detail::AnswerTo<Q>>();
  }

  /// queries x count: random functions from the posterior, without the noise. The seed alone
  /// decides them. It throws on a query that is not finite.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> draw(const Q& queries, Index count, std::uint64_t seed,
                                                 E&&... executor) const {
    return model_
        .draw(queries.template cast<double>(), count, seed, detail::executor_among(executor...))
        .template cast<detail::AnswerTo<Q>>();
  }

  /// log p(y). An iterative process estimates it anew in each call, from its seed.
  template <detail::ExecutorOption... E>
  [[nodiscard]] double log_marginal_likelihood(E&&... executor) const {
    return likelihood_estimate(executor...).value;
  }

  /// The same with its standard error, which up to 256 samples bring below 0.0006 for each row.
  template <detail::ExecutorOption... E>
  [[nodiscard]] LikelihoodEstimate likelihood_estimate(E&&... executor) const {
    return model_.solved().likelihood(detail::executor_among(executor...));
  }

 private:
  friend const detail::ProcessModel<T>& model_of(const GaussianProcess& self) {
    return self.model_;
  }
  friend detail::ProcessModel<T>& model_of(GaussianProcess& self) { return self.model_; }

  detail::ProcessModel<T> model_;
};

}  // namespace nadaraya
