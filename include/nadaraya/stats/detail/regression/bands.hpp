// The standard errors of a local fit sum_j l_j y_j. Its variance is sum_j l_j^2 s_j^2, where s_j^2
// is that of the noise in row j. Leave-one-out residuals stand in for s_j, so the noise may vary.
//
// About 1 / sum_j l_j^2 rows take part in that sum. Where they are few, their residuals can be
// small by chance, and the noise of the whole sample is mixed in.
#pragma once

#include "nadaraya/stats/detail/regression/critical_values.hpp"
#include "nadaraya/stats/detail/regression/local_model.hpp"
#include "nadaraya/stats/detail/regression/undersmoothing.hpp"
#include "nadaraya/stats/detail/sample/serial_correlation.hpp"

namespace nadaraya::detail {

/// The squares of residuals, in a unit for each response that keeps them in range.
template <class T>
struct Noise {
  PaddedColumns<T> squares;
  Eigen::VectorX<T> units;

  Noise(const Matrix<T>& residuals, const Eigen::VectorX<T>& robustness)
      : squares(residuals.rows(), residuals.cols()), units(residuals.cols()) {
    // The robustness weights w depend on the noise. As for any M-estimate, the variance then has
    // the mean slope of the influence w(r) r in its denominator, in place of the mean of w.
    const Index n = robustness.size();
    const T slopes =
        sum_over(n, [&](Index i) { return 5 * robustness[i] - 4 * std::sqrt(robustness[i]); });
    const T factor = squared(robustness.sum() / slopes);
    for (Index r = 0; r < residuals.cols(); ++r) {
      const auto sizes =
          vector_of(n, [&](Index i) { return robustness[i] > 0 ? std::abs(residuals(i, r)) : 0; });
      units[r] = unit_of(sizes);
      for (Index i = 0; i < n; ++i) squares(i, r) = squared(sizes[i] / units[r]) * factor;
    }
  }

  /// A residual also holds the error of the fit that it is measured from, so its variance is
  /// 1 + sum_j l_j^2 times that of the noise. This divides by that, given those sums.
  void deflate(const Eigen::VectorX<T>& shares) {
    for (Index r = 0; r < squares.cols(); ++r) {
      for (Index i = 0; i < shares.size(); ++i) squares(i, r) /= 1 + shares[i];
    }
  }

  /// The weighted mean square of each response. A square counts as at most 10,000 times their
  /// median, so that a fill value does not widen the band everywhere.
  [[nodiscard]] Eigen::VectorX<T> pooled(const Eigen::VectorX<T>& weights) const {
    return vector_of(squares.cols(), [&](Index r) {
      const T median = SortedValues<T>(squares.column(r), weights).median();
      const T limit = median > 1e-20 ? 1e4 * median : std::numeric_limits<T>::max();
      const auto term = [&](Index i) { return weights[i] * std::min(squares(i, r), limit); };
      return sum_over(weights.size(), term) / weights.sum();
    });
  }
};

template <class X>
using LevelAsDouble = std::conditional_t<std::convertible_to<OptionType<X>, double>, double, X>;

/// The options of `confidence_band`.
struct BandRequest {
  double level = 0.95;
  Band kind = Band::bias_corrected;

  template <class... Options>
  explicit BandRequest(const char* call, const Options&... options) {
    using Allowed = Takes<double, Band, AnyExecutor>;
    static_assert(is_valid_option<Allowed::Mistaken<LevelAsDouble<Options>...>>,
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
  Matrix<T> fit;  // both are queries x responses
  Matrix<T> standard_error;
  Eigen::VectorX<T> spans;  // the standard errors from the centre to an edge, for each query

  BandParts(const LocalModel<T>& given, const Locations<T>& queries, double level, Band kind,
            const AnyExecutor& executor) {
    Locations<T> at = queries;
    Sample<T> trusted = given.sample().sorted();
    std::optional<LocalModel<T>> changed;  // without copies, or with a narrower kernel
    const auto model = [&]() -> const LocalModel<T>& { return changed ? *changed : given; };
    if (auto merged = without_copies(trusted)) {
      trusted = *merged;
      changed.emplace(given.on(given.smoother().on(std::move(*merged))));
    }
    trusted = given.trusted(std::move(trusted));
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
        if (is_narrowed_by_points(smoother)) at.x.divide(factor);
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
    for (Index n = 0; const Index i : own) std::copy_n(&means(n++, 0), fit.cols(), &fit(i, 0));
  }

  /// As a `ConfidenceBand`, with the queries in the caller's order.
  template <class Result, class Out = typename decltype(Result::fit)::Scalar>
  [[nodiscard]] NADARAYA_ONCE Result restored(const Locations<T>& at) const {
    const auto edge = [&](T side) {
      return at.template restored<Out>(matrix_of(fit.rows(), fit.cols(), [&](Index i, Index r) {
        return fit(i, r) + side * spans[i] * standard_error(i, r);
      }));
    };
    return {at.template restored<Out>(fit), at.template restored<Out>(standard_error), edge(-1),
            edge(1)};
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
    const PaddedColumns<T>& x = smoother.coordinates();
    const Eigen::VectorX<T> weights = smoother.sample().weights();
    const T scott = std::pow(static_cast<T>(x.rows()), -1 / static_cast<T>(x.cols() + 4));
    for (Index c = 0; c < x.cols(); ++c) {
      basis.lengths.push_back(
          h != nullptr ? for_item(*h, c) : scott * SortedValues<T>(x.column(c), weights).spread());
    }
    basis.has_light_tails = h != nullptr && smoother.kernel()->has_light_tails;
    return basis;
  }

  void measure(const LocalModel<T>& model, const Basis& basis, const SerialNoise<T>& serial,
               const Locations<T>& at, double level, Band kind, const AnyExecutor& executor) {
    const Smoother<T>& smoother = model.smoother();
    const Sample<T>& sample = model.sample();
    const bool is_corrected = kind != Band::pointwise;
    const Residuals<T> residuals(smoother, basis, executor);
    LocalFits<T> fits = model.fit(at, basis, executor);
    fit = fits.means;
    const auto is_remote = [&](Index i) { return is_corrected && fits.are_remote.begin()[i] != 0; };
    // Their variances are not needed, and would cancel too far to be summed fast.
    for (const Index i : rows_where(at.size(), is_remote))
      std::fill_n(&fits.lines(i, 1), basis.size(), T{0});

    const Eigen::VectorX<T> robustness = model.robustness();
    Noise<T> noise(residuals.values, robustness);
    const auto deflate = [&] {
      noise.deflate(smoother.squared_shares({sample.at, basis, executor, 0}, residuals.fits));
    };
    if (is_corrected) deflate();
    const Matrix<T> variances = smoother.variances({at, basis, executor}, fits, noise.squares);
    Eigen::VectorX<T> shares = smoother.squared_shares({at, basis, executor}, fits);
    for (T& share : shares) share = share == 0 ? 1 : share;  // a fit with no weights is one row's y

    // The pointwise variance has a floor from the pooled noise. This part of it sets in below 7
    // rows, and is whole from 1.5 rows down.
    const auto floor_part = [&](Index i) {
      return squared(std::clamp<T>(2 * shares[i] - 0.3, 0, 1));
    };
    Eigen::VectorX<T> pooled = Eigen::VectorX<T>::Zero(fit.cols());
    if (is_corrected || max_over(at.size(), floor_part) > 0) {
      if (!is_corrected) deflate();
      pooled = noise.pooled(vector_of(
          sample.size(), [&](Index i) { return squared(robustness[i]) * sample.weight(i); }));
    }
    Eigen::VectorX<T> factors = Eigen::VectorX<T>::Ones(fit.cols());
    if (serial.is_correlated()) {
      Sample<T> scaled = sample;
      scaled.y = {sample.size(), fit.cols(),
                  [&](Index i, Index r) { return residuals.values(i, r) / noise.units[r]; }};
      factors = serial.variance_factors(model.trusted(scaled.sorted()));
    }

    // Satterthwaite's degrees of freedom of the local sum. The pooled noise adds 4.
    const auto freedom = [&](Index i) { return 0.85 / shares[i] + 4; };
    standard_error = matrix_of(fit.rows(), fit.cols(), [&](Index i, Index r) {
      if (is_nan(fit(i, r))) return fit(i, r);
      if (is_remote(i)) return plus_infinity<T>();
      const T local = variances(i, r);
      const T overall = shares[i] * pooled[r];
      const T variance = is_corrected ? (1 - 4 / freedom(i)) * local + 4 / freedom(i) * overall
                                      : std::max(local, floor_part(i) * overall);
      return std::sqrt(variance * factors[r]) * noise.units[r];
    });

    const double z = kind == Band::simultaneous && at.size() > 1
                         ? simultaneous_value(level, neighbor_angles(smoother, at, basis, executor))
                         : critical_value(level, normal_miss);
    // Correlated noise leaves rho uncertain, and fewer rows that count.
    const T rho = serial.rho().maxCoeff();
    const auto rows = static_cast<T>(sample.size() - basis.size());
    const T most =
        std::max<T>(1, rho > 0 ? std::max<T>(4, rows * (1 - rho) / (2 + 2 * rho)) : rows);
    StudentValues<T> student(z);
    spans = vector_of(
        at.size(), [&](Index i) { return is_corrected ? student(std::min(freedom(i), most)) : z; });
  }
};

}  // namespace nadaraya::detail
