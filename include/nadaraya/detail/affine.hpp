// out = x w^T + bias on the tile primitives, so that a plain -O2 build has the widest vectors here
// too, and 16-bit weights are converted as they are read.
//
// If the rows of the weights are contiguous, a row's result has the same bits whatever other rows
// there are. So batching requests does not change their results.
#pragma once

#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

template <class T>
struct Affine {
  StoredRows weight;  // outputs x inputs
  Index outputs = 0;
  Index inputs = 0;
  const Decoder<T>* decoder = nullptr;
  const NumberList<double>* bias = nullptr;

  /// `x` and `out` are row-major, and the rows of `x` are contiguous.
  void apply(const T* x, Index x_stride, Index rows, T* out, Index out_stride,
             const AnyExecutor& executor, WorkspaceLoan& workspace, auto use) const {
    // A block of rows has to stay in the second-level cache while the weights pass it.
    const Index block_rows =
        way_for(rows) == Way::thin
            ? std::clamp<Index>((Index{192} << 10) / Index{sizeof(T)} / inputs & -4, 16, most_rows)
            : most_rows;
    const Index row_blocks = divide_up(rows, block_rows);
    const Index tasks = row_blocks * divide_up(outputs, tile_outputs(rows));
    // With few rows the time goes to reading the weights, so a second thread pays sooner.
    const Index workers =
        executor.workers_for(tasks, static_cast<double>(std::max<Index>(rows, 4)) *
                                        static_cast<double>(outputs * inputs));
    const Index sum_size = std::min(rows, block_rows) * (tile_outputs(rows) + line<T>);
    const Index size = sum_size + Packed<T>::size_of_tall(tile_inputs, packed_outputs);
    T* const memory = workspace.reserve<T>(use, workers * size);
    executor.run(tasks, workers, [&](Index task, Index worker) {
      const Span own_rows = intersect(
          {task % row_blocks * block_rows, (task % row_blocks + 1) * block_rows}, {0, rows});
      const Index first = task / row_blocks * tile_outputs(rows);
      const Span columns{first, std::min(outputs, first + tile_outputs(rows))};
      T* const sums = memory + worker * size;
      const Index stride = tile_outputs(rows) + line<T>;
      multiply_tile(
          {.out = {sums, stride, own_rows.size()}, .a = {x + own_rows.begin * x_stride, x_stride}},
          columns, sums + sum_size);
      T* const biases = sums + sum_size;
      for (Index c = 0; c < columns.size(); ++c)
        biases[c] = bias != nullptr ? static_cast<T>((*bias)[first + c]) : 0;
      using Numbers = Eigen::Map<Eigen::RowVectorX<T>>;
      for (Index row = 0; row < own_rows.size(); ++row) {
        Numbers(out + (own_rows.begin + row) * out_stride + first, columns.size()) =
            Numbers(sums + row * stride, columns.size()) + Numbers(biases, columns.size());
      }
    });
  }

 private:
  // A packed tile of weights is 128 KiB of float, and a block's sums are 96: half of a
  // second-level cache of 512 KiB.
  static constexpr Index most_rows = 192;
  static constexpr Index tile_inputs = 256;
  static constexpr Index packed_outputs = 128;

  [[nodiscard]] Way way_for(Index rows) const {
    return choose_for_weights(rows, {inputs, access_to(weight)}, active_lanes<T>());
  }

  /// The outputs of one task. Weights that are stored as inputs x outputs and read in place get
  /// more, so that each read is long.
  [[nodiscard]] Index tile_outputs(Index rows) const {
    return way_for(rows) == Way::thin_by_columns ? 3 * packed_outputs : packed_outputs;
  }

  /// The weights as inputs x outputs, from this output and input on.
  [[nodiscard]] StoredRows block(Index output, Index input) const {
    return weight.from_row(output).transposed().from_row(input);
  }

  void multiply_tile(Product<T> product, Span columns, T* scratch) const {
    const Index lanes = active_lanes<T>();
    const Way way = way_for(product.out.rows);
    product.out.columns = columns.size();
    product.depth = inputs;
    if (way == Way::thin) return decoder->dot(product, {weight.from_row(columns.begin)});
    if (way == Way::thin_by_columns) return decoder->multiply(product, {block(columns.begin, 0)});
    for (Index first = 0; first < columns.size(); first += packed_outputs) {
      const Index count = std::min(packed_outputs, columns.size() - first);
      for (Index input = 0; input == 0 || input < inputs; input += tile_inputs) {
        Product<T> part = product;
        part.a.data += input;
        part.out.data += first;
        part.out.columns = round_up(count, lanes);
        part.depth = std::min(tile_inputs, inputs - input);
        if (input > 0) part.rescale = adding<T>;
        const auto packed = Packed<T>::tall(scratch, part.depth);
        decoder->pack(block(columns.begin + first, input), part.depth, count, packed, {});
        multiply(part, packed);
      }
    }
  }
};

}  // namespace nadaraya::detail
