// Smoothing and the estimators, at the sample's own points. The bandwidth is fixed, so that an
// exact sum takes quadratic time.
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/stats/bandwidth.hpp>
#include <nadaraya/stats/density.hpp>
#include <nadaraya/stats/gaussian_process.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

/// Uniform points, with a noisy wave along their first column.
struct Points {
  Eigen::MatrixXd x;
  Eigen::VectorXd y;

  Points(Index rows, Index columns)
      : x(Eigen::MatrixXd::Random(rows, columns)),
        y((4 * x.col(0)).array().sin() + 0.3 * Eigen::ArrayXd::Random(rows)) {}
};

template <class Call>
void time_points(State& state, Index columns, const Call& call) {
  const Points points(state.range(0), columns);
  time_calls(state, [&] { benchmark::DoNotOptimize(call(points.x, points.y)); });
  count(state, "points/s", points.y.size());
  count_bytes(state, (points.x.size() + points.y.size()) * Index{sizeof(double)});
  state.SetComplexityN(points.y.size());
}

void smooth_2_columns_by_points(State& state, std::optional<nw::Tolerance> tolerance) {
  time_points(state, 2, [&](const auto& x, const auto& y) {
    return nw::smooth(x, x, y, nw::Gaussian{0.2}, tolerance);
  });
}

void local_line(State& state, std::optional<nw::Tolerance> tolerance) {
  time_points(state, 1, [&](const auto& x, const auto& y) {
    return nw::KernelRegression(x, y, nw::Gaussian{0.05}, nw::Degree{1}, tolerance).predict(x);
  });
}

void lowess(State& state) {
  time_points(state, 1, [](const auto& x, const auto& y) {
    return nw::KernelRegression(x, y, nw::Tricube{}, nw::Degree{1}, nw::NearestNeighbors{200},
                                nw::Robust{})
        .predict(x);
  });
}

void confidence_band(State& state) {
  time_points(state, 1, [](const auto& x, const auto& y) {
    return nw::KernelRegression(x, y, nw::Gaussian{0.05}, nw::Degree{1}).confidence_band(x);
  });
}

void bandwidth_search(State& state) {
  time_points(state, 1, [](const auto& x, const auto& y) {
    return nw::cross_validate_bandwidth(x, y, nw::Gaussian{});
  });
}

void density_2_columns(State& state, std::optional<nw::Tolerance> tolerance) {
  time_points(state, 2, [&](const auto& x, const auto& /*y*/) {
    return nw::KernelDensity(x, nw::Gaussian{0.2}, tolerance).density(x);
  });
}

void gaussian_process_by_points(State& state) {
  time_points(state, 2, [](const auto& x, const auto& y) {
    return nw::GaussianProcess(x, y, nw::Gaussian{0.2}, {.noise_variance = 0.1})
        .log_marginal_likelihood();
  });
}

BENCHMARK_CAPTURE(smooth_2_columns_by_points, exact, std::nullopt)->Apply(growing<2048>);
BENCHMARK_CAPTURE(smooth_2_columns_by_points, to_6_digits, nw::Tolerance{1e-6})
    ->Apply(growing<16384, 4>);
BENCHMARK_CAPTURE(local_line, exact, std::nullopt)->ArgName("points")->Arg(10000);
BENCHMARK_CAPTURE(local_line, to_6_digits, nw::Tolerance{1e-6})->ArgName("points")->Arg(10000);
BENCHMARK_CAPTURE(density_2_columns, exact, std::nullopt)->ArgName("points")->Arg(10000);
BENCHMARK_CAPTURE(density_2_columns, to_6_digits, nw::Tolerance{1e-6})
    ->ArgName("points")
    ->Arg(10000);
BENCHMARK(lowess)->ArgName("points")->Arg(2000);
BENCHMARK(confidence_band)->ArgName("points")->Arg(2000);
BENCHMARK(bandwidth_search)->ArgName("points")->Arg(2000);
BENCHMARK(gaussian_process_by_points)->Apply(growing<512>);

}  // namespace
}  // namespace bench
