// Floating-point numbers of 8 bits, as the OCP defines them and as PyTorch and vLLM store them.
// They serve in a `Heads` view with contiguous rows, in `PagedKeys`, and as the storage of a
// `KvCache`.
#pragma once

#include "nadaraya/detail/formats/format.hpp"

namespace nadaraya {
namespace detail {

/// A pack from as many bytes, by way of half, whose denormal numbers line up with theirs.
template <class P, int ExponentBits>
NADARAYA_INLINE P decode_fp8(const void* from) {
  Vector<std::int8_t, P::lanes> bytes;
  std::memcpy(&bytes, from, sizeof(bytes));
  auto words = NADARAYA_CONVERT(std::uint16_t, P::lanes, bytes);
  if constexpr (ExponentBits == 5) {
    words = words << 8U;
  } else {
    // Only the largest code carries into half's highest bit of the exponent, and so becomes NaN.
    words = (words << 7U) & 0xbf80U;
    words |= (words + 0x80U) & 0x4000U;
  }
  Eigen::half halves[P::lanes];
  std::memcpy(static_cast<void*>(halves), &words, sizeof(halves));
  return ExponentBits == 5 ? P::load(halves) : P::load(halves) * 256;
}

/// Rounds a pack to the nearest, with ties to even, and writes as many bytes.
template <int ExponentBits, class P>
NADARAYA_INLINE void encode_fp8(const P& x, void* to) {
  using Lanes = typename P::Integers;
  using Signed = Vector<std::int32_t, P::lanes>;
  constexpr unsigned mantissa = 7 - ExponentBits;
  constexpr unsigned dropped = 23 - mantissa;
  constexpr unsigned bias = (1U << (ExponentBits - 1U)) - 1;
  constexpr float least_normal = 2.0F / (1U << bias);
  const P size = abs(x);
  const Lanes bits = NADARAYA_CAST_BITS(Lanes, size.value);
  const Lanes rounded = (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1U)) >> dropped;
  const Signed exponent_and_mantissa = NADARAYA_CAST_BITS(Signed, rounded);
  const P normal =
      P(NADARAYA_CONVERT(float, P::lanes, exponent_and_mantissa)) - ((127 - bias) << mantissa);
  const P code = select(size < least_normal, nearest(size * ((1U << mantissa) / least_normal)),
                        smaller(normal, P(ExponentBits == 5 ? 0x7c : 0x7f)));
  const Signed sign = NADARAYA_CAST_BITS(Signed, NADARAYA_CAST_BITS(Lanes, x.value) >> 31U);
  fma(P(NADARAYA_CONVERT(float, P::lanes, sign)), P(128), select(is_number(x), code, P(0x7f)))
      .store_bytes(static_cast<std::int8_t*>(to));
}

}  // namespace detail

/// A sign, so many bits of exponent, and the rest of a byte for the mantissa. Use the names below.
template <int ExponentBits>
requires(ExponentBits == 4 || ExponentBits == 5) struct Fp8 {
  std::uint8_t bits = 0;  ///< the byte in memory

  Fp8() = default;

  /// The nearest. What is too large becomes infinite, or NaN where the type has no infinity.
  explicit Fp8(float x) {
    std::uint8_t bytes[4];
    detail::encode_fp8<ExponentBits>(detail::Pack<float, detail::Baseline>(x), bytes);
    bits = bytes[0];
  }

  /// Exact.
  explicit operator float() const {
    const std::uint8_t bytes[4] = {bits};
    return detail::decode_fp8<detail::Pack<float, detail::Baseline>, ExponentBits>(bytes).value[0];
  }
};

/// PyTorch's `float8_e4m3fn`: up to 448, with NaN and no infinity.
using Fp8E4M3 = Fp8<4>;
/// PyTorch's `float8_e5m2`: up to 57,344.
using Fp8E5M2 = Fp8<5>;

namespace detail {

template <int ExponentBits>
struct Format<Fp8<ExponentBits>> {
  static constexpr Index joint_columns = 1;
  static constexpr bool is_centred = false;
  static constexpr bool is_writable = true;
  static constexpr Index element_columns = 1;
  static constexpr double largest = ExponentBits == 4 ? 464 : 0x1.dffffep15;
  static constexpr Index code = ExponentBits == 4 ? 7 : 8;

  const Fp8<ExponentBits>* numbers;

  static constexpr Index bytes_for(Index columns) { return columns; }

  NADARAYA_INLINE static Format open(const std::byte* row, const float* /*centres*/) {
    return {reinterpret_cast<const Fp8<ExponentBits>*>(row)};
  }

  [[nodiscard]] NADARAYA_INLINE Format from(Index column) const {
    return {pinned(numbers + column)};
  }

  template <class P>
  NADARAYA_INLINE P load(Index column) const {
    return decode_fp8<P, ExponentBits>(numbers + column);
  }

  template <class P>
  NADARAYA_INLINE P load_first(Index column, Index count) const {
    Fp8<ExponentBits> padded[P::lanes];
    std::copy_n(numbers + column, count, padded);
    return decode_fp8<P, ExponentBits>(padded);
  }

  template <class P>
  NADARAYA_INLINE static void store(float* given, Index columns, std::byte* row) {
    for (Index c = 0; c < columns; c += P::lanes) {
      std::byte last[P::lanes];
      const bool is_whole = c + P::lanes <= columns;
      encode_fp8<ExponentBits>(P::load(given + c), is_whole ? row + c : last);
      if (!is_whole) std::copy_n(last, columns - c, row + c);
    }
  }
};

}  // namespace detail
}  // namespace nadaraya
