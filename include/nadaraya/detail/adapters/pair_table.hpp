// Turns a `Bias` into a function of a tile, and into a screen of what it hides.
#pragma once

#include "nadaraya/detail/adapters/modifier.hpp"
#include "nadaraya/detail/engine/params.hpp"

namespace nadaraya::detail {

template <class M>
concept PairTable = requires(const M& modifier) {
  pair_table_of(modifier);
};

/// A shorter row has too little to skip.
inline constexpr Index least_screened_keys = 64;

/// The entries of a table's row as their bits, which tell -inf and 0 in any of its types.
template <class S>
struct TableRow {
  using Code = std::conditional_t<sizeof(S) == 2, std::uint16_t, Bits<SumType<S>>>;
  static constexpr Code sign = Code{1} << (8 * sizeof(S) - 1);
  static constexpr auto hidden =
      static_cast<Code>(std::same_as<S, Eigen::half>       ? 0xfc00U
                        : std::same_as<S, Eigen::bfloat16> ? 0xff80U
                                                           : sign | exponent_bits<SumType<S>>);

  const S* data;
  Index step;

  NADARAYA_INLINE Code operator[](Index key) const {
    Code code = 0;
    std::memcpy(&code, data + key * step, sizeof(code));
    return code;
  }

  /// Of some keys, how many are hidden, plus 256 times how many have a bias of 0.
  NADARAYA_INLINE Code tally(Index count) const {
    Code sum = 0;
    for (Index key = 0; key < count; ++key) {
      const Code code = (*this)[key];
      sum += static_cast<Code>((code == hidden ? 1 : 0) + (Code(code & ~sign) == 0 ? 256 : 0));
    }
    return sum;
  }

  NADARAYA_INLINE ScreenRow scan(Index keys, bool* chunks) const {
    constexpr Index size = Screen::chunk_keys;
    // A table of ordinary biases is not worth a second reading.
    if (keys >= size && (*this)[0] != hidden && (*this)[keys - 1] != hidden && tally(size) < 512) {
      std::fill_n(chunks, divide_up(keys, size), true);
      return {{0, keys}, keys, divide_up(keys, size), false};
    }
    ScreenRow found;
    Index zeros = 0;
    for (Index first = 0; first < keys; first += size) {
      const Index count = std::min(size, keys - first);
      // A run of a fixed length and step is what compilers vectorise at -O2.
      const Code sum = step == 1 && count == size
                           ? TableRow{data + first, 1}.tally(size)
                           : TableRow{data + first * step, step}.tally(count);
      const Index visible = count - static_cast<Index>(sum % 256);
      zeros += static_cast<Index>(sum / 256);
      *chunks++ = visible > 0;
      if (visible == 0) continue;
      found.shown = {found.count > 0 ? found.shown.begin : first, first + count};
      found.count += visible;
      ++found.chunks;
    }
    while (found.count > 0 && (*this)[found.shown.begin] == hidden) ++found.shown.begin;
    while (found.count > 0 && (*this)[found.shown.end - 1] == hidden) --found.shown.end;
    found.is_binary = zeros == found.count;
    return found;
  }
};

NADARAYA_LAZY
Index list_visible(const AnyView& table, Index batch, Index query, Span keys, Index* to) {
  return table.visit(table.address(batch, 0, query), [&]<class S>(const S* data) {
    const TableRow<S> row{data, table.strides.dim};
    Index count = 0;
    for (Index key = keys.begin; key < keys.end; ++key) {
      to[count] = key;
      count += row[key] != row.hidden ? 1 : 0;
    }
    return count;
  });
}

NADARAYA_LAZY
NADARAYA_ONCE Screen screen_of(const void* owner, const AnyView& table, const AnyExecutor& executor,
                               WorkspaceLoan& workspace) {
  Screen screen{.owner = owner, .table = table, .list = list_visible<>};
  const Axes& n = table.shape;
  const Index count = n.batch * n.heads * n.tokens;
  const auto lay_out = [&](Arena& memory) {
    screen.rows = memory.take<ScreenRow>(count);
    screen.chunks = memory.take<bool>(count * screen.chunks_in_row());
  };
  Arena memory = workspace.arena_for(Use::screen, lay_out);
  lay_out(memory);
  constexpr Index task_rows = 32;
  const Index tasks = divide_up(count, task_rows);
  executor.run(
      tasks, executor.workers_for(tasks, static_cast<double>(4 * count * n.dim)),
      [&](Index task, Index /*worker*/) {
        for (Index i = task * task_rows; i < std::min(count, (task + 1) * task_rows); ++i) {
          std::byte* const start =
              table.address(i / n.tokens / n.heads, i / n.tokens % n.heads, i % n.tokens);
          screen.rows[i] = table.visit(start, [&]<class S>(const S* data) {
            return vectorized<float>([row = TableRow<S>{data, table.strides.dim}, keys = n.dim,
                                      chunks = screen.chunks + i * screen.chunks_in_row()]<class>()
                                         NADARAYA_INLINE_LAMBDA { return row.scan(keys, chunks); });
          });
        }
      });
  return screen;
}

template <class T, PairTable M>
void add_pair_table(const void* self, const Tile<T>& tile) {
  const M& bias = *static_cast<const M*>(self);
  const AnyView& table = pair_table_of(bias);
  const Screen* const screen =
      tile.screen != nullptr && tile.screen->owner == self ? tile.screen : nullptr;
  // The keys that a screen has listed are visible, and have a bias of 0.
  if (screen != nullptr && tile.sequence->whole != nullptr) return;
  tile.template for_each_run<M>([&](Index first, Index count) {
    for (Index row = 0; row < tile.scores.rows; ++row) {
      if (screen != nullptr) {
        // The spans of the rows then hide all that it would.
        const ScreenRow& own = screen->row(tile.sequence->batch, tile.rows[row]);
        if (own.is_binary && !own.has_holes()) continue;
      }
      const IndexedAt at = tile.pair(row, first);
      table.visit(table.address(at.batch, at.head, at.row, at.column), [&](const auto* biases) {
        add_biases(tile.scores.row(row) + first, biases, table.strides.dim, count,
                   static_cast<T>(slope_of(bias, at.head)));
      });
    }
  });
}

}  // namespace nadaraya::detail
