// Caches behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using namespace bench;

namespace {

std::tuple<std::optional<nw::KvCache<float>>, std::optional<nw::KvCache<Eigen::half>>,
           std::optional<nw::KvCache<std::int8_t>>, std::optional<nw::KvCache<nw::Int4>>>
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

/// `product_bits` is 0 for exact products.
EXPORTED void cached_attention(const Workload* w, Index storage_bits, Index product_bits,
                               const float* q, float* out) {
  const auto bits = product_bits != 0 ? std::optional(nw::ProductBits{product_bits}) : std::nullopt;
  const auto attend = [&](const auto& cache) {
    nw::attention_into(query_view(*w, out), query_view(*w, q), cache.value(), bits, threads(),
                       workspace());
  };
  if (storage_bits == 32) attend(std::get<0>(caches));
  if (storage_bits == 16) attend(std::get<1>(caches));
  if (storage_bits == 8) attend(std::get<2>(caches));
  if (storage_bits == 4) attend(std::get<3>(caches));
}
