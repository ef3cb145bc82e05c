// Positions that do not count up by one: those of `QueryPositions`, and of the nodes of a
// `TreeMask`.
#pragma once

#include "nadaraya/core/options.hpp"
#include "nadaraya/core/workspace.hpp"
#include "nadaraya/detail/engine/sequence.hpp"
#include "nadaraya/masks/tree.hpp"

namespace nadaraya::detail {

/// Where a sequence's first query is in a list; see `require_one_for_each_query`.
inline Index first_entry(const Shape& shape, const Sequence& sequence, Index entries) {
  return (entries == shape.rows ? sequence.first_row(shape) : 0) + sequence.queries.begin;
}

/// Lists the positions of all keys in `memory`. The queries are at those of the last ones.
inline void place_tree(const Shape& shape, const TreeMask& tree, const Index* first_position,
                       Sequence& sequence, Index* memory) {
  const Index nodes = sequence.queries.size();
  const Index keys = sequence.keys.size();
  require(nodes <= keys, shape.call, "a TreeMask needs a key for each of a sequence's ", nodes,
          " queries, but there are ", keys);
  for (Index i = 0; i < keys; ++i) memory[i] = sequence.position_of_key(sequence.keys.begin + i);
  Index* const own = memory + keys - nodes;
  const auto breaks_run = [](Index a, Index b) { return b != a + 1; };
  const bool has_own_positions = sequence.has_given_positions ||
                                 std::adjacent_find(own, own + nodes, breaks_run) != own + nodes;
  const Index entry = first_entry(shape, sequence, tree.size());
  for (Index node = 0; node < nodes; ++node) parent_of(tree, entry, node);
  if (!has_own_positions) place_nodes(tree, entry, nodes, own[0], own);
  require(first_position == nullptr || *first_position == own[0], shape.call,
          "the TreeMask puts the first query at ", own[0], ", but a QueryOffset does not");
  sequence.key_positions = memory;
  sequence.query_positions = own;
  sequence.unordered_keys = count_unordered({memory, memory + keys});
}

/// Each of the two options may be null.
NADARAYA_LAZY
void list_positions(const Shape& shape, const QueryPositions* listed, const TreeMask* tree,
                    bool has_offset, std::span<Sequence> sequences, WorkspaceLoan& workspace) {
  Index size = 0;
  for (const Sequence& s : sequences)
    size += s.queries.size() + (tree != nullptr ? s.keys.size() : 0);
  Index* memory = workspace.reserve<Index>(Use::positions, size);
  for (Sequence& sequence : sequences) {
    if (sequence.keys.empty()) continue;
    if (tree != nullptr) {
      place_tree(shape, *tree, has_offset ? &sequence.query_position : nullptr, sequence, memory);
      memory += sequence.keys.size();
    }
    if (listed != nullptr) {
      const Index entry = first_entry(shape, sequence, listed->size());
      sequence.query_positions = memory;
      for (Index i = 0; i < sequence.queries.size(); ++i) *memory++ = (*listed)[entry + i];
    }
  }
}

}  // namespace nadaraya::detail
