// Takes the gradient in a process's covariance back through its kernel, piece by piece.
#pragma once

#include "nadaraya/backward.hpp"
#include "nadaraya/stats/detail/process/posterior.hpp"

namespace nadaraya::detail {

/// The gradients of sum_ij M_ij w(a_i, b_j), where M is left right^T. Without `right` it is `left`.
template <class K, class T, class MaybeTolerance>
Gradients<T> weight_gradients(const K& kernel, const Matrix<T>& a, const Matrix<T>& b,
                              const Matrix<T>& left, const Matrix<T>* right,
                              const AnyExecutor& executor, const MaybeTolerance& tolerance) {
  const auto run = [&](const Matrix<T>& of_sums, const Matrix<T>& keys, const Matrix<T>& values) {
    return backward(of_sums, a, keys, values, kernel, Unnormalized{}, Wanted{.kernel = true},
                    tolerance, executor);
  };
  if (right != nullptr) return run(left, b, *right);
  // With an identity for the values, the gradient of the output is that of the weights. A small one
  // costs little.
  Gradients<T> all{Matrix<T>::Zero(a.rows(), a.cols()),
                   Matrix<T>::Zero(b.rows(), b.cols()),
                   {},
                   Eigen::VectorX<T>::Zero(parameter_count(kernel)),
                   {},
                   {}};
  for (Index first = 0; first < b.rows(); first += 32) {
    const Span own = intersect({first, first + 32}, {0, b.rows()});
    const Gradients<T> some =
        run(matrix_of(a.rows(), own.size(), [&](Index i, Index j) { return left(i, first + j); }),
            rows_in(b, own), Matrix<T>::Identity(own.size(), own.size()));
    add_rows<T>(all.queries, 0, 1, some.queries);
    add_rows<T>(all.keys, first, 1, some.keys);
    all.kernel += some.kernel;
  }
  return all;
}

/// Adds up what the pieces of a posterior give.
template <class T>
class PieceSums {
 public:
  using Differentiate = Callback<const GradientPiece<T>&, const AnyExecutor&, Gradients<T>&>;

  PieceSums(const Posterior<T>& posterior, const AnyExecutor& executor, Differentiate differentiate)
      : posterior_(posterior), pieces_(static_cast<std::size_t>(posterior.pieces())) {
    posterior.for_each_piece(
        executor, [&](Index number, const GradientPiece<T>& piece, const AnyExecutor& own) {
          Piece& to = pieces_.begin()[number] = {piece.rows, piece.columns};
          differentiate(piece, own, to.of);
          to.diagonal = piece.sums_of_diagonal(posterior.noise);
        });
  }

  /// `Result` is a `ProcessGradients`. The pieces are of minus the log likelihood, and of w.
  template <class Result>
  [[nodiscard]] Result finish() const {
    const Posterior<T>& p = posterior_;
    const T factor = -p.prior.signal;
    Matrix<T> of_x = Matrix<T>::Zero(p.x.rows(), p.x.cols());
    Matrix<T> gap = of_x;  // between the two halves of a sample
    Result all{of_x, p.y, Eigen::VectorX<T>::Zero(pieces_[0].of.kernel.size())};
    DiagonalSums diagonal;
    for (Index left = std::ssize(pieces_); const Piece& piece : pieces_) {
      const auto add_to = [&](Matrix<T>& sum, T share) {
        add_rows(sum, piece.rows.begin, share, piece.of.queries);
        add_rows(sum, piece.columns.begin, share, piece.of.keys);
      };
      add_to(of_x, factor);
      if (p.is_sampled && left <= 2) add_to(gap, left == 1 ? factor : -factor);
      all.kernel += factor * piece.of.kernel;
      diagonal += piece.diagonal;
      --left;
    }
    for (Index i = 0; i < p.x.rows(); ++i) {
      const Index row = p.origins.empty() ? i : p.origins.begin()[i];
      std::copy_n(of_x.data() + i * of_x.cols(), of_x.cols(), all.x.data() + row * of_x.cols());
      all.y[row] = -p.coefficients[i];
    }
    all.signal_variance =
        -diagonal.of_log_signal(p.y.size(), p.y.dot(p.coefficients)) / p.prior.signal;
    all.noise_variance = -diagonal.plain;
    const auto size = [](const Matrix<T>& m) {
      return norm_over(m.size(), [&](Index i) { return m.data()[i]; });
    };
    if (size(gap) > 0) all.relative_error = size(gap) / size(of_x);
    return all;
  }

 private:
  struct Piece {
    Span rows;
    Span columns;
    Gradients<T> of = {};
    DiagonalSums diagonal = {};
  };

  const Posterior<T>& posterior_;
  std::vector<Piece> pieces_;
};

}  // namespace nadaraya::detail
