// The RMS norm of a layer's queries, keys or latents.
#pragma once

#include <cmath>

#include "nadaraya/core/float_mode.hpp"
#include "nadaraya/core/list.hpp"
#include "nadaraya/detail/backward/arrays.hpp"

namespace nadaraya {

/// x -> weight * x / sqrt(mean(x^2) + epsilon), in place, on each run of as many columns as there
/// are weights: a head, or the whole row. With no weights it does nothing.
struct RmsNorm {
  NumberList<double> weight;  ///< one for each column
  double epsilon = 1e-6;      ///< added to the mean square

  // This is not an aggregate, because GCC 12 mishandles the clean-up of nested aggregates when an
  // initialiser throws. It also crashes if it has to deduce `noexcept` for a layer in a default
  // member initialiser.
  RmsNorm() noexcept = default;
  /// Takes the weights and the epsilon.
  RmsNorm(NumberList<double> numbers, double floor = 1e-6)
      : weight(std::move(numbers)), epsilon(floor) {}

  /// x is rows x columns, of float or double. Throws unless the weights divide the columns, and
  /// epsilon is finite and not negative.
  template <detail::Dense X>
  requires detail::Writable<X>
  void apply(X&& x) const { normalize(detail::view_of(x)); }

  /// Turns the gradient of the result for x into that of x, in place, and returns that of the
  /// weights. A run whose gradient is 0 adds nothing, whatever it holds. Throws as `apply` does,
  /// and unless both have one shape.
  template <detail::Dense G, detail::Dense X>
  requires detail::Writable<G>
  auto backward(G&& gradient, const X& x) const {
    using T = detail::ScalarOf<G>;
    // A copy, since x may overlap the gradient.
    const Matrix<T> rows = detail::checked_input<T>(backward_call, "the input", x, gradient.cols());
    if constexpr (std::same_as<std::remove_cvref_t<G>, Matrix<T>>) {
      return differentiate(gradient, rows);
    } else {
      Matrix<T> copy = gradient;
      Eigen::VectorX<T> of_weights = differentiate(copy, rows);
      gradient = copy;
      return of_weights;
    }
  }

 private:
  static constexpr const char* backward_call = "RmsNorm::backward";

  template <class T>
  NADARAYA_ONCE void normalize(const Heads<T>& x) const {
    check_norm(*this, x.shape().dim);
    const detail::FlushDenormals flush;
    const Index width = weight.size();
    if (width == 0) return;
    // A few runs and weights at a time, so that nothing is allocated.
    constexpr Index most = 256;
    T* starts[most];
    T inverses[most];
    T factors[most];
    const Index step = x.strides().dim;
    const Index across = x.shape().dim / width;
    const Index all_runs = x.shape().tokens * across;
    for (Index first = 0; first < all_runs; first += most) {
      const Index runs = std::min(most, all_runs - first);
      for (Index i = 0; i < runs; ++i) {
        starts[i] = &x(0, 0, (first + i) / across, (first + i) % across * width);
        inverses[i] = inverse_rms(starts[i], step);
      }
      for (Index column = 0; column < width; column += most) {
        const Index count = std::min(most, width - column);
        for (Index c = 0; c < count; ++c) factors[c] = static_cast<T>(weight[column + c]);
        for (Index i = 0; i < runs && step == 1; ++i)
          detail::multiply_by_scaled(starts[i] + column, inverses[i], factors, count);
        for (Index i = 0; i < runs && step != 1; ++i) {
          for (Index c = 0; c < count; ++c)
            starts[i][(column + c) * step] *= inverses[i] * factors[c];
        }
      }
    }
  }

  template <class T>
  NADARAYA_ONCE Eigen::VectorX<T> differentiate(Matrix<T>& gradient, const Matrix<T>& rows) const {
    detail::require(gradient.rows() == rows.rows(), backward_call,
                    "the gradient needs the input's ", rows.rows(), " rows, but has ",
                    gradient.rows());
    check_norm(*this, rows.cols());
    const detail::FlushDenormals flush;
    const Index width = weight.size();
    Eigen::VectorX<T> factors(width);
    for (Index c = 0; c < width; ++c) factors[c] = static_cast<T>(weight[c]);
    using Wide = Eigen::VectorX<detail::DoubleFor<T>>;
    Wide of_weights = Wide::Zero(width);
    for (Index first = 0; first < rows.size() && width > 0; first += width) {
      const T* const run = rows.data() + first;
      T* const g = gradient.data() + first;
      if (detail::all_zero(g, width)) continue;
      const T inverse = inverse_rms(run, 1);
      for (Index c = 0; c < width; ++c) of_weights[c] += g[c] * run[c] * inverse;
      detail::multiply_by_scaled(g, inverse, factors.data(), width);
      const T mean = detail::dot_of(g, run, width) / static_cast<T>(width);
      detail::add_scaled(g, -(mean * inverse * inverse), run, width);
    }
    return of_weights.template cast<T>();
  }

  /// 1 / sqrt(mean(x^2) + epsilon), for one run whose numbers lie `step` apart.
  template <class T>
  [[nodiscard]] T inverse_rms(const T* run, Index step) const {
    const Index width = weight.size();
    T squares = step == 1 ? detail::dot_of(run, run, width) : 0;
    for (Index c = 0; step != 1 && c < width; ++c) squares += run[c * step] * run[c * step];
    return 1 / std::sqrt(squares / static_cast<T>(width) + static_cast<T>(epsilon));
  }

  friend void check_norm(const RmsNorm& norm, Index columns) {
    detail::require(norm.weight.size() == 0 || columns % norm.weight.size() == 0, "RmsNorm", "its ",
                    norm.weight.size(), " weights must divide the columns, but there are ",
                    columns);
    detail::require(detail::is_finite(norm.epsilon) && norm.epsilon >= 0, "RmsNorm",
                    "epsilon must be finite and not negative, but is ", norm.epsilon);
  }
};

/// The gradients of an `RmsNorm`.
template <class T>
struct RmsNormGradients {
  Matrix<T> input;           ///< rows x columns
  Eigen::VectorX<T> weight;  ///< one for each weight
};

/// The gradients for `norm.apply(x)`, from that of its result. x is as it was before. The member
/// `RmsNorm::backward` does the same in place, and both throw alike.
template <detail::Dense G, detail::Dense X>
RmsNormGradients<detail::ScalarOf<G>> backward(const RmsNorm& norm, const G& output_gradient,
                                               const X& x) {
  detail::require(output_gradient.rows() == x.rows() && output_gradient.cols() == x.cols(),
                  "backward", "the gradient must be ", x.rows(), " x ", x.cols(),
                  ", as the input is, but is ", output_gradient.rows(), " x ",
                  output_gradient.cols());
  RmsNormGradients<detail::ScalarOf<G>> result{output_gradient.matrix(), {}};
  result.weight = norm.backward(result.input, x);
  return result;
}

}  // namespace nadaraya
