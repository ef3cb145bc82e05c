// Normalising over the queries, w_ij / sum_i w_ij. A first pass finds each key's total, and a last
// modifier divides by it.
#pragma once

#include "nadaraya/detail/engine/tile_loop.hpp"

namespace nadaraya::detail {

/// Where a row's three sums start in the table, for the keys of a tile. For each batch item, head
/// and key, the table has the largest log weight, the total relative to that, and what rounding has
/// lost of the total.
template <class T>
std::array<T*, 3> column_sums_of(T* table, const Tile<T>& tile, Index row) {
  const Shape& shape = *tile.shape;
  const Index stride = shape.keys + line<T>;
  T* const running_max = table +
                         3 * stride * (tile.sequence->batch * shape.heads + tile.rows[row].head) +
                         tile.keys.begin;
  return {running_max, running_max + stride, running_max + 2 * stride};
}

/// Runs the first pass, and returns the modifier.
template <class T>
TileFunction<T> divide_by_column_totals(const Params<T>& params, WorkspaceLoan& workspace) {
  const Index stride = params.shape.keys + line<T>;
  const Index heads = params.shape.batch * params.shape.heads;
  T* const table = workspace.reserve<T>(Use::column_totals, 3 * stride * heads);
  for (Index i = 0; i < 3 * heads; ++i)
    std::fill_n(table + i * stride, stride, i % 3 == 0 ? std::numeric_limits<T>::lowest() : 0);

  for_each_tile_by_keys<T>(
      Schedule<T>(params, workspace), [=](const Tile<T>& tile, Index /*first_row*/) {
        vectorized<T>([&]<class P>() NADARAYA_INLINE_LAMBDA {
          for (Index row = 0; row < tile.scores.rows; ++row) {
            const auto [running_max, total, lost] = column_sums_of(table, tile, row);
            // Past the tile's keys lie those of another task.
            for (Index key = 0; key < tile.keys.size(); key += P::lanes) {
              const Index count = std::min(P::lanes, tile.keys.size() - key);
              const P score = P::load(tile.scores.row(row) + key);
              P top = P::load_first(running_max + key, count);
              const P rescale = raise_maximum(top, score);
              P sum = P::load_first(total + key, count) * rescale;
              P rest = fma(P::load_first(lost + key, count), rescale, relative_weight(score - top));
              carry(sum, rest);
              sum.store_first(total + key, count);
              rest.store_first(lost + key, count);
              top.store_first(running_max + key, count);
            }
          }
        });
      });
  for (Index i = 0; i < heads * stride; ++i) {
    T& total = table[(i / stride * 3 + 1) * stride + i % stride];
    total = total == 0 ? 0 : std::log(total);
  }

  return {table, [](const void* self, const Tile<T>& tile) {
            transform(tile.scores, [&]<class P>(const P& score, Index row,
                                                Index key) NADARAYA_INLINE_LAMBDA {
              const auto [running_max, log_total, lost] =
                  column_sums_of(static_cast<T*>(const_cast<void*>(self)), tile, row);
              return select(is_minus_infinity(score), score,
                            score - P::load(running_max + key) - P::load(log_total + key));
            });
          }};
}

}  // namespace nadaraya::detail
