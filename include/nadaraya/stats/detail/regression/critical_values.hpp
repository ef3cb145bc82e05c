// How many standard errors a band has to span.
#pragma once

#include "nadaraya/detail/numerics/normal_source.hpp"
#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

/// The z at which a falling `probability(z)` of a miss reaches 1 - level.
template <class Probability>
double critical_value(double level, const Probability& probability) {
  double z = 0;
  for (double step = 8; step > 1e-15; step /= 2) z += probability(z + step) > 1 - level ? step : 0;
  return z;
}

/// Of |Z| > z, for a standard normal Z.
inline double normal_miss(double z) { return std::erfc(z / std::numbers::sqrt2); }

/// The quantile of Student's t with the same tail as z, in closed form. It is exact for 1 and 2
/// degrees of freedom, and from 4 on within about 1% at the usual levels.
inline double student_value(double z, double freedom) {
  if (freedom < 3) {
    const double miss = normal_miss(z);
    return freedom < 2 ? 1 / std::tan(std::numbers::pi / 2 * miss)
                       : (1 - miss) * std::sqrt(2 / (miss * (2 - miss)));
  }
  return std::sqrt(freedom * std::expm1(z * z * (freedom - 1.5) / ((freedom - 1) * (freedom - 1))));
}

/// The angles between the vectors l of neighbouring queries, where a fit is sum_j l_j y_j. They are
/// measured on fits to seeded noise, which keep the angles on average.
template <class K, class T = DoubleFor<K>>
Eigen::VectorX<T> neighbor_angles(const Smoother<K>& smoother, const Locations<T>& at,
                                  const Basis& basis, const AnyExecutor& executor) {
  std::vector<Index> path(static_cast<std::size_t>(at.size()));
  if (at.width() > 1) {
    path = at.spatial_order(bandwidth_of(smoother.kernel()));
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
