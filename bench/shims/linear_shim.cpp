// Linear attention behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using bench::Workload;

EXPORTED void linear_attention(const Workload* w, const float* q, const float* k, const float* v,
                               float* out) {
  const nw::Axes shape{1, w->heads, w->keys, w->width};
  nw::smooth_into(nw::Heads(out, shape), nw::Heads(q, shape), nw::Heads(k, shape),
                  nw::Heads(v, shape), nw::Features{nw::EluPlusOne{}}, nw::Causal{},
                  bench::threads(), bench::workspace());
}

/// The data is tokens x (heads * width), as transformers has it.
EXPORTED void gated_delta(const Workload* w, const float* q, const float* k, const float* v,
                          const float* log_gates, const float* beta, float* out) {
  const auto rows = [&](auto* data, Index width) {
    return nw::Matrix<float>::Map(data, w->keys, w->heads * width);
  };
  nw::MemoryState state({.heads = w->heads, .key_dim = w->width, .value_dim = w->width});
  nw::scan_into(rows(out, w->width), rows(q, w->width), rows(k, w->width), rows(v, w->width), state,
                nw::gated_delta_net(rows(log_gates, 1), rows(beta, 1)), nw::UnitLength{},
                nw::QueryScale{1 / std::sqrt(static_cast<double>(w->width))}, bench::threads(),
                bench::workspace());
}
