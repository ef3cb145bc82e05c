// The RMS norm of a layer's queries, keys or latents.
#pragma once

#include <cmath>

#include "nadaraya/core/float_mode.hpp"
#include "nadaraya/core/list.hpp"

namespace nadaraya {

/// x -> weight * x / sqrt(mean(x^2) + epsilon), in place, on each run of as many columns as there
/// are weights: a head, or the whole row. With no weights it does nothing.
struct RmsNorm {
  NumberList<double> weight;  ///< one for each column
  double epsilon = 1e-6;      ///< added to the mean square

  // No aggregate: GCC 12 mishandles the clean-up of nested ones when an initialiser throws. It
  // also crashes if it has to deduce `noexcept` for a layer in a default member initialiser.
  RmsNorm() noexcept = default;
  /// Takes the weights and the epsilon.
  RmsNorm(NumberList<double> numbers, double floor = 1e-6)
      : weight(std::move(numbers)), epsilon(floor) {}

  /// x is rows x columns, of float or double. Throws unless the weights divide the columns, and
  /// epsilon is finite and not negative.
  template <detail::Dense X>
  requires detail::Writable<X>
  void apply(X&& x) const {
    using T = detail::ScalarOf<X>;
    check_norm(*this, x.cols());
    const detail::FlushDenormals flush;
    const Index width = weight.size();
    if (width == 0) return;
    // A few runs and gains at a time, so that nothing is allocated.
    constexpr Index most = 256;
    Eigen::Array<T, 1, most> inverses;
    Eigen::Array<T, 1, most> factors;
    const Index across = x.cols() / width;
    const auto run = [&](Index i) { return x.row(i / across).segment(i % across * width, width); };
    for (Index first = 0; first < x.rows() * across; first += most) {
      const Index runs = std::min(most, x.rows() * across - first);
      for (Index i = 0; i < runs; ++i) inverses[i] = inverse_size(run(first + i).array());
      for (Index column = 0; column < width; column += most) {
        const Index count = std::min(most, width - column);
        for (Index c = 0; c < count; ++c) factors[c] = static_cast<T>(weight[column + c]);
        for (Index i = 0; i < runs; ++i)
          run(first + i).segment(column, count).array() *= factors.head(count) * inverses[i];
      }
    }
  }

  /// Turns the gradient of the result for x into that of x, in place, and returns that of the
  /// weights. A run whose gradient is 0 adds nothing, whatever it holds. Throws as `apply` does,
  /// and unless both have one shape.
  template <detail::Dense G, detail::Dense X>
  requires detail::Writable<G>
  auto backward(G&& gradient, const X& x) const {
    using T = detail::ScalarOf<G>;
    using Run = Eigen::Array<T, 1, Eigen::Dynamic>;
    const char* const call = "RmsNorm::backward";
    // A copy, since x may overlap the gradient.
    const Matrix<T> rows = detail::checked_input<T>(call, "the input", x, gradient.cols());
    detail::require(gradient.rows() == rows.rows(), call, "the gradient needs the input's ",
                    rows.rows(), " rows, but has ", gradient.rows());
    check_norm(*this, rows.cols());
    const detail::FlushDenormals flush;
    const Index width = weight.size();
    const Run factors = Run::NullaryExpr(width, [&](Index i) { return static_cast<T>(weight[i]); });
    using Wide = Eigen::Array<detail::DoubleFor<T>, 1, Eigen::Dynamic>;
    Wide of_weights = Wide::Zero(width);
    for (Index row = 0; row < rows.rows() && width > 0; ++row) {
      for (Index first = 0; first < rows.cols(); first += width) {
        const auto run = rows.row(row).segment(first, width).array();
        auto g = gradient.row(row).segment(first, width).array();
        if ((g == 0).all()) continue;
        const T inverse = inverse_size(run);
        of_weights += (g * run * inverse).template cast<double>();
        g *= factors * inverse;
        g -= run * ((g * run).mean() * inverse * inverse);
      }
    }
    return Eigen::VectorX<T>(of_weights.transpose().template cast<T>());
  }

 private:
  template <class Run, class T = typename Run::Scalar>
  [[nodiscard]] T inverse_size(const Run& run) const {
    return 1 / std::sqrt(run.square().mean() + static_cast<T>(epsilon));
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

/// From the gradient of what `norm.apply(x)` leaves, where x is as it was before. It throws as the
/// member does, which is the same in place.
template <detail::Dense G, detail::Dense X>
RmsNormGradients<detail::ScalarOf<G>> backward(const RmsNorm& norm, const G& output_gradient,
                                               const X& x) {
  RmsNormGradients<detail::ScalarOf<G>> result{output_gradient.matrix(), {}};
  result.weight = norm.backward(result.input, x);
  return result;
}

}  // namespace nadaraya
