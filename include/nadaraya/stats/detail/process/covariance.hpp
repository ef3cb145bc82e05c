// The kernel of a Gaussian process without its type, so that the process is compiled once for all.
#pragma once

#include "nadaraya/stats/detail/process/process_sample.hpp"
#include "nadaraya/tolerance.hpp"
#include "nadaraya/top_keys.hpp"

namespace nadaraya::detail {

template <class T>
struct Covariance {
  const void* kernel = nullptr;
  const Bandwidth* bandwidth = nullptr;

  virtual ~Covariance() = default;

  /// Throws unless it suits an estimator on so many columns.
  virtual void check(const char* call, Index width) const = 0;
  /// w(a_i, b_j)
  [[nodiscard]] virtual Matrix<T> between(const Matrix<T>& a, const Matrix<T>& b,
                                          const AnyExecutor& executor) const = 0;
  /// sum_j w(a_i, b_j) v_j
  [[nodiscard]] virtual Matrix<T> times(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& v,
                                        const std::optional<Tolerance>& tolerance,
                                        const AnyExecutor& executor) const = 0;
  /// For each row of a, the rows of b with the largest weights, and then -1.
  [[nodiscard]] virtual Matrix<Index> nearest(const Matrix<T>& a, const Matrix<T>& b, Index count,
                                              const AnyExecutor& executor) const = 0;
  /// phi(a), if w is phi . phi. Otherwise it has no columns.
  [[nodiscard]] virtual Matrix<T> features(const Matrix<T>& a) const = 0;
};

/// Only a process that `MayApproximate` compiles fast summation.
template <class K, bool MayApproximate, class T = DoubleFor<K>>
class ErasedCovariance final : public Covariance<T> {
 public:
  explicit ErasedCovariance(K given) : kernel_(detached(std::move(given))) {
    this->kernel = &kernel_;
    this->bandwidth = bandwidth_of(kernel_);
  }

  static std::shared_ptr<const Covariance<T>> share(K given) {
    const Covariance<T>* const made = new ErasedCovariance(std::move(given));
    return std::shared_ptr<const Covariance<T>>(made);
  }

  void check(const char* call, Index width) const override {
    check_estimator_kernel(call, kernel_, width);
  }

  [[nodiscard]] Matrix<T> between(const Matrix<T>& a, const Matrix<T>& b,
                                  const AnyExecutor& executor) const override {
    return weights(a, b, kernel_, Unnormalized{}, executor);
  }

  [[nodiscard]] Matrix<T> times(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& v,
                                const std::optional<Tolerance>& tolerance,
                                const AnyExecutor& executor) const override {
    return smooth(a, b, v, kernel_, Unnormalized{}, only_if<MayApproximate>(tolerance), executor);
  }

  [[nodiscard]] Matrix<Index> nearest(const Matrix<T>& a, const Matrix<T>& b, Index count,
                                      const AnyExecutor& executor) const override {
    return top_keys(a, b, kernel_, count, executor).indices;
  }

  [[nodiscard]] Matrix<T> features([[maybe_unused]] const Matrix<T>& a) const override {
    if constexpr (HasFeatureMap<K>) return kernel_.map_keys(a);
    return {};
  }

 private:
  K kernel_;
};

/// The covariance signal * w of a process, before any observation.
template <class T>
struct Prior {
  std::shared_ptr<const Covariance<T>> covariance;
  T signal;

  [[nodiscard]] Matrix<T> between(const Matrix<T>& a, const Matrix<T>& b,
                                  const AnyExecutor& executor = {}) const {
    Matrix<T> out = covariance->between(a, b, executor);
    out *= signal;
    return out;
  }

  [[nodiscard]] Matrix<T> times(const Matrix<T>& a, const Matrix<T>& b, const Matrix<T>& v,
                                const std::optional<Tolerance>& tolerance,
                                const AnyExecutor& executor) const {
    Matrix<T> out = covariance->times(a, b, v, tolerance, executor);
    out *= signal;
    return out;
  }

  [[nodiscard]] Matrix<T> features(const Matrix<T>& a) const {
    Matrix<T> out = covariance->features(a);
    out *= std::sqrt(signal);
    return out;
  }

  /// How many features it has, or 0.
  [[nodiscard]] Index rank(const Matrix<T>& x) const { return features(rows_in(x, {0, 1})).cols(); }

  [[nodiscard]] Eigen::VectorX<T> variances(const Matrix<T>& at) const {
    Eigen::VectorX<T> out(at.rows());
    for (Index first = 0; first < at.rows(); first += 16) {
      const Matrix<T> few = rows_in(at, intersect({first, first + 16}, {0, at.rows()}));
      const Matrix<T> pairs = between(few, few);
      for (Index i = 0; i < few.rows(); ++i) out[first + i] = pairs(i, i);
    }
    return out;
  }
};

}  // namespace nadaraya::detail
