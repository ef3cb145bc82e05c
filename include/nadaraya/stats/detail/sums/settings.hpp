// `Tolerance` and `NearestNeighbors`, as a `Smoother` keeps them. Their code is reached through
// pointers that are set here, so that only an estimator that names the option compiles it.
#pragma once

#include "nadaraya/stats/detail/sums/fast_moments.hpp"
#include "nadaraya/stats/detail/sums/pass.hpp"

namespace nadaraya::detail {

template <class T>
struct SmootherSettings {
  struct Fast {
    double tolerance;
    bool (FastMoments<T>::*suits)(const Locations<T>&);
    bool (FastMoments<T>::*moments)(const Variables<T>&, bool, TakeMoments<T>);
    bool (FastMoments<T>::*log_totals)(const Variables<T>&, T*);
    bool (FastMoments<T>::*first_moments)(const Variables<T>&, T, T*);
    bool (FastMoments<T>::*variances)(const Variables<T>&, const Matrix<T>&, Matrix<T>&);
  };

  std::optional<Fast> fast;
  Index neighbors = 0;
  std::shared_ptr<const Neighborhoods<T>> (*find_neighbors)(const Sample<T>&, const Bandwidth&,
                                                            Index) = nullptr;

  template <class... Options>
  explicit SmootherSettings(const Options&... options) {
    for_each_option([&](const auto& option) { this->set(option); }, options...);
  }

  /// Multiplies the tolerance, for sums that cancel. Below 1e-10 they would go pair by pair.
  void tighten(double factor) {
    if (fast)
      fast->tolerance = std::min(fast->tolerance, std::max(fast->tolerance * factor, 1e-10));
  }

 private:
  template <class Option>
  void set([[maybe_unused]] const Option& option) {
    if constexpr (std::same_as<Option, NearestNeighbors>) {
      neighbors = option.count;
      find_neighbors = NearestRows<T>::make;
    } else if constexpr (std::same_as<Option, Tolerance>) {
      using F = FastMoments<T>;
      fast = {option.relative_error(), &F::suits,         &F::moments,
              &F::log_totals,          &F::first_moments, &F::variances};
    }
  }
};

}  // namespace nadaraya::detail
