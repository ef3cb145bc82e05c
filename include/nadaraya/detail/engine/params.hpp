// A call as the engine sees it. Kernels, masks, modifiers and keys are functions of a whole tile,
// which detail/adapters makes. So the engine is compiled once for float and once for double.
//
// What only some calls need is reached through a pointer too, so that the others do not compile it.
#pragma once

#include <optional>
#include <span>

#include "nadaraya/core/executor.hpp"
#include "nadaraya/core/options.hpp"
#include "nadaraya/detail/engine/tile.hpp"
#include "nadaraya/detail/formats/format.hpp"
#include "nadaraya/detail/spatial/reach.hpp"

namespace nadaraya::detail {

template <class T>
struct Skipping;
template <class T>
struct Schedule;

template <class T>
struct TileKernel {
  TileFunction<T> score;
  bool gives_logs = false;
  bool takes_dots = false;  // of whole rows, as `TileProducts` runs them
  T query_scale = 1;        // applied to the queries as they are packed

  // For a kernel that gives plain weights.
  void (*take_logs)(const Scores<T>&) = nullptr;
  void (*add_totals)(const Scores<T>&, bool sizes, T* totals) = nullptr;

  // For a kernel with a reach.
  Reach reach;
  const Skipping<T>* skipping = nullptr;
};

/// A mask as functions of a tile; concepts/mask.hpp has their meanings. A function is null if the
/// mask does not provide it.
struct TileMask {
  using SpanFunction = void (*)(const void* self, Index batch, std::span<const QueryRow>,
                                Span* positions);

  const void* self = nullptr;
  SpanFunction narrow = nullptr;     // intersects each row's span with the mask's
  SpanFunction find_gaps = nullptr;  // at most one mask of a call has this
  // These two are null if the spans describe the mask fully.
  Coverage (*coverage)(const void* self, const Region&) = nullptr;
  void (*fill_row)(const void* self, const TilePairs&, Index row, bool* visible) = nullptr;
  bool is_prefix = false;
};

/// For calls with a mask that is asked pair by pair.
template <class T>
struct PairMasking {
  bool (*find_visible)(std::span<const TileMask>, Tile<T>&, bool* flags);
  void (*hide)(const Tile<T>&, T hidden);
};

/// From the sums to the result.
struct Normalization {
  bool divides = true;
  const Sinks* sinks = nullptr;
  double fill = 0;  // for a query with no weight
};

/// The matrix of one head, from a token on.
inline StoredRows rows_of(const AnyView& view, Index batch, Index head, Index token) {
  return {view.address(batch, head, token), view.strides.tokens, view.strides.dim,
          view.element_bytes};
}

/// A view of any scalar, with a row for each query and head.
template <class T>
struct AnyQueries {
  AnyView view;
  PackFunction<T> pack = nullptr;

  AnyQueries() = default;
  template <class S>
  AnyQueries(const Heads<S>& rows)
      : view(rows), pack(detail::pack<T, Format<std::remove_const_t<S>>>) {}

  /// Packs the rows of a block, in the order of `QueryRow`.
  void copy(const Block& block, Index group, T* to, Index stride, T factor = 1) const {
    if (!block.listed.empty()) return gather(block, to, stride, factor);
    for (Index i = 0; i < group; ++i) {
      pack(rows_of(view, block.sequence->batch, block.kv_head * group + i, block.queries.begin),
           block.queries.size(), view.shape.dim, {to + i * stride, group * stride},
           {.factor = factor});
    }
  }

 private:
  NADARAYA_ONCE void gather(const Block& block, T* to, Index stride, T factor) const {
    std::array<const std::byte*, 16> addresses;
    StoredRows rows = rows_of(view, 0, 0, 0);
    rows.addresses = addresses.data();
    const Index bytes = view.strides.dim == 1 ? view.shape.dim * view.element_bytes : 0;
    for (Index first = 0; first < std::ssize(block.listed); first += std::ssize(addresses)) {
      const Index count = std::min(std::ssize(addresses), std::ssize(block.listed) - first);
      for (Index i = 0; i < count; ++i) {
        const QueryRow& row = block.listed.begin()[first + i];
        addresses.begin()[i] = view.address(block.sequence->batch, row.head, row.query);
        for (Index byte = 0; byte < bytes; byte += 64)
          prefetch_line<true>(addresses.begin()[i], byte);
      }
      pack(rows, count, view.shape.dim, {to + first * stride, stride}, {.factor = factor});
    }
  }
};

template <class T>
struct Params {
  Shape shape;
  std::span<Sequence> sequences;  // each query is in exactly one
  AnyQueries<T> queries;
  AnyKeys<T> keys;
  TileKernel<T> kernel;
  std::span<const TileFunction<T>> modifiers;
  std::span<const TileMask> masks;
  TileFunction<T> dropout;  // of the weights, once their total is taken; it may be missing
  const PairMasking<T>* pair_masking = nullptr;
  const Screen* screen = nullptr;   // of the first `Bias`
  std::optional<AnyView> key_bias;  // the table of a modifier that adds a number for each key
  Precision<T> precision;
  Normalization normalization;
  AnyExecutor executor;
  bool needs_logs = false;
  bool needs_offsets = false;   // see `Tile::key_offsets`
  bool skips_by_reach = false;  // in any sequence
  /// Lists the tasks in the order in which to run them; see routes/shared_keys.hpp. It may be null.
  const Index* (*order_tasks)(const Schedule<T>&) = nullptr;

  /// Whether the scores are log weights, or the weights themselves.
  [[nodiscard]] bool is_logarithmic() const {
    return kernel.gives_logs || needs_logs || !modifiers.empty();
  }

  void copy_keys(Index batch, Index head, Span wanted, const Packed<T>& to) const {
    keys.copy(batch, head, wanted, /*of_values=*/false, shape.key_dim, to);
  }
  void copy_values(Index batch, Index head, Span wanted, const Packed<T>& to) const {
    keys.copy(batch, head, wanted, /*of_values=*/true, shape.value_dim, to);
  }
};

}  // namespace nadaraya::detail
