// What a kernel is: a geometry, which measures a pair of rows, and a profile, which turns the
// measure into a weight.
#pragma once

#include "nadaraya/concepts/math.hpp"
#include "nadaraya/core/bandwidth.hpp"
#include "nadaraya/detail/simd/isa/baseline.hpp"

namespace nadaraya {

/// The profile gets q . k, times `scale_for(width)` if the kernel has that member.
struct Dot {};

/// The profile gets |q - k|^2, in units of the kernel's member `Bandwidth bandwidth` if it has one.
/// Two more members let the engine skip keys, both in the same units:
///   - `double reach() const`: the distance from which on the weight is zero;
///   - `double reach_at(double log_weight) const`: the distance beyond which it is lower.
struct SquaredDistance {};

/// The profile gets the sum over the columns c of the kernel's `term(q[c], k[c], c)`, which is
/// generic in its first two arguments.
struct Additive {};

/// The profile gets the two rows themselves, as Eigen row vectors, one pair at a time.
struct Pairwise {};

/// Another kernel, `inner()`, on rows that are first mapped. The kernel has no profile, but
/// `map_queries(rows)` and `map_keys(rows)`, from a `Matrix` of rows to one with as many. For
/// gradients, `backward_queries(gradient, rows)` and `backward_keys` take a gradient back through
/// them.
struct Mapped {};

namespace detail {

template <class K, class Geometry>
concept HasGeometry = std::same_as<typename K::Geometry, Geometry>;

/// Of two kernels, `left` and `right`, whose scores `combine(a, b)` joins. These are logs if
/// `in_logs`, and else weights.
struct Combination {};

/// Of a kernel, `inner()`, that sees only the `columns`.
struct SomeColumns {};

/// Of a weight that is the same for all pairs.
struct NoMeasure {};

/// Of a kernel that fills a tile itself, by `measure(tile)`, and has a `backward` for that.
struct OwnMeasure {};

template <class K>
using InnerKernel = std::remove_cvref_t<decltype(std::declval<const K&>().inner())>;

template <class K>
concept WrapsKernel = HasGeometry<K, Mapped> || HasGeometry<K, SomeColumns>;

template <class T>
using RowView = Eigen::Map<const Eigen::Matrix<T, 1, Eigen::Dynamic>>;

/// The profile gives a number for the arguments that its geometry passes, in the precision T.
template <class K, class T>
concept GivesLogWeight =
    (HasGeometry<K, Pairwise> &&
     requires(const K& k, const RowView<T>& row) { static_cast<T>(k.log_weight(row, row)); }) ||
    (!HasGeometry<K, Pairwise> &&
     requires(const K& k, const Pack<T, Baseline>& x) { Pack<T, Baseline>(k.log_weight(x)); });

template <class K, class T>
concept GivesWeight =
    (HasGeometry<K, Pairwise> &&
     requires(const K& k, const RowView<T>& row) { static_cast<T>(k.weight(row, row)); }) ||
    (!HasGeometry<K, Pairwise> &&
     requires(const K& k, const Pack<T, Baseline>& x) { Pack<T, Baseline>(k.weight(x)); });

/// Anything that was meant to be a kernel, so that a wrong one gets its own message.
template <class K>
concept NamesGeometry = requires {
  typename K::Geometry;
};

template <class K>
concept HasBandwidth = std::same_as<std::remove_cvref_t<decltype(K::bandwidth)>, Bandwidth>;

template <class K>
inline constexpr bool is_signed_kernel = requires {
  requires K::is_signed;
};
template <WrapsKernel K>
inline constexpr bool is_signed_kernel<K> = is_signed_kernel<InnerKernel<K>> || requires {
  requires K::is_signed;
};

/// A `Mapped` kernel whose weight is the dot product of one map's results.
template <class K>
concept HasFeatureMap = requires {
  &K::feature_map;
};

/// One whose map also gives the logs of its features. `log_features(kernel)` has those for its
/// features, and `in_logs(kernel)` is the same weight in a form that keeps to the range of a float.
template <class K>
concept HasLogFeatures = HasFeatureMap<K> && requires(const K& kernel) {
  kernel.feature_map.logs();
};

template <class Map>
concept Elementwise = requires(const Map& map) {
  map.of_element(0.0);
};

/// Whether a kernel's scores are log weights, or the weights themselves.
template <class K, class T>
inline constexpr bool gives_logs = GivesLogWeight<K, T>;
template <WrapsKernel K, class T>
inline constexpr bool gives_logs<K, T> = HasLogFeatures<K> || gives_logs<InnerKernel<K>, T>;
template <HasGeometry<Combination> K, class T>
inline constexpr bool gives_logs<K, T> = K::in_logs;

template <class K>
inline constexpr bool maps_inputs = HasGeometry<K, Mapped>;
template <HasGeometry<Combination> K>
inline constexpr bool maps_inputs<K> =
    maps_inputs<decltype(K::left)> || maps_inputs<decltype(K::right)>;

template <class K>
inline constexpr bool has_identity_profile = requires {
  requires K::has_identity_profile;
};

}  // namespace detail

/// A struct with `using Geometry = ...` and a const `weight` or `log_weight`, generic in its
/// argument, for data summed in T. A `log_weight` neither overflows nor underflows, and wins if
/// there are both. Two constants are optional:
///   - `is_signed`: the weight may be negative, so it has no logarithm;
///   - `has_identity_profile`: the profile returns its argument, so the engine need not call it.
template <class K, class T = double>
concept Kernel = detail::NamesGeometry<K> &&
    (detail::WrapsKernel<K> || detail::HasGeometry<K, detail::Combination> ||
     detail::GivesLogWeight<K, T> || detail::GivesWeight<K, T>);

namespace detail {

/// The log weight if the kernel gives one, else the weight.
template <class T, class K, class... Arguments>
NADARAYA_INLINE_CALLS auto profile(const K& kernel, const Arguments&... arguments) {
  if constexpr (GivesLogWeight<K, T>) {
    return kernel.log_weight(arguments...);
  } else {
    return kernel.weight(arguments...);
  }
}

template <class K>
const Bandwidth* bandwidth_of(const K& kernel) {
  if constexpr (HasBandwidth<K>) {
    return &kernel.bandwidth;
  } else {
    return nullptr;
  }
}

template <class K>
double dot_scale(const K& kernel, Index width) {
  if constexpr (requires { kernel.scale_for(width); }) {
    return kernel.scale_for(width);
  } else {
    return 1;
  }
}

inline void require_same_width(const Shape& shape) {
  require(shape.query_dim == shape.key_dim, shape.call,
          "queries and keys must have the same width, but have ", shape.query_dim, " and ",
          shape.key_dim);
}

/// The inner kernel of a map is checked once the map has given it a width.
template <class K>
void check_kernel(const K& kernel, const Shape& shape) {
  if constexpr (HasGeometry<K, Combination>) {
    check_kernel(kernel.left, shape);
    check_kernel(kernel.right, shape);
  } else if constexpr (!OneOf<typename K::Geometry, Mapped, NoMeasure>) {
    require_same_width(shape);
  }
  if constexpr (HasGeometry<K, Dot>)
    require_finite(shape.call, "the scale", dot_scale(kernel, shape.query_dim));
  if constexpr (HasBandwidth<K>) kernel.bandwidth.check(shape);
  check_option(kernel, shape);
}

/// Replaces the rows by what a `Mapped` kernel makes of them, and checks its inner kernel.
template <class K, class T>
void apply_maps(const K& kernel, Shape& shape, Matrix<T>& queries, Matrix<T>& keys) {
  const auto replace = [&](Matrix<T>& rows, Matrix<T> mapped) {
    require(mapped.rows() == rows.rows(), shape.call, "a kernel's map must keep the ", rows.rows(),
            " rows, but returns ", mapped.rows());
    rows = std::move(mapped);
  };
  replace(queries, kernel.map_queries(std::as_const(queries)));
  replace(keys, kernel.map_keys(std::as_const(keys)));
  shape.query_dim = queries.cols();
  shape.key_dim = keys.cols();
  check_kernel(kernel.inner(), shape);
}

}  // namespace detail
}  // namespace nadaraya
