// The numbers of a kernel that can be fitted.
#pragma once

#include "nadaraya/kernels/combined.hpp"
#include "nadaraya/kernels/mapped.hpp"
#include "nadaraya/stats/detail/process/piece_gradients.hpp"

namespace nadaraya::detail {

struct KernelParameter {
  double value;
  bool is_positive;
  std::optional<Index> slot;  // in `Gradients::kernel`, if it has one

  /// What a search moves: the log of a number that is positive by nature, and else the asinh.
  [[nodiscard]] double coordinate() const {
    return is_positive ? std::log(value) : std::asinh(value);
  }
  [[nodiscard]] double value_at(double coordinate) const {
    const double bounded = std::clamp(coordinate, -700.0, 700.0);
    return is_positive ? std::exp(bounded) : std::sinh(bounded);
  }
  /// The derivative of `value_at`.
  [[nodiscard]] double slope_at(double coordinate) const {
    return is_positive ? value_at(coordinate) : std::hypot(1.0, value_at(coordinate));
  }
};

/// Replaces each by `change(parameter)`. They come in the order of `Gradients::kernel`, and the
/// alpha of a `RationalQuadratic` after its bandwidth. Periods and the scales of dot products stay.
template <class K, class Change>
void change_parameters(K& kernel, const Change& change, [[maybe_unused]] Index slot = 0) {
  if constexpr (HasGeometry<K, Combination>) {
    change_parameters(kernel.left, change, slot);
    change_parameters(kernel.right, change, slot + parameter_count(kernel.left));
  } else if constexpr (HasGeometry<K, NoMeasure>) {
    kernel.value = change({kernel.value, true, slot});
    kernel.log_value = std::log(kernel.value);
  } else if constexpr (std::derived_from<K, Periodic>) {
    kernel.bandwidth = change({kernel.bandwidth, true, slot});
  } else if constexpr (requires {
                         kernel.key_map;
                         change_parameters(kernel.kernel, change);
                       }) {
    change_parameters(kernel.kernel, change, slot);
  } else if constexpr (!WrapsKernel<K>) {
    if constexpr (HasBandwidth<K>) {
      std::vector<double> changed(static_cast<std::size_t>(kernel.bandwidth.size()));
      for (Index i = 0; i < kernel.bandwidth.size(); ++i)
        changed.begin()[i] = change({kernel.bandwidth[i], true, slot + i});
      kernel.bandwidth = std::move(changed);
    }
    if constexpr (std::derived_from<K, RationalQuadratic>)
      kernel.alpha = change({kernel.alpha, true, {}});
    if constexpr (HasParameters<K>) {
      using Number = ContainedIn<decltype(kernel.function.parameters())>;
      static_assert(std::same_as<Number, double>,
                    "nadaraya: parameters that are fitted must be double");
      auto changed = std::make_shared<std::vector<Number>>();
      slot += geometry_parameter_count(kernel);
      for (const Number value : kernel.function.parameters())
        changed->push_back(change({value, false, slot++}));
      kernel.function.copy = std::move(changed);
    }
  }
}

template <class K>
std::vector<KernelParameter> parameters_of(K kernel) {
  std::vector<KernelParameter> all;
  change_parameters(kernel,
                    [&](const KernelParameter& own) { return all.emplace_back(own).value; });
  return all;
}

template <class K>
K kernel_at(K kernel, const double* coordinates) {
  change_parameters(kernel,
                    [&](const KernelParameter& own) { return own.value_at(*coordinates++); });
  return kernel;
}

/// A term of a kernel whose parameters are fitted, without its type.
template <class T>
struct FittedTerm {
  std::vector<KernelParameter> parameters;

  virtual ~FittedTerm() = default;

  /// The `kernel` of `weight_gradients`, at the coordinates of the `parameters`. It is empty if the
  /// backward pass does not cover the kernel.
  [[nodiscard]] virtual Eigen::VectorX<T> gradient_at(const T* coordinates, const Matrix<T>& a,
                                                      const Matrix<T>& b, const Matrix<T>& left,
                                                      const Matrix<T>* right,
                                                      const std::optional<Tolerance>& tolerance,
                                                      const AnyExecutor& executor) const = 0;
};

template <class K, bool MayApproximate, class T = DoubleFor<K>>
class ErasedTerm final : public FittedTerm<T> {
 public:
  explicit ErasedTerm(const K& kernel) : kernel_(kernel) {
    this->parameters = parameters_of(kernel);
  }

  [[nodiscard]] Eigen::VectorX<T> gradient_at(const T* coordinates, const Matrix<T>& a,
                                              const Matrix<T>& b, const Matrix<T>& left,
                                              const Matrix<T>* right,
                                              const std::optional<Tolerance>& tolerance,
                                              const AnyExecutor& executor) const override {
    if constexpr (is_differentiable<K>)
      return weight_gradients(kernel_at(kernel_, coordinates), a, b, left, right, executor,
                              only_if<MayApproximate>(tolerance))
          .kernel;
    return {};
  }

 private:
  K kernel_;
};

/// A kernel whose parameters are fitted, without its type.
template <class T>
struct FittedKernel {
  /// The terms of a sum are taken one by one, since a backward pass through the whole would score
  /// each of them again at every level.
  std::vector<std::unique_ptr<const FittedTerm<T>>> terms;
  std::function<std::shared_ptr<const Covariance<T>>(const T* coordinates)> at;

  template <bool MayApproximate, class K>
  static FittedKernel of(const K& kernel) {
    FittedKernel all{
        {}, [kernel](const T* coordinates) {
          return ErasedCovariance<K, MayApproximate>::share(kernel_at(kernel, coordinates));
        }};
    all.template add<MayApproximate>(kernel);
    return all;
  }

 private:
  template <bool MayApproximate, class K>
  void add(const K& term) {
    terms.push_back(std::unique_ptr<const FittedTerm<T>>(new ErasedTerm<K, MayApproximate>(term)));
  }
  template <bool MayApproximate, class Left, class Right>
  void add(const Combined<true, Left, Right>& sum) {
    add<MayApproximate>(sum.left);
    add<MayApproximate>(sum.right);
  }
};

}  // namespace nadaraya::detail
