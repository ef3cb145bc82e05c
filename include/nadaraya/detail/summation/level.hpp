// The boxes of one grid, and the pairs of them that coarser grids have left open.
#pragma once

#include "nadaraya/detail/summation/transfer.hpp"

namespace nadaraya::detail {

template <class T>
struct Source {
  Box<T> box;
  Series<T> moments;
  Index order = 0;   // that its moments need
  Index askers = 0;  // the spots of the queries that may see it
  bool splits = false;
};

/// What becomes of a box of keys for a box of queries.
enum class Action : std::uint8_t { open, skip, expand, direct, split };

struct BoxPair {
  Index source = 0;
  std::int32_t transfer = -1;
  std::uint8_t order = 0;
  Action action = Action::open;
};

/// A box of queries. Its sums are those of its own pairs and of all its parents'.
template <class T>
struct Target {
  Box<T> box;
  const Target* parent = nullptr;
  Grid<T> grid;
  Span pairs;

  T log_floor = log_of_nothing;      // of the least total weight that a query can have
  T log_allowance = log_of_nothing;  // of the error that each pair may add
  T log_error = log_of_nothing;      // of all errors so far
  Index order = 0;
  bool splits = false;

  Series<T> series;
  Array<const Box<T>*> direct;

  // Where each query leaves itself out: the keys of its own cell, once their pair is settled.
  const Box<T>* own_keys = nullptr;
  bool own_are_expanded = false;
};

template <class T>
struct Level {
  Grid<T> grid;
  Array<Source<T>> sources;
  Array<Target<T>> targets;
  Array<BoxPair> pairs;
  Array<Transfer<T>> transfers;

  [[nodiscard]] std::span<BoxPair> pairs_of(const Target<T>& target) {
    return {pairs.data() + target.pairs.begin, pairs.data() + target.pairs.end};
  }
};

}  // namespace nadaraya::detail
