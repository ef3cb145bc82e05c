// Permission to multiply in fewer bits.
#pragma once

#include "nadaraya/detail/adapters/integer_tile.hpp"

namespace nadaraya {

/// An option that lets the two products of attention, queries times keys and weights times values,
/// round their factors to 16 or to 8 bits, where the processor then runs them faster. The data, the
/// softmax, the sums and the result keep their types. What would round too coarsely stays in
/// `float`. For `double`, gradients, linear time and plain weights, the call runs as without it.
/// docs/numerics.md states the error.
class ProductBits {
 public:
  /// Throws unless it is 8 or 16.
  explicit ProductBits(Index bits) : bits_(bits) {
    detail::require(bits == 8 || bits == 16, "ProductBits", "the bits must be 8 or 16, but are ",
                    bits);
  }

  /// 8 or 16.
  [[nodiscard]] Index bits() const { return bits_; }

 private:
  /// Only logarithms make sure that no weights cancel, which would leave just their error.
  template <class T>
  friend const detail::OtherProducts<T>* products_for(
      [[maybe_unused]] const ProductBits& allowed,
      [[maybe_unused]] const detail::Params<T>& params) {
#ifdef NADARAYA_INTEGER_DOTS
    if constexpr (std::same_as<T, float>) {
      constexpr int byte = 2 * sizeof(T);  // 8, in a way that only a call with the option compiles
      if (!params.is_logarithmic()) return nullptr;
      const detail::IntegerDots fast = detail::fast_integer_dots();
      if (fast.of_8_bits && allowed.bits_ == 8) return &detail::integer_products<byte>;
      if (fast.of_16_bits) return &detail::integer_products<2 * byte>;
    }
#endif
    return nullptr;
  }

  Index bits_;
};

}  // namespace nadaraya
