// Solves (K + noise I) a = y for a kernel matrix K that is never stored.
#pragma once

#include <Eigen/Cholesky>

#include "nadaraya/core/solve_status.hpp"
#include "nadaraya/detail/numerics/pivoted_cholesky.hpp"

namespace nadaraya::detail {

/// The inverse of L L^T + shift I, where L is the start of a pivoted Cholesky factor of K.
template <class T>
class LowRankInverse {
 public:
  template <class Column>
  LowRankInverse(const Eigen::VectorX<T>& diagonal, const Column& column_of, double noise,
                 Index most_rank) {
    PivotedCholesky<T> cholesky = pivoted_cholesky(diagonal, column_of, most_rank);
    factor_ = std::move(cholesky.factor);
    // What the factor leaves of the diagonal counts as noise.
    shift_ = std::max({noise + cholesky.rest.cwiseMax(0).mean(), 1e-8 * diagonal.maxCoeff(),
                       std::numeric_limits<double>::min()});
    Eigen::MatrixX<T> core = factor_.transpose() * factor_;
    for (Index k = 0; k < core.rows(); ++k) core(k, k) += shift_;
    core_.compute(core);
  }

  /// (r - L (L^T L + shift I)^-1 L^T r) / shift, by Woodbury's identity.
  Eigen::VectorX<T> operator()(const Eigen::VectorX<T>& r) const {
    Eigen::VectorX<T> along = factor_.transpose() * r;
    core_.solveInPlace(along);
    return (r - (factor_ * along).eval()) / shift_;
  }

 private:
  Eigen::MatrixX<T> factor_;
  Eigen::LLT<Eigen::MatrixX<T>> core_;
  double shift_;
};

template <class T>
struct Solution {
  Eigen::VectorX<T> coefficients;
  SolveStatus status = SolveStatus::solved;
  Index iterations = 0;
};

template <class Multiply, class T>
Solution<T> conjugate_gradients(const Multiply& multiply, const LowRankInverse<T>& precondition,
                                const Eigen::VectorX<T>& y, double tolerance,
                                Index max_iterations) {
  Solution<T> solution{Eigen::VectorX<T>::Zero(y.size())};
  Eigen::VectorX<T> residual = y;
  Eigen::VectorX<T> direction = Eigen::VectorX<T>::Zero(y.size());
  double previous = 1;
  while (!(residual.norm() <= tolerance * y.norm())) {
    if (solution.iterations == max_iterations)
      return {{}, SolveStatus::not_converged, max_iterations};
    ++solution.iterations;
    const Eigen::VectorX<T> guess = precondition(residual);
    const double alignment = residual.dot(guess);
    direction = guess + alignment / std::exchange(previous, alignment) * direction;
    const Eigen::VectorX<T> image = multiply(direction);
    const double curvature = direction.dot(image);
    if (!is_finite(curvature) || curvature <= 0)
      return {{}, SolveStatus::not_positive_definite, solution.iterations};
    solution.coefficients += alignment / curvature * direction;
    residual -= alignment / curvature * image;
    // The running residual drifts from the true one, which alone may end the search.
    if (residual.norm() <= tolerance * y.norm()) {
      residual = y - multiply(solution.coefficients);
      direction.setZero();
    }
  }
  return solution;
}

}  // namespace nadaraya::detail
