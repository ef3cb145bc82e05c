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

/// Of |Z| > z, for a standard normal Z.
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
  std::vector<Index> path(static_cast<std::size_t>(at.size()));
  if (at.width() > 1) {
    path = at.spatial_order(smoother.bandwidth());
  } else {
    std::iota(path.begin(), path.end(), 0);
    std::sort(path.begin(), path.end(),
              [x = at.x.column(0)](Index i, Index j) { return x[i] < x[j]; });
  }
  const Locations<T> ordered = at.pick(path);
  const Index steps = at.size() - 1;
  Eigen::ArrayX<T> squares = Eigen::ArrayX<T>::Zero(at.size());
  Eigen::ArrayX<T> products = Eigen::ArrayX<T>::Zero(steps);
  NormalSource<T> source(0);
  for (int batch = 0; batch < 4; ++batch) {
    const PaddedColumns<T> noise(source.matrix(smoother.sample().size(), 8));
    const Matrix<T> fits = smoother.fit({ordered, basis, executor}, noise).means;
    squares += fits.rowwise().squaredNorm().array();
    products += fits.topRows(steps).cwiseProduct(fits.bottomRows(steps)).rowwise().sum().array();
  }
  return (products.abs() / (squares.head(steps) * squares.tail(steps)).sqrt())
      .unaryExpr([](T cosine) { return is_nan(cosine) ? 0 : std::acos(std::min<T>(cosine, 1)); });
}

/// For all of some normal variables at once. Along a path through them, |Z| is either beyond z at
/// the start, or crosses it in a step, which over an angle a happens a / pi exp(-z^2 / 2) times on
/// average. This is Hotelling's tube formula, and for wide steps Bonferroni's bound.
template <class T>
double simultaneous_value(double level, const Eigen::VectorX<T>& angles) {
  return critical_value(level, [&](double z) {
    const double miss = normal_miss(z);
    return miss + (angles * (std::exp(-z * z / 2) / std::numbers::pi)).cwiseMin(miss).sum();
  });
}

}  // namespace nadaraya::detail
