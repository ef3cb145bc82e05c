// Weighted moments about each query, for local regression. With the basis f = (1, x_j - query),
// they are sum_j w_ij f_a f_b and sum_j w_ij f_a y_j. Subtracting the query first keeps their
// digits wherever the data lies.
#pragma once

#include <vector>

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

/// The most that one key of a sample can bring, for the floor of a kernel's reach.
template <class T>
struct LargestVariables {
  double log_weight = 0;
  std::vector<double> y;

  LargestVariables(const Variables<T>& v, Index keys) {
    using Column = Eigen::Map<const Eigen::VectorX<T>>;
    if (v.weights != nullptr) log_weight = Column(v.log_weights, keys).maxCoeff();
    for (Index r = 0; r < v.responses; ++r)
      y.push_back(Column(v.y + r * v.stride, keys).cwiseAbs().maxCoeff());
  }

  /// The least of `least` and of each |sums[r]| / the largest |y_r|.
  [[nodiscard]] double least_share(const T* sums, double least) const {
    for (std::size_t r = 0; r < y.size(); ++r) {
      if (std::abs(sums[r]) < least * y[r]) least = std::abs(sums[r]) / y[r];
    }
    return least;
  }
};

/// Adds the moments of a tile of weights to those of its rows.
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
  const LargestVariables<T> most(v, plan.problem.shape.keys);
  const Index columns = v.basis() + v.responses;

  for_each_block(
      plan, most_rows * (1 + v.moments()), [&](Walk<T>& walk, const Block& block, T* largest) {
        T* const moments = largest + most_rows;
        std::fill_n(largest, most_rows, logarithmic ? std::numeric_limits<T>::lowest() : 0);
        std::fill_n(moments, most_rows * v.moments(), 0.0);
        std::array<T, strip_rows + line<T>> keep;
        keep.fill(1);
        const auto find_floor = [&](double& floor) {
          floor = std::numeric_limits<double>::max();
          for (Index row = 0; row < block.queries.size(); ++row) {
            const T* const m = moments + row * v.moments();
            double least = most.least_share(m + v.basis(), m[0]);
            // Where the near points lie on one spot, far ones alone give the line its slope.
            for (Index a = 1; a < v.basis(); ++a) {
              const double far_gap =
                  8 * unit_at(plan.problem.kernel.bandwidth, block.queries.begin + row, a - 1);
              least = std::min(least, m[a * columns + a] / far_gap / far_gap);
            }
            floor = std::min(floor, largest[row] + log_floor<T>(least) - most.log_weight);
          }
        };
        const Floor floor(find_floor);
        walk.over(block, logarithmic ? &floor : nullptr, [&](const Tile<T>& tile, Index first_row) {
          apply_sample_weights(v, tile, logarithmic);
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
  const LargestVariables<T> most(v, plan.problem.shape.keys);
  for_each_block(plan, 0, [&](Walk<T>& walk, const Block& block, T* /*scratch*/) {
    // The weights are squared here, which leaves room for a factor c . f of 1e11 and more.
    const auto find_floor = [&](double& floor) {
      floor = std::numeric_limits<double>::max();
      for (Index query = block.queries.begin; query < block.queries.end; ++query) {
        const double least = std::sqrt(most.least_share(&out(query, 0), 1));
        floor = std::min(floor, lines(query, 0) + log_floor<T>(least) - most.log_weight);
      }
    };
    const Floor floor(find_floor);
    walk.over(block, logarithmic ? &floor : nullptr, [&](const Tile<T>& tile, Index /*first_row*/) {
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
              share =
                  fma(P::load(v.x + a * v.stride + key) - v.centres[query * v.degree_columns + a],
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
            out(query, response) += lane_sum(sum);
          }
        }
      });
    });
  });
}

}  // namespace nadaraya::detail
