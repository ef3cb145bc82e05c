// The Cholesky factor K = U^T U and the inverse of K, on the engine's products. Matrices are kept
// as panels of 64 columns, and every step is a product A^T B of two panels or a substitution in one
// tile. Tasks write separate panels, so the bits do not depend on the threads.
#pragma once

#include <numbers>
#include <vector>

#include "nadaraya/core/executor.hpp"
#include "nadaraya/detail/numerics/loops.hpp"
#include "nadaraya/detail/products/packed.hpp"

namespace nadaraya::detail {

inline constexpr Index panel_columns = 64;

/// Some whole tiles of a panel. A line of padding puts its rows in different sets of the cache.
template <class T>
struct Panel {
  static constexpr Index stride = panel_columns + line<T>;

  Index first_row = 0;
  Matrix<T> numbers;

  Panel() = default;
  Panel(Index first_tile, Index end_tile)
      : first_row(first_tile * panel_columns),
        numbers(Matrix<T>::Zero((end_tile - first_tile) * panel_columns, stride)) {}

  [[nodiscard]] T* row(Index i) const {
    return const_cast<T*>(numbers.data()) + (i - first_row) * stride;
  }
  [[nodiscard]] T* tile(Index i) const { return row(i * panel_columns); }
};

/// out += a^T b, over some tiles of their rows.
template <class T>
void add_panel_product(const Panel<T>& a, const Panel<T>& b, Span tiles, T* out) {
  constexpr Index stride = Panel<T>::stride;
  for (Index i = tiles.begin; i < tiles.end; i += 2) {
    multiply<T>({.out = {out, stride, panel_columns, panel_columns},
                 .a = {a.tile(i), 1, stride},
                 .depth = std::min<Index>(2, tiles.end - i) * panel_columns,
                 .rescale = adding<T>},
                {b.tile(i), stride});
  }
}

/// One step in solving U^T X = -S in place, for a tile U on the diagonal. Row r of S becomes
/// U_rr X_r = -(S_r + sum_a U_ar X_a), over the rows a above it, which hold X already.
template <class T>
void eliminate_row(const T* u, T* s, Index r) {
  vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    constexpr Index stride = Panel<T>::stride;
    for (Index first = 0; first < panel_columns; first += 8 * P::lanes) {
      P sums[8];
      NADARAYA_UNROLL
      for (int i = 0; i < 8; ++i) sums[i] = P::load(s + r * stride + first + i * P::lanes);
      for (Index above = 0; above < r; ++above) {
        const P factor = u[above * stride + r];
        NADARAYA_UNROLL
        for (int i = 0; i < 8; ++i)
          sums[i] = fma(factor, P::load(s + above * stride + first + i * P::lanes), sums[i]);
      }
      NADARAYA_UNROLL
      for (int i = 0; i < 8; ++i) (-sums[i]).store(s + r * stride + first + i * P::lanes);
    }
  });
}

template <class T>
class TiledCholesky {
 public:
  TiledCholesky() = default;

  static double bytes_for(Index size) {
    const auto tiles = static_cast<double>(divide_up(size, panel_columns));
    return tiles * (tiles + 1) / 2 * panel_columns * Panel<T>::stride * sizeof(T);
  }

  /// K is A + diag(noise), and `columns_of(span)` gives those columns of A down to the diagonal.
  template <class ColumnsOf>
  TiledCholesky(const ColumnsOf& columns_of, const Eigen::VectorX<T>& noise,
                const AnyExecutor& executor)
      : size_(noise.size()), panels_(static_cast<std::size_t>(divide_up(size_, panel_columns))) {
    // Products only add, so a tile holds minus what is left of K. The padding is an identity.
    for_each_panel({0, tiles()}, executor, [&](Index j) {
      const Span own = columns(j);
      Panel<T>& panel = panels_.begin()[j] = {0, j + 1};
      panel.numbers.topLeftCorner(own.end, own.size()) = -columns_of(own);
      for (Index c = 0; c < panel_columns; ++c)
        panel.row(own.begin + c)[c] -= c < own.size() ? noise[own.begin + c] : 1;
    });
    for (Index k = 0; k < tiles() && factor_tile(k); ++k) {
      for_each_panel({k + 1, tiles()}, executor, [&](Index j) { solve_tile(k, panel(j)); });
    }
  }

  [[nodiscard]] bool is_positive_definite() const { return is_positive_definite_; }
  [[nodiscard]] Index tiles() const { return std::ssize(panels_); }
  [[nodiscard]] Span columns(Index j) const {
    return {j * panel_columns, std::min(size_, (j + 1) * panel_columns)};
  }

  [[nodiscard]] T log_determinant() const {
    return 2 * sum_over(size_, [&](Index i) { return std::log(pivot(i)); });
  }

  /// K^-1 b
  [[nodiscard]] Eigen::VectorX<T> solve(Eigen::VectorX<T> b) const {
    const FlushDenormals flush;
    const auto part = [&](Index i, Index j) {  // of row i in panel j, right of the diagonal
      const Span own = intersect(columns(j), {i + 1, size_});
      const T* const u = panel(j).row(i) + own.begin - j * panel_columns;
      return std::pair(Eigen::VectorX<T>::Map(u, own.size()), b.segment(own.begin, own.size()));
    };
    for (Index j = 0; j < tiles(); ++j) {
      for (Index i = 0; i < columns(j).end; ++i) {
        if (columns(j).contains(i)) b[i] /= pivot(i);
        if (i + 1 == columns(j).end) continue;
        auto [u, rest] = part(i, j);
        rest -= b[i] * u;
      }
    }
    for (Index j = tiles() - 1; j >= 0; --j) {
      for (Index i = columns(j).end - 1; i >= 0; --i) {
        if (i + 1 < columns(j).end) b[i] -= part(i, j).first.dot(part(i, j).second);
        if (columns(j).contains(i)) b[i] /= pivot(i);
      }
    }
    return b;
  }

  /// U^-T b, for up to a panel of columns.
  [[nodiscard]] Panel<T> whiten(const Matrix<T>& b) const {
    Panel<T> x(0, tiles());
    x.numbers.topLeftCorner(size_, b.cols()) = -b;
    for (Index k = 0; k < tiles(); ++k) solve_tile(k, x);
    return x;
  }

  /// Panel j of U^-T, from the diagonal down.
  [[nodiscard]] Panel<T> inverse_root(Index j) const {
    Panel<T> own(j, tiles());
    for (Index c = 0; c < panel_columns; ++c) own.numbers(c, c) = -1;
    for (Index k = j; k < tiles(); ++k) solve_tile(k, own);
    return own;
  }

  /// Calls `take(j, block)` from any thread. The block has the columns of K^-1 in panel j, from the
  /// diagonal down, and then padding. With W = U^-T, K^-1 is W^T W.
  template <class Take>
  void invert(const AnyExecutor& executor, const Take& take) const {
    std::vector<Panel<T>> w(panels_.size());
    for_each_panel({0, tiles()}, executor, [&](Index j) { w.begin()[j] = inverse_root(j); });
    for_each_panel({0, tiles()}, executor, [&](Index j) {
      const Panel<T> out(j, tiles());
      for (Index i = j; i < tiles(); ++i)
        add_panel_product(w.begin()[i], w.begin()[j], {i, tiles()}, out.tile(i));
      take(j, out.numbers);
    });
  }

  template <class Body>
  void for_each_panel(Span all, const AnyExecutor& executor, const Body& body) const {
    const double work = static_cast<double>(all.size() * size_) * panel_columns * panel_columns;
    executor.run(all.size(), executor.workers_for(all.size(), work),
                 [&](Index task, Index /*worker*/) { body(all.begin + task); });
  }

 private:
  [[nodiscard]] const Panel<T>& panel(Index j) const { return panels_.begin()[j]; }
  [[nodiscard]] T pivot(Index i) const {
    return panel(i / panel_columns).row(i)[i % panel_columns];
  }

  static void scale_row(T* tile, Index r, T divisor) {
    multiply_scores<T>({tile + r * Panel<T>::stride, 0, 1, panel_columns}, 1 / divisor);
  }

  /// Tile k of the X with U^T X = -S, in the place of S. The tiles above it are done.
  void solve_tile(Index k, const Panel<T>& s) const {
    add_panel_product(panel(k), s, {s.first_row / panel_columns, k}, s.tile(k));
    for (Index r = 0; r < panel_columns; ++r) {
      eliminate_row(panel(k).tile(k), s.tile(k), r);
      scale_row(s.tile(k), r, pivot(k * panel_columns + r));
    }
  }

  bool factor_tile(Index k) {
    const FlushDenormals flush;
    T* const u = panel(k).tile(k);
    constexpr Index step = Panel<T>::stride + 1;
    T diagonal[panel_columns];
    for (Index r = 0; r < panel_columns; ++r) diagonal[r] = -u[r * step];
    add_panel_product(panel(k), panel(k), {0, k}, u);
    for (Index r = 0; r < panel_columns; ++r) {
      eliminate_row(u, u, r);
      // A pivot that is only rounding error would pass for a positive one.
      const T least = 4 * std::numeric_limits<T>::epsilon() * std::abs(diagonal[r]);
      is_positive_definite_ = is_finite(u[r * step]) && u[r * step] > least;
      if (!is_positive_definite_) return false;
      std::fill_n(u + r * Panel<T>::stride, r, T{0});
      scale_row(u, r, std::sqrt(u[r * step]));
    }
    return true;
  }

  Index size_ = 0;
  std::vector<Panel<T>> panels_;  // of U, each down to the diagonal
  bool is_positive_definite_ = false;
};

}  // namespace nadaraya::detail
