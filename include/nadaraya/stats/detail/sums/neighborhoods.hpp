// The sums of an estimator with `NearestNeighbors`, in which each query has its own bandwidth.
#pragma once

#include "nadaraya/stats/detail/sums/crowds.hpp"
#include "nadaraya/stats/detail/sums/neighbors.hpp"
#include "nadaraya/stats/detail/sums/pass.hpp"

namespace nadaraya::detail {

/// An interface, so that only an estimator that names the option compiles the class below.
template <class T>
struct Neighborhoods {
  virtual ~Neighborhoods() = default;

  /// See `CommonUnits::bandwidth`.
  [[nodiscard]] virtual const Bandwidth& units() const = 0;
  virtual void run(const PassLoop<T>& loop, const AnyKernel<T>& kernel, Variables<T> v) const = 0;
  /// See `Crowds::sum_others`.
  virtual void sum_others(const Variables<T>& v, int power,
                          Callback<Index, const T*> take) const = 0;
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
    const PaddedColumns<T> both = with_logs(keys.given_weights);
    const Matrix<T> merged = in_units_(keys.at.x);
    loop.run(
        *adapted, const_view_of(queries), view_keys(merged),
        {v.queries, keys.at, keys.y, v.basis, both.column(0), both.column(1), v.left_out, v.units});
  }

  void sum_others(const Variables<T>& v, int power, Callback<Index, const T*> take) const override {
    crowds_.sum_others(v, power, take);
  }

 private:
  Index count_;
  Crowds<T> crowds_;
  CommonUnits<T> in_units_;
};

}  // namespace nadaraya::detail
