// Moves between lanes: reductions and the transpose, all from one butterfly step.
#pragma once

#include "nadaraya/detail/simd/pack.hpp"

namespace nadaraya::detail {

/// Lane i of the result is lane `Lane[i]` of a, followed by b.
template <int... Lane, class P>
NADARAYA_INLINE P pick(const P& a, const P& b) {
#if !defined(NADARAYA_GNU)
  return P(typename P::Register{(Lane < P::lanes ? a : b).value[Lane % P::lanes]...});
#elif defined(__clang__)
  return P(__builtin_shufflevector(a.value, b.value, Lane...));
#else
  return P(__builtin_shuffle(a.value, b.value, typename P::Integers{Lane...}));
#endif
}

template <class P>
using LaneList = std::make_integer_sequence<int, static_cast<int>(P::lanes)>;

/// Swaps the odd groups of `Step` lanes in a with the even groups in b.
template <int Step, class P, int... Lane>
NADARAYA_INLINE void butterfly(P& a, P& b, std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int second = sizeof...(Lane);
  const P even = pick<((Lane & Step) != 0 ? second + Lane - Step : Lane)...>(a, b);
  b = pick<((Lane & Step) != 0 ? second + Lane : Lane + Step)...>(a, b);
  a = even;
}

template <int Step, class P, int... Lane>
NADARAYA_INLINE P swap_groups(const P& x, std::integer_sequence<int, Lane...> /*lanes*/) {
  return pick<(Lane ^ Step)...>(x, x);
}

/// Each lane gets the join of the lanes that are a multiple of `Step` away.
template <int Step = 1, class P, class Join>
NADARAYA_INLINE P fold(const P& x, const Join& join) {
  if constexpr (Step >= P::lanes) {
    return x;
  } else {
    return fold<2 * Step>(join(x, swap_groups<Step>(x, LaneList<P>{})), join);
  }
}

struct Plus {
  template <class P>
  NADARAYA_INLINE P operator()(const P& a, const P& b) const {
    return a + b;
  }
};

template <class P>
NADARAYA_INLINE typename P::Scalar lane_sum(const P& x) {
  return fold(x, Plus{}).value[0];
}

template <int Step, class P, class Join>
NADARAYA_INLINE P join_halves(P a, P b, const Join& join) {
  butterfly<Step>(a, b, LaneList<P>{});
  return join(a, b);
}

/// to[i] = the join of the lanes of x[i], for four packs at a third of the cost.
template <class P, class Join = Plus>
NADARAYA_INLINE void store_four(const P (&x)[4], typename P::Scalar* to, const Join& join = {}) {
  using T = typename P::Scalar;
  const P front = join_halves<1>(x[0], x[1], join);
  const P back = join_halves<1>(x[2], x[3], join);
  if constexpr (P::lanes == 2) {
    front.store(to);
    back.store(to + 2);
  } else {
    const P all = fold<4>(join_halves<2>(front, back, join), join);
    const Vector<T, 4> four{all.value[0], all.value[1], all.value[2], all.value[3]};
    NADARAYA_STORE(T, 4, to, four);
  }
}

/// Transposes the square of `P::lanes` packs, or each square of `Side` lanes in `Side` packs.
template <int Step = 1, int Side = 0, class P>
NADARAYA_INLINE void transpose(P* square) {
  constexpr int side = Side > 0 ? Side : static_cast<int>(P::lanes);
  if constexpr (Step < side) {
    NADARAYA_UNROLL
    for (int pair = 0; pair < side / 2; ++pair) {
      const int i = pair / Step * 2 * Step + pair % Step;
      butterfly<Step>(square[i], square[i + Step], LaneList<P>{});
    }
    transpose<2 * Step, Side>(square);
  }
}

}  // namespace nadaraya::detail
