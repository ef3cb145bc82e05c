// Turns masks and modifiers into functions of a tile.
#pragma once

#include <cstring>

#include "nadaraya/concepts/modifier.hpp"
#include "nadaraya/detail/engine/problem.hpp"

namespace nadaraya::detail {

template <Mask M>
void mark_row(const M& mask, const TilePairs& tile, Index row, bool* visible) {
  const Pair first = tile.pair(row, 0);
  const Index count = tile.keys.size();
  if constexpr (requires { mask.mark(first, count, visible); }) {
    mask.mark(first, count, visible);
  } else if (tile.sequence->key_positions != nullptr) {
    for (Index i = 0; i < count; ++i) visible[i] = mask.visible(tile.pair(row, i));
  } else {
    // Runs of a fixed length, into a local array, are what compilers vectorise at -O2.
    vectorized<float>([&mask, first, count, visible]<class>() NADARAYA_INLINE_LAMBDA {
      constexpr Index run = 64;
      const auto sees = [&](Index i) -> bool {
        return mask.visible(Pair{
            {first.batch, first.head, first.query, first.key + i}, first.row, first.column + i});
      };
      Index done = 0;
      for (; done + run <= count; done += run) {
        bool flags[run];
        for (Index i = 0; i < run; ++i) flags[i] = sees(done + i);
        std::memcpy(visible + done, flags, run);
      }
      for (; done < count; ++done) visible[done] = sees(done);
    });
  }
}

/// Where another mask of the call already has a gap, this one is asked pair by pair.
template <Mask M>
AnyMask bind_mask(const M& mask, [[maybe_unused]] bool may_have_gap) {
  AnyMask bound{&mask};
  bound.is_prefix = requires { requires M::is_prefix; };
  if constexpr (HasKeySpan<M>) {
    bound.narrow = [](const void* self, Index batch, std::span<const Row> rows, Span* positions) {
      for (const Row& row : rows) {
        *positions = intersect(*positions, key_span_of(*static_cast<const M*>(self),
                                                       {batch, row.head, row.position, 0}));
        ++positions;
      }
    };
  }
  if constexpr (spans_say_all<M> && HasKeyGap<M>) {
    if (may_have_gap) {
      bound.find_gaps = [](const void* self, Index batch, std::span<const Row> rows, Span* gaps) {
        for (const Row& row : rows) {
          *gaps++ =
              intersect(static_cast<const M*>(self)->key_gap(At{batch, row.head, row.position, 0}),
                        everywhere);
        }
      };
      return bound;
    }
  }
  if constexpr (!sees_one_span<M>) {
    if constexpr (requires { has_no_holes(mask); }) {
      if (has_no_holes(mask)) return bound;
    }
    bound.coverage = [](const void* self, const Region& region) {
      return coverage_of(*static_cast<const M*>(self), region);
    };
    bound.mark = [](const void* self, const TilePairs& tile, Index row, bool* visible) {
      mark_row(*static_cast<const M*>(self), tile, row, visible);
    };
  }
  return bound;
}

template <class T, class M>
void modify_tile(const M& modifier, const Tile<T>& tile) {
  if constexpr (TableModifier<M>) {
    table_of(modifier).add_to(tile);
  } else {
    const Scores<T> scores = tile.scores;
    vectorized<T>([&modifier, scores, rows = tile.rows, batch = tile.sequence->batch,
                   anchor = tile.anchor, heads = tile.shape->heads, group = tile.shape->group(),
                   offsets = tile.key_offsets]<class P>() NADARAYA_INLINE_LAMBDA {
      // A local copy is known not to change as the scores are stored, so what it holds stays in
      // registers.
      constexpr bool is_light = std::is_trivially_copy_constructible_v<M> && sizeof(M) <= 64;
      const std::conditional_t<is_light, M, const M&> local = modifier;
      // The rows of one head lie a group apart.
      for (Index first = 0; first < std::min(group, scores.rows); ++first) {
        const Index head = rows[first].head;
        const auto& formula = for_head(local, head, heads);
        for (Index row = first; row < scores.rows; row += group) {
          const Position<P> query(rows[row].position, P(0));
          T* const data = scores.row(row);
          for (Index column = 0; column < scores.columns; column += P::lanes) {
            const P score = P::load(data + column);
            const ScoreAt<Position<P>> at{batch, head, query, {anchor, P::load(offsets + column)}};
            select(is_minus_infinity(score), score, P(formula.modify(score, at)))
                .store(data + column);
          }
        }
      }
    });
  }
}

template <class T, class M>
Pass<T> bind_modifier(const M& modifier) {
  return {&modifier, [](const void* self, const Tile<T>& tile) {
            modify_tile(*static_cast<const M*>(self), tile);
          }};
}

}  // namespace nadaraya::detail
