// A Gaussian process as it is kept. `GaussianProcess` has the formulas.
#pragma once

#include "nadaraya/stats/detail/process/factored_posterior.hpp"
#include "nadaraya/stats/detail/process/feature_posterior.hpp"
#include "nadaraya/stats/detail/process/iterative_posterior.hpp"

namespace nadaraya::detail {

template <class T>
class ProcessModel {
 public:
  bool has_merged_rows = false;  // then its rows are not the caller's

  ProcessModel(std::shared_ptr<const Covariance<T>> covariance, ProcessSample<T> sample,
               const GaussianProcessOptions& options, const FitHelpers& helpers)
      : options_(options) {
    covariance->check(call, sample.x.cols());
    const Prior<T> prior{std::move(covariance), options.signal_variance};
    const Eigen::VectorX<T> noise = sample.known_noise.array() + options.noise_variance;
    const Index rank = prior.rank(sample.x);
    const Posterior<T>* made = nullptr;
    if (0 < rank && rank < noise.size() && noise.minCoeff() > 0) {
      made = new FeaturePosterior<T>(helpers.executor, prior, std::move(sample.x), sample.y, noise);
    } else if (options.iterative) {
      made = new IterativePosterior<T>(call, *options.iterative, helpers, prior,
                                       std::move(sample.x), sample.y, noise);
    } else {
      made = new FactoredPosterior<T>(call, helpers.executor, prior, std::move(sample.x), sample.y,
                                      noise);
    }
    posterior_.reset(made);
  }

  [[nodiscard]] const GaussianProcessOptions& options() const { return options_; }
  [[nodiscard]] const Posterior<T>& posterior() const {
    require(posterior_ != nullptr, call, "it was moved from");
    return *posterior_;
  }

  /// Throws unless the fit has worked.
  [[nodiscard]] const Posterior<T>& solved() const {
    require_solved(call, posterior().status, posterior().iterations);
    return posterior();
  }

  [[nodiscard]] Eigen::VectorX<T> mean(const Matrix<T>& at, const AnyExecutor& executor) const {
    const Matrix<T> found = solved_for(at).mean(at, executor);
    return vector_of(at.rows(), [&](Index i) { return found(i, 0) + options_.prior_mean; });
  }

  [[nodiscard]] Eigen::VectorX<T> standard_deviation(const Matrix<T>& at,
                                                     const AnyExecutor& executor) const {
    return solved_for(at).variances(at, executor).unaryExpr([](T v) {
      return v < 0 ? 0 : std::sqrt(v);
    });
  }

  [[nodiscard]] Matrix<T> covariance(const Matrix<T>& at, const AnyExecutor& executor) const {
    const auto rows = static_cast<double>(at.rows());
    const Index known = solved_for(at).prior.rank(posterior().x) > 0 ? 0 : posterior().x.rows();
    require_memory(
        call,
        sizeof(T) * rows * (2 * rows + static_cast<double>(options_.iterative ? 2 * known : known)),
        "the covariance", "ask for fewer queries, or for standard_deviation");
    return posterior().covariance(at, executor);
  }

  [[nodiscard]] Matrix<T> draw(const Matrix<T>& at, Index count, std::uint64_t seed,
                               const AnyExecutor& executor) const {
    require(count >= 0, call, "the number of draws must not be negative, but is ", count);
    checked_product(call, {count, at.rows()});
    require_finite_rows(call, "the queries", at);
    const Matrix<T> among = covariance(at, executor);
    if (at.rows() == 0) return Matrix<T>(0, count);
    // Near queries make the covariance singular, so its root has as few columns as it needs.
    const auto column_of = [&](Index i) -> Eigen::VectorX<T> { return among.row(i); };
    const auto diagonal = vector_of(at.rows(), [&](Index i) { return among(i, i); });
    const auto root = pivoted_cholesky<T>(diagonal, column_of, at.rows()).factor;
    Matrix<T> out = root * NormalSource<T>(seed).matrix(count, root.cols()).transpose();
    out.colwise() += mean(at, executor);
    return out;
  }

 private:
  static constexpr const char* call = "GaussianProcess";

  [[nodiscard]] const Posterior<T>& solved_for(const Matrix<T>& at) const {
    require_columns(call, "the queries", at, solved().x.cols());
    return posterior();
  }

  GaussianProcessOptions options_;
  std::shared_ptr<const Posterior<T>> posterior_;  // it never changes, so copies share it
};

}  // namespace nadaraya::detail
