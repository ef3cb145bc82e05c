// An order of points in which neighbours in the list are neighbours in space: that of a k-d tree
// whose cells are the nodes of a `BoxTree`.
#pragma once

#include <cmath>
#include <span>

#include "nadaraya/detail/spatial/box_tree.hpp"

namespace nadaraya::detail {

/// In more dimensions no order makes the cells small.
inline constexpr Index most_ordered_columns = 6;

/// A point, and the index of its row. The coordinates are in double and are not centred, so that an
/// outlier or a distant cluster costs the other points no digits.
struct OrderedPoint {
  std::array<double, most_ordered_columns> at;
  Index index;
};

/// The column in which a sample of the points is widest.
NADARAYA_LAZY
std::size_t widest_column(std::span<const OrderedPoint> points) {
  auto low = points.front().at;
  auto high = low;
  for (std::size_t i = 0; i < points.size(); i += points.size() / 24) {
    for (std::size_t c = 0; c < low.size(); ++c) {
      low[c] = std::min(low[c], points[i].at[c]);
      high[c] = std::max(high[c], points[i].at[c]);
    }
  }
  std::size_t widest = 0;
  for (std::size_t c = 1; c < low.size(); ++c)
    widest = high[c] - low[c] > high[widest] - low[widest] ? c : widest;
  return widest;
}

/// Splits the points along their widest column. Returns the size of the first part, which is a
/// power of two.
NADARAYA_LAZY
std::size_t split_cell(std::span<OrderedPoint> points) {
  const std::size_t half = std::bit_floor(points.size() - 1);
  std::nth_element(points.begin(), points.begin() + static_cast<Index>(half), points.end(),
                   [c = widest_column(points)](const OrderedPoint& a, const OrderedPoint& b) {
                     return a.at[c] < b.at[c];
                   });
  return half;
}

NADARAYA_LAZY
// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
void split_in_space(std::span<OrderedPoint> points) {
  if (std::ssize(points) <= BoxTree::leaf_keys) return;
  const std::size_t half = split_cell(points);
  split_in_space(points.first(half));
  split_in_space(points.subspan(half));
}

/// The points that one task takes.
inline constexpr Index sorted_piece = 4096;

/// `split_cell` for a large cell, on all threads. Two bounds from a sample enclose the splitting
/// point. The points are partitioned into those below, between and above the bounds, and
/// `nth_element` then runs on one part alone. No step depends on the number of threads.
NADARAYA_LAZY
void split_large_cell(std::span<OrderedPoint> points, OrderedPoint* spare,
                      const AnyExecutor& executor) {
  const Index count = std::ssize(points);
  const auto half = static_cast<Index>(std::bit_floor(points.size() - 1));
  const std::size_t c = widest_column(points);
  std::array<double, 4096> sample;
  const Index size = std::min(std::ssize(sample), count / 64);
  for (Index i = 0; i < size; ++i) sample.begin()[i] = points.begin()[i * (count / size)].at[c];
  const auto bound = [&](Index margin) {
    auto* const at = sample.data() + std::clamp<Index>(half / (count / size) + margin, 0, size - 1);
    std::nth_element(sample.data(), at, sample.data() + size);
    return *at;
  };
  const auto margin =
      static_cast<Index>(1.5 * std::sqrt(static_cast<double>(size)));  // 3 deviations
  const auto part_of = [c, low = bound(-margin), high = bound(margin)](const OrderedPoint& point) {
    return static_cast<std::size_t>(point.at[c] >= low) +
           static_cast<std::size_t>(point.at[c] > high);
  };

  constexpr Index most_pieces = 128;
  const Index piece = divide_up(count, most_pieces);
  std::array<std::array<Index, 3>, most_pieces> places{};
  executor.for_pieces(count, piece, [&](Span some) {
    std::array<Index, 3> counts{};
    for (Index i = some.begin; i < some.end; ++i) ++counts[part_of(spare[i] = points.begin()[i])];
    places.begin()[some.begin / piece] = counts;
  });
  Index next = 0;
  for (std::size_t part = 0; part < 3; ++part) {
    for (auto& own : places) next += std::exchange(own[part], next);
  }
  executor.for_pieces(count, piece, [&](Span some) {
    std::array<Index, 3> own = places.begin()[some.begin / piece];
    for (Index i = some.begin; i < some.end; ++i)
      points.begin()[own[part_of(spare[i])]++] = spare[i];
  });
  const std::array ends{Index{0}, places[0][1], places[0][2], count};
  const auto end = std::upper_bound(ends.begin(), ends.end(), half);
  std::nth_element(points.begin() + end[-1], points.begin() + half, points.begin() + *end,
                   [c](const OrderedPoint& a, const OrderedPoint& b) { return a.at[c] < b.at[c]; });
}

/// `split_in_space` on all threads. It splits all cells of one size at a time, since those are
/// independent. `spare` has room for all points, or is null to use one thread.
NADARAYA_LAZY
void split_all_in_space(std::span<OrderedPoint> points, OrderedPoint* spare,
                        const AnyExecutor& executor) {
  const Index count = std::ssize(points);
  const auto cell = [&](Span own) {
    return std::span(points.data() + own.begin, points.data() + own.end);
  };
  auto size = static_cast<Index>(std::bit_ceil(points.size()));
  for (; spare != nullptr && size > sorted_piece; size /= 2) {
    if (size >= std::max(32 * sorted_piece, count / 8)) {
      for (Index first = 0; first + size / 2 < count; first += size)
        split_large_cell(cell({first, std::min(count, first + size)}), spare, executor);
      continue;
    }
    executor.for_pieces(count, size, [&](Span own) {
      if (own.size() > size / 2) split_cell(cell(own));
    });
  }
  executor.for_pieces(count, size, [&](Span own) { split_in_space(cell(own)); });
}

/// Copies the rows that `points` names, in its order. Both matrices are row-major with no gaps.
template <class T>
void gather_rows(const T* rows, Index width, std::span<const OrderedPoint> points, T* to,
                 const AnyExecutor& executor = {}) {
  executor.for_pieces(std::ssize(points), sorted_piece, [&](Span some) {
    for (Index i = some.begin; i < some.end; ++i)
      std::copy_n(rows + points.begin()[i].index * width, width, to + i * width);
  });
}

/// Sorts `points` by the location of their rows, in units of the bandwidth, and copies the rows to
/// `to` in that order.
template <class T>
void sort_in_space(const T* rows, Index width, const Bandwidth* bandwidth,
                   std::span<OrderedPoint> points, T* to, OrderedPoint* spare = nullptr,
                   const AnyExecutor& executor = {}) {
  const bool has_units = bandwidth != nullptr && !varies_by_row(bandwidth);
  if (width <= most_ordered_columns) {
    executor.for_pieces(std::ssize(points), sorted_piece, [&](Span some) {
      for (Index c = 0; c < width; ++c) {
        const double unit = has_units ? for_item(*bandwidth, c) : 1;
        for (OrderedPoint& point :
             std::span(points.data() + some.begin, points.data() + some.end)) {
          const double x = rows[point.index * width + c] / unit;
          point.at[static_cast<std::size_t>(c)] = is_finite(x) ? std::clamp(x, -1e300, 1e300) : 0;
        }
      }
    });
    split_all_in_space(points, spare, executor);
  }
  gather_rows<T>(rows, width, points, to, executor);
}

}  // namespace nadaraya::detail
