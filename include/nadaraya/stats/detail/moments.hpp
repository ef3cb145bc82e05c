// Weighted moments about each query, for local regression. With the basis f = (1, x_j - query),
// they are sum_j w_ij f_a f_b and sum_j w_ij f_a y_j. Subtracting the query first keeps their
// digits wherever the data lies.
#pragma once

#include <vector>

#include "nadaraya/detail/engine/tile_loop.hpp"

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
  const T* log_weights = nullptr;

  [[nodiscard]] Index basis() const { return 1 + degree_columns; }
  /// The moments of a query are basis x (basis + responses), of which the upper triangle is set.
  [[nodiscard]] Index moments() const { return basis() * (basis() + responses); }
};

/// Multiplies a tile's kernel weights by the sample's. As logs they then share the running maximum,
/// so that their product cannot underflow.
template <class T>
void apply_sample_weights(const Variables<T>& v, const Tile<T>& tile, bool logarithmic) {
  if (v.weights == nullptr) return;
  const T* const factors = (logarithmic ? v.log_weights : v.weights) + tile.keys.begin;
  transform(tile.scores, [=]<class P>(const P& score, Index, Index key) NADARAYA_INLINE_LAMBDA {
    return logarithmic ? score + P::load(factors + key) : score * P::load(factors + key);
  });
}

/// The largest |y| of each response, and the log of the largest sample weight.
template <class T>
std::pair<std::vector<double>, double> largest_variables(const Variables<T>& v, Index keys) {
  using Column = Eigen::Map<const Eigen::VectorX<T>>;
  std::vector<double> y;
  for (Index r = 0; r < v.responses; ++r)
    y.push_back(Column(v.y + r * v.stride, keys).cwiseAbs().maxCoeff());
  return {y, v.weights != nullptr ? Column(v.log_weights, keys).maxCoeff() : 0};
}

/// Adds the moments of a tile of weights to those of its rows.
template <class T>
void add_moments(const Variables<T>& v, const Tile<T>& tile, const T* rescale, T* moments,
                 Index stride) {
  vectorized<T>([=, w = tile.scores, first = tile.keys.begin,
                 centres = v.centres + tile.rows[0].query *
                                           v.degree_columns]<class P>() NADARAYA_INLINE_LAMBDA {
    const Index columns = v.basis() + v.responses;
    const auto gap = [&](Index a, Index row, Index j) NADARAYA_INLINE_LAMBDA {
      return P::load(v.x + (a - 1) * v.stride + first + j) -
             centres[row * v.degree_columns + a - 1];
    };
    const auto response = [&](Index b, Index j) NADARAYA_INLINE_LAMBDA {
      return P::load(v.y + (b - v.basis()) * v.stride + first + j);
    };
    const auto add = [&](Index a, Index b, const auto& factor) NADARAYA_INLINE_LAMBDA {
      add_over_rows<P>(w.rows, w.columns, rescale, moments + a * columns + b, stride,
                       [&](Index row, Index j) NADARAYA_INLINE_LAMBDA {
                         return P::load(w.row(row) + j) * factor(row, j);
                       });
    };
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
          moments[row * stride + places[i]] =
              moments[row * stride + places[i]] * rescale[row] + found[i];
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

/// Runs `body(loop, block, sums)` for each block of the one sequence and head, over all its keys.
/// The sums are `width` wide, and start empty.
template <class T, class Body>
void for_each_block(const Schedule<T>& schedule, Index width, const Body& body) {
  if (schedule.params.sequences.empty()) return;
  const Sequence& sequence = schedule.params.sequences.front();
  const Index most_rows = schedule.tiling.block_rows;
  schedule.run(
      sequence.blocks,
      [&](Arena& memory) {
        TileLoop<T>(schedule, memory);
        RunningSums<T>(most_rows, width, memory);
      },
      [&](Index task, Arena& memory) {
        TileLoop<T> loop(schedule, memory);
        const RunningSums<T> sums(most_rows, width, memory);
        sums.clear(most_rows, schedule.params.is_logarithmic());
        body(loop,
             Block{&sequence, 0, Tiling::piece(sequence.queries, sequence.block_queries, task),
                   sequence.keys},
             sums);
      });
}

/// Calls `finish(query, shift, moments)` for each query. The weights in them are divided by
/// e^shift.
template <class T, class Finish>
void run_moments(const Schedule<T>& schedule, const Variables<T>& v, const Finish& finish) {
  const bool logarithmic = schedule.params.is_logarithmic();
  const auto largest = largest_variables(v, schedule.params.shape.keys);
  for_each_block(
      schedule, v.moments(),
      [&](TileLoop<T>& loop, const Block& block, const RunningSums<T>& sums) {
        std::vector<double> largest_terms(static_cast<std::size_t>(v.moments()));
        std::copy(largest.first.begin(), largest.first.end(), largest_terms.begin() + v.basis());
        // Where the near points lie on one spot, far ones alone give the line its slope.
        for (Index a = 1; a < v.basis(); ++a) {
          double& term = largest_terms[static_cast<std::size_t>(a * (v.basis() + v.responses) + a)];
          for (Index query = block.queries.begin; query < block.queries.end; ++query) {
            const double far_gap =
                8 * unit_at(schedule.params.kernel.reach.bandwidth, query, a - 1);
            term = std::max(term, far_gap * far_gap);
          }
        }
        const SumsSoFar<T> so_far{sums, largest_terms.data(), largest.second};
        std::array<T, strip_rows + line<T>> rescale;
        rescale.fill(1);
        const auto add_tile = [&](const Tile<T>& tile, Index first_row) {
          const RunningSums<T> own = sums.from(first_row);
          apply_sample_weights(v, tile, logarithmic);
          if (logarithmic) exponentiate(tile.scores, own.running_max, own.total, rescale.data());
          add_moments(v, tile, rescale.data(), own.values, own.stride);
        };
        loop.run(block, add_tile, logarithmic ? &so_far : nullptr);
        for (Index row = 0; row < block.queries.size(); ++row)
          finish(block.queries.begin + row, sums.running_max[row], sums.from(row).values);
      });
}

/// The variance of a local fit, sum_j (l_ij)^2 y_j, where y holds variances and
/// l_ij = w_ij e^-shift c . f. A row of `lines` is a query's shift and then its c.
template <class T>
void run_variances(const Schedule<T>& schedule, const Variables<T>& v, const Matrix<T>& lines,
                   Matrix<T>& out) {
  const bool logarithmic = schedule.params.is_logarithmic();
  const auto largest = largest_variables(v, schedule.params.shape.keys);
  out.resize(lines.rows(), v.responses);
  for_each_block(
      schedule, v.responses,
      [&](TileLoop<T>& loop, const Block& block, const RunningSums<T>& sums) {
        // The weights are squared here, so those that the reach leaves out are far too small to
        // count.
        std::fill_n(sums.total, block.queries.size(), T{1});
        for (Index row = 0; row < block.queries.size(); ++row)
          sums.running_max[row] = lines(block.queries.begin + row, 0);
        const SumsSoFar<T> so_far{sums, largest.first.data(), largest.second};
        const auto add_tile = [&](const Tile<T>& tile, Index first_row) {
          apply_sample_weights(v, tile, logarithmic);
          vectorized<T>([&]<class P>() NADARAYA_INLINE_LAMBDA {
            for (Index row = 0; row < tile.scores.rows; ++row) {
              const Index query = tile.rows[row].query;
              const T* const c = &lines(query, 1);
              T* const squares = tile.scores.row(row);
              for (Index j = 0, key = tile.keys.begin; j < tile.scores.columns;
                   j += P::lanes, key += P::lanes) {
                P share = c[0];
                for (Index a = 0; a < v.degree_columns; ++a)
                  share = fma(
                      P::load(v.x + a * v.stride + key) - v.centres[query * v.degree_columns + a],
                      P(c[a + 1]), share);
                const P score = P::load(squares + j);
                share *= (logarithmic ? relative_weight(score - c[-1]) : score);
                (share * share).store(squares + j);
              }
              for (Index response = 0; response < v.responses; ++response) {
                P sum(0);
                for (Index j = 0; j < tile.scores.columns; j += P::lanes)
                  sum = fma(P::load(squares + j),
                            P::load(v.y + response * v.stride + tile.keys.begin + j), sum);
                sums.values[(first_row + row) * sums.stride + response] += lane_sum(sum);
              }
            }
          });
        };
        loop.run(block, add_tile, logarithmic ? &so_far : nullptr);
        for (Index row = 0; row < block.queries.size(); ++row)
          std::copy_n(sums.from(row).values, v.responses, &out(block.queries.begin + row, 0));
      });
}

}  // namespace nadaraya::detail
