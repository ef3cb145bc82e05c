// Each query's heaviest keys: the tile loop, with a heap in place of the sums. The order of keys is
// total, so the result does not depend on the order in which they are met.
#pragma once

#include "nadaraya/detail/routes/key_scores.hpp"
#include "nadaraya/detail/routes/spatial_order.hpp"

namespace nadaraya::detail {

template <class T>
struct RankedKey {
  T score;
  Index index;

  /// The heavier one comes first.
  bool operator<(const RankedKey& other) const {
    return score > other.score || (score == other.score && index < other.index);
  }
};

/// The best keys so far, as a heap with the lightest in front.
template <class T>
struct Shortlist {
  RankedKey<T>* keys;
  Index room;
  Index size = 0;

  [[nodiscard]] T least() const {
    return size < room ? std::numeric_limits<T>::lowest() : keys->score;
  }

  void offer(const RankedKey<T>& key) {
    if (size < room) {
      keys[size++] = key;
      if (size == room) std::make_heap(keys, keys + size);
    } else if (key < *keys) {
      replace_front(key);
    }
  }

 private:
  /// In one pass, where `pop_heap` and `push_heap` take two.
  void replace_front(const RankedKey<T>& key) const {
    Index hole = 0;
    for (Index child = 1; child < size; child = 2 * hole + 1) {
      if (child + 1 < size) child += keys[child] < keys[child + 1] ? 1 : 0;
      if (!(key < keys[child])) break;
      keys[std::exchange(hole, child)] = keys[child];
    }
    keys[hole] = key;
  }
};

/// A bit for each line of a row that has a score which is not below `least`. NaN is such a score.
template <class T>
std::uint32_t lines_from(const T* scores, Index columns, T least) {
  return vectorized<T>([=]<class P>() NADARAYA_INLINE_LAMBDA {
    const auto has_any = [&](Span some) NADARAYA_INLINE_LAMBDA {
      P found(0);
      for (Index c = some.begin; c < some.end; c += P::lanes)
        found = select(P::load(scores + c) < least, found, P(1));
      return lane_sum(found) > 0;
    };
    std::uint32_t lines = 0;
    for (Index c = has_any({0, columns}) ? 0 : columns; c < columns; c += line<T>)
      lines |= (has_any({c, c + line<T>}) ? 1U : 0U) << (c / line<T>);
    return lines;
  });
}

/// Both results are rows x (lists * count), and hold -1 and -inf.
template <class T>
class TopKeySearch {
 public:
  TopKeySearch(const Ranking<T>& ranking, Index count, Index* indices, T* scores)
      : ranking_(ranking), count_(count), indices_(indices), scores_(scores) {}

  /// Searches these sequences of the call.
  void run(std::span<Sequence> sequences, WorkspaceLoan& workspace) const {
    Params<T> own = ranking_.params;
    own.sequences = sequences;
    search(own, workspace, {});
  }

  /// The same on copies that are sorted in space. The router lets no mask through but
  /// `LeaveOneOut`.
  void run_sorted(const Sequence& sequence, WorkspaceLoan& workspace) const {
    for_each_sorted_head<T>(ranking_.params, sequence, workspace,
                            [&](SortedSequence<T>& sorted, Index head) {
                              Params<T> own = sorted.sort(head, workspace);
                              own.masks = {};
                              own.pair_masking = nullptr;
                              search(own, workspace, {&sorted, &sequence, head});
                            });
  }

 private:
  /// Where sorted copies come from.
  struct Origin {
    const SortedSequence<T>* sorted = nullptr;
    const Sequence* sequence = nullptr;
    Index head = 0;
  };

  struct Worker {
    ScoreLoop<T> loop;
    Shortlist<T>* lists;
    T* least;
    RankedKey<T>* keys;
  };

  /// Few blocks of queries also split their keys, so that all threads have work.
  [[nodiscard]] Index splits_of(const Shape& shape, const Sequence& sequence) const {
    if (sequence.skips_by_reach) return 1;
    const Index most = std::max<Index>(1, 8 / (shape.kv_heads * sequence.blocks));
    return std::clamp<Index>(sequence.keys.size() / 4 / std::max<Index>(count_, 512), 1, most);
  }

  void search(const Params<T>& params, WorkspaceLoan& workspace, const Origin& origin) const {
    const Shape& shape = params.shape;
    const Schedule<T> schedule(params, workspace);
    const Index room = std::min(count_, schedule.tiling.longest);
    if (room == 0) return;
    const Index most_lists =
        schedule.tiling.block_rows / (ranking_.head_weights.empty() ? 1 : shape.group());
    Index tasks = 0;
    Index waiting = 0;  // lists of splits
    for (Sequence& s : params.sequences) {
      s.splits = splits_of(shape, s);
      s.split_keys = round_up(divide_up(s.keys.size(), s.splits), schedule.tiling.tile_keys);
      s.first_task = tasks;
      s.first_split_row = waiting;
      tasks += shape.kv_heads * s.blocks * s.splits;
      if (s.splits > 1)
        waiting += shape.kv_heads * s.blocks * s.splits * lists_in(shape, s.block_queries);
    }
    const auto lay_out = [&](Arena& memory, Index lists) {
      return std::pair(memory.take<Shortlist<T>>(lists), memory.take<RankedKey<T>>(lists * room));
    };
    Arena shared = workspace.arena_for(Use::splits, [&](Arena& sizes) { lay_out(sizes, waiting); });
    const auto of_splits = lay_out(shared, waiting);
    const auto worker_in = [&](Arena& memory) {
      const auto [lists, keys] = lay_out(memory, most_lists);
      return Worker{
          {schedule, ranking_.head_weights, memory}, lists, memory.take<T>(most_lists), keys};
    };
    const auto block_of = [&](Index task) {
      const Sequence& s = sequence_of_task(params.sequences, task);
      const Index own = task - s.first_task;
      const Index block = s.blocks - 1 - own / s.splits % s.blocks;
      return Block{&s,
                   own / s.splits / s.blocks,
                   Tiling::piece(s.queries, s.block_queries, block),
                   Tiling::piece(s.keys, s.split_keys, own % s.splits),
                   own % s.splits,
                   s.first_split_row + own * lists_in(shape, s.block_queries)};
    };
    schedule.run(tasks, worker_in, [&](Index task, Arena& memory) {
      Worker worker = worker_in(memory);
      const Block block = block_of(task);
      if (block.sequence->splits > 1) {
        worker.lists = of_splits.first + block.first_split_row;
        worker.keys = of_splits.second + block.first_split_row * room;
      }
      collect(shape, block, origin, room, worker);
      if (block.sequence->splits == 1) write(shape, block, origin, worker.lists);
    });
    if (waiting == 0) return;
    run_tasks(
        params.executor, workspace, tasks, static_cast<double>(64 * waiting * room), [](Arena&) {},
        [&](Index task, Arena& /*memory*/) {
          const Block block = block_of(task);
          if (block.sequence->splits == 1 || block.split > 0) return;
          Shortlist<T>* const lists = of_splits.first + block.first_split_row;
          for (Index split = 1; split < block.sequence->splits; ++split) {
            for (Index i = 0; i < lists_in(shape, block.queries.size()); ++i) {
              const Shortlist<T>& other =
                  lists[split * lists_in(shape, block.sequence->block_queries) + i];
              for (Index j = 0; j < other.size; ++j) lists[i].offer(other.keys[j]);
            }
          }
          write(shape, block, origin, lists);
        });
  }

  [[nodiscard]] Index lists_in(const Shape& shape, Index queries) const {
    return queries * (ranking_.head_weights.empty() ? shape.group() : 1);
  }

  [[nodiscard]] bool is_left_out(const Origin& origin, Index query, Index key) const {
    return origin.sorted != nullptr && !ranking_.params.masks.empty() &&
           origin.sequence->position_of_key(key) ==
               origin.sequence->position_of_query(origin.sorted->query_at(query));
  }

  void collect(const Shape& shape, const Block& block, const Origin& origin, Index room,
               Worker& worker) const {
    for (Index i = 0; i < lists_in(shape, block.queries.size()); ++i)
      worker.least[i] =
          std::construct_at(worker.lists + i, Shortlist<T>{worker.keys + i * room, room})->least();
    const auto visit = [&](const Scores<T>& scores, Index first, Span keys) {
      for (Index i = first; i < first + scores.rows; ++i) {
        const T* const row = scores.row(i - first);
        T& least = worker.least[i];
        for (auto lines = lines_from(row, scores.columns, least); lines != 0; lines &= lines - 1) {
          const Index query = block.queries.begin + i / lists_in(shape, 1);
          const Span some = Tiling::piece({0, keys.size()}, line<T>, std::countr_zero(lines));
          for (Index c = some.begin; c < some.end; ++c) {
            if (!is_nan(row[c]) && row[c] < least) continue;
            const Index key =
                origin.sorted != nullptr ? origin.sorted->key_at(keys.begin + c) : keys.begin + c;
            if (is_left_out(origin, query, key)) continue;
            if (is_nan(row[c])) {
              fail_with(shape.call, "row ", block.sequence->row_of_query(shape, query),
                        " of the queries has a score of NaN with key ", key,
                        ", which cannot be ranked");
            }
            worker.lists[i].offer({row[c], key});
            least = worker.lists[i].least();
          }
        }
      }
    };
    const SumsSoFar<T> so_far{.sums = {}, .least_scores = worker.least};
    worker.loop.run(block, visit, &so_far);
  }

  /// A compact kernel has skipped keys of no weight, of which the first ones win a tie.
  void fill_with_first_keys(const Origin& origin, Index query, Shortlist<T>& list) const {
    list.size = std::count_if(list.keys, list.keys + list.size,
                              [](const RankedKey<T>& key) { return key.score > 0; });
    if (list.size == list.room) return;
    RankedKey<T>* const heavy_end = list.keys + list.size;
    std::sort(list.keys, heavy_end, [](const auto& a, const auto& b) { return a.index < b.index; });
    const RankedKey<T>* heavy = list.keys;
    const Span all = origin.sequence->keys;
    for (Index key = all.begin; key < all.end && list.size < list.room; ++key) {
      if (heavy != heavy_end && heavy->index == key) {
        ++heavy;
      } else if (!is_left_out(origin, query, key)) {
        list.keys[list.size++] = {0, key};
      }
    }
    std::sort(list.keys, heavy_end);
  }

  void write(const Shape& shape, const Block& block, const Origin& origin,
             Shortlist<T>* lists) const {
    const Index in_group = lists_in(shape, 1);
    const Index in_row = ranking_.params.shape.kv_heads * ranking_.lists_in_group();
    for (Index i = 0; i < lists_in(shape, block.queries.size()); ++i) {
      Shortlist<T>& list = lists[i];
      const Index query = block.queries.begin + i / in_group;
      std::sort(list.keys, list.keys + list.size);
      if (origin.sorted != nullptr && ranking_.params.kernel.reach.is_compact &&
          ranking_.has_plain_weights())
        fill_with_first_keys(origin, query, list);
      const Index first = (block.sequence->row_of_query(shape, query) * in_row + origin.head +
                           block.kv_head * in_group + i % in_group) *
                          count_;
      for (Index j = 0; j < list.size; ++j) {
        indices_[first + j] = list.keys[j].index;
        scores_[first + j] = ranking_.shown(list.keys[j].score);
      }
    }
  }

  const Ranking<T>& ranking_;
  Index count_;
  Index* indices_;
  T* scores_;
};

}  // namespace nadaraya::detail
