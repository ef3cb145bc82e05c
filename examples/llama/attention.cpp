// FLASH_ATTN_EXT: its tensors and parameters as the arguments of one call. The cache is read in
// place.
#include <nadaraya/formats/fp8.hpp>
#include <nadaraya/formats/ggml.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/modifiers/formulas.hpp>
#include <nadaraya/product_bits.hpp>

#include "operators.hpp"

namespace backend {

/// `block_q1_0` and `block_q2_0`, which the library lacks.
template <int Bits>
struct FewBits {
  Eigen::half scale;
  std::array<std::uint8_t, 16> bytes;
};

}  // namespace backend

template <int Bits>
struct nadaraya::BlockFormat<backend::FewBits<Bits>> {
  static constexpr Index columns = 128 / Bits;

  static void decode(const backend::FewBits<Bits>& block, float* to) {
    const auto scale = static_cast<float>(block.scale);
    for (const std::uint8_t byte : block.bytes) {
      for (int shift = 0; shift < 8; shift += Bits) {
        const int n = byte >> shift & ((1 << Bits) - 1);
        *to++ = scale * static_cast<float>(Bits == 1 ? 2 * n - 1 : n - 1);
      }
    }
  }
};

namespace backend {
namespace {

template <class S>
nw::Heads<S> view_of(const ggml_tensor& x, nw::Axes shape) {
  return {static_cast<S*>(x.data),
          shape,
          {stride_of<S>(x, 3), stride_of<S>(x, 2), stride_of<S>(x, 1), 1}};
}

/// The keys and values. With `rows`, each item lists its own among those of one shared cache.
template <class K, class V>
struct Cache {
  const ggml_tensor& k;
  const ggml_tensor& v;
  const ggml_tensor* rows;

  [[nodiscard]] nw::KeyShape key_shape() const {
    return {rows != nullptr ? rows->ne[1] : k.ne[3], k.ne[2],
            rows != nullptr ? rows->ne[0] : k.ne[1], k.ne[0], v.ne[0]};
  }

  [[nodiscard]] nw::KeyRun<K, V> run_at(Index item, Index head, Index key) const {
    Index count = k.ne[1] - key;
    if (rows != nullptr) {
      const auto* const listed =
          static_cast<const std::int32_t*>(rows->data) + item * rows->ne[0] + key;
      const Index most = std::min<Index>(256, rows->ne[0] - key);
      for (count = 1; count < most && listed[0] >= 0 && listed[count] == listed[0] + count;)
        ++count;
      key = std::max(listed[0], 0);  // a negative row is padding, which the mask hides
      item = 0;
    }
    const auto run = [&]<class S>(const ggml_tensor& x) {
      const nw::Heads all = view_of<const S>(x, {x.ne[3], x.ne[2], x.ne[1], 1});
      return nw::RowRun<S>{&all(item, head, key, 0), all.strides().tokens};
    };
    return {run.template operator()<K>(k), run.template operator()<V>(v), count};
  }
};

/// All of a call that does not depend on the types of the cache.
struct Arguments {
  const ggml_tensor& node;
  nw::Heads<float> out;
  nw::Heads<const float> queries;
  nw::ScaledDot kernel;
  std::optional<nw::Softcap> softcap = {};
  std::optional<nw::Bias> mask = {};
  std::optional<nw::Sinks> sinks = {};
  std::optional<nw::ProductBits> bits = {};
};

template <class K, class V>
void attend_to(const Arguments& a, Resources& resources) {
  const Cache<K, V> cache{*a.node.src[1], *a.node.src[2], a.node.src[5]};
  nw::attention_into(a.out, a.queries, cache, a.kernel, a.softcap, a.mask, a.sinks, a.bits,
                     resources.team, resources.workspace);
}

template <ggml_type Number, class S>
struct Type {
  using Storage = S;
  static constexpr ggml_type number = Number;
  std::string_view name;
};

constexpr std::tuple types{Type<GGML_TYPE_F32, float>{"f32"},
                           Type<GGML_TYPE_F16, Eigen::half>{"f16"},
                           Type<GGML_TYPE_BF16, Eigen::bfloat16>{"bf16"},
                           Type<GGML_TYPE_F8_E4M3, nw::Fp8E4M3>{"f8_e4m3"},
                           Type<GGML_TYPE_Q8_0, nw::GgmlQ8>{"q8_0"},
                           Type<GGML_TYPE_Q5_0, nw::GgmlQ5>{"q5_0"},
                           Type<GGML_TYPE_Q5_1, nw::GgmlQ5Offset>{"q5_1"},
                           Type<GGML_TYPE_Q4_0, nw::GgmlQ4>{"q4_0"},
                           Type<GGML_TYPE_Q4_1, nw::GgmlQ4Offset>{"q4_1"},
                           Type<GGML_TYPE_IQ4_NL, nw::GgmlIq4Nl>{"iq4_nl"},
                           Type<GGML_TYPE_Q2_0, FewBits<2>>{"q2_0"},
                           Type<GGML_TYPE_Q1_0, FewBits<1>>{"q1_0"}};

void for_each_type(const auto& visit) {
  std::apply([&](auto... type) { (visit(type), ...); }, types);
}

/// Each pair of types costs compile time. Keys need more bits than values, so the mixed pairs are
/// those with keys of half or `q8_0`. It is null for the others.
auto function_for(ggml_type keys, ggml_type values) {
  void (*found)(const Arguments&, Resources&) = nullptr;
  for_each_type([&]<class K>(K) {
    for_each_type([&]<class V>(V) {
      if constexpr (K::number == V::number || K::number == GGML_TYPE_F16 ||
                    K::number == GGML_TYPE_Q8_0) {
        if (keys == K::number && values == V::number)
          found = attend_to<typename K::Storage, typename V::Storage>;
      }
    });
  });
  return found;
}

/// ggml's slopes of ALiBi. With a `max_bias` of 8 they are those of the paper.
std::vector<double> slopes_for(float max_bias, Index heads) {
  std::vector<double> slopes(max_bias > 0 ? static_cast<std::size_t>(heads) : 0);
  for (Index head = 0; double& slope : slopes)
    slope = std::pow(nw::Alibi::default_slope(head++, heads), max_bias / 8);
  return slopes;
}

bool can_attend(const ggml_tensor& node) {
  const ggml_tensor& q = *node.src[0];
  const ggml_tensor& k = *node.src[1];
  const ggml_tensor& v = *node.src[2];
  const ggml_tensor* const mask = node.src[3];
  const auto is_one_or = [](Index size, Index all) { return size == 1 || size == all; };
  // The fourth and the fifth parameter are only hints.
  return has_at_most(node, 6, 5) && q.type == GGML_TYPE_F32 && node.type == GGML_TYPE_F32 &&
         ggml_is_contiguous(&node) && function_for(k.type, v.type) != nullptr &&
         has_whole_rows(q) && has_whole_rows(k) && has_whole_rows(v) && k.ne[2] == v.ne[2] &&
         k.ne[3] == v.ne[3] && (node.src[5] != nullptr || k.ne[3] == q.ne[3]) &&
         (node.src[4] == nullptr || node.src[4]->type == GGML_TYPE_F32) &&
         (mask == nullptr || (mask->type == GGML_TYPE_F16 && has_whole_rows(*mask) &&
                              is_one_or(mask->ne[2], q.ne[2]) && is_one_or(mask->ne[3], q.ne[3])));
}

bool gains(const ggml_tensor& node) {
  const ggml_tensor& q = *node.src[0];
  const ggml_tensor& k = *node.src[1];
  // llama.cpp pads the keys to 256, of which half are in use on average.
  return k.type != GGML_TYPE_F16 || k.ne[1] != 256 || ggml_nelements(&q) > 1024;
}

void attend(const ggml_tensor& node, Resources& resources) {
  const ggml_tensor& q = *node.src[0];
  const ggml_tensor& k = *node.src[1];
  const ggml_tensor& v = *node.src[2];
  const auto parameter = [&](int i) { return std::bit_cast<float>(node.op_params[i]); };
  const Index heads = q.ne[2], queries = q.ne[1], width = v.ne[0];
  Arguments a{node,
              {static_cast<float*>(node.data),
               {q.ne[3], heads, queries, width},
               {queries * heads * width, width, heads * width, 1}},
              view_of<const float>(q, {q.ne[3], heads, queries, q.ne[0]}),
              {parameter(0)}};
  if (parameter(2) != 0) a.softcap.emplace(std::abs(parameter(2)));
  if (const ggml_tensor* const mask = node.src[3]) {
    const Index keys = node.src[5] != nullptr ? node.src[5]->ne[0] : k.ne[1];
    a.mask.emplace(view_of<const Eigen::half>(*mask, {mask->ne[3], mask->ne[2], queries, keys}),
                   slopes_for(parameter(1), heads));
  }
  if (const ggml_tensor* const sinks = node.src[4])
    a.sinks.emplace(Eigen::VectorXf::Map(static_cast<const float*>(sinks->data), heads));
  // With quantised keys ggml rounds the queries to 8 bits, so products of 16 are the more precise.
  const Index bits = resources.bits != 0 ? resources.bits : ggml_is_quantized(k.type) ? 16 : 32;
  if (bits < 32) a.bits.emplace(bits);
  function_for(k.type, v.type)(a, resources);
}

}  // namespace

const Operator flash_attention{GGML_OP_FLASH_ATTN_EXT, can_attend, gains, attend};

bool types_are_as_built() {
  bool are_same = true;
  for_each_type([&]<class T>(T type) {
    are_same = are_same && type.name == ggml_type_name(T::number) &&
               sizeof(typename T::Storage) == ggml_type_size(T::number);
  });
  return are_same;
}

}  // namespace backend
