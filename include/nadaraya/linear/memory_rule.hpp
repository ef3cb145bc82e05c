// How a matrix memory S, of key width x value width, learns from each token. With row vectors:
//
//   U = eta U + k^T e      what is written; eta is 0 without momentum
//   S = G S + U            G is what is not forgotten
//   out = scale q S
//
// A gate has a number for each token and head of the state: one for all, a matrix of (batch *
// tokens) x heads, or a view of [batch, heads, tokens, 1] with 1 on any axis. It borrows as `heads`
// does. Calls throw on another shape, and on a number outside its range.
#pragma once

#include <optional>

#include "nadaraya/core/any_view.hpp"
#include "nadaraya/core/list.hpp"
#include "nadaraya/detail/ops/rows.hpp"

namespace nadaraya {
namespace detail {

/// A quick test of whole lines. It is false for any other count.
template <class S>
bool lie_within(const S* numbers, Index count, double low, double high) {
  using T = SumType<S>;
  return count % line<T> == 0 && vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
           P outside(0);
           for (Index i = 0; i < count; i += P::lanes) {
             const P x = P::load(numbers + i);
             outside = select(is_number(x) && x >= low && x <= high, outside, P(1));
           }
           return lane_sum(outside) == 0;
         });
}

}  // namespace detail

/// One number or a table of them, in the forms above.
class MemoryGate {
 public:
  /// One number for all tokens and heads.
  MemoryGate(double constant) : constant_(constant) {}

  /// From a matrix or a view.
  template <detail::Data M>
  requires detail::Real<detail::ScalarOf<M>> MemoryGate(M&& values)
      : is_table_(true), is_matrix_(detail::Dense<M>) {
    const auto view = detail::const_view_of(std::forward<M>(values));
    view_ = view;
    owner_ = view.owner();
  }

 private:
  /// The gate as a view of `size`, which is [batch, heads, tokens, width]. Throws unless its shape
  /// fits, and all its numbers lie from `low` to `high`.
  friend detail::AnyView checked_gate(const MemoryGate& gate, const char* call, const char* name,
                                      const Axes& size, double low, double high) {
    detail::AnyView view =
        gate.is_table_ ? gate.view_ : Heads<const double>(&gate.constant_, {1, 1, 1, 1});
    const Axes has = view.shape;
    if (gate.is_matrix_) {
      detail::require(has.tokens == size.batch * size.tokens && has.dim == size.heads * size.dim,
                      call, name, " must be ", size.batch * size.tokens, " x ",
                      size.heads * size.dim, ", but is ", has.tokens, " x ", has.dim);
      view.shape = size;
      view.strides = {size.tokens * view.strides.tokens, size.dim * view.strides.dim,
                      view.strides.tokens, view.strides.dim};
    }
    const auto fits = [&](Index Axes::*axis) {
      return view.shape.*axis == size.*axis || view.shape.*axis == 1;
    };
    detail::require(
        fits(&Axes::batch) && fits(&Axes::heads) && fits(&Axes::tokens) && fits(&Axes::dim), call,
        name, " must be [", size.batch, ", ", size.heads, ", ", size.tokens, ", ", size.dim,
        "], or 1 on any axis, but is [", has.batch, ", ", has.heads, ", ", has.tokens, ", ",
        has.dim, "]");
    const Axes& n = view.shape;
    // Where the heads of a token lie together, they are one row.
    const Index joined = view.strides.heads == n.dim * view.strides.dim ? n.heads : 1;
    for (Index i = 0; joined > 0 && i < n.batch * n.tokens * n.heads; i += joined) {
      const Index token = i / n.heads % n.tokens;
      view.visit(view.address(i / n.heads / n.tokens, i % n.heads, token), [&](const auto* row) {
        if (view.strides.dim == 1 && detail::lie_within(row, joined * n.dim, low, high)) return;
        for (Index c = 0; c < joined * n.dim; ++c) {
          const auto x = detail::convert<double>(row[c * view.strides.dim]);
          detail::require(!detail::is_nan(x) && low <= x && x <= high, call, name, " must be from ",
                          low, " to ", high, ", but is ", x, " at token ", token);
        }
      });
    }
    view.strides = detail::broadcast_strides(view.shape, view.strides);
    return view;
  }

  double constant_ = 0;
  bool is_table_ = false;
  bool is_matrix_ = false;
  detail::AnyView view_;
  std::shared_ptr<const void> owner_;
};

/// G = 1
struct NoDecay {};

/// G is one number from 0 to 1, or one for each head of the state.
struct FixedDecay : NumberList<double> {
  using NumberList::NumberList;
};

/// G = exp(log_gates), which are at most 0, and may be -inf.
struct TokenGate {
  MemoryGate log_gates;  ///< g, which is at most 0
};

/// G = diag(exp(log_gates)), which have the shape of the keys.
struct ChannelGate {
  MemoryGate log_gates;  ///< g, which is at most 0
};

/// G = diag(factors), which have the shape of the keys and lie from -1 to 1.
struct ChannelDecay {
  MemoryGate factors;  ///< the share of each row of S that is kept
};

/// G = 1 - alpha, with alpha from 0 to 1.
struct WeightDecay {
  MemoryGate alpha;  ///< the share that is forgotten
};

/// e = v
struct OuterProduct {};

/// e = beta (v - k (G S + eta U)): the error that the memory would have without this write. beta is
/// from 0 to 2, where the rule is stable for keys of unit length.
struct DeltaRule {
  MemoryGate beta = 1.0;  ///< the strength of a write
};

/// e = theta (v - k S): a step down the gradient of |k S - v|^2 / 2, taken before anything is
/// forgotten. theta is finite and not negative.
struct GradientStep {
  MemoryGate theta;  ///< the size of a step
};

/// S = G S + b^T (a S) + k^T v, as in RWKV-7: it reads the last state along a, and erases along b.
/// Both are finite, and have a key's width for each head of the state. No norm or feature map
/// touches them. Calls throw if the state has momentum or is normalised.
struct GeneralDelta {
  MemoryGate a;  ///< minus the unit vector that is read
  MemoryGate b;  ///< that vector times the rates at which it is erased
};

/// eta is from 0 to 1. The state must have been made with `momentum`.
struct Momentum {
  MemoryGate eta;  ///< the share of U that is kept
};

/// Any way to forget, with any way to write.
template <class Forget, class Write>
struct MemoryRule {
  static_assert(detail::OneOf<Forget, NoDecay, FixedDecay, TokenGate, ChannelGate, ChannelDecay,
                              WeightDecay> &&
                    detail::OneOf<Write, OuterProduct, DeltaRule, GradientStep, GeneralDelta>,
                "nadaraya: a MemoryRule takes what is forgotten, then what is written, and then an "
                "optional Momentum");

  Forget forget;                     ///< gives G
  Write write;                       ///< gives e
  std::optional<Momentum> momentum;  ///< gives eta, if there is one

  /// Takes the three parts.
  MemoryRule(Forget forgetting, Write writing, std::optional<Momentum> carrying = {})
      : forget(std::move(forgetting)), write(std::move(writing)), momentum(std::move(carrying)) {}
};

/// S += k^T v
inline MemoryRule<NoDecay, OuterProduct> linear_attention() { return {{}, {}}; }

/// RetNet: S = decay S + k^T v
inline MemoryRule<FixedDecay, OuterProduct> retention(FixedDecay decay) {
  return {std::move(decay), {}};
}

/// S = diag(exp(log_gates)) S + k^T v
inline MemoryRule<ChannelGate, OuterProduct> gated_linear_attention(MemoryGate log_gates) {
  return {{std::move(log_gates)}, {}};
}

/// S += beta k^T (v - k S)
inline MemoryRule<NoDecay, DeltaRule> delta_net(MemoryGate beta) { return {{}, {std::move(beta)}}; }

/// S = exp(log_gate) S, and then as `delta_net`
inline MemoryRule<TokenGate, DeltaRule> gated_delta_net(MemoryGate log_gates, MemoryGate beta) {
  return {{std::move(log_gates)}, {std::move(beta)}};
}

/// The matrix memory of Titans: U = eta U + theta k^T (v - k S), and S = (1 - alpha) S + U
inline MemoryRule<WeightDecay, GradientStep> titans(MemoryGate alpha, MemoryGate eta,
                                                    MemoryGate theta) {
  return {{std::move(alpha)}, {std::move(theta)}, Momentum{std::move(eta)}};
}

/// Multiplies a memory's queries. The default is 1, and calls throw unless it is finite.
struct QueryScale {
  double value = 1;  ///< the factor
};

/// Divides queries and keys by sqrt(|x|^2 + epsilon), before any feature map. Calls throw unless
/// epsilon is positive and finite.
struct UnitLength {
  double epsilon = 1e-6;  ///< added to the squared length
};

}  // namespace nadaraya
