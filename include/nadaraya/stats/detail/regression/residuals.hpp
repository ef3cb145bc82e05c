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
        values(matrix_of(sample.size(), sample.y.cols(),
                         [&](Index i, Index r) { return sample.y(i, r) - fits.means(i, r); })) {
    require(sample.size() > 1, smoother.call(), "leaving one out needs two rows with weight");
    const auto missing =
        rows_where(sample.size(), [&](Index i) { return !is_finite_row(values, i); });
    if (missing.empty()) return;
    const auto totals = sums_of_others(sample.at, block, [&](Index i) { return sample.weight(i); });
    for (Index r = 0; r < values.cols(); ++r) {
      const auto sums = sums_of_others(sample.at, block,
                                       [&](Index i) { return sample.weight(i) * sample.y(i, r); });
      for (const Index i : missing) values(i, r) = sample.y(i, r) - sums[i] / totals[i];
    }
  }

  /// Weighted, and over all responses.
  [[nodiscard]] double mean_square() const {
    const auto of_response = [&](Index r) {
      return sample.mean([&](Index i) { return squared(values(i, r)); });
    };
    return sum_over(values.cols(), of_response) / static_cast<T>(values.cols());
  }
};

}  // namespace nadaraya::detail
