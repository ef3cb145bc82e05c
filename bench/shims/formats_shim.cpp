// Decoding from each format, behind the C interface of shim.cpp.
#include "bench/shims/shim.hpp"

using namespace bench;

namespace {

template <class S>
std::optional<nw::KvCache<S>> kept_cache;

/// `bits` is 0 for exact products.
void attend(const Workload& w, Index bits, const float* q, float* out, const auto&... source) {
  const auto allowed = bits != 0 ? std::optional(nw::ProductBits{bits}) : std::nullopt;
  nw::attention_into(query_view(w, out), query_view(w, q), source..., allowed, threads(),
                     workspace());
}

template <class S>
void attend_token_major(const Workload& w, Index bits, const float* q, const void* k, const void* v,
                        float* out) {
  const Index dim = w.width / nw::detail::Format<S>::element_columns;
  const auto view = [&](const void* data) {
    return nw::Heads(static_cast<const S*>(data), {1, w.kv_heads, w.keys, dim},
                     {0, dim, w.kv_heads * dim, 1});
  };
  attend(w, bits, q, out, view(k), view(v));
}

/// The storages are float, half, int8 and Int4, in this order.
void with_cache(Index storage, const auto& use) {
  if (storage == 0) use(kept_cache<float>);
  if (storage == 1) use(kept_cache<Eigen::half>);
  if (storage == 2) use(kept_cache<std::int8_t>);
  if (storage == 3) use(kept_cache<nw::Int4>);
}

}  // namespace

/// Returns the cache's bytes.
EXPORTED double fill_cache(const Workload* w, Index storage, const float* k, const float* v) {
  Index bytes = 0;
  with_cache(storage, [&](auto& cache) {
    cache.emplace(nw::CacheOptions{w->kv_heads, w->width, w->width})
        .append(key_view(*w, k), key_view(*w, v));
    bytes = cache->bytes();
  });
  return static_cast<double>(bytes);
}

EXPORTED void cached_attention(const Workload* w, Index storage, Index bits, const float* q,
                               float* out) {
  with_cache(storage, [&](const auto& cache) { attend(*w, bits, q, out, cache.value()); });
}

/// The formats are half, fp8, q8_0 and q4_0, in this order.
EXPORTED void token_major_attention(const Workload* w, Index format, Index bits, const float* q,
                                    const void* k, const void* v, float* out) {
  constexpr std::array ways{attend_token_major<Eigen::half>, attend_token_major<nw::Fp8E4M3>,
                            attend_token_major<nw::GgmlQ8>, attend_token_major<nw::GgmlQ4>};
  ways.begin()[format](*w, bits, q, k, v, out);
}
