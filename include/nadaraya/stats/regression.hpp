// Local regression: at each query, the constant, line or quadratic that fits y best under the
// kernel's weights.
#pragma once

#include "nadaraya/stats/detail/regression/bands.hpp"
#include "nadaraya/stats/detail/regression/derivatives.hpp"

namespace nadaraya {

/// The result of `confidence_band`. Each is queries x responses.
template <class T>
struct ConfidenceBand {
  Matrix<T> fit;             ///< the centre of the band
  Matrix<T> standard_error;  ///< of that centre
  Matrix<T> lower;           ///< the lower edge
  Matrix<T> upper;           ///< the upper edge
};

/// Keeps a copy of the sample, and works in double. A query with no weight, or one that is not
/// finite, gets NaN. A term of the polynomial that is constant near a query, or there a linear
/// function of the terms before it, is left out of that query's fit and has a coefficient of 0.
/// Results are of float for queries of float. Each call may end in an executor.
template <Kernel K>
class KernelRegression {
  using T = detail::DoubleFor<K>;

 public:
  /// x is rows x columns and y is rows x responses. The options are `Degree`, `SampleWeights`,
  /// `NearestNeighbors`, `Tolerance`, and `Robust` with an executor for its passes. Throws on a
  /// wrong shape or option, and names a row with weight that is not finite.
  template <detail::Dense X, detail::Dense Y, class... Options>
  KernelRegression(const X& x, const Y& y, K kernel, Options&&... options)
      : model_(call, detail::erased(std::move(kernel)), detail::padded_copy(x),
               detail::padded_copy(y), detail::option_among<SampleWeights>(options...),
               detail::option_among<Degree>(options...), detail::SmootherSettings<T>(options...)) {
    constexpr bool may_be_robust = detail::is_among<Robust, Options...>;
    using Takes = detail::Takes<Degree, SampleWeights, NearestNeighbors, Robust, Tolerance,
                                std::conditional_t<may_be_robust, detail::AnyExecutor, void>>;
    static_assert(
        detail::is_valid_option<typename Takes::template Mistaken<Options...>>,
        "nadaraya: KernelRegression takes the options Degree, SampleWeights, NearestNeighbors, "
        "Robust and Tolerance, each once; without Robust, an executor goes only to each call");
    if constexpr (may_be_robust) {
      if (const Robust* const robust = detail::option_among<Robust>(options...))
        model_.make_robust(*robust, detail::executor_among(options...));
    }
  }

  /// The copy of the kernel that it keeps.
  [[nodiscard]] const K& kernel() const {
    return *static_cast<const K*>(smoother().kernel()->kernel);
  }

  /// queries x responses: for each row q, the p(q) of the polynomial p that minimises
  /// sum_j w(q, x_j) |y_j - p(x_j)|^2. Throws on a wrong width.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> predict(const Q& queries, E&&... executor) const {
    const auto at = smoother().locate(queries);
    return at.template restored<detail::AnswerTo<Q>>(fit(at, executor...).means);
  }

  /// queries x (responses * columns): the gradient of each local polynomial at its query. Throws
  /// for a degree of 0.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> slopes(const Q& queries, E&&... executor) const {
    detail::require(basis().degree() >= 1, call, "slopes need Degree{1} or Degree{2}");
    return derivatives(queries, 1, executor...);
  }

  /// queries x (responses * columns * columns): its matrix of second derivatives. Throws unless the
  /// degree is 2.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Matrix<detail::AnswerTo<Q>> second_derivatives(const Q& queries,
                                                               E&&... executor) const {
    detail::require(basis().degree() == 2, call, "second derivatives need Degree{2}");
    return derivatives(queries, 2, executor...);
  }

  /// A level, a `Band` and an executor may follow, and the default is 0.95 and
  /// `Band::bias_corrected`. The noise is estimated from the leave-one-out residuals, which each
  /// call finds anew. It may vary with x, and in one column be correlated from row to row. A
  /// corrected band is infinite where the rows say nothing of the curve. Throws unless
  /// 0 < level < 1.
  template <detail::Dense Q, class... Options>
  [[nodiscard]] ConfidenceBand<detail::AnswerTo<Q>> confidence_band(const Q& queries,
                                                                    Options&&... options) const {
    const detail::BandRequest request(call, options...);
    const auto at = smoother().locate(queries);
    const detail::BandParts<T> band(model_, at, request.level, request.kind,
                                    detail::executor_among(options...));
    return band.template restored<ConfidenceBand<detail::AnswerTo<Q>>>(at);
  }

  /// The weighted mean squared error, over all responses, of predicting each row from the others. A
  /// row with none of them in reach is predicted by their mean. Copies of a row are left out with
  /// it.
  template <detail::ExecutorOption... E>
  [[nodiscard]] double leave_one_out_error(E&&... executor) const {
    return model_.leave_one_out_error(detail::executor_among(executor...));
  }

  /// For each row, the share of its own y in the fit at its x: the diagonal of the hat matrix.
  template <detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<T> leverages(E&&... executor) const {
    const auto& at = smoother().sample().at;
    return at.template restored<T>(smoother().leverages(fit(at, executor...)), 0);
  }

  /// The effective number of parameters: the sum of the leverages.
  template <detail::ExecutorOption... E>
  [[nodiscard]] double degrees_of_freedom(E&&... executor) const {
    return leverages(executor...).sum();
  }

  /// What `Robust` has multiplied each row's weight by: from 0 for an outlier to 1. A row that had
  /// no weight gets 0.
  [[nodiscard]] Eigen::VectorX<T> robustness_weights() const {
    return smoother().sample().at.template restored<T>(model_.robustness(), 0);
  }

 private:
  static constexpr const char* call = "KernelRegression";

  [[nodiscard]] const detail::Smoother<T>& smoother() const { return model_.smoother(); }
  [[nodiscard]] const detail::Basis& basis() const { return model_.basis(); }

  template <class... E>
  [[nodiscard]] detail::LocalFits<T> fit(const detail::Locations<T>& at, E&... executor) const {
    return model_.fit(at, basis(), detail::executor_among(executor...));
  }

  template <class Q, class... E>
  [[nodiscard]] auto derivatives(const Q& queries, int order, E&... executor) const {
    const auto at = smoother().locate(queries);
    const detail::LocalFits<T> fits = fit(at, executor...);
    if constexpr (detail::maps_inputs<K>) {
      if (smoother().fits_mapped_rows())
        return at.template restored<detail::AnswerTo<Q>>(detail::mapped_derivatives<T>(
            *smoother().kernel(), smoother().sample(), at.x.matrix(), basis(), fits, order));
    }
    return at.template restored<detail::AnswerTo<Q>>(detail::derivatives_of(basis(), fits, order));
  }

  detail::LocalModel<T> model_;
};

}  // namespace nadaraya
