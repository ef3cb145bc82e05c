// A local regression as it is kept: its sums, its basis, and how much it trusts each row.
#pragma once

#include "nadaraya/stats/detail/regression/robust.hpp"
#include "nadaraya/stats/detail/sample/copies.hpp"

namespace nadaraya::detail {

/// Throws unless there is a response, and users may ask for the degree.
template <class T>
Basis regression_basis(const Smoother<T>& smoother, Degree degree) {
  require(0 <= degree.value && degree.value <= 2, smoother.call(),
          "the degree must be 0, 1 or 2, but is ", degree.value);
  require(smoother.sample().y.cols() > 0, smoother.call(), "y needs a column");
  return smoother.basis(degree.value);
}

/// How far each row lies from a fit that has not seen it. A row with none of the others in reach is
/// predicted by their mean.
template <class T>
struct Residuals {
  const Sample<T>& sample;
  LocalFits<T> fits;
  Matrix<T> values;  // rows x responses, in the sample's order

  /// Each row leaves out itself, and `block` rows before and after it.
  Residuals(const Smoother<T>& smoother, const Basis& basis, const AnyExecutor& executor,
            Index block = 0)
      : sample(smoother.sample()),
        fits(smoother.fit({sample.at, basis, executor, block}, sample.y)),
        values(matrix_of(sample.size(), sample.y.cols(),
                         [&](Index i, Index r) { return sample.y(i, r) - fits.means(i, r); })) {
    require(sample.size() > 1, smoother.call(), "leaving one out needs two rows with weight");
    const auto missing =
        rows_where(sample.size(), [&](Index i) { return !is_finite_row(values, i); });
    if (missing.empty()) return;
    const auto totals = sums_of_others(sample.at, block, [&](Index i) { return sample.weight(i); });
    for (Index r = 0; r < values.cols(); ++r) {
      const auto sums = sums_of_others(sample.at, block,
                                       [&](Index i) { return sample.weight(i) * sample.y(i, r); });
      for (const Index i : missing) values(i, r) = sample.y(i, r) - sums[i] / totals[i];
    }
  }

  /// Weighted, and over all responses.
  [[nodiscard]] double mean_square() const {
    const auto of_response = [&](Index r) {
      return sample.mean([&](Index i) { return squared(values(i, r)); });
    };
    return sum_over(values.cols(), of_response) / static_cast<T>(values.cols());
  }
};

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

  /// Those of these rows that the fit has not rejected, with their weights times the robustness.
  /// They must be among the sample's.
  [[nodiscard]] Sample<T> trusted(Sample<T> rows) const {
    if (robustness_.size() == 0) return rows;
    const Eigen::VectorX<T> trust = values_at(rows.at, robustness_);
    rows.given_weights = vector_of(rows.size(), [&](Index i) { return rows.weight(i) * trust[i]; });
    return rows.pick(rows_where(rows.size(), [&](Index i) { return trust[i] > 0; }));
  }

  /// The same degree and robustness on another smoother, whose rows are among these.
  [[nodiscard]] LocalModel on(Smoother<T> smoother) const {
    LocalModel other(std::move(smoother), Degree{basis_.degree()});
    if (robustness_.size() == 0) return other;
    other.fill_ = fill_;
    other.robustness_ = values_at(other.sample().at, robustness_);
    other.are_gross_ = values_at(other.sample().at, are_gross_);
    other.apply_robustness();
    return other;
  }

  /// The leave-one-out error, in which the copies of a row are left out with it.
  [[nodiscard]] double leave_one_out_error(const AnyExecutor& executor) const {
    std::optional<Sample<T>> merged = without_copies(sample().sorted());
    if (!merged) return Residuals<T>(smoother_, basis_, executor).mean_square();
    const LocalModel model = on(smoother_.on(std::move(*merged)));
    return Residuals<T>(model.smoother_, model.basis_, executor).mean_square();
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
    robustness_ = vector_of(sample().size(), [&](Index i) { return 1 - are_gross_[i]; });
    apply_robustness();
    const T spread = bulk_spread(sample().y.column(0), weights_without(sample(), are_gross_));
    for (Index i = 0; i < robust.iterations; ++i) {
      const auto sizes =
          residual_sizes(sample(), fit(sample().at, basis_, executor).means, are_gross_);
      if (!reweigh(sample(), sizes, spread, robustness_)) break;
      apply_robustness();
    }
    // After a single pass, a rejected stretch may just be the neighbours of an outlier.
    if (robust.iterations == 1 || fill_ != nullptr) return;
    restore_stretches(smoother_, are_gross_, executor, robustness_);
    apply_robustness();
  }

 private:
  /// From a value for each row of the sample, those for some of its rows in another order.
  [[nodiscard]] Eigen::VectorX<T> values_at(const Locations<T>& rows,
                                            const Eigen::VectorX<T>& values) const {
    const Eigen::VectorX<T> by_origin = sample().at.template restored<T>(values);
    return vector_of(rows.size(), [&](Index i) { return by_origin[rows.origin(i)]; });
  }

  /// Unless `fill_` handles it, a query with only rejected rows in reach falls back on them. So
  /// they keep a tiny weight, apart from the gross outliers.
  void apply_robustness() {
    const T least = fill_ != nullptr ? 0 : 1e-45;
    smoother_.weigh_rows(vector_of(sample().size(), [&](Index i) {
      return sample().weight(i) * std::max(robustness_[i], least * (1 - are_gross_[i]));
    }));
  }

  Smoother<T> smoother_;
  Basis basis_;
  Eigen::VectorX<T> robustness_;  // empty unless it is robust
  Eigen::VectorX<T> are_gross_;   // 1 or 0; see robust.hpp
  void (*fill_)(const Sample<T>&, const Eigen::VectorX<T>&, const Locations<T>&,
                LocalFits<T>&) = nullptr;
};

}  // namespace nadaraya::detail
