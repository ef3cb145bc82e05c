// Permission to sum far points in groups, for a stated error.
#pragma once

#include "nadaraya/detail/call/call.hpp"
#include "nadaraya/detail/routes/fast_gradients.hpp"

namespace nadaraya {

/// An option that lets a kernel of the distance on 1 to 3 columns be summed in about linear time.
/// Each query's total weight is off by at most `relative_error` of itself, and each weighted sum by
/// at most that share of the total times the largest |value|. Where that cannot be done faster, the
/// call runs as without it. docs/large-samples.md says when, and what the promise rests on.
class Tolerance {
 public:
  /// Throws unless it lies between 0 and 1.
  explicit Tolerance(double relative_error) : relative_error_(relative_error) {
    detail::require(detail::is_finite(relative_error) && 0 < relative_error && relative_error < 1,
                    "Tolerance", "it must lie between 0 and 1, but is ", relative_error);
  }

  /// What it was made with.
  [[nodiscard]] double relative_error() const { return relative_error_; }

 private:
  template <class T, class K>
  friend void bind_summation(const Tolerance& tolerance, const K& kernel,
                             detail::FastSummation<T>& route) {
    route = {&kernel, tolerance.relative_error_, try_sequence<T, K>};
  }

  template <class T, class K>
  friend void bind_summed_gradients(const Tolerance& tolerance, const K& kernel,
                                    detail::FastSummation<T>& route) {
    bind_summation(tolerance, kernel, route);
    route.try_gradients = try_gradients<T, K>;
  }

  template <class T, class K>
  static bool try_gradients(const detail::FastSummation<T>& route, const detail::Params<T>& params,
                            const detail::BackwardParams<T>& back, const detail::Sequence& sequence,
                            double* parameters) {
    const K& kernel = *static_cast<const K*>(route.kernel);
    return detail::add_gradients_with_tolerance(detail::radial_kernel(kernel),
                                                detail::slope_kernel(kernel), route.tolerance,
                                                params, back, sequence, parameters);
  }

  template <class T, class K>
  static bool try_sequence(const detail::FastSummation<T>& route, const detail::Params<T>& params,
                           const detail::Sequence& sequence, const detail::Results<T>* results) {
    return detail::sum_with_tolerance(detail::radial_kernel(*static_cast<const K*>(route.kernel)),
                                      route.tolerance, params, sequence, results);
  }

  double relative_error_;
};

}  // namespace nadaraya
