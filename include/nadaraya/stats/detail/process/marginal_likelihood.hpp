// Minus the log marginal likelihood of a Gaussian process, and its gradient. With the covariance
// C = signal K + noise I and a = C^-1 y, a parameter t has the slope
//
//   sum_ij M_ij dC_ij / dt,   where M = (C^-1 - a a^T) / 2.
//
// For the kernel's parameters that is a backward pass, with M as the gradient of its weights.
#pragma once

#include "nadaraya/backward.hpp"
#include "nadaraya/detail/numerics/tiled_cholesky.hpp"
#include "nadaraya/stats/detail/process/kernel_parameters.hpp"

namespace nadaraya::detail {

/// A point is the logs of the signal and the noise variance, and then the coordinates of the
/// kernel's parameters. The terms of a sum are taken one by one, since a backward pass through the
/// whole would score each of them again at every level.
template <class K>
class MarginalLikelihood {
  using T = DoubleFor<K>;

 public:
  /// y has the prior mean taken off.
  MarginalLikelihood(K kernel, const Matrix<T>& x, const Eigen::VectorX<T>& y,
                     const Eigen::VectorX<T>& known_noise, const AnyExecutor& executor)
      : kernel_(std::move(kernel)),
        x_(x),
        y_(y),
        known_noise_(known_noise),
        executor_(executor),
        least_noise_(1e-10 * (y.array() - y.mean()).square().mean()) {}

  [[nodiscard]] Eigen::VectorX<T> point(T signal, T noise, const K& kernel) const {
    Eigen::VectorX<T> at(2 + std::ssize(parameters_of(kernel)));
    at[0] = std::log(signal);
    at[1] = std::log(noise);
    for (Index i = 2; const KernelParameter& own : parameters_of(kernel))
      at[i++] = own.coordinate();
    return at;
  }

  [[nodiscard]] static T signal_at(const Eigen::VectorX<T>& at) { return positive(at[0]); }
  /// The floor keeps C positive definite for a sample with no noise.
  [[nodiscard]] T noise_at(const Eigen::VectorX<T>& at) const {
    return least_noise_ + positive(at[1]);
  }
  [[nodiscard]] K kernel_at(const Eigen::VectorX<T>& at) const {
    K kernel = kernel_;
    Index i = 2;
    change_parameters(kernel, [&](const KernelParameter& own) { return own.value_at(at[i++]); });
    return kernel;
  }

  [[nodiscard]] Index evaluations() const { return evaluations_; }

  /// y^T C^-1 y over the number of rows, at the last point. C times this fits y best.
  [[nodiscard]] T best_scale() const { return y_.dot(solution_) / static_cast<T>(y_.size()); }

  /// Nothing, unless C is positive definite.
  std::optional<T> value(const Eigen::VectorX<T>& at) {
    ++evaluations_;
    const K kernel = kernel_at(at);
    const auto columns_of = [&](Span own) {
      Matrix<T> block = Matrix<T>::Zero(own.end, own.size());
      for_each_term(kernel, [&](const auto& term) {
        block += signal_at(at) * weights_between(term, {0, own.end}, own);
      });
      block.bottomRows(own.size()).diagonal().array() +=
          noise_at(at) + known_noise_.segment(own.begin, own.size()).array();
      return block;
    };
    TiledCholesky<T> factor(y_.size(), columns_of, executor_);
    if (!factor.is_positive_definite()) return {};
    at_ = at;
    factor_ = std::move(factor);
    solution_ = factor_.solve(y_);
    const T constant = static_cast<T>(y_.size()) * std::log(2 * std::numbers::pi);
    return (y_.dot(solution_) + factor_.log_determinant() + constant) / 2;
  }

  /// At the last point that had a value. M is symmetric, so its lower half counts twice.
  [[nodiscard]] Eigen::VectorX<T> gradient() const {
    Matrix<T> parts = Matrix<T>::Zero(factor_.tiles(), at_.size());
    Eigen::VectorX<T> diagonal(y_.size());
    factor_.invert(executor_, [&](Index panel, const auto& inverse) {
      const Span own = factor_.columns(panel);
      Matrix<T> m = inverse - solution_.tail(inverse.rows()) *
                                  solution_.segment(own.begin, own.size()).transpose();
      m.topRows(own.size()) /= 2;
      diagonal.segment(own.begin, own.size()) = m.diagonal();
      T* next = parts.data() + panel * parts.cols() + 2;
      for_each_term(kernel_at(at_),
                    [&](const auto& term) { next = write_slopes(term, m, own, next); });
    });
    Eigen::VectorX<T> slopes = signal_at(at_) * parts.colwise().sum();
    // The sum of M times all of C is (n - y . a) / 2, and the signal has what the noise leaves.
    slopes[0] = (static_cast<T>(y_.size()) - y_.dot(solution_)) / 2 -
                noise_at(at_) * diagonal.sum() - diagonal.dot(known_noise_);
    slopes[1] = positive(at_[1]) * diagonal.sum();
    return slopes;
  }

 private:
  static T positive(T log_value) { return std::exp(std::clamp<T>(log_value, -700, 700)); }

  [[nodiscard]] auto rows(Span some) const { return x_.middleRows(some.begin, some.size()); }
  template <class Term>
  [[nodiscard]] Matrix<T> weights_between(const Term& kernel, Span a, Span b) const {
    return weights(rows(a), rows(b), kernel, Unnormalized{});
  }

  /// With an identity for the values, the gradient of the output is that of the weights. What the
  /// backward pass does not cover takes central differences.
  template <class Term>
  T* write_slopes(const Term& term, const Matrix<T>& m, Span own, T* slopes) const {
    const Span below{own.begin, y_.size()};
    Eigen::VectorX<T> exact;
    if constexpr (is_differentiable<Term>) {
      const Matrix<T> identity = Matrix<T>::Identity(own.size(), own.size());
      exact = backward(m, rows(below), rows(own), identity, term, Unnormalized{},
                       Wanted{.kernel = true})
                  .kernel;
    }
    Index number = 0;
    const auto moved = [&](T step) {
      Term other = term;
      Index i = 0;
      change_parameters(other, [&](const KernelParameter& p) {
        return i++ == number ? p.value_at(p.coordinate() + step) : p.value;
      });
      return weights_between(other, below, own);
    };
    for (const KernelParameter& parameter : parameters_of(term)) {
      slopes[number] = parameter.slot && exact.size() > 0
                           ? exact[parameter.slot.value_or(0)] * parameter.slope()
                           : m.cwiseProduct(moved(1e-4) - moved(-1e-4)).sum() / 2e-4;
      ++number;
    }
    return slopes + number;
  }

  K kernel_;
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
