// What a storage format of your own is: a block of numbers that shows its integers, or that can be
// decoded. Include formats/blocks.hpp to use one.
#pragma once

#include <array>

#include "nadaraya/core/types.hpp"

namespace nadaraya {

/// 32 integers of 4 or 5 bits, where they lie. Number i has the low four bits of byte i, and number
/// i + 16 the high four.
struct Nibbles {
  const void* pairs = nullptr;  ///< 16 bytes
  int zero = 0;                 ///< subtracted from each; the results must fit 8 bits with a sign
  /// Null, or 4 bytes: bit i % 8 of byte i / 8 adds 16 to number i.
  const void* fifth_bits = nullptr;
  /// Null, or the 16 integers that the four bits stand for, before the two members above count.
  const std::int8_t* levels = nullptr;
};

/// Specialise it for the type S of a block, with the static members of `IntegerBlock` or of
/// `DecodedBlock`. A `Heads` view of S then serves as keys, as values, or as a pool of `PagedKeys`.
/// Its width and its strides count blocks, and the blocks of a row must be adjacent.
template <class S>
struct BlockFormat {};

namespace detail {

template <class X>
concept BlockIntegers = OneOf<std::remove_cvref_t<X>, Nibbles, std::array<std::int8_t, 32>>;

}  // namespace detail

/// Number i of a block is `scale(block)` times number i of `integers(block)`, plus `offset(block)`
/// if the format has one. The integers are `Nibbles` or a `std::array<std::int8_t, 32>`. The scale
/// and the offset are of `float`, half or bfloat16. Such a format gets all fast products.
///
/// A larger block states its `columns`, a multiple of 32. `integers` then also takes the
/// number of a part of 32 columns, and the other two may. A block whose bytes are all 0 must hold
/// finite numbers.
template <class S>
concept IntegerBlock = requires(const S& block) {
  { BlockFormat<S>::integers(block) } -> detail::BlockIntegers;
  BlockFormat<S>::scale(block);
}
|| requires(const S& block, Index part) {
  { BlockFormat<S>::integers(block, part) } -> detail::BlockIntegers;
  requires requires { BlockFormat<S>::scale(block, part); } || requires {
    BlockFormat<S>::scale(block);
  };
  requires BlockFormat<S>::columns >
  0 && BlockFormat<S>::columns % 32 == 0;
};

/// `decode(block, to)` writes the `columns` numbers of a block as `float`. The products then run on
/// a decoded copy of each tile.
template <class S>
concept DecodedBlock = !IntegerBlock<S> && requires(const S& block, float* to) {
  BlockFormat<S>::decode(block, to);
  requires BlockFormat<S>::columns >
  0;
};

}  // namespace nadaraya
