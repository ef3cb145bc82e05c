// The weight of features on the tiles, from their logs a and b:  log w = log sum_c e^(a_c + b_c).
//
// A row is mapped to three parts: its features divided by the largest, their logs, and the log of
// the largest. The first two are padded to whole lines. Most pairs then need only the product of
// the first parts. Where a query and a key peak in different features, that product is tiny, and
// the pair is summed from the logs.
#pragma once

#include "nadaraya/detail/backward/kernel.hpp"

namespace nadaraya::detail {

struct LogProduct {
  using Geometry = OwnMeasure;
  static constexpr bool has_identity_profile = true;

  [[nodiscard]] static auto log_weight(const auto& measure) { return measure; }

  template <class T>
  static void measure(const Tile<T>& tile) {
    const Index size = tile.columns.size() / 2;
    multiply_first_parts(tile);
    transform(tile.scores, [size, in = operands_of(tile), keys = tile.keys.size()]<class P>(
                               const P& product, Index row, Index key) NADARAYA_INLINE_LAMBDA {
      const auto sum_at = [&](Index c) NADARAYA_INLINE_LAMBDA {
        return in.keys.template load<P>(c, key) + in.queries[row * in.query_stride + c];
      };
      const P score = log(product) + sum_at(2 * size);
      const auto is_tiny = product < least_product<T> && P::iota() < keys - key;
      if (lane_sum(select(is_tiny, P(1), P(0))) == 0) return score;
      P top = std::numeric_limits<T>::lowest();
      for (Index c = size; c < 2 * size; ++c) top = larger(sum_at(c), top);
      P sum(0);
      for (Index c = size; c < 2 * size; ++c) sum += relative_weight(sum_at(c) - top);
      return select(is_tiny, top + log(sum), score);
    });
  }

  /// The third part cancels out of the weight, and gets no gradient.
  template <class T>
  static void backward(const Tile<T>& tile, const RowGradients<T>& sums) {
    const Index size = tile.columns.size() / 2;
    std::array<SpareScores<T>, 2> spare;
    const Tile<T> tiny = spare[0].for_tile(tile);
    multiply_first_parts(tiny);
    transform(tile.scores, [products = tiny.scores]<class P>(const P& g, Index row, Index key)
                               NADARAYA_INLINE_LAMBDA {
                                 const P product = P::load(products.row(row) + key);
                                 const auto is_tiny = product < least_product<T>;
                                 select(is_tiny, g, P(0)).store(products.row(row) + key);
                                 return select(is_tiny || g == 0, P(0), g / product);
                               });
    backward_dot(on_columns(tile, {0, size}), sums);
    const auto sign = []<class P>(const P& g, Index, Index)
                          NADARAYA_INLINE_LAMBDA { return select(g < 0, P(-1), P(1)); };
    if (weighted_sum(tiny.scores, sign) == 0) return;
    const Tile<T> scored = spare[1].for_tile(tile);
    measure(scored);
    backward_terms(
        on_columns(tiny, {size, 2 * size}), sums,
        [scores = scored.scores]<class P>(const P& query, const P& key, Index row, Index,
                                          Index first_key) NADARAYA_INLINE_LAMBDA {
          const P score = P::load(scores.row(row) + first_key);
          const P share = relative_weight(smaller(P(0), query + key - score));
          return TermSlopes<P>{share, share, P(0)};
        },
        [](Index, Index, T) {});
  }

 private:
  template <class T>
  static constexpr T least_product = static_cast<T>(by_precision<T>(0x1p-50, 0x1p-500));

  template <class T>
  static void multiply_first_parts(const Tile<T>& tile) {
    const Tile<T> first = on_columns(tile, {0, tile.columns.size() / 2});
    tile.products->dot(tile.scores, {first.queries, first.query_stride}, tile.in_key_tile,
                       first.columns);
  }
};

/// The kernel that makes those three parts. `Logs` is a kernel whose maps give the logs of the
/// features.
template <class Logs>
struct FeaturesInLogs {
  using Geometry = Mapped;
  Logs logs;

  template <class T>
  [[nodiscard]] Matrix<T> map_queries(const Matrix<T>& rows) const {
    const Matrix<T> found = logs.map_queries(rows);
    const Index size = round_up(found.cols(), line<T>);
    Matrix<T> parts = Matrix<T>::Constant(found.rows(), 2 * size + 1, minus_infinity<T>());
    parts.middleCols(size, found.cols()) = found;
    for (Index row = 0; row < parts.rows(); ++row) {
      const T largest = size > 0 ? found.row(row).maxCoeff() : 0;
      parts(row, 2 * size) = is_finite(largest) ? largest : 0;
    }
    transform(Rows<T>{parts.data(), parts.cols(), parts.rows(), size},
              [size, data = parts.data()]<class P>(const P&, Index row, Index c)
                  NADARAYA_INLINE_LAMBDA {
                    const T* const own = data + row * (2 * size + 1) + size;
                    return exp(P::load(own + c) - own[size]);
                  });
    return parts;
  }
  template <class T>
  [[nodiscard]] Matrix<T> map_keys(const Matrix<T>& rows) const {
    return map_queries(rows);
  }
  static LogProduct inner() { return {}; }

  template <class T>
  [[nodiscard]] Matrix<T> backward_queries(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    const Index size = gradient.cols() / 2;
    const Index count = logs.map_queries(Matrix<T>(rows.topRows(1))).cols();
    const Matrix<T> of_logs =
        gradient.leftCols(count).cwiseProduct(map_queries(rows).leftCols(count)) +
        gradient.middleCols(size, count);
    return logs.backward_queries(of_logs, rows);
  }
  template <class T>
  [[nodiscard]] Matrix<T> backward_keys(const Matrix<T>& gradient, const Matrix<T>& rows) const {
    return backward_queries(gradient, rows);
  }
};

}  // namespace nadaraya::detail
