// Top keys and selected blocks behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using namespace bench;

EXPORTED void top_keys(const Workload* w, Index by_distance, Index count, const float* q,
                       const float* k, Index* out) {
  const auto search = [&](const auto& kernel) {
    rows(out, w->queries, count) =
        nw::top_keys(query_view(*w, q), key_view(*w, k), kernel, count, threads(), workspace())
            .indices;
  };
  by_distance != 0 ? search(nw::Gaussian{}) : search(nw::ScaledDot{});
}

/// The queries are tokens x (heads * width), and the keys are of half, as in llama.cpp.
EXPORTED void indexer(const Workload* w, Index count, const float* q, const Eigen::half* k,
                      const float* weights, Index* out) {
  rows(out, w->queries, count) =
      nw::top_keys(nw::heads(rows(q, w->queries, w->heads * w->width), w->heads),
                   rows(k, w->keys, w->width), nw::Relu{.scale = 1}, count,
                   nw::HeadWeights{rows(weights, w->queries, w->heads)}, nw::Causal{}, threads(),
                   workspace())
          .indices;
}

/// With no lists it is the dense call. `pass` is 0 for the forward pass, and 1 for the backward
/// pass after it. It writes the last query's output, or its gradient.
EXPORTED void on_blocks(const Workload* w, Index pass, Index block, Index length,
                        const Index* lists, const float* q, const float* k, const float* v,
                        float* out) {
  static std::array<nw::Partial<float>, 2> parts;
  static nw::Gradients<float> of;
  nw::Partial<float>& part = parts.at(length > 0 ? 1 : 0);
  std::optional<nw::SelectedBlocks> selected;
  if (length > 0)
    selected.emplace(rows(lists, w->queries, w->kv_heads * length), block, w->kv_heads);
  const auto with = [&](const auto& call) {
    call(query_view(*w, q), key_view(*w, k), key_view(*w, v), nw::Causal{}, selected, threads(),
         workspace());
  };
  if (pass == 0) with([&](auto&&... all) { nw::partial_into(part, all..., nw::ScaledDot{}); });
  if (pass == 1)
    with([&](auto&&... all) { nw::backward_into(of, query_view(*w, q), all..., part); });
  const nw::Matrix<float>& result = pass == 0 ? part.out : of.queries;
  rows(out, 1, result.cols()) = result.bottomRows(1);
}
