// The rows of a sample in blocks, and sums over those that do not depend on the threads.
#pragma once

#include "nadaraya/stats/detail/process/process_sample.hpp"

namespace nadaraya::detail {

struct RowBlocks {
  static constexpr Index most_rows = 128;

  Index rows;
  const AnyExecutor& executor;

  [[nodiscard]] Index count() const { return divide_up(rows, most_rows); }
  [[nodiscard]] Span operator[](Index block) const {
    return Tiling::piece({0, rows}, most_rows, block);
  }

  void for_each(Callback<Index> body) const {
    executor.run(count(), executor.workers_for(count(), 1e4 * static_cast<double>(rows)),
                 [&](Index block, Index /*worker*/) { body(block); });
  }

  /// The sum of what `add(block, sum)` adds for each block.
  template <class T>
  Matrix<T> sum(Index height, Index width, Callback<Index, Matrix<T>&> add) const {
    const Index tasks = std::clamp<Index>(count() / 4, 1, 32);
    std::vector<Matrix<T>> sums(static_cast<std::size_t>(tasks), Matrix<T>::Zero(height, width));
    executor.run(tasks, executor.workers_for(tasks, 1e4 * static_cast<double>(rows)),
                 [&](Index task, Index /*worker*/) {
                   for (Index block = task; block < count(); block += tasks)
                     add(block, sums.begin()[task]);
                 });
    for (Index task = 1; task < tasks; ++task) add_rows<T>(sums[0], 0, 1, sums.begin()[task]);
    return std::move(sums[0]);
  }
};

/// An order in which the rows of a block lie close together. It goes by the columns that are widest
/// in units of the bandwidth, which may be null.
template <class T>
std::vector<Index> order_for_blocks(const Matrix<T>& x, const Bandwidth* bandwidth) {
  std::vector<std::pair<T, Index>> widest;
  widest.reserve(static_cast<std::size_t>(x.cols()));
  for (Index c = 0; c < x.cols(); ++c)
    widest.emplace_back(
        -deviation_over(x.rows(), [&](Index i) { return x(i, c); }) / unit_at(bandwidth, 0, c), c);
  std::sort(widest.begin(), widest.end());
  const auto scaled = [&](Index i, Index c) {
    const Index column = widest.begin()[c].second;
    return x(i, column) / unit_at(bandwidth, 0, column);
  };
  return Locations<T>{{x.rows(), std::min(x.cols(), most_ordered_columns), scaled}}.spatial_order(
      nullptr);
}

}  // namespace nadaraya::detail
