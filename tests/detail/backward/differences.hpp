// Gradients against central differences.
#pragma once

#include "tests/support/testing.hpp"

namespace tests {

/// Compares a gradient with the slope of `loss` along a few random directions of `x`, which it
/// moves and puts back.
inline testing::AssertionResult is_gradient(const Matrix<double>& gradient, Matrix<double>& x,
                                            const std::function<double()>& loss) {
  if (gradient.size() != x.size())
    return testing::AssertionFailure()
           << "it has " << gradient.size() << " elements, not " << x.size();
  constexpr double step = 1e-7;
  const Matrix<double> start = x;
  Random random;
  for (int trial = 0; trial < 2; ++trial) {
    const Matrix<double> direction = random.matrix<double>(x.rows(), x.cols());
    const auto loss_at = [&](double t) { return x = start + t * direction, loss(); };
    const double slope = (loss_at(step) - loss_at(-step)) / (2 * step);
    x = start;
    const double claimed =
        gradient.reshaped<Eigen::RowMajor>().dot(direction.reshaped<Eigen::RowMajor>());
    if (!(std::abs(claimed - slope) <= 1e-5 * (1 + std::abs(slope))))
      return testing::AssertionFailure() << "its slope is " << claimed << ", not " << slope;
  }
  return testing::AssertionSuccess();
}

}  // namespace tests
