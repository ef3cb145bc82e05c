// A kernel of each family, on 1,024 queries and keys of 16 columns. All pairs are in reach.
#include <nadaraya/kernels/alignment.hpp>
#include <nadaraya/kernels/combined.hpp>
#include <nadaraya/kernels/compact.hpp>
#include <nadaraya/kernels/distance.hpp>
#include <nadaraya/kernels/lambda.hpp>
#include <nadaraya/kernels/mapped.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

void kernel(State& state, const auto& weight) {
  const Rows x = random_rows(1024, 16);
  Rows out = x;
  nw::Workspace workspace;
  time_calls(state, [&] { nw::smooth_into(out, x, x, x, weight, workspace); });
  count(state, "pairs/s", x.rows() * x.rows());
  // Those of the measure and of the sum, as for a dot product. The profile is not counted.
  count(state, "FLOP/s", 4 * x.rows() * x.size());
}

auto cauchy() {
  return nw::radial([](auto d2) { return 1 / (1 + d2); });
}
auto overlap() {
  return nw::pairwise([](const auto& q, const auto& k) { return q.cwiseAbs().dot(k.cwiseAbs()); });
}

BENCHMARK_CAPTURE(kernel, dot_softmax, nw::ScaledDot{});
BENCHMARK_CAPTURE(kernel, dot_polynomial, nw::Polynomial{});
BENCHMARK_CAPTURE(kernel, dot_sigmoid, nw::Sigmoid{});
BENCHMARK_CAPTURE(kernel, distance_gaussian, nw::Gaussian{2});
BENCHMARK_CAPTURE(kernel, distance_matern52, nw::Matern52{2});
BENCHMARK_CAPTURE(kernel, distance_lambda, cauchy());
BENCHMARK_CAPTURE(kernel, compact_epanechnikov, nw::Epanechnikov{8});
BENCHMARK_CAPTURE(kernel, mapped_cosine, nw::CosineSimilarity{});
BENCHMARK_CAPTURE(kernel, mapped_periodic, nw::Periodic{3, 2});
BENCHMARK_CAPTURE(kernel, additive_bahdanau,
                  nw::Bahdanau(random_rows(16, 16), random_rows(16, 16), random_rows(16, 1)));
BENCHMARK_CAPTURE(kernel, sum_of_two, nw::Gaussian{2} + nw::Matern52{2});
BENCHMARK_CAPTURE(kernel, pairwise_lambda, overlap());

}  // namespace
}  // namespace bench
