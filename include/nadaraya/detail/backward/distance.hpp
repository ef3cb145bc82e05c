// From the gradient g of a tile's squared distances r2_ij = sum_c ((q_ic - k_jc) / h)^2 to those of
// its queries, its keys and its bandwidth.
#pragma once

#include "nadaraya/detail/backward/geometry.hpp"

namespace nadaraya::detail {

/// For wide rows. With q' = q - c and k' = k - c about a centre c,
///
///   sum_j g_ij (q_i - k_j) = q'_i sum_j g_ij - (g k')_i,
///
/// so both gradients are matrix products. The centre is the first query. A pair that lies much
/// closer together than to the centre would lose digits so, and is added from its difference
/// instead.
template <class T>
class CentredProducts {
 public:
  CentredProducts(const Tile<T>& tile, const RowGradients<T>& sums, const Scales<T>& scales)
      : g_(tile.scores),
        width_(tile.columns.size()),
        count_(tile.keys.size()),
        sums_(sums),
        scales_(scales),
        queries_(sums.spare_rows),
        keys_(sums.spare_rows.from(strip_rows, 0)) {}

  void run(const Scores<T>& measures) {
    // What depends on the column goes into the centred rows, and what depends on the query into g.
    T* const factors = queries_.data;  // in the row of the centre, which is 0 afterwards
    std::fill_n(factors, round_up(width_, line<T>), T{0});
    for (Index c = 0; c < width_; ++c) factors[c] = scales_.column_step != 0 ? scales_.data[c] : 1;
    alignas(64) T row_sums[strip_rows] = {};
    alignas(64) T key_sums[most_tile_keys<T>] = {};
    T from_centre[strip_rows] = {};
    centre(sums_.keys, count_, keys_, factors, nullptr);
    centre(sums_.queries.from(1, 0), g_.rows - 1, queries_.from(1, 0), factors, from_centre + 1);
    for (Index row = 0; row < g_.rows; ++row) {
      const T scale = scales_.column_step != 0 ? 1 : scales_.data[row * scales_.row_step];
      if (has_close_pair(row, measures, scale, from_centre[row] * scale * scale / 256))
        add_close_pairs(row, measures, factors, from_centre[row] * scale * scale / 256);
    }
    std::fill_n(factors, round_up(width_, line<T>), T{0});
    add_row_sums(g_, false, row_sums);
    add_column_sums(g_, key_sums);
    multiply({.out = sums_.of_queries.block(g_.rows, width_),
              .a = {g_.data, g_.stride},
              .depth = count_,
              .rescale = adding<T>},
             keys_);
    multiply({.out = sums_.of_keys.block(count_, width_),
              .a = {g_.data, 1, g_.stride},
              .depth = g_.rows,
              .rescale = adding<T>},
             queries_);
    subtract(sums_.of_queries, g_.rows, row_sums, queries_);
    subtract(sums_.of_keys, count_, key_sums, keys_);
  }

 private:
  /// to = (c - row) factors^2. `squares` may get each |(c - row) factors|^2.
  void centre(const Packed<T>& rows, Index count, const Packed<T>& to, const T* factors,
              T* squares) const {
    vectorized<T>([=, c = sums_.queries.data,
                   columns = round_up(width_, line<T>)]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index i = 0; i < count; ++i) {
        P sum(0);
        for (Index at = 0; at < columns; at += P::lanes) {
          const P gap = (P::load(c + at) - rows.template load<P>(i, at)) * P::load(factors + at);
          (gap * P::load(factors + at)).store(to.address(i, at));
          sum = fma(gap, gap, sum);
        }
        if (squares != nullptr) squares[i] = lane_sum(sum);
      }
    });
  }

  /// It also multiplies a row of g by 2 scale^2.
  bool has_close_pair(Index row, const Scores<T>& measures, T scale, T limit) const {
    return vectorized<T>([=, g = g_.row(row), r2 = measures.row(row),
                          columns = g_.columns]<class P>() NADARAYA_INLINE_LAMBDA {
      P found(0);
      for (Index j = 0; j < columns; j += P::lanes) {
        const P own = P::load(g + j) * (2 * scale * scale);
        own.store(g + j);
        found = select(P::load(r2 + j) < limit && own != 0, P(1), found);
      }
      return lane_sum(found) > 0;
    });
  }

  void add_close_pairs(Index row, const Scores<T>& measures, const T* factors, T limit) const {
    vectorized<T>([=, g = g_.row(row), r2 = measures.row(row), sums = sums_, count = count_,
                   width = width_]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index j = 0; j < count; ++j) {
        if (g[j] == 0 || !(r2[j] < limit)) continue;
        const P own = std::exchange(g[j], T{0});
        for (Index c = 0; c < width; c += P::lanes) {
          const P term =
              (sums.queries.template load<P>(row, c) - sums.keys.template load<P>(j, c)) *
              P::load(factors + c) * P::load(factors + c) * own;
          (sums.of_queries.template load<P>(row, c) + term).store(sums.of_queries.address(row, c));
          (sums.of_keys.template load<P>(j, c) - term).store(sums.of_keys.address(j, c));
        }
      }
    });
  }

  /// to -= diag(factors) rows
  void subtract(const Packed<T>& to, Index count, const T* factors, const Packed<T>& rows) const {
    transform(Rows<T>{to.data, to.row_stride, count, round_up(width_, line<T>)},
              [=]<class P>(const P& sum, Index i, Index c) NADARAYA_INLINE_LAMBDA {
                return fma(P(-factors[i]), rows.template load<P>(i, c), sum);
              });
  }

  Scores<T> g_;
  Index width_;
  Index count_;  // of the keys
  const RowGradients<T>& sums_;
  Scales<T> scales_;
  Packed<T> queries_;
  Packed<T> keys_;
};

/// The slope of r2 in a bandwidth that all columns share is -2 r2 / h.
template <class T>
void add_to_shared_bandwidth(const Tile<T>& tile, const Scores<T>& measures,
                             const Bandwidth& bandwidth, double* parameters) {
  const Scores<T>& g = tile.scores;
  for (Index row = 0; row < g.rows; ++row) {
    for (Index j = 0; is_for_each_key(&bandwidth) && j < tile.keys.size(); ++j) {
      const Index entry =
          entry_of_key(bandwidth, tile.sequence->row_of_key(*tile.shape, tile.keys.begin + j));
      if (g.row(row)[j] != 0)
        parameters[entry] -= 2 * g.row(row)[j] * measures.row(row)[j] / bandwidth[entry];
    }
    if (is_for_each_key(&bandwidth)) continue;
    const Index entry =
        bandwidth.size() > 1 ? tile.sequence->row_of_query(*tile.shape, tile.rows[row].query) : 0;
    parameters[entry] -= 2 / bandwidth[entry] *
                         weighted_sum(Scores<T>{g.row(row), 0, 1, g.columns},
                                      [r2 = measures.row(row)]<class P>(const P&, Index, Index j)
                                          NADARAYA_INLINE_LAMBDA { return P::load(r2 + j); });
  }
}

template <class T>
void backward_distance(const Tile<T>& tile, const Scores<T>& measures, const RowGradients<T>& sums,
                       const Bandwidth* bandwidth, double* parameters) {
  const bool is_wanted = parameters != nullptr && bandwidth != nullptr;
  const bool wants_columns = is_wanted && bandwidth->size() > 1 && !varies_by_row(bandwidth);
  if (is_wanted && !wants_columns) add_to_shared_bandwidth(tile, measures, *bandwidth, parameters);
  const auto slopes = []<class P>(const P& query, const P& key, const P& scale)
                          NADARAYA_INLINE_LAMBDA {
                            const P gap = (query - key) * scale;
                            const P slope = gap * (scale + scale);
                            return TermSlopes<P>{slope, -slope, -slope * gap};
                          };
  if (is_for_each_key(bandwidth)) {
    const KeyScales<T> scales(tile, *bandwidth);
    return backward_terms(
        tile, sums,
        [slopes, all = scales.numbers.data()]<class P>(const P& query, const P& key, Index, Index,
                                                       Index j)
            NADARAYA_INLINE_LAMBDA { return slopes(query, key, P::load(all + j)); },
        [](Index, Index, T) {});
  }
  const Scales<T> scales = scales_of(tile, bandwidth);
  const Index count = scales.row_step != 0      ? tile.scores.rows
                      : scales.column_step != 0 ? tile.columns.size()
                                                : 1;
  if (!wants_columns && tile.columns.size() >= least_wide_columns &&
      tile.columns.size() == tile.shape->query_dim &&
      std::all_of(scales.data, scales.data + count, is_moderate))
    return CentredProducts<T>(tile, sums, scales).run(measures);
  const auto scaled = [=]<class P>(const P& query, const P& key, Index row, Index c,
                                   Index) NADARAYA_INLINE_LAMBDA {
    return slopes(query, key, P(scales.data[row * scales.row_step + c * scales.column_step]));
  };
  if (!wants_columns) return backward_terms(tile, sums, scaled, [](Index, Index, T) {});
  backward_terms(tile, sums, scaled, [&](Index /*row*/, Index c, T sum) { parameters[c] += sum; });
}

}  // namespace nadaraya::detail
