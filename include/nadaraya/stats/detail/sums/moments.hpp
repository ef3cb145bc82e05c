// Weighted moments about each query, for local regression. With the functions f of a `Basis`, they
// are sum_j w_ij f_a f_b and sum_j w_ij f_a y_j. Subtracting the query first keeps their digits
// wherever the data lies.
#pragma once

#include "nadaraya/stats/detail/sums/variables.hpp"

namespace nadaraya::detail {

/// Adds the moments of a tile of weights to those of its rows, for a degree of 0 or 1.
template <class T>
void add_line_moments(const Variables<T>& v, const Tile<T>& tile, const T* rescale, T* moments,
                      Index stride) {
  vectorized<T>([=, w = tile.scores, x = v.keys.x.column(0) + tile.keys.begin,
                 y = v.responses() > 0 ? v.y.column(0) + tile.keys.begin : nullptr,
                 step = v.keys.x.stride(), centres = v.queries.x.column(0) + tile.rows[0].query,
                 centre_step = v.queries.x.stride(), basis = v.basis.size(),
                 columns = v.basis.size() + v.responses()]<class P>() NADARAYA_INLINE_LAMBDA {
    const auto gap = [&](Index a, Index row, Index j) NADARAYA_INLINE_LAMBDA {
      return P::load(x + (a - 1) * step + j) - centres[(a - 1) * centre_step + row];
    };
    const auto response = [&](Index b, Index j) NADARAYA_INLINE_LAMBDA {
      return P::load(y + (b - basis) * step + j);
    };
    const auto add = [&](Index a, Index b, const auto& factor) NADARAYA_INLINE_LAMBDA {
      add_over_rows<P>(w.rows, w.columns, rescale, moments + a * columns + b, stride,
                       [&](Index row, Index j) NADARAYA_INLINE_LAMBDA {
                         return P::load(w.row(row) + j) * factor(row, j);
                       });
    };
    add(0, 0, [](Index, Index) NADARAYA_INLINE_LAMBDA { return P(1); });
    // One pass for each column finds four moments, which are all there are for a single x and y.
    for (Index a = 1; a < basis; ++a) {
      for (Index row = 0; row < w.rows; ++row) {
        P sums[4] = {P(0), P(0), P(0), P(0)};
        for (Index j = 0; j < w.columns; j += P::lanes) {
          const P weight = P::load(w.row(row) + j);
          const P along = gap(a, row, j);
          const P value = response(basis, j);
          sums[0] += weight * along;
          sums[1] = fma(weight * along, along, sums[1]);
          sums[2] = fma(weight * along, value, sums[2]);
          sums[3] = fma(weight, value, sums[3]);
        }
        T found[4];
        store_four(sums, found);
        const Index places[] = {a, a * columns + a, a * columns + basis, basis};
        for (Index i = 0; i < (a == 1 ? 4 : 3); ++i)
          moments[row * stride + places[i]] =
              moments[row * stride + places[i]] * rescale[row] + found[i];
      }
      for (Index b = a + 1; b < basis; ++b)
        add(a, b, [&](Index row, Index j) NADARAYA_INLINE_LAMBDA {
          return gap(a, row, j) * gap(b, row, j);
        });
      for (Index b = basis + 1; b < columns; ++b)
        add(a, b, [&](Index row, Index j) NADARAYA_INLINE_LAMBDA {
          return gap(a, row, j) * response(b, j);
        });
    }
    for (Index b = basis + (basis > 1 ? 1 : 0); b < columns; ++b)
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

template <class T>
void run_moments(const Schedule<T>& schedule, const Variables<T>& v, TakeMoments<T> finish) {
  const bool logarithmic = schedule.params.is_logarithmic();
  const auto largest = largest_variables(v);
  const KeyWeights<T> key_weights(v, logarithmic);
  const Index size = v.basis.size();
  for_each_block(
      schedule, v.moments(),
      [&](TileLoop<T>& loop, const Block& block, const RunningSums<T>& sums) {
        std::vector<double> largest_terms(static_cast<std::size_t>(v.moments()));
        std::copy(largest.first.begin(), largest.first.end(), largest_terms.begin() + size);
        // If the near rows are tied, distant ones alone set the slope, so the reach allows for
        // f_a^2.
        for (Index a = 1; a < size; ++a) {
          double& term = largest_terms.begin()[a * (size + v.responses()) + a];
          for (Index query = block.queries.begin; query < block.queries.end; ++query) {
            const double farthest = v.basis.product(a, [&](Index c) {
              return 8 * unit_at(schedule.params.kernel.reach.bandwidth, query, c) *
                     unit_at(v.units, 0, c) * v.basis.scale(c);
            });
            term = std::max(term, farthest * farthest);
          }
        }
        const SumsSoFar<T> so_far{sums, largest_terms.data(), largest.second};
        std::array<T, strip_rows + line<T>> rescale;
        rescale.fill(1);
        const bool is_line = v.basis.degree() == 0 || (v.basis.degree() == 1 && v.responses() > 0 &&
                                                       v.basis.has_plain_gaps());
        const auto functions = is_line ? nullptr : std::make_unique<BasisRows<T>>(v);
        const auto add_tile = [&](const Tile<T>& tile, Index first_row) {
          const RunningSums<T> own = sums.from(first_row);
          key_weights.apply(tile);
          if (logarithmic) exponentiate(tile.scores, own.running_max, own.total, rescale.data());
          is_line ? add_line_moments(v, tile, rescale.data(), own.values, own.stride)
                  : functions->add_moments(tile, rescale.data(), own.values, own.stride);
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
  const auto largest = largest_variables(v);
  const KeyWeights<T> key_weights(v, logarithmic);
  out.resize(lines.rows(), v.responses());
  for_each_block(
      schedule, v.responses(),
      [&](TileLoop<T>& loop, const Block& block, const RunningSums<T>& sums) {
        // The weights are squared here, so those that the reach leaves out are far too small to
        // count.
        std::fill_n(sums.total, block.queries.size(), T{1});
        for (Index row = 0; row < block.queries.size(); ++row)
          sums.running_max[row] = lines(block.queries.begin + row, 0);
        const SumsSoFar<T> so_far{sums, largest.first.data(), largest.second};
        BasisRows<T> functions(v);
        const auto add_tile = [&](const Tile<T>& tile, Index first_row) {
          key_weights.apply(tile);
          for (Index row = 0; row < tile.scores.rows; ++row) {
            const Rows<T> squares{tile.scores.row(row), 0, 1, tile.scores.columns};
            transform(squares, [=, f = functions.fill(tile, row), size = v.basis.size(),
                                c = &lines(tile.rows[row].query, 1)]<class P>(
                                   const P& score, Index, Index j) NADARAYA_INLINE_LAMBDA {
              P share = c[0];
              for (Index a = 1; a < size; ++a)
                share = fma(P::load(f + a * BasisRows<T>::stride + j), P(c[a]), share);
              share *= (logarithmic ? relative_weight(score - c[-1]) : score);
              return share * share;
            });
            add_row_products(v.y.column(0) + tile.keys.begin, v.y.stride(), v.responses(),
                             squares.data, squares.columns, sums.from(first_row + row).values);
          }
        };
        loop.run(block, add_tile, logarithmic ? &so_far : nullptr);
        for (Index row = 0; row < block.queries.size(); ++row)
          std::copy_n(sums.from(row).values, v.responses(), &out(block.queries.begin + row, 0));
      });
}

}  // namespace nadaraya::detail
