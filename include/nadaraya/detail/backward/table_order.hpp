// An order for the cells of a backward pass that add to a table of biases; tasks.hpp explains
// units, bands, pieces and cells. Heads and batch items may share the table, so two cells that
// touch the same entries run in different rounds, the earlier unit's first. The order follows from
// the shapes alone, and so do the bits.
#pragma once

#include <vector>

#include "nadaraya/core/shape.hpp"

namespace nadaraya::detail {

struct TableCell {
  Index unit;
  Index band;
  Index piece;
  Index copy;  // of the table, to which it adds
};

class TableOrder {
 public:
  /// `axes` is 1 where a table is broadcast. Units that share entries take turns at the copies.
  TableOrder(const Shape& shape, const Axes& axes, Index copies)
      : axes_(axes),
        kv_heads_(axes.heads > 1 ? shape.kv_heads : 1),
        copies_(copies),
        sharers_(static_cast<std::size_t>(axes.batch * kv_heads_)),
        touched_(sharers_.size() * static_cast<std::size_t>(copies)) {}

  /// How many copies a table of so many bytes gets. More let more cells run at once, but each has
  /// to be cleared and added up.
  static Index copies_for(const Shape& shape, const Axes& axes, Index units, Index bytes) {
    const Index parts = axes.batch * (axes.heads > 1 ? shape.kv_heads : 1);
    return std::max<Index>(1, std::min({(Index{16} << 20) / bytes, units / parts / 2, 64 / parts}));
  }

  /// Adds a unit's grid. A band meets its pieces from the last to the first, and a piece its bands
  /// from the first to the last.
  void add(Index unit, Index batch, Index kv_head, const std::vector<Span>& bands,
           const std::vector<Span>& pieces) {
    const Index part = (axes_.batch > 1 ? batch : 0) * kv_heads_ + kv_head % kv_heads_;
    const Index copy = sharers_.begin()[part]++ % copies_;
    std::vector<Touch>& touched = touched_.begin()[part * copies_ + copy];
    std::vector<Index> next_for_piece(pieces.size());
    for (Index band = 0; band < std::ssize(bands); ++band) {
      Index round = 0;
      for (Index piece = std::ssize(pieces) - 1; piece >= 0; --piece, ++round) {
        const Touch wanted{axes_.tokens > 1 ? bands.begin()[band] : everywhere,
                           axes_.dim > 1 ? pieces.begin()[piece] : everywhere,
                           std::max(round, next_for_piece.begin()[piece])};
        round = claim(touched, wanted);
        next_for_piece.begin()[piece] = round + 1;
        if (round >= std::ssize(rounds_)) rounds_.resize(static_cast<std::size_t>(round) + 1);
        rounds_.begin()[round].push_back({unit, band, piece, copy});
      }
    }
  }

  [[nodiscard]] const std::vector<std::vector<TableCell>>& rounds() const { return rounds_; }

 private:
  struct Touch {
    Span queries;
    Span keys;
    Index round;
  };

  /// Records a cell, and returns its round: the first from `wanted.round` on that follows all
  /// earlier cells on the same entries.
  static Index claim(std::vector<Touch>& touched, Touch wanted) {
    const auto covers = [](Span a, Span b) { return a.begin <= b.begin && b.end <= a.end; };
    for (const Touch& other : touched) {
      if (!intersect(other.queries, wanted.queries).empty() &&
          !intersect(other.keys, wanted.keys).empty())
        wanted.round = std::max(wanted.round, other.round + 1);
    }
    std::erase_if(touched, [&](const Touch& other) {
      return covers(wanted.queries, other.queries) && covers(wanted.keys, other.keys);
    });
    touched.push_back(wanted);
    return wanted.round;
  }

  Axes axes_;
  Index kv_heads_;
  Index copies_;
  std::vector<Index> sharers_;               // the units so far that use each part of the table
  std::vector<std::vector<Touch>> touched_;  // for each part and copy
  std::vector<std::vector<TableCell>> rounds_;
};

}  // namespace nadaraya::detail
