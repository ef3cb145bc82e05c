// The standard errors of a local fit sum_j l_j y_j. Its variance is sum_j l_j^2 s_j^2, where s_j^2
// is that of the noise in row j. Leave-one-out residuals stand in for s_j, so the noise may vary.
//
// About 1 / sum_j l_j^2 rows take part in that sum. Where they are few, their residuals can be
// small by chance, and the noise of the whole sample has a say.
#pragma once

#include "nadaraya/stats/detail/regression/critical_values.hpp"
#include "nadaraya/stats/detail/regression/local_model.hpp"
#include "nadaraya/stats/detail/regression/undersmoothing.hpp"
#include "nadaraya/stats/detail/sample/serial_correlation.hpp"

namespace nadaraya::detail {

/// The rows that a fit has given weight, with that weight and these responses.
template <class T>
Sample<T> trusted_rows(Sample<T> sample, const Eigen::VectorX<T>& robustness, const Matrix<T>& y) {
  sample.y = PaddedColumns<T>(y);
  sample.given_weights = sample.weights().cwiseProduct(robustness);
  sample.keep(rows_where(sample.size(), [&](Index i) { return robustness[i] > 0; }));
  return sample;
}

/// The squares of residuals, in a unit for each response that keeps them in range.
template <class T>
struct Noise {
  Matrix<T> squares;
  Eigen::VectorX<T> units;

  Noise(const Matrix<T>& residuals, const Eigen::VectorX<T>& robustness)
      : squares(residuals), units(residuals.cols()) {
    for (Index r = 0; r < residuals.cols(); ++r) {
      const Eigen::VectorX<T> sizes =
          (robustness.array() > 0).select(residuals.col(r).cwiseAbs(), 0);
      units[r] = unit_of(sizes);
      squares.col(r) = (sizes / units[r]).cwiseAbs2();
    }
    // The robustness weights w depend on the noise. As for any M-estimate, the variance then has
    // the mean slope of the influence w(r) r in its denominator, in place of the mean of w.
    squares *=
        std::pow(robustness.sum() / (5 * robustness.sum() - 4 * robustness.cwiseSqrt().sum()), 2);
  }
};

/// The weighted mean of each column. A fill value does not widen the band everywhere, since a
/// square counts as at most 10,000 times their median.
template <class T>
Eigen::RowVectorX<T> pooled_noise(const Matrix<T>& squares, const Eigen::VectorX<T>& weights) {
  return Eigen::RowVectorX<T>::NullaryExpr(squares.cols(), [&](Index r) {
    const T median = weighted_median<T>(squares.col(r), weights);
    const T limit = median > 1e-20 ? 1e4 * median : std::numeric_limits<T>::max();
    return weights.dot(squares.col(r).cwiseMin(limit)) / weights.sum();
  });
}

/// The options of `confidence_band`.
struct BandRequest {
  double level = 0.95;
  Band kind = Band::bias_corrected;

  template <class... Options>
  explicit BandRequest(const char* call, const Options&... options) {
    constexpr int levels = (0 + ... + (std::convertible_to<OptionType<Options>, double> ? 1 : 0));
    constexpr int executors = (0 + ... + (ExecutorOption<Options> ? 1 : 0));
    constexpr int kinds = count_of<Band, Options...>;
    static_assert(std::max({levels, kinds, executors}) <= 1 &&
                      levels + kinds + executors == sizeof...(Options),
                  "nadaraya: confidence_band takes a level, a Band and an executor, each once");
    for_each_option(
        [&]<class X>(const X& option) {
          if constexpr (std::same_as<X, Band>) kind = option;
          if constexpr (std::convertible_to<X, double>) level = static_cast<double>(option);
        },
        options...);
    require(is_finite(level) && 0 < level && level < 1, call,
            "the level must lie between 0 and 1, but is ", level);
  }
};

template <class T>
struct BandParts {
  Matrix<T> fit;  // each is queries x responses
  Matrix<T> standard_error;
  Matrix<T> half_width;

  BandParts(const LocalModel<T>& given, const Locations<T>& queries, double level, Band kind,
            const AnyExecutor& executor) {
    Locations<T> at = queries;
    std::optional<LocalModel<T>> changed = given.without_copies();
    const auto model = [&]() -> const LocalModel<T>& { return changed ? *changed : given; };
    Sample<T> trusted =
        trusted_rows<T>(model().sample(), model().robustness(), model().sample().y.all());
    trusted.normalize_y();
    const SerialNoise<T> serial(trusted);
    int degree = given.basis().degree();
    if (kind != Band::pointwise && trusted.size() > 2) {
      const Smoother<T>& smoother = model().smoother();
      degree = correcting_degree(smoother, degree);
      const auto least = static_cast<Index>(2 * smoother.terms(degree) + 2);
      const double factor =
          best_narrowing(smoother.on(serial.is_correlated() ? serial.whitened() : trusted),
                         given.basis().degree(), least, executor);
      if (auto other = factor < 1 ? narrowed(smoother, factor, least) : std::nullopt) {
        if (is_narrowed_by_points(smoother)) at.x = PaddedColumns<T>(at.x.all() / factor);
        changed.emplace(model().on(std::move(*other)));
      }
    }
    measure(model(), marking_basis(model().smoother(), degree), serial, at, level, kind, executor);
    // The plain band is centred on the caller's own fit. So is a band that is infinite, since the
    // fit of a higher degree is meaningless there.
    const auto own = rows_where(at.size(), [&](Index i) {
      return kind == Band::pointwise ? changed.has_value() : !is_finite(standard_error(i, 0));
    });
    if (own.empty()) return;
    const Matrix<T> means = given.fit(queries.pick(own), given.basis(), executor).means;
    for (Index n = 0; const Index i : own) fit.row(i) = means.row(n++);
  }

 private:
  /// The next even degree takes in the leading term of the bias. At the same bandwidth, that is the
  /// robust bias correction of Calonico, Cattaneo and Farrell (2018). Few rows or many columns
  /// allow less.
  static int correcting_degree(const Smoother<T>& smoother, int own) {
    const auto most =
        static_cast<double>(std::min<Index>(Smoother<T>::most_terms, smoother.sample().size() - 3));
    int degree = own < 2 ? 2 : 4;
    while (degree > own && smoother.terms(degree) > most) --degree;
    return degree;
  }

  /// A basis whose fits mark the queries that are too far from the rows. That distance is in
  /// bandwidths, which Scott's rule supplies if the kernel has no fixed one.
  static Basis marking_basis(const Smoother<T>& smoother, int degree) {
    Basis basis = smoother.basis(degree);
    const Bandwidth* const h = smoother.neighbors() > 0 ? nullptr : smoother.bandwidth();
    const Matrix<T> x = smoother.coordinates().all();
    const T scott = std::pow(static_cast<T>(x.rows()), -1 / static_cast<T>(x.cols() + 4));
    for (Index c = 0; c < x.cols(); ++c) {
      basis.lengths.push_back(h != nullptr
                                  ? for_item(*h, c)
                                  : scott * column_scale(x, c, smoother.sample().weights()).spread);
    }
    basis.has_light_tails = h != nullptr && smoother.kernel()->has_light_tails;
    return basis;
  }

  void measure(const LocalModel<T>& model, const Basis& basis, const SerialNoise<T>& serial,
               const Locations<T>& at, double level, Band kind, const AnyExecutor& executor) {
    const Smoother<T>& smoother = model.smoother();
    const bool is_corrected = kind != Band::pointwise;
    const Residuals<T> residuals(smoother, basis, executor);
    LocalFits<T> fits = model.fit(at, basis, executor);
    fit = fits.means;
    const auto is_remote = [&](Index i) { return is_corrected && fits.are_remote.begin()[i] != 0; };
    // Their variances are not needed, and would cancel too far to be summed fast.
    for (const Index i : rows_where(at.size(), is_remote))
      fits.lines.row(i).tail(basis.size()).setZero();

    // A residual also holds the error of the fit that it is measured from.
    const auto deflated = [&](const Matrix<T>& squares) -> Matrix<T> {
      const Eigen::VectorX<T> shares =
          smoother.squared_shares({model.sample().at, basis, executor, 0}, residuals.fits);
      return (1 + shares.array()).inverse().matrix().asDiagonal() * squares;
    };
    const Eigen::VectorX<T> robustness = model.robustness();
    Noise<T> noise(residuals.values, robustness);
    if (is_corrected) noise.squares = deflated(noise.squares);
    Matrix<T> variances =
        smoother.variances({at, basis, executor}, fits, PaddedColumns<T>(noise.squares));
    // A fit with no weights at all is one row's y.
    const Eigen::ArrayX<T> shares =
        smoother.squared_shares({at, basis, executor}, fits).unaryExpr([](T share) {
          return share == 0 ? 1 : share;
        });
    const auto pooled = [&](const Matrix<T>& squares) -> Matrix<T> {
      return shares.matrix() * pooled_noise<T>(squares, robustness.cwiseAbs2().cwiseProduct(
                                                            model.sample().weights()));
    };

    Eigen::ArrayX<T> spans(at.size());
    if (is_corrected) {
      // Satterthwaite's degrees of freedom of the local sum, beside 4 for the whole sample's noise.
      const Eigen::ArrayX<T> local = 0.85 / shares;
      const Eigen::VectorX<T> trust = local / (local + 4);
      variances = trust.asDiagonal() * variances +
                  (4 / (local + 4)).matrix().asDiagonal() * pooled(noise.squares);
      const double z =
          kind == Band::simultaneous && at.size() > 1
              ? simultaneous_value(level, neighbor_angles(smoother, at, basis, executor))
              : critical_value(level, normal_miss);
      // Correlated noise leaves rho uncertain, and fewer rows that count.
      const T rho = serial.rho().maxCoeff();
      const auto rows = static_cast<T>(model.sample().size() - basis.size());
      const T most =
          std::max<T>(1, rho > 0 ? std::max<T>(4, rows * (1 - rho) / (2 + 2 * rho)) : rows);
      StudentValues<T> student(z);
      for (Index i = 0; i < spans.size(); ++i) spans[i] = student(std::min(local[i] + 4, most));
    } else {
      // A floor that sets in below 7 rows, and is whole from 1.5 rows down.
      const Eigen::VectorX<T> part = (2 * shares - 0.3).max(0).min(1).square();
      if ((part.array() > 0).any())
        variances = variances.cwiseMax(part.asDiagonal() * pooled(deflated(noise.squares)));
      spans.setConstant(critical_value(level, normal_miss));
    }
    if (serial.is_correlated()) {
      const Matrix<T> scaled = residuals.values * noise.units.cwiseInverse().asDiagonal();
      variances *=
          serial.variance_factors(trusted_rows(model.sample(), robustness, scaled)).asDiagonal();
    }
    standard_error = Matrix<T>::NullaryExpr(fit.rows(), fit.cols(), [&](Index i, Index r) {
      if (is_nan(fit(i, r))) return fit(i, r);
      return is_remote(i) ? plus_infinity<T>() : std::sqrt(variances(i, r)) * noise.units[r];
    });
    half_width = spans.matrix().asDiagonal() * standard_error;
  }
};

}  // namespace nadaraya::detail
