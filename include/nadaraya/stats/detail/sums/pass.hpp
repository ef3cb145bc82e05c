// Runs a pass on the tiles. With `NearestNeighbors`, each query has its own bandwidth.
#pragma once

#include "nadaraya/stats/detail/sums/any_kernel.hpp"
#include "nadaraya/stats/detail/sums/neighbors.hpp"

namespace nadaraya::detail {

/// The loop that a pass runs on its tiles: that of the moments, or of the variances.
template <class T>
struct PassLoop {
  const char* call;
  const AnyExecutor& executor;
  int power;  // of the weights in its sums
  Callback<const Schedule<T>&, const Variables<T>&> body;
  Callback<Index, const T*> take_crowded;  // see `Crowds::sum_others`

  /// The kernel sees these queries and keys, and the polynomial those of `v`.
  void run(const AnyKernel<T>& kernel, const Heads<const T>& queries, const ViewKeys<T, T>& keys,
           const Variables<T>& v) const {
    kernel.bind(call, queries, keys, [&](Call<T>& bound, const auto& /*keys*/) {
      bound.params.executor = executor;
      body(Schedule<T>(bound.params, bound.workspace), v);
    });
  }
};

/// An interface, so that only an estimator that names the option compiles the class below.
template <class T>
struct Neighborhoods {
  virtual ~Neighborhoods() = default;

  /// See `CommonUnits::bandwidth`.
  [[nodiscard]] virtual const Bandwidth& units() const = 0;
  virtual void run(const PassLoop<T>& loop, const AnyKernel<T>& kernel, Variables<T> v) const = 0;
};

template <class T>
class NearestRows final : public Neighborhoods<T> {
 public:
  NearestRows(const Sample<T>& sample, const Bandwidth& bandwidth, Index count)
      : count_(count), crowds_(sample.at, count), in_units_(sample, bandwidth) {}

  static std::shared_ptr<const Neighborhoods<T>> make(const Sample<T>& sample,
                                                      const Bandwidth& bandwidth, Index count) {
    return std::make_shared<NearestRows>(sample, bandwidth, count);
  }

  [[nodiscard]] const Bandwidth& units() const override { return in_units_.bandwidth(); }

  void run(const PassLoop<T>& loop, const AnyKernel<T>& kernel, Variables<T> v) const override {
    v.units = &units();
    const Matrix<T> queries = in_units_(v.queries.x);
    const Matrix<T> points = in_units_(v.keys.x);
    const Index rank = std::min(count_ + (v.left_out ? 1 : 0), v.keys.size());
    Eigen::VectorX<T> radii = neighbor_distances(queries, points, rank, loop.executor);
    for (T& radius : radii) radius = std::max<T>(radius * (1 + 1e-12), 1e-100);
    const SharedKernel<T> adapted = kernel.with_bandwidth(per_query(radii));
    if (crowds_.empty()) return loop.run(*adapted, const_view_of(queries), view_keys(points), v);

    const Sample<T> keys = crowds_.merged(v, loop.power);
    const PaddedColumns<T> weights = with_logs(keys.given_weights);
    const Matrix<T> merged = in_units_(keys.at.x);
    loop.run(*adapted, const_view_of(queries), view_keys(merged),
             {v.queries, keys.at, keys.y, v.basis, weights, v.left_out, v.units});
    if (v.left_out) crowds_.sum_others(v, loop.power, loop.take_crowded);
  }

 private:
  Index count_;
  Crowds<T> crowds_;
  CommonUnits<T> in_units_;
};

}  // namespace nadaraya::detail
