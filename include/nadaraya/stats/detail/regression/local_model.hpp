// A local regression as it is kept: its sums, its basis, and how much it trusts each row.
#pragma once

#include "nadaraya/stats/detail/regression/outliers.hpp"
#include "nadaraya/stats/detail/regression/residuals.hpp"
#include "nadaraya/stats/detail/sample/copies.hpp"

namespace nadaraya::detail {

template <class T>
class LocalModel {
 public:
  LocalModel(Smoother<T> smoother, Degree degree)
      : smoother_(std::move(smoother)), basis_(regression_basis(smoother_, degree)) {}

  /// The weights and the degree are null if the caller gave none.
  LocalModel(const char* call, SharedKernel<T> kernel, PaddedColumns<T> x, PaddedColumns<T> y,
             const SampleWeights* weights, const Degree* degree,
             const SmootherSettings<T>& settings)
      : LocalModel({call, std::move(kernel), {call, std::move(x), std::move(y), weights}, settings},
                   degree != nullptr ? *degree : Degree()) {}

  [[nodiscard]] const Smoother<T>& smoother() const { return smoother_; }
  [[nodiscard]] const Sample<T>& sample() const { return smoother_.sample(); }
  [[nodiscard]] const Basis& basis() const { return basis_; }

  /// In the sample's order.
  [[nodiscard]] Eigen::VectorX<T> robustness() const {
    if (robustness_.size() > 0) return robustness_;
    return Eigen::VectorX<T>::Ones(sample().size());
  }

  /// The same degree and robustness on another smoother, whose rows are among these.
  [[nodiscard]] LocalModel on(Smoother<T> smoother) const {
    LocalModel other(std::move(smoother), Degree{basis_.degree()});
    if (robustness_.size() == 0) return other;
    const auto moved = [&](const Eigen::VectorX<T>& own) -> Eigen::VectorX<T> {
      const Eigen::VectorX<T> by_origin = sample().at.template restored<T>(own);
      return Eigen::VectorX<T>::NullaryExpr(
          other.sample().size(), [&](Index i) { return by_origin[other.sample().at.origin(i)]; });
    };
    other.fill_ = fill_;
    other.robustness_ = moved(robustness_);
    other.are_gross_ = moved(are_gross_);
    other.apply_robustness();
    return other;
  }

  /// For what needs independent rows. Nothing, if the sample has no copies.
  [[nodiscard]] std::optional<LocalModel> without_copies() const {
    std::optional<Sample<T>> merged = detail::without_copies(sample());
    if (!merged) return {};
    return on(smoother_.on(std::move(*merged)));
  }

  [[nodiscard]] LocalFits<T> fit(const Locations<T>& at, const Basis& basis,
                                 const AnyExecutor& executor) const {
    LocalFits<T> fits = smoother_.fit({at, basis, executor}, sample().y);
    if (fill_ != nullptr) fill_(sample(), are_gross_, at, fits);
    return fits;
  }

  void make_robust(Robust robust, const AnyExecutor& executor) {
    require(robust.iterations >= 0, smoother_.call(),
            "the iterations of Robust must not be negative, but are ", robust.iterations);
    require(sample().y.cols() == 1, smoother_.call(), "Robust needs one response, but y has ",
            sample().y.cols(), " columns");
    if (robust.iterations == 0) return;
    are_gross_ = gross_outliers(smoother_, basis_, executor);
    if (smoother_.neighbors() > 0 && sample().width() == 1 && basis_.degree() == 1)
      fill_ = fill_from_nearest<T>;
    robustness_ = 1 - are_gross_.array();
    apply_robustness();
    const Eigen::VectorX<T> weights = sample().weights();
    const T spread = bulk_spread<T>(sample().y.all(), weights.cwiseProduct(robustness_));
    for (Index i = 0; i < robust.iterations; ++i) {
      const Eigen::VectorX<T> sizes = residual_sizes<T>(
          sample().y.all() - fit(sample().at, basis_, executor).means, are_gross_);
      if (!reweigh(sizes, weights, spread, robustness_)) break;
      apply_robustness();
    }
    // After one pass, such a stretch may be the neighbours of an outlier.
    if (robust.iterations == 1 || fill_ != nullptr) return;
    restore_stretches(smoother_, are_gross_, executor, robustness_);
    apply_robustness();
  }

 private:
  /// Without the rule of `lowess`, a query among nothing but rejected rows falls back on them.
  void apply_robustness() {
    const Eigen::VectorX<T> least = (fill_ != nullptr ? 0 : 1e-45) * (1 - are_gross_.array());
    smoother_.weigh_rows(sample().weights().cwiseProduct(robustness_.cwiseMax(least)));
  }

  Smoother<T> smoother_;
  Basis basis_;
  Eigen::VectorX<T> robustness_;  // empty unless it is robust
  Eigen::VectorX<T> are_gross_;   // 1 or 0; see outliers.hpp
  void (*fill_)(const Sample<T>&, const Eigen::VectorX<T>&, const Locations<T>&,
                LocalFits<T>&) = nullptr;
};

}  // namespace nadaraya::detail
