// What a table of biases hides by -inf. It is found once for a call, so that an engine's additive
// mask skips keys as any other mask does.
#pragma once

#include "nadaraya/core/any_view.hpp"
#include "nadaraya/detail/engine/sequence.hpp"

namespace nadaraya::detail {

/// One row of the table.
struct ScreenRow {
  Span shown;              // the keys from the first visible one to the last
  Index count = 0;         // how many of them are visible
  Index chunks = 0;        // in how many chunks those lie
  bool is_binary = false;  // whether all of those have a bias of 0

  [[nodiscard]] bool has_holes() const { return count < shown.size(); }
};

struct Screen {
  static constexpr Index chunk_keys = 64;

  const void* owner = nullptr;  // the option
  AnyView table;
  ScreenRow* rows = nullptr;
  bool* chunks = nullptr;  // for each row and chunk of keys, whether any is visible
  /// Writes the visible ones of some keys, and one more entry. Returns how many there are.
  Index (*list)(const AnyView& table, Index batch, Index query, Span keys, Index* to) = nullptr;

  [[nodiscard]] Index chunks_in_row() const { return divide_up(table.shape.dim, chunk_keys); }

  [[nodiscard]] Index number_of(Index batch, Index head, Index query) const {
    const Axes& n = table.shape;
    return ((n.batch > 1 ? batch : 0) * n.heads + (n.heads > 1 ? head : 0)) * n.tokens +
           (n.tokens > 1 ? query : 0);
  }

  [[nodiscard]] const ScreenRow& row(Index batch, const QueryRow& of) const {
    return rows[number_of(batch, of.head, of.query)];
  }

  /// Some keys, less the chunks at both ends that none of these rows sees.
  [[nodiscard]] Span trim(Index batch, std::span<const QueryRow> some, Span keys) const {
    const auto is_seen = [&](Index key) {
      for (const QueryRow& of : some) {
        if (chunks[number_of(batch, of.head, of.query) * chunks_in_row() + key / chunk_keys])
          return true;
      }
      return false;
    };
    while (!keys.empty() && !is_seen(keys.begin))
      keys.begin = (keys.begin & -chunk_keys) + chunk_keys;
    while (!keys.empty() && !is_seen(keys.end - 1)) keys.end = (keys.end - 1) & -chunk_keys;
    return keys;
  }

  /// Whether a sequence's visible keys are so thinly spread that each query should meet only its
  /// own. Gathering a key costs about two of a tile in decoding, and eight in prefill.
  [[nodiscard]] bool is_scattered(const Sequence& sequence) const {
    if (table.shape.heads > 1 || sequence.keys.size() < 512) return false;
    Index visible = 0;
    Index in_tiles = 0;
    for (Index query = sequence.queries.begin; query < sequence.queries.end; ++query) {
      const ScreenRow& own = rows[number_of(sequence.batch, 0, query)];
      if (!own.is_binary) return false;
      visible += own.count;
      in_tiles += own.has_holes() ? own.chunks * chunk_keys : own.count;
    }
    return visible * (sequence.queries.size() <= 2 ? 2 : 8) < in_tiles;
  }
};

}  // namespace nadaraya::detail
