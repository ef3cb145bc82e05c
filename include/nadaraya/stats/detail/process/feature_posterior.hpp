// The posterior of a kernel of r features, K = F F^T, as Bayesian regression on those. With the
// noise N and A = I + F^T N^-1 F, their weights have the mean A^-1 F^T N^-1 y and the covariance
// A^-1. That takes rows x r^2 steps, and is exact.
#pragma once

#include "nadaraya/stats/detail/process/posterior.hpp"
#include "nadaraya/stats/detail/process/row_blocks.hpp"

namespace nadaraya::detail {

template <class T>
class FeaturePosterior final : public Posterior<T> {
  using Base = Posterior<T>;
  using Base::noise, Base::prior, Base::x, Base::y;

 public:
  /// All noise variances are positive.
  template <class... Given>
  explicit FeaturePosterior(const AnyExecutor& executor, Given&&... given)
      : Base(std::forward<Given>(given)...) {
    const RowBlocks blocks{x.rows(), executor};
    const Index rank = prior.rank(x);
    // The last row is y^T N^-1 F.
    const Matrix<T> sums = blocks.sum<T>(rank + 1, rank, [&](Index block, Matrix<T>& sum) {
      const Span own = blocks[block];
      const Matrix<T> f = prior.features(rows_in(x, own));
      const auto weighted = matrix_of(own.size(), rank + 1, [&](Index i, Index c) {
        return (c < rank ? f(i, c) : y[own.begin + i]) / noise[own.begin + i];
      });
      add_rows<T>(sum, 0, 1, product<T>(transposed(weighted), f));
    });
    auto core = InverseRoot<T>::of(rows_in(sums, {0, rank}), Eigen::VectorX<T>::Ones(rank));
    if (!core) {
      this->status = SolveStatus::not_positive_definite;
      return;
    }
    core_ = std::move(*core);
    weights_ = core_.solve(Operand<T>(sums, {rank, rank + 1}).transposed());
    const Matrix<T> fitted = FeaturePosterior::mean(x, executor);
    this->coefficients =
        vector_of(y.size(), [&](Index i) { return (y[i] - fitted(i, 0)) / noise[i]; });
  }

  [[nodiscard]] Matrix<T> mean(const Matrix<T>& at, const AnyExecutor& executor) const override {
    return features_times(at, weights_, executor);
  }

  [[nodiscard]] Eigen::VectorX<T> variances(const Matrix<T>& at,
                                            const AnyExecutor& executor) const override {
    Eigen::VectorX<T> out(at.rows());
    const RowBlocks blocks{at.rows(), executor};
    blocks.for_each([&](Index block) {
      const Matrix<T> roots =
          features_times(rows_in(at, blocks[block]), transposed(core_.root), {});
      for (Index i = 0; i < roots.rows(); ++i) out[blocks[block].begin + i] = squared_row(roots, i);
    });
    return out;
  }

  [[nodiscard]] Matrix<T> covariance(const Matrix<T>& at,
                                     const AnyExecutor& executor) const override {
    const Matrix<T> roots = features_times(at, transposed(core_.root), executor);
    return product<T>(roots, transposed(roots));
  }

  [[nodiscard]] LikelihoodEstimate likelihood(const AnyExecutor& /*executor*/) const override {
    const T distance =
        sum_over(y.size(), [&](Index i) { return noise[i] * squared(this->coefficients[i]); }) +
        sum_over(weights_.rows(), [&](Index c) { return squared(weights_(c, 0)); });
    const T of_noise = sum_over(y.size(), [&](Index i) { return std::log(noise[i]); });
    return {log_normal_density(distance, of_noise + core_.log_determinant, y.size())};
  }

  [[nodiscard]] Index pieces() const override { return RowBlocks{x.rows(), {}}.count() + 1; }

  /// C^-1 = N^-1 - N^-1 F A^-1 F^T N^-1
  void for_each_piece(const AnyExecutor& executor, TakePiece<T> take) const override {
    const RowBlocks blocks{x.rows(), executor};
    blocks.for_each([&](Index block) {
      const Span own = blocks[block];
      take(block,
           {own, own,
            matrix_of(own.size(), own.size(),
                      [&](Index i, Index j) { return i == j ? 0.5 / noise[own.begin + i] : 0; })},
           {});
    });
    const Matrix<T> roots = features_times(x, transposed(core_.root), executor);
    const auto right = matrix_of(x.rows(), roots.cols() + 1, [&](Index i, Index c) {
      return c < roots.cols() ? roots(i, c) / noise[i] : this->coefficients[i];
    });
    Matrix<T> left = right;
    left *= -0.5;
    take(blocks.count(), {{0, x.rows()}, {0, x.rows()}, left, &right}, executor);
  }

 private:
  [[nodiscard]] Matrix<T> features_times(const Matrix<T>& at, const Operand<T>& factor,
                                         const AnyExecutor& executor) const {
    Matrix<T> out = Matrix<T>::Zero(at.rows(), factor.columns);
    const RowBlocks blocks{at.rows(), executor};
    blocks.for_each([&](Index block) {
      add_rows<T>(out, blocks[block].begin, 1,
                  product<T>(prior.features(rows_in(at, blocks[block])), factor));
    });
    return out;
  }

  InverseRoot<T> core_;
  Matrix<T> weights_;
};

}  // namespace nadaraya::detail
