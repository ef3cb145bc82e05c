// Permission to multiply in fewer bits.
#pragma once

#include "nadaraya/detail/adapters/integer_ways.hpp"
#include "nadaraya/detail/engine/params.hpp"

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
  template <class T, class K, class V>
  friend void allow_fewer_bits([[maybe_unused]] const ProductBits& allowed,
                               [[maybe_unused]] detail::Params<T>& params,
                               detail::Storages<K, V> /*storages*/) {
#ifdef NADARAYA_INTEGER_DOTS
    if constexpr (std::same_as<T, float>) {
      using Keys = detail::Format<K>;
      using Values = detail::Format<V>;
      if (!params.is_logarithmic()) return;
      const detail::Processor& processor = detail::active_processor();
      params.precision = {allowed.bits_, processor,
                          allowed.bits_ == 8 && processor.has_dots
                              ? &detail::IntegerWorker<8, Keys, Values>::ways
                              : &detail::IntegerWorker<16, Keys, Values>::ways};
    }
#endif
  }

  Index bits_;
};

}  // namespace nadaraya
