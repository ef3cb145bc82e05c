// Ways to stretch rotary embeddings over a longer context. Each changes the frequencies
// f_i = base^(-2i / rotary_dim), and some also scale the rotated vector by an attention factor.
// `original_length` is the context that the model was trained on, and `length` is one more than the
// largest position in a call.
#pragma once

#include <cmath>
#include <numbers>
#include <optional>
#include <variant>
#include <vector>

#include "nadaraya/core/error.hpp"

namespace nadaraya {

/// f / factor
struct LinearScaling {
  double factor = 1;  ///< how many times as long a text may be
};

/// Beyond the original length, the base is multiplied by
/// (factor * length / original_length - factor + 1)^(rotary_dim / (rotary_dim - 2)).
struct DynamicNtkScaling {
  double factor = 1;          ///< how many times as long a text may be
  Index original_length = 0;  ///< the tokens that the model was trained on
};

/// Pairs that turn more than `beta_fast` times over the original length keep f, and those that turn
/// less than `beta_slow` times get f / factor, with a ramp in i between. With
/// g(m) = 1 + 0.1 m ln(factor), the attention factor is `attention_factor` if given, else
/// g(mscale) / g(mscale_all_dim) if both are given, else g(1).
struct YarnScaling {
  double factor = 1;                            ///< how many times as long a text may be
  Index original_length = 0;                    ///< the tokens that the model was trained on
  double beta_fast = 32;                        ///< the turns at one end of the ramp
  double beta_slow = 1;                         ///< the turns at the other
  bool truncate = true;                         ///< rounds the ends of the ramp outward
  std::optional<double> attention_factor = {};  ///< multiplies the turned queries and keys
  std::optional<double> mscale = {};            ///< the m in the numerator
  std::optional<double> mscale_all_dim = {};    ///< the m in the denominator
};

/// Pairs that turn more than `high_frequency_factor` times over the original length keep f, and
/// those that turn less than `low_frequency_factor` times get f / factor, with a ramp in the turns.
struct Llama3Scaling {
  double factor = 8;                 ///< how many times as long a text may be
  Index original_length = 8192;      ///< the tokens that the model was trained on
  double low_frequency_factor = 1;   ///< the turns at one end of the ramp
  double high_frequency_factor = 4;  ///< the turns at the other
};

/// f_i / long_factors[i] beyond the original length, and else f_i / short_factors[i]. The attention
/// factor is sqrt(1 + ln(factor) / ln(original_length)), unless it is given.
struct LongRopeScaling {
  double factor = 1;                            ///< how many times as long a text may be
  Index original_length = 0;                    ///< the tokens that the model was trained on
  std::vector<double> short_factors = {};       ///< one for each pair
  std::vector<double> long_factors = {};        ///< one for each pair
  std::optional<double> attention_factor = {};  ///< multiplies the turned queries and keys
};

/// The default changes nothing. `Rope` throws unless all factors are positive and finite, an
/// `original_length` is above 1, and the ends of a ramp are in order.
using RopeScaling =
    std::variant<LinearScaling, DynamicNtkScaling, YarnScaling, Llama3Scaling, LongRopeScaling>;

namespace detail {

/// One pair of columns, before any scaling.
struct RopePair {
  Index index;
  Index count;
  double base;
  Index length;

  [[nodiscard]] double frequency() const {
    return std::pow(base, -static_cast<double>(index) / static_cast<double>(count));
  }
};

inline constexpr double full_turn = 2 * std::numbers::pi;

inline double scaled_frequency(const LinearScaling& s, const RopePair& pair) {
  return pair.frequency() / s.factor;
}

inline double scaled_frequency(const DynamicNtkScaling& s, RopePair pair) {
  if (pair.length > s.original_length && pair.count > 1) {
    const double stretch =
        s.factor * static_cast<double>(pair.length) / static_cast<double>(s.original_length) -
        s.factor + 1;
    pair.base *=
        std::pow(stretch, static_cast<double>(pair.count) / static_cast<double>(pair.count - 1));
  }
  return pair.frequency();
}

inline double scaled_frequency(const YarnScaling& s, const RopePair& pair) {
  const auto count = static_cast<double>(pair.count);
  const auto index_that_turns = [&](double turns) {
    return count * std::log(static_cast<double>(s.original_length) / (full_turn * turns)) /
           std::log(pair.base);
  };
  const double fast = index_that_turns(s.beta_fast);
  const double slow = index_that_turns(s.beta_slow);
  const double low = std::max(s.truncate ? std::floor(fast) : fast, 0.0);
  const double high = std::min(s.truncate ? std::ceil(slow) : slow, 2 * count - 1);
  const double ramp = std::clamp(
      (static_cast<double>(pair.index) - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
  return pair.frequency() * (1 - ramp + ramp / s.factor);
}

inline double scaled_frequency(const Llama3Scaling& s, const RopePair& pair) {
  const double turns = static_cast<double>(s.original_length) * pair.frequency() / full_turn;
  const double band = s.high_frequency_factor - s.low_frequency_factor;
  const double kept =
      std::clamp((turns - s.low_frequency_factor) / std::max(band, 1e-100), 0.0, 1.0);
  return pair.frequency() * (kept + (1 - kept) / s.factor);
}

inline double scaled_frequency(const LongRopeScaling& s, const RopePair& pair) {
  const auto& factors = pair.length > s.original_length ? s.long_factors : s.short_factors;
  return pair.frequency() / factors[static_cast<std::size_t>(pair.index)];
}

template <class Scaling>
double attention_factor_of(const Scaling& s) {
  const double growth = std::log(std::max(s.factor, 1.0));
  if constexpr (std::same_as<Scaling, YarnScaling>) {
    const auto g = [&](double m) { return 1 + 0.1 * m * growth; };
    const bool has_both = s.mscale.value_or(0) != 0 && s.mscale_all_dim.value_or(0) != 0;
    return s.attention_factor.value_or(has_both ? g(*s.mscale) / g(*s.mscale_all_dim) : g(1));
  } else if constexpr (std::same_as<Scaling, LongRopeScaling>) {
    return s.attention_factor.value_or(
        std::sqrt(1 + growth / std::log(static_cast<double>(s.original_length))));
  } else {
    return 1;
  }
}

template <class Scaling>
void check_scaling(const Scaling& s, Index pairs) {
  const auto positive = [](const char* name, double value) {
    require_positive("Rope", name, value);
  };
  positive("the scaling's factor", s.factor);
  if constexpr (requires { s.original_length; }) {
    require(s.original_length > 1, "Rope", "the scaling needs an original_length above 1, but has ",
            s.original_length);
  }
  if constexpr (std::same_as<Scaling, YarnScaling>) {
    positive("beta_slow", s.beta_slow);
    positive("beta_fast", s.beta_fast);
    require(s.beta_fast >= s.beta_slow, "Rope",
            "beta_fast must be at least beta_slow, but they are ", s.beta_fast, " and ",
            s.beta_slow);
  } else if constexpr (std::same_as<Scaling, Llama3Scaling>) {
    positive("low_frequency_factor", s.low_frequency_factor);
    positive("high_frequency_factor", s.high_frequency_factor);
    require(s.high_frequency_factor >= s.low_frequency_factor, "Rope",
            "high_frequency_factor must be at least low_frequency_factor, but they are ",
            s.high_frequency_factor, " and ", s.low_frequency_factor);
  } else if constexpr (std::same_as<Scaling, LongRopeScaling>) {
    for (const auto* factors : {&s.short_factors, &s.long_factors}) {
      require(std::ssize(*factors) == pairs, "Rope",
              "LongRoPE needs a short and a long factor for each of the ", pairs,
              " pairs, but has ", factors->size());
      for (const double factor : *factors) positive("a LongRoPE factor", factor);
    }
  }
  positive("the attention factor", attention_factor_of(s));
}

}  // namespace detail
}  // namespace nadaraya
