// NEON, the baseline of AArch64: 32 registers of 16 bytes. What it does not name is as in Portable.
#pragma once

#include "nadaraya/detail/simd/isa/portable.hpp"

#ifdef NADARAYA_NEON
#include <arm_neon.h>

namespace nadaraya::detail {

struct Neon : Portable {
  static constexpr int product_packs = 4;  // 6 x 4 sums, 4 packs of b and 1 of a: 29 registers
  static constexpr bool has_half = true;
  static constexpr bool exponentiates_by_bits = true;
  static constexpr bool has_all_tiles = true;

  template <class T, class Body>
  [[gnu::flatten, gnu::noinline]] static auto run(const Body& body) {
    const Body local = body;
    return local.template operator()<Pack<T, Neon>>();
  }

  template <class P>
  static P fma(const P& a, const P& b, const P& c) {
    typename P::Register result;
    if constexpr (P::lanes == 4) {
      result = vfmaq_f32(c.value, a.value, b.value);
    } else {
      result = vfmaq_f64(c.value, a.value, b.value);
    }
    return P(result);
  }
  template <class P>
  static P hold(const P& x) {
    auto value = x.value;
    asm("" : "+w"(value));
    return P(value);
  }
  template <class P>
  static P sqrt(const P& x) {
    if constexpr (P::lanes == 4) {
      return P(vsqrtq_f32(x.value));
    } else {
      return P(vsqrtq_f64(x.value));
    }
  }
  template <class P>
  static P nearest(const P& x) {
    if constexpr (P::lanes == 4) {
      return P(vrndnq_f32(x.value));
    } else {
      return P(vrndnq_f64(x.value));
    }
  }

  template <class P>
  static P look_up(const P& table, const P& numbers) {
    return P(vreinterpretq_f32_u8(
        vqtbl1q_u8(vreinterpretq_u8_f32(table.value), vreinterpretq_u8_f32(numbers.value))));
  }

  using Portable::widen;
  template <class P>
  static P widen(const Eigen::half* from) {
    uint16x4_t words;
    std::memcpy(&words, from, sizeof(words));
    return P(vcvt_f32_f16(vreinterpret_f16_u16(words)));
  }
  template <class P>
  static void narrow(const P& x, Eigen::half* to) {
    const uint16x4_t words = vreinterpret_u16_f16(vcvt_f16_f32(x.value));
    std::memcpy(static_cast<void*>(to), &words, sizeof(words));
  }
};

}  // namespace nadaraya::detail
#endif
