// Rows of 4-bit integers:  x = H (centre + scale * (integer - 7.5)),  with a scale for each 32
// columns. detail/formats/hadamard.hpp has H.
#pragma once

#include "nadaraya/concepts/block_format.hpp"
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

  [[nodiscard]] NADARAYA_INLINE Nibbles shown() const { return {pairs.data()}; }

  template <class P>
  NADARAYA_INLINE P decode(std::size_t column) const {
    return P::load_nibbles(pairs.data() + column % pairs.size(), column >= pairs.size()) - 7.5F;
  }

  /// The 16 steps end a little short of the largest number, which makes them finer for the rest.
  template <class P>
  NADARAYA_INLINE void encode(const float* numbers, float largest) {
    scale = convert<Eigen::bfloat16>(largest * (1 / 7.75F));
    const auto step = convert<float>(scale);
    const float steps = step >= std::numeric_limits<float>::min() ? 1 / step : 0;
    const auto nibbles = [&](Index column) NADARAYA_INLINE_LAMBDA {
      const P rounded = nearest(fma(P::load(numbers + column), P(steps), P(7.5F)));
      return smaller(larger(rounded, P(0)), P(15));
    };
    NADARAYA_UNROLL
    for (Index c = 0; c < block_columns / 2; c += P::lanes)
      fma(nibbles(c + block_columns / 2), P(16), nibbles(c)).store_bytes(pairs.data() + c);
  }
};

template <>
struct Format<Int4> : CentredFormat<Int4Block> {
  static constexpr Index code = 6;
  static constexpr Index most_columns = most_rotated_columns;
  /// The integer that stands for 0.
  static constexpr float zero = 7.5F;

  /// Turns a row of whole blocks by H, in place.
  template <class P>
  NADARAYA_INLINE static void turn(float* row, Index columns) {
    hadamard_row<P>(row, columns, 1, row);
  }

  template <class P>
  NADARAYA_INLINE static void store(float* given, Index columns, std::byte* row,
                                    const Centring& centring, bool is_finite_row) {
    hadamard_row<P>(given, columns, 1.0F / block_columns, given);
    CentredFormat::store<P>(given, columns, row, centring, is_finite_row);
  }
};

template <class T>
inline constexpr Decoder<T> decoder_of<T, Int4>{RotatedRows<Format<Int4>, T>::pack,
                                                RotatedRows<Format<Int4>, T>::dot,
                                                RotatedRows<Format<Int4>, T>::multiply,
                                                Format<Int4>::bytes_for,
                                                block_columns,
                                                true};

}  // namespace detail
}  // namespace nadaraya
