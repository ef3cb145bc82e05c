// A term of a kernel whose parameters are fitted, without its type.
#pragma once

#include "nadaraya/backward.hpp"
#include "nadaraya/stats/detail/process/kernel_parameters.hpp"

namespace nadaraya::detail {

/// Both functions take the coordinates of the `parameters`, and weigh the rows `a` against `b`.
template <class T>
struct FittedTerm {
  std::vector<KernelParameter> parameters;

  virtual ~FittedTerm() = default;

  [[nodiscard]] virtual Matrix<T> weights_at(const T* coordinates, const Heads<const T>& a,
                                             const Heads<const T>& b) const = 0;
  /// `Gradients::kernel`, from the gradient of the weights. It is empty if the backward pass does
  /// not cover the kernel.
  [[nodiscard]] virtual Eigen::VectorX<T> gradient_at(const T* coordinates,
                                                      const Matrix<T>& of_weights,
                                                      const Heads<const T>& a,
                                                      const Heads<const T>& b) const = 0;
};

template <class K, class T = DoubleFor<K>>
class ErasedTerm final : public FittedTerm<T> {
 public:
  explicit ErasedTerm(const K& kernel) : kernel_(kernel) {
    this->parameters = parameters_of(kernel);
  }

  [[nodiscard]] Matrix<T> weights_at(const T* coordinates, const Heads<const T>& a,
                                     const Heads<const T>& b) const override {
    return weights(a, b, kernel_at(kernel_, coordinates), Unnormalized{});
  }

  [[nodiscard]] Eigen::VectorX<T> gradient_at(const T* coordinates, const Matrix<T>& of_weights,
                                              const Heads<const T>& a,
                                              const Heads<const T>& b) const override {
    if constexpr (is_differentiable<K>) {
      // With an identity for the values, the gradient of the output is that of the weights.
      const Matrix<T> identity = Matrix<T>::Identity(of_weights.cols(), of_weights.cols());
      return backward(of_weights, a, b, identity, kernel_at(kernel_, coordinates), Unnormalized{},
                      Wanted{.kernel = true})
          .kernel;
    }
    return {};
  }

 private:
  K kernel_;
};

template <class T>
using FittedTerms = std::vector<std::unique_ptr<const FittedTerm<T>>>;

/// The terms of a sum are taken one by one, since a backward pass through the whole would score
/// each of them again at every level.
template <class K>
FittedTerms<DoubleFor<K>> fitted_terms(const K& kernel) {
  FittedTerms<DoubleFor<K>> terms;
  for_each_term(kernel, [&]<class Term>(const Term& term) {
    std::unique_ptr<const FittedTerm<DoubleFor<K>>> own(new ErasedTerm<Term>(term));
    terms.push_back(std::move(own));
  });
  return terms;
}

}  // namespace nadaraya::detail
