// Log weights, gradients and Sinkhorn's algorithm behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using bench::rows;

namespace {

/// A tolerance of 0 is none.
std::optional<nw::Tolerance> tolerance_of(double e) {
  return e > 0 ? std::optional(nw::Tolerance{e}) : std::nullopt;
}

}  // namespace

EXPORTED void weighted_means(Index has_logs, Index n, Index width, double h, const float* x,
                             const float* y, const float* v, const float* logs, float* out) {
  const auto bias = has_logs != 0 ? std::optional(nw::Bias{rows(logs, 1, n)}) : std::nullopt;
  nw::smooth_into(rows(out, n), rows(x, n, width), rows(y, n, width), rows(v, n), nw::Gaussian{h},
                  bias);
}

/// Writes the queries' gradient, with v as that of the result. With no bandwidth it is softmax.
EXPORTED void query_gradients(Index n, Index width, Index values, double h, const float* x,
                              const float* y, const float* v, float* out) {
  const auto with = [&](const auto& kernel) {
    rows(out, n, width) = nw::backward(rows(v, n, values), rows(x, n, width), rows(y, n, width),
                                       rows(v, n, values), kernel)
                              .queries;
  };
  h > 0 ? with(nw::Gaussian{h}) : with(nw::ScaledDot{});
}

EXPORTED void plane_gradients(Index n, double h, double tolerance, const double* x, const double* v,
                              double* out) {
  rows(out, n, 2) = nw::backward(rows(v, n), rows(x, n, 2), rows(x, n, 2), rows(v, n),
                                 nw::Gaussian{h}, tolerance_of(tolerance))
                        .queries;
}

/// GeomLoss's steps for two clouds of n points in space: a round of averaged updates for each blur,
/// and then a plain one. It writes the gradient of the cost in x.
EXPORTED void sinkhorn(Index n, Index rounds, double tolerance, const double* blurs, const float* x,
                       const float* y, float* out) {
  using Row = Eigen::RowVectorXf;
  const nw::Matrix<float> values = nw::Matrix<float>::Zero(n, 1);
  const float share = 1 / static_cast<float>(n);
  Row logs;
  nw::Partial<float> sums;
  // -e log sum_j share exp((g_j - |a_i - b_j|^2 / 2) / e), with e = blur^2
  const auto soft_minimum = [&](double blur, const float* a, const float* b, const Row& g) -> Row {
    const auto e = static_cast<float>(blur * blur);
    logs = g.array() / e + std::log(share);
    sums = nw::partial(rows(a, n, 3), rows(b, n, 3), values, nw::Gaussian{blur}, nw::Bias{logs},
                       tolerance_of(tolerance));
    return -e * sums.log_weight.transpose();
  };
  Row f = soft_minimum(blurs[0], x, y, Row::Zero(n));
  Row g = soft_minimum(blurs[0], y, x, Row::Zero(n));
  for (Index round = 0; round < rounds; ++round) {
    const Row next = soft_minimum(blurs[round], x, y, g);
    g = (g + soft_minimum(blurs[round], y, x, f)) / 2;
    f = (f + next) / 2;
  }
  const double blur = blurs[rounds - 1];
  soft_minimum(blur, y, x, f);
  soft_minimum(blur, x, y, g);
  const nw::Partial<float> of_sums{
      values, nw::Matrix<float>::Constant(n, 1, -static_cast<float>(blur * blur) * share)};
  rows(out, n, 3) = nw::backward(of_sums, rows(x, n, 3), rows(y, n, 3), values, nw::Gaussian{blur},
                                 nw::Bias{logs}, sums)
                        .queries;
}
