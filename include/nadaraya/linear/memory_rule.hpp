// How a matrix memory S, of key width x value width, learns from each token. With row vectors:
//
//   U = eta U + k^T e      what is written; eta is 0 without momentum
//   S = G S + U            G is what is not forgotten
//   out = scale q S
#pragma once

#include <cmath>
#include <optional>

#include "nadaraya/core/any_view.hpp"
#include "nadaraya/core/list.hpp"

namespace nadaraya {
namespace detail {

/// A number for each token and key head: one for all, a matrix of (batch * tokens) x heads, or a
/// view of [batch, heads, tokens, 1] with 1 on any axis. It borrows as `heads` does.
class Gate {
 public:
  Gate(double constant) : constant_(constant) {}

  template <Data M>
  requires Real<ScalarOf<M>> Gate(M&& values) : is_table_(true), is_matrix_(Dense<M>) {
    const auto view = const_view_of(std::forward<M>(values));
    view_ = view;
    owner_ = view.owner();
  }

  /// As [batch, heads, tokens, width]. Throws unless it fits that, and lies from `low` to `high`.
  [[nodiscard]] AnyView checked(const char* call, const char* name, const Axes& size, double low,
                                double high) const {
    AnyView view = is_table_ ? view_ : Heads<const double>(&constant_, {1, 1, 1, 1});
    const Axes has = view.shape;
    if (is_matrix_) {
      require(has.tokens == size.batch * size.tokens && has.dim == size.heads * size.dim, call,
              name, " must be ", size.batch * size.tokens, " x ", size.heads * size.dim,
              ", but is ", has.tokens, " x ", has.dim);
      view.shape = size;
      view.strides = {size.tokens * view.strides.tokens, size.dim * view.strides.dim,
                      view.strides.tokens, view.strides.dim};
    }
    const auto fits = [&](Index Axes::*axis) {
      return view.shape.*axis == size.*axis || view.shape.*axis == 1;
    };
    require(fits(&Axes::batch) && fits(&Axes::heads) && fits(&Axes::tokens) && fits(&Axes::dim),
            call, name, " must be [", size.batch, ", ", size.heads, ", ", size.tokens, ", ",
            size.dim, "], or 1 on any axis, but is [", has.batch, ", ", has.heads, ", ", has.tokens,
            ", ", has.dim, "]");
    const Axes& n = view.shape;
    for (Index i = 0; i < n.batch * n.heads * n.tokens; ++i) {
      const Index token = i % n.tokens;
      view.visit(view.address(i / n.tokens / n.heads, i / n.tokens % n.heads, token),
                 [&](const auto* row) {
                   for (Index c = 0; c < n.dim; ++c) {
                     const auto x = convert<double>(row[c * view.strides.dim]);
                     require(!is_nan(x) && low <= x && x <= high, call, name, " must be from ", low,
                             " to ", high, ", but is ", x, " at token ", token);
                   }
                 });
    }
    view.strides = broadcast_strides(view.shape, view.strides);
    return view;
  }

 private:
  double constant_ = 0;
  bool is_table_ = false;
  bool is_matrix_ = false;
  AnyView view_;
  std::shared_ptr<const void> owner_;
};

/// A rule as the loops read it. A missing view is empty.
struct Recurrence {
  const char* call;
  Axes size;  // of the keys
  AnyView gates = {};
  enum class GateForm { log, share_lost } gate_form = GateForm::log;
  const List<double>* fixed_decay = nullptr;
  bool per_channel = false;
  AnyView rates = {};  // with them, the error is written, and else the value
  bool errs_before_forgetting = false;
  AnyView momenta = {};

  [[nodiscard]] AnyView per_token(const Gate& gate, const char* name, double low,
                                  double high) const {
    return gate.checked(call, name, {size.batch, size.heads, size.tokens, 1}, low, high);
  }

  /// G, for one channel
  [[nodiscard]] double decay(Index batch, Index head, Index token, Index channel) const {
    if (gates.empty()) return fixed_decay != nullptr ? fixed_decay->for_item(head) : 1;
    const double gate = gates.get(batch, head, token, channel);
    return gate_form == GateForm::log ? std::exp(gate) : 1 - gate;
  }
};

}  // namespace detail

/// G = 1
struct NoDecay {
  static void describe(detail::Recurrence& /*rule*/) {}
};

/// G is one number from 0 to 1, or one for each key head.
struct FixedDecay : detail::List<double> {
  using List::List;

  void describe(detail::Recurrence& rule) const {
    detail::require(size() == 1 || size() == rule.size.heads, rule.call,
                    "FixedDecay needs one number, or one for each of the ", rule.size.heads,
                    " heads, but has ", size());
    for (Index i = 0; i < size(); ++i)
      detail::require(!detail::is_nan((*this)[i]) && 0 <= (*this)[i] && (*this)[i] <= 1, rule.call,
                      "a decay must be from 0 to 1, but is ", (*this)[i]);
    rule.fixed_decay = this;
  }
};

/// G = exp(log_gates), which are at most 0, and may be -inf.
struct TokenGate {
  detail::Gate log_gates;

  void describe(detail::Recurrence& rule) const {
    rule.gates = rule.per_token(log_gates, "a log gate", detail::minus_infinity<double>(), 0);
  }
};

/// G = diag(exp(log_gates)), which have the shape of the keys.
struct ChannelGate {
  detail::Gate log_gates;

  void describe(detail::Recurrence& rule) const {
    rule.gates =
        log_gates.checked(rule.call, "a log gate", rule.size, detail::minus_infinity<double>(), 0);
    rule.per_channel = rule.gates.shape.dim > 1;
  }
};

/// G = 1 - alpha, with alpha from 0 to 1.
struct WeightDecay {
  detail::Gate alpha;

  void describe(detail::Recurrence& rule) const {
    rule.gates = rule.per_token(alpha, "alpha", 0, 1);
    rule.gate_form = detail::Recurrence::GateForm::share_lost;
  }
};

/// e = v
struct OuterProduct {
  static void describe(detail::Recurrence& /*rule*/) {}
};

/// e = beta (v - k (G S + eta U)): the error that the memory would have without this write. beta is
/// from 0 to 2, where the rule is stable for keys of unit length.
struct DeltaRule {
  detail::Gate beta = 1.0;

  void describe(detail::Recurrence& rule) const { rule.rates = rule.per_token(beta, "beta", 0, 2); }
};

/// e = theta (v - k S): a step down the gradient of |k S - v|^2 / 2, taken before anything is
/// forgotten. theta is finite and not negative.
struct GradientStep {
  detail::Gate theta;

  void describe(detail::Recurrence& rule) const {
    rule.rates = rule.per_token(theta, "theta", 0, std::numeric_limits<float>::max());
    rule.errs_before_forgetting = true;
  }
};

/// eta is from 0 to 1. The state must have been made with `momentum`.
struct Momentum {
  detail::Gate eta;

  void describe(detail::Recurrence& rule) const { rule.momenta = rule.per_token(eta, "eta", 0, 1); }
};

/// Any way to forget, with any way to write.
template <class Forget, class Write>
class MemoryRule {
  static_assert(detail::OneOf<Forget, NoDecay, FixedDecay, TokenGate, ChannelGate, WeightDecay> &&
                    detail::OneOf<Write, OuterProduct, DeltaRule, GradientStep>,
                "nadaraya: a MemoryRule takes what is forgotten, then what is written, and then an "
                "optional Momentum");

 public:
  MemoryRule(Forget forget, Write write, std::optional<Momentum> momentum = {})
      : forget_(std::move(forget)), write_(std::move(write)), momentum_(std::move(momentum)) {}

  void describe(detail::Recurrence& rule) const {
    forget_.describe(rule);
    write_.describe(rule);
    if (momentum_) momentum_->describe(rule);
  }

 private:
  Forget forget_;
  Write write_;
  std::optional<Momentum> momentum_;
};

/// S += k^T v
inline MemoryRule<NoDecay, OuterProduct> linear_attention() { return {{}, {}}; }

/// RetNet: S = decay S + k^T v
inline MemoryRule<FixedDecay, OuterProduct> retention(FixedDecay decay) {
  return {std::move(decay), {}};
}

/// S = diag(exp(log_gates)) S + k^T v
inline MemoryRule<ChannelGate, OuterProduct> gated_linear_attention(detail::Gate log_gates) {
  return {{std::move(log_gates)}, {}};
}

/// S += beta k^T (v - k S)
inline MemoryRule<NoDecay, DeltaRule> delta_net(detail::Gate beta) {
  return {{}, {std::move(beta)}};
}

/// S = exp(log_gate) S, and then as `delta_net`
inline MemoryRule<TokenGate, DeltaRule> gated_delta_net(detail::Gate log_gates, detail::Gate beta) {
  return {{std::move(log_gates)}, {std::move(beta)}};
}

/// The matrix memory of Titans: U = eta U + theta k^T (v - k S), and S = (1 - alpha) S + U
inline MemoryRule<WeightDecay, GradientStep> titans(detail::Gate alpha, detail::Gate eta,
                                                    detail::Gate theta) {
  return {{std::move(alpha)}, {std::move(theta)}, Momentum{std::move(eta)}};
}

}  // namespace nadaraya
