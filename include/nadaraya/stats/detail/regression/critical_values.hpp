// How many standard errors a band has to span.
#pragma once

#include <unsupported/Eigen/SpecialFunctions>

#include "nadaraya/detail/numerics/normal_source.hpp"
#include "nadaraya/detail/numerics/roots.hpp"
#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

/// The z at which a falling `probability(z)` of a miss reaches 1 - level.
template <class Probability>
double critical_value(double level, const Probability& probability) {
  const auto excess = [&](double z) { return std::log(probability(z) / (1 - level)); };
  return root_between(excess, 0, 16, 1e-15);
}

/// The chance of |Z| > z, for a standard normal Z.
inline double normal_miss(double z) { return std::erfc(z / std::numbers::sqrt2); }

/// The quantiles of Student's t that have the same tail as z. With n degrees of freedom, the chance
/// of |T| > t is the incomplete beta function I(n / (n + t^2); n / 2, 1 / 2).
///
/// Each query of a band has its own n, and a root for each would take longer than the band. So the
/// log of t is interpolated between 257 values of 1 / n, which is right to about 1e-5.
template <class T>
class StudentValues {
 public:
  explicit StudentValues(T z) : z_(z) {}

  /// For one degree of freedom or more.
  T operator()(T freedom) {
    if (is_nan(freedom) || z_ <= 0) return z_;
    const T place = steps / freedom;
    const int below = std::min(static_cast<int>(place), steps - 1);
    return std::exp(std::lerp(log_at(below), log_at(below + 1), place - below));
  }

 private:
  static constexpr int steps = 256;

  T log_at(int step) {
    if (step == 0) return std::log(z_);
    std::optional<T>& known = logs_[step];
    if (known) return *known;
    const T n = T{steps} / step;
    const T miss = normal_miss(z_);
    const auto excess = [&](T log_t) {
      const T own = Eigen::numext::betainc(n / 2, T{0.5}, n / (n + std::exp(2 * log_t)));
      return std::log(std::max<T>(own, 1e-300) / miss);
    };
    // It lies between the normal quantile and that of one degree of freedom, which is Cauchy's.
    const T cauchy = 1 / std::tan(std::numbers::pi / 2 * miss);
    return known.emplace(root_between(excess, std::log(z_), std::log(std::max(z_, cauchy)), 1e-10));
  }

  T z_;
  std::optional<T> logs_[steps + 1];
};

/// The angles between the vectors l of neighbouring queries, where a fit is sum_j l_j y_j. They are
/// measured on fits to seeded noise, which keep the angles on average.
template <class T>
Eigen::VectorX<T> neighbor_angles(const Smoother<T>& smoother, const Locations<T>& at,
                                  const Basis& basis, const AnyExecutor& executor) {
  const Locations<T> ordered = at.pick(at.width() > 1 ? at.spatial_order(smoother.bandwidth())
                                                      : order_by<T>({at.x.column(0)}, at.size()));
  Eigen::VectorX<T> squares = Eigen::VectorX<T>::Zero(at.size());
  Eigen::VectorX<T> products = squares;  // with the query before
  NormalSource<T> source(0);
  for (int batch = 0; batch < 4; ++batch) {
    const Matrix<T> noise = source.matrix(smoother.sample().size(), 8);
    const Matrix<T> fits = smoother.fit({ordered, basis, executor}, PaddedColumns<T>(noise)).means;
    for (Index i = 0; i < at.size(); ++i) {
      squares[i] += sum_over(8, [&](Index r) { return squared(fits(i, r)); });
      if (i > 0) products[i] += sum_over(8, [&](Index r) { return fits(i, r) * fits(i - 1, r); });
    }
  }
  return vector_of(at.size() - 1, [&](Index i) {
    const T cosine = std::abs(products[i + 1]) / std::sqrt(squares[i] * squares[i + 1]);
    return is_nan(cosine) ? 0 : std::acos(std::min<T>(cosine, 1));
  });
}

/// For all of some normal variables at once. Along a path through them, |Z| is either beyond z at
/// the start, or crosses it in a step, which over an angle a happens a / pi exp(-z^2 / 2) times on
/// average. This is Hotelling's tube formula, and for wide steps Bonferroni's bound.
template <class T>
double simultaneous_value(double level, const Eigen::VectorX<T>& angles) {
  return critical_value(level, [&](double z) {
    const double miss = normal_miss(z);
    const double rate = std::exp(-z * z / 2) / std::numbers::pi;
    return miss +
           sum_over(angles.size(), [&](Index i) { return std::min(angles[i] * rate, miss); });
  });
}

}  // namespace nadaraya::detail
