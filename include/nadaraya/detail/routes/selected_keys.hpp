// The route for `SelectedKeys`, and for a `Bias` that shows scattered keys: each query becomes a
// sequence of its own, whose keys are those on its list. The tiles then read them where they lie,
// and no other key is touched.
#pragma once

#include "nadaraya/detail/routes/key_lists.hpp"
#include "nadaraya/detail/routes/tiles.hpp"

namespace nadaraya::detail {

/// The sequences of some queries, with their lists one after another.
template <class T>
class Selection {
 public:
  /// `params` has the masks that still apply. A list has up to so many `columns`.
  Selection(const Params<T>& params, Index columns, Arena& memory)
      : params_(params),
        columns_(columns),
        // The lists of a round take up to 4 MiB.
        room_(std::clamp<Index>((Index{1} << 18) / (columns + 16), 1,
                                std::max<Index>(1, params.shape.rows))),
        sequences_(memory.take<Sequence>(room_)),
        indices_(memory.take<Index>(room_ * columns)),
        positions_(memory.take<Index>(room_ * columns)),
        bits_(memory.take<std::uint64_t>(columns)) {}

  [[nodiscard]] bool is_full() const { return count_ == room_; }

  /// `list(indices, bits)` writes a query's keys in rising order, and returns how many there are.
  template <class List>
  void add(const Sequence& whole, Index query, const List& list) {
    const Index first = count_ * columns_;
    const Index keys = list(indices_ + first, bits_);
    std::construct_at(sequences_ + count_++,
                      listed_sequence(whole, query, {first, first + keys}, indices_, positions_));
  }

  /// Answers the queries that were added, and forgets them.
  void run(WorkspaceLoan& workspace, const Results<T>& results) {
    Params<T> own = params_;
    own.sequences = {sequences_, static_cast<std::size_t>(std::exchange(count_, 0))};
    own.order_tasks = nullptr;
    run_tiles(Schedule<T>(own, workspace), results);
  }

 private:
  const Params<T>& params_;
  Index columns_;
  Index room_;
  Index count_ = 0;
  Sequence* sequences_;
  Index* indices_;
  Index* positions_;
  std::uint64_t* bits_;
};

/// Runs each query of some sequences on the keys of `list(sequence, query, indices, bits)`.
template <class T, class List>
void run_on_lists(const Params<T>& params, Index columns, WorkspaceLoan& workspace,
                  const Results<T>& results, const List& list) {
  const auto lay_out = [&](Arena& memory) { return Selection<T>(params, columns, memory); };
  Arena memory = workspace.arena_for(Use::selection, lay_out);
  Selection<T> selection = lay_out(memory);
  for (const Sequence& whole : params.sequences) {
    for (Index query = whole.queries.begin; query < whole.queries.end; ++query) {
      if (selection.is_full()) selection.run(workspace, results);
      selection.add(whole, query, [&](Index* indices, std::uint64_t* bits) {
        return list(whole, query, indices, bits);
      });
    }
  }
  selection.run(workspace, results);
}

template <class T>
NADARAYA_ONCE void run_on_selected_keys(const Params<T>& params, const KeyLists& selected,
                                        WorkspaceLoan& workspace, const Results<T>& results) {
  const ListReader lists(selected);
  run_on_lists(without_lists(params), lists.length(), workspace, results,
               [&](const Sequence& whole, Index query, Index* indices, std::uint64_t* bits) {
                 lists.copy(query, whole.first_row(params.shape) + query, 0, indices);
                 return sort_selection(indices, lists.length(), whole.keys, bits);
               });
}

/// The sequences that are not scattered take all tiles, as they would in a call of their own.
template <class T>
NADARAYA_ONCE void run_on_scattered_keys(const Params<T>& params, WorkspaceLoan& workspace,
                                         const Results<T>& results) {
  const Screen& screen = *params.screen;
  const std::span<Sequence> all = params.sequences;
  const auto rest = std::partition(all.begin(), all.end(),
                                   [&](const Sequence& s) { return screen.is_scattered(s); });
  Params<T> own = params;
  own.sequences = {rest, all.end()};
  if (rest != all.end()) run_tiles(Schedule<T>(own, workspace), results);

  own.sequences = {all.begin(), rest};
  Index longest = 0;
  for (const Sequence& s : own.sequences) {
    for (Index query = s.queries.begin; query < s.queries.end; ++query)
      longest = std::max(longest, screen.row(s.batch, {0, query, 0}).count);
  }
  run_on_lists(
      own, longest + 1, workspace, results,
      [&](const Sequence& whole, Index query, Index* indices, std::uint64_t* /*bits*/) {
        const Span keys = intersect(whole.keys, screen.row(whole.batch, {0, query, 0}).shown);
        return screen.list(screen.table, whole.batch, query, keys, indices);
      });
}

}  // namespace nadaraya::detail
