// Turns a modifier into a function of a tile.
#pragma once

#include "nadaraya/concepts/modifier.hpp"
#include "nadaraya/detail/engine/tile.hpp"

namespace nadaraya::detail {

/// Adds `count` biases, `step` apart and times a positive slope, to a row of scores. -inf on either
/// side hides the pair, whatever the other holds.
template <class T, class S>
void add_biases(T* scores, const S* biases, Index step, Index count, T slope = 1) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const auto sum = [=](const P& score, const P& bias) NADARAYA_INLINE_LAMBDA {
      return select(is_minus_infinity(score) || is_minus_infinity(bias), P(minus_infinity<T>()),
                    fma(bias, P(slope), score));
    };
    Index i = 0;
    for (; step == 1 && i + P::lanes <= count; i += P::lanes)
      sum(P::load(scores + i), P::load(biases + i)).store(scores + i);
    for (; step == 0 && i + P::lanes <= count; i += P::lanes)
      sum(P::load(scores + i), P(convert<T>(*biases))).store(scores + i);
    for (; i < count; i += P::lanes) {
      const Index lanes = std::min(P::lanes, count - i);
      T gathered[static_cast<std::size_t>(P::lanes)] = {};
      for (Index lane = 0; lane < lanes; ++lane)
        gathered[lane] = convert<T>(biases[(i + lane) * step]);
      sum(P::load_first(scores + i, lanes), P::load(gathered)).store_first(scores + i, lanes);
    }
  });
}

template <class T, BiasTable M>
void modify_tile(const M& table, const Tile<T>& tile) {
  tile.template for_each_run<M>([&](Index first, Index count) {
    for (Index row = 0; row < tile.scores.rows; ++row) {
      T* scores = tile.scores.row(row) + first;
      const auto add = [&](const auto* biases, Index step, Index n) {
        if (n > 0) add_biases(std::exchange(scores, scores + n), biases, step, n);
      };
      if constexpr (requires { table.bias_row(IndexedAt{}, count, add); }) {
        table.bias_row(tile.pair(row, first), count, add);
      } else {
        std::array<T, static_cast<std::size_t>(most_tile_keys<T>)> biases;
        for (Index i = 0; i < count; ++i)
          biases[static_cast<std::size_t>(i)] =
              static_cast<T>(table.bias_at(tile.pair(row, first + i)));
        add(biases.data(), 1, count);
      }
    }
  });
}

template <class T, class M>
void modify_tile(const M& modifier, const Tile<T>& tile) {
  const Scores<T> scores = tile.scores;
  vectorized<T>([&modifier, scores, rows = tile.rows, batch = tile.sequence->batch,
                 anchor = tile.anchor, heads = tile.shape->heads, group = tile.shape->group(),
                 offsets = tile.key_offsets]<class P>() NADARAYA_INLINE_LAMBDA {
    // A local copy is known not to change as the scores are stored, so what it holds stays in
    // registers.
    constexpr bool is_light = std::is_trivially_copy_constructible_v<M> && sizeof(M) <= 64;
    std::conditional_t<is_light, const M, const M&> local = modifier;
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

template <class T, class M>
TileFunction<T> bind_modifier(const M& modifier) {
  return {&modifier, [](const void* self, const Tile<T>& tile) {
            modify_tile(*static_cast<const M*>(self), tile);
          }};
}

}  // namespace nadaraya::detail
