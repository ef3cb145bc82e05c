// Takes the gradient of some rows back through a feature map.
#pragma once

#include "nadaraya/detail/adapters/features.hpp"
#include "nadaraya/detail/simd/dual.hpp"

namespace nadaraya::detail {

/// Replaces the gradient of `size` features by that of the `width` columns that they were made of.
/// Those are in `inputs`, with the stride of the gradient.
template <class T>
using FeaturesBackward = void (*)(const FeatureMap<T>& map, const Rows<T>& gradient,
                                  const T* inputs, Index width);

template <class T, class K>
void backward_features(const K& kernel, [[maybe_unused]] Index size, const Rows<T>& gradient,
                       const T* inputs, [[maybe_unused]] Index width) {
  if constexpr (Elementwise<decltype(K::feature_map)>) {
    transform(gradient, [&kernel, inputs, stride = gradient.stride]<class P>(
                            const P& g, Index row, Index column) NADARAYA_INLINE_LAMBDA {
      const Dual<P> x(P::load(inputs + row * stride + column), P(1));
      return times_unless_zero(g, Dual<P>(kernel.feature_map.of_element(x)).slope);
    });
  } else {
    const Eigen::OuterStride<> stride(gradient.stride);
    const Matrix<T> found = kernel.backward_queries(
        Matrix<T>(Matrix<T>::Map(gradient.data, gradient.rows, size, stride)),
        Matrix<T>(Matrix<T>::Map(inputs, gradient.rows, width, stride)));
    require(found.rows() == gradient.rows && found.cols() == width, "Features",
            "a map's gradient must have the shape of its rows");
    Matrix<T>::Map(gradient.data, gradient.rows, width, stride) = found;
  }
}

/// The backward passes of a feature map, and of its logs if it has those.
template <class T>
struct Unmaps {
  FeaturesBackward<T> of_features = nullptr;
  FeaturesBackward<T> of_logs = nullptr;
};

template <class T, class K>
Unmaps<T> bind_features_backward() {
  Unmaps<T> bound;
  bound.of_features = [](const FeatureMap<T>& map, const Rows<T>& g, const T* inputs, Index width) {
    backward_features(*static_cast<const K*>(map.self), map.size, g, inputs, width);
  };
  if constexpr (HasLogFeatures<K>) {
    bound.of_logs = [](const FeatureMap<T>& map, const Rows<T>& g, const T* inputs, Index width) {
      backward_features(log_features(*static_cast<const K*>(map.self)), map.size, g, inputs, width);
    };
  }
  return bound;
}

}  // namespace nadaraya::detail
