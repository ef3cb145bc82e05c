// Caches and gradients behind the C interface of shim.cpp.
#include "bench/races/shim.hpp"

using namespace bench;

namespace {

std::tuple<std::optional<nw::KvCache<float>>, std::optional<nw::KvCache<Eigen::half>>,
           std::optional<nw::KvCache<std::int8_t>>>
    caches;

}  // namespace

EXPORTED void fill_caches(const Workload* w, const float* k, const float* v) {
  std::apply(
      [&](auto&... cache) {
        (cache.emplace(nw::CacheOptions{w->kv_heads, w->width, w->width})
             .append(key_view(*w, k), key_view(*w, v)),
         ...);
      },
      caches);
}

EXPORTED void cached_attention(const Workload* w, Index storage_bytes, const float* q, float* out) {
  const auto attend = [&](const auto& cache) {
    nw::attention_into(query_view(*w, out), query_view(*w, q), cache.value(), threads(),
                       workspace());
  };
  if (storage_bytes == 4) attend(std::get<0>(caches));
  if (storage_bytes == 2) attend(std::get<1>(caches));
  if (storage_bytes == 1) attend(std::get<2>(caches));
}

/// The gradients are tokens x (heads * width), and stay valid until the next call.
EXPORTED void forward_and_backward(const Workload* w, const float* q, const float* k,
                                   const float* v, const float* gradient, const float** results) {
  static nw::Gradients<float> kept;
  const auto causal = w->causal != 0 ? std::optional(nw::Causal{}) : std::nullopt;
  static nw::Partial<float> saved;
  if (saved.out.rows() != w->queries || saved.out.cols() != w->heads * w->width) saved = {};
  nw::partial_into(saved, query_view(*w, q), key_view(*w, k), key_view(*w, v), nw::ScaledDot{},
                   causal, threads(), workspace());
  nw::backward_into(kept, query_view(*w, gradient), query_view(*w, q), key_view(*w, k),
                    key_view(*w, v), saved, causal, threads(), workspace());
  std::copy_n(std::array{kept.queries.data(), kept.keys.data(), kept.values.data()}.data(), 3,
              results);
}
