// The posterior by a Cholesky factor of C = U^T U.
#pragma once

#include "nadaraya/stats/detail/process/posterior.hpp"

namespace nadaraya::detail {

/// M is symmetric, so a panel of its columns counts twice below the diagonal, and not above.
template <class T>
void for_each_panel_of_gradient(const TiledCholesky<T>& factor, const Eigen::VectorX<T>& a,
                                const AnyExecutor& executor, TakePiece<T> take) {
  factor.invert(executor, [&](Index panel, const Matrix<T>& inverse) {
    const Span own = factor.columns(panel);
    const auto m = matrix_of(a.size() - own.begin, own.size(), [&](Index i, Index j) {
      return (inverse(i, j) - a[own.begin + i] * a[own.begin + j]) * (i < own.size() ? 0.5 : 1);
    });
    take(panel, {{own.begin, a.size()}, own, m}, {});
  });
}

template <class T>
class FactoredPosterior final : public Posterior<T> {
  using Base = Posterior<T>;
  using Base::prior, Base::x, Base::y;

 public:
  template <class... Given>
  explicit FactoredPosterior(const char* call, const AnyExecutor& executor, Given&&... given)
      : Base(std::forward<Given>(given)...) {
    require_memory(call, factor_.bytes_for(y.size()), "the Cholesky factor",
                   "set the option iterative, which takes linear memory");
    std::atomic<bool> is_symmetric = true;
    const auto columns_of = [&](Span own) {
      const Matrix<T> above = rows_in(x, {0, own.end});
      const Matrix<T> block = rows_in(x, own);
      Matrix<T> part = prior.between(above, block);
      if (!part.isApprox(prior.between(block, above).transpose(), 1e-9)) is_symmetric = false;
      return part;
    };
    factor_ = {columns_of, this->noise, executor};
    if (factor_.is_positive_definite() && is_symmetric) {
      this->coefficients = factor_.solve(y);
    } else {
      this->status = SolveStatus::not_positive_definite;
    }
  }

  [[nodiscard]] Eigen::VectorX<T> variances(const Matrix<T>& at,
                                            const AnyExecutor& executor) const override {
    Eigen::VectorX<T> out = prior.variances(at);
    for_each_whitened(at, executor, [&](Span own, const Panel<T>& w) {
      for (Index c = 0; c < own.size(); ++c)
        out[own.begin + c] -= sum_over(x.rows(), [&](Index i) { return squared(w.numbers(i, c)); });
    });
    return out;
  }

  [[nodiscard]] Matrix<T> covariance(const Matrix<T>& at,
                                     const AnyExecutor& executor) const override {
    std::vector<std::pair<Span, Panel<T>>> panels(
        static_cast<std::size_t>(divide_up(at.rows(), panel_columns)));
    for_each_whitened(at, executor, [&](Span own, const Panel<T>& w) {
      panels.begin()[own.begin / panel_columns] = {own, w};
    });
    Matrix<T> out = prior.between(at, at, executor);
    factor_.for_each_panel({0, std::ssize(panels)}, executor, [&](Index i) {
      const auto& left = panels.begin()[i];
      for (const auto& right : panels) {
        const Panel<T> both(0, 1);
        add_panel_product(left.second, right.second, {0, factor_.tiles()}, both.tile(0));
        out.block(left.first.begin, right.first.begin, left.first.size(), right.first.size()) -=
            both.numbers.topLeftCorner(left.first.size(), right.first.size());
      }
    });
    return out;
  }

  [[nodiscard]] LikelihoodEstimate likelihood(const AnyExecutor& /*executor*/) const override {
    return {log_normal_density(y.dot(this->coefficients), factor_.log_determinant(), y.size())};
  }

  [[nodiscard]] Index pieces() const override { return factor_.tiles(); }
  void for_each_piece(const AnyExecutor& executor, TakePiece<T> take) const override {
    for_each_panel_of_gradient(factor_, this->coefficients, executor, take);
  }

 private:
  /// Calls `take(some queries, U^-T k_q for those)` from any thread.
  template <class Take>
  void for_each_whitened(const Matrix<T>& at, const AnyExecutor& executor, const Take& take) const {
    factor_.for_each_panel({0, divide_up(at.rows(), panel_columns)}, executor, [&](Index j) {
      const Span own = Tiling::piece({0, at.rows()}, panel_columns, j);
      take(own, factor_.whiten(prior.between(x, rows_in(at, own))));
    });
  }

  TiledCholesky<T> factor_;
};

}  // namespace nadaraya::detail
