// Packs in standard C++, lane by lane, for a compiler without the vector extensions.
#pragma once

#include <cmath>

#include "nadaraya/detail/simd/pack.hpp"

#ifndef NADARAYA_GNU

namespace nadaraya::detail {

struct Standard {
  static constexpr Index bytes = 16;
  static constexpr int product_packs = 2;
  static constexpr bool has_half = false;
  static constexpr bool exponentiates_by_bits = false;
  static constexpr bool has_all_tiles = false;

  template <class T>
  using TruthRegister = Vector<std::make_signed_t<Bits<T>>, bytes / static_cast<Index>(sizeof(T))>;

  template <class T, class Body>
  static auto run(const Body& body) {
    return body.template operator()<Pack<T, Standard>>();
  }

  template <class P>
  static P broadcast(typename P::Scalar x) {
    return P(typename P::Register(x));
  }

  template <class P>
  static P fma(const P& a, const P& b, const P& c) {
    return a * b + c;
  }

  template <class P>
  static P larger(const P& a, const P& b) {
    return select(b < a, a, b);
  }

  template <class P>
  static P smaller(const P& a, const P& b) {
    return select(a < b, a, b);
  }

  template <class P>
  static auto less(const P& a, const P& b) {
    return truth<P>([&](int i) { return a.value[i] < b.value[i]; });
  }

  template <class P>
  static auto less_equal(const P& a, const P& b) {
    return truth<P>([&](int i) { return a.value[i] <= b.value[i]; });
  }

  template <class P>
  static auto equal(const P& a, const P& b) {
    return truth<P>([&](int i) { return a.value[i] == b.value[i]; });
  }

  template <class P>
  static P select(const typename P::Condition& condition, const P& yes, const P& no) {
    return each<P>([&](int i) { return condition.bits[i] != 0 ? yes.value[i] : no.value[i]; });
  }

  template <class P>
  static P sqrt(const P& x) {
    return each<P>([&](int i) { return std::sqrt(x.value[i]); });
  }

  template <class P>
  static P nearest(const P& x) {
    return each<P>([&](int i) { return std::rint(x.value[i]); });
  }

  template <class P>
  static P load_first(const typename P::Scalar* from, Index count) {
    return each<P>([&](int i) { return i < count ? from[i] : 0; });
  }

  template <class P, class S>
  static P widen(const S* from) {
    return each<P>([&](int i) { return convert<float>(from[i]); });
  }

  template <class P>
  static P widen(const std::int8_t* from, BitField field) {
    return each<P>([&](int i) { return from[i] >> field.shift & field.mask; });
  }

 private:
  template <class P, class F>
  static P each(const F& lane) {
    return P(P::Register::of(lane));
  }

  template <class P, class F>
  static typename P::Condition truth(const F& holds) {
    return
        typename P::Condition(P::Condition::Register::of([&](int i) { return holds(i) ? -1 : 0; }));
  }
};

}  // namespace nadaraya::detail

#endif
