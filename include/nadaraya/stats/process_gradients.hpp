// The gradients of a Gaussian process's log marginal likelihood.
#pragma once

#include "nadaraya/stats/detail/process/piece_gradients.hpp"
#include "nadaraya/stats/gaussian_process.hpp"

namespace nadaraya {

/// Of log p(y), which training raises.
template <std::floating_point T>
struct ProcessGradients {
  Matrix<T> x;               ///< rows x columns, to pass on to a network that made x
  Eigen::VectorX<T> y;       ///< that of the prior mean is minus their sum
  Eigen::VectorX<T> kernel;  ///< as `Gradients::kernel`
  T signal_variance = 0;     ///< of the option with this name
  T noise_variance = 0;      ///< of the option with this name
  /// An iterative process samples them. This is then the standard error of `x` over its size, both
  /// as roots of sums of squares.
  T relative_error = 0;
};

/// An executor may follow. It throws if the fit has not worked, or has merged copies of rows.
template <Kernel K, detail::ExecutorOption... E>
ProcessGradients<detail::DoubleFor<K>> backward(const GaussianProcess<K>& process,
                                                E&&... executor) {
  using T = detail::DoubleFor<K>;
  const detail::Posterior<T>& posterior = model_of(process).solved();
  detail::require(!model_of(process).has_merged_rows, "backward",
                  "the fit has merged copies of rows, so a row has no gradient of its own: remove "
                  "the copies, or make a GaussianProcess with the fit's kernel() and options()");
  const auto differentiate = [&](const detail::GradientPiece<T>& piece,
                                 const detail::AnyExecutor& own, Gradients<T>& to) {
    to = detail::weight_gradients(process.kernel(), detail::rows_in(posterior.x, piece.rows),
                                  detail::rows_in(posterior.x, piece.columns), piece.left,
                                  piece.right, own, posterior.tolerance);
  };
  return detail::PieceSums<T>(posterior, detail::executor_among(executor...), differentiate)
      .template finish<ProcessGradients<T>>();
}

}  // namespace nadaraya
