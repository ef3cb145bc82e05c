// Preconditioned conjugate gradients for C X = B, where C is never stored. The columns run side by
// side, and so share each product with C.
#pragma once

#include <vector>

#include "nadaraya/core/solve_status.hpp"
#include "nadaraya/detail/numerics/loops.hpp"

namespace nadaraya::detail {

/// One column b of a solve with the preconditioner P.
struct ColumnSolve {
  double first_alignment = 0;  // b . P^-1 b
  double alignment = 0;        // the same of the residual
  double squared_residual = 0;
  double explained = 0;  // b . x
  bool is_done = false;
  std::vector<std::pair<double, double>> steps =
      {};  // each length, and the share of the last direction

  /// Lanczos's estimate of u . log(A) u, for A = P^-1/2 C P^-1/2 and u = P^-1/2 b. The steps make a
  /// tridiagonal T, and log T is the integral over t > 0 of 1 / (1 + t) - (T + t)^-1.
  [[nodiscard]] double log_form() const {
    constexpr double spacing = 0.5;  // of log t, at which the trapezoid rule is exact to 1e-16
    double sum = 0;
    for (int node = -100; node <= 100 && !steps.empty(); ++node) {
      const double t = std::exp(spacing * node);
      // The first element of (T + t)^-1 is a continued fraction. With T = L D L^T, D_k = 1 /
      // length_k and L_k^2 = share_k, it takes this form, in which nothing cancels.
      double below = t + 1 / steps.back().first;
      for (std::size_t k = steps.size() - 1; k > 0; --k) {
        const double pivot = 1 / steps[k - 1].first;
        below = t + pivot * below / (below + steps[k].second * pivot);
      }
      sum += t * (1 / (1 + t) - 1 / below);
    }
    return first_alignment * spacing * sum;
  }
};

template <class T>
struct Solves {
  Matrix<T> solutions;
  Matrix<T> residuals;
  std::vector<ColumnSolve> columns;
  SolveStatus status = SolveStatus::solved;
  Index iterations = 0;
};

/// a_c . b_c for each column c.
template <class T>
Eigen::VectorX<T> column_dots(const Matrix<T>& a, const Matrix<T>& b) {
  Eigen::VectorX<T> dots = Eigen::VectorX<T>::Zero(a.cols());
  for (Index i = 0; i < a.rows(); ++i) {
    for (Index c = 0; c < a.cols(); ++c) dots[c] += a(i, c) * b(i, c);
  }
  return dots;
}

/// `system` has `times(X)` and `precondition(X)`. `is_done(column, solve)` ends a column.
template <class System, class T, class IsDone>
Solves<T> conjugate_gradients(const System& system, const Matrix<T>& b, Index max_iterations,
                              const IsDone& is_done) {
  Solves<T> all{Matrix<T>::Zero(b.rows(), b.cols()), b,
                std::vector<ColumnSolve>(static_cast<std::size_t>(b.cols()))};
  Matrix<T> directions = all.solutions;
  Eigen::VectorX<T> shares(b.cols());
  for (;; ++all.iterations) {
    const Matrix<T> guesses = system.precondition(all.residuals);
    const Eigen::VectorX<T> alignments = column_dots(all.residuals, guesses);
    const Eigen::VectorX<T> squares = column_dots(all.residuals, all.residuals);
    bool are_done = true;
    for (Index c = 0; ColumnSolve & own : all.columns) {
      if (all.iterations == 0) own.first_alignment = alignments[c];
      shares[c] = all.iterations == 0 || own.is_done ? 0 : alignments[c] / own.alignment;
      own.alignment = alignments[c];
      own.squared_residual = squares[c];
      own.is_done = own.is_done || squares[c] == 0 || is_done(c, own);
      are_done = are_done && own.is_done;
      ++c;
    }
    if (are_done) return all;
    if (all.iterations == max_iterations)
      return {{}, {}, {}, SolveStatus::not_converged, max_iterations};
    directions = matrix_of(b.rows(), b.cols(), [&](Index i, Index c) {
      return guesses(i, c) + shares[c] * directions(i, c);
    });
    const Matrix<T> images = system.times(directions);
    Eigen::VectorX<T> lengths = column_dots(directions, images);
    for (Index c = 0; ColumnSolve & own : all.columns) {
      const T curvature = std::exchange(lengths[c], 0);
      if (!own.is_done) {
        if (!is_finite(curvature) || curvature <= 0)
          return {{}, {}, {}, SolveStatus::not_positive_definite, all.iterations + 1};
        lengths[c] = own.alignment / curvature;
        own.explained += lengths[c] * own.alignment;
        own.steps.emplace_back(lengths[c], shares[c]);
      }
      ++c;
    }
    for (Index i = 0; i < b.rows(); ++i) {
      for (Index c = 0; c < b.cols(); ++c) {
        all.solutions(i, c) += lengths[c] * directions(i, c);
        all.residuals(i, c) -= lengths[c] * images(i, c);
      }
    }
  }
}

}  // namespace nadaraya::detail
