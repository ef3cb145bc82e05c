// The library behind a C interface, so that Python can race it against its peers in one process.
#include "bench/shim.hpp"

namespace {

using bench::threads;
using bench::Workload;
using bench::workspace;

template <class T>
nw::Heads<T> query_view(const Workload& w, T* data) {
  return {data, {1, w.heads, w.queries, w.width}};
}

nw::Heads<const float> key_view(const Workload& w, const float* data) {
  return {data, {1, w.kv_heads, w.keys, w.width}};
}

std::tuple<std::optional<nw::KvCache<float>>, std::optional<nw::KvCache<Eigen::half>>,
           std::optional<nw::KvCache<std::int8_t>>>
    caches;

}  // namespace

EXPORTED const char* isa() { return nw::isa().data(); }
EXPORTED void set_threads(Index count) { threads() = nw::Threads(count); }
EXPORTED double flops(const Workload* w) { return w->flops(); }

EXPORTED double spin_fma(Index rounds) {
  std::atomic<double> total = 0;
  threads().parallel_for(threads().concurrency(),
                         [&](Index) { total = threads().concurrency() * bench::spin_fma(rounds); });
  return total;
}

EXPORTED void read_both(const float* a, const float* b, Index count) {
  const Index part = count / 32;
  threads().parallel_for(32, [&](Index i) {
    [[maybe_unused]] const volatile float kept = bench::read_both(a + i * part, b + i * part, part);
  });
}

EXPORTED void attention(const Workload* w, const float* q, const float* k, const float* v,
                        float* out) {
  w->with_options([&](const auto&... options) {
    nw::attention_into(query_view(*w, out), query_view(*w, q), key_view(*w, k), key_view(*w, v),
                       options..., threads(), workspace());
  });
}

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
  const auto saved = nw::partial(query_view(*w, q), key_view(*w, k), key_view(*w, v),
                                 nw::ScaledDot{}, causal, threads(), workspace());
  kept = nw::backward(query_view(*w, gradient), query_view(*w, q), key_view(*w, k), key_view(*w, v),
                      saved, causal, threads(), workspace());
  std::copy_n(std::array{kept.queries.data(), kept.keys.data(), kept.values.data()}.data(), 3,
              results);
}
