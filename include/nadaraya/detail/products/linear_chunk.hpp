// One chunk of tokens of linear attention, with a state S that holds all earlier tokens:
//
//   out = Q S + A V,   where A is Q K^T with the later keys hidden
//   S   = rescale * S + K^T V
//
// The linear-time route and the memories both run on these four products. A memory weighs Q, A and
// K by its gates in between.
#pragma once

#include "nadaraya/detail/products/packed.hpp"

namespace nadaraya::detail {

/// Each product takes the rows and columns that its `out` has.
template <class T>
struct LinearChunk {
  Index width;            // of the queries and keys
  Packed<T> key_columns;  // K^T
  Packed<T> values;

  /// out = Q K^T
  void score(const Rows<T>& out, LeftFactor<T> queries) const {
    multiply({.out = out, .a = queries, .depth = width}, key_columns);
  }

  /// out = Q S, for a state of `depth` rows.
  static void read(const Rows<T>& out, LeftFactor<T> queries, const Packed<T>& state, Index depth) {
    multiply({.out = out, .a = queries, .depth = depth}, state);
  }

  /// out += A V, over the first `count` tokens.
  void attend(const Rows<T>& out, LeftFactor<T> scores, Index count) const {
    multiply({.out = out, .a = scores, .depth = count, .rescale = adding<T>}, values);
  }

  /// S = rescale * S + K^T V. `keys` is K^T.
  void write(const Rows<T>& state, LeftFactor<T> keys, Index count,
             Rescale<T> rescale = adding<T>) const {
    multiply({.out = state, .a = keys, .depth = count, .rescale = rescale}, values);
  }
};

}  // namespace nadaraya::detail
