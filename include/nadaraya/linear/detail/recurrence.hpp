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
  enum class Form { log, lost, kept } form = Form::log;  // a gate is log G, 1 - G, or G
  const NumberList<double>* fixed_decay = nullptr;
  bool per_channel = false;
  AnyView rates = {};  // beta or theta; without them the value is written, not the error
  bool errs_before_forgetting = false;
  AnyView momenta = {};
  std::array<AnyView, 2> general = {};  // a and b of `GeneralDelta`

  [[nodiscard]] bool is_general() const { return !general[0].empty(); }

  [[nodiscard]] AnyView per_token(const MemoryGate& gate, const char* name, double low,
                                  double high) const {
    return checked_gate(gate, call, name, {size.batch, size.heads, size.tokens, 1}, low, high);
  }

  /// G, for one channel
  [[nodiscard]] double decay(Index batch, Index head, Index token, Index channel) const {
    if (gates.empty()) return fixed_decay != nullptr ? for_item(*fixed_decay, head) : 1;
    const double gate = gates.get(batch, head, token, channel);
    return form == Form::log ? std::exp(gate) : form == Form::lost ? 1 - gate : gate;
  }

  /// The slope of G in its gate, where G is `decay`. Both may have been multiplied by `rescale`.
  template <class T>
  [[nodiscard]] T slope(T decay, T rescale = 1) const {
    return form == Form::log ? decay : form == Form::lost ? -rescale : rescale;
  }
};

inline void add_part(Recurrence& /*rule*/, NoDecay /*part*/) {}
inline void add_part(Recurrence& /*rule*/, OuterProduct /*part*/) {}

inline void add_part(Recurrence& rule, const FixedDecay& decay) {
  require_one_or_each(rule.call, "FixedDecay", decay, rule.size.heads, "heads");
  for (Index i = 0; i < decay.size(); ++i)
    require(is_share(decay[i]), rule.call, "a decay must be from 0 to 1, but is ", decay[i]);
  rule.fixed_decay = &decay;
  rule.form = Recurrence::Form::kept;
}

inline void add_part(Recurrence& rule, const TokenGate& gate) {
  rule.gates = rule.per_token(gate.log_gates, "a log gate", minus_infinity<double>(), 0);
}

inline void add_part(Recurrence& rule, const ChannelGate& gate) {
  rule.gates =
      checked_gate(gate.log_gates, rule.call, "a log gate", rule.size, minus_infinity<double>(), 0);
  rule.per_channel = rule.gates.shape.dim > 1;
}

inline void add_part(Recurrence& rule, const ChannelDecay& decay) {
  rule.gates = checked_gate(decay.factors, rule.call, "a decay", rule.size, -1, 1);
  rule.per_channel = rule.gates.shape.dim > 1;
  rule.form = Recurrence::Form::kept;
}

inline void add_part(Recurrence& rule, const WeightDecay& decay) {
  rule.gates = rule.per_token(decay.alpha, "alpha", 0, 1);
  rule.form = Recurrence::Form::lost;
}

inline void add_part(Recurrence& rule, const DeltaRule& write) {
  rule.rates = rule.per_token(write.beta, "beta", 0, 2);
}

inline void add_part(Recurrence& rule, const GradientStep& write) {
  rule.rates = rule.per_token(write.theta, "theta", 0, std::numeric_limits<float>::max());
  rule.errs_before_forgetting = true;
}

inline void add_part(Recurrence& rule, const GeneralDelta& write) {
  constexpr double most = std::numeric_limits<float>::max();
  rule.general = {checked_gate(write.a, rule.call, "a of GeneralDelta", rule.size, -most, most),
                  checked_gate(write.b, rule.call, "b of GeneralDelta", rule.size, -most, most)};
}

inline void add_part(Recurrence& rule, const std::optional<Momentum>& momentum) {
  if (momentum) rule.momenta = rule.per_token(momentum->eta, "eta", 0, 1);
}

}  // namespace nadaraya::detail
