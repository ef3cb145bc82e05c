// One pass of the engine's tiles over a sample.
#pragma once

#include "nadaraya/stats/detail/sums/any_kernel.hpp"
#include "nadaraya/stats/detail/sums/variables.hpp"

namespace nadaraya::detail {

/// What one pass sums. With `left_out`, the queries are rows of the sample, and each leaves out
/// itself and so many rows before and after it in the caller's order.
template <class T>
struct Pass {
  const Locations<T>& at;
  const Basis& basis;
  const AnyExecutor& executor;
  std::optional<Index> left_out = {};
};

/// The loop that a pass runs on its tiles: that of the moments, or of the variances.
template <class T>
struct PassLoop {
  const char* call;
  const AnyExecutor& executor;
  int power;  // of the weights in its sums
  Callback<const Schedule<T>&, const Variables<T>&> body;

  /// The kernel sees these queries and keys, and the polynomial those of `v`.
  void run(const AnyKernel<T>& kernel, const Heads<const T>& queries, const ViewKeys<T, T>& keys,
           const Variables<T>& v) const {
    kernel.bind(call, queries, keys, [&](Call<T>& bound, const auto& /*keys*/) {
      bound.params.executor = executor;
      body(Schedule<T>(bound.params, bound.workspace), v);
    });
  }
};

/// The weights, and beside them their logs.
template <class T>
PaddedColumns<T> with_logs(const Eigen::VectorX<T>& weights) {
  PaddedColumns<T> both(weights.size(), 2);
  for (Index i = 0; i < weights.size(); ++i) {
    both(i, 0) = weights[i];
    both(i, 1) = weights[i] > 0 ? std::log(weights[i]) : minus_infinity<T>();
  }
  return both;
}

}  // namespace nadaraya::detail
