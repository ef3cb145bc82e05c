// A memory's rule with its gates checked, in the form that the loops read.
#pragma once

#include <cmath>

#include "nadaraya/linear/memory_rule.hpp"

namespace nadaraya::detail {

/// A rule as the loops read it. A missing view is empty.
struct Recurrence {
  const char* call;
  Axes size;  // of the keys
  AnyView gates = {};
  bool gates_are_shares_lost = false;  // else they are logs
  const NumberList<double>* fixed_decay = nullptr;
  bool per_channel = false;
  AnyView rates = {};  // beta or theta; without them the value is written, not the error
  bool errs_before_forgetting = false;
  AnyView momenta = {};

  [[nodiscard]] AnyView per_token(const MemoryGate& gate, const char* name, double low,
                                  double high) const {
    return checked_gate(gate, call, name, {size.batch, size.heads, size.tokens, 1}, low, high);
  }

  /// G, for one channel
  [[nodiscard]] double decay(Index batch, Index head, Index token, Index channel) const {
    if (gates.empty()) return fixed_decay != nullptr ? for_item(*fixed_decay, head) : 1;
    const double gate = gates.get(batch, head, token, channel);
    return gates_are_shares_lost ? 1 - gate : std::exp(gate);
  }
};

inline void add_part(Recurrence& /*rule*/, NoDecay /*part*/) {}
inline void add_part(Recurrence& /*rule*/, OuterProduct /*part*/) {}

inline void add_part(Recurrence& rule, const FixedDecay& decay) {
  require_one_or_each(rule.call, "FixedDecay", decay, rule.size.heads, "heads");
  for (Index i = 0; i < decay.size(); ++i)
    require(is_share(decay[i]), rule.call, "a decay must be from 0 to 1, but is ", decay[i]);
  rule.fixed_decay = &decay;
}

inline void add_part(Recurrence& rule, const TokenGate& gate) {
  rule.gates = rule.per_token(gate.log_gates, "a log gate", minus_infinity<double>(), 0);
}

inline void add_part(Recurrence& rule, const ChannelGate& gate) {
  rule.gates =
      checked_gate(gate.log_gates, rule.call, "a log gate", rule.size, minus_infinity<double>(), 0);
  rule.per_channel = rule.gates.shape.dim > 1;
}

inline void add_part(Recurrence& rule, const WeightDecay& decay) {
  rule.gates = rule.per_token(decay.alpha, "alpha", 0, 1);
  rule.gates_are_shares_lost = true;
}

inline void add_part(Recurrence& rule, const DeltaRule& write) {
  rule.rates = rule.per_token(write.beta, "beta", 0, 2);
}

inline void add_part(Recurrence& rule, const GradientStep& write) {
  rule.rates = rule.per_token(write.theta, "theta", 0, std::numeric_limits<float>::max());
  rule.errs_before_forgetting = true;
}

inline void add_part(Recurrence& rule, const std::optional<Momentum>& momentum) {
  if (momentum) rule.momenta = rule.per_token(momentum->eta, "eta", 0, 1);
}

}  // namespace nadaraya::detail
