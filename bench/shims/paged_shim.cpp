// An engine's pages, lists of keys, and appending, behind the C interface of shim.cpp. There are 32
// query heads and 8 key heads of width 128.
#include "bench/shims/shim.hpp"

using namespace bench;

namespace {

using Stored = Eigen::bfloat16;

auto rows_at(auto* data, Index count) {
  return nw::Heads(data, {1, 32, count, 128}, {0, 128, 4096, 1});
}

template <class Storage>
void append_to(Index is_fresh, const nw::Heads<const float>& k, const nw::Heads<const float>& v) {
  static nw::KvCache<Storage> kept({8, 128, 128});
  if (is_fresh != 0) kept = nw::KvCache<Storage>({8, 128, 128});
  kept.clear();
  kept.reserve(k.shape().tokens);
  kept.append(k, v);
}

}  // namespace

/// The keys are [batch, 8, keys, 128].
EXPORTED void attend_contiguous(Index batch, Index keys, Index queries, const float* q,
                                const Stored* k, const Stored* v, float* out) {
  const nw::Axes shape{batch, 32, queries, 128}, strides{queries * 4096, 128, 4096, 1};
  nw::attention_into(nw::Heads(out, shape, strides), nw::Heads(q, shape, strides),
                     nw::Heads(k, {batch, 8, keys, 128}), nw::Heads(v, {batch, 8, keys, 128}),
                     nw::Causal{}, threads(), workspace());
}

/// `pool` has the four sizes of a pool, and then its strides.
EXPORTED void attend_paged(Index batch, Index keys, Index queries, const float* q, const Stored* k,
                           const Stored* v, const nw::Axes* pool, const std::int32_t* table,
                           float* out) {
  const nw::PagedKeys paged(nw::Heads(k, pool[0], pool[1]), nw::Heads(v, pool[0], pool[1]),
                            nw::Matrix<std::int32_t>::Map(table, batch, keys / pool[0].tokens),
                            keys, queries);
  nw::attention_into(rows_at(out, batch * queries), rows_at(q, batch * queries), paged,
                     nw::Causal{}, threads(), workspace());
}

EXPORTED void attend_selected(Index keys, Index count, const float* q, const Stored* k,
                              const Stored* v, const std::int32_t* indices, float* out) {
  nw::attention_into(rows_at(out, 1), rows_at(q, 1), nw::Heads(k, {1, 8, keys, 128}),
                     nw::Heads(v, {1, 8, keys, 128}),
                     nw::SelectedKeys{nw::Matrix<std::int32_t>::Map(indices, 1, count)}, threads(),
                     workspace());
}

/// The storages are float, half, bfloat16, int8 and Int4, in this order.
EXPORTED void append_tokens(Index storage, Index is_fresh, Index tokens, const float* k,
                            const float* v) {
  constexpr std::array append{append_to<float>, append_to<Eigen::half>, append_to<Eigen::bfloat16>,
                              append_to<std::int8_t>, append_to<nw::Int4>};
  const nw::Axes shape{1, 8, tokens, 128}, strides{0, 128, 1024, 1};
  append.begin()[storage](is_fresh, {k, shape, strides}, {v, shape, strides});
}
