// The families `sdpa` and `onnx_attention`.
#include <nadaraya/attention.hpp>
#include <nadaraya/backward.hpp>
#include <nadaraya/core/gradients.hpp>
#include <nadaraya/core/partial.hpp>
#include <nadaraya/modifiers/bias.hpp>
#include <nadaraya/reference.hpp>

#include "tests/cases/scoring.hpp"

namespace cases {
namespace {

/// The tokens of `past`, if the case has it, and then those of `name`.
template <class T>
nw::Heads<const T> after_past(const Case& c, const std::string& name) {
  nw::Heads<const T> fresh = c.view<T>(name, "kv_num_heads");
  if (!c.has("past_" + name)) return fresh;
  const nw::Heads<T> past = c.view<T>("past_" + name);
  const Index old = past.shape().tokens;
  const nw::Axes n{fresh.shape().batch, fresh.shape().heads, old + fresh.shape().tokens,
                   fresh.shape().dim};
  return nw::heads(
      nw::Matrix<T>::NullaryExpr(
          n.batch * n.tokens, n.heads * n.dim,
          [&](Index row, Index column) {
            const Index token = row % n.tokens;
            return token < old ? past(row / n.tokens, column / n.dim, token, column % n.dim)
                               : fresh(row / n.tokens, column / n.dim, token - old, column % n.dim);
          }),
      n.heads, n.batch);
}

/// A table with a column for each key. Those that it lacks get `hidden`.
template <class T>
nw::Heads<const T> padded(const nw::Heads<T>& table, Index keys, T hidden) {
  const nw::Axes& n = table.shape();
  return nw::heads(nw::Matrix<T>::NullaryExpr(n.batch * n.tokens, n.heads * keys,
                                              [&](Index row, Index column) {
                                                return column % keys < n.dim
                                                           ? table(row / n.tokens, column / keys,
                                                                   row % n.tokens, column % keys)
                                                           : hidden;
                                              }),
                   n.heads, n.batch);
}

template <class T>
void onnx_attention_in(Case& c) {
  const auto q = c.view<T>("q", "q_num_heads");
  const auto k = after_past<T>(c, "k");
  const auto v = after_past<T>(c, "v");
  if (c.has("present_k")) c.expect("present_k", k);
  if (c.has("present_v")) c.expect("present_v", v);

  const Index keys = k.shape().tokens;
  const nw::ScaledDot kernel{c.number("scale")};
  const nw::QueryOffset offset{c.has("past_k") ? c["past_k"].shape.at(2) : 0};
  auto causal = only_if(c.integer("is_causal") != 0, nw::Causal{});
  auto lengths = key_lengths_of(c);
  auto softcap = softcap_of(c);
  auto mask =
      c.option("mask", [&](const auto& name) { return padded(c.view<bool>(name), keys, false); });
  auto bias = c.option("bias", [&](const auto& name) {
    return nw::Bias(padded(c.view<float>(name), keys, -INFINITY));
  });
  const nw::Matrix<T> out =
      nw::attention(q, k, v, kernel, offset, causal, lengths, mask, softcap, bias);
  c.expect("out", nw::heads(out, q.shape().heads, q.shape().batch), true);
  if (!c.has("scores")) return;

  // The modes are the stages: the products, the softcap, the bias and masks, and the weights.
  const Index mode = c.integer("qk_matmul_output_mode");
  if (mode < 1) softcap.reset();
  if (mode < 2) {
    causal.reset();
    lengths.reset();
    mask.reset();
    bias.reset();
  }
  c.expect("scores",
           mode == 3 ? nw::weights(q, k, kernel, offset, causal, lengths, mask, softcap, bias)
                     : nw::log_weights(q, k, kernel, offset, causal, lengths, mask, softcap, bias));
}

}  // namespace

void sdpa(Case& c) {
  const auto q = c.view("q");
  const auto k = c.view("k");
  const auto v = c.view("v");
  const auto by_heads = [&](const nw::Matrix<float>& result) {
    return nw::heads(result, q.shape().heads, q.shape().batch);
  };
  const auto mask = c.option("mask", [&](const auto& name) { return c.view<bool>(name); });
  const auto bias = c.option("bias", [&](const auto& name) { return nw::Bias(c.view(name)); });
  const auto alibi =
      c.option("alibi_slopes", [&](const auto& name) { return nw::Alibi{c.vector(name)}; });
  const auto sinks = c.option("sinks", [&](const auto& name) { return nw::Sinks(c.vector(name)); });
  with_scoring(c, [&](const auto&... scoring) {
    c.expect("out", by_heads(nw::attention(q, k, v, scoring..., mask, bias, alibi, sinks)));
    c.expect("out",
             by_heads(nw::reference::attention(q, k, v, scoring..., mask, bias, alibi, sinks)));
    const auto saved = nw::partial(q, k, v, scoring..., mask, bias, alibi, sinks);
    c.expect("lse", by_heads(saved.log_weight));
    for (const auto& forward : {std::optional(saved), std::optional<nw::Partial<float>>()}) {
      const auto gradients =
          nw::backward(c.view("dout"), q, k, v, scoring..., mask, bias, alibi, sinks, forward,
                       nw::Wanted{.modifiers = true, .sinks = true});
      c.expect("dq", by_heads(gradients.queries));
      c.expect("dk", nw::heads(gradients.keys, k.shape().heads, k.shape().batch));
      c.expect("dv", nw::heads(gradients.values, k.shape().heads, k.shape().batch));
      if (c.has("dbias")) c.expect("dbias", gradients.modifiers.at(softcap_of(c) ? 1 : 0));
      if (c.has("dsinks")) c.expect("dsinks", gradients.sinks);
    }
    if (c.has("weights"))
      c.expect("weights", nw::weights(q, k, scoring..., mask, bias, alibi, sinks));
  });
}

void onnx_attention(Case& c) {
  if (c["q"].dtype == "F16") {
    onnx_attention_in<Eigen::half>(c);
  } else {
    onnx_attention_in<float>(c);
  }
}

}  // namespace cases
