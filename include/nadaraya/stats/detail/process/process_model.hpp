// A Gaussian process as it is kept: its rows, and the solution of (K + noise I) a = y.
#pragma once

#include <new>

#include "nadaraya/detail/numerics/conjugate_gradients.hpp"
#include "nadaraya/detail/numerics/normal_source.hpp"
#include "nadaraya/detail/numerics/tiled_cholesky.hpp"
#include "nadaraya/stats/detail/process/covariance.hpp"

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace nadaraya::detail {

/// Refuses a matrix that cannot fit, before it has filled the memory piece by piece.
/// The machine has to have so many bytes, and grant them in one piece, which stays untouched.
inline void require_memory(const char* call, double bytes, const char* what, const char* advice) {
  if (bytes < 0x1p28) return;
  double installed = 0x1p47;
#ifdef _SC_PHYS_PAGES
  if (const long pages = sysconf(_SC_PHYS_PAGES); pages > 0)
    installed = static_cast<double>(pages) * static_cast<double>(sysconf(_SC_PAGESIZE));
#endif
  void* const granted =
      bytes < installed ? ::operator new(static_cast<std::size_t>(bytes), std::nothrow) : nullptr;
  const bool fits = granted != nullptr;
  ::operator delete(granted);
  require(fits, call, what, " needs ", std::ceil(bytes / 1e8) / 10,
          " GB, which is more memory than there is: ", advice);
}

/// Checked copies of what a process is given.
template <class T>
struct ProcessSample {
  Matrix<T> x;
  Eigen::VectorX<T> y;  // less the prior mean
  Eigen::VectorX<T> known_noise;

  template <Dense X, Dense Y>
  ProcessSample(const char* call, const X& given_x, const Y& given_y,
                const GaussianProcessOptions& options, const NoiseVariances* noise)
      : x(given_x.template cast<double>()), known_noise(Eigen::VectorX<T>::Zero(x.rows())) {
    require_finite_rows(call, "x", x);
    require(x.rows() > 0 && given_y.rows() == x.rows() && given_y.cols() == 1, call,
            "x needs rows, and y one column of as many, but x has ", x.rows(), " and y is ",
            given_y.rows(), " x ", given_y.cols());
    require_positive(call, "the signal variance", options.signal_variance);
    require(is_finite(options.noise_variance) && options.noise_variance >= 0, call,
            "the noise variance must be finite and not negative, but is ", options.noise_variance);
    require_finite(call, "the prior mean", options.prior_mean);
    const Matrix<T> observed = given_y.template cast<double>();
    require_finite_rows(call, "y", observed);
    y = vector_of(x.rows(), [&](Index i) { return observed(i, 0) - options.prior_mean; });
    if (noise != nullptr)
      known_noise = one_for_each_row<T>(call, "a noise variance", *noise, x.rows());
  }
};

template <class Argument>
concept NotProcessOptions = !std::convertible_to<Argument, GaussianProcessOptions>;

/// `GaussianProcess` has the formulas.
template <class T>
class ProcessModel {
 public:
  /// The tolerance may be null.
  ProcessModel(std::shared_ptr<const Covariance<T>> covariance, ProcessSample<T> sample,
               const GaussianProcessOptions& options, const Tolerance* tolerance,
               const AnyExecutor& executor)
      : covariance_(std::move(covariance)), options_(options), x_(std::move(sample.x)) {
    covariance_->check(call, x_.cols());
    if (options.iterative && tolerance != nullptr) tolerance_ = *tolerance;
    const Eigen::VectorX<T> noise = sample.known_noise.array() + options.noise_variance;
    solution_ = options.iterative ? iterate(sample.y, noise, *options.iterative, executor)
                                  : factorize(sample.y, noise, executor);
  }

  [[nodiscard]] const void* kernel() const { return covariance_->kernel; }
  [[nodiscard]] const GaussianProcessOptions& options() const { return options_; }
  [[nodiscard]] const Solution<T>& solution() const { return solution_; }

  [[nodiscard]] Eigen::VectorX<T> mean(const Matrix<T>& at, const AnyExecutor& executor) const {
    check_fit(false);
    require_columns(call, "the queries", at, x_.cols());
    return times(at, solution_.coefficients, executor).array() + options_.prior_mean;
  }

  [[nodiscard]] Eigen::VectorX<T> standard_deviation(const Matrix<T>& at,
                                                     const AnyExecutor& executor) const {
    check_fit(true);
    require_columns(call, "the queries", at, x_.cols());
    Eigen::VectorX<T> variances = prior_variances(at);
    for_each_whitened(at, executor, [&](Span own, const Panel<T>& w) {
      for (Index c = 0; c < own.size(); ++c)
        variances[own.begin + c] -=
            sum_over(x_.rows(), [&](Index i) { return squared(w.numbers(i, c)); });
    });
    return variances.unaryExpr([](T v) { return v < 0 ? 0 : std::sqrt(v); });
  }

  [[nodiscard]] Matrix<T> covariance(const Matrix<T>& at, const AnyExecutor& executor) const {
    check_fit(true);
    require_columns(call, "the queries", at, x_.cols());
    const auto rows = static_cast<double>(at.rows());
    require_memory(call, sizeof(T) * rows * (2 * rows + static_cast<double>(x_.rows())),
                   "the covariance", "ask for fewer queries, or for standard_deviation");
    std::vector<std::pair<Span, Panel<T>>> panels(
        static_cast<std::size_t>(divide_up(at.rows(), panel_columns)));
    for_each_whitened(at, executor, [&](Span own, const Panel<T>& w) {
      panels.begin()[own.begin / panel_columns] = {own, w};
    });
    Matrix<T> out = prior(at, at, executor);
    factor_.for_each_panel({0, std::ssize(panels)}, executor, [&](Index i) {
      const auto& left = panels.begin()[i];
      for (const auto& right : panels) {
        const Panel<T> product(0, 1);
        add_panel_product(left.second, right.second, {0, factor_.tiles()}, product.tile(0));
        out.block(left.first.begin, right.first.begin, left.first.size(), right.first.size()) -=
            product.numbers.topLeftCorner(left.first.size(), right.first.size());
      }
    });
    return out;
  }

  [[nodiscard]] Matrix<T> draw(const Matrix<T>& at, Index count, std::uint64_t seed,
                               const AnyExecutor& executor) const {
    require(count >= 0, call, "the number of draws must not be negative, but is ", count);
    checked_product(call, {count, at.rows()});
    require_finite_rows(call, "the queries", at);
    const Matrix<T> posterior = covariance(at, executor);
    if (at.rows() == 0) return Matrix<T>(0, count);
    // Near queries make the covariance singular, so its root has as few columns as it needs.
    const auto column_of = [&](Index i) -> Eigen::VectorX<T> { return posterior.row(i); };
    const auto diagonal = vector_of(at.rows(), [&](Index i) { return posterior(i, i); });
    const auto root = pivoted_cholesky<T>(diagonal, column_of, at.rows()).factor;
    Matrix<T> out = root * NormalSource<T>(seed).matrix(count, root.cols()).transpose();
    out.colwise() += mean(at, executor);
    return out;
  }

  [[nodiscard]] double log_likelihood() const {
    check_fit(true);
    return log_likelihood_;
  }

 private:
  static constexpr const char* call = "GaussianProcess";

  void check_fit(bool needs_factor) const {
    require(
        solution_.status != SolveStatus::not_positive_definite, call,
        "the covariance is not positive definite: raise the noise variance, or use another kernel");
    require(solution_.status != SolveStatus::not_converged, call,
            "conjugate gradients did not converge in ", solution_.iterations,
            " iterations: raise the noise variance, or the preconditioner's rank");
    require(!needs_factor || !options_.iterative, call, "an iterative fit gives only the mean");
  }

  [[nodiscard]] Matrix<T> prior(const Matrix<T>& a, const Matrix<T>& b,
                                const AnyExecutor& executor) const {
    return options_.signal_variance * covariance_->between(a, b, executor);
  }

  [[nodiscard]] Eigen::VectorX<T> times(const Matrix<T>& at, const Eigen::VectorX<T>& vector,
                                        const AnyExecutor& executor) const {
    const Matrix<T> sums = covariance_->times(at, x_, vector, tolerance_, executor);
    return vector_of(at.rows(), [&](Index i) { return options_.signal_variance * sums(i, 0); });
  }

  [[nodiscard]] Eigen::VectorX<T> prior_variances(const Matrix<T>& at) const {
    Eigen::VectorX<T> variances(at.rows());
    for (Index first = 0; first < at.rows(); first += 16) {
      const Matrix<T> few = at.middleRows(first, std::min<Index>(16, at.rows() - first));
      const Matrix<T> pairs = prior(few, few, {});
      for (Index i = 0; i < few.rows(); ++i) variances[first + i] = pairs(i, i);
    }
    return variances;
  }

  /// Calls `take(some queries, U^-T k_q for those)` from any thread, where K + noise I = U^T U.
  template <class Take>
  void for_each_whitened(const Matrix<T>& at, const AnyExecutor& executor, const Take& take) const {
    factor_.for_each_panel({0, divide_up(at.rows(), panel_columns)}, executor, [&](Index j) {
      const Span own = Tiling::piece({0, at.rows()}, panel_columns, j);
      take(own, factor_.whiten(prior(x_, at.middleRows(own.begin, own.size()), {})));
    });
  }

  Solution<T> factorize(const Eigen::VectorX<T>& y, const Eigen::VectorX<T>& noise,
                        const AnyExecutor& executor) {
    require_memory(call, factor_.bytes_for(y.size()), "the Cholesky factor",
                   "set the option iterative, which finds the mean in linear memory");
    std::atomic<bool> is_symmetric = true;
    const auto columns_of = [&](Span own) {
      const Matrix<T> above = x_.topRows(own.end);
      const Matrix<T> block = x_.middleRows(own.begin, own.size());
      Matrix<T> part = prior(above, block, {});
      if (!part.isApprox(prior(block, above, {}).transpose(), 1e-9)) is_symmetric = false;
      return part;
    };
    factor_ = {columns_of, noise, executor};
    if (!factor_.is_positive_definite() || !is_symmetric)
      return {{}, SolveStatus::not_positive_definite};
    const Eigen::VectorX<T> coefficients = factor_.solve(y);
    log_likelihood_ = factor_.log_density(y, coefficients);
    return {coefficients};
  }

  [[nodiscard]] Solution<T> iterate(const Eigen::VectorX<T>& y, const Eigen::VectorX<T>& noise,
                                    const ConjugateGradients& limits, const AnyExecutor& executor) {
    require_positive(call, "the tolerance", limits.tolerance);
    require(limits.max_iterations >= 0 && limits.preconditioner_rank >= 0, call,
            "the iterations and the rank must not be negative, but are ", limits.max_iterations,
            " and ", limits.preconditioner_rank);
    const auto column_of = [&](Index i) {
      const Matrix<T> row = prior(x_.middleRows(i, 1), x_, executor);
      return vector_of(row.size(), [&](Index j) { return row(0, j); });
    };
    const auto multiply = [&](const Eigen::VectorX<T>& v) {
      const Eigen::VectorX<T> image = times(x_, v, executor);
      return vector_of(v.size(), [&](Index i) { return image[i] + noise[i] * v[i]; });
    };
    const LowRankInverse<T> preconditioner(prior_variances(x_), column_of, noise.mean(),
                                           limits.preconditioner_rank);
    const auto solve = [&] {
      return conjugate_gradients(multiply, preconditioner, y, limits.tolerance,
                                 limits.max_iterations);
    };
    if (!tolerance_) return solve();
    // The condition of the covariance magnifies the error of a product. It is at most the largest
    // total of a row over the noise, and a product's error is usually a hundredth of its bound.
    const double wanted = tolerance_->relative_error();
    const double total = times(x_, Eigen::VectorX<T>::Ones(y.size()), executor).maxCoeff();
    const double needed = std::min(100 * wanted, 1e-3) * noise.minCoeff() / total;
    const double first = std::min(wanted, needed > finest_tolerance ? needed : finest_tolerance);
    tolerance_.emplace(first);
    Solution<T> solution = solve();
    if (solution.status == SolveStatus::solved || first <= finest_tolerance) return solution;
    tolerance_.emplace(finest_tolerance);
    return solve();
  }

  std::shared_ptr<const Covariance<T>> covariance_;
  GaussianProcessOptions options_;
  Matrix<T> x_;
  std::optional<Tolerance> tolerance_;
  TiledCholesky<T> factor_;
  Solution<T> solution_;
  double log_likelihood_ = 0;
};

}  // namespace nadaraya::detail
