// Plane rotations of many pairs at once: (a, b) -> (a cos - b sin, b cos + a sin).
#pragma once

#include "nadaraya/detail/simd/dispatch.hpp"
#include "nadaraya/detail/simd/functions.hpp"
#include "nadaraya/detail/simd/shuffle.hpp"

namespace nadaraya::detail {

/// The cosines and sines of a run of pairs.
template <class T>
struct Angles {
  static constexpr Index most = 128;

  std::array<T, most> cosines;
  std::array<T, most> sines;

  /// Takes angles in full turns, from an array that is padded to a whole line. Subtracting the
  /// whole turns first is exact, so a large angle loses no digits here.
  void set(const double* turns, Index count, double factor) {
    vectorized<double>([=, to_cos = cosines.data(), to_sin = sines.data()]<class P>()
                           NADARAYA_INLINE_LAMBDA {
                             for (Index i = 0; i < count; i += P::lanes) {
                               const P all = P::load(turns + i);
                               const P angle = (all - nearest(all)) * (2 * std::numbers::pi);
                               (cos(angle) * factor).store(to_cos + i);
                               (sin(angle) * factor).store(to_sin + i);
                             }
                           });
  }
};

template <class T, class S>
NADARAYA_INLINE void rotate_pair(S& first, S& second, T cosine, T sine) {
  const T a = convert<T>(first);
  const T b = convert<T>(second);
  first = convert<S>(a * cosine - b * sine);
  second = convert<S>(b * cosine + a * sine);
}

/// Rotates the interleaved pairs in two packs.
template <class P, int... Lane>
NADARAYA_INLINE void rotate_neighbours(P& low, P& high, const P& cosine, const P& sine,
                                       std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int n = sizeof...(Lane);
  const P a = pick<(2 * Lane)...>(low, high);
  const P b = pick<(2 * Lane + 1)...>(low, high);
  const P first = a * cosine - b * sine;
  const P second = b * cosine + a * sine;
  low = pick<(Lane / 2 + Lane % 2 * n)...>(first, second);
  high = pick<(n / 2 + Lane / 2 + Lane % 2 * n)...>(first, second);
}

/// Pair i is `data[i * step]` and the element `gap` after it.
template <class T, class S>
void rotate_run(S* data, Index step, Index gap, const Angles<T>& angles, Index count) {
  vectorized<T>([=, cosines = angles.cosines.data(),
                 sines = angles.sines.data()]<class P>() NADARAYA_INLINE_LAMBDA {
    Index i = 0;
    for (; step == 1 && i + P::lanes <= count; i += P::lanes) {
      const P a = P::load(data + i);
      const P b = P::load(data + i + gap);
      (a * P::load(cosines + i) - b * P::load(sines + i)).store(data + i);
      (b * P::load(cosines + i) + a * P::load(sines + i)).store(data + i + gap);
    }
    for (; step == 2 && gap == 1 && i + P::lanes <= count; i += P::lanes) {
      P low = P::load(data + 2 * i);
      P high = P::load(data + 2 * i + P::lanes);
      rotate_neighbours(low, high, P::load(cosines + i), P::load(sines + i), LaneList<P>{});
      low.store(data + 2 * i);
      high.store(data + 2 * i + P::lanes);
    }
    for (; i < count; ++i) rotate_pair(data[i * step], data[i * step + gap], cosines[i], sines[i]);
  });
}

}  // namespace nadaraya::detail
