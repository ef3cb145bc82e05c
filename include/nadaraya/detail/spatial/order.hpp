// An order of points in which neighbours in the list are neighbours in space: that of a k-d tree
// whose cells are the nodes of a `BoxTree`.
#pragma once

#include <span>

#include "nadaraya/core/bandwidth.hpp"
#include "nadaraya/detail/spatial/box_tree.hpp"

namespace nadaraya::detail {

/// In more dimensions no order makes the cells small.
inline constexpr Index most_ordered_columns = 6;

/// In double and from no origin, so that neither an outlier nor a far cluster costs the others
/// their digits.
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

NADARAYA_LAZY
// NOLINTNEXTLINE(misc-no-recursion): as deep as the tree
void split_in_space(std::span<OrderedPoint> points) {
  if (std::ssize(points) <= BoxTree::leaf_keys) return;
  const std::size_t half = std::bit_floor(points.size() - 1);
  std::nth_element(points.begin(), points.begin() + static_cast<Index>(half), points.end(),
                   [c = widest_column(points)](const OrderedPoint& a, const OrderedPoint& b) {
                     return a.at[c] < b.at[c];
                   });
  split_in_space(points.first(half));
  split_in_space(points.subspan(half));
}

/// Copies the rows that `points` names, in its order. Both matrices are row-major with no gaps.
template <class T>
void gather_rows(const T* rows, Index width, std::span<const OrderedPoint> points, T* to) {
  for (const OrderedPoint& point : points) to = std::copy_n(rows + point.index * width, width, to);
}

/// Sorts `points` by where the rows that they name lie, in the bandwidth's units, and gathers
/// those.
template <class T>
void sort_in_space(const T* rows, Index width, const Bandwidth* bandwidth,
                   std::span<OrderedPoint> points, T* to) {
  const bool has_units = bandwidth != nullptr && !bandwidth->is_per_query();
  for (Index c = 0; c < width && width <= most_ordered_columns; ++c) {
    const double unit = has_units ? for_item(*bandwidth, c) : 1;
    for (OrderedPoint& point : points) {
      const double x = rows[point.index * width + c] / unit;
      point.at[static_cast<std::size_t>(c)] = is_finite(x) ? std::clamp(x, -1e300, 1e300) : 0;
    }
  }
  if (width <= most_ordered_columns) split_in_space(points);
  gather_rows<T>(rows, width, points, to);
}

}  // namespace nadaraya::detail
