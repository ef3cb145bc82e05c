// Dropout on the weights, and the hash that decides it, so that no mask has to be stored.
#pragma once

#include <cmath>
#include <optional>

#include "nadaraya/core/scramble.hpp"
#include "nadaraya/core/shape.hpp"

namespace nadaraya {

/// After normalising, sets each weight to 0 with the probability `rate`, and divides the others by
/// 1 - rate. Whether a pair is dropped depends only on the seed, the batch item, the query head and
/// the two positions. Each of the `Segments` counts as a batch item. Give `backward` the same seed,
/// and each training step a new one. Calls throw unless 0 <= rate < 1 and 0 <= first_key < 2^60.
struct Dropout {
  double rate = 0;         ///< the probability that a weight is dropped
  std::uint64_t seed = 0;  ///< chooses which are

  /// For a shard of the keys, the position of its first in the whole sequence. It is added to both
  /// positions of each pair. With a `QueryOffset` that is less by as much than the whole call's,
  /// the shard drops what the whole call does. `merge` needs it to tell parts of one seed apart.
  std::optional<Index> first_key = {};

  void check(const Shape& shape) const {
    detail::require(detail::is_finite(rate) && 0 <= rate && rate < 1, shape.call,
                    "the rate of Dropout must be at least 0 and below 1, but is ", rate);
    const Index first = first_key.value_or(0);
    detail::require(0 <= first && first < detail::far_position, shape.call,
                    "the first_key of Dropout must be at least 0 and below 2^60, but is ", first);
  }
};

namespace detail {

/// A pair's draw has 23 bits, which a float holds. It comes from a well mixed word for the row and
/// a cheap one for the key, in two 32-bit products that vectorise.
struct DropoutHash {
  static constexpr int bits = 23;
  static constexpr std::uint32_t first_factor = 0x85ebca6bU;
  static constexpr std::uint32_t second_factor = 0xc2b2ae35U;

  static std::uint64_t of_row(const Dropout& dropout, Index item, Index head, Index position) {
    std::uint64_t word = scrambled(dropout.seed + golden_step);
    for (const Index part : {item, head, position + dropout.first_key.value_or(0)})
      word = scrambled(word + golden_step * static_cast<std::uint64_t>(part + 1));
    return word;
  }

  static std::uint32_t of_key(const Dropout& dropout, Index position) {
    const auto in_whole = static_cast<std::uint64_t>(position + dropout.first_key.value_or(0));
    return static_cast<std::uint32_t>(golden_step * in_whole >> 32U);
  }

  /// A pair whose draw lies below this is dropped.
  static double threshold(const Dropout& dropout) {
    return std::min(std::floor(dropout.rate * 0x1p23 + 0.5), 0x1p23 - 1);
  }

  /// adapters/dropout.hpp has the same for whole packs.
  static bool drops(const Dropout& dropout, Index item, Index head, Index query, Index key) {
    const std::uint64_t row = of_row(dropout, item, head, query);
    std::uint32_t x = of_key(dropout, key) + static_cast<std::uint32_t>(row);
    x = (x ^ (x >> 16U)) * first_factor ^ static_cast<std::uint32_t>(row >> 32U);
    x = (x ^ (x >> 15U)) * second_factor;
    return (x >> (32 - bits)) < threshold(dropout);
  }
};

}  // namespace detail
}  // namespace nadaraya
