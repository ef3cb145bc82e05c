// What a Gaussian process is given, checked.
#pragma once

#include <new>

#include "nadaraya/stats/detail/process/dense.hpp"
#include "nadaraya/stats/detail/sample/sample.hpp"
#include "nadaraya/stats/progress.hpp"

#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

namespace nadaraya::detail {

/// Refuses a matrix that cannot fit, before it has filled the memory piece by piece.
/// The machine has to have so many bytes, and grant them in one piece, which stays untouched.
inline void require_memory(const char* call, double bytes, const char* what, const char* advice) {
  if (bytes < 0x1p28) return;
  double installed = 0x1p47;
#ifdef _SC_PHYS_PAGES
  if (const long pages = sysconf(_SC_PHYS_PAGES); pages > 0)
    installed = static_cast<double>(pages) * static_cast<double>(sysconf(_SC_PAGESIZE));
#endif
  void* const granted =
      bytes < installed ? ::operator new(static_cast<std::size_t>(bytes), std::nothrow) : nullptr;
  const bool fits = granted != nullptr;
  ::operator delete(granted);
  require(fits, call, what, " needs ", std::ceil(bytes / 1e8) / 10,
          " GB, which is more memory than there is: ", advice);
}

/// Checked copies of what a process is given.
template <class T>
struct ProcessSample {
  Matrix<T> x;
  Eigen::VectorX<T> y;  // less the prior mean
  Eigen::VectorX<T> known_noise;

  template <Dense X, Dense Y>
  ProcessSample(const char* call, const X& given_x, const Y& given_y,
                const GaussianProcessOptions& options, const NoiseVariances* noise)
      : x(given_x.template cast<double>()), known_noise(Eigen::VectorX<T>::Zero(x.rows())) {
    require_finite_rows(call, "x", x);
    require(x.rows() > 0 && given_y.rows() == x.rows() && given_y.cols() == 1, call,
            "x needs rows, and y one column of as many, but x has ", x.rows(), " and y is ",
            given_y.rows(), " x ", given_y.cols());
    require_positive(call, "the signal variance", options.signal_variance);
    require(is_finite(options.noise_variance) && options.noise_variance >= 0, call,
            "the noise variance must be finite and not negative, but is ", options.noise_variance);
    require_finite(call, "the prior mean", options.prior_mean);
    const Matrix<T> observed = given_y.template cast<double>();
    require_finite_rows(call, "y", observed);
    y = vector_of(x.rows(), [&](Index i) { return observed(i, 0) - options.prior_mean; });
    if (noise != nullptr)
      known_noise = one_for_each_row<T>(call, "a noise variance", *noise, x.rows());
    if (!options.iterative) return;
    const ConjugateGradients& limits = *options.iterative;
    require(0 < limits.tolerance && limits.tolerance < 1, call,
            "the tolerance must lie between 0 and 1, but is ", limits.tolerance);
    require(limits.max_iterations >= 0 && limits.preconditioner_rank >= 0, call,
            "the iterations and the rank must not be negative, but are ", limits.max_iterations,
            " and ", limits.preconditioner_rank);
    const auto rank = static_cast<double>(std::min(limits.preconditioner_rank, x.rows()));
    require_memory(call, sizeof(T) * (rank + 128) * static_cast<double>(x.rows()),
                   "the preconditioner", "lower its rank");
  }
};

template <class Argument>
concept NotProcessOptions = !std::convertible_to<Argument, GaussianProcessOptions>;

/// What serves a fit while it runs. The two pointers may be null.
struct FitHelpers {
  const Tolerance* tolerance;
  const Progress* progress;
  AnyExecutor executor;

  void report(std::string_view stage, Index step, double value) const {
    if (progress != nullptr) progress->report_stage(stage, step, value);
  }
};

template <class... Options>
FitHelpers helpers_among(Options&... options) {
  using Allowed = Takes<NoiseVariances, Tolerance, Progress, AnyExecutor>;
  static_assert(
      is_valid_option<Allowed::Mistaken<Options...>>,
      "nadaraya: a process takes NoiseVariances, Tolerance, Progress and an executor, each once");
  const Progress* const progress = option_among<Progress>(options...);
  require(progress == nullptr || progress->report_stage != nullptr, "GaussianProcess",
          "the function of its Progress has to take a stage, a step and a value");
  return {option_among<Tolerance>(options...), progress, executor_among(options...)};
}

}  // namespace nadaraya::detail
