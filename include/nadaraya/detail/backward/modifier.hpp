// Takes a gradient back through a modifier.
#pragma once

#include "nadaraya/detail/adapters/pair_table.hpp"
#include "nadaraya/detail/backward/chain_rule.hpp"

namespace nadaraya::detail {

template <class T, class M>
void backward_formula(const M& modifier, const Tile<T>& tile, const Scores<T>& input,
                      double* parameters) {
  for (Index row = 0; row < input.rows; ++row) {
    const Scores<T> gradient{tile.scores.row(row), 0, 1, input.columns};
    const auto& formula = for_head(modifier, tile.rows[row].head, tile.shape->heads);
    const auto at = [&tile, row]<class P>(const P&, Index column) NADARAYA_INLINE_LAMBDA {
      return ScoreAt<Position<P>>{tile.sequence->batch,
                                  tile.rows[row].head,
                                  {tile.rows[row].position, P(0)},
                                  {tile.anchor, P::load(tile.key_offsets + column)}};
    };
    const T* const scores = input.row(row);
    if constexpr (HasParameters<M>) {
      for (Index i = 0; parameters != nullptr && i < user_parameter_count(modifier); ++i) {
        parameters[i] += weighted_sum(
            gradient,
            [=, &modifier]<class P>(const P& g, Index, Index column) NADARAYA_INLINE_LAMBDA {
              return parameter_slope(modifier, i, P::load(scores + column), at(g, column));
            });
      }
    }
    chain(gradient, [=, &formula]<class P>(const P& g, Index, Index column) NADARAYA_INLINE_LAMBDA {
      return Dual<P>(formula.modify(Dual<P>(P::load(scores + column), P(1)), at(g, column))).slope;
    });
  }
}

/// Adds the gradient of the scores to that of a table of [batch, heads, queries, keys] with 1 on
/// any axis.
template <class T, class M>
void add_to_pair_table(const void* self, const Tile<T>& tile, const TableSums<T>& table) {
  const M& bias = *static_cast<const M*>(self);
  const Axes& n = pair_table_of(bias).shape;
  alignas(64) std::array<T, static_cast<std::size_t>(most_tile_keys<T>)> sloped;
  const auto on = [](Index size, Index i) { return size == 1 ? 0 : i; };
  for (Index row = 0; row < tile.scores.rows; ++row) {
    const Index head =
        on(n.batch, tile.sequence->batch) * n.heads + on(n.heads, tile.rows[row].head);
    const Index first =
        (head * n.tokens + on(n.tokens, tile.rows[row].query)) * n.dim + on(n.dim, tile.keys.begin);
    const T* gradient = tile.scores.row(row);
    if (const auto slope = static_cast<T>(slope_of(bias, tile.rows[row].head)); slope != 1) {
      for (Index key = 0; key < tile.scores.columns; ++key)
        sloped.begin()[key] = slope * gradient[key];
      gradient = sloped.data();
    }
    const auto add_to = [&]<class Sum>(Sum* to) {
      if (n.dim == 1) {
        *to += sum_of<Sum>(gradient, tile.keys.size());
      } else {
        add_array(to, gradient, tile.keys.size());
      }
    };
    table.wide != nullptr ? add_to(table.wide + first) : add_to(table.plain + first);
  }
}

/// The gradient of the scores passes through a table unchanged.
template <class T, class M>
ModifierBackward<T> bind_modifier_backward(const M& modifier) {
  if constexpr (PairTable<M>) {
    return {.self = &modifier,
            .add_to_table = add_to_pair_table<T, M>,
            .table_axes = pair_table_of(modifier).shape};
  } else if constexpr (BiasTable<M> && !requires { modifier.table_size(); }) {
    return {};
  } else if constexpr (BiasTable<M>) {
    const auto [rows, columns] = modifier.table_size();
    return {&modifier, rows, columns,
            [](const void* self, const Tile<T>& tile, const Scores<T>&, double* parameters) {
              const M& table = *static_cast<const M*>(self);
              for (Index row = 0; parameters != nullptr && row < tile.scores.rows; ++row) {
                for (Index key = 0; key < tile.keys.size(); ++key)
                  parameters[table.entry_at(tile.pair(row, key))] += tile.scores.row(row)[key];
              }
            }};
  } else {
    return {&modifier, user_parameter_count(modifier), 1,
            [](const void* self, const Tile<T>& tile, const Scores<T>& input, double* parameters) {
              backward_formula(*static_cast<const M*>(self), tile, input, parameters);
            }};
  }
}

}  // namespace nadaraya::detail
