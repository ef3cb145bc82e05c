// Weighted moments about each query, for local regression. With the basis f = (1, x_j - query),
// they are sum_j w_ij f_a f_b and sum_j w_ij f_a y_j. Subtracting the query first keeps their
// digits wherever the data lies.
#pragma once

#include "nadaraya/detail/engine/walk.hpp"

namespace nadaraya::detail {

/// The variables of the keys, each a contiguous column that is readable for a line past its end.
template <class T>
struct Variables {
  const T* x = nullptr;
  const T* y = nullptr;
  const T* weights = nullptr;
  Index stride = 0;
  Index degree_columns = 0;  // of x in the basis
  Index responses = 0;
  const T* centres = nullptr;  // a row of `degree_columns` for each query

  [[nodiscard]] Index basis() const { return 1 + degree_columns; }
  /// The moments of a query are basis x (basis + responses), of which the upper triangle is set.
  [[nodiscard]] Index moments() const { return basis() * (basis() + responses); }
};

/// Adds the moments of one row of weights, which it overwrites, with `gaps` as scratch.
template <class T>
void add_moments(const Variables<T>& v, Index query, Index first_key, T* weights, Index count,
                 T* gaps, T keep, T* moments) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const Index columns = v.basis() + v.responses;
    const auto factor = [&](Index b) {
      return b < v.basis() ? gaps + b * count : v.y + (b - v.basis()) * v.stride + first_key;
    };
    for (Index a = 0; a < v.basis(); ++a) {
      const T* const source = (a == 0 ? v.weights : v.x + (a - 1) * v.stride) + first_key;
      const P centre = a == 0 ? 0 : v.centres[query * v.degree_columns + a - 1];
      P sum(0);
      for (Index j = 0; j < count; j += P::lanes) {
        const P x = P::load(source + j) - centre;
        const P weighted = x * P::load(weights + j);
        (a == 0 ? weighted : x).store(a == 0 ? weights + j : gaps + a * count + j);
        sum += weighted;
      }
      moments[a] = moments[a] * keep + lane_sum(sum);
    }
    for (Index a = 0; a < v.basis(); ++a) {
      for (Index b = a == 0 ? v.basis() : a; b < columns; ++b) {
        const T* const right = factor(b);
        P sum(0);
        for (Index j = 0; j < count; j += P::lanes) {
          const P weight = P::load(weights + j);
          sum = fma(a == 0 ? weight : weight * P::load(gaps + a * count + j), P::load(right + j),
                    sum);
        }
        moments[a * columns + b] = moments[a * columns + b] * keep + lane_sum(sum);
      }
    }
  });
}

/// Runs `body(walk, block, memory)` for each block of the one sequence and head, over all its keys.
template <class T, class Body>
void for_each_block(const Plan<T>& plan, Index numbers, const Body& body) {
  if (plan.problem.sequences.empty()) return;
  const Sequence& sequence = plan.problem.sequences.front();
  plan.run(
      sequence.blocks,
      [&](Carver& memory) {
        Walk<T>(plan, memory);
        memory.template take<T>(numbers);
      },
      [&](Index task, Carver& memory) {
        Walk<T> walk(plan, memory);
        body(walk,
             Block{&sequence, 0, Tiling::piece(sequence.queries, sequence.block_queries, task),
                   sequence.keys},
             memory.template take<T>(numbers));
      });
}

/// Calls `finish(query, shift, moments)` for each query. The weights in them are divided by
/// e^shift.
template <class T, class Finish>
void run_moments(const Plan<T>& plan, const Variables<T>& v, const Finish& finish) {
  const Index most_rows = plan.tiling.block_rows;
  const bool logarithmic = plan.problem.is_logarithmic();
  const Index gap_size = v.basis() * most_tile_keys<T>;
  for_each_block(
      plan, gap_size + most_rows * (1 + v.moments()),
      [&](Walk<T>& walk, const Block& block, T* gaps) {
        T* const largest = gaps + gap_size;
        T* const moments = largest + most_rows;
        std::fill_n(largest, most_rows, logarithmic ? std::numeric_limits<T>::lowest() : 0);
        std::fill_n(moments, most_rows * v.moments(), 0.0);
        std::array<T, strip_rows + line<T>> keep;
        keep.fill(1);
        walk.over(
            block, logarithmic ? largest : nullptr, [&](const Tile<T>& tile, Index first_row) {
              std::array<T, strip_rows> unused_totals{};
              if (logarithmic)
                exponentiate(tile.scores, largest + first_row, unused_totals.data(), keep.data());
              for (Index row = 0; row < tile.scores.rows; ++row) {
                add_moments(v, tile.rows[row].query, tile.keys.begin, tile.scores.row(row),
                            tile.scores.columns, gaps, keep[static_cast<std::size_t>(row)],
                            moments + (first_row + row) * v.moments());
              }
            });
        for (Index row = 0; row < block.queries.size(); ++row)
          finish(block.queries.begin + row, largest[row], moments + row * v.moments());
      });
}

/// The variance of a local fit, sum_j (l_ij)^2 y_j, where y holds variances and
/// l_ij = w_ij e^-shift c . f. A row of `lines` is a query's shift and then its c.
template <class T>
void run_variances(const Plan<T>& plan, const Variables<T>& v, const Matrix<T>& lines,
                   Matrix<T>& out) {
  const bool logarithmic = plan.problem.is_logarithmic();
  out.setZero(lines.rows(), v.responses);
  for_each_block(plan, plan.tiling.block_rows, [&](Walk<T>& walk, const Block& block, T* shifts) {
    for (Index row = 0; row < block.queries.size(); ++row)
      shifts[row] = lines(block.queries.begin + row, 0);
    walk.over(block, logarithmic ? shifts : nullptr, [&](const Tile<T>& tile, Index /*first_row*/) {
      vectorized<T>([&]<class P>() NADARAYA_INLINE_LAMBDA {
        for (Index row = 0; row < tile.scores.rows; ++row) {
          const Index query = tile.rows[row].query;
          const T* const c = &lines(query, 1);
          T* const squares = tile.scores.row(row);
          for (Index j = 0, key = tile.keys.begin; j < tile.scores.columns;
               j += P::lanes, key += P::lanes) {
            P share = c[0];
            for (Index a = 0; a < v.degree_columns; ++a)
              share =
                  fma(P::load(v.x + a * v.stride + key) - v.centres[query * v.degree_columns + a],
                      P(c[a + 1]), share);
            const P score = P::load(squares + j);
            share *=
                P::load(v.weights + key) * (logarithmic ? relative_weight(score - c[-1]) : score);
            (share * share).store(squares + j);
          }
          for (Index response = 0; response < v.responses; ++response) {
            P sum(0);
            for (Index j = 0; j < tile.scores.columns; j += P::lanes)
              sum = fma(P::load(squares + j),
                        P::load(v.y + response * v.stride + tile.keys.begin + j), sum);
            out(query, response) += lane_sum(sum);
          }
        }
      });
    });
  });
}

}  // namespace nadaraya::detail
