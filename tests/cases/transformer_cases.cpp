// The families `rope`, `onnx_rotary` and `layers`.
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/transformer/latent_attention.hpp>
#include <nadaraya/transformer/multi_head_attention.hpp>

#include "tests/cases/scoring.hpp"

namespace cases {
namespace {

nw::RopeScaling scaling_of(const Case& c) {
  const std::string type = c.text("rope_type");
  const auto number = [&](const std::string& key) { return c.number("rope_" + key); };
  const auto list = [&](const std::string& name) {
    const Eigen::VectorXd factors = c.vector<double>(name);
    return std::vector<double>(factors.begin(), factors.end());
  };
  const double factor = number("factor").value_or(1);
  const Index length = c.integer("rope_original_max_positions");
  if (type == "default" || type == "linear") return nw::LinearScaling{factor};
  if (type == "dynamic") return nw::DynamicNtkScaling{factor, length};
  if (type == "llama3")
    return nw::Llama3Scaling{factor, length, number("low_freq_factor").value(),
                             number("high_freq_factor").value()};
  if (type == "longrope")
    return nw::LongRopeScaling{factor, length, list("rope_short_factor"), list("rope_long_factor"),
                               number("attention_factor")};
  if (type != "yarn") throw Skip("the RoPE type " + type + " is not supported");
  return nw::YarnScaling{factor,
                         length,
                         number("beta_fast").value_or(32),
                         number("beta_slow").value_or(1),
                         c.integer("rope_truncate", 1) != 0,
                         number("attention_factor"),
                         number("mscale"),
                         number("mscale_all_dim")};
}

std::optional<nw::Rope> rope_of(const Case& c, Index head_dim) {
  if (c.text("rope_type").empty()) return std::nullopt;
  return nw::Rope({head_dim, c.integer("rotary_dim"), c.number("rope_theta").value(),
                   c.text("rope_layout") == "half" ? nw::Pairing::halves : nw::Pairing::interleaved,
                   scaling_of(c)});
}

class Weights {
 public:
  explicit Weights(const Case& c) : case_(c), prefix_(c.text("prefix")) {}

  [[nodiscard]] bool has(const std::string& name) const { return case_.has(prefix_ + name); }
  [[nodiscard]] nw::Matrix<float> matrix(const std::string& name) const {
    return has(name) ? case_.matrix(prefix_ + name) : nw::Matrix<float>();
  }
  [[nodiscard]] nw::Projection<> projection(const std::string& name) const {
    return {matrix(name + ".weight"), matrix(name + ".bias")};
  }
  [[nodiscard]] nw::RmsNorm norm(const std::string& name) const {
    return {matrix(name + ".weight"), case_.number("rms_eps").value_or(0)};
  }

 private:
  const Case& case_;
  std::string prefix_;
};

nw::MultiHeadParts<> parts_of(const Case& c, const Weights& w) {
  const std::string architecture = c.text("architecture");
  const Index heads = c.integer("heads");
  const Index size = heads * c.integer("head_dim");
  const auto third = [&](const std::string& name, Index i) {
    return w.has(name) ? w.matrix(name).middleCols(i * size, size).eval() : nw::Matrix<float>();
  };
  if (architecture == "gpt2") {
    const auto part = [&](Index i) {
      return nw::Projection<>(Eigen::MatrixXf(third("c_attn.weight", i).transpose()),
                              third("c_attn.bias", i));
    };
    return {heads,
            part(0),
            part(1),
            part(2),
            {Eigen::MatrixXf(w.matrix("c_proj.weight").transpose()), w.matrix("c_proj.bias")}};
  }
  if (architecture == "torch_mha") {
    const auto part = [&](const std::string& name, Index i) {
      return nw::Projection<>(w.has(name)
                                  ? w.matrix(name)
                                  : w.matrix("in_proj_weight").middleRows(i * size, size).eval(),
                              third("in_proj_bias", i));
    };
    return {heads, part("q_proj_weight", 0), part("k_proj_weight", 1), part("v_proj_weight", 2),
            w.projection("out_proj")};
  }
  const std::string suffix = architecture == "t5" ? "" : "_proj";
  return {heads,
          w.projection("q" + suffix),
          w.projection("k" + suffix),
          w.projection("v" + suffix),
          w.projection("o" + suffix),
          w.norm("q_norm"),
          w.norm("k_norm"),
          rope_of(c, c.integer("head_dim"))};
}

nw::Heads<const float> input(const Case& c, const std::string& name) {
  return c.has(name) ? nw::heads(c.matrix(name), 1, c[name].shape.at(0))
                     : nw::heads(c.matrix("x"), 1, c["x"].shape.at(0));
}

/// A causal layer has to give the same token by token, from a cache.
template <class Layer, class Bias>
void check_decoding(Case& c, const Layer& layer, const Bias& bias) {
  const bool depends_on_length =
      c.text("rope_type") == "dynamic" || c.text("rope_type") == "longrope";
  if (c.integer("causal") == 0 || c.integer("q_offset") != 0 || c.has("x_k") ||
      c.has("kv_lengths") || depends_on_length)
    return;
  const nw::Matrix<float> x = c.matrix("x");
  nw::Matrix<float> out = c.matrix("out");
  auto cache = layer.make_cache();
  with_scoring(
      c, [&](const auto& kernel, const nw::QueryOffset& /*from_the_cache*/, const auto&... rest) {
        for (Index row = 0; row < x.rows(); ++row) {
          if (row % c["x"].shape.at(1) == 0) cache.clear();
          out.row(row) = layer(x.row(row), cache, kernel, rest..., bias);
        }
      });
  c.expect("out", out);
}

void latent_layer(Case& c, const Weights& w) {
  const nw::LatentAttention<> layer(
      {c.integer("heads"), w.projection("q_a_proj"), w.norm("q_a_layernorm"),
       w.projection(c.integer("q_lora_rank") > 0 ? "q_b_proj" : "q_proj"),
       w.projection("kv_a_proj_with_mqa"), w.norm("kv_a_layernorm"), w.projection("kv_b_proj"),
       w.projection("o_proj"), rope_of(c, c.integer("rotary_dim"))});
  c.expect("out", with_scoring(
                      c, [&](const auto&... scoring) { return layer(input(c, "x"), scoring...); }));
  check_decoding(c, layer, std::nullopt);
}

}  // namespace

void rope(Case& c) {
  const auto x = c.view("x");
  const auto positions = c.vector<Index>("positions");
  const nw::Rope rope = rope_of(c, x.shape().dim).value();
  rope.apply(x, positions);
  c.expect("out", x);
  c.expect("out_fp32", x);
  c.expect("inv_freq", rope.frequencies(positions.maxCoeff() + 1));
  c.expect("attention_factor", Eigen::VectorXd::Constant(1, rope.attention_factor()));
}

void onnx_rotary(Case& c) {
  const auto x = c.view("x", "num_heads");
  const auto table = [&](const std::string& name) -> nw::Matrix<float> {
    const nw::Matrix<float> all = c.matrix(name);
    const Index rotary = c.integer("rotary_embedding_dim");
    const auto pairs = Eigen::seqN(0, (rotary > 0 ? rotary : x.shape().dim) / 2);
    if (c.has("positions")) return all(c.vector<Index>("positions"), pairs);
    return all(Eigen::seqN(0, all.rows()), pairs);
  };
  nw::rotate_pairs(x, table("cos_cache"), table("sin_cache"),
                   c.integer("interleaved") != 0 ? nw::Pairing::interleaved : nw::Pairing::halves);
  c.expect("out", x, true);
}

void layers(Case& c) {
  const Weights w(c);
  if (c.text("architecture") == "deepseek_v3") return latent_layer(c, w);
  std::optional<nw::RelativeBias> bias;
  if (w.has("relative_attention_bias.weight")) {
    bias.emplace(w.matrix("relative_attention_bias.weight"),
                 nw::RelativeBiasOptions{c.integer("max_distance"), c.integer("causal") == 0});
  }
  if (c.has("buckets")) {
    const Index count = c["buckets"].size;
    c.expect("buckets", Eigen::VectorX<Index>::NullaryExpr(
                            count, [&](Index i) { return bias.value().bucket(i - count / 2); }));
  }
  const nw::MultiHeadAttention<> layer(parts_of(c, w));
  c.expect("out", with_scoring(c, [&](const auto&... scoring) {
             return layer.cross(input(c, "x"), input(c, "x_k"), input(c, "x_v"), scoring..., bias);
           }));
  check_decoding(c, layer, bias);
}

}  // namespace cases
