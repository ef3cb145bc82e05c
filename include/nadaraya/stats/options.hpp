// The options of the estimators.
#pragma once

#include <optional>

#include "nadaraya/core/list.hpp"

namespace nadaraya {

/// How much each row of a sample counts. They must be finite and not negative, and not all zero.
/// A row of weight 0 is left out, whatever it holds.
struct SampleWeights : NumberList<double> {
  using NumberList::NumberList;
};

/// 0 fits a constant, which is Nadaraya-Watson and the default. 1 fits a line, and 2 a quadratic.
struct Degree {
  int value = 0;  ///< 0, 1 or 2
};

/// Each query's bandwidth is the distance to its `count`-th nearest point, which it just includes.
/// The kernel's own bandwidth then only sets the units of the columns against each other.
struct NearestNeighbors {
  Index count = 0;  ///< how many
};

/// Cleveland's reweighting, so many times: fit, and then weigh each row by (1 - u^2)^2, where u is
/// its residual over six times the median one. A row with |u| > 1 no longer counts.
struct Robust {
  Index iterations = 3;  ///< the fits after the first
};

/// The kinds of `confidence_band`.
enum class Band {
  /// Around the fit, for the mean of the fit at each query. It leaves out the smoothing bias.
  pointwise,
  /// Around a fit of a higher degree, for the true curve at each query. Its kernel is narrower if
  /// the fit's own is too wide.
  bias_corrected,
  /// Around the same, for the true curve at all queries at once.
  simultaneous
};

/// Cross-validation leaves out each row together with `radius` rows before it and after it, in the
/// order in which they were given. Choose it to span the rows over which the noise is correlated.
/// It takes the place of the search's own allowance for such noise.
struct LeaveBlockOut {
  Index radius = 0;  ///< the rows on each side
};

/// The range of a density: one number for all columns, or one for each. A bound that is left out
/// or infinite is unlimited.
struct Bounds {
  NumberList<double> lower = {};  ///< unlimited if left out
  NumberList<double> upper = {};  ///< unlimited if left out
};

/// A symmetric, positive definite matrix H of columns x columns, for a density of correlated
/// columns. The kernel then gets the squared distance (q - x)^T H^-1 (q - x), so H is the
/// covariance of `Gaussian{}`. It is copied.
class BandwidthMatrix {
 public:
  /// Copies the matrix.
  template <detail::Dense M>
  explicit BandwidthMatrix(const M& matrix) : size_(matrix.rows()) {
    detail::require(matrix.cols() == size_, "BandwidthMatrix", "it must be square, but is ", size_,
                    " x ", matrix.cols());
    const Matrix<detail::DoubleFor<M>> copy = matrix.template cast<double>();
    numbers_.assign(copy.data(), copy.data() + copy.size());
  }

  /// Its rows, and its columns.
  [[nodiscard]] Index size() const { return size_; }
  /// One element.
  double operator()(Index row, Index column) const {
    return numbers_.begin()[row * size_ + column];
  }

 private:
  Index size_;
  std::vector<double> numbers_;
};

/// Solves in linear memory, with a product by the engine in each iteration.
struct ConjugateGradients {
  double tolerance = 1e-8;          ///< of the residual, relative to y minus the prior mean
  Index max_iterations = 1000;      ///< it gives up after so many
  Index preconditioner_rank = 256;  ///< it keeps up to this many numbers for each row, and 128 more
  std::uint64_t seed = 0;           ///< of the pivots, and of all that is estimated by sampling
};

/// A log marginal likelihood. Its error is 0 unless the process is iterative.
struct LikelihoodEstimate {
  double value = 0;           ///< log p(y)
  double standard_error = 0;  ///< of the sampling
};

/// The signal variance is positive, the noise variance is not negative, and all are finite.
struct GaussianProcessOptions {
  double signal_variance = 1;  ///< multiplies the kernel
  double noise_variance = 0;   ///< of each observation
  double prior_mean = 0;       ///< the mean far from all observations
  /// In place of a Cholesky factor of rows x rows.
  std::optional<ConjugateGradients> iterative = {};
};

/// A known variance of the noise for each row of a Gaussian process, which adds to its
/// `noise_variance`. They must be finite and not negative.
struct NoiseVariances : NumberList<double> {
  using NumberList::NumberList;
};

}  // namespace nadaraya
