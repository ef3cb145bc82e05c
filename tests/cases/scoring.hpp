// The options of the `sdpa` family, which the `layers` family shares.
#pragma once

#include <nadaraya/core/options.hpp>
#include <nadaraya/kernels/dot.hpp>
#include <nadaraya/masks/lengths.hpp>
#include <nadaraya/masks/position.hpp>
#include <nadaraya/modifiers/formulas.hpp>

#include "tests/cases/case.hpp"

namespace cases {

inline std::optional<nw::Softcap> softcap_of(const Case& c) {
  const double cap = c.number("softcap").value_or(0);
  return only_if(cap > 0, nw::Softcap{cap});
}

inline std::optional<nw::KeyLengths> key_lengths_of(const Case& c) {
  return c.option("kv_lengths",
                  [&](const auto& name) { return nw::KeyLengths(c.vector<Index>(name)); });
}

/// Calls `body` with the kernel, the positions, the masks on them, and the softcap.
template <class Body>
auto with_scoring(const Case& c, const Body& body) {
  const auto distance = [&](const char* key) {
    return only_if(c.integer(key, -1) >= 0, c.integer(key));
  };
  return body(nw::ScaledDot{c.number("scale")}, nw::QueryOffset{c.integer("q_offset")},
              only_if(c.integer("causal") != 0, nw::Causal{}),
              nw::Window{distance("window_left"), distance("window_right")}, key_lengths_of(c),
              softcap_of(c));
}

}  // namespace cases
