// The smoother itself: out_i = sum_j w_ij v_j / sum_j w_ij, streamed over the tiles.
#pragma once

#include "nadaraya/core/partial.hpp"
#include "nadaraya/detail/engine/sums.hpp"
#include "nadaraya/detail/engine/walk.hpp"

namespace nadaraya::detail {

/// A row's normalised weight is e^(score - shift) / divisor, or for plain weights score / divisor.
template <class T>
struct Normalizer {
  T shift;
  T divisor;
  bool is_empty;
};

/// Where the results go. Each may be missing.
template <class T>
struct Results {
  AnyView out;
  void (*unpack)(const Quotients<T>&, Index, Index, const Strided&) = nullptr;
  AnyView log_weights;
  Normalizer<T>* normalizers = nullptr;  // by `row_index`

  template <class S>
  void write_to(const Heads<S>& view) {
    out = view;
    unpack = detail::unpack<T, S>;
  }
};

inline Index row_index(const Shape& shape, Index batch, Index query, Index head) {
  return (batch * shape.queries + query) * shape.heads + head;
}

template <class T>
class Forward {
 public:
  Forward(const Plan<T>& plan, const Results<T>& results)
      : plan_(plan), problem_(plan.problem), results_(results) {}

  void run() {
    const Tiling& tiling = plan_.tiling;
    const Index width = problem_.shape.value_width;
    if (tiling.split_rows > 0) {
      Carver memory;
      splits_ = Sums<T>(tiling.split_rows, width, memory);
      memory = {plan_.workspace.template reserve<std::byte>(Use::splits, memory.used)};
      splits_ = Sums<T>(tiling.split_rows, width, memory);
    }
    plan_.run(
        tiling.tasks, [&](Carver& memory) { Scratch(plan_, memory); },
        [&](Index task, Carver& memory) {
          Scratch scratch(plan_, memory);
          run_block(tiling.block(task), scratch);
        });
    for (Index task = 0; task < tiling.tasks && tiling.split_rows > 0; ++task)
      merge_splits(tiling.block(task));
  }

 private:
  struct Scratch {
    Walk<T> walk;
    Sums<T> sums;
    T* keep;

    Scratch(const Plan<T>& plan, Carver& memory)
        : walk(plan, memory),
          sums(plan.tiling.block_rows, plan.problem.shape.value_width, memory),
          keep(memory.take<T>(strip_rows + line<T>)) {}
  };

  [[nodiscard]] Index rows_in(const Block& block) const {
    return block.queries.size() * problem_.shape.group();
  }

  [[nodiscard]] Sums<T> sums_of_split(const Block& block, Index split) const {
    return splits_.from(block.first_split_row +
                        split * plan_.tiling.rows_in_split(*block.sequence));
  }

  void run_block(const Block& block, Scratch& scratch) const {
    const bool is_split = block.sequence->splits > 1;
    const Sums<T> sums = is_split ? sums_of_split(block, block.split) : scratch.sums;
    add_up(block, scratch, sums, false);
    if (!all_finite(sums.values, rows_in(block) * sums.stride)) add_up(block, scratch, sums, true);
    if (!is_split) finish(block, sums);
  }

  void add_up(const Block& block, Scratch& scratch, const Sums<T>& all, bool carefully) const {
    const bool logarithmic = problem_.is_logarithmic();
    const Index width = problem_.shape.value_width;
    all.clear(rows_in(block), logarithmic);
    std::fill_n(scratch.keep, strip_rows, T{1});
    scratch.walk.over(
        block, logarithmic ? all.largest : nullptr, [&](const Tile<T>& tile, Index first_row) {
          const Sums<T> sums = all.from(first_row);
          const Scores<T>& scores = tile.scores;
          if (carefully) add_non_finite_values(tile, sums, width, logarithmic);
          if (logarithmic) {
            exponentiate(scores, sums.largest, sums.total, scratch.keep);
            // An infinite sum times 0 would be NaN.
            for (Index row = 0; carefully && row < scores.rows; ++row)
              scratch.keep[row] = std::max(scratch.keep[row], std::numeric_limits<T>::min());
          } else {
            // Where nothing is divided the total only tells whether there was a
            // weight, so none may cancel.
            add_row_sums(scores, !problem_.normalization.divides, sums.total);
          }
          tile.key_tile->weigh({.a = scores.data,
                                .a_stride = scores.stride,
                                .out = sums.values,
                                .out_stride = sums.stride,
                                .rows = scores.rows,
                                .keep = scratch.keep},
                               tile.in_key_tile);
        });
  }

  void merge_splits(const Block& block) const {
    if (block.sequence->splits == 1 || block.split > 0) return;
    const Sums<T> sums = sums_of_split(block, 0);
    for (Index split = 1; split < block.sequence->splits; ++split)
      sums.merge(sums_of_split(block, split), rows_in(block));
    finish(block, sums);
  }

  /// Turns each total into what its row is divided by, and writes the results.
  void finish(const Block& block, const Sums<T>& sums) const {
    const Shape& shape = problem_.shape;
    const Index batch = block.sequence->batch;
    const Index group = shape.group();
    const Index rows = rows_in(block);
    const bool plain = problem_.normalization.divides && problem_.normalization.sinks == nullptr &&
                       results_.log_weights.empty() && results_.normalizers == nullptr;
    for (Index row = 0; row < rows; ++row) {
      if (plain && sums.total[row] != 0) continue;
      finish_row(sums.from(row), batch, block.kv_head * group + row % group,
                 block.queries.begin + row / group);
    }
    for (Index i = 0; i < group && results_.unpack != nullptr; ++i) {
      results_.unpack({sums.values + i * sums.stride, group * sums.stride, sums.total + i, group},
                      block.queries.size(), shape.value_width,
                      rows_of(results_.out, batch, block.kv_head * group + i, block.queries.begin));
    }
  }

  void finish_row(const Sums<T>& sums, Index batch, Index head, Index query) const {
    const Normalization& rule = problem_.normalization;
    const Index width = problem_.shape.value_width;
    const double sink = rule.sinks != nullptr && rule.divides ? rule.sinks->for_item(head)
                                                              : minus_infinity<double>();
    const double largest = *sums.largest;
    const double total = *sums.total;
    if (!results_.log_weights.empty()) {
      results_.log_weights.set(
          batch, head, query, 0,
          log_add(total == 0 ? minus_infinity<double>() : largest + std::log(total), sink));
    }
    Normalizer<T> normalizer{0, 1, total == 0 && is_minus_infinity(sink)};
    if (normalizer.is_empty) {
      std::fill_n(sums.values, width, static_cast<T>(rule.fill));
    } else if (!rule.divides) {
      const double scale = std::exp(largest);
      for (Index column = 0; column < width; ++column)
        sums.values[column] = static_cast<T>(sums.values[column] * scale);
    } else if (total != 0 || !problem_.is_logarithmic()) {
      const double divisor = total + (is_minus_infinity(sink) ? 0 : std::exp(sink - largest));
      normalizer = {*sums.largest, divisor == 0 && total == 0 ? 1 : static_cast<T>(divisor), false};
    }
    *sums.total = normalizer.divisor;
    if (results_.normalizers != nullptr)
      results_.normalizers[row_index(problem_.shape, batch, query, head)] = normalizer;
  }

  const Plan<T>& plan_;
  const Problem<T>& problem_;
  const Results<T>& results_;
  Sums<T> splits_;
};

}  // namespace nadaraya::detail
