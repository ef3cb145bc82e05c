// Turns a kernel's feature map into a function of some rows.
#pragma once

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/detail/ops/rows.hpp"

namespace nadaraya::detail {

/// Replaces the first `width` columns of some rows by `size` features.
template <class T>
struct FeatureMap {
  const void* self = nullptr;
  Index size = 0;
  void (*apply)(const void* self, const Rows<T>& rows, Index width) = nullptr;
  decltype(apply) apply_logs = nullptr;  // gives their logs, if the map has those

  [[nodiscard]] FeatureMap in_logs() const { return {self, size, apply_logs}; }
};

/// Applies the map, and pads the features with zeros.
template <class T>
void map_rows(const FeatureMap<T>& map, const Rows<T>& rows, Index width) {
  map.apply(map.self, rows, width);
  for (Index row = 0; row < rows.rows && map.size < rows.columns; ++row)
    std::fill(rows.row(row) + map.size, rows.row(row) + rows.columns, T{0});
}

template <class T, class K>
void apply_features(const K& kernel, const Rows<T>& rows, [[maybe_unused]] Index width) {
  if constexpr (Elementwise<decltype(K::feature_map)>) {
    transform(rows, [&map = kernel.feature_map](const auto& x, Index, Index)
                        NADARAYA_INLINE_LAMBDA { return map.of_element(x); });
  } else {
    Eigen::Map<Matrix<T>, 0, Eigen::OuterStride<>> all(rows.data, rows.rows, rows.columns,
                                                       Eigen::OuterStride<>(rows.stride));
    const Matrix<T> mapped = kernel.map_queries(Matrix<T>(all.leftCols(width)));
    require(mapped.rows() == all.rows() && mapped.cols() <= all.cols(), "Features",
            "the map must keep the rows, and always give the same number of features");
    all.leftCols(mapped.cols()) = mapped;
  }
}

template <class T, class K>
FeatureMap<T> bind_features(const K& kernel, const Shape& shape) {
  FeatureMap<T> map{&kernel, shape.query_dim,
                    [](const void* self, const Rows<T>& rows, Index width) {
                      apply_features(*static_cast<const K*>(self), rows, width);
                    }};
  if constexpr (!Elementwise<decltype(K::feature_map)>)
    map.size = kernel.map_queries(Matrix<T>::Zero(1, shape.query_dim).eval()).cols();
  if constexpr (HasLogFeatures<K>) {
    map.apply_logs = [](const void* self, const Rows<T>& rows, Index width) {
      apply_features(log_features(*static_cast<const K*>(self)), rows, width);
    };
  }
  return map;
}

}  // namespace nadaraya::detail
