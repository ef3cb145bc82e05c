// The sums of an estimator with `NearestNeighbors`, in which each query has its own bandwidth.
#pragma once

#include "nadaraya/stats/detail/sums/crowds.hpp"
#include "nadaraya/stats/detail/sums/neighbors.hpp"
#include "nadaraya/stats/detail/sums/pass.hpp"

namespace nadaraya::detail {

/// An interface, so that only an estimator that names the option compiles the class below.
template <class T>
struct Neighborhoods {
  Bandwidth units = 1.0;  // of the columns; see `in_scale_of`

  virtual ~Neighborhoods() = default;

  /// `weights` multiply the kernel's, for each row of the sample.
  virtual void run(const PassLoop<T>& loop, const AnyKernel<T>& kernel, const Sample<T>& sample,
                   const Eigen::VectorX<T>& weights, Variables<T> v) const = 0;
  /// See `Crowds::sum_others`.
  virtual void sum_others(const Eigen::VectorX<T>& weights, const PaddedColumns<T>& y, int power,
                          Callback<Index, const T*> take) const = 0;
};

template <class T>
class NearestRows final : public Neighborhoods<T> {
 public:
  NearestRows(const Sample<T>& sample, const Bandwidth& bandwidth, Index count)
      : count_(count), crowds_(sample.at, count) {
    this->units = in_scale_of(bandwidth, sample);
  }

  static std::shared_ptr<const Neighborhoods<T>> make(const Sample<T>& sample,
                                                      const Bandwidth& bandwidth, Index count) {
    return std::make_shared<NearestRows>(sample, bandwidth, count);
  }

  void run(const PassLoop<T>& loop, const AnyKernel<T>& kernel, const Sample<T>& sample,
           const Eigen::VectorX<T>& weights, Variables<T> v) const override {
    v.units = &this->units;
    const CommonUnits<T> in_units(sample, this->units);
    const Matrix<T> queries = in_units(v.queries.x);
    const Matrix<T> points = in_units(sample.at.x);
    const Index rank = std::min(count_ + (v.left_out ? 1 : 0), sample.size());
    Eigen::VectorX<T> radii = neighbor_distances(queries, points, rank, loop.executor);
    for (T& radius : radii) radius = std::max<T>(radius * (1 + 1e-12), 1e-100);
    const SharedKernel<T> adapted = kernel.with_bandwidth(per_query(radii));
    if (crowds_.empty()) return loop.run(*adapted, const_view_of(queries), view_keys(points), v);

    Sample<T> keys = sample;
    keys.y = v.y;
    keys.given_weights = weights;
    keys = crowds_.merged(std::move(keys), loop.power);
    const PaddedColumns<T> both = with_logs(keys.given_weights);
    const Matrix<T> merged = in_units(keys.at.x);
    loop.run(
        *adapted, const_view_of(queries), view_keys(merged),
        {v.queries, keys.at, keys.y, v.basis, both.column(0), both.column(1), v.left_out, v.units});
  }

  void sum_others(const Eigen::VectorX<T>& weights, const PaddedColumns<T>& y, int power,
                  Callback<Index, const T*> take) const override {
    crowds_.sum_others(weights, y, power, take);
  }

 private:
  Index count_;
  Crowds<T> crowds_;
};

}  // namespace nadaraya::detail
