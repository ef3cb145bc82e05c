// The marginal likelihood with a `Sketch` P in place of the covariance, in linear time and memory.
// Where P is not tight, conjugate gradients estimate the true gradient at one point, and a linear
// term makes up the difference. So a climb that ends where it began has found the true maximum.
#pragma once

#include "nadaraya/stats/detail/process/iterative_posterior.hpp"
#include "nadaraya/stats/detail/process/marginal_likelihood.hpp"

namespace nadaraya::detail {

template <class T>
class SketchedLikelihood final : public MarginalLikelihood<T> {
  using Base = MarginalLikelihood<T>;
  using Base::at_, Base::helpers_, Base::sample_;
  using typename Base::Vector;

 public:
  SketchedLikelihood(const char* call, const ConjugateGradients& limits, FittedKernel<T> kernel,
                     const ProcessSample<T>& sample, const FitHelpers& helpers)
      : Base(std::move(kernel), sample, helpers), call_(call), limits_(limits) {}

  [[nodiscard]] bool is_exact() const override { return false; }

  void settle_at(const Vector& at, bool corrects) override {
    const Prior<T> prior = this->prior_at(at);
    order_ = order_for_blocks(sample_.x, prior.covariance->bandwidth);
    x_ = rows_at(sample_.x, order_);
    y_ = rows_at(Posterior<T>::as_column(sample_.y), order_);
    pivots_ = pivot_rows(prior, x_, limits_.preconditioner_rank,
                         1e-5 * this->noises_at(at).minCoeff(), limits_.seed);
    anchor_.resize(0);
    if (!corrects || !evaluate(at) || sketch_.is_tight()) return;
    const Vector own = gradient();
    sketch_ = {};
    ConjugateGradients limits = limits_;
    limits.tolerance = std::max(limits.tolerance, 1e-3);
    IterativePosterior<T> whole(call_, limits, helpers_, prior, sample_.x, sample_.y,
                                this->noises_at(at));
    require_solved(call_, whole.status, whole.iterations);
    // These slopes are sums over all rows, so many rows average the noise of few probes.
    if (x_.rows() > 50000) whole.probes = 7;
    tilt_ = this->gradient_from(
                at, whole.x, whole.noise, whole.y.dot(whole.coefficients), whole.pieces(),
                whole.tolerance,
                [&](TakePiece<T> take) { whole.for_each_piece(helpers_.executor, take); }) -
            own;
    anchor_ = at;
  }

  /// P is Q = K_xz K_zz^-1 K_zx outside the blocks. With G = (M - its blocks) L and V = K_zz^-1/2,
  /// K_xz has the gradient 2 G V, and K_zz has -V^T L^T G V. Also P^-1 L = D^-1 L A^-1.
  [[nodiscard]] Vector gradient() const override {
    const RowBlocks rows{x_.rows(), helpers_.executor};
    const Index rank = sketch_.rank();
    const Matrix<T>& root = sketch_.of_pivots.root;
    const Matrix<T> inverse_core = product<T>(transposed(sketch_.core.root), sketch_.core.root);
    const Matrix<T> along = rows.sum<T>(1, rank, [&](Index b, Matrix<T>& sum) {
      add_rows<T>(sum, 0, 1,
                  product<T>(Operand<T>(solution_, rows[b]).transposed(), sketch_[b].factor));
    });
    Matrix<T> across = Matrix<T>::Zero(rows.count(), at_.size());
    Matrix<T> among;
    Vector slopes = this->gradient_from(
        at_, x_, noises(at_), this->distance_, rows.count(), {}, [&](TakePiece<T> take) {
          among = rows.sum<T>(rank, rank, [&](Index b, Matrix<T>& sum) {
            const auto& [factor, rest] = sketch_[b];
            const T* const a = solution_.data() + rows[b].begin;
            Matrix<T> inverse = product<T>(transposed(rest.root), rest.root);
            const Matrix<T> solved = product<T>(inverse, factor);
            const Matrix<T> fully = product<T>(solved, inverse_core);
            add_rows<T>(inverse, 0, -1, product<T>(fully, transposed(solved)));
            const auto m = matrix_of(inverse.rows(), inverse.rows(), [&](Index i, Index j) {
              return (inverse(i, j) - a[i] * a[j]) / 2;
            });
            take(b, {rows[b], rows[b], m}, {});
            if (at_.size() == 2) return;
            Matrix<T> twice_g = matrix_of(
                m.rows(), rank, [&](Index i, Index c) { return fully(i, c) - a[i] * along(0, c); });
            add_rows<T>(twice_g, 0, -2, product<T>(m, factor));
            this->add_slopes(at_, pivots_, rows_in(x_, rows[b]),
                             product<T>(transposed(root), transposed(twice_g)), nullptr,
                             &across(b, 0));
            add_rows<T>(sum, 0, -0.5, product<T>(transposed(factor), twice_g));
          });
        });
    this->add_slopes(at_, pivots_, pivots_, product<T>(transposed(root), product<T>(among, root)),
                     nullptr, slopes.data());
    for (Index c = 2; c < slopes.size(); ++c)
      slopes[c] += sum_over(rows.count(), [&](Index b) { return across(b, c); });
    for (Index c = 0; c < anchor_.size(); ++c)
      slopes[c] += tilt_[c] + 2 * stiffness(c) * (at_[c] - anchor_[c]);
    return slopes;
  }

 private:
  [[nodiscard]] Vector noises(const Vector& at) const {
    return Posterior<T>::as_vector(rows_at(Posterior<T>::as_column(this->noises_at(at)), order_));
  }

  /// The factor of a square around the anchor. Along a flat direction the tilt alone would lead on
  /// for ever, and with this it moves a coordinate by at most 1.
  [[nodiscard]] T stiffness(Index c) const { return 1 + std::abs(tilt_[c]) / 2; }

  std::optional<T> evaluate(const Vector& at) override {
    sketch_ = {};  // so that two are never held
    auto sketch = Sketch<T>::of(this->prior_at(at), x_, noises(at), pivots_, helpers_.executor);
    if (!sketch) return {};
    at_ = at;
    sketch_ = std::move(*sketch);
    solution_ = sketch_.solve(y_, helpers_.executor);
    this->distance_ = column_dots(y_, solution_)[0];
    return sum_over(anchor_.size(),
                    [&](Index c) {
                      const T way = at[c] - anchor_[c];
                      return (tilt_[c] + stiffness(c) * way) * way;
                    }) -
           log_normal_density(this->distance_, sketch_.log_determinant, y_.rows());
  }

  const char* call_;
  ConjugateGradients limits_;
  std::vector<Index> order_;
  Matrix<T> x_;  // in that order
  Matrix<T> y_;
  Matrix<T> pivots_;
  Sketch<T> sketch_;
  Matrix<T> solution_;
  Vector anchor_;  // where the tilt was found, if there is one
  Vector tilt_;
};

}  // namespace nadaraya::detail
