// Noise that is correlated along x, as in most series: e_t = rho e_(t-1) + u_t, with independent u.
// A fit that takes it for independent follows it, and has a band that is too narrow.
//
// A curve makes neighbouring rows alike too. Two things tell it from such noise. A line through a
// short stretch takes a smooth curve away, and leaves the noise. And a cycle, a step or a peak
// leaves a pattern in u.
#pragma once

#include "nadaraya/stats/detail/sample/column_scale.hpp"
#include "nadaraya/stats/detail/sample/copies.hpp"

namespace nadaraya::detail {

/// The numbers within so many robust standard deviations of 0, in those units. All are 0 if most
/// of them are.
template <class T>
Eigen::VectorX<T> clipped(const Eigen::VectorX<T>& values, T limit) {
  Eigen::VectorX<T> sizes = values.cwiseAbs();
  std::nth_element(sizes.begin(), sizes.begin() + sizes.size() / 2, sizes.end());
  const T deviation = sizes[sizes.size() / 2] / normal_quartile;
  if (!(deviation > 0)) return Eigen::VectorX<T>::Zero(values.size());
  return (values / deviation).cwiseMax(-limit).cwiseMin(limit);
}

/// How much better the earlier numbers predict the next than 0 does: the log of the ratio of the
/// two variances, by the recursion of Levinson and Durbin. Some likeness to the last number does
/// not count, since noise is often a little smoother than the model.
template <class T>
T predictability(const Eigen::VectorX<T>& u, Index lags) {
  Eigen::VectorX<T> products(lags + 1);
  for (Index k = 0; k <= lags; ++k) products[k] = u.head(u.size() - k).dot(u.tail(u.size() - k));
  std::vector<T> factors;
  T left = u.squaredNorm();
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
  return left > 0 ? std::log(u.squaredNorm() / left) - excused : 700;
}

/// A sample of one column as a series: the weighted mean at each x, in rising order.
template <class T>
class SerialNoise {
 public:
  explicit SerialNoise(Sample<T> sample) : rho_(Eigen::VectorX<T>::Zero(sample.y.cols())) {
    if (sample.width() != 1) return;
    sample.sort_by_value();
    series_ = means_of(sample);
    if (series_.size() < 80 || (series_.size() < few_rows && !is_even())) return;
    for (Index r = 0; r < rho_.size(); ++r) rho_[r] = find_rho(series_.y.all().col(r));
  }

  /// For each response. It is 0 unless the evidence is clear.
  [[nodiscard]] const Eigen::VectorX<T>& rho() const { return rho_; }
  [[nodiscard]] bool is_correlated() const { return rho_.size() > 0 && rho_.maxCoeff() > 0; }

  /// (y_t - rho y_(t-1)) / (1 - rho). It has nearly the same curve, and independent noise that
  /// moves a wide fit as much as the correlated noise does.
  [[nodiscard]] Sample<T> whitened() const { return whiten(series_); }

  /// By how much the variance of a wide fit exceeds what independent noise would give it. The y of
  /// `residuals` are those of a fit to the sample.
  [[nodiscard]] Eigen::VectorX<T> variance_factors(Sample<T> residuals) const {
    residuals.sort_by_value();
    const Sample<T> white = whiten(means_of(residuals));
    const auto squares = [](const Sample<T>& of, Index r) {
      return of.weights().cwiseProduct(of.y.all().col(r)).squaredNorm() / of.total_weight();
    };
    return Eigen::VectorX<T>::NullaryExpr(rho_.size(), [&](Index r) {
      const T plain = squares(residuals, r);
      return rho_[r] > 0 && plain > 0 ? std::max<T>(1, squares(white, r) / plain) : 1;
    });
  }

 private:
  static constexpr Index few_rows = 300;

  static auto stretch(auto& values, Index s, Index stretches) {
    const Index first = s * values.size() / stretches;
    return values.segment(first, (s + 1) * values.size() / stretches - first);
  }

  static Sample<T> means_of(Sample<T> sorted) {
    const std::vector<Span> spots = sorted.equal_runs(/*with_y=*/false);
    if (std::ssize(spots) == sorted.size()) return sorted;
    const Eigen::VectorX<T> weights = sorted.weights();
    Eigen::VectorX<T> totals = Eigen::VectorX<T>::Zero(std::ssize(spots));
    Columns<T> means = Columns<T>::Zero(totals.size(), sorted.y.cols());
    std::vector<Index> firsts;
    for (const Span spot : spots) {
      const Index t = std::ssize(firsts);
      totals[t] = weights.segment(spot.begin, spot.size()).sum();
      for (Index i = spot.begin; i < spot.end; ++i)
        means.row(t) += weights[i] / totals[t] * sorted.y.all().row(i);
      firsts.push_back(spot.begin);
    }
    sorted.keep(firsts);
    sorted.y = PaddedColumns<T>(means);
    sorted.given_weights = totals;
    return sorted;
  }

  /// A row after a long gap has no predecessor, and is left out.
  [[nodiscard]] Sample<T> whiten(Sample<T> series) const {
    Columns<T> y = series.y.all();
    for (Index r = 0; r < y.cols(); ++r) {
      for (Index t = y.rows() - 1; t > 0; --t)
        y(t, r) += (y(t, r) - y(t - 1, r)) * (rho_[r] / (1 - rho_[r]));
    }
    series.y = PaddedColumns<T>(y);
    const Eigen::VectorX<T> gaps = steps(series);
    series.keep(rows_where(series.size(), [&](Index t) { return t > 0 && gaps[t - 1] < 10; }));
    return series;
  }

  /// At uneven steps a cycle leaves less of a pattern, so it takes more rows to rule one out.
  [[nodiscard]] bool is_even() const {
    return 2 * ((steps(series_).array() / normal_quartile - 1).abs() < 0.15).count() >
           series_.size();
  }

  /// In few rows, a curve that is busy in one place passes the other tests.
  static bool is_steady(const Eigen::VectorX<T>& u) {
    const auto quarters = Eigen::Vector4<T>::NullaryExpr([&](Index s) {
                            return stretch(u, s, 4).squaredNorm();
                          }).eval();
    return quarters.maxCoeff() < 3 * quarters.minCoeff();
  }

  /// The steps of x, in a unit that makes their median `normal_quartile`, and at most 10.
  static Eigen::VectorX<T> steps(const Sample<T>& series) {
    const auto x = series.at.x.all().col(0);
    return clipped<T>(x.tail(x.size() - 1) - x.head(x.size() - 1), 10);
  }

  /// What is left of y by a line through each of so many equal stretches.
  [[nodiscard]] Eigen::VectorX<T> detrended(Eigen::VectorX<T> y, Index stretches) const {
    const Eigen::VectorX<T> all_x = series_.at.x.all();
    for (Index s = 0; s < stretches; ++s) {
      auto own = stretch(y, s, stretches);
      Eigen::VectorX<T> x = stretch(all_x, s, stretches);
      x = (x.array() - x[0]) / (x[x.size() - 1] - x[0]);
      x.array() -= x.mean();
      own.array() -= own.mean();
      own -= x * (x.dot(own) / x.squaredNorm());
    }
    return y;
  }

  /// Whether short stretches, which each count alike, are as correlated as such noise makes them.
  /// A curve is not: it gives its correlation only to long stretches, or only to some.
  [[nodiscard]] bool shows_everywhere(const Eigen::VectorX<T>& y, T rho) const {
    const Index stretches = y.size() / 12;
    const Eigen::VectorX<T> e = detrended(y, stretches);
    T sum = 0;
    for (Index s = 0; s < stretches; ++s) {
      const auto own = stretch(e, s, stretches);
      const T squares = own.squaredNorm();
      if (squares > 0) sum += own.head(own.size() - 1).dot(own.tail(own.size() - 1)) / squares;
    }
    // In 12 detrended rows of such noise, the correlation has about this mean, and varies by 0.25.
    const T expected = -0.165 + rho * (0.67 - 0.24 * rho);
    const auto count = static_cast<T>(stretches);
    return sum / count > expected - 0.06 - 2 * 0.25 / std::sqrt(count);
  }

  /// From the shortest stretches that hold twelve times the noise's memory of 1 / (1 - rho) rows.
  [[nodiscard]] T find_rho(const Eigen::VectorX<T>& y) const {
    const auto n = static_cast<T>(y.size());
    for (Index stretches = y.size() / 20; stretches > 0; stretches = stretches * 2 / 3) {
      const Eigen::VectorX<T> e = clipped<T>(detrended(y, stretches), 4);
      Eigen::VectorX<T> before = Eigen::VectorX<T>::Zero(e.size());  // within the same stretch
      for (Index s = 0; s < stretches; ++s) {
        auto own = stretch(before, s, stretches);
        own.tail(own.size() - 1) = stretch(e, s, stretches).head(own.size() - 1);
      }
      if (!(before.squaredNorm() > 0)) return 0;
      // The lines take some of the noise with them, which lowers the correlation by this much.
      const T length = n / static_cast<T>(stretches);
      const T found = e.dot(before) / before.squaredNorm();
      const T rho = found + (2 + 4 * found) / length;
      if (rho < 0.15 || rho * std::sqrt(n) < 4.5) return 0;
      if (length < 44 || length * (1 - rho) < (y.size() >= few_rows && stretches == 1 ? 6 : 12))
        continue;
      const Eigen::VectorX<T> u = clipped<T>((before.array() != 0).select(e - rho * before, 0), 3);
      if (y.size() < few_rows && !is_steady(u)) return 0;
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

/// For the choice of a bandwidth: merges copies, and takes out the correlation of the noise.
/// Returns the unit that y is then in.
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
