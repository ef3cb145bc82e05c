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

/// Joins neighbouring lanes. Each four lanes get two results from a, and then two from b.
template <class P, class Join, int... Lane>
NADARAYA_INLINE P join_neighbors(const P& a, const P& b, const Join& join,
                                 std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int second = sizeof...(Lane);
  return join(pick<((Lane & -4) + Lane % 2 * 2 + Lane / 2 % 2 * second)...>(a, b),
              pick<((Lane & -4) + Lane % 2 * 2 + Lane / 2 % 2 * second + 1)...>(a, b));
}

/// Leaves the join of the lanes of x[i] in lane i, counted on from x[0]. `Count` is 4, 8 or 16, and
/// changes no bit.
template <int Count, int Step = 1, class P, class Join>
NADARAYA_INLINE void fold_each(P* x, const Join& join) {
  if constexpr (Count == 1) {
    x[0] = fold<Step>(x[0], join);
  } else if constexpr (Step < P::lanes) {
    NADARAYA_UNROLL
    for (int i = 0; i < Count / 2; ++i) {
      if constexpr (Step < 4 && sizeof(typename P::Scalar) == 4) {
        x[i] = join_neighbors(x[2 * i], x[2 * i + 1], join, LaneList<P>{});
      } else {
        x[i] = join_halves<Step>(x[2 * i], x[2 * i + 1], join);
      }
    }
    fold_each<Count / 2, 2 * Step>(x, join);
  }
}

/// to[i] = the join of the lanes of x[i], for four packs at a third of the cost.
template <class P, class Join = Plus>
NADARAYA_INLINE void store_four(const P (&x)[4], typename P::Scalar* to, const Join& join = {}) {
  using T = typename P::Scalar;
  P all[4] = {x[0], x[1], x[2], x[3]};
  fold_each<4>(all, join);
  if constexpr (P::lanes == 2) {
    all[0].store(to);
    all[1].store(to + 2);
  } else {
    const Vector<T, 4> four{all[0].value[0], all[0].value[1], all[0].value[2], all[0].value[3]};
    NADARAYA_STORE(T, 4, to, four);
  }
}

/// Transposes each square of four lanes in four packs.
template <class P, int... Lane>
NADARAYA_INLINE void transpose_fours(P (&x)[4], std::integer_sequence<int, Lane...> /*lanes*/) {
  constexpr int second = sizeof...(Lane);
  P mixed[4];
  NADARAYA_UNROLL
  for (int i = 0; i < 4; i += 2) {
    mixed[i] = pick<((Lane & -4) + Lane / 2 % 2 + Lane % 2 * second)...>(x[i], x[i + 1]);
    mixed[i + 1] = pick<((Lane & -4) + Lane / 2 % 2 + Lane % 2 * second + 2)...>(x[i], x[i + 1]);
  }
  NADARAYA_UNROLL
  for (int i = 0; i < 2; ++i) {
    x[2 * i] = pick<((Lane & -4) + Lane % 2 + Lane / 2 % 2 * second)...>(mixed[i], mixed[i + 2]);
    x[2 * i + 1] =
        pick<((Lane & -4) + Lane % 2 + Lane / 2 % 2 * second + 2)...>(mixed[i], mixed[i + 2]);
  }
}

/// Transposes the square of `P::lanes` packs.
template <int Step = 1, class P>
NADARAYA_INLINE void transpose(P* square) {
  if constexpr (Step < P::lanes) {
    NADARAYA_UNROLL
    for (int pair = 0; pair < P::lanes / 2; ++pair) {
      const int i = pair / Step * 2 * Step + pair % Step;
      butterfly<Step>(square[i], square[i + Step], LaneList<P>{});
    }
    transpose<2 * Step>(square);
  }
}

}  // namespace nadaraya::detail
