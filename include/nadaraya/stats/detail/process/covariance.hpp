// The kernel of a Gaussian process without its type, so that the process is compiled once for all.
#pragma once

#include "nadaraya/stats/detail/sample/sample.hpp"
#include "nadaraya/tolerance.hpp"

namespace nadaraya::detail {

template <class T>
struct Covariance {
  const void* kernel = nullptr;

  virtual ~Covariance() = default;

  /// Throws unless it suits an estimator on so many columns.
  virtual void check(const char* call, Index width) const = 0;
  /// w(a_i, b_j)
  [[nodiscard]] virtual Matrix<T> between(const Matrix<T>& a, const Matrix<T>& b,
                                          const AnyExecutor& executor) const = 0;
  /// sum_j w(a_i, b_j) v_j
  [[nodiscard]] virtual Matrix<T> times(const Matrix<T>& a, const Matrix<T>& b,
                                        const Eigen::VectorX<T>& v,
                                        const std::optional<Tolerance>& tolerance,
                                        const AnyExecutor& executor) const = 0;
};

/// Only a process that `MayApproximate` compiles fast summation.
template <class K, bool MayApproximate, class T = DoubleFor<K>>
class ErasedCovariance final : public Covariance<T> {
 public:
  explicit ErasedCovariance(K given) : kernel_(detached(std::move(given))) {
    this->kernel = &kernel_;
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

  [[nodiscard]] Matrix<T> times(const Matrix<T>& a, const Matrix<T>& b, const Eigen::VectorX<T>& v,
                                const std::optional<Tolerance>& tolerance,
                                const AnyExecutor& executor) const override {
    return smooth(a, b, v, kernel_, Unnormalized{}, only_if<MayApproximate>(tolerance), executor);
  }

 private:
  K kernel_;
};

}  // namespace nadaraya::detail
