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
  const T* weights = nullptr;  // null if they are all 1
  Index stride = 0;
  Index degree_columns = 0;  // of x in the basis
  Index responses = 0;
  const T* centres = nullptr;  // a row of `degree_columns` for each query

  [[nodiscard]] Index basis() const { return 1 + degree_columns; }
  /// The moments of a query are basis x (basis + responses), of which the upper triangle is set.
  [[nodiscard]] Index moments() const { return basis() * (basis() + responses); }
};

/// Adds the moments of a tile of weights, which it overwrites, to those of its rows.
template <class T>
void add_moments(const Variables<T>& v, const Tile<T>& tile, const T* keep, T* moments) {
  vectorized<T>([=, w = tile.scores, first = tile.keys.begin,
                 centres = v.centres + tile.rows[0].query *
                                           v.degree_columns]<class P>() NADARAYA_INLINE_LAMBDA {
    const Index columns = v.basis() + v.responses;
    const Index count = v.moments();
    const auto gap = [&](Index a, Index row, Index j) NADARAYA_INLINE_LAMBDA {
      return P::load(v.x + (a - 1) * v.stride + first + j) -
             centres[row * v.degree_columns + a - 1];
    };
    const auto response = [&](Index b, Index j) NADARAYA_INLINE_LAMBDA {
      return P::load(v.y + (b - v.basis()) * v.stride + first + j);
    };
    const auto add = [&](Index a, Index b, const auto& factor) NADARAYA_INLINE_LAMBDA {
      add_over_rows<P>(w.rows, w.columns, keep, moments + a * columns + b, count,
                       [&](Index row, Index j) NADARAYA_INLINE_LAMBDA {
                         return P::load(w.row(row) + j) * factor(row, j);
                       });
    };
    for (Index row = 0; v.weights != nullptr && row < w.rows; ++row) {
      for (Index j = 0; j < w.columns; j += P::lanes)
        (P::load(w.row(row) + j) * P::load(v.weights + first + j)).store(w.row(row) + j);
    }
    add(0, 0, [](Index, Index) NADARAYA_INLINE_LAMBDA { return P(1); });
    // One pass for each column finds four moments, which are all there are for a single x and y.
    for (Index a = 1; a < v.basis() && v.responses > 0; ++a) {
      for (Index row = 0; row < w.rows; ++row) {
        P sums[4] = {P(0), P(0), P(0), P(0)};
        for (Index j = 0; j < w.columns; j += P::lanes) {
          const P weight = P::load(w.row(row) + j);
          const P x = gap(a, row, j);
          const P y = response(v.basis(), j);
          sums[0] += weight * x;
          sums[1] = fma(weight * x, x, sums[1]);
          sums[2] = fma(weight * x, y, sums[2]);
          sums[3] = fma(weight, y, sums[3]);
        }
        T found[4];
        store_four(sums, found);
        const Index places[] = {a, a * columns + a, a * columns + v.basis(), v.basis()};
        for (Index i = 0; i < (a == 1 ? 4 : 3); ++i)
          moments[row * count + places[i]] =
              moments[row * count + places[i]] * keep[row] + found[i];
      }
      for (Index b = a + 1; b < v.basis(); ++b)
        add(a, b, [&](Index row, Index j) NADARAYA_INLINE_LAMBDA {
          return gap(a, row, j) * gap(b, row, j);
        });
      for (Index b = v.basis() + 1; b < columns; ++b)
        add(a, b, [&](Index row, Index j) NADARAYA_INLINE_LAMBDA {
          return gap(a, row, j) * response(b, j);
        });
    }
    for (Index b = v.basis() + (v.degree_columns > 0 ? 1 : 0); b < columns; ++b)
      add(0, b, [&](Index, Index j) NADARAYA_INLINE_LAMBDA { return response(b, j); });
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

  for_each_block(
      plan, most_rows * (1 + v.moments()), [&](Walk<T>& walk, const Block& block, T* largest) {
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
              add_moments(v, tile, keep.data(), moments + first_row * v.moments());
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
            if (v.weights != nullptr) share *= P::load(v.weights + key);
            share *= (logarithmic ? relative_weight(score - c[-1]) : score);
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
