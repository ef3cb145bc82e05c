// A Gaussian process that has seen its rows. With C = K + diag(noise) and a = C^-1 y, there is one
// class for each way to solve with C.
#pragma once

#include "nadaraya/core/solve_status.hpp"
#include "nadaraya/stats/detail/process/covariance.hpp"

namespace nadaraya::detail {

/// Over the diagonal of M = (C^-1 - a a^T) / 2, which is the gradient of minus the log likelihood
/// in C.
struct DiagonalSums {
  double plain = 0;  // the slope in the noise variance
  double times_noise = 0;

  void operator+=(const DiagonalSums& other) {
    plain += other.plain;
    times_noise += other.times_noise;
  }

  /// The sum of M times all of C is (rows - y . a) / 2, and the signal has what the noise leaves.
  [[nodiscard]] double of_log_signal(Index rows, double y_dot_a) const {
    return (static_cast<double>(rows) - y_dot_a) / 2 - times_noise;
  }
};

/// A part of M: left right^T, or `left` alone, on some rows and columns. Its transpose would do
/// too.
template <class T>
struct GradientPiece {
  Span rows;
  Span columns;
  const Matrix<T>& left;
  const Matrix<T>* right = nullptr;

  [[nodiscard]] DiagonalSums sums_of_diagonal(const Eigen::VectorX<T>& noise) const {
    DiagonalSums sums;
    for (Index i = columns.begin; i < columns.end; ++i) {
      const T own =
          right == nullptr
              ? left(i - rows.begin, i - columns.begin)
              : sum_over(left.cols(), [&](Index c) { return left(i, c) * (*right)(i, c); });
      sums += {own, own * noise[i]};
    }
    return sums;
  }
};

/// Gets the number of a piece, below `Posterior::pieces`, from any thread. It may use the executor.
template <class T>
using TakePiece = Callback<Index, const GradientPiece<T>&, const AnyExecutor&>;

inline double log_normal_density(double squared_distance, double log_determinant, Index rows) {
  return -(squared_distance + log_determinant +
           static_cast<double>(rows) * std::log(2 * std::numbers::pi)) /
         2;
}

template <class T>
struct Posterior {
  Prior<T> prior;
  Matrix<T> x;
  Eigen::VectorX<T> y;  // less the prior mean
  Eigen::VectorX<T> noise;
  std::vector<Index> origins;  // the caller's number of each row, or none if they are in order
  std::optional<Tolerance> tolerance;  // of the products
  Eigen::VectorX<T> coefficients;      // a
  SolveStatus status = SolveStatus::solved;
  Index iterations = 0;
  bool is_sampled = false;  // then its two pieces are independent halves of one estimate

  Posterior(Prior<T> before, Matrix<T> rows, Eigen::VectorX<T> observed,
            Eigen::VectorX<T> variances)
      : prior(std::move(before)),
        x(std::move(rows)),
        y(std::move(observed)),
        noise(std::move(variances)) {}
  virtual ~Posterior() = default;

  /// Less the prior mean.
  [[nodiscard]] virtual Matrix<T> mean(const Matrix<T>& at, const AnyExecutor& executor) const {
    return prior.times(at, x, as_column(coefficients), tolerance, executor);
  }
  [[nodiscard]] virtual Eigen::VectorX<T> variances(const Matrix<T>& at,
                                                    const AnyExecutor& executor) const = 0;
  [[nodiscard]] virtual Matrix<T> covariance(const Matrix<T>& at,
                                             const AnyExecutor& executor) const = 0;
  [[nodiscard]] virtual LikelihoodEstimate likelihood(const AnyExecutor& executor) const = 0;

  [[nodiscard]] virtual Index pieces() const = 0;
  virtual void for_each_piece(const AnyExecutor& executor, TakePiece<T> take) const = 0;

  static Matrix<T> as_column(const Eigen::VectorX<T>& numbers) {
    return Matrix<T>::Map(numbers.data(), numbers.size(), 1);
  }
  static Eigen::VectorX<T> as_vector(const Matrix<T>& column) {
    return Eigen::VectorX<T>::Map(column.data(), column.rows());
  }
};

inline void require_solved(const char* call, SolveStatus status, Index iterations) {
  require(
      status != SolveStatus::not_positive_definite, call,
      "the covariance is not positive definite: raise the noise variance, or use another kernel");
  require(status != SolveStatus::not_converged, call, "conjugate gradients did not converge in ",
          iterations,
          " iterations: raise the noise variance, or the max_iterations, preconditioner_rank or "
          "tolerance of ConjugateGradients");
}

}  // namespace nadaraya::detail
