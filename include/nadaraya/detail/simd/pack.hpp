// A pack of numbers in one vector register, over any instruction set.
//
// An instruction set is a struct with the few operations that need an intrinsic (see
// isa/portable.hpp). All else is written here once, on the types of vector.hpp.
#pragma once

#include <cstring>
#include <utility>

#include "nadaraya/detail/simd/vector.hpp"

namespace nadaraya::detail {

/// The elements in a cache line. Tiles are padded to this, whatever the instruction set.
template <class T>
inline constexpr Index line = 64 / static_cast<Index>(sizeof(T));

template <class T, class Isa>
struct Pack;

/// The integer `byte >> shift & mask`. By default it is the whole signed byte.
struct BitField {
  int shift = 0;
  int mask = -1;
};

/// Apart from the instruction sets, so that the mistake gives one error.
template <class T>
bool refuse_branch() {
  static_assert(!std::floating_point<T>,
                "nadaraya: a formula runs on many numbers at once, so it cannot branch on one: "
                "use nadaraya::where(condition, yes, no)");
  return false;
}

/// Apart from the instruction sets, so that the mistake gives one error.
template <class T>
constexpr int refuse_index() {
  static_assert(std::is_void_v<T>,
                "nadaraya: in modify, at.query and at.key hold many positions at once, so they "
                "cannot index a table: give a struct the member bias_at, or pass Bias(table)");
  return 1;
}

/// A truth value for each lane.
template <class T, class Isa>
struct Truth {
  using Number = Pack<T, Isa>;
  using Register = typename Isa::template TruthRegister<T>;
  Register bits;

  NADARAYA_INLINE explicit Truth(const Register& value) : bits(value) {}
  template <std::same_as<bool> Bool>
  NADARAYA_INLINE Truth(Bool value) : bits{} {
    if (value) bits = static_cast<Register>(~bits);
  }
  // NOLINTNEXTLINE(modernize-use-equals-default): see Pack
  NADARAYA_INLINE Truth(const Truth& other) : bits(other.bits) {}
  Truth& operator=(const Truth&) = default;

  NADARAYA_INLINE friend Truth operator&&(const Truth& a, const Truth& b) {
    return Truth(static_cast<Register>(a.bits & b.bits));
  }
  NADARAYA_INLINE friend Truth operator||(const Truth& a, const Truth& b) {
    return Truth(static_cast<Register>(a.bits | b.bits));
  }
  NADARAYA_INLINE Truth operator!() const { return Truth(static_cast<Register>(~bits)); }

  // With a plain bool, as from `at.head == 0`. Without these the conversion below would compete.
  NADARAYA_INLINE friend Truth operator&&(const Truth& a, bool b) { return a && Truth(b); }
  NADARAYA_INLINE friend Truth operator&&(bool a, const Truth& b) { return Truth(a) && b; }
  NADARAYA_INLINE friend Truth operator||(const Truth& a, bool b) { return a || Truth(b); }
  NADARAYA_INLINE friend Truth operator||(bool a, const Truth& b) { return Truth(a) || b; }

  explicit operator bool() const { return refuse_branch<T>(); }
};

template <class T, class Isa>
struct Pack {
  static constexpr Index lanes = Isa::bytes / static_cast<Index>(sizeof(T));
  using Scalar = T;
  using Target = Isa;
  using Register = Vector<T, lanes>;
  using Integers = Vector<Bits<T>, lanes>;
  using Condition = Truth<T, Isa>;

  alignas(Isa::bytes) Register value;

  Pack() = default;
  NADARAYA_INLINE explicit Pack(const Register& from) : value(from) {}
  template <Arithmetic Number>
  NADARAYA_INLINE Pack(Number x) : Pack(Isa::template broadcast<Pack>(static_cast<T>(x))) {}
  // Not trivial, so that a pack crosses calls in memory. In registers, a caller and a callee built
  // for different instruction sets would disagree on where it is, wherever inlining is off.
  // NOLINTNEXTLINE(modernize-use-equals-default)
  NADARAYA_INLINE Pack(const Pack& other) : value(other.value) {}
  Pack& operator=(const Pack&) = default;

  // Casting it to an index gives an error that says what to do.
  template <std::integral Integer>
  requires(!std::same_as<Integer, bool>) explicit operator Integer() const {
    return refuse_index<T>();
  }

  template <class S>
  NADARAYA_INLINE static Pack load(const S* from) {
    if constexpr (std::same_as<S, T>) {
      const Register loaded = NADARAYA_LOAD(T, lanes, from);
      return Pack(loaded);
    } else if constexpr (std::same_as<T, float> && sizeof(S) < sizeof(T)) {
      return Isa::template widen<Pack>(from);
    } else {
      Pack result(0);
      NADARAYA_UNROLL
      for (int i = 0; i < lanes; ++i) result.value[i] = convert<T>(from[i]);
      return result;
    }
  }

  /// The low or the high four bits of each of as many bytes as there are lanes, from 0 to 15.
  NADARAYA_INLINE static Pack load_nibbles(const std::int8_t* from, bool high) {
    return Isa::template widen<Pack>(from, {high ? 4 : 0, 15});
  }

  /// One number in all lanes. Converting one of 16 bits as a scalar would take longer.
  template <Arithmetic S>
  NADARAYA_INLINE static Pack broadcast(S x) {
    return x;
  }
  template <OneOf<Eigen::half, Eigen::bfloat16> S>
  NADARAYA_INLINE static Pack broadcast(const S& x) {
    std::uint16_t bits = 0;
    std::memcpy(&bits, &x, sizeof(bits));
    if constexpr (std::same_as<S, Eigen::bfloat16>) {
      return std::bit_cast<float>(std::uint32_t{bits} << 16U);
    } else if constexpr (requires { Isa::template repeat<Pack>(x); }) {
      return Isa::template repeat<Pack>(x);
    } else {
      const S same[] = {x, x, x, x};
      return load(same);
    }
  }

  /// Reads `count` elements and no more. The other lanes are zero.
  template <class S>
  NADARAYA_INLINE static Pack load_first(const S* from, Index count) {
    if constexpr (std::same_as<S, T>) {
      return Isa::template load_first<Pack>(from, count);
    } else {
      S padded[static_cast<std::size_t>(lanes)] = {};
      std::copy_n(from, count, padded);
      return load(padded);
    }
  }

  template <class S>
  NADARAYA_INLINE void store(S* to) const {
    if constexpr (std::same_as<S, T>) {
      NADARAYA_STORE(T, lanes, to, value);
    } else if constexpr (std::same_as<S, Eigen::half> && std::same_as<T, float> && Isa::has_half) {
      Isa::narrow(*this, to);
    } else if constexpr (std::same_as<S, Eigen::bfloat16> && std::same_as<T, float>) {
      // The upper half of the bits, rounded to even. A NaN could round to infinity or to 0.
      const Integers bits = NADARAYA_CAST_BITS(
          Integers, select(Isa::equal(*this, *this), *this, Pack(not_a_number<T>())).value);
      from_bits((bits + 0x7fffU + ((bits >> 16U) & 1U)) >> 16U)
          .template store_bits<std::uint16_t>(to);
    } else {
      for (int i = 0; i < lanes; ++i) to[i] = convert<S>(T{value[i]});
    }
  }

  /// The lowest byte of each lane, which must hold a whole number.
  NADARAYA_INLINE void store_bytes(std::int8_t* to) const {
    const auto integers = NADARAYA_CONVERT(std::int32_t, lanes, value);
    from_bits(NADARAYA_CAST_BITS(Integers, integers) & 0xffU).template store_bits<std::uint8_t>(to);
  }

  /// The bits of each lane, which must fit the unsigned type.
  template <class Narrow>
  NADARAYA_INLINE void store_bits(void* to) const {
    if constexpr (requires { Isa::template store_bits<Narrow>(*this, to); }) {
      Isa::template store_bits<Narrow>(*this, to);
    } else {
      const auto narrow = NADARAYA_CONVERT(Narrow, lanes, NADARAYA_CAST_BITS(Integers, value));
      std::memcpy(to, &narrow, sizeof(narrow));
    }
  }

  /// Writes `count` elements and no more.
  NADARAYA_INLINE void store_first(T* to, Index count) const {
    if (count >= lanes) return store(to);
    NADARAYA_UNROLL
    for (int i = 0; i < lanes - 1; ++i) {
      if (i < count) to[i] = value[i];
    }
  }

  /// 0, 1, 2, ...
  NADARAYA_INLINE static Pack iota() {
    const T steps[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load(steps);
  }

  NADARAYA_INLINE static Pack from_bits(const Integers& bits) {
    return Pack(NADARAYA_CAST_BITS(Register, bits));
  }

  NADARAYA_INLINE friend Pack operator+(const Pack& a, const Pack& b) {
    return Pack(a.value + b.value);
  }
  NADARAYA_INLINE friend Pack operator-(const Pack& a, const Pack& b) {
    return Pack(a.value - b.value);
  }
  NADARAYA_INLINE friend Pack operator*(const Pack& a, const Pack& b) {
    return Pack(a.value * b.value);
  }
  NADARAYA_INLINE friend Pack operator/(const Pack& a, const Pack& b) {
    return Pack(a.value / b.value);
  }
  NADARAYA_INLINE Pack operator-() const { return Pack(-value); }
  NADARAYA_INLINE Pack operator+() const { return *this; }
  NADARAYA_INLINE Pack& operator+=(const Pack& b) { return *this = *this + b; }
  NADARAYA_INLINE Pack& operator-=(const Pack& b) { return *this = *this - b; }
  NADARAYA_INLINE Pack& operator*=(const Pack& b) { return *this = *this * b; }
  NADARAYA_INLINE Pack& operator/=(const Pack& b) { return *this = *this / b; }

  NADARAYA_INLINE friend Condition operator<(const Pack& a, const Pack& b) {
    return Isa::less(a, b);
  }
  NADARAYA_INLINE friend Condition operator>(const Pack& a, const Pack& b) { return b < a; }
  NADARAYA_INLINE friend Condition operator<=(const Pack& a, const Pack& b) {
    return Isa::less_equal(a, b);
  }
  NADARAYA_INLINE friend Condition operator>=(const Pack& a, const Pack& b) { return b <= a; }
  NADARAYA_INLINE friend Condition operator==(const Pack& a, const Pack& b) {
    return Isa::equal(a, b);
  }
  NADARAYA_INLINE friend Condition operator!=(const Pack& a, const Pack& b) { return !(a == b); }

  /// a * b + c
  NADARAYA_INLINE friend Pack fma(const Pack& a, const Pack& b, const Pack& c) {
    return Isa::fma(a, b, c);
  }
  NADARAYA_INLINE friend Pack select(const Condition& condition, const Pack& yes, const Pack& no) {
    return Isa::select(condition, yes, no);
  }
  /// `b` where either is NaN, as the processor has it.
  NADARAYA_INLINE friend Pack larger(const Pack& a, const Pack& b) { return Isa::larger(a, b); }
  NADARAYA_INLINE friend Pack smaller(const Pack& a, const Pack& b) { return Isa::smaller(a, b); }
  /// The nearest integer.
  NADARAYA_INLINE friend Pack nearest(const Pack& x) { return Isa::nearest(x); }
};

/// Asks for the cache line at an address, which need not be valid. One that is `Far`, as after a
/// jump to another page, goes to the second-level cache, which can wait for more at once.
template <bool Far = false>
NADARAYA_INLINE void prefetch_line([[maybe_unused]] std::uintptr_t address) {
#ifdef NADARAYA_GNU
  asm volatile("");  // or GCC takes this function for one with no effect, and drops its calls
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, Far ? 2 : 3);
#endif
}

template <bool Far>
NADARAYA_INLINE void prefetch_line(const void* base, Index offset) {
  prefetch_line<Far>(reinterpret_cast<std::uintptr_t>(base) + static_cast<std::uintptr_t>(offset));
}

/// The same address. A compiler then adds constants to it in each instruction, where it would else
/// keep a register for each of them.
template <class X>
NADARAYA_INLINE const X* pinned(const X* address) {
  NADARAYA_FORGET(address);
  return address;
}

/// The same pack, kept in a register. A compiler may else load it anew for each use.
template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> held(const Pack<T, Isa>& x) {
  if constexpr (requires { Isa::hold(x); }) {
    return Isa::hold(x);
  } else {
    return x;
  }
}

/// x * 2^n, for integers n within the exponents of normal numbers.
template <class T, class Isa>
NADARAYA_INLINE Pack<T, Isa> times_power_of_two(const Pack<T, Isa>& x, const Pack<T, Isa>& n) {
  using P = Pack<T, Isa>;
  if constexpr (requires { Isa::scale(x, n); }) {
    return Isa::scale(x, n);
  } else {
    // Adding 2^mantissa leaves the biased exponent in the lowest bits.
    constexpr int mantissa = std::numeric_limits<T>::digits - 1;
    constexpr auto shift = (Bits<T>{1} << mantissa) + std::numeric_limits<T>::max_exponent - 1;
    const P biased = n + shift;
    return x * P::from_bits(NADARAYA_CAST_BITS(typename P::Integers, biased.value) << mantissa);
  }
}

}  // namespace nadaraya::detail
