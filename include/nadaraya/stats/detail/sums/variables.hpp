// What a pass over a sample reads, and what it makes of a tile's keys: their weights, and the
// values of the basis.
#pragma once

#include "nadaraya/stats/detail/sample/sample.hpp"
#include "nadaraya/stats/detail/sums/basis.hpp"

namespace nadaraya::detail {

/// What one pass sums. With `left_out`, the queries are rows of the sample, and each leaves out
/// itself and so many rows before and after it in the caller's order.
template <class T>
struct Pass {
  const Locations<T>& at;
  const Basis& basis;
  const AnyExecutor& executor;
  std::optional<Index> left_out = {};
};

template <class T>
struct Variables {
  const Locations<T>& queries;
  const Locations<T>& keys;
  const PaddedColumns<T>& y;
  const Basis& basis;
  const PaddedColumns<T>& weights;   // from `with_logs`; no columns if they are all 1
  std::optional<Index> left_out;     // see `Pass`
  const Bandwidth* units = nullptr;  // of the rows that the kernel sees, if they are not those of x

  [[nodiscard]] bool is_weighted() const { return weights.cols() > 0; }
  [[nodiscard]] T weight(Index key) const { return is_weighted() ? weights(key, 0) : 1; }
  [[nodiscard]] Index responses() const { return y.cols(); }
  /// The moments of a query are basis x (basis + responses), of which the upper triangle is set.
  [[nodiscard]] Index moments() const { return basis.size() * (basis.size() + responses()); }
};

/// The weights, and beside them their logs.
template <class T>
PaddedColumns<T> with_logs(const Eigen::VectorX<T>& weights) {
  return {
      weights.size(), 2, [&](Index i, Index c) {
        return c == 0 ? weights[i] : weights[i] > 0 ? std::log(weights[i]) : minus_infinity<T>();
      }};
}

/// It gets a query, its shift, and its moments, in which the weights are divided by e^shift.
template <class T>
using TakeMoments = Callback<Index, T, T*>;

/// Multiplies a tile's kernel weights by the sample's, and hides the rows that are left out.
template <class T>
class KeyWeights {
 public:
  KeyWeights(const Variables<T>& v, bool logarithmic) : v_(v), logarithmic_(logarithmic) {
    if (!v.left_out) return;
    places_.assign(static_cast<std::size_t>(v.keys.given_rows), -1);
    for (Index j = 0; j < v.keys.size(); ++j) places_.begin()[v.keys.origin(j)] = j;
  }

  void apply(const Tile<T>& tile) const {
    for (Index row = 0; v_.left_out && row < tile.scores.rows; ++row) hide(tile, row, *v_.left_out);
    if (!v_.is_weighted()) return;
    // As logs, the two weights share the running maximum, so that their product cannot underflow.
    transform(tile.scores, [factors = v_.weights.column(logarithmic_ ? 1 : 0) + tile.keys.begin,
                            logs = logarithmic_]<class P>(const P& score, Index,
                                                          Index key) NADARAYA_INLINE_LAMBDA {
      return logs ? score + P::load(factors + key) : score * P::load(factors + key);
    });
  }

 private:
  void hide(const Tile<T>& tile, Index row, Index gap) const {
    const Index own = v_.queries.origin(tile.rows[row].query);
    const Span block = intersect({own - gap, own + gap + 1}, {0, v_.keys.given_rows});
    const bool by_keys = tile.keys.size() < block.size();
    for (Index i = 0; i < (by_keys ? tile.keys : block).size(); ++i) {
      const Index key = by_keys ? tile.keys.begin + i : places_.begin()[block.begin + i];
      if (tile.keys.contains(key) && block.contains(v_.keys.origin(key)))
        tile.scores.row(row)[key - tile.keys.begin] = logarithmic_ ? minus_infinity<T>() : 0;
    }
  }

  const Variables<T>& v_;
  bool logarithmic_;
  std::vector<Index> places_;  // among the keys, of each of the caller's rows
};

/// The largest |y| of each response, and the log of the largest sample weight.
template <class T>
std::pair<std::vector<double>, double> largest_variables(const Variables<T>& v) {
  std::vector<double> y;
  for (Index r = 0; r < v.responses(); ++r) {
    const auto [least, most] = v.y.extremes(r);
    y.push_back(std::max(-least, most));
  }
  const T heaviest = v.is_weighted() ? v.weights.extremes(1).second : 0;
  return {y, is_finite(heaviest) ? heaviest : 0};
}

/// One worker's values of the basis at the keys of a tile, for one query at a time.
template <class T>
class BasisRows {
 public:
  explicit BasisRows(const Variables<T>& v)
      : v_(v),
        columns_(round_up(v.basis.size() + v.responses(), 4)),
        values_(matrix_of(columns_ + v.basis.size(), stride,
                          [](Index a, Index) { return a == 0 ? 1 : 0; })),
        dots_(v.basis.size(), columns_) {}

  /// Evaluates the basis about the query of one row. Returns rows of `stride`, one for each
  /// function.
  const T* fill(const Tile<T>& tile, Index row) {
    for (Index a = 1; a < v_.basis.size(); ++a) {
      const Index c = v_.basis[a].column;
      // The limit keeps a key of no weight from adding 0 times infinity.
      transform(
          Rows<T>{&values_(a, 0), 0, 1, tile.scores.columns},
          [parent = &values_(v_.basis[a].parent, 0), x = v_.keys.x.column(c) + tile.keys.begin,
           centre = v_.queries.x.column(c)[tile.rows[row].query], scale = v_.basis.scale(c),
           period = v_.basis.period(c),
           limit = v_.basis.degree() > 1       ? 1e70
                   : v_.basis.has_plain_gaps() ? 1e308
                                               : 1e150]<class P>(const P&, Index, Index j)
              NADARAYA_INLINE_LAMBDA {
                P gap = P::load(x + j) - centre;
                if (period > 0) gap -= period * floor(gap / period + 0.5);
                gap *= scale;
                return P::load(parent + j) * smaller(larger(gap, P(-limit)), P(limit));
              });
    }
    return values_.data();
  }

  /// As `add_line_moments`, for any degree.
  void add_moments(const Tile<T>& tile, const T* rescale, T* moments, Index moment_stride) {
    const Index size = v_.basis.size();
    const Index wanted = size + v_.responses();
    for (Index r = 0; r < v_.responses(); ++r)
      std::copy_n(v_.y.column(r) + tile.keys.begin, tile.scores.columns, &values_(size + r, 0));
    const Rows<T> weighted{&values_(columns_, 0), stride, size, tile.scores.columns};
    for (Index row = 0; row < tile.scores.rows; ++row) {
      transform(weighted, [f = fill(tile, row), w = tile.scores.row(row)]<class P>(
                              const P&, Index a, Index j) NADARAYA_INLINE_LAMBDA {
        return P::load(w + j) * P::load(f + a * stride + j);
      });
      std::fill_n(dots_.data(), dots_.size(), T{0});
      add_all_dots<T>(weighted, {values_.data(), stride, wanted, weighted.columns}, dots_.data(),
                      columns_);
      T* own = moments + row * moment_stride;
      for (Index a = 0; a < size; ++a, own += wanted) {
        for (Index b = 0; b < wanted; ++b) own[b] = own[b] * rescale[row] + dots_(a, b);
      }
    }
  }

  static constexpr Index stride = most_tile_keys<T> + line<T>;

 private:
  const Variables<T>& v_;
  Index columns_;
  Matrix<T> values_;  // the functions, the responses, and then the functions times the weights
  Matrix<T> dots_;
};

}  // namespace nadaraya::detail
