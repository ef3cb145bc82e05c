// Feature maps that approximate another kernel. Each throws on rows of another width than its own.
#pragma once

#include "nadaraya/backward.hpp"
#include "nadaraya/detail/affine.hpp"
#include "nadaraya/detail/numerics/normal_source.hpp"
#include "nadaraya/detail/numerics/pivoted_cholesky.hpp"
#include "nadaraya/detail/products/map_product.hpp"
#include "nadaraya/linear/features.hpp"

namespace nadaraya {

/// The sizes and the seed of a random feature map. The same options give the same map with every
/// compiler.
struct RandomFeatureOptions {
  Index dim = 0;           ///< the width of the rows that it takes
  Index features = 0;      ///< how many to draw
  std::uint64_t seed = 0;  ///< the same seed draws the same ones
};

namespace detail {

/// Orthogonal random directions, kept in both precisions.
class Directions {
 public:
  template <class Wide = double>
  Directions(const char* name, const RandomFeatureOptions& options, Index count, double factor)
      : name_(name), count_(count), width_(options.dim) {
    require(options.dim > 0 && options.features > 0, name,
            "the width and the features must be positive, but are ", options.dim, " and ",
            options.features);
    checked_product(name, {options.dim, options.features});
    const Matrix<Wide> wide =
        factor * NormalSource<Wide>(options.seed).orthogonal_rows(count, options.dim);
    single_.assign(wide.data(), wide.data() + wide.size());
    double_.assign(wide.data(), wide.data() + wide.size());
  }

  template <class T>
  [[nodiscard]] Eigen::Map<const Matrix<T>> rows() const {
    if constexpr (std::same_as<T, float>) {
      return {single_.data(), count_, width_};
    } else {
      return {double_.data(), count_, width_};
    }
  }

  /// Multiplies each row by the directions, and returns `f(product, row, column)` of each product.
  template <class T, class F>
  [[nodiscard]] Matrix<T> of_products(const Matrix<T>& x, const F& f) const {
    const auto w = rows<T>();
    require(x.cols() == w.cols(), name_, "it was made for a width of ", w.cols(), ", but gets ",
            x.cols());
    Matrix<T> out = Matrix<T>::Zero(x.rows(), round_up(w.rows(), line<T>));
    const Affine<T> map{rows_of(const_view_of(w), 0, 0, 0), w.rows(), w.cols(), &decoder_of<T, T>};
    WorkspaceLoan memory(name_, nullptr);
    map.apply(x.data(), x.cols(), x.rows(), out.data(), out.cols(), {}, memory, Use::workers);
    transform(Scores<T>{out.data(), out.cols(), out.rows(), out.cols()}, f);
    out.conservativeResize(Eigen::NoChange, w.rows());
    return out;
  }

 private:
  const char* name_;
  Index count_;
  Index width_;
  std::vector<float> single_;
  std::vector<double> double_;
};

inline double checked_positive(const char* call, const char* name, double value) {
  require_positive(call, name, value);
  return value;
}

/// The landmarks L that a pivoted Cholesky factorisation w(L, L) = C C^T keeps, and C^-T.
template <class T>
struct NystromBasis {
  Matrix<T> landmarks;
  Matrix<T> mixing;
};

/// `gram` has the weights between all the candidates.
template <class T>
NADARAYA_ONCE NystromBasis<T> nystrom_basis(const Matrix<T>& candidates, const Matrix<T>& gram) {
  require_finite_rows("NystromFeatures", "the landmarks' weights", gram);
  const Eigen::VectorX<T> diagonal = gram.diagonal();
  require(gram.rows() > 0 && diagonal.maxCoeff() > 0, "NystromFeatures",
          "there must be a landmark with weight");
  const auto cholesky = pivoted_cholesky<T>(
      diagonal, [&](Index i) { return gram.col(i); }, gram.rows());
  const Index rank = std::ssize(cholesky.pivots);
  const Index width = candidates.cols();
  Matrix<T> landmarks(rank, width);
  Matrix<T> inverse = Matrix<T>::Zero(rank, rank);  // of C, by forward substitution
  for (Index i = 0; const Index pivot : cholesky.pivots) {
    std::copy_n(candidates.data() + pivot * width, width, landmarks.data() + i * width);
    T* const row = &inverse(i, 0);
    row[i] = 1;
    for (Index j = 0; j < i; ++j)
      add_scaled(row, -cholesky.factor(pivot, j), &inverse(j, 0), j + 1);
    set_scaled(row, 1 / cholesky.factor(pivot, i), row, i + 1);
    ++i;
  }
  return {std::move(landmarks), inverse.transpose()};
}

}  // namespace detail

/// Performer's estimate of `ScaledDot{scale}`: phi_i = exp(w_i . y - |y|^2 / 2) / sqrt(features),
/// with y = sqrt(scale) x and orthogonal normal w_i. Its variance grows quickly with |y|. Throws
/// unless the sizes and the scale are positive.
class PositiveRandomFeatures {
 public:
  /// Draws the features, for the `ScaledDot` of that scale.
  NADARAYA_LAZY
  explicit PositiveRandomFeatures(const RandomFeatureOptions& options,
                                  std::optional<double> scale = {})
      : scale_(detail::checked_positive(name, "the scale",
                                        detail::scale_or_default(scale, options.dim))),
        directions_(name, options, options.features, std::sqrt(scale_)) {}

  template <class T>
  Matrix<T> operator()(const Matrix<T>& rows) const {
    return of_logs(rows, [](const auto& x) NADARAYA_INLINE_LAMBDA { return nadaraya::exp(x); });
  }

  template <class T>
  [[nodiscard]] Matrix<T> backward(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    return Logs{this}.backward(Matrix<T>(gradient.cwiseProduct((*this)(rows))), rows);
  }

  /// The map to the logs of these features. It borrows this one.
  [[nodiscard]] auto logs() const { return Logs{this}; }

 private:
  static constexpr const char* name = "PositiveRandomFeatures";

  struct Logs {
    const PositiveRandomFeatures* map;

    template <class T>
    Matrix<T> operator()(const Matrix<T>& rows) const {
      return map->of_logs(rows, [](const auto& x) NADARAYA_INLINE_LAMBDA { return x; });
    }
    template <class T>
    [[nodiscard]] Matrix<T> backward(const Matrix<T>& gradient, const Matrix<T>& rows) const {
      const Matrix<T> sums = detail::map_product(gradient, Matrix<T>::Ones(gradient.cols(), 1));
      return detail::map_product(gradient, map->directions_.rows<T>()) -
             (static_cast<T>(map->scale_) * sums.col(0)).asDiagonal() * rows;
    }
  };

  /// Returns f(log phi) for each feature of each row.
  template <class T, class F>
  [[nodiscard]] Matrix<T> of_logs(const Matrix<T>& rows, const F& f) const {
    const auto features = static_cast<double>(directions_.rows<T>().rows());
    const Eigen::VectorX<T> shifts =
        (static_cast<T>(scale_ / 2) * rows.rowwise().squaredNorm()).array() +
        static_cast<T>(std::log(features) / 2);
    return directions_.of_products(rows,
                                   [f, shift = shifts.data()](const auto& product, Index row, Index)
                                       NADARAYA_INLINE_LAMBDA { return f(product - shift[row]); });
  }

  double scale_;
  detail::Directions directions_;
};

/// An estimate of `Gaussian{bandwidth}`: the cosines and the sines of x . w_i / bandwidth, over
/// sqrt(features / 2). Throws unless the sizes and the bandwidth are positive, and the number of
/// features is even.
class RandomFourierFeatures {
 public:
  static constexpr bool is_signed = true;

  /// Draws the features, for the `Gaussian` of that bandwidth.
  NADARAYA_LAZY
  explicit RandomFourierFeatures(const RandomFeatureOptions& options, double bandwidth = 1)
      : directions_(name, options, options.features / 2,
                    1 / detail::checked_positive(name, "the bandwidth", bandwidth)) {
    detail::require(options.features % 2 == 0, name, "the number of features must be even, but is ",
                    options.features);
  }

  template <class T>
  Matrix<T> operator()(const Matrix<T>& rows) const {
    const Index half = directions_.rows<T>().rows();
    const double size = 1 / std::sqrt(static_cast<double>(half));
    Matrix<T> out(rows.rows(), 2 * half);
    out.leftCols(half) =
        directions_.of_products(rows, [=](const auto& angle, Index, Index) NADARAYA_INLINE_LAMBDA {
          return size * nadaraya::cos(angle);
        });
    out.rightCols(half) =
        directions_.of_products(rows, [=](const auto& angle, Index, Index) NADARAYA_INLINE_LAMBDA {
          return size * nadaraya::sin(angle);
        });
    return out;
  }

  template <class T>
  [[nodiscard]] Matrix<T> backward(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    const Matrix<T> phi = (*this)(rows);
    const Index half = phi.cols() / 2;
    const Matrix<T> of_angles = gradient.rightCols(half).cwiseProduct(phi.leftCols(half)) -
                                gradient.leftCols(half).cwiseProduct(phi.rightCols(half));
    return detail::map_product(of_angles, directions_.rows<T>());
  }

 private:
  static constexpr const char* name = "RandomFourierFeatures";

  detail::Directions directions_;
};

/// The low-rank form of a positive definite kernel: w(q, L) w(L, L)^-1 w(L, k), which is exact
/// where q or k is one of the landmarks L. It copies those, and leaves out any that add nothing.
template <Kernel K>
class NystromFeatures {
  using Wide = detail::DoubleFor<K>;

 public:
  static constexpr bool is_signed = true;

  /// Throws unless there is a landmark, and all their weights are finite.
  template <detail::Dense M>
  NystromFeatures(const M& landmarks, K kernel) : kernel_(detail::detached(std::move(kernel))) {
    const Matrix<Wide> all = landmarks.template cast<double>();
    basis_ = detail::nystrom_basis(all, weights(all, all, kernel_, Unnormalized{}));
  }

  /// It works in double, since the product with the inverse cancels many digits.
  template <class T>
  Matrix<T> operator()(const Matrix<T>& rows) const {
    const Matrix<Wide>& wide = rows.template cast<double>();
    return smooth(wide, basis_.landmarks, basis_.mixing, kernel_, Unnormalized{})
        .template cast<T>();
  }

  template <class T>
  requires detail::is_differentiable<K>
  [[nodiscard]] Matrix<T> backward(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    const Matrix<Wide>& g = gradient.template cast<double>();
    const Matrix<Wide>& wide = rows.template cast<double>();
    return nadaraya::backward(g, wide, basis_.landmarks, basis_.mixing, kernel_, Unnormalized{})
        .queries.template cast<T>();
  }

 private:
  K kernel_;
  detail::NystromBasis<Wide> basis_;
};

}  // namespace nadaraya
