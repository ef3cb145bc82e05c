// A call as the engine sees it. Kernels, masks, modifiers and storage are functions of a whole
// tile, so the engine is compiled once for float and once for double, and knows none of them.
#pragma once

#include <span>

#include "nadaraya/concepts/kernel.hpp"
#include "nadaraya/core/executor.hpp"
#include "nadaraya/core/options.hpp"
#include "nadaraya/detail/engine/tile.hpp"
#include "nadaraya/detail/simd/row_wise.hpp"

namespace nadaraya::detail {

/// Fills or changes the scores of a tile.
template <class T>
struct Pass {
  const void* self = nullptr;
  void (*apply)(const void* self, const Tile<T>&) = nullptr;

  void operator()(const Tile<T>& tile) const { apply(self, tile); }
};

template <class T>
struct Skipping;

/// What only some kernels need is reached through here, so that the others do not compile it.
template <class T>
struct AnyKernel {
  Pass<T> score;
  bool gives_logs = false;
  T query_scale = 1;  // applied to the queries as they are packed

  // For plain weights.
  void (*take_logs)(const Scores<T>&) = nullptr;
  void (*add_totals)(const Scores<T>&, bool sizes, T* totals) = nullptr;

  // For skipping keys, with the meanings of `SquaredDistance`.
  const Skipping<T>* skipping = nullptr;
  const Bandwidth* bandwidth = nullptr;
  bool is_compact = false;
  double (*reach_at)(const void* self, double log_weight) = nullptr;
};

/// Replaces the first `width` columns of some rows by `size` features.
template <class T>
struct FeatureMap {
  const void* self = nullptr;
  Index size = 0;
  void (*apply)(const void* self, const Scores<T>& rows, Index width) = nullptr;
};

struct AnyMask {
  const void* self = nullptr;
  /// Narrows each row's span of key positions. Null if the mask gives none.
  void (*narrow)(const void* self, Index batch, std::span<const Row> rows,
                 Span* positions) = nullptr;
  /// Gives each row's gap, in positions. At most one mask of a call has this.
  void (*find_gaps)(const void* self, Index batch, std::span<const Row> rows,
                    Span* positions) = nullptr;
  /// These two are null if the spans say all.
  Coverage (*coverage)(const void* self, const Region&) = nullptr;
  void (*mark)(const void* self, const TilePairs&, Index row, bool* visible) = nullptr;
  bool is_prefix = false;
};

/// The steps that only a call with a mask that marks pairs compiles.
template <class T>
struct Marking {
  bool (*mark)(std::span<const AnyMask>, Tile<T>&, bool* flags);
  void (*hide)(const Tile<T>&, T hidden);
};

/// Where the keys and values are.
template <class T>
struct KeySource {
  const void* self = nullptr;
  KeyRun (*locate)(const void* self, Index batch, Index head, Index key) = nullptr;
  const Reader<T>* key_reader = nullptr;
  const Reader<T>* value_reader = key_reader;
};

/// From the sums to the result.
struct Normalization {
  bool divides = true;
  const Sinks* sinks = nullptr;
  double fill = 0;
};

template <class T>
struct Problem {
  Shape shape;
  std::span<Sequence> sequences;  // they hold each query once
  AnyView queries;
  PackFunction<T> pack_queries = nullptr;
  KeySource<T> keys;
  AnyKernel<T> kernel;
  FeatureMap<T> features;  // in place of the kernel, on the linear-time route
  std::span<const Pass<T>> modifiers;
  std::span<const AnyMask> masks;
  const Marking<T>* marking = nullptr;
  Normalization normalization;
  AnyExecutor executor;
  bool needs_logs = false;

  /// Whether the scores are log weights, or the weights themselves.
  [[nodiscard]] bool is_logarithmic() const {
    return kernel.gives_logs || needs_logs || !modifiers.empty();
  }

  /// A modifier can raise a weight that is merely small.
  [[nodiscard]] bool has_reach() const {
    return kernel.is_compact || (kernel.reach_at != nullptr && modifiers.empty());
  }

  /// Copies some keys, or their values, to rows of whole lines.
  void copy_keys(Index batch, Index head, Span wanted, Strided KeyRun::*part,
                 const Panels<T>& to) const {
    const bool of_keys = part == &KeyRun::keys;
    for (Index key = wanted.begin; key < wanted.end;) {
      const KeyRun run = locate(batch, head, {key, wanted.end});
      (of_keys ? keys.key_reader : keys.value_reader)
          ->pack(run.*part, run.count, of_keys ? shape.key_dim : shape.value_dim, 1,
                 to.from(key - wanted.begin, 0));
      key += run.count;
    }
  }

  [[nodiscard]] KeyRun locate(Index batch, Index head, Span wanted) const {
    KeyRun run = keys.locate(keys.self, batch, head, wanted.begin);
    run.count = std::min(run.count, wanted.size());
    return run;
  }
};

/// The matrix of one head, from a token on.
inline Strided rows_of(const AnyView& view, Index batch, Index head, Index token) {
  return {view.address(batch, head, token), view.strides.tokens, view.strides.dim,
          view.element_bytes};
}

}  // namespace nadaraya::detail
