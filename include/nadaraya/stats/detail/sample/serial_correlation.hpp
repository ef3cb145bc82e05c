// Noise that is correlated along x, as in most series: e_t = rho e_(t-1) + u_t, with independent u.
// A fit that takes it for independent follows it, and has a band that is too narrow.
//
// A curve makes neighbouring rows alike too, and two tests tell it from such noise. Subtracting a
// line from each short stretch removes a smooth curve, but not the noise. And a cycle, a step or a
// peak makes u predictable.
#pragma once

#include "nadaraya/stats/detail/sample/copies.hpp"

namespace nadaraya::detail {

/// The values in robust standard deviations about 0, clamped to the limit. All are 0 if most of
/// them are.
template <class T>
Eigen::VectorX<T> clipped(Eigen::VectorX<T> values, T limit) {
  const T deviation = nth_smallest<T>(values.cwiseAbs(), values.size() / 2) / normal_quartile;
  for (T& value : values) value = deviation > 0 ? std::clamp(value / deviation, -limit, limit) : 0;
  return values;
}

/// sum_i u_i u_(i - lag), with both in the span.
template <class T>
T lagged_products(const Eigen::VectorX<T>& u, Span span, Index lag) {
  return sum_over({span.begin + lag, span.end}, [&](Index i) { return u[i] * u[i - lag]; });
}

/// log(variance of u / variance of its error when predicted from the `lags` numbers before it), by
/// the recursion of Levinson and Durbin. A correlation of up to 0.35 at lag 1 does not count, since
/// real noise is often a little smoother than the model.
template <class T>
T predictability(const Eigen::VectorX<T>& u, Index lags) {
  const Span all{0, u.size()};
  const auto products = vector_of(lags + 1, [&](Index k) { return lagged_products(u, all, k); });
  std::vector<T> factors;
  T left = products[0];
  T excused = 0;
  for (Index k = 1; k <= lags && left > 0; ++k) {
    T partial = products[k];
    for (Index i = k; const T factor : factors) partial -= factor * products[--i];
    partial /= left;
    const std::vector<T> reversed(factors.rbegin(), factors.rend());
    for (std::size_t i = 0; i < factors.size(); ++i) factors[i] -= partial * reversed[i];
    factors.push_back(partial);
    left *= 1 - partial * partial;
    if (k == 1) excused = std::pow(std::clamp<T>(partial, 0, 0.35), 2);
  }
  return left > 0 ? std::log(products[0] / left) - excused : 700;
}

/// A sample of one column as a series: the weighted mean at each x, in rising order.
template <class T>
class SerialNoise {
 public:
  /// The sample must be `sorted`.
  explicit SerialNoise(const Sample<T>& sample) : rho_(Eigen::VectorX<T>::Zero(sample.y.cols())) {
    if (sample.width() != 1) return;
    series_ = sample.merged(sample.equal_runs(/*with_y=*/false));
    if (series_.size() < 80 || (series_.size() < few_rows && !is_even())) return;
    for (Index r = 0; r < rho_.size(); ++r) rho_[r] = find_rho(series_.y.column(r));
  }

  /// For each response. It is 0 unless the evidence is clear.
  [[nodiscard]] const Eigen::VectorX<T>& rho() const { return rho_; }
  [[nodiscard]] bool is_correlated() const { return rho_.size() > 0 && rho_.maxCoeff() > 0; }

  /// (y_t - rho y_(t-1)) / (1 - rho). It has nearly the same curve, and independent noise that
  /// moves a wide fit as much as the correlated noise does.
  [[nodiscard]] Sample<T> whitened() const { return whiten(series_); }

  /// By how much the variance of a wide fit exceeds what independent noise would give it. The y of
  /// `residuals` are those of a fit to the sample, and it must be `sorted`.
  [[nodiscard]] Eigen::VectorX<T> variance_factors(const Sample<T>& residuals) const {
    const Sample<T> white = whiten(residuals.merged(residuals.equal_runs(/*with_y=*/false)));
    const auto squares = [](const Sample<T>& of, Index r) {
      return of.mean([&](Index i) { return of.weight(i) * squared(of.y(i, r)); });
    };
    return vector_of(rho_.size(), [&](Index r) {
      const T plain = squares(residuals, r);
      return rho_[r] > 0 && plain > 0 ? std::max<T>(1, squares(white, r) / plain) : 1;
    });
  }

 private:
  static constexpr Index few_rows = 300;

  /// Part s of the series, when that is cut into so many equal ones.
  [[nodiscard]] Span stretch(Index s, Index stretches) const {
    return {s * series_.size() / stretches, (s + 1) * series_.size() / stretches};
  }

  /// A row after a long gap has no predecessor, and is left out.
  [[nodiscard]] Sample<T> whiten(Sample<T> series) const {
    PaddedColumns<T>& y = series.y;
    for (Index r = 0; r < y.cols(); ++r) {
      for (Index t = y.rows() - 1; t > 0; --t)
        y(t, r) += (y(t, r) - y(t - 1, r)) * (rho_[r] / (1 - rho_[r]));
    }
    const Eigen::VectorX<T> gaps = steps(series);
    series.keep(rows_where(series.size(), [&](Index t) { return t > 0 && gaps[t - 1] < 10; }));
    return series;
  }

  /// Whether most steps are within 15% of their median. At uneven steps a cycle leaves less of a
  /// pattern, so it takes more rows to rule one out.
  [[nodiscard]] bool is_even() const {
    Index even = 0;
    for (const T step : steps(series_)) even += std::abs(step / normal_quartile - 1) < 0.15 ? 1 : 0;
    return 2 * even > series_.size();
  }

  /// Whether the variances of the four quarters are within a factor of 3. In few rows, a curve that
  /// is busy in one place passes the other tests.
  [[nodiscard]] bool is_steady(const Eigen::VectorX<T>& u) const {
    const auto quarters =
        vector_of(4, [&](Index s) { return lagged_products(u, stretch(s, 4), 0); });
    return quarters.maxCoeff() < 3 * quarters.minCoeff();
  }

  /// The steps of x, in a unit that makes their median `normal_quartile`, and at most 10.
  static Eigen::VectorX<T> steps(const Sample<T>& series) {
    const T* const x = series.at.x.column(0);
    return clipped<T>(vector_of(series.size() - 1, [=](Index t) { return x[t + 1] - x[t]; }), 10);
  }

  /// The residuals of y from a least-squares line in each stretch.
  [[nodiscard]] Eigen::VectorX<T> detrended(const T* y, Index stretches) const {
    const T* const x = series_.at.x.column(0);
    Eigen::VectorX<T> e(series_.size());
    for (Index s = 0; s < stretches; ++s) {
      const Span own = stretch(s, stretches);
      // At first e holds x, scaled to [0, 1].
      for (Index t = own.begin; t < own.end; ++t)
        e[t] = (x[t] - x[own.begin]) / (x[own.end - 1] - x[own.begin]);
      const T mean_x = sum_over(own, [&](Index t) { return e[t]; }) / static_cast<T>(own.size());
      const T mean_y = sum_over(own, [&](Index t) { return y[t]; }) / static_cast<T>(own.size());
      const T slope = sum_over(own, [&](Index t) { return (e[t] - mean_x) * (y[t] - mean_y); }) /
                      sum_over(own, [&](Index t) { return squared(e[t] - mean_x); });
      for (Index t = own.begin; t < own.end; ++t) e[t] = y[t] - mean_y - slope * (e[t] - mean_x);
    }
    return e;
  }

  /// Whether the mean correlation within stretches of 12 rows is as high as this rho implies. A
  /// curve fails that, since it correlates only long stretches, or only a few.
  [[nodiscard]] bool shows_everywhere(const T* y, T rho) const {
    const Index stretches = series_.size() / 12;
    const Eigen::VectorX<T> e = detrended(y, stretches);
    const T sum = sum_over(stretches, [&](Index s) {
      const T squares = lagged_products(e, stretch(s, stretches), 0);
      return squares > 0 ? lagged_products(e, stretch(s, stretches), 1) / squares : 0;
    });
    // In 12 detrended rows of such noise, the correlation has about this mean, and varies by 0.25.
    const T expected = -0.165 + rho * (0.67 - 0.24 * rho);
    const auto count = static_cast<T>(stretches);
    return sum / count > expected - 0.06 - 2 * 0.25 / std::sqrt(count);
  }

  /// From the shortest stretches that hold twelve times the noise's memory of 1 / (1 - rho) rows.
  [[nodiscard]] T find_rho(const T* y) const {
    const Index rows = series_.size();
    const auto n = static_cast<T>(rows);
    for (Index stretches = rows / 20; stretches > 0; stretches = stretches * 2 / 3) {
      const Eigen::VectorX<T> e = clipped<T>(detrended(y, stretches), 4);
      // e_(t-1), or 0 at the start of a stretch.
      Eigen::VectorX<T> before = vector_of(rows, [&](Index t) { return t > 0 ? e[t - 1] : 0; });
      for (Index s = 0; s < stretches; ++s) before[stretch(s, stretches).begin] = 0;
      const T squares = before.dot(before);
      if (!(squares > 0)) return 0;
      // The lines take some of the noise with them, which lowers the correlation by this much.
      const T length = n / static_cast<T>(stretches);
      const T found = e.dot(before) / squares;
      const T rho = found + (2 + 4 * found) / length;
      if (rho < 0.15 || rho * std::sqrt(n) < 4.5) return 0;
      if (length < 44 || length * (1 - rho) < (rows >= few_rows && stretches == 1 ? 6 : 12))
        continue;
      const auto innovation = [&](Index t) { return before[t] != 0 ? e[t] - rho * before[t] : 0; };
      const Eigen::VectorX<T> u = clipped<T>(vector_of(rows, innovation), 3);
      if (rows < few_rows && !is_steady(u)) return 0;
      const T lags = std::floor(std::clamp<T>(length / 3, 10, std::clamp<T>(n / 10, 14, 24)));
      // Chance gives a chi-squared over n, and the lines add a little. The constants admit noise
      // that is not quite of this kind.
      const T allowed = lags / n + 4 * lags / (length * length) +
                        std::max<T>(2.5 * std::sqrt(2 * lags) / n + 0.02, 0.07);
      const bool is_noise = predictability(u, static_cast<Index>(lags)) < allowed;
      return is_noise && shows_everywhere(y, rho) ? rho : 0;
    }
    return 0;
  }

  Sample<T> series_;
  Eigen::VectorX<T> rho_;
};

/// Prepares a `sorted` sample for the choice of a bandwidth: merges copies, and
/// takes out the correlation of the noise. Returns the unit that y is then in.
template <class T>
T make_independent(Sample<T>& sample, bool may_whiten = true) {
  const T unit = sample.normalize_y();
  if (auto merged = without_copies(sample)) sample = std::move(*merged);
  if (!may_whiten) return unit;
  const SerialNoise<T> serial(sample);
  if (serial.is_correlated()) sample = serial.whitened();
  return unit;
}

}  // namespace nadaraya::detail
