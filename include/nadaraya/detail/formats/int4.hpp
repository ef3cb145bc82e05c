// Rows of 4-bit integers:  x = H (centre + scale * (integer - 7.5)),  with a scale for each 32
// columns. hadamard.hpp has H.
#pragma once

#include "nadaraya/detail/formats/centres.hpp"
#include "nadaraya/detail/formats/hadamard.hpp"

namespace nadaraya {

/// The storage of a `KvCache` in 4.5 bits for each number. It suits values better than keys.
struct Int4 {};

namespace detail {

/// Byte i has column i in its low four bits, and column i + 16 in its high ones.
struct Int4Block {
  Eigen::bfloat16 scale;
  std::array<std::int8_t, block_columns / 2> pairs;

  template <class P>
  NADARAYA_INLINE P decode(std::size_t column) const {
    return P::load_nibbles(pairs.data() + column % pairs.size(), column >= pairs.size()) - 7.5F;
  }

  /// The 16 steps end a little short of the largest number, which makes them finer for the rest.
  template <class P>
  NADARAYA_INLINE void encode(float* numbers) {
    constexpr std::array<float, block_columns> zeros{};
    scale = convert<Eigen::bfloat16>(largest_gap<P>(numbers, zeros.data(), block_columns) / 7.75F);
    const auto step = convert<float>(scale);
    const float steps = step >= std::numeric_limits<float>::min() ? 1 / step : 0;
    for (Index c = 0; c < block_columns; c += P::lanes) {
      const P rounded = nearest(fma(P::load(numbers + c), P(steps), P(7.5F)));
      smaller(larger(rounded, P(0)), P(15)).store(numbers + c);
    }
    // A local array of a fixed length is what compilers vectorise at -O2.
    decltype(pairs) joined;
    for (std::size_t c = 0; c < joined.size(); ++c)
      joined[c] = static_cast<std::int8_t>(static_cast<int>(numbers[c] + 16 * numbers[c + 16]));
    pairs = joined;
  }
};

template <>
struct Format<Int4> : CentredFormat<Int4Block> {
  static constexpr Index code = 6;
  static constexpr Index most_columns = most_rotated_columns;

  template <class P>
  NADARAYA_INLINE static void store(float* from, Index columns, std::byte* row,
                                    const Centring& centring, bool is_finite_row) {
    hadamard_row<P>(from, columns, 1.0F / block_columns, from);
    CentredFormat::store<P>(from, columns, row, centring, is_finite_row);
  }
};

template <class T, bool IsListed>
inline constexpr Decoder<T> decoder_of<T, Int4, IsListed>{
    RotatedRows<Format<Int4>, IsListed>::pack, RotatedRows<Format<Int4>, IsListed>::dot,
    RotatedRows<Format<Int4>, IsListed>::multiply};

}  // namespace detail
}  // namespace nadaraya
