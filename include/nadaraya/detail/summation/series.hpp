// Chebyshev series on a cell, in coordinates u that run from -1 to 1 across it. With T_k the
// product of one polynomial for each axis:
//
//   a box of keys has the moments   M_l = sum_j c_j T_l(u_j),
//   a box of queries has the sums   f(u) = sum_k L_k T_k(u).
#pragma once

#include "nadaraya/detail/products/packed.hpp"
#include "nadaraya/detail/summation/boxes.hpp"

namespace nadaraya::detail {

/// The most polynomials on one axis.
inline constexpr Index most_order = 24;

/// Coefficients for several charges or terms, as [term][third axis][second axis][first axis].
template <class T>
struct Series {
  Index order = 0;  // on each axis that there is
  Index stride = 0;
  Index extents[most_axes] = {};
  T shift = 0;  // the coefficients are divided by e^shift
  Array<T> numbers;

  void clear(Index axes, Index terms, Index new_order) {
    order = new_order;
    stride = round_up(order, line<T>);
    for (Index c = 0; c < most_axes; ++c) extents[c] = c < axes ? order : 1;
    numbers.assign(terms * rows() * stride);
  }

  /// Of one term.
  [[nodiscard]] Index rows() const { return extents[1] * extents[2]; }
  [[nodiscard]] Index offset(Index term, Index third = 0, Index second = 0) const {
    return ((term * extents[2] + third) * extents[1] + second) * stride;
  }
};

/// One worker's polynomials at a batch of points.
template <class T>
class Polynomials {
 public:
  Polynomials() {
    for (auto& axis : values_) std::fill_n(axis[0], batch_points, T{1});
  }

  /// The moments of the first `charges` charges.
  void find_moments(const Points<T>& keys, const Box<T>& box, const Grid<T>& grid, Index charges,
                    Series<T>& moments) {
    for (Index first = box.points.begin; first < box.points.end; first += batch_points) {
      const Index count = std::min(batch_points, box.points.end - first);
      fill(keys, {first, first + count}, box, grid, moments.order);
      const Index rows = charges * moments.rows();
      for (Index row = 0; row < rows; row += most_order) {
        const Rows<T> some{products_, batch_points, std::min(most_order, rows - row), columns_};
        vectorized<T>([&, some, count]<class P>() NADARAYA_INLINE_LAMBDA {
          for (Index i = 0; i < some.rows; ++i) {
            const T* const charge = keys.charges((row + i) / moments.rows(), first);
            const T* const second = values_[1][(row + i) % moments.extents[1]];
            const T* const third = values_[2][(row + i) / moments.extents[1] % moments.extents[2]];
            for (Index j = 0; j < some.columns; j += P::lanes) {
              const P c = select(P::iota() < count - j, P::load(charge + j), P(0));
              (c * P::load(second + j) * P::load(third + j)).store(some.row(i) + j);
            }
          }
        });
        add_all_dots<T>(some, {values_[0][0], batch_points, moments.order, columns_},
                        moments.numbers.data() + row * moments.stride, moments.stride);
      }
    }
  }

  /// Adds the series, times the factor, to a row of `sums` for each term.
  void add_values(const Points<T>& queries, Span some, const Box<T>& box, const Grid<T>& grid,
                  const Series<T>& series, T factor, const Rows<T>& sums) {
    fill(queries, some, box, grid, series.order);
    const Index all_rows = sums.rows * series.rows();
    const Index seconds = series.extents[1];
    const Index step = most_order / seconds * seconds;
    for (Index row = 0; row < all_rows; row += step) {
      const Rows<T> along{products_, batch_points, std::min(step, all_rows - row), columns_};
      multiply<T>(
          {along, {series.numbers.data() + row * series.stride, series.stride}, series.order},
          {values_[0][0], batch_points});
      vectorized<T>([&, along, seconds, factor]<class P>() NADARAYA_INLINE_LAMBDA {
        for (Index i = 0; i < along.rows; i += seconds) {
          T* const out = sums.row((row + i) / series.rows());
          const T* const third = values_[2][(row + i) / seconds % series.extents[2]];
          for (Index j = 0; j < along.columns; j += P::lanes) {
            P sum(0);
            for (Index k = 0; k < seconds; ++k)
              sum = fma(P::load(along.row(i + k) + j), P::load(values_[1][k] + j), sum);
            fma(sum * factor, P::load(third + j), P::load(out + j)).store(out + j);
          }
        }
      });
    }
  }

 private:
  /// By T_k+1 = 2 u T_k - T_k-1. Lanes past the points get u = 0.
  void fill(const Points<T>& points, Span some, const Box<T>& box, const Grid<T>& grid,
            Index order) {
    columns_ = round_up(some.size(), line<T>);
    for (Index c = 0; c < points.axes(); ++c) {
      vectorized<T>([x = points.coordinates(c) + some.begin, corner = box.cell[c] * grid.widths[c],
                     scale = 2 / grid.widths[c], count = some.size(), columns = columns_, order,
                     t = values_[c]]<class P>() NADARAYA_INLINE_LAMBDA {
        for (Index j = 0; j < columns; j += P::lanes) {
          select(P::iota() < count - j, (P::load(x + j) - corner) * scale - 1, P(0))
              .store(t[1] + j);
        }
        for (Index k = 2; k < order; k += 2) {
          for (Index j = 0; j < columns; j += P::lanes) {
            const P twice = 2 * P::load(t[1] + j);
            const P before = P::load(t[k - 1] + j);
            const P next = fma(twice, before, -P::load(t[k - 2] + j));
            next.store(t[k] + j);
            fma(twice, next, -before).store(t[k + 1] + j);
          }
        }
      });
    }
  }

  alignas(64) T values_[most_axes][most_order][batch_points] = {};
  alignas(64) T products_[most_order * batch_points] = {};
  Index columns_ = 0;
};

}  // namespace nadaraya::detail
