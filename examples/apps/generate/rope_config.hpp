// The rotary embedding that a config.json describes.
#pragma once

#include <nadaraya/transformer/rope.hpp>

#include "examples/apps/generate/settings.hpp"

namespace generate {

namespace nw = nadaraya;

/// `longest` is max_position_embeddings.
inline nw::Rope rope_of(const json& config, nw::Index head_dim, nw::Index longest) {
  json rope = setting(config, "rope_scaling", json::object());
  if (rope.empty()) rope = setting(config, "rope_parameters", json::object());
  if (!rope.is_object() ||
      std::any_of(rope.begin(), rope.end(), [](const json& part) { return part.is_object(); }))
    throw std::invalid_argument("rope_parameters must be one set of settings for all layers");
  const auto type = setting(rope, "rope_type", setting<std::string>(rope, "type", "default"));
  const auto given = [&](const char* key) {
    return is_set(rope, key) ? std::optional(setting(rope, key, 0.0)) : std::nullopt;
  };
  const auto needed = [&](const char* key) {
    if (!given(key)) throw std::invalid_argument("the RoPE type " + type + " needs " + key);
    return *given(key);
  };
  const auto unless_zero = [&](const char* key, double fallback) {
    return given(key).value_or(0) != 0 ? needed(key) : fallback;
  };
  const std::string original_key = "original_max_position_embeddings";
  const nw::Index original = size_in(config, original_key, size_in(rope, original_key, longest));
  const double stretch =
      given("factor").value_or(static_cast<double>(longest) / static_cast<double>(original));
  nw::RopeScaling scaling;
  if (type == "linear") {
    scaling = nw::LinearScaling{needed("factor")};
  } else if (type == "dynamic") {
    scaling = nw::DynamicNtkScaling{needed("factor"), longest};
  } else if (type == "llama3") {
    scaling = nw::Llama3Scaling{needed("factor"), original, needed("low_freq_factor"),
                                needed("high_freq_factor")};
  } else if (type == "yarn") {
    scaling = nw::YarnScaling{stretch,
                              original,
                              unless_zero("beta_fast", 32),
                              unless_zero("beta_slow", 1),
                              !rope.contains("truncate") || setting(rope, "truncate", false),
                              given("attention_factor"),
                              given("mscale"),
                              given("mscale_all_dim")};
  } else if (type == "longrope") {
    const auto short_factors = setting<std::vector<double>>(rope, "short_factor", {});
    const auto long_factors = setting<std::vector<double>>(rope, "long_factor", {});
    scaling = nw::LongRopeScaling{stretch, original, short_factors, long_factors,
                                  given("attention_factor")};
  } else if (type != "default") {
    throw std::invalid_argument("the RoPE type " + type + " is not supported");
  }
  // These families rotate whole heads. transformers reads this setting only with a scaling.
  if (type != "default")
    expect(is_set(rope, "partial_rotary_factor") ? rope : config, "partial_rotary_factor", 1);
  return nw::Rope({.head_dim = head_dim,
                   .base = setting(rope, "rope_theta", setting(config, "rope_theta", 1e4)),
                   .scaling = scaling});
}

/// The length beyond which the frequencies change, if there is one.
inline std::optional<nw::Index> steady_length(const nw::Rope& rope) {
  const nw::RopeScaling& scaling = rope.options().scaling;
  if (const auto* s = std::get_if<nw::DynamicNtkScaling>(&scaling)) return s->original_length;
  if (const auto* s = std::get_if<nw::LongRopeScaling>(&scaling)) return s->original_length;
  return std::nullopt;
}

/// A Rope that has at every length the frequencies that this one has at `length`.
inline nw::Rope frozen_at(const nw::Rope& rope, nw::Index length) {
  nw::RopeOptions options = rope.options();
  options.scaling = {};
  const Eigen::VectorXd ratios =
      nw::Rope(options).frequencies().cwiseQuotient(rope.frequencies(length));
  const std::vector<double> factors(ratios.begin(), ratios.end());
  options.scaling =
      nw::LongRopeScaling{1, nw::Index{1} << 40, factors, factors, rope.attention_factor()};
  return nw::Rope(options);
}

}  // namespace generate
