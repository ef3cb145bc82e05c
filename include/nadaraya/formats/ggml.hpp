// The quantised blocks of ggml and GGUF, read where they lie. Each holds 32 numbers.
//
// A `Heads` view of them serves as keys, as values, or as a pool of `PagedKeys`. Its width and its
// strides count blocks, so heads of 128 numbers have a `dim` of 4. A row's blocks must be adjacent.
//
// Below, n is the low four bits of `pairs[i]` for number i, and the high four for number i + 16.
#pragma once

#include "nadaraya/formats/blocks.hpp"

namespace nadaraya {

/// `block_q8_0`: number i is scale * integers[i].
struct GgmlQ8 {
  Eigen::half scale;                     ///< of all 32 numbers
  std::array<std::int8_t, 32> integers;  ///< one for each number
};

/// `block_q4_0`: scale * (n - 8).
struct GgmlQ4 {
  Eigen::half scale;                   ///< of all 32 numbers
  std::array<std::uint8_t, 16> pairs;  ///< two numbers in each byte
};

/// `block_q4_1`: scale * n + offset.
struct GgmlQ4Offset {
  Eigen::half scale;                   ///< of all 32 numbers
  Eigen::half offset;                  ///< the least of them
  std::array<std::uint8_t, 16> pairs;  ///< two numbers in each byte
};

/// `block_q5_0`: scale * (n - 16), where n has a fifth bit.
struct GgmlQ5 {
  Eigen::half scale;                       ///< of all 32 numbers
  std::array<std::uint8_t, 4> fifth_bits;  ///< one for each number
  std::array<std::uint8_t, 16> pairs;      ///< two numbers in each byte
};

/// `block_q5_1`: scale * n + offset, where n has a fifth bit.
struct GgmlQ5Offset {
  Eigen::half scale;                       ///< of all 32 numbers
  Eigen::half offset;                      ///< the least of them
  std::array<std::uint8_t, 4> fifth_bits;  ///< one for each number
  std::array<std::uint8_t, 16> pairs;      ///< two numbers in each byte
};

/// `block_iq4_nl`: scale * levels[n].
struct GgmlIq4Nl {
  /// They lie closer together near 0.
  static constexpr std::array<std::int8_t, 16> levels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};

  Eigen::half scale;                   ///< of all 32 numbers
  std::array<std::uint8_t, 16> pairs;  ///< two numbers in each byte
};

/// \cond
template <detail::OneOf<GgmlQ8, GgmlQ4, GgmlQ5, GgmlIq4Nl> Block>
struct BlockFormat<Block> {
  static Eigen::half scale(const Block& block) { return block.scale; }

  static const auto& integers(const GgmlQ8& block) { return block.integers; }
  static Nibbles integers(const GgmlQ4& block) { return {block.pairs.data(), 8}; }
  static Nibbles integers(const GgmlQ5& block) {
    return {block.pairs.data(), 16, block.fifth_bits.data()};
  }
  static Nibbles integers(const GgmlIq4Nl& block) {
    return {.pairs = block.pairs.data(), .levels = GgmlIq4Nl::levels.data()};
  }
};

template <detail::OneOf<GgmlQ4Offset, GgmlQ5Offset> Block>
struct BlockFormat<Block> {
  static Eigen::half scale(const Block& block) { return block.scale; }
  static Eigen::half offset(const Block& block) { return block.offset; }

  static Nibbles integers(const GgmlQ4Offset& block) { return {block.pairs.data()}; }
  static Nibbles integers(const GgmlQ5Offset& block) {
    return {block.pairs.data(), 0, block.fifth_bits.data()};
  }
};
/// \endcond

}  // namespace nadaraya
