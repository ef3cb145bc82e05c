// Minus the log marginal likelihood of a Gaussian process, and its gradient. With the covariance
// C = signal K + noise I and a = C^-1 y, a parameter t has the slope
//
//   sum_ij M_ij dC_ij / dt,   where M = (C^-1 - a a^T) / 2.
//
// For the kernel's parameters that is a backward pass, with M as the gradient of its weights.
#pragma once

#include "nadaraya/stats/detail/process/factored_posterior.hpp"
#include "nadaraya/stats/detail/process/kernel_parameters.hpp"

namespace nadaraya::detail {

/// A point is the logs of the signal and the noise variance, and then the coordinates of the
/// kernel's parameters.
template <class T>
class MarginalLikelihood {
 public:
  using Vector = Eigen::VectorX<T>;

  MarginalLikelihood(FittedKernel<T> kernel, const ProcessSample<T>& sample,
                     const FitHelpers& helpers)
      : kernel_(std::move(kernel)),
        sample_(sample),
        helpers_(helpers),
        least_noise_(1e-10 * squared(deviation_over(sample.y.size(), sample.y))) {}
  virtual ~MarginalLikelihood() = default;

  [[nodiscard]] static Vector point(T signal, T noise, const std::vector<KernelParameter>& kernel) {
    Vector at(2 + std::ssize(kernel));
    at[0] = std::log(signal);
    at[1] = std::log(noise);
    for (Index i = 2; const KernelParameter& own : kernel) at[i++] = own.coordinate();
    return at;
  }

  [[nodiscard]] Prior<T> prior_at(const Vector& at) const {
    return {kernel_.at(at.data() + 2), positive(at[0])};
  }
  /// The floor keeps C positive definite for a sample with no noise.
  [[nodiscard]] T noise_at(const Vector& at) const { return least_noise_ + positive(at[1]); }

  [[nodiscard]] const ProcessSample<T>& sample() const { return sample_; }
  [[nodiscard]] Index evaluations() const { return evaluations_; }

  /// y^T C^-1 y over the number of rows, at the last point. C times this fits y best.
  [[nodiscard]] T best_scale() const { return distance_ / static_cast<T>(sample_.y.size()); }

  /// Nothing, unless C is positive definite.
  std::optional<T> value(const Vector& at) {
    const std::optional<T> found = evaluate(at);
    if (found) helpers_.report("likelihood", evaluations_, -*found);
    ++evaluations_;
    return found;
  }

  /// At the last point that had a value.
  [[nodiscard]] virtual Vector gradient() const = 0;

  /// An approximation fits itself to a point here. With `corrects`, its slope is right there too.
  virtual void settle_at(const Vector& /*at*/, bool /*corrects*/) {}
  [[nodiscard]] virtual bool is_exact() const { return true; }

 protected:
  virtual std::optional<T> evaluate(const Vector& at) = 0;

  static T positive(T log_value) { return std::exp(std::clamp<T>(log_value, -700, 700)); }

  [[nodiscard]] Vector noises_at(const Vector& at) const {
    return sample_.known_noise.array() + noise_at(at);
  }

  /// Adds the slopes of sum_ij M_ij signal w(a_i, b_j) in the kernel's coordinates, for the M of
  /// `weight_gradients`. What the backward pass does not cover takes central differences.
  void add_slopes(const Vector& at, const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& left,
                  const Matrix<T>* right, T* slopes, const std::optional<Tolerance>& tolerance = {},
                  const AnyExecutor& executor = {}) const {
    for (Index i = 2; const auto& term : kernel_.terms) {
      if (term->parameters.empty()) continue;
      const Vector exact = term->gradient_at(at.data() + i, a, b, left, right, tolerance, executor);
      for (const KernelParameter& parameter : term->parameters) {
        const auto moved = [&](T step) {
          Vector other = at;
          other[i] += step;
          const Prior<T> prior = prior_at(other);
          return right != nullptr ? prior.times(a, b, *right, tolerance, executor)
                                  : prior.between(a, b, executor);
        };
        slopes[i] +=
            parameter.slot && exact.size() > 0
                ? positive(at[0]) * exact[parameter.slot.value_or(0)] * parameter.slope_at(at[i])
                : left.cwiseProduct(moved(1e-4) - moved(-1e-4)).sum() / 2e-4;
        ++i;
      }
    }
  }

  /// The gradient from the pieces of M, which `for_each(take)` hands out.
  [[nodiscard]] Vector gradient_from(const Vector& at, const Matrix<T>& x, const Vector& noise,
                                     T distance, Index pieces,
                                     const std::optional<Tolerance>& tolerance,
                                     Callback<TakePiece<T>> for_each) const {
    // The first two columns hold the sums of the diagonal.
    Matrix<T> parts = Matrix<T>::Zero(pieces, at.size());
    for_each([&](Index number, const GradientPiece<T>& piece, const AnyExecutor& executor) {
      const DiagonalSums sums = piece.sums_of_diagonal(noise);
      parts(number, 0) = sums.times_noise;
      parts(number, 1) = sums.plain;
      add_slopes(at, rows_in(x, piece.rows), rows_in(x, piece.columns), piece.left, piece.right,
                 &parts(number, 0), tolerance, executor);
    });
    Vector slopes = vector_of(
        at.size(), [&](Index c) { return sum_over(pieces, [&](Index i) { return parts(i, c); }); });
    slopes[0] = DiagonalSums{slopes[1], slopes[0]}.of_log_signal(x.rows(), distance);
    slopes[1] *= positive(at[1]);
    return slopes;
  }

  FittedKernel<T> kernel_;
  const ProcessSample<T>& sample_;
  const FitHelpers& helpers_;
  Vector at_;       // the last point that had a value
  T distance_ = 0;  // y . a there

 private:
  T least_noise_;
  Index evaluations_ = 0;
};

/// By a Cholesky factor.
template <class T>
class ExactLikelihood final : public MarginalLikelihood<T> {
  using Base = MarginalLikelihood<T>;
  using Base::at_, Base::helpers_, Base::sample_;
  using typename Base::Vector;

 public:
  using Base::Base;

  [[nodiscard]] Vector gradient() const override {
    return this->gradient_from(at_, sample_.x, this->noises_at(at_), this->distance_,
                               factor_.tiles(), {}, [&](TakePiece<T> take) {
                                 for_each_panel_of_gradient(factor_, solution_, helpers_.executor,
                                                            take);
                               });
  }

 private:
  std::optional<T> evaluate(const Vector& at) override {
    const Prior<T> prior = this->prior_at(at);
    const auto columns_of = [&](Span own) {
      return prior.between(rows_in(sample_.x, {0, own.end}), rows_in(sample_.x, own));
    };
    TiledCholesky<T> factor(columns_of, this->noises_at(at), helpers_.executor);
    if (!factor.is_positive_definite()) return {};
    at_ = at;
    factor_ = std::move(factor);
    solution_ = factor_.solve(sample_.y);
    this->distance_ = sample_.y.dot(solution_);
    return -log_normal_density(this->distance_, factor_.log_determinant(), solution_.size());
  }

  TiledCholesky<T> factor_;
  Vector solution_;
};

}  // namespace nadaraya::detail
