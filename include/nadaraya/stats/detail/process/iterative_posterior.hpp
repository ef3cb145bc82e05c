// The posterior by conjugate gradients, with a `Sketch` P as their preconditioner.
#pragma once

#include "nadaraya/stats/detail/process/sampled_variances.hpp"

namespace nadaraya::detail {

template <class T>
class IterativePosterior final : public Posterior<T> {
  using Base = Posterior<T>;

 public:
  using Base::noise, Base::prior, Base::tolerance, Base::x, Base::y;

  Index probes = 15;  // in each half of a gradient, which with a fills two lines

  template <class... Given>
  IterativePosterior(const char* call, const ConjugateGradients& limits, const FitHelpers& helpers,
                     Given&&... given)
      : Base(std::forward<Given>(given)...), call_(call), limits_(limits) {
    const std::vector<Index>& order = this->origins =
        order_for_blocks(x, prior.covariance->bandwidth);
    x = rows_at(x, order);
    y = Base::as_vector(rows_at(Base::as_column(y), order));
    noise = Base::as_vector(rows_at(Base::as_column(noise), order));
    this->is_sampled = true;
    const T enough = 1e-6 * noise.minCoeff();
    auto sketch = Sketch<T>::of(
        prior, x, noise, pivot_rows(prior, x, limits.preconditioner_rank, enough, limits.seed),
        helpers.executor);
    // If K is not quite positive, the blocks of C alone still are.
    if (!sketch) sketch = Sketch<T>::of(prior, x, noise, Matrix<T>(0, x.cols()), helpers.executor);
    if (!sketch) {
      this->status = SolveStatus::not_positive_definite;
      return;
    }
    sketch_ = std::move(*sketch);
    if (helpers.tolerance != nullptr) choose_tolerance(helpers);
    solve_for_mean(helpers);
    if (this->status == SolveStatus::solved || !tolerance ||
        tolerance->relative_error() <= finest_tolerance)
      return;
    tolerance.emplace(finest_tolerance);
    solve_for_mean(helpers);
  }

  [[nodiscard]] Eigen::VectorX<T> variances(const Matrix<T>& all,
                                            const AnyExecutor& executor) const override {
    const std::vector<Index> finite =
        rows_where(all.rows(), [&](Index i) { return is_finite_row(all, i); });
    const Matrix<T> at = rows_at(all, finite);
    const Eigen::VectorX<T> found = SampledVariances<T>(solver(executor), at).find();
    Eigen::VectorX<T> out = Eigen::VectorX<T>::Constant(all.rows(), not_a_number<T>());
    for (Index i = 0; const Index row : finite) out[row] = found[i++];
    return out;
  }

  [[nodiscard]] Matrix<T> covariance(const Matrix<T>& at,
                                     const AnyExecutor& executor) const override {
    const std::vector<Index> finite =
        rows_where(at.rows(), [&](Index i) { return is_finite_row(at, i); });
    const Matrix<T> found = covariance_of_finite(rows_at(at, finite), executor);
    Matrix<T> out = Matrix<T>::Constant(at.rows(), at.rows(), not_a_number<T>());
    for (Index i = 0; const Index row : finite) {
      for (const Index column : finite) out(row, column) = found.data()[i++];
    }
    return out;
  }

  /// log det C = log det P + tr log(P^-1 C). Only the second is sampled, and it is small.
  [[nodiscard]] LikelihoodEstimate likelihood(const AnyExecutor& executor) const override {
    constexpr Index batch = 16, most_probes = 256;
    NormalSource<T> source(scrambled(limits_.seed + 1));
    std::vector<T> forms;
    const auto form = [&](Index i) { return forms.begin()[i]; };
    T error = 0;
    do {
      for (const ColumnSolve& own :
           solver(executor).solve_probes(sketch_.draw(x.rows(), batch, source, executor)).columns)
        forms.push_back(own.log_form());
      error =
          deviation_over(std::ssize(forms), form) / std::sqrt(static_cast<T>(forms.size() - 1)) / 2;
    } while (error > 6e-4 * static_cast<T>(x.rows()) && std::ssize(forms) < most_probes);
    const T log_determinant =
        sketch_.log_determinant + sum_over(std::ssize(forms), form) / static_cast<T>(forms.size());
    return {log_normal_density(y.dot(this->coefficients) + correction_, log_determinant, x.rows()),
            error};
  }

  [[nodiscard]] Index pieces() const override { return 2; }

  /// For z with the covariance P, C^-1 is the mean of (C^-1 z) (P^-1 z)^T.
  void for_each_piece(const AnyExecutor& executor, TakePiece<T> take) const override {
    NormalSource<T> source(scrambled(limits_.seed + 2));
    const Matrix<T> z = sketch_.draw(x.rows(), 2 * probes, source, executor);
    const Matrix<T> solved = solver(executor).solve_probes(z).solutions;
    const Matrix<T> preconditioned = sketch_.solve(z, executor);
    for (Index half = 0; half < 2; ++half) {
      const auto side = [&](const Matrix<T>& sampled, T share, T of_a) {
        return matrix_of(x.rows(), probes + 1, [&](Index i, Index c) {
          return c < probes ? share * sampled(i, half * probes + c) : of_a * this->coefficients[i];
        });
      };
      const Matrix<T> right = side(preconditioned, 1, 1);
      take(half,
           {{0, x.rows()},
            {0, x.rows()},
            side(solved, T{0.25} / static_cast<T>(probes), -0.25),
            &right},
           executor);
    }
  }

 private:
  [[nodiscard]] Solver<T> solver(const AnyExecutor& executor) const {
    return {*this, sketch_, call_, limits_, executor};
  }

  /// With the solutions S and their residuals R, K_qq - (K_xq + R)^T S has an error of second
  /// order.
  [[nodiscard]] Matrix<T> covariance_of_finite(const Matrix<T>& at,
                                               const AnyExecutor& executor) const {
    Matrix<T> solutions(x.rows(), at.rows());
    Matrix<T> left(at.rows(), x.rows());
    solver(executor).for_each_batch(
        at, 1e-8, [&](Span own, const Matrix<T>& across, const Solves<T>& solves) {
          for (Index i = 0; i < x.rows(); ++i) {
            for (Index c = 0; c < own.size(); ++c) {
              solutions(i, own.begin + c) = solves.solutions(i, c);
              left(own.begin + c, i) = across(i, c) + solves.residuals(i, c);
            }
          }
        });
    const Matrix<T> before = prior.between(at, at, executor);
    const Matrix<T> explained = product<T>(left, solutions);
    return matrix_of(at.rows(), at.rows(), [&](Index i, Index j) {
      return before(i, j) - (explained(i, j) + explained(j, i)) / 2;
    });
  }

  /// The condition of the covariance magnifies the error of a product. It is at most the largest
  /// total of a row over the noise, and a product's error is usually a hundredth of its bound.
  void choose_tolerance(const FitHelpers& helpers) {
    const double wanted = helpers.tolerance->relative_error();
    const double total =
        prior.times(x, x, Matrix<T>::Ones(y.size(), 1), *helpers.tolerance, helpers.executor)
            .maxCoeff();
    const double needed = std::min(100 * wanted, 1e-3) * noise.minCoeff() / total;
    tolerance.emplace(std::min(wanted, needed > finest_tolerance ? needed : finest_tolerance));
  }

  /// The running residual drifts from the true one, which alone may end the search.
  void solve_for_mean(const FitHelpers& helpers) {
    const T size = y.norm();
    Matrix<T> a = Matrix<T>::Zero(y.size(), 1);
    Matrix<T> residual = Base::as_column(y);
    this->status = SolveStatus::solved;
    for (this->iterations = 0; !(Base::as_vector(residual).norm() <= limits_.tolerance * size);) {
      const Solves<T> found =
          solver(helpers.executor)
              .solve(residual, limits_.max_iterations - this->iterations,
                     [&](Index, const ColumnSolve& own) {
                       const T share = std::sqrt(own.squared_residual) / size;
                       helpers.report("solve", this->iterations + std::ssize(own.steps), share);
                       return !own.steps.empty() && share <= limits_.tolerance;
                     });
      this->iterations += found.iterations;
      this->status = found.status;
      if (found.status != SolveStatus::solved) return;
      add_rows<T>(a, 0, 1, found.solutions);
      residual = Base::as_column(y);
      add_rows<T>(residual, 0, -1, solver(helpers.executor).times(a));
      if (found.iterations == 0) break;  // the squares of a tiny y have underflowed
    }
    this->coefficients = Base::as_vector(a);
    correction_ = this->coefficients.dot(Base::as_vector(residual));
  }

  const char* call_;
  ConjugateGradients limits_;
  Sketch<T> sketch_;
  T correction_ = 0;  // with it, the error of y . a is of second order in the residual
};

}  // namespace nadaraya::detail
