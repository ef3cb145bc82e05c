// The mask of speculative decoding, where the drafts of a step form a tree.
#pragma once

#include "nadaraya/concepts/mask.hpp"
#include "nadaraya/core/list.hpp"

namespace nadaraya {

/// The n queries of a sequence are the nodes of a tree, and so are its last n keys. A node sees all
/// keys before the tree, its ancestors, and itself. The list has each node's parent, which is an
/// earlier node of the same sequence, or -1 for a root. It has a number for each query, or for each
/// row of the result.
///
/// Given directly to a call, it also puts each node one position after its parent, unless the keys
/// came with positions of their own. Calls throw if the list is no such tree.
struct TreeMask : NumberList<Index> {
  using NumberList::NumberList;
  static constexpr bool uses_positions = false;

  [[nodiscard]] bool visible(const IndexedAt& at) const {
    bool is_seen = false;
    visible_row(at, 1, &is_seen);
    return is_seen;
  }

  void visible_row(const IndexedAt& first, Index count, bool* flags) const {
    // Node 0 of this sequence is at `root_flag` in the flags, and at `root_entry` in the list.
    const Index root_flag = first.columns.end - first.rows.size() - first.column;
    const Index own = first.row - first.rows.begin;
    const Index root_entry = (first.result_row < size() ? first.result_row : first.row) - own;
    const Index before_tree = std::clamp<Index>(root_flag, 0, count);
    std::fill_n(flags, before_tree, true);
    std::fill(flags + before_tree, flags + count, false);
    for (Index node = own; node >= 0; node = parent_of(*this, root_entry, node)) {
      if (Span{0, count}.contains(root_flag + node)) flags[root_flag + node] = true;
    }
  }

  void check(const Shape& shape) const {
    detail::require_one_for_each_query(shape, "TreeMask", size());
  }

 private:
  friend Index parent_of(const TreeMask& tree, Index root_entry, Index node) {
    const Index parent = tree[root_entry + node];
    detail::require(-1 <= parent && parent < node, "TreeMask",
                    "a parent is -1 or an earlier node of its sequence, but node ", node, " has ",
                    parent);
    return parent;
  }

  /// Gives `count` nodes their positions, where the roots are at `first`.
  friend void place_nodes(const TreeMask& tree, Index root_entry, Index count, Index first,
                          Index* positions) {
    for (Index node = 0; node < count; ++node) {
      const Index parent = parent_of(tree, root_entry, node);
      positions[node] = parent < 0 ? first : positions[parent] + 1;
    }
  }
};

}  // namespace nadaraya
