// From the gradient of a tile's measures to those of its queries and keys: for the dot product, and
// for a sum of terms over the columns.
#pragma once

#include "nadaraya/detail/adapters/kernel.hpp"
#include "nadaraya/detail/backward/chain_rule.hpp"

namespace nadaraya::detail {

template <class T>
void backward_dot(const Tile<T>& tile, const RowGradients<T>& sums) {
  const Scores<T>& g = tile.scores;
  const Index first = tile.columns.begin;
  const Index width = tile.columns.size();
  const Index keys = tile.keys.size();
  const LeftFactor<T> by_query{g.data, g.stride};
  multiply({.out = sums.of_queries.from(0, first).block(g.rows, width),
            .a = by_query,
            .depth = keys,
            .rescale = adding<T>},
           sums.keys.from(0, first));
  multiply({.out = sums.of_keys.from(0, first).block(keys, width),
            .a = by_query.transposed(),
            .depth = g.rows,
            .rescale = adding<T>},
           sums.queries.from(0, first));
}

template <class P>
struct TermSlopes {
  P in_query;
  P in_key;
  P in_parameter;
};

/// The backward pass of a measure that is a sum of terms over the columns. `slopes(q, k, row,
/// column, key)` gives the derivatives of one term, and `add(row, column, sum)` gets the gradient
/// of its parameter.
template <class T, class Slopes, class Add>
void backward_terms(const Tile<T>& tile, const RowGradients<T>& sums, const Slopes& slopes,
                    const Add& add) {
  *sums.used_key_columns = true;
  vectorized<T>([=, g = tile.scores, in = operands_of(tile),
                 first = tile.columns.begin]<class P>() NADARAYA_INLINE_LAMBDA {
    for (Index c = 0; c < in.width; ++c) {
      for (Index row = 0; row < g.rows; ++row) {
        const P query = in.queries[row * in.query_stride + c];
        P of_query(0);
        P of_parameter(0);
        for (Index key = 0; key < g.columns; key += P::lanes) {
          const P weight = P::load(g.row(row) + key);
          const TermSlopes<P> slope = slopes(query, in.keys.template load<P>(c, key), row, c, key);
          T* const of_key = sums.of_key_columns.address(first + c, key);
          (P::load(of_key) + times_unless_zero(weight, slope.in_key)).store(of_key);
          of_query += times_unless_zero(weight, slope.in_query);
          of_parameter += times_unless_zero(weight, slope.in_parameter);
        }
        *sums.of_queries.address(row, first + c) += lane_sum(of_query);
        add(row, c, lane_sum(of_parameter));
      }
    }
  });
}

}  // namespace nadaraya::detail
