// The families `linear` and `onnx_linear_attention`.

#include <nadaraya/core/options.hpp>
#include <nadaraya/linear/memory.hpp>
#include <nadaraya/masks/position.hpp>
#include <nadaraya/reference.hpp>

#include "tests/cases/case.hpp"

namespace cases {
namespace {

using State = nw::MemoryState<float>;
using View = nw::Heads<const float>;

/// Calls `visit(name, part)`, where `part(item, head)` is that part of the state.
template <class Visit>
void for_each_part(State& state, const Visit& visit) {
  visit("state", [&](Index item, Index head) { return state.matrix(item, head); });
  visit("momentum", [&](Index item, Index head) { return state.momentum(item, head); });
  visit("normalizer", [&](Index item, Index head) { return state.normalizer(item, head); });
}

State initial_state(const Case& c, const nw::MemoryOptions& shape) {
  State state(shape);
  for_each_part(state, [&](const std::string& name, const auto& part) {
    if (!c.has("initial_" + name)) return;
    const Eigen::VectorXf all = c.vector("initial_" + name);
    for (Index i = 0; i < shape.batch * shape.heads; ++i) {
      auto own = part(i / shape.heads, i % shape.heads);
      own = nw::Matrix<float>::Map(all.data() + i * own.size(), own.rows(), own.cols());
    }
  });
  return state;
}

void expect_final(Case& c, State& state) {
  const nw::MemoryOptions& shape = state.options();
  for_each_part(state, [&](const std::string& name, const auto& part) {
    if (!c.has("final_" + name)) return;
    nw::Matrix<float> all(shape.batch * shape.heads * shape.key_dim, part(0, 0).cols());
    for (Index i = 0; i < shape.batch * shape.heads; ++i)
      all.middleRows(i * shape.key_dim, shape.key_dim) = part(i / shape.heads, i % shape.heads);
    c.expect("final_" + name, all);
  });
}

struct Inputs {
  View q, k, v;

  [[nodiscard]] nw::MemoryOptions shape() const {
    return {k.shape().batch, k.shape().heads, k.shape().dim, v.shape().dim};
  }
  void expect_out(Case& c, const nw::Matrix<float>& out) const {
    c.expect("out", nw::heads(out, q.shape().heads, q.shape().batch), true);
  }
};

/// Checks the chunked and the step form.
template <class Rule, class... Options>
void check_rule(Case& c, const Inputs& in, const nw::MemoryOptions& shape, const Rule& rule,
                const Options&... options) {
  State state = initial_state(c, shape);
  nw::Matrix<float> out = nw::scan(in.q, in.k, in.v, state, rule, options...);
  in.expect_out(c, out);
  expect_final(c, state);
  state = initial_state(c, shape);
  out.setZero();
  nw::step_into(out, in.q, in.k, in.v, state, rule, options...);
  in.expect_out(c, out);
  expect_final(c, state);
}

void check_gated(Case& c, const Inputs& in, const std::optional<View>& log_gates,
                 const std::optional<View>& beta, double scale) {
  const auto unit = only_if(c.integer("qk_l2norm") != 0, nw::UnitLength{});
  const auto check = [&](const auto& rule) {
    check_rule(c, in, in.shape(), rule, nw::QueryScale{scale}, unit);
  };
  if (!beta)
    return log_gates ? check(nw::gated_linear_attention(*log_gates))
                     : check(nw::linear_attention());
  if (!log_gates) return check(nw::delta_net(*beta));
  if (log_gates->shape().dim == 1) return check(nw::gated_delta_net(*log_gates, *beta));
  check(nw::MemoryRule(nw::ChannelGate{*log_gates}, nw::DeltaRule{*beta}));
}

void check_normalized(Case& c, const Inputs& in) {
  nw::MemoryOptions shape = in.shape();
  shape.normalized = true;
  shape.epsilon = c.number("eps").value_or(0);
  const nw::Features kernel{nw::EluPlusOne{}};
  const bool causal = c.integer("causal") != 0;
  if (causal) {
    check_rule(c, in, shape, nw::linear_attention(), kernel);
  } else {
    State state = initial_state(c, shape);
    nw::scan(in.k, in.k, in.v, state, nw::linear_attention(), kernel);
    in.expect_out(c, nw::recall(in.q, state, kernel));
    expect_final(c, state);
  }
  // To the smoother, epsilon is a sink.
  if (!c.has("initial_state"))
    in.expect_out(c, nw::smooth(in.q, in.k, in.v, kernel, only_if(causal, nw::Causal{}),
                                nw::Sinks{std::log(shape.epsilon)}));
}

}  // namespace

void linear(Case& c) {
  const Inputs in{c.view("q"), c.view("k"), c.view("v")};
  // From [batch, heads, tokens], which `view` puts on the last three axes.
  const auto per_token = [&](const std::string& name) {
    const View all = c.view(name);
    const nw::Axes& n = all.shape();
    return View(all.data(), {n.heads, n.tokens, n.dim, 1}, {n.tokens * n.dim, n.dim, 1, 1},
                all.owner());
  };
  const std::string rule = c.text("rule");
  const double scale = c.number("scale").value();
  if (rule == "normalized") return check_normalized(c, in);
  const auto unit = only_if(c.integer("qk_l2norm") != 0, nw::UnitLength{});
  if (rule == "retention")
    return check_rule(c, in, in.shape(), nw::retention(c.vector<double>("log_gate").array().exp()),
                      nw::QueryScale{scale}, unit);
  if (rule == "memory") {
    nw::MemoryOptions shape = in.shape();
    shape.momentum = true;
    return check_rule(c, in, shape,
                      nw::titans(per_token("alpha"), per_token("eta"), per_token("theta")),
                      nw::QueryScale{scale}, unit);
  }
  check_gated(c, in, c.option("log_gate", [&](const auto& name) { return View(c.view(name)); }),
              c.option("beta", per_token), scale);
}

void onnx_linear_attention(Case& c) {
  const Inputs in{c.view("q", "q_num_heads"), c.view("k", "kv_num_heads"),
                  c.view("v", "kv_num_heads")};
  const auto gate = [&](const std::string& name) {
    return nw::heads(c.matrix(name), std::min(c[name].shape.back(), in.k.shape().heads),
                     in.k.shape().batch);
  };
  const std::string rule = c.text("update_rule", "gated_delta");
  const double scale = c.number("scale").value_or(0);
  check_gated(c, in, rule.starts_with("gated") ? c.option("log_gate", gate) : std::nullopt,
              rule.ends_with("delta") ? c.option("beta", gate) : std::nullopt,
              scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(in.k.shape().dim)));
}

}  // namespace cases
