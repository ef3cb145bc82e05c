// What the attention layers share: the shape of a call, and undoing a failed append to a cache.
#pragma once

#include "nadaraya/transformer/detail/layer_rope.hpp"
#include "nadaraya/transformer/projection.hpp"
#include "nadaraya/transformer/rms_norm.hpp"

namespace nadaraya::detail {

/// The batch and the tokens of a call with no cache.
template <class T>
Shape tokens_of(const char* call, const LayerInput<T>& x, const LayerInput<T>& key_source) {
  return {call, x.batch, 1, 1, x.tokens, key_source.tokens};
}

/// Runs `step`, and takes back what it appended if it throws.
template <class Cache, class Step>
void all_or_nothing(Cache& cache, const LayerRope& rope, const Step& step) {
  auto undo = undo_of_appends(cache);
  step();
  undo.commit();
  rope.record_in(cache);
}

}  // namespace nadaraya::detail
