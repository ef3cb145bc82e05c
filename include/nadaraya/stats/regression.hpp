// Local regression: at each query, the constant or the line that fits y best under the kernel's
// weights.
#pragma once

#include "nadaraya/stats/detail/local_line.hpp"
#include "nadaraya/stats/detail/neighbors.hpp"
#include "nadaraya/stats/detail/sample.hpp"

namespace nadaraya {

/// The result of `confidence_band`. Each is queries x responses.
template <class T>
struct ConfidenceBand {
  Matrix<T> fit;
  Matrix<T> standard_error;
  Matrix<T> lower;
  Matrix<T> upper;
};

namespace detail {

struct RegressionSettings {
  Degree degree;
  std::optional<NearestNeighbors> neighbors;
  std::optional<SampleWeights> weights;

  void set(Degree option) { degree = option; }
  void set(NearestNeighbors option) { neighbors = option; }
  void set(const SampleWeights& option) { weights = option; }
};

/// The z for which a standard normal lies within +-z with this probability.
inline double normal_interval(double level) {
  double z = 0;
  for (double step = 8; step > 1e-15; step /= 2)
    z += std::erfc((z + step) / std::numbers::sqrt2) > 1 - level ? step : 0;
  return z;
}

}  // namespace detail

/// Keeps a copy of the sample, and works in double. A query with no weight, or one that is not
/// finite, gets NaN. A column that is constant near a query, or there a linear function of the
/// columns before it, is left out of that query's line and has a slope of 0. Results are of float
/// for queries of float. Each call may end in an executor.
template <Kernel K>
class KernelRegression {
  using T = detail::DoubleFor<K>;

 public:
  /// x is rows x columns and y is rows x responses. The options are `Degree`, `SampleWeights` and
  /// `NearestNeighbors`. Throws on a wrong shape or option, and names a row with weight that is not
  /// finite.
  template <detail::Dense X, detail::Dense Y, class... Options>
  KernelRegression(const X& x, const Y& y, K kernel, const Options&... options)
      : kernel_(detail::detached(std::move(kernel))) {
    static_assert(
        (detail::OneOf<detail::OptionType<Options>, Degree, SampleWeights, NearestNeighbors> &&
         ...) &&
            detail::none_twice<Options...>,
        "nadaraya: KernelRegression takes the options Degree, SampleWeights and NearestNeighbors, "
        "each once; an executor goes to each call");
    detail::RegressionSettings settings;
    detail::for_each_option([&](const auto& option) { settings.set(option); }, options...);
    degree_ = settings.degree.value;
    detail::require(degree_ == 0 || degree_ == 1, call, "the degree must be 0 or 1, but is ",
                    degree_);
    detail::require(y.cols() > 0, call, "y needs a column");
    detail::check_estimator_kernel(call, kernel_, x.cols());
    sample_ = {call, x.template cast<double>(), y.template cast<double>(), settings.weights,
               detail::bandwidth_of(kernel_)};
    if (!settings.neighbors) return;
    neighbors_ = settings.neighbors->count;
    detail::require(detail::HasBandwidth<K>, call,
                    "NearestNeighbors needs a kernel with a Bandwidth");
    detail::require(1 <= neighbors_ && neighbors_ <= sample_.size(), call,
                    "the neighbours must be from 1 to ", sample_.size(), ", but are ", neighbors_);
  }

  [[nodiscard]] const K& kernel() const { return kernel_; }

  /// queries x responses: for each row q, the a that minimises sum_j w(q, x_j) |y_j - a - (x_j - q)
  /// b|^2, where b is 0 for a degree of 0. Throws on a wrong width.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> predict(const Q& queries, E&&... executor) const {
    const auto at = order(queries);
    return at.template restored<detail::AnswerTo<Q>>(
        fit(at.points, false, detail::executor_among(executor...)).means, queries.rows());
  }

  /// queries x (responses * columns): the gradient of each local line. Throws unless the degree
  /// is 1.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> slopes(const Q& queries, E&&... executor) const {
    detail::require(degree_ == 1, call, "slopes need Degree{1}");
    const auto at = order(queries);
    return at.template restored<detail::AnswerTo<Q>>(
        fit(at.points, false, detail::executor_among(executor...)).slopes, queries.rows());
  }

  /// Pointwise, and for the smoothed mean: it leaves out the bias. With the fit as sum_j l_j y_j,
  /// the squared standard error is sum_j l_j^2 r_j^2 over the leave-one-out residuals r, so the
  /// noise may vary with x. Each call finds those anew. Throws unless 0 < level < 1.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] ConfidenceBand<detail::AnswerTo<Q>> confidence_band(const Q& queries,
                                                                    double level = 0.95,
                                                                    E&&... executor) const {
    using Out = detail::AnswerTo<Q>;
    detail::require(detail::is_finite(level) && 0 < level && level < 1, call,
                    "the level must lie between 0 and 1, but is ", level);
    const auto runner = detail::executor_among(executor...);
    const auto at = order(queries);
    detail::Columns<T> noise =
        detail::Columns<T>::Zero(sample_.size() + detail::line<double>, sample_.responses());
    noise.topRows(sample_.size()) = residuals(runner).cwiseAbs2();
    Matrix<T> means;
    Matrix<T> variances;
    with_tiles(at.points, false, runner, [&](const detail::Schedule<T>& schedule) {
      detail::Variables<T> variables = sample_.variables(degree_, at.points);
      const detail::LocalFits<T> fits = detail::fit_lines(schedule, variables);
      variables.y = noise.data();
      detail::run_variances(schedule, variables, fits.lines, variances);
      means = fits.means;
    });
    const Matrix<T> errors = variances.binaryExpr(means, [](double variance, double mean) {
      return detail::is_nan(mean) ? mean : std::sqrt(variance);
    });
    const double z = detail::normal_interval(level);
    const auto restored = [&](const Matrix<T>& results) {
      return at.template restored<Out>(results, queries.rows());
    };
    return {restored(means), restored(errors), restored(means - z * errors),
            restored(means + z * errors)};
  }

  /// The same at a level of 0.95.
  template <detail::Dense Q, detail::ExecutorOption E>
  [[nodiscard]] ConfidenceBand<detail::AnswerTo<Q>> confidence_band(const Q& queries,
                                                                    E&& executor) const {
    return confidence_band(queries, 0.95, executor);
  }

  /// The weighted mean squared error, over all responses, of predicting each row from the others. A
  /// row with none of them in reach is predicted by their mean.
  template <detail::ExecutorOption... E>
  [[nodiscard]] double leave_one_out_error(E&&... executor) const {
    return sample_.weights().dot(
               residuals(detail::executor_among(executor...)).cwiseAbs2().rowwise().mean()) /
           static_cast<double>(sample_.size());
  }

 private:
  static constexpr const char* call = "KernelRegression";

  template <class Q>
  [[nodiscard]] detail::OrderedRows<T> order(const Q& queries) const {
    return sample_.queries(call, queries, detail::bandwidth_of(kernel_));
  }

  void with_tiles(const Matrix<T>& at, bool leave_one_out, const detail::AnyExecutor& executor,
                  detail::Callback<const detail::Schedule<T>&> pass) const {
    if constexpr (detail::HasBandwidth<K>) {
      if (neighbors_ > 0 && at.rows() > 0) {
        const detail::CommonUnits<T> in_units(sample_.points, sample_.weights(), kernel_.bandwidth);
        const Matrix<T> queries = in_units(at);
        const Matrix<T> points = in_units(sample_.points);
        const Index rank = std::min(neighbors_ + (leave_one_out ? 1 : 0), sample_.size());
        K adapted = kernel_;
        adapted.bandwidth =
            per_query((detail::neighbor_distances(queries, points, rank, executor) * (1 + 1e-12))
                          .cwiseMax(1e-100));
        return detail::with_schedule(call, queries, points, adapted, leave_one_out, executor, pass);
      }
    }
    detail::with_schedule(call, at, sample_.points, kernel_, leave_one_out, executor, pass);
  }

  [[nodiscard]] detail::LocalFits<T> fit(const Matrix<T>& at, bool leave_one_out,
                                         const detail::AnyExecutor& executor) const {
    detail::LocalFits<T> fits;
    with_tiles(at, leave_one_out, executor, [&](const detail::Schedule<T>& schedule) {
      fits = detail::fit_lines(schedule, sample_.variables(degree_, at));
    });
    return fits;
  }

  [[nodiscard]] Matrix<T> residuals(const detail::AnyExecutor& executor) const {
    detail::require(sample_.size() > 1, call, "leaving one out needs two rows with weight");
    const Matrix<T> y = sample_.y();
    Matrix<T> left = y - fit(sample_.points, true, executor).means;
    // The rows before and after are summed apart. Taking a row off the total would cancel if it
    // holds nearly all the weight.
    Matrix<T> terms(y.rows(), 1 + y.cols());
    terms << sample_.weights(), sample_.weights().asDiagonal() * y;
    Matrix<T> after = Matrix<T>::Zero(terms.rows(), terms.cols());
    for (Index i = y.rows() - 1; i > 0; --i) after.row(i - 1) = after.row(i) + terms.row(i);
    Eigen::RowVectorX<T> before = Eigen::RowVectorX<T>::Zero(terms.cols());
    for (Index i = 0; i < y.rows(); before += terms.row(i++)) {
      if (!detail::is_finite_row(left, i))
        left.row(i) = y.row(i) - (before + after.row(i)).tail(y.cols()) / (before[0] + after(i, 0));
    }
    return left;
  }

  K kernel_;
  detail::Sample<T> sample_;
  int degree_ = 0;
  Index neighbors_ = 0;
};

}  // namespace nadaraya
