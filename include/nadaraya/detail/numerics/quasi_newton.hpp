// Minimises a smooth function by BFGS, with a line search that only steps back.
#pragma once

#include <optional>

#include "nadaraya/detail/numerics/loops.hpp"

namespace nadaraya::detail {

/// Shortens the step until it lowers the value enough, and then updates that. Returns false if the
/// step came to promise no more than the tolerance first.
template <class Problem, class T>
bool step_down(Problem& problem, const Eigen::VectorX<T>& at, const Eigen::VectorX<T>& gradient,
               T tolerance, Eigen::VectorX<T>& step, T& value) {
  for (int tries = 0; tries < 20; ++tries) {
    const T slope = gradient.dot(step);
    const T next = problem.value(at + step).value_or(value - slope);
    if (next < value && next <= value + 1e-4 * slope) {
      value = next;
      return true;
    }
    if (-slope <= tolerance) break;
    // To the least of the parabola through what is known.
    step *= std::clamp<T>(-slope / (2 * (next - value - slope)), 0.1, 0.5);
  }
  return false;
}

/// `problem.value(at)` is empty where the function does not exist, and `problem.gradient()` is for
/// the last point that had a value. The coordinates are logs or the like, so that a step of 2 is a
/// long one. It updates the value, and returns whether the value came to change by less than the
/// tolerance.
template <class Problem, class T>
bool minimize(Problem& problem, Eigen::VectorX<T>& at, T& value, T tolerance, Index most_steps) {
  const Index n = at.size();
  Eigen::VectorX<T> gradient = problem.gradient();
  Matrix<T> inverse;  // of the curvature; empty until a step has measured it
  const auto times_inverse = [&](const Eigen::VectorX<T>& v) {
    return inverse.lazyProduct(v).eval();
  };
  Index quiet_steps = 0;
  for (Index round = 0; round < most_steps; ++round) {
    if (!is_finite(gradient.sum())) return false;
    if (gradient.cwiseAbs().maxCoeff() <= tolerance) return true;
    Eigen::VectorX<T> step = inverse.size() > 0 ? times_inverse(gradient) : gradient;
    step /= -(inverse.size() > 0 ? std::max<T>(1, step.cwiseAbs().maxCoeff() / 2) : step.norm());
    const T promised = -gradient.dot(step);

    const T before_step = value;
    if (!step_down(problem, at, gradient, tolerance, step, value)) {
      // Rounding hides what is left to gain, or the curvature has misled.
      if (inverse.size() == 0 || promised <= 100 * tolerance) return round > 0;
      inverse.resize(0, 0);
      continue;
    }
    at += step;
    quiet_steps = before_step - value <= tolerance ? quiet_steps + 1 : 0;
    if (quiet_steps == 3) return true;

    const Eigen::VectorX<T> before = std::exchange(gradient, problem.gradient());
    const Eigen::VectorX<T> change = gradient - before;
    const T curvature = step.dot(change);
    if (curvature <= 1e-10 * step.norm() * change.norm()) {
      inverse *= 2;
      continue;
    }
    if (inverse.size() == 0) inverse = Matrix<T>::Identity(n, n) * (step.squaredNorm() / curvature);
    const Eigen::VectorX<T> guess = times_inverse(change);
    const T factor = 1 + change.dot(guess) / curvature;
    inverse += matrix_of(n, n, [&](Index a, Index b) {
      return (factor * step[a] * step[b] - guess[a] * step[b] - step[a] * guess[b]) / curvature;
    });
  }
  return false;
}

}  // namespace nadaraya::detail
