// Solves with the covariance C of an iterative process, for the length of one call.
#pragma once

#include "nadaraya/detail/numerics/conjugate_gradients.hpp"
#include "nadaraya/stats/detail/process/posterior.hpp"
#include "nadaraya/stats/detail/process/sketch.hpp"

namespace nadaraya::detail {

template <class T>
struct Solver {
  using IsDone = std::function<bool(Index, const ColumnSolve&)>;

  /// The columns that share a product.
  static constexpr Index batch = 64;

  const Posterior<T>& process;
  const Sketch<T>& sketch;
  const char* call;
  const ConjugateGradients& limits;
  const AnyExecutor& executor;

  /// K_qx v. Fast summation copies each column several times, and so takes few at once.
  [[nodiscard]] Matrix<T> across(const Matrix<T>& at, const Matrix<T>& v) const {
    const auto times = [&](const Matrix<T>& some) {
      return process.prior.times(at, process.x, some, process.tolerance, executor);
    };
    if (!process.tolerance || v.cols() <= 32) return times(v);
    Matrix<T> out(at.rows(), v.cols());
    for (Index first = 0; first < v.cols(); first += 32) {
      const Matrix<T> some = times(matrix_of(v.rows(), std::min<Index>(32, v.cols() - first),
                                             [&](Index i, Index c) { return v(i, first + c); }));
      for (Index i = 0; i < at.rows(); ++i) std::copy_n(&some(i, 0), some.cols(), &out(i, first));
    }
    return out;
  }

  /// C v
  [[nodiscard]] Matrix<T> times(const Matrix<T>& v) const {
    Matrix<T> image = across(process.x, v);
    for (Index i = 0; i < v.rows(); ++i) {
      for (Index c = 0; c < v.cols(); ++c) image(i, c) += process.noise[i] * v(i, c);
    }
    return image;
  }

  [[nodiscard]] Matrix<T> precondition(const Matrix<T>& b) const {
    return sketch.solve(b, executor);
  }

  [[nodiscard]] Solves<T> solve(const Matrix<T>& b, Index most_iterations,
                                const IsDone& is_done) const {
    return conjugate_gradients(*this, b, most_iterations, is_done);
  }

  [[nodiscard]] Solves<T> solve_or_throw(const Matrix<T>& b, const IsDone& is_done) const {
    Solves<T> found = solve(b, limits.max_iterations, is_done);
    require_solved(call, found.status, found.iterations);
    return found;
  }

  /// For random columns, whose sampling error is far larger than what this leaves.
  [[nodiscard]] Solves<T> solve_probes(const Matrix<T>& z) const {
    return solve_or_throw(z, [](Index, const ColumnSolve& own) {
      return own.alignment <= 1e-5 * own.first_alignment;
    });
  }

  /// Solves with K_xq, until what is left of each query's variance is known to about this share.
  void for_each_batch(const Matrix<T>& at, T share,
                      Callback<Span, const Matrix<T>&, const Solves<T>&> take) const {
    for (Index first = 0; first < at.rows(); first += batch) {
      const Span own = intersect({first, first + batch}, {0, at.rows()});
      const Matrix<T> some = rows_in(at, own);
      const Eigen::VectorX<T> before = process.prior.variances(some);
      const Matrix<T> columns = process.prior.between(process.x, some, executor);
      take(own, columns, solve_or_throw(columns, [&](Index c, const ColumnSolve& column) {
             return column.alignment <=
                    share * std::max(before[c] - column.explained, 1e-12 * before[c]);
           }));
    }
  }
};

}  // namespace nadaraya::detail
