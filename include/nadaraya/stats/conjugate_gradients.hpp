// Solves (K + noise I) a = y for a kernel matrix K that is never stored.
#pragma once

#include <Eigen/Cholesky>

#include "nadaraya/detail/pivoted_cholesky.hpp"

namespace nadaraya {

enum class SolveStatus { solved, not_positive_definite, not_converged };

namespace detail {

/// The inverse of L L^T + shift I, where L is the start of a pivoted Cholesky factor of K.
class LowRankInverse {
 public:
  template <class Column>
  LowRankInverse(const Eigen::VectorXd& diagonal, const Column& column_of, double noise,
                 Index most_rank) {
    PivotedCholesky cholesky = pivoted_cholesky(diagonal, column_of, most_rank);
    factor_ = std::move(cholesky.factor);
    const Index rank = factor_.cols();
    // What the factor leaves of the diagonal counts as noise.
    shift_ = std::max({noise + cholesky.rest.cwiseMax(0).mean(), 1e-8 * diagonal.maxCoeff(),
                       std::numeric_limits<double>::min()});
    core_.compute(factor_.transpose() * factor_ + shift_ * Eigen::MatrixXd::Identity(rank, rank));
  }

  Eigen::VectorXd operator()(const Eigen::VectorXd& r) const {
    return (r - factor_ * core_.solve(factor_.transpose() * r)) / shift_;
  }

 private:
  Eigen::MatrixXd factor_;
  Eigen::LLT<Eigen::MatrixXd> core_;
  double shift_;
};

struct Solution {
  Eigen::VectorXd coefficients;
  SolveStatus status = SolveStatus::solved;
  Index iterations = 0;
};

template <class Multiply>
Solution conjugate_gradients(const Multiply& multiply, const LowRankInverse& precondition,
                             const Eigen::VectorXd& y, double tolerance, Index most_iterations) {
  Solution solution{Eigen::VectorXd::Zero(y.size())};
  Eigen::VectorXd residual = y;
  Eigen::VectorXd direction = Eigen::VectorXd::Zero(y.size());
  double previous = 1;
  while (!(residual.norm() <= tolerance * y.norm())) {
    if (solution.iterations == most_iterations)
      return {{}, SolveStatus::not_converged, most_iterations};
    ++solution.iterations;
    const Eigen::VectorXd guess = precondition(residual);
    const double alignment = residual.dot(guess);
    direction = guess + alignment / std::exchange(previous, alignment) * direction;
    const Eigen::VectorXd image = multiply(direction);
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

}  // namespace detail
}  // namespace nadaraya
