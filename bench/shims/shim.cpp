// The library behind a C interface, so that Python can race it against its peers in one process.
#include "bench/shims/shim.hpp"

using namespace bench;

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
