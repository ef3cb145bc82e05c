// A tile of scores, as kernels, modifiers and masks get to see it.
#pragma once

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/detail/engine/screen.hpp"
#include "nadaraya/detail/products/tile_products.hpp"

namespace nadaraya::detail {

/// Which pairs a tile holds.
struct TilePairs {
  const Sequence* sequence = nullptr;
  const Shape* shape = nullptr;
  const QueryRow* rows = nullptr;
  Span keys;  // among those of the sequence

  [[nodiscard]] IndexedAt pair(Index row, Index column) const {
    const Index key = keys.begin + column;
    const Sequence& whole = sequence->whole != nullptr ? *sequence->whole : *sequence;
    return {{whole.batch, rows[row].head, rows[row].position, sequence->position_of_key(key)},
            rows[row].query,
            sequence->index_of_key(key),
            whole.first_row(*shape) + rows[row].query,
            whole.queries,
            whole.keys,
            shape->heads};
  }

  /// Calls `visit(first column, count)` for the runs of keys whose indices and positions both count
  /// up by one.
  template <class Option, class Visit>
  void for_each_run(const Visit& visit) const {
    const Index* const indices = sequence->key_indices;
    const bool is_one_run =
        indices == nullptr && (sequence->key_positions == nullptr || !uses_positions<Option>);
    const auto follows = [&](Index key) {
      return sequence->position_of_key(key) == sequence->position_of_key(key - 1) + 1 &&
             (indices == nullptr || indices[key] == indices[key - 1] + 1);
    };
    for (Index first = 0, end = 0; first < keys.size(); first = end) {
      end = is_one_run ? keys.size() : first + 1;
      while (end < keys.size() && follows(keys.begin + end)) ++end;
      visit(first, end - first);
    }
  }
};

/// A strip of a block's rows against some of the keys that are loaded.
template <class T>
struct Tile : TilePairs {
  Scores<T> scores;

  const T* queries = nullptr;
  Index query_stride = 0;
  Span columns;  // of the queries and the keys that the kernel sees; `queries` starts at the first
  TileProducts<T>* products = nullptr;
  KeyTile<T>* key_tile = nullptr;
  Span in_key_tile;  // where `keys` lie in it; this starts at a whole cache line

  // A key's position is the anchor plus its offset. They are set only where a modifier may read
  // them.
  Index anchor = 0;
  const T* key_offsets = nullptr;

  const Span* shown = nullptr;    // for each row, the keys outside of which it sees none
  const Span* gaps = nullptr;     // for each row, more keys that it does not see; may be null
  const bool* visible = nullptr;  // with the stride of the scores; null where all are
  const Screen* screen = nullptr;
  T* measures = nullptr;  // room for the distances, like that of the scores, in the backward pass
  T* spare = nullptr;     // a number for each row or column of the queries

  [[nodiscard]] bool shows(Index row, Index column) const {
    return shown[row].contains(keys.begin + column) &&
           (gaps == nullptr || !gaps[row].contains(keys.begin + column)) &&
           (visible == nullptr || visible[row * scores.stride + column]);
  }
};

/// Fills or changes the scores of a tile.
template <class T>
struct TileFunction {
  const void* self = nullptr;
  void (*apply)(const void* self, const Tile<T>&) = nullptr;

  explicit operator bool() const { return apply != nullptr; }
  void operator()(const Tile<T>& tile) const { apply(self, tile); }
};

/// Room on the stack for the scores of one more tile.
template <class T>
class SpareScores {
 public:
  /// The same tile, with its scores here.
  Tile<T> for_tile(Tile<T> tile) {
    tile.scores.data = numbers_.data();
    return tile;
  }

 private:
  alignas(64) std::array<T, strip_rows*(most_tile_keys<T> + line<T>)> numbers_;
};

}  // namespace nadaraya::detail
