// What a kernel is: a geometry, which measures a pair of rows, and a profile, which turns the
// measure into a weight.
#pragma once

#include <span>

#include "nadaraya/core/list.hpp"
#include "nadaraya/core/math.hpp"
#include "nadaraya/core/shape.hpp"
#include "nadaraya/detail/simd/portable.hpp"

namespace nadaraya {

/// The profile gets q . k, times `scale_for(width)` if the kernel has that member.
struct Dot {};

/// The profile gets |q - k|^2, in units of the kernel's member `Bandwidth bandwidth` if it has one.
/// Two more members let the engine skip keys, both in the same units:
///   - `double reach() const`: the distance from which on the weight is zero;
///   - `double reach_at(double log_weight) const`: the distance beyond which the log weight is
///   lower.
struct SquaredDistance {};

/// The profile gets the sum over the columns c of the kernel's `term(q[c], k[c], c)`, which is
/// generic in its first two arguments.
struct Additive {};

/// The profile gets the two rows themselves, as Eigen row vectors, one pair at a time.
struct Pairwise {};

/// Another kernel, `inner()`, on rows that are first mapped. The kernel has no profile, but
/// `map_queries(rows)` and `map_keys(rows)`, from a `Matrix` of rows to one with as many. For
/// gradients, `pull_queries(rows, gradient)` and `pull_keys` take a gradient back through them.
struct Mapped {};

/// The unit of distance: one number, or one for each column. See also `per_query`.
class Bandwidth : public detail::List<double> {
 public:
  using List::List;

  [[nodiscard]] bool is_per_query() const { return per_query_; }

  /// The bandwidth for one query and column.
  [[nodiscard]] double at(Index query, Index column) const {
    return for_item(per_query_ ? query : column);
  }

  /// Throws unless there is one positive, finite number for each column or query, or one for all.
  NADARAYA_ONCE void check(const Shape& shape) const {
    const Index needed = per_query_ ? shape.batch * shape.queries : shape.width;
    detail::require(size() == needed || size() == 1, shape.call,
                    "the bandwidth needs one number, or one for each of the ", needed,
                    per_query_ ? " queries" : " columns", ", but has ", size());
    for (Index i = 0; i < size(); ++i) {
      const double h = (*this)[i];
      detail::require(detail::is_finite(h) && h > 0, shape.call,
                      "a bandwidth must be positive and finite, but number ", i, " is ", h);
    }
  }

 private:
  friend Bandwidth per_query(Bandwidth bandwidths);
  bool per_query_ = false;
};

/// A bandwidth for each of the batch * queries rows: `Gaussian{per_query(h)}`.
inline Bandwidth per_query(Bandwidth bandwidths) {
  bandwidths.per_query_ = true;
  return bandwidths;
}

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

template <class K>
using InnerKernel = std::remove_cvref_t<decltype(std::declval<const K&>().inner())>;

template <class K>
concept WrapsKernel = HasGeometry<K, Mapped> || HasGeometry<K, SomeColumns>;

template <class T>
using RowView = Eigen::Map<const Eigen::Matrix<T, 1, Eigen::Dynamic>>;

/// The profile on the arguments that the kernel's geometry gives it, in the precision T.
template <class K, class T>
concept GivesLogWeight = (HasGeometry<K, Pairwise> &&
                          requires(const K& k, const RowView<T>& row) {
                            k.log_weight(row, row);
                          }) ||
                         (!HasGeometry<K, Pairwise> &&
                          requires(const K& k, const Pack<T, Portable>& x) { k.log_weight(x); });

template <class K, class T>
concept GivesWeight = (HasGeometry<K, Pairwise> &&
                       requires(const K& k, const RowView<T>& row) { k.weight(row, row); }) ||
                      (!HasGeometry<K, Pairwise> &&
                       requires(const K& k, const Pack<T, Portable>& x) { k.weight(x); });

/// Anything that was meant to be a kernel, so that a wrong one gets its own message.
template <class K>
concept NamesGeometry = requires {
  typename K::Geometry;
};

template <class K>
concept HasBandwidth = std::same_as<decltype(K::bandwidth), Bandwidth>;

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

template <class Map>
concept Elementwise = requires(const Map& map) {
  map.of_element(0.0);
};

/// Whether a kernel's scores are log weights, or the weights themselves.
template <class K, class T>
inline constexpr bool gives_logs = GivesLogWeight<K, T>;
template <WrapsKernel K, class T>
inline constexpr bool gives_logs<K, T> = gives_logs<InnerKernel<K>, T>;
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
double dot_scale(const K& kernel, Index width) {
  if constexpr (requires { kernel.scale_for(width); }) {
    return kernel.scale_for(width);
  } else {
    return 1;
  }
}

inline void require_same_width(const Shape& shape) {
  require(shape.width == shape.key_width, shape.call,
          "queries and keys must have the same width, but have ", shape.width, " and ",
          shape.key_width);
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
    require_finite(shape.call, "the scale", dot_scale(kernel, shape.width));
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
  shape.width = queries.cols();
  shape.key_width = keys.cols();
  check_kernel(kernel.inner(), shape);
}

/// A user's function with the parameters that it gets as its last argument. An lvalue is borrowed.
template <class F, class Parameters>
struct WithParameters {
  F function;
  Parameters parameters;

  template <class... Arguments>
  NADARAYA_INLINE_CALLS auto operator()(const Arguments&... arguments) const
      -> decltype(function(arguments..., std::span<const ContainedIn<Parameters>>())) {
    return function(arguments...,
                    std::span<const ContainedIn<Parameters>>(
                        std::data(parameters), static_cast<std::size_t>(std::size(parameters))));
  }
};

template <class F>
F with_parameters(F function) {
  return function;
}

template <class F, class Parameters>
WithParameters<F, Parameters> with_parameters(F function, Parameters&& parameters) {
  return {std::move(function), std::forward<Parameters>(parameters)};
}

}  // namespace detail
}  // namespace nadaraya
