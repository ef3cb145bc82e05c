// The options of an estimator that is built once and asked often.
#pragma once

#include "nadaraya/stats/detail/sums/fast_moments.hpp"

namespace nadaraya::detail {

template <class K>
struct SmootherSettings {
  using T = DoubleFor<K>;

  /// Only an estimator that names a `Tolerance` compiles what these point to.
  struct Fast {
    double tolerance;
    std::optional<Profile<T>> (*profile)(const K&, Index);
    bool (FastMoments<T>::*moments)(const Variables<T>&, bool, TakeMoments<T>);
    bool (FastMoments<T>::*log_totals)(const Variables<T>&, T*);
    bool (FastMoments<T>::*first_moments)(const Variables<T>&, T, T*);
    bool (FastMoments<T>::*variances)(const Variables<T>&, const Matrix<T>&, Matrix<T>&);
    bool (*suits)(Profile<T>, const Locations<T>&);
  };

  Degree degree;
  std::optional<NearestNeighbors> neighbors;
  const SampleWeights* weights = nullptr;  // the caller's option
  std::optional<Fast> fast;

  template <class... Options>
  explicit SmootherSettings(const Options&... options) {
    for_each_option([&](const auto& option) { this->set(option); }, options...);
  }

  /// For sums whose terms cancel. It stops at 1e-10, since finer higher moments go pair by pair.
  void tighten(double factor) {
    if (fast)
      fast->tolerance = std::min(fast->tolerance, std::max(fast->tolerance * factor, 1e-10));
  }

 private:
  template <class Option>
  void set([[maybe_unused]] const Option& option) {
    if constexpr (std::same_as<Option, Degree>) degree = option;
    if constexpr (std::same_as<Option, NearestNeighbors>) neighbors = option;
    if constexpr (std::same_as<Option, SampleWeights>) weights = &option;
    if constexpr (std::same_as<Option, Tolerance>) {
      fast = {option.relative_error(),
              profile_of<K>,
              &FastMoments<T>::moments,
              &FastMoments<T>::log_totals,
              &FastMoments<T>::first_moments,
              &FastMoments<T>::variances,
              [](Profile<T> profile, const Locations<T>& at) {
                const Corners corners = corners_of(FastMoments<T>::columns_of(at));
                return profile.survey(corners, corners, 2);
              }};
    }
  }
};

}  // namespace nadaraya::detail
