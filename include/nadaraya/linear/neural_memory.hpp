// A memory that is a small network, trained while it is used, as in Titans, Miras and Atlas:
//
//   M(k) = silu(k W1) W2
//   U = eta U - theta gradient of sum_i decay^age(i) loss(M(k_i) - v_i), over a window of tokens
//   W = retention(W, U)
#pragma once

#include "nadaraya/core/any_view.hpp"
#include "nadaraya/core/float_mode.hpp"
#include "nadaraya/core/rollback.hpp"
#include "nadaraya/detail/numerics/normal_source.hpp"

namespace nadaraya {

/// `slope(error)` is the derivative of the loss of one element.
template <class L>
concept MemoryLoss = requires(const L& loss, double error) {
  { loss.slope(error) } -> std::convertible_to<double>;
};

/// `retain(weight, update, alpha)` is the next value of one weight.
template <class R>
concept MemoryRetention = requires(const R& retention, double x) {
  { retention.retain(x, x, x) } -> std::convertible_to<double>;
};

/// e^2 / 2
struct SquaredLoss {
  static double slope(double error) noexcept { return error; }
};

/// e^2 / 2 up to |e| = delta, and linear beyond. Throws unless delta is positive.
class HuberLoss {
 public:
  /// Takes the error at which the loss turns linear.
  explicit HuberLoss(double delta = 1) : delta_(delta) {
    detail::require_positive("HuberLoss", "delta", delta);
  }
  [[nodiscard]] double slope(double error) const noexcept {
    return std::clamp(error, -delta_, delta_);
  }

 private:
  double delta_;
};

/// |e|^p / p. Throws unless p is at least 1.
class LpLoss {
 public:
  /// Takes the power.
  explicit LpLoss(double p) : p_(p) {
    detail::require(detail::is_finite(p) && p >= 1, "LpLoss", "p must be at least 1, but is ", p);
  }
  [[nodiscard]] double slope(double error) const noexcept {
    return error == 0 ? 0 : std::copysign(std::pow(std::abs(error), p_ - 1), error);
  }

 private:
  double p_;
};

/// (1 - alpha) W + U
struct DecayRetention {
  static double retain(double weight, double update, double alpha) noexcept {
    return (1 - alpha) * weight + update;
  }
};

/// The same, and then moved towards 0 by a threshold, which clears small weights. Throws unless
/// that is positive.
class ElasticRetention {
 public:
  /// Takes how far each step moves a weight towards 0.
  explicit ElasticRetention(double threshold) : threshold_(threshold) {
    detail::require_positive("ElasticRetention", "the threshold", threshold);
  }
  [[nodiscard]] double retain(double weight, double update, double alpha) const noexcept {
    const double decayed = DecayRetention::retain(weight, update, alpha);
    return decayed - std::clamp(decayed, -threshold_, threshold_);
  }

 private:
  double threshold_;
};

/// The two layers of a `NeuralMemory`.
template <class T = float>
struct NeuralWeights {
  Matrix<T> first;   ///< key width x hidden
  Matrix<T> second;  ///< hidden x value width

  /// A random first layer for keys of about unit length, and a second of zeros. Throws unless the
  /// sizes are positive.
  static NeuralWeights random(Index key_dim, Index hidden, Index value_dim,
                              std::uint64_t seed = 0) {
    detail::require(key_dim > 0 && hidden > 0 && value_dim > 0, "NeuralWeights",
                    "the sizes must be positive, but are ", key_dim, ", ", hidden, " and ",
                    value_dim);
    return {
        detail::NormalSource<detail::DoubleFor<T>>(seed).matrix(key_dim, hidden).template cast<T>(),
        Matrix<T>::Zero(hidden, value_dim)};
  }
};

/// The last tokens, over which each step's loss is summed. Titans has one token, and Atlas more.
struct LossWindow {
  Index tokens = 1;  ///< how many
  double decay = 1;  ///< the weight of a token, relative to the one after it
};

/// The gates of one step. alpha and eta are from 0 to 1, and theta is not negative.
struct NeuralGates {
  double alpha = 0;    ///< the share of the weights that is forgotten
  double eta = 0;      ///< the share of the momentum that is kept
  double theta = 0.1;  ///< the size of the step
};

/// The memory of one head. It holds its own state, and a copy is independent.
template <std::floating_point T = float, MemoryLoss Loss = SquaredLoss,
          MemoryRetention Retention = DecayRetention>
class NeuralMemory {
 public:
  /// Throws unless the layers fit, the window has a token, and its decay is from 0 to 1.
  explicit NeuralMemory(const NeuralWeights<T>& weights, Loss loss = {}, Retention retention = {},
                        LossWindow window = {})
      : now_{weights, weights, {}, {}},
        loss_(std::move(loss)),
        retention_(std::move(retention)),
        decay_(window.decay) {
    detail::require(weights.first.cols() == weights.second.rows(), call, "the first layer has ",
                    weights.first.cols(), " outputs, but the second takes ", weights.second.rows());
    detail::require(window.tokens > 0 && detail::is_share(window.decay), call,
                    "the window needs a token and a decay from 0 to 1, but has ", window.tokens,
                    " and ", window.decay);
    now_.momentum.first.setZero();
    now_.momentum.second.setZero();
    now_.keys.setZero(window.tokens, weights.first.rows());
    now_.values.setZero(window.tokens, weights.second.cols());
    for (auto* row : {&inner_, &hidden_, &back_}) row->resize(weights.first.cols());
    errors_.resize(now_.values.cols());
    if constexpr (may_throw) backup_ = now_;
  }

  /// The weights that it has learned so far.
  [[nodiscard]] const NeuralWeights<T>& weights() const { return now_.weights; }

  /// M(q) for each row. Throws on a wrong width.
  template <detail::Dense Q>
  [[nodiscard]] Matrix<T> recall(const Q& queries) const {
    const Matrix<T> rows = detail::checked_input<T>(call, "the queries", queries, now_.keys.cols());
    const detail::FlushDenormals flush;
    return (rows * now_.weights.first).unaryExpr(&silu) * now_.weights.second;
  }

  /// Learns from each row in turn, with no allocation. Throws, before any change, on a wrong shape,
  /// a number that is not finite, a gate outside its range, or rows that are its own weights. An
  /// exception from the loss or the retention also leaves it as it was.
  template <detail::Dense K, detail::Dense V>
  void step(const K& keys, const V& values, const NeuralGates& gates = {}) {
    const Heads<const T> k = checked_rows("the keys", keys, now_.keys.cols());
    const Heads<const T> v = checked_rows("the values", values, now_.values.cols());
    detail::require(keys.rows() == values.rows(), call,
                    "there must be a value for each key, but there are ", keys.rows(), " keys and ",
                    values.rows(), " values");
    detail::require(detail::is_share(gates.alpha) && detail::is_share(gates.eta) &&
                        detail::is_finite(gates.theta) && gates.theta >= 0,
                    call,
                    "alpha and eta must be from 0 to 1, and theta not negative, but they are ",
                    gates.alpha, ", ", gates.eta, " and ", gates.theta);
    const detail::FlushDenormals flush;
    if constexpr (may_throw) backup_ = now_;
    detail::Rollback rollback([this] {
      if (may_throw) now_ = backup_;
    });
    for (Index row = 0; row < keys.rows(); ++row, ++now_.seen) {
      for (Index c = 0; c < now_.keys.cols(); ++c)
        now_.keys(now_.seen % now_.keys.rows(), c) = k(0, 0, row, c);
      for (Index c = 0; c < now_.values.cols(); ++c)
        now_.values(now_.seen % now_.keys.rows(), c) = v(0, 0, row, c);
      descend(gates);
    }
    rollback.commit();
  }

 private:
  static constexpr const char* call = "NeuralMemory";

  static constexpr bool may_throw =
      !noexcept(std::declval<const Loss&>().slope(0.0)) ||
      !noexcept(std::declval<const Retention&>().retain(0.0, 0.0, 0.0));

  /// All that a step changes.
  struct State {
    NeuralWeights<T> weights;
    NeuralWeights<T> momentum;
    Matrix<T> keys;  // the window, as a ring
    Matrix<T> values;
    Index seen = 0;
  };

  static T sigmoid(T x) { return 1 / (1 + std::exp(-x)); }
  static T silu(T x) { return x * sigmoid(x); }

  /// Checks an input. It evaluates a lazy expression now, since that may read the weights.
  template <class M>
  [[nodiscard]] Heads<const T> checked_rows(const char* name, const M& data, Index width) const {
    Heads<const T> view = detail::const_view_of(detail::checked_input<T>(call, name, data, width));
    for (Index row = 0; row < data.rows(); ++row) {
      for (Index c = 0; c < width; ++c)
        detail::require(detail::is_finite(view(0, 0, row, c)), call, "row ", row, " of ", name,
                        " is not finite");
    }
    for (const Matrix<T>* layer : {&now_.weights.first, &now_.weights.second})
      detail::require(!detail::may_overlap(view, detail::const_view_of(*layer)), call, name,
                      " overlap the weights");
    return view;
  }

  void descend(const NeuralGates& gates) {
    const Index window = now_.keys.rows();
    now_.momentum.first *= static_cast<T>(gates.eta);
    now_.momentum.second *= static_cast<T>(gates.eta);
    double rate = gates.theta;
    for (Index age = 0; age < std::min(window, now_.seen + 1); ++age, rate *= decay_) {
      const Index slot = (now_.seen - age) % window;
      inner_.noalias() = now_.keys.row(slot) * now_.weights.first;
      hidden_ = inner_.unaryExpr(&silu);
      errors_.noalias() = hidden_ * now_.weights.second;
      errors_ = (errors_ - now_.values.row(slot)).unaryExpr([&](T error) {
        return static_cast<T>(rate * loss_.slope(error));
      });
      back_.noalias() = errors_ * now_.weights.second.transpose();
      back_.array() *= inner_.unaryExpr([](T x) { return sigmoid(x) * (1 + x - silu(x)); }).array();
      now_.momentum.first.noalias() -= now_.keys.row(slot).transpose() * back_;
      now_.momentum.second.noalias() -= hidden_.transpose() * errors_;
    }
    const auto retain = [&](T weight, T update) {
      return static_cast<T>(retention_.retain(weight, update, gates.alpha));
    };
    now_.weights.first = now_.weights.first.binaryExpr(now_.momentum.first, retain);
    now_.weights.second = now_.weights.second.binaryExpr(now_.momentum.second, retain);
  }

  State now_;
  State backup_;  // empty unless the loss or the retention may throw
  Loss loss_;
  Retention retention_;
  double decay_;
  Eigen::RowVectorX<T> inner_, hidden_, errors_, back_;
};

}  // namespace nadaraya
