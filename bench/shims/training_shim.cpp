// Forward plus backward behind the C interface of shim.cpp. Each function writes the addresses of
// its gradients, which last until its next call.
#include "bench/shims/shim.hpp"

using namespace bench;

namespace {

template <class... Options>
void train(const Workload& w, const float* q, const float* k, const float* v, const float* gradient,
           const float** results, const Options&... options) {
  static nw::Gradients<float> kept;
  static nw::Partial<float> saved;
  const auto causal = w.causal != 0 ? std::optional(nw::Causal{}) : std::nullopt;
  nw::partial_into(saved, query_view(w, q), key_view(w, k), key_view(w, v), options..., causal,
                   threads(), workspace());
  nw::backward_into(kept, query_view(w, gradient), query_view(w, q), key_view(w, k), key_view(w, v),
                    options..., saved, causal, threads(), workspace());
  std::ranges::copy(std::array{kept.queries.data(), kept.keys.data(), kept.values.data()}, results);
}

}  // namespace

EXPORTED void forward_and_backward(const Workload* w, double dropout, const float* q,
                                   const float* k, const float* v, const float* gradient,
                                   const float** results) {
  train(*w, q, k, v, gradient, results, nw::ScaledDot{}, nw::Dropout{dropout, 1});
}

EXPORTED void train_linear(const Workload* w, const float* q, const float* k, const float* v,
                           const float* gradient, const float** results) {
  train(*w, q, k, v, gradient, results, nw::Features{nw::EluPlusOne{}});
}

/// The backward pass alone, with a bias of queries x keys for all heads.
EXPORTED void bias_gradient(const Workload* w, Index is_wanted, const float* q, const float* bias) {
  static nw::Gradients<float> kept;
  const auto x = query_view(*w, q);
  nw::backward_into(kept, x, x, x, x, nw::Bias{nw::Matrix<float>::Map(bias, w->queries, w->keys)},
                    nw::Wanted{.modifiers = is_wanted != 0}, threads(), workspace());
}

namespace {

std::optional<nw::MemoryGradients<float>> of_memory;

}  // namespace

EXPORTED void free_gradients() { of_memory.reset(); }

/// The data is tokens x (heads * width), as transformers has it.
EXPORTED void train_gated_delta(const Workload* w, const float* q, const float* k, const float* v,
                                const float* log_gates, const float* beta, const float* gradient,
                                const float** results) {
  const auto rows = [&](const float* data, Index width) {
    return nw::Matrix<float>::Map(data, w->keys, w->heads * width);
  };
  free_gradients();
  const nw::MemoryState first({.heads = w->heads, .key_dim = w->width, .value_dim = w->width});
  const auto rule = nw::gated_delta_net(rows(log_gates, 1), rows(beta, 1));
  const nw::QueryScale scale{1 / std::sqrt(static_cast<double>(w->width))};
  nw::MemoryState state = first;
  [[maybe_unused]] const nw::Matrix<float> out =
      nw::scan(rows(q, w->width), rows(k, w->width), rows(v, w->width), state, rule,
               nw::UnitLength{}, scale, threads());
  const auto& g = of_memory.emplace(nw::backward(rows(gradient, w->width), rows(q, w->width),
                                                 rows(k, w->width), rows(v, w->width), first, rule,
                                                 nw::UnitLength{}, scale, threads()));
  std::ranges::copy(
      std::array{g.queries.data(), g.keys.data(), g.values.data(), g.forget.data(), g.write.data()},
      results);
}
