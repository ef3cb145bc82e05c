// Kernel density: the mean weight of the sample at a query, over the integral of the kernel.
#pragma once

#include "nadaraya/stats/detail/density/density_model.hpp"

namespace nadaraya {

/// For any kernel of the distance. It keeps a copy of the sample, and works in double. A query that
/// is not finite gets NaN. Each call with queries may end in an executor, throws on a wrong width,
/// and answers queries of float in float.
template <Kernel K>
class KernelDensity {
  using T = detail::DoubleFor<K>;

  static_assert(detail::HasRadialProfile<K>,
                "nadaraya: a density needs a kernel of the distance that is never negative");

 public:
  /// x is rows x columns. With a bandwidth `per_key`, each row's kernel integrates to 1. The
  /// options are `SampleWeights`, `Bounds`, a `BandwidthMatrix` and a `Tolerance`. Throws if the
  /// kernel has no finite integral, and names a row with weight that is not finite or lies outside
  /// the bounds.
  template <detail::Dense X, class... Options>
  KernelDensity(const X& x, K kernel, const Options&... options)
      : model_(x, detail::erased(std::move(kernel)), options...) {
    using Takes = detail::Takes<SampleWeights, Bounds, BandwidthMatrix, Tolerance>;
    static_assert(detail::is_valid_option<Takes::Mistaken<Options...>>,
                  "nadaraya: a density takes SampleWeights, Bounds, BandwidthMatrix and Tolerance, "
                  "each once");
  }

  /// mean_j w(q, x_j) / integral of w, for each row q. With `Bounds`, the mass beyond a bound is
  /// reflected over it, and the density outside is 0.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> density(const Q& queries,
                                                            E&&... executor) const {
    Eigen::VectorX<T> out = model_.log_density(queries, detail::executor_among(executor...));
    detail::exponentiate_all(out.data(), out.size());
    return detail::answer<Q>(std::move(out));
  }

  /// Its log, which does not underflow far from the data, and is -inf out of a compact kernel's
  /// reach.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> log_density(const Q& queries,
                                                                E&&... executor) const {
    return detail::answer<Q>(model_.log_density(queries, detail::executor_among(executor...)));
  }

  /// The integral of the density up to each query, which may be infinite. Its error is absolute:
  /// about 1e-14, or the `Tolerance`. Throws unless the sample has one column.
  template <detail::Dense Q, detail::ExecutorOption... E>
  [[nodiscard]] Eigen::VectorX<detail::AnswerTo<Q>> cdf(const Q& queries, E&&... executor) const {
    return detail::answer<Q>(
        model_.cdf(detail::padded_copy(queries), detail::executor_among(executor...)));
  }

  /// count x columns: random points with this density. The seed alone decides them.
  [[nodiscard]] Matrix<T> draw(Index count, std::uint64_t seed) const {
    return model_.draw(count, seed);
  }

 private:
  detail::DensityModel<T> model_;
};

}  // namespace nadaraya
