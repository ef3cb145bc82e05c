// What the attention layers share: their input, and the care for a cache.
#pragma once

#include "nadaraya/transformer/detail/layer_rope.hpp"
#include "nadaraya/transformer/projection.hpp"
#include "nadaraya/transformer/rms_norm.hpp"

namespace nadaraya::detail {

/// The batch and the tokens of a call with no cache.
template <Data X, Data K>
Shape tokens_of(const char* call, const X& x, const K& key_source) {
  return {call, batch_size(x), 1, 1, token_count(x), token_count(key_source)};
}

/// Returns the rows that `fill(out)` writes, one for each of x.
template <class T, Data X, class Fill>
Matrix<T> new_rows(const X& x, Index columns, const Fill& fill) {
  Matrix<T> out(row_count(x), columns);
  fill(out);
  return out;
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
