// How far each row lies from a fit that has not seen it.
#pragma once

#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

/// Throws unless there is a response, and users may ask for the degree.
template <class T>
Basis regression_basis(const Smoother<T>& smoother, Degree degree) {
  require(0 <= degree.value && degree.value <= 2, smoother.call(),
          "the degree must be 0, 1 or 2, but is ", degree.value);
  require(smoother.sample().y.cols() > 0, smoother.call(), "y needs a column");
  return smoother.basis(degree.value);
}

/// A row with none of the others in reach is predicted by their mean.
template <class T>
struct Residuals {
  const Sample<T>& sample;
  LocalFits<T> fits;
  Matrix<T> values;  // rows x responses, in the sample's order

  /// Each row leaves out itself, and `block` rows before and after it.
  Residuals(const Smoother<T>& smoother, const Basis& basis, const AnyExecutor& executor,
            Index block = 0)
      : sample(smoother.sample()),
        fits(smoother.fit({sample.at, basis, executor, block}, sample.y)),
        values(sample.y.all() - fits.means) {
    require(sample.size() > 1, smoother.call(), "leaving one out needs two rows with weight");
    if (!is_finite(values.sum())) replace_missing(block);
  }

  /// Weighted, and over all responses.
  [[nodiscard]] double mean_square() const {
    const Eigen::VectorX<T> weights = sample.weights();
    return weights.dot(values.cwiseAbs2().rowwise().mean()) / weights.sum();
  }

 private:
  void replace_missing(Index block) {
    const Eigen::VectorX<T> weights = sample.weights();
    Matrix<T> terms(sample.size(), 1 + values.cols());
    terms << weights, weights.asDiagonal() * sample.y.all();
    const Matrix<T> others = sums_of_others(sample.at, terms, block);
    for (Index i = 0; i < sample.size(); ++i) {
      if (!is_finite_row(values, i))
        values.row(i) = sample.y.all().row(i) - others.row(i).tail(values.cols()) / others(i, 0);
    }
  }
};

}  // namespace nadaraya::detail
