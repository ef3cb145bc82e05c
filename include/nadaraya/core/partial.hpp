// The result over a part of the keys, and how two parts become one.
#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "nadaraya/core/error.hpp"

namespace nadaraya {
namespace detail {

/// What at most one of two merged parts may have.
struct PartOrigin {
  std::vector<std::uint64_t> dropout_seeds;  // of masks that were drawn with no `first_key`
  bool has_sinks = false;
};

}  // namespace detail

/// `out` is (batch * queries) x (heads * value width), normalised over this part's keys.
/// `log_weight` is (batch * queries) x heads: the natural log of the total weight. A query with no
/// weight has a `log_weight` of -inf and an `out` of 0.
template <std::floating_point T>
struct Partial {
  Matrix<T> out;         ///< the weighted means
  Matrix<T> log_weight;  ///< the logs of their total weights

  /// For the checks of `merge`. It is no part of the result.
  detail::PartOrigin origin = {};

  /// For `auto [out, log_weight] = partial(...)`.
  template <std::size_t Member>
  Matrix<T>& get() & {
    return Member == 0 ? out : log_weight;
  }
  /// The same of a temporary.
  template <std::size_t Member>
  Matrix<T>&& get() && {
    return std::move(get<Member>());
  }
  /// The same of a constant.
  template <std::size_t Member>
  [[nodiscard]] const Matrix<T>& get() const& {
    return Member == 0 ? out : log_weight;
  }
};

/// The scalar is that of `out`.
template <detail::Dense Out, detail::Dense LogWeight>
Partial(const Out&, const LogWeight&) -> Partial<typename Out::Scalar>;

namespace detail {

/// log(e^a + e^b)
inline double log_add(double a, double b) {
  if (is_minus_infinity(a) || is_minus_infinity(b)) return is_minus_infinity(a) ? b : a;
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

/// Of two parts with these log weights in their mean. They come from the difference, which keeps
/// its digits where the logs are large.
template <class T>
std::pair<T, T> merge_shares(double left, double right) {
  if (is_minus_infinity(left) || is_minus_infinity(right))
    return {is_minus_infinity(left) ? T{0} : T{1}, is_minus_infinity(right) ? T{0} : T{1}};
  const double lesser = std::exp(-std::abs(left - right));
  return {static_cast<T>((left < right ? lesser : 1) / (1 + lesser)),
          static_cast<T>((left < right ? 1 : lesser) / (1 + lesser))};
}

/// Returns the width of a head. Throws unless both have one shape, which is that of a `Partial`.
template <class T>
Index check_parts(const char* call, const Partial<T>& a, const Partial<T>& b) {
  const Index rows = a.out.rows();
  const Index heads = a.log_weight.cols();
  require(b.out.rows() == rows && b.out.cols() == a.out.cols() &&
              b.log_weight.rows() == a.log_weight.rows() && b.log_weight.cols() == heads,
          call, "the parts must have one shape, but out is ", rows, " x ", a.out.cols(), " and ",
          b.out.rows(), " x ", b.out.cols(), ", and log_weight is ", a.log_weight.rows(), " x ",
          heads, " and ", b.log_weight.rows(), " x ", b.log_weight.cols());
  const Index width = heads > 0 ? a.out.cols() / heads : 0;
  require(a.log_weight.rows() == rows && width * heads == a.out.cols(), call,
          "log_weight needs the rows of out and a column for each head, but out is ", rows, " x ",
          a.out.cols(), " and log_weight is ", a.log_weight.rows(), " x ", heads);
  return width;
}

/// Throws if the merge of the two would be wrong.
template <class T>
void check_origins(const char* call, const Partial<T>& a, const Partial<T>& b) {
  require(!a.origin.has_sinks || !b.origin.has_sinks, call,
          "both parts have Sinks, which would count twice: give them to one part only");
  for (const std::uint64_t seed : a.origin.dropout_seeds) {
    const std::vector<std::uint64_t>& others = b.origin.dropout_seeds;
    require(std::find(others.begin(), others.end(), seed) == others.end(), call,
            "both parts have a Dropout of one seed and count their keys from 0, so they drop the "
            "same pairs: give each Dropout its first_key, or a seed of its own");
  }
}

/// Each is a `Partial`, or two maps with the names of its members. They have one shape.
template <class T, class Part>
void merge_into(Part& both, const Part& b) {
  const Index heads = both.log_weight.cols();
  const Index width = heads > 0 ? both.out.cols() / heads : 0;
  for (Index row = 0; row < both.out.rows(); ++row) {
    for (Index head = 0; head < heads; ++head) {
      const double left = both.log_weight(row, head);
      const double right = b.log_weight(row, head);
      if (detail::is_minus_infinity(right)) continue;
      auto out = both.out.row(row).segment(head * width, width);
      const auto other = b.out.row(row).segment(head * width, width);
      if (detail::is_minus_infinity(left)) {
        out = other;
      } else {
        const auto [first, second] = merge_shares<T>(left, right);
        out = first * out + second * other;
      }
      both.log_weight(row, head) = static_cast<T>(detail::log_add(left, right));
    }
  }
}

}  // namespace detail

/// The result over the keys of both parts: the mean of their outputs, weighted by their total
/// weights. Throws if the shapes differ, if both parts had `Sinks`, or if both had a `Dropout` of
/// one seed with no `first_key`.
template <std::floating_point T>
Partial<T> merge(const Partial<T>& a, const Partial<T>& b) {
  detail::check_parts("merge", a, b);
  detail::check_origins("merge", a, b);
  Partial<T> both = a;
  both.origin.has_sinks = a.origin.has_sinks || b.origin.has_sinks;
  for (const std::uint64_t seed : b.origin.dropout_seeds) both.origin.dropout_seeds.push_back(seed);
  detail::merge_into<T>(both, b);
  return both;
}

}  // namespace nadaraya

template <class T>
struct std::tuple_size<nadaraya::Partial<T>> : std::integral_constant<std::size_t, 2> {};
template <std::size_t Member, class T>
struct std::tuple_element<Member, nadaraya::Partial<T>> : std::type_identity<nadaraya::Matrix<T>> {
};
