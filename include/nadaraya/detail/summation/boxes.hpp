// Points in the cells of a grid. Only cells that hold a point exist, so memory follows the points.
//
// A cell is a power of two wide and starts at a multiple of its width. So finding a point's cell
// rounds nothing, however far from the origin it lies.
#pragma once

#include <memory>

#include "nadaraya/detail/numerics/loops.hpp"
#include "nadaraya/detail/ops/running_softmax.hpp"
#include "nadaraya/detail/summation/profile.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace nadaraya::detail {

/// The cells of one level. They are about 2^exponent bandwidths wide.
template <class T>
struct Grid {
  int exponent = 0;
  T widths[most_axes] = {1, 1, 1};

  Grid() = default;
  Grid(const Profile<T>& profile, int level) : exponent(level) {
    for (Index c = 0; c < profile.axes; ++c)
      widths[c] = std::ldexp(T{1}, std::ilogb(profile.bandwidths[c]) + level);
  }

  /// The most cells that some points span on any axis.
  [[nodiscard]] T cells_across(const Corners& corners) const {
    return max_over(most_axes,
                    [&](Index c) { return (corners.high[c] - corners.low[c]) / widths[c]; });
  }
};

/// The points of one cell.
template <class T>
struct Box {
  Span points;
  Corners corners;         // of the points themselves
  T cell[most_axes] = {};  // whole numbers: its lower corner over its widths
  bool is_tied = false;    // they all lie on one spot
  Span parts = {};         // among the boxes that it was split into

  // Only for keys.
  T log_weight = 0;
  T heaviest_share = 0;        // of that weight
  Array<T> tied_charges = {};  // the sums, if it `is_tied` and has several points

  /// The points that a direct sum has to visit.
  [[nodiscard]] Index spots() const { return is_tied ? 1 : points.size(); }
};

template <class T>
struct ColumnSummary {
  T low, high, sum;
};

/// Of a span that is not empty.
template <class T>
ColumnSummary<T> summarize(const T* column, Span span) {
  return vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const P any = column[span.begin];
    P low = any;
    P high = any;
    P sum(0);
    P rest(0);
    // Short sums, so that their rounding does not grow with the span.
    for (Index first = span.begin; first < span.end; first += batch_points) {
      const Index end = std::min(span.end, first + batch_points);
      Index i = first;
      for (; i + P::lanes <= end; i += P::lanes) {
        const P x = P::load(column + i);
        low = smaller(low, x);
        high = larger(high, x);
        rest += x;
      }
      if (i < end) {
        const P x = P::load_first(column + i, end - i);
        const auto is_inside = P::iota() < end - i;
        low = smaller(low, select(is_inside, x, any));
        high = larger(high, select(is_inside, x, any));
        rest += x;
      }
      carry(sum, rest);
    }
    ColumnSummary<T> all{low.value[0], high.value[0], lane_sum(sum + rest)};
    for (int i = 1; i < P::lanes; ++i) {
      all.low = std::min<T>(all.low, low.value[i]);
      all.high = std::max<T>(all.high, high.value[i]);
    }
    return all;
  });
}

template <class T>
Corners corners_of(const T* const* columns, Index axes, Span span) {
  Corners corners;
  for (Index c = 0; c < axes && !span.empty(); ++c) {
    const ColumnSummary<T> column = summarize(columns[c], span);
    corners.low[c] = column.low;
    corners.high[c] = column.high;
  }
  return corners;
}

/// Finite points where the caller has them, as contiguous columns.
template <class T>
struct PointColumns {
  Index size;
  Array<const T*> coordinates;
  Array<const T*> charges;  // the weights may be null, if they are all 1
  Corners corners;

  /// From a column-major matrix of coordinates and then values, with weights of 1.
  PointColumns(const T* data, Index rows, Index stride, Index axes, Index values = 0)
      : size(rows), charges(1) {
    for (Index c = 0; c < axes + values; ++c)
      (c < axes ? coordinates : charges).push_back(data + c * stride);
    corners = corners_of(coordinates.data(), axes, {0, size});
  }
};

/// Memory for a number or two of each point, not initialised. With pages of 4 KiB, the faults on
/// fresh memory take as long as the sums of one column do, so Linux is asked for large ones.
template <class X>
std::unique_ptr<X[]> large_array(Index size) {
  const auto count = static_cast<std::size_t>(size);
  std::unique_ptr<X[]> array(new X[count]);
#ifdef MADV_HUGEPAGE
  constexpr std::size_t page = std::size_t{2} << 20U;
  void* first = array.get();
  std::size_t bytes = count * sizeof(X);
  if (std::align(page, page, first, bytes) != nullptr)
    madvise(first, bytes / page * page, MADV_HUGEPAGE);
#endif
  return array;
}

/// Points that are sorted into ever smaller boxes. A box's span stays true when its parts are
/// sorted further. The first split copies the caller's columns; from then on, a batch may be read
/// from any point on.
template <class T>
class Points {
 public:
  /// Only the boxes of keys sum up their charges.
  Points(const PointColumns<T>& given, bool are_keys, bool has_origins)
      : size_(given.size),
        axes_(given.coordinates.count()),
        summed_(are_keys ? given.charges.count() : 0),
        columns_(given.coordinates),
        corners_(given.corners),
        has_origins_(has_origins),
        cells_(large_array<std::uint16_t>(size_)) {
    columns_.insert(columns_.end(), given.charges.begin(), given.charges.end());
    if (has_origins) columns_.push_back(nullptr);
    std::fill_n(ones_, batch_points, T{1});
  }

  [[nodiscard]] Index size() const { return size_; }
  [[nodiscard]] Index axes() const { return axes_; }
  [[nodiscard]] const T* coordinates(Index c) const { return columns_[c]; }
  [[nodiscard]] const T* charges(Index c, Index first) const {
    return columns_[axes_ + c] != nullptr ? columns_[axes_ + c] + first : ones_;
  }
  /// The row that each point had at first.
  [[nodiscard]] const T* origins() const { return columns_.back(); }

  /// The box of all points. It has no cell, and is only there to be split.
  [[nodiscard]] Box<T> root() const { return {{0, size_}, corners_}; }

  /// Sorts a box into the cells of a finer grid, of which it covers fewer than 2^16. Boxes that
  /// share no point may be split at the same time.
  Array<Box<T>> split(const Box<T>& box, const Grid<T>& grid) {
    T first[most_axes] = {};
    Index counts[most_axes] = {1, 1, 1};
    for (Index c = 0; c < axes_; ++c) {
      first[c] = std::floor(box.corners.low[c] / grid.widths[c]);
      counts[c] += static_cast<Index>(std::floor(box.corners.high[c] / grid.widths[c]) - first[c]);
    }
    Array<Box<T>> parts;
    const Index cells = counts[0] * counts[1] * counts[2];
    if (cells == 1 && box.points.size() < size_) {
      parts.push_back(box);
      std::copy_n(first, most_axes, parts[0].cell);
      return parts;
    }
    Array<Index> starts(cells + 1);
    find_cells(box.points, grid, first, counts, starts.data() + 1);
    starts[0] = box.points.begin;
    for (Index i = 0; i < cells; ++i) starts[i + 1] += starts[i];
    own_.empty() ? deal_given(starts) : deal_own(box.points, starts);
    for (Index i = 0; i < cells; ++i) {
      if (starts[i] == starts[i + 1]) continue;
      parts.push_back(box_of({starts[i], starts[i + 1]}));
      for (Index c = 0, rest = i; c < most_axes; rest /= counts[c++])
        parts.back().cell[c] = first[c] + static_cast<T>(rest % counts[c]);
    }
    return parts;
  }

  /// Keeps the points whose flag is set.
  void keep(const Array<char>& flags) {
    Index kept = 0;
    for (auto at = flags.begin(); (at = std::find(at, flags.end(), 1)) != flags.end(); ++at) {
      for (const auto& column : own_) {
        if (column != nullptr) column.get()[kept] = column.get()[at - flags.begin()];
      }
      ++kept;
    }
    size_ = kept;
    corners_ = corners_of(columns_.data(), axes_, {0, kept});
  }

 private:
  [[nodiscard]] Box<T> box_of(Span span) const {
    Box<T> box{span, corners_of(columns_.data(), axes_, span)};
    box.is_tied = std::equal(box.corners.low, box.corners.low + axes_, box.corners.high);
    if (summed_ == 0) return box;
    const auto summary = [&](Index c) {
      const T* const column = columns_[axes_ + c];
      return column != nullptr ? summarize(column, span)
                               : ColumnSummary<T>{1, 1, static_cast<T>(span.size())};
    };
    const ColumnSummary<T> weights = summary(0);
    box.log_weight = weights.sum > 0 ? std::log(weights.sum) : log_of_nothing;
    box.heaviest_share = weights.sum > 0 ? weights.high / weights.sum : 1;
    for (Index c = 0; box.is_tied && span.size() > 1 && c < summed_; ++c)
      box.tied_charges.push_back(summary(c).sum);
    return box;
  }

  /// Numbers each point's cell, with the first axis running fastest, and counts the cells' points.
  void find_cells(Span span, const Grid<T>& grid, const T* first, const Index* counts,
                  Index* sizes) const {
    vectorized<T>([&, span, cells = cells_.get(), sizes]<class P>() NADARAYA_INLINE_LAMBDA {
      for (Index begin = span.begin; begin < span.end; begin += batch_points) {
        const Index count = std::min(batch_points, span.end - begin);
        T numbers[batch_points] = {};
        for (Index c = axes_ - 1; c >= 0; --c) {
          const T* const x = columns_[c] + begin;
          const P scale = 1 / grid.widths[c];
          const P cells_on_axis = counts[c];
          const P lowest = first[c];
          for (Index i = 0; i < count; i += P::lanes) {
            const P at = count - i < P::lanes ? P::load_first(x + i, count - i) : P::load(x + i);
            fma(P::load(numbers + i), cells_on_axis, floor(at * scale) - lowest).store(numbers + i);
          }
        }
        for (Index i = 0; i < count; ++i)
          ++sizes[cells[begin + i] = static_cast<std::uint16_t>(numbers[i])];
      }
    });
  }

  /// A stable counting sort of all columns into `to`, whose first place is that of the span. A
  /// column that is null holds each point's own place.
  void deal(Span span, Array<Index> starts, const Array<const T*>& from,
            const Array<T*>& to) const {
    for (Index first = span.begin; first < span.end; first += batch_points) {
      const Index count = std::min(batch_points, span.end - first);
      const std::uint16_t* const cells = cells_.get() + first;
      Index* const next = starts.data();
      Index places[batch_points];
      for (Index i = 0; i < count; ++i) places[i] = next[cells[i]]++ - span.begin;
      for (Index c = 0; c < to.count(); ++c) {
        T* const target = to[c];
        const T* const source = from[c];
        for (Index i = 0; target != nullptr && i < count; ++i) {
          target[places[i]] = source != nullptr ? source[first + i] : static_cast<T>(first + i);
          // The processor cannot follow so many streams by itself.
          prefetch_line(reinterpret_cast<std::uintptr_t>(target + places[i]) + 64);
        }
      }
    }
  }

  void deal_given(const Array<Index>& starts) {
    own_.assign(columns_.count());
    Array<T*> to(columns_.count());
    for (Index c = 0; c < columns_.count(); ++c) {
      if (columns_[c] == nullptr && !(has_origins_ && c == columns_.count() - 1)) continue;
      own_[c] = large_array<T>(size_ + batch_points);
      to[c] = own_[c].get();
      std::fill_n(to[c] + size_, batch_points, T{0});
    }
    deal({0, size_}, starts, columns_, to);
    std::copy(to.begin(), to.end(), columns_.begin());
  }

  void deal_own(Span span, const Array<Index>& starts) {
    const std::unique_ptr<T[]> spare = large_array<T>(own_.count() * span.size());
    Array<T*> to(own_.count());
    for (Index c = 0; c < own_.count(); ++c)
      to[c] = own_[c] != nullptr ? spare.get() + c * span.size() : nullptr;
    deal(span, starts, columns_, to);
    for (Index c = 0; c < own_.count(); ++c) {
      if (to[c] != nullptr) std::copy_n(to[c], span.size(), own_[c].get() + span.begin);
    }
  }

  Index size_;
  Index axes_;
  Index summed_;
  Array<const T*> columns_;  // the coordinates, the charges and the origins
  Corners corners_;
  bool has_origins_;
  Array<std::unique_ptr<T[]>> own_;
  std::unique_ptr<std::uint16_t[]> cells_;
  T ones_[batch_points];
};

}  // namespace nadaraya::detail
