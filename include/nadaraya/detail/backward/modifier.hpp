// Takes a gradient back through a modifier.
#pragma once

#include "nadaraya/concepts/modifier.hpp"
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
template <class T>
void add_to_pair_table(const Tile<T>& tile, const Axes& n, const TableSums<T>& table) {
  const auto on = [](Index size, Index i) { return size == 1 ? 0 : i; };
  for (Index row = 0; row < tile.scores.rows; ++row) {
    const Index head =
        on(n.batch, tile.sequence->batch) * n.heads + on(n.heads, tile.rows[row].head);
    const Index first =
        (head * n.tokens + on(n.tokens, tile.rows[row].query)) * n.dim + on(n.dim, tile.keys.begin);
    const auto add_to = [&]<class Sum>(Sum* to) {
      if (n.dim == 1) {
        *to += sum_of<Sum>(tile.scores.row(row), tile.keys.size());
      } else {
        add_array(to, tile.scores.row(row), tile.keys.size());
      }
    };
    table.wide != nullptr ? add_to(table.wide + first) : add_to(table.plain + first);
  }
}

/// The gradient of the scores passes through a table unchanged.
template <class T, class M>
ModifierBackward<T> bind_modifier_backward(const M& modifier) {
  if constexpr (requires { pair_axes_of(modifier); }) {
    return {.add_to_table = add_to_pair_table<T>, .table_axes = pair_axes_of(modifier)};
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
