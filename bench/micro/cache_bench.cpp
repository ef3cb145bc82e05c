// Keys as a model keeps them: a cache in each format, ggml's blocks, and pages. All have 8 key
// heads of 128 and 8,192 keys, which one token with 32 query heads reads.
#include <nadaraya/formats/fp8.hpp>
#include <nadaraya/formats/ggml.hpp>
#include <nadaraya/product_bits.hpp>
#include <nadaraya/transformer/cache_attention.hpp>
#include <nadaraya/transformer/paged_keys.hpp>

#include "bench/micro/support.hpp"

namespace bench {
namespace {

constexpr Index held_keys = 8192;
constexpr Index key_columns = 8 * 128;

void time_decoding(State& state, Index bytes, const auto&... keys_and_options) {
  const Rows q = random_rows(1, 32 * 128);
  Rows out = q;
  nw::Workspace workspace;
  time_calls(state,
             [&] { nw::attention_into(out, nw::heads(q, 32), keys_and_options..., workspace); });
  count(state, "FLOP/s", 4 * q.cols() * held_keys);
  count_bytes(state, bytes);
}

template <class Storage>
nw::KvCache<Storage> empty_cache() {
  return nw::KvCache<Storage>({.heads = 8, .key_dim = 128, .value_dim = 128});
}

template <class Storage, int... Bits>
void cache_decode(State& state) {
  auto cache = empty_cache<Storage>();
  cache.append(random_rows(held_keys, key_columns), random_rows(held_keys, key_columns));
  time_decoding(state, cache.bytes(), cache, nw::ProductBits{Bits}...);
}

/// The bytes are those of the floats that it reads.
template <class Storage>
void cache_append_512_tokens(State& state) {
  const Rows rows = random_rows(512, key_columns);
  time_calls(state, [&] { empty_cache<Storage>().append(rows, rows); });
  count_bytes(state, 2 * rows.size() * Index{sizeof(float)});
}

/// Token-major, as in llama.cpp. The time does not depend on the numbers, so all blocks are 0.
template <class Block, int... Bits>
void ggml_decode(State& state) {
  const std::vector<Block> k(held_keys * key_columns / 32);
  const std::vector<Block> v = k;
  const auto view = [](const std::vector<Block>& blocks) {
    return nw::Heads<const Block>(blocks.data(), {1, 8, held_keys, 4}, {0, 4, 32, 1});
  };
  time_decoding(state, 2 * std::ssize(k) * Index{sizeof(Block)}, view(k), view(v),
                nw::ProductBits{Bits}...);
}

/// In bfloat16, with the pages scattered over the pool.
void paged_decode(State& state) {
  const Index tokens = state.range(0);
  const Index pages = held_keys / tokens;
  const nw::Matrix<Eigen::bfloat16> k = random_rows(held_keys, key_columns).cast<Eigen::bfloat16>();
  const nw::Matrix<Eigen::bfloat16> v = k;
  const auto pool = [&](const auto& rows) {
    return nw::Heads(rows.data(), {pages, 8, tokens, 128});
  };
  const Eigen::MatrixXi table = Eigen::MatrixXi::NullaryExpr(
      1, pages, [&](Index, Index page) { return static_cast<int>(page * 389 % pages); });
  time_decoding(state, 4 * k.size(), nw::PagedKeys(pool(k), pool(v), table, {held_keys}, {1}));
}

BENCHMARK(cache_decode<float>);
BENCHMARK(cache_decode<Eigen::half>);
BENCHMARK(cache_decode<Eigen::bfloat16>);
BENCHMARK(cache_decode<nw::Fp8E4M3>);
BENCHMARK(cache_decode<std::int8_t>);
BENCHMARK(cache_decode<nw::Int4>);
BENCHMARK(cache_append_512_tokens<float>);
BENCHMARK(cache_append_512_tokens<Eigen::half>);
BENCHMARK(cache_append_512_tokens<Eigen::bfloat16>);
BENCHMARK(cache_append_512_tokens<std::int8_t>);
BENCHMARK(cache_append_512_tokens<nw::Int4>);
BENCHMARK(cache_decode<std::int8_t, 8>)->Name("cache_decode<std::int8_t>/ProductBits:8");
BENCHMARK(cache_decode<nw::Int4, 8>)->Name("cache_decode<nw::Int4>/ProductBits:8");
BENCHMARK(ggml_decode<nw::GgmlQ8>);
BENCHMARK(ggml_decode<nw::GgmlQ4>);
BENCHMARK(ggml_decode<nw::GgmlQ8, 8>)->Name("ggml_decode<nw::GgmlQ8>/ProductBits:8");
BENCHMARK(ggml_decode<nw::GgmlQ4, 8>)->Name("ggml_decode<nw::GgmlQ4>/ProductBits:8");
BENCHMARK(paged_decode)->ArgName("page_tokens")->Arg(1)->Arg(16)->Arg(256);

}  // namespace
}  // namespace bench
