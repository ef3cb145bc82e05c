// Fast summation, with each query's error held against its own total:
//
//   for each round, with a smaller error than the last, on the queries that still need it:
//     for ever finer grids, on the pairs of boxes that are still open:
//       skip, expand, sum directly or split each pair                  planner.hpp
//       find the moments of the keys, and from them the queries' series  series.hpp, transfer.hpp
//       finish the boxes of queries that do not split                  leaf.hpp
//
// The last rounds expand nothing, and the very last skips only what a double cannot hold. No step
// depends on the number of threads.
#pragma once

#include <deque>

#include "nadaraya/detail/summation/leaf.hpp"
#include "nadaraya/detail/summation/planner.hpp"

namespace nadaraya::detail {

template <class T>
class Summation {
 public:
  /// The profile has passed its survey. If `queries` is the same object as `keys`, each query
  /// leaves itself out. For an absolute error, give `log_floor`: a total below e^log_floor then
  /// counts as that much.
  Summation(const Profile<T>& profile, const Terms<T>& terms, T tolerance,
            const PointColumns<T>& queries, const PointColumns<T>& keys,
            const AnyExecutor& executor, T log_floor = log_of_nothing)
      : plan_(profile, terms, tolerance),
        tolerance_(tolerance),
        log_floor_(log_floor),
        leaves_one_out_(&queries == &keys),
        executor_(executor),
        queries_(queries, /*are_keys=*/false, /*has_origins=*/true),
        keys_(keys, /*are_keys=*/true, /*has_origins=*/leaves_one_out_),
        workers_(executor.concurrency()) {}

  /// Gives each query's sums to `take`, from any thread. By then the caller's columns are not read.
  /// With a `Tree`, which is a `Treecode`, that takes the place of the rounds that expand nothing,
  /// unless few queries are left, or each has few keys in reach.
  template <class Tree = void>
  void run(TakeSums<T> take) {
    const T aimed = std::log(tolerance_);
    for (const T aim : {aimed, aimed - 4, aimed - 10, T{-70}, T{-700}}) {
      if (queries_.size() == 0) return;
      if constexpr (!std::is_void_v<Tree>) {
        if (aim < std::log(finest_tolerance) && queries_.size() > 256 && keys_in_reach_ > 100) {
          return Tree(plan_.profile, plan_.terms, tolerance_, leaves_one_out_, keys_)
              .run(queries_, executor_, take);
        }
      }
      again_.assign(queries_.size());
      run_round({aim, aim == aimed, leaves_one_out_}, take);
      queries_.keep(again_);
    }
  }

 private:
  void run_round(const Aim& aim, TakeSums<T> take) {
    // Later levels point into the earlier ones.
    std::deque<Level<T>> levels;
    levels.push_back(first_level());
    keys_in_reach_ = 0;
    for (;;) {
      Level<T>& level = levels.back();
      Planner<T>(plan_, aim, executor_, level)
          .settle(8 * (queries_.size() + keys_.size()) + (1 << 18));
      keys_in_reach_ += settled_pairs(level) / static_cast<double>(queries_.size());
      for_each(level.sources, [&](Source<T>& source, BoxWorker<T>& worker) {
        if (source.order > 0) worker.find_moments(source, level.grid);
      });
      for_each(level.targets, [&](Target<T>& target, BoxWorker<T>& worker) {
        worker.find_series(level, target);
        if (target.splits) return;
        worker.finish(target, tolerance_, log_floor_, take, again_.data());
        target.series = {};
        target.direct = {};
      });
      for (Source<T>& source : level.sources) source.moments = {};
      const auto splits = [](const Target<T>& target) { return target.splits; };
      if (std::none_of(level.targets.begin(), level.targets.end(), splits)) return;
      levels.push_back(split(level, next_exponent(level)));
      level.pairs = {};
      level.transfers = {};
    }
  }

  /// The pairs of points in the boxes that are expanded or summed directly.
  static double settled_pairs(Level<T>& level) {
    double pairs = 0;
    for (const Target<T>& target : level.targets) {
      for (const BoxPair& pair : level.pairs_of(target)) {
        if (pair.action == Action::skip || pair.action == Action::split) continue;
        pairs += static_cast<double>(target.box.spots() * level.sources[pair.source].box.spots());
      }
    }
    return pairs;
  }

  /// All keys against all queries, after a first split. Later rounds reuse that of the keys.
  Level<T> first_level() {
    Level<T> root;
    root.grid.exponent = std::numeric_limits<int>::max();
    Target<T>& all = root.targets.emplace_back();
    all.box = queries_.root();
    all.splits = true;
    all.log_floor = log_floor_;
    root.sources = first_keys_;
    if (first_keys_.empty()) root.sources.emplace_back().box = keys_.root();
    for (Source<T>& source : root.sources) {
      source.splits = true;
      root.pairs.push_back({root.pairs.count(), -1, 0, Action::split});
    }
    all.pairs = {0, root.pairs.count()};
    Level<T> first = split(root, first_keys_.empty() ? next_exponent(root) : first_exponent_);
    for (Target<T>& target : first.targets) target.parent = nullptr;
    first_exponent_ = first.grid.exponent;
    first_keys_ = first.sources;
    return first;
  }

  /// Passes over the grids on which no box would come apart. Then it halves the cells as often as
  /// the new pairs cost less than another pass over the points would.
  int next_exponent(Level<T>& level) const {
    const Index axes = plan_.terms.axes;
    const Grid<T> unit(plan_.profile, 0);
    T widest = 0x1p-250;
    Index points = 0;
    const auto note = [&](const auto& all) {
      for (const auto& entry : all) {
        if (!entry.splits) continue;
        widest = std::max(widest, unit.cells_across(entry.box.corners));
        points += entry.box.spots();
      }
    };
    note(level.sources);
    note(level.targets);
    const auto pairs_after = [&](int halvings) {
      const Index parts = plan_.power(Index{1} << halvings);
      Index pairs = 0;
      for (const Target<T>& target : level.targets) {
        for (const BoxPair& pair : level.pairs_of(target)) {
          if (pair.action != Action::split) continue;
          pairs += std::min(parts, target.box.spots()) *
                   std::min(parts, level.sources[pair.source].box.spots());
        }
      }
      return pairs;
    };
    const Index points_for_a_pair = axes == 1 ? 16 : axes == 2 ? 32 : 64;
    int halvings = 1;
    while ((halvings + 1) * axes <= 9 - (axes == 1 ? 1 : 0) &&
           pairs_after(halvings + 1) * points_for_a_pair <= points)
      ++halvings;
    return std::min(level.grid.exponent, std::ilogb(widest) + 1) - halvings;
  }

  Level<T> split(Level<T>& level, int exponent) {
    Level<T> next;
    next.grid = Grid<T>(plan_.profile, exponent);
    const Index sources = level.sources.count();
    Array<Array<Box<T>>> parts(sources + level.targets.count());
    executor_.run(parts.count(), workers_for(parts.count()), [&](Index i, Index /*worker*/) {
      if (i < sources && level.sources[i].splits)
        parts[i] = keys_.split(level.sources[i].box, next.grid);
      if (i >= sources && level.targets[i - sources].splits)
        parts[i] = queries_.split(level.targets[i - sources].box, next.grid);
    });
    for (Index i = 0; i < sources; ++i) {
      level.sources[i].box.parts = {next.sources.count(), next.sources.count() + parts[i].count()};
      for (Box<T>& box : parts[i]) next.sources.emplace_back().box = std::move(box);
    }
    for (Index i = sources; i < parts.count(); ++i) {
      const Target<T>& parent = level.targets[i - sources];
      for (Box<T>& box : parts[i]) {
        Target<T>& target = next.targets.emplace_back();
        target.box = std::move(box);
        target.parent = &parent;
        target.grid = next.grid;
        target.log_floor = parent.log_floor;
        target.log_error = parent.log_error;
        target.own_keys = parent.own_keys;
        target.own_are_expanded = parent.own_are_expanded;
        target.pairs.begin = next.pairs.count();
        for (const BoxPair& pair : level.pairs_of(parent)) {
          if (pair.action != Action::split) continue;
          const Span keys = level.sources[pair.source].box.parts;
          for (Index source = keys.begin; source < keys.end; ++source)
            next.pairs.push_back({source});
        }
        target.pairs.end = next.pairs.count();
      }
    }
    return next;
  }

  [[nodiscard]] Index workers_for(Index tasks) const {
    return executor_.workers_for(tasks, 32.0 * static_cast<double>(queries_.size() + keys_.size()));
  }

  template <class X, class Body>
  void for_each(Array<X>& all, const Body& body) {
    executor_.run(all.count(), workers_for(all.count()), [&](Index i, Index worker) {
      if (workers_[worker] == nullptr)
        workers_[worker] = std::make_unique<BoxWorker<T>>(plan_, queries_, keys_);
      body(all[i], *workers_[worker]);
    });
  }

  TransferPlan<T> plan_;
  T tolerance_;
  T log_floor_;
  bool leaves_one_out_;
  const AnyExecutor& executor_;
  Points<T> queries_;
  Points<T> keys_;
  Array<std::unique_ptr<BoxWorker<T>>> workers_;
  Array<char> again_;  // for each query, whether it needs another round
  Array<Source<T>> first_keys_;
  int first_exponent_ = 0;
  double keys_in_reach_ = 0;  // of the mean query, in the last round
};

}  // namespace nadaraya::detail
