// A kernel without its type, so that the estimators are compiled once for all kernels.
#pragma once

#include "nadaraya/detail/summation/profile.hpp"
#include "nadaraya/stats/detail/sums/coordinates.hpp"

namespace nadaraya::detail {

template <class T>
struct AnyKernel;

/// A kernel never changes, so the copies of an estimator share it.
template <class T>
using SharedKernel = std::shared_ptr<const AnyKernel<T>>;

template <class T>
struct AnyKernel : RadialKernel<T> {
  bool is_of_distance = false;
  bool has_light_tails = false;  // it declares a `reach_at`

  virtual ~AnyKernel() = default;

  /// Throws unless it suits an estimator on so many columns.
  virtual void check(const char* call, Index width) const = 0;
  /// Gives `body` the engine's call that weighs these keys for these queries.
  virtual void bind(const char* call, const Heads<const T>& queries, const ViewKeys<T, T>& keys,
                    Callback<Call<T>&, const ViewKeys<T, T>&> body) const = 0;
  /// The score at a squared distance, if it `is_of_distance`.
  [[nodiscard]] virtual T score(T r2) const = 0;

  /// Null if it has no member `bandwidth`.
  [[nodiscard]] virtual SharedKernel<T> with_bandwidth(const Bandwidth& other) const = 0;
  /// With the bandwidth of each part multiplied. Null if no part has one.
  [[nodiscard]] virtual SharedKernel<T> scaled(double factor) const = 0;

  /// See coordinates.hpp. Both are empty for a kernel that maps no rows.
  [[nodiscard]] virtual std::vector<double> periods(const PaddedColumns<T>& x) const = 0;
  [[nodiscard]] virtual Matrix<T> mapped_rows(const Matrix<T>& rows) const = 0;

  [[nodiscard]] T log_weight(T r2) const {
    const T own = score(r2);
    if (this->gives_logs) return own;
    return own == 0 ? minus_infinity<T>() : std::log(own);
  }
};

NADARAYA_LAZY
NADARAYA_ONCE void scale_bandwidth(Bandwidth& bandwidth, double factor) {
  std::vector<double> scaled(static_cast<std::size_t>(bandwidth.size()));
  for (Index c = 0; double& own : scaled) own = std::max(factor * bandwidth[c++], 1e-300);
  bandwidth = std::move(scaled);
}

/// Multiplies the bandwidth of each part. Returns whether any has one.
template <class K>
bool scale_bandwidths(K& kernel, double factor) {
  bool has_one = false;
  for_each_part(kernel, [&]<class Part>(Part& part) {
    if constexpr (HasBandwidth<Part>) {
      scale_bandwidth(part.bandwidth, factor);
      has_one = true;
    } else if constexpr (std::derived_from<Part, Periodic>) {
      part.bandwidth *= factor;
      has_one = true;
    } else if constexpr (requires { part.key_map, part.kernel; }) {
      has_one = scale_bandwidths(part.kernel, factor) || has_one;
    }
  });
  return has_one;
}

template <class K, class T = DoubleFor<K>>
class ErasedKernel final : public AnyKernel<T> {
 public:
  explicit ErasedKernel(K given) : kernel_(std::move(given)) {
    static_cast<RadialKernel<T>&>(*this) = radial_kernel(kernel_);
    this->is_of_distance = HasGeometry<K, SquaredDistance>;
    this->has_light_tails = requires(const K& k) { k.reach_at(0.0); };
  }

  /// It is owned through the base class, so that one `shared_ptr` is compiled for all kernels.
  NADARAYA_ONCE static SharedKernel<T> share(K given) {
    const AnyKernel<T>* const made = new ErasedKernel(std::move(given));
    return SharedKernel<T>(made);
  }

  void check(const char* call, Index width) const override {
    check_estimator_kernel(call, kernel_, width);
  }

  void bind(const char* call, const Heads<const T>& queries, const ViewKeys<T, T>& keys,
            Callback<Call<T>&, const ViewKeys<T, T>&> body) const override {
    with_call<Function::weights>(call, queries, keys, body, kernel_);
  }

  [[nodiscard]] T score([[maybe_unused]] T r2) const override {
    if constexpr (HasGeometry<K, SquaredDistance>) return static_cast<T>(profile<T>(kernel_, r2));
    return not_a_number<T>();
  }

  [[nodiscard]] SharedKernel<T> with_bandwidth(
      [[maybe_unused]] const Bandwidth& other) const override {
    if constexpr (HasBandwidth<K>) {
      K changed = kernel_;
      changed.bandwidth = other;
      return share(std::move(changed));
    }
    return nullptr;
  }

  [[nodiscard]] SharedKernel<T> scaled(double factor) const override {
    K changed = kernel_;
    return scale_bandwidths(changed, factor) ? share(std::move(changed)) : nullptr;
  }

  [[nodiscard]] std::vector<double> periods(
      [[maybe_unused]] const PaddedColumns<T>& x) const override {
    if constexpr (maps_inputs<K>) return periods_of(kernel_, x);
    return {};
  }

  [[nodiscard]] Matrix<T> mapped_rows([[maybe_unused]] const Matrix<T>& rows) const override {
    if constexpr (maps_inputs<K>) return detail::mapped_rows(kernel_, rows);
    return {};
  }

 private:
  K kernel_;
};

/// It keeps copies of the numbers that the kernel borrows.
template <class K>
SharedKernel<DoubleFor<K>> erased(K kernel) {
  return ErasedKernel<K>::share(detached(std::move(kernel)));
}

/// A template, so that only the files that call it compile a `Gaussian`.
template <class T>
SharedKernel<T> erased_gaussian(T bandwidth) {
  return ErasedKernel<Gaussian, T>::share({bandwidth});
}

}  // namespace nadaraya::detail
