// Minus the log marginal likelihood of a Gaussian process, and its gradient. With the covariance
// C = signal K + noise I and a = C^-1 y, a parameter t has the slope
//
//   sum_ij M_ij dC_ij / dt,   where M = (C^-1 - a a^T) / 2.
//
// For the kernel's parameters that is a backward pass, with M as the gradient of its weights.
#pragma once

#include "nadaraya/detail/numerics/tiled_cholesky.hpp"
#include "nadaraya/stats/detail/process/kernel_parameters.hpp"

namespace nadaraya::detail {

/// A point is the logs of the signal and the noise variance, and then the coordinates of the
/// kernel's parameters.
template <class T>
class MarginalLikelihood {
 public:
  /// y has the prior mean taken off.
  MarginalLikelihood(FittedTerms<T> terms, const Matrix<T>& x, const Eigen::VectorX<T>& y,
                     const Eigen::VectorX<T>& known_noise, const AnyExecutor& executor)
      : terms_(std::move(terms)),
        x_(x),
        y_(y),
        known_noise_(known_noise),
        executor_(executor),
        least_noise_(1e-10 * squared(deviation_over(y.size(), y))) {}

  [[nodiscard]] static Eigen::VectorX<T> point(T signal, T noise,
                                               const std::vector<KernelParameter>& kernel) {
    Eigen::VectorX<T> at(2 + std::ssize(kernel));
    at[0] = std::log(signal);
    at[1] = std::log(noise);
    for (Index i = 2; const KernelParameter& own : kernel) at[i++] = own.coordinate();
    return at;
  }

  [[nodiscard]] static T signal_at(const Eigen::VectorX<T>& at) { return positive(at[0]); }
  /// The floor keeps C positive definite for a sample with no noise.
  [[nodiscard]] T noise_at(const Eigen::VectorX<T>& at) const {
    return least_noise_ + positive(at[1]);
  }

  /// signal K, between two spans of the rows.
  [[nodiscard]] Matrix<T> covariance_at(const Eigen::VectorX<T>& at, Span a, Span b) const {
    Matrix<T> block = Matrix<T>::Zero(a.size(), b.size());
    for (const T* own = at.data() + 2; const auto& term : terms_) {
      block += signal_at(at) * term->weights_at(own, rows(a), rows(b));
      own += term->parameters.size();
    }
    return block;
  }

  [[nodiscard]] Index evaluations() const { return evaluations_; }

  /// y^T C^-1 y over the number of rows, at the last point. C times this fits y best.
  [[nodiscard]] T best_scale() const { return y_.dot(solution_) / static_cast<T>(y_.size()); }

  /// Nothing, unless C is positive definite.
  std::optional<T> value(const Eigen::VectorX<T>& at) {
    ++evaluations_;
    const auto columns_of = [&](Span own) { return covariance_at(at, {0, own.end}, own); };
    TiledCholesky<T> factor(columns_of, known_noise_.array() + noise_at(at), executor_);
    if (!factor.is_positive_definite()) return {};
    at_ = at;
    factor_ = std::move(factor);
    solution_ = factor_.solve(y_);
    return -factor_.log_density(y_, solution_);
  }

  /// At the last point that had a value. M is symmetric, so its lower half counts twice.
  [[nodiscard]] Eigen::VectorX<T> gradient() const {
    Matrix<T> parts = Matrix<T>::Zero(factor_.tiles(), at_.size());
    Eigen::VectorX<T> diagonal(y_.size());
    factor_.invert(executor_, [&](Index panel, const Matrix<T>& inverse) {
      const Span own = factor_.columns(panel);
      const auto m = matrix_of(y_.size() - own.begin, own.size(), [&](Index i, Index j) {
        return (inverse(i, j) - solution_[own.begin + i] * solution_[own.begin + j]) *
               (i < own.size() ? 0.5 : 1);
      });
      for (Index i = 0; i < own.size(); ++i) diagonal[own.begin + i] = m(i, i);
      for (Index first = 2; const auto& term : terms_) {
        write_slopes(*term, first, m, own, parts.data() + panel * parts.cols());
        first += std::ssize(term->parameters);
      }
    });
    Eigen::VectorX<T> slopes = vector_of(at_.size(), [&](Index c) {
      return signal_at(at_) * sum_over(parts.rows(), [&](Index panel) { return parts(panel, c); });
    });
    // The sum of M times all of C is (n - y . a) / 2, and the signal has what the noise leaves.
    slopes[0] = (static_cast<T>(y_.size()) - y_.dot(solution_)) / 2 -
                noise_at(at_) * diagonal.sum() - diagonal.dot(known_noise_);
    slopes[1] = positive(at_[1]) * diagonal.sum();
    return slopes;
  }

 private:
  static T positive(T log_value) { return std::exp(std::clamp<T>(log_value, -700, 700)); }

  [[nodiscard]] Heads<const T> rows(Span some) const {
    return const_view_of(x_.middleRows(some.begin, some.size()));
  }

  /// For a term whose coordinates start at `first`. What the backward pass does not cover takes
  /// central differences.
  void write_slopes(const FittedTerm<T>& term, Index first, const Matrix<T>& m, Span own,
                    T* slopes) const {
    const Span below{own.begin, y_.size()};
    const Eigen::VectorX<T> exact = term.gradient_at(at_.data() + first, m, rows(below), rows(own));
    for (Index i = first; const KernelParameter& parameter : term.parameters) {
      const auto moved = [&](T step) {
        Eigen::VectorX<T> other = at_;
        other[i] += step;
        return term.weights_at(other.data() + first, rows(below), rows(own));
      };
      slopes[i] = parameter.slot && exact.size() > 0
                      ? exact[parameter.slot.value_or(0)] * parameter.slope_at(at_[i])
                      : m.cwiseProduct(moved(1e-4) - moved(-1e-4)).sum() / 2e-4;
      ++i;
    }
  }

  FittedTerms<T> terms_;
  const Matrix<T>& x_;
  const Eigen::VectorX<T>& y_;
  const Eigen::VectorX<T>& known_noise_;
  const AnyExecutor& executor_;
  T least_noise_;
  Index evaluations_ = 0;
  Eigen::VectorX<T> at_;
  TiledCholesky<T> factor_;
  Eigen::VectorX<T> solution_;
};

}  // namespace nadaraya::detail
