// Turns a mask into functions of a tile. Its spans rule out whole tiles. If they do not describe it
// fully, it is also asked pair by pair.
#pragma once

#include <cstring>

#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

template <Mask M>
void fill_visible_row(const M& mask, const TilePairs& tile, Index row, bool* visible) {
  const IndexedAt first = tile.pair(row, 0);
  const Index count = tile.keys.size();
  if constexpr (requires { mask.visible_row(first, count, visible); }) {
    tile.for_each_run<M>([&](Index column, Index keys) {
      mask.visible_row(tile.pair(row, column), keys, visible + column);
    });
  } else if (tile.sequence->key_positions != nullptr) {
    for (Index i = 0; i < count; ++i) visible[i] = mask.visible(tile.pair(row, i));
  } else {
    // Runs of a fixed length, into a local array, are what compilers vectorise at -O2.
    vectorized<float>([&mask, first, count, visible]<class>() NADARAYA_INLINE_LAMBDA {
      constexpr Index run = 64;
      const auto sees = [&](Index i) -> bool {
        IndexedAt at = first;
        at.key += i;
        at.column += i;
        return mask.visible(at);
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
TileMask bind_mask(const M& mask, [[maybe_unused]] bool may_have_gap) {
  TileMask bound{&mask};
  bound.is_prefix = requires { requires M::is_prefix; };
  if constexpr (HasKeySpan<M>) {
    bound.narrow = [](const void* self, Index batch, std::span<const QueryRow> rows,
                      Span* positions) {
      for (const QueryRow& row : rows) {
        *positions = intersect(*positions, key_span_of(*static_cast<const M*>(self),
                                                       {batch, row.head, row.position, 0}));
        ++positions;
      }
    };
  }
  if constexpr (spans_say_all<M> && HasKeyGap<M>) {
    if (may_have_gap) {
      bound.find_gaps = [](const void* self, Index batch, std::span<const QueryRow> rows,
                           Span* gaps) {
        for (const QueryRow& row : rows) {
          *gaps++ =
              intersect(static_cast<const M*>(self)->key_gap(At{batch, row.head, row.position, 0}),
                        everywhere);
        }
      };
      return bound;
    }
  }
  if constexpr (!sees_one_span<M>) {
    if constexpr (requires { mask.has_holes(); }) {
      if (HasKeySpan<M> && !mask.has_holes()) return bound;
    }
    bound.coverage = [](const void* self, const Region& region) {
      return coverage_of(*static_cast<const M*>(self), region);
    };
    bound.fill_row = [](const void* self, const TilePairs& tile, Index row, bool* visible) {
      fill_visible_row(*static_cast<const M*>(self), tile, row, visible);
    };
  }
  return bound;
}

/// Sets the tile's flags, unless all pairs are visible, and returns whether any is. `flags` has
/// room for a strip and one more row.
template <class T>
bool find_visible_pairs(std::span<const TileMask> masks, Tile<T>& tile, bool* flags) {
  const Index rows = tile.scores.rows;
  const Index stride = tile.scores.stride;
  const auto count = static_cast<std::size_t>(tile.keys.size());
  const Index group = tile.shape->group();
  const Index first_head = tile.rows[0].head / group * group;
  Region region{tile.sequence->batch,
                {first_head, first_head + group},
                {},
                tile.sequence->positions_of(tile.keys)};
  for (Index row = 0; row < rows; ++row)
    region.queries = hull(region.queries, {tile.rows[row].position, tile.rows[row].position + 1});
  bool has_flags = false;
  for (const TileMask& mask : masks) {
    const Coverage coverage =
        mask.fill_row != nullptr ? mask.coverage(mask.self, region) : Coverage::full;
    if (coverage == Coverage::empty) return false;
    if (coverage == Coverage::full) continue;
    bool* const extra = flags + strip_rows * stride;
    for (Index row = 0; row < rows; ++row) {
      bool* const visible = flags + row * stride;
      mask.fill_row(mask.self, tile, row, has_flags ? extra : visible);
      for (std::size_t i = 0; has_flags && i < count; ++i) visible[i] &= extra[i];
    }
    has_flags = true;
  }
  const auto any_is = [&](int truth) {
    for (Index row = 0; row < rows; ++row) {
      if (std::memchr(flags + row * stride, truth, count) != nullptr) return true;
    }
    return false;
  };
  if (has_flags && any_is(0)) tile.visible = flags;
  return tile.visible == nullptr || any_is(1);
}

template <class T>
void hide_invisible_pairs(const Tile<T>& tile, T hidden) {
  const auto* const flags = reinterpret_cast<const std::int8_t*>(tile.visible);
  transform(tile.scores, [=, stride = tile.scores.stride]<class P>(
                             const P& score, Index row, Index column) NADARAYA_INLINE_LAMBDA {
    return select(P::load(flags + row * stride + column) > 0, score, P(hidden));
  });
}

template <class T>
inline constexpr PairMasking<T> pair_masking{find_visible_pairs<T>, hide_invisible_pairs<T>};

}  // namespace nadaraya::detail
