// Gaussian process regression, with the covariance signal_variance * w(x, x') and independent
// noise.
#pragma once

#include "nadaraya/detail/numerics/conjugate_gradients.hpp"
#include "nadaraya/detail/numerics/normal_source.hpp"
#include "nadaraya/detail/numerics/tiled_cholesky.hpp"
#include "nadaraya/stats/detail/process/memory_limit.hpp"
#include "nadaraya/stats/detail/sample/sample.hpp"
#include "nadaraya/tolerance.hpp"

namespace nadaraya {

/// Finds the mean in linear memory, with a product by the engine in each iteration.
struct ConjugateGradients {
  double tolerance = 1e-8;          ///< of the residual, relative to y minus the prior mean
  Index max_iterations = 1000;      ///< it gives up after so many
  Index preconditioner_rank = 100;  ///< it keeps this many numbers for each row
};

/// The signal variance is positive, the noise variance is not negative, and all are finite.
struct GaussianProcessOptions {
  double signal_variance = 1;  ///< multiplies the kernel
  double noise_variance = 0;   ///< of each observation
  double prior_mean = 0;       ///< the mean far from all observations
  /// In place of a Cholesky factor of rows x rows.
  std::optional<ConjugateGradients> iterative = {};
};

namespace detail {

/// Checked copies of what a process is given.
template <class T>
struct ProcessSample {
  Matrix<T> x;
  Eigen::VectorX<T> y;  // less the prior mean
  Eigen::VectorX<T> known_noise;

  template <Dense X, Dense Y>
  ProcessSample(const char* call, const X& given_x, const Y& given_y,
                const GaussianProcessOptions& options, const NoiseVariances* noise)
      : x(finite_copy(call, "x", given_x)), known_noise(Eigen::VectorX<T>::Zero(x.rows())) {
    require(x.rows() > 0 && given_y.rows() == x.rows() && given_y.cols() == 1, call,
            "x needs rows, and y one column of as many, but x has ", x.rows(), " and y is ",
            given_y.rows(), " x ", given_y.cols());
    require_positive(call, "the signal variance", options.signal_variance);
    require(is_finite(options.noise_variance) && options.noise_variance >= 0, call,
            "the noise variance must be finite and not negative, but is ", options.noise_variance);
    require_finite(call, "the prior mean", options.prior_mean);
    y = finite_copy(call, "y", given_y).array() - options.prior_mean;
    if (noise == nullptr) return;
    require(noise->size() == x.rows(), call, "there must be a noise variance for each of the ",
            x.rows(), " rows, but there are ", noise->size());
    for (Index i = 0; i < x.rows(); ++i) {
      const T variance = known_noise[i] = (*noise)[i];
      require(is_finite(variance) && variance >= 0, call,
              "a noise variance must be finite and not negative, but that of row ", i, " is ",
              variance);
    }
  }
};

template <class Option>
concept ProcessOption =
    ExecutorOption<Option> || OneOf<OptionType<Option>, NoiseVariances, Tolerance>;

}  // namespace detail

/// It keeps a copy of x, and works in double. See `status` for whether the fit worked: if not, the
/// other calls throw with the cause. Calls may end in an executor, and throw on a wrong width.
template <Kernel K>
class GaussianProcess {
  using T = detail::DoubleFor<K>;

 public:
  /// y is one column. Throws on a wrong shape or option, names a row that is not finite, and
  /// refuses a factor that the memory cannot hold. More may follow: `NoiseVariances`, an executor,
  /// and a `Tolerance` for an iterative fit, whose mean is then off by about that share of the size
  /// of y.
  template <detail::Dense X, detail::Dense Y, detail::ProcessOption... More>
  GaussianProcess(const X& x, const Y& y, K kernel, const GaussianProcessOptions& options = {},
                  More&&... more)
      : kernel_(detail::detached(std::move(kernel))), options_(options) {
    static_assert(detail::none_twice<More...>, "nadaraya: a process takes each option once");
    detail::ProcessSample<T> sample(call, x, y, options,
                                    detail::option_among<NoiseVariances>(more...));
    detail::check_estimator_kernel(call, kernel_, x.cols());
    x_ = std::move(sample.x);
    if constexpr (detail::is_among<Tolerance, More...>) {
      if (options.iterative) allow(detail::option_among<Tolerance>(more...));
    }
    const Eigen::VectorX<T> noise = sample.known_noise.array() + options.noise_variance;
    const auto executor = detail::executor_among(more...);
    solution_ = options.iterative ? iterate(sample.y, noise, *options.iterative, executor)
                                  : factorize(sample.y, noise, executor);
  }

  /// The same with the default options.
  template <detail::Dense X, detail::Dense Y, detail::ProcessOption First,
            detail::ProcessOption... More>
  GaussianProcess(const X& x, const Y& y, K kernel, First&& first, More&&... more)
      : GaussianProcess(x, y, std::move(kernel), GaussianProcessOptions(), first, more...) {}

  /// The copy of the kernel that it keeps.
  [[nodiscard]] const K& kernel() const { return kernel_; }
  /// What it was made with.
  [[nodiscard]] const GaussianProcessOptions& options() const { return options_; }

  /// Whether the fit worked.
  [[nodiscard]] SolveStatus status() const { return solution_.status; }

  /// Those of conjugate gradients, and else 0.
  [[nodiscard]] Index iterations() const { return solution_.iterations; }

  /// m + k_q (K + noise I)^-1 (y - m) for each row q, with the prior mean m, the covariances K
  /// within x, and k_q between q and x.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> mean(const Q& queries, E&&... executor) const {
    check_fit(false);
    detail::require_columns(call, "the queries", queries, x_.cols());
    const Eigen::VectorX<T> shifts = times(queries.template cast<double>(), solution_.coefficients,
                                           detail::executor_among(executor...));
    return (shifts.array() + options_.prior_mean).template cast<detail::AnswerTo<Q>>();
  }

  /// sqrt(k_qq - k_q (K + noise I)^-1 k_q^T): of the function, without the noise. It needs the
  /// Cholesky factor.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> standard_deviation(const Q& queries,
                                                                       E&&... executor) const {
    check_fit(true);
    detail::require_columns(call, "the queries", queries, x_.cols());
    const Matrix<T> at = queries.template cast<double>();
    Eigen::VectorX<T> variances = prior_variances(at);
    for_each_whitened(at, detail::executor_among(executor...),
                      [&](Span own, const detail::Panel<T>& w) {
                        variances.segment(own.begin, own.size()) -=
                            w.numbers.leftCols(own.size()).colwise().squaredNorm();
                      });
    return variances.unaryExpr(
        [](double v) { return static_cast<detail::AnswerTo<Q>>(v < 0 ? 0 : std::sqrt(v)); });
  }

  /// queries x queries: the posterior covariance of the function, without the noise. It needs the
  /// Cholesky factor.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> covariance(const Q& queries, E&&... executor) const {
    check_fit(true);
    detail::require_columns(call, "the queries", queries, x_.cols());
    const Matrix<T> at = queries.template cast<double>();
    const auto runner = detail::executor_among(executor...);
    const auto rows = static_cast<double>(at.rows());
    detail::require_memory(call, sizeof(T) * rows * (2 * rows + static_cast<double>(x_.rows())),
                           "the covariance", "ask for fewer queries, or for standard_deviation");
    std::vector<std::pair<Span, detail::Panel<T>>> panels(
        static_cast<std::size_t>(detail::divide_up(at.rows(), detail::panel_columns)));
    for_each_whitened(at, runner, [&](Span own, const detail::Panel<T>& w) {
      panels.begin()[own.begin / detail::panel_columns] = {own, w};
    });
    Matrix<T> out = prior(at, at, runner);
    factor_.for_each_panel({0, std::ssize(panels)}, runner, [&](Index i) {
      const auto& left = panels.begin()[i];
      for (const auto& right : panels) {
        const detail::Panel<T> product(0, 1);
        detail::add_panel_product(left.second, right.second, {0, factor_.tiles()}, product.tile(0));
        out.block(left.first.begin, right.first.begin, left.first.size(), right.first.size()) -=
            product.numbers.topLeftCorner(left.first.size(), right.first.size());
      }
    });
    return out.template cast<detail::AnswerTo<Q>>();
  }

  /// queries x count: random functions from the posterior, without the noise. The seed alone
  /// decides them. It needs the Cholesky factor, and throws on a query that is not finite.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> draw(const Q& queries, Index count, std::uint64_t seed,
                                                 E&&... executor) const {
    detail::require(count >= 0, call, "the number of draws must not be negative, but is ", count);
    detail::checked_product(call, {count, queries.rows()});
    const Matrix<T> at = detail::finite_copy(call, "the queries", queries);
    const Matrix<T> posterior = covariance(at, executor...);
    if (at.rows() == 0) return Matrix<detail::AnswerTo<Q>>(0, count);
    // Near queries make the covariance singular, so its root has as few columns as it needs.
    const auto column_of = [&](Index i) -> Eigen::VectorX<T> { return posterior.row(i); };
    const auto root =
        detail::pivoted_cholesky<T>(posterior.diagonal(), column_of, at.rows()).factor;
    Matrix<T> out = root * detail::NormalSource<T>(seed).matrix(count, root.cols()).transpose();
    out.colwise() += mean(at, executor...);
    return out.template cast<detail::AnswerTo<Q>>();
  }

  /// log p(y). It needs the Cholesky factor.
  [[nodiscard]] double log_marginal_likelihood() const {
    check_fit(true);
    return log_likelihood_;
  }

 private:
  static constexpr const char* call = "GaussianProcess";

  /// Only a process that names a `Tolerance` compiles its route.
  void allow(const Tolerance* tolerance) {
    if (tolerance == nullptr) return;
    tolerance_ = *tolerance;
    sum_ = [](const GaussianProcess& self, const Matrix<T>& at, const Eigen::VectorX<T>& vector,
              const detail::AnyExecutor& executor) -> Eigen::VectorX<T> {
      return smooth(at, self.x_, vector, self.kernel_, Unnormalized{}, self.tolerance_, executor);
    };
  }

  void check_fit(bool needs_factor) const {
    detail::require(
        status() != SolveStatus::not_positive_definite, call,
        "the covariance is not positive definite: raise the noise variance, or use another kernel");
    detail::require(status() != SolveStatus::not_converged, call,
                    "conjugate gradients did not converge in ", iterations(),
                    " iterations: raise the noise variance, or the preconditioner's rank");
    detail::require(!needs_factor || !options_.iterative, call,
                    "an iterative fit gives only the mean");
  }

  [[nodiscard]] Matrix<T> prior(const Matrix<T>& a, const Matrix<T>& b,
                                const detail::AnyExecutor& executor) const {
    return options_.signal_variance * weights(a, b, kernel_, Unnormalized{}, executor);
  }

  [[nodiscard]] Eigen::VectorX<T> times(const Matrix<T>& at, const Eigen::VectorX<T>& vector,
                                        const detail::AnyExecutor& executor) const {
    if (sum_ != nullptr) return options_.signal_variance * sum_(*this, at, vector, executor);
    return options_.signal_variance * smooth(at, x_, vector, kernel_, Unnormalized{}, executor);
  }

  [[nodiscard]] Eigen::VectorX<T> prior_variances(const Matrix<T>& at) const {
    Eigen::VectorX<T> variances(at.rows());
    for (Index first = 0; first < at.rows(); first += 16) {
      const Matrix<T> few = at.middleRows(first, std::min<Index>(16, at.rows() - first));
      variances.segment(first, few.rows()) = prior(few, few, {}).diagonal();
    }
    return variances;
  }

  /// Calls `take(some queries, U^-T k_q for those)` from any thread, where K + noise I = U^T U.
  template <class Take>
  void for_each_whitened(const Matrix<T>& at, const detail::AnyExecutor& executor,
                         const Take& take) const {
    factor_.for_each_panel(
        {0, detail::divide_up(at.rows(), detail::panel_columns)}, executor, [&](Index j) {
          const Span own = detail::Tiling::piece({0, at.rows()}, detail::panel_columns, j);
          take(own, factor_.whiten(prior(x_, at.middleRows(own.begin, own.size()), {})));
        });
  }

  detail::Solution<T> factorize(const Eigen::VectorX<T>& y, const Eigen::VectorX<T>& noise,
                                const detail::AnyExecutor& executor) {
    detail::require_memory(call, factor_.bytes_for(y.size()), "the Cholesky factor",
                           "set the option iterative, which finds the mean in linear memory");
    std::atomic<bool> is_symmetric = true;
    const auto columns_of = [&](Span own) {
      const Matrix<T> above = x_.topRows(own.end);
      const Matrix<T> block = above.bottomRows(own.size());
      Matrix<T> part = prior(above, block, {});
      if (!part.isApprox(prior(block, above, {}).transpose(), 1e-9)) is_symmetric = false;
      part.bottomRows(own.size()).diagonal() += noise.segment(own.begin, own.size());
      return part;
    };
    factor_ = {y.size(), columns_of, executor};
    if (!factor_.is_positive_definite() || !is_symmetric)
      return {{}, SolveStatus::not_positive_definite};
    const Eigen::VectorX<T> coefficients = factor_.solve(y);
    const double constant = static_cast<double>(y.size()) * std::log(2 * std::numbers::pi);
    log_likelihood_ = -(y.dot(coefficients) + factor_.log_determinant() + constant) / 2;
    return {coefficients};
  }

  [[nodiscard]] detail::Solution<T> iterate(const Eigen::VectorX<T>& y,
                                            const Eigen::VectorX<T>& noise,
                                            const ConjugateGradients& limits,
                                            const detail::AnyExecutor& executor) {
    detail::require_positive(call, "the tolerance", limits.tolerance);
    detail::require(limits.max_iterations >= 0 && limits.preconditioner_rank >= 0, call,
                    "the iterations and the rank must not be negative, but are ",
                    limits.max_iterations, " and ", limits.preconditioner_rank);
    const auto column_of = [&](Index i) -> Eigen::VectorX<T> {
      return prior(x_.row(i), x_, executor).transpose();
    };
    const auto multiply = [&](const Eigen::VectorX<T>& v) -> Eigen::VectorX<T> {
      return times(x_, v, executor) + noise.cwiseProduct(v);
    };
    const detail::LowRankInverse<T> preconditioner(prior_variances(x_), column_of, noise.mean(),
                                                   limits.preconditioner_rank);
    const auto solve = [&] {
      return detail::conjugate_gradients(multiply, preconditioner, y, limits.tolerance,
                                         limits.max_iterations);
    };
    if (!tolerance_) return solve();
    // The condition of the covariance magnifies the error of a product. It is at most the largest
    // total of a row over the noise, and a product's error is usually a hundredth of its bound.
    const double wanted = tolerance_->relative_error();
    const double total = times(x_, Eigen::VectorX<T>::Ones(y.size()), executor).maxCoeff();
    const double needed = std::min(100 * wanted, 1e-3) * noise.minCoeff() / total;
    const double first =
        std::min(wanted, needed > detail::finest_tolerance ? needed : detail::finest_tolerance);
    tolerance_.emplace(first);
    detail::Solution<T> solution = solve();
    if (solution.status == SolveStatus::solved || first <= detail::finest_tolerance)
      return solution;
    tolerance_.emplace(detail::finest_tolerance);
    return solve();
  }

  K kernel_;
  GaussianProcessOptions options_;
  Matrix<T> x_;
  std::optional<Tolerance> tolerance_;
  Eigen::VectorX<T> (*sum_)(const GaussianProcess&, const Matrix<T>&, const Eigen::VectorX<T>&,
                            const detail::AnyExecutor&) = nullptr;
  detail::TiledCholesky<T> factor_;
  detail::Solution<T> solution_;
  double log_likelihood_ = 0;
};

}  // namespace nadaraya
