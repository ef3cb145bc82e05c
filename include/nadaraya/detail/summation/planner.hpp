// Chooses for each pair of boxes the cheapest way that stays within its share of the error: skip
// it, expand it, sum it directly, or leave it to smaller boxes.
//
// The shares rest on a guess at the queries' totals. A wrong guess costs time and no accuracy,
// since each query's error is held against its real total at the end.
#pragma once

#include <map>

#include "nadaraya/detail/summation/level.hpp"

namespace nadaraya::detail {

/// The log of a sum of exponentials, rounded up a little.
template <class T>
class LogSum {
 public:
  void add(T x) {
    if (x > top_) {
      sum_ = 1 + sum_ * below(top_ - x);
      top_ = x;
    } else if (is_something(x)) {
      sum_ += below(x - top_);
    }
  }
  [[nodiscard]] T value() const { return sum_ > 1 ? top_ + std::log(sum_) : top_; }

 private:
  static T below(T x) { return x < -14 ? 1e-6 : std::exp(x); }

  T top_ = log_of_nothing;
  T sum_ = 0;
};

/// What one round aims at.
struct Aim {
  double log_tolerance;
  bool trusts_guess;  // whether errors are shares of a typical total, and not of the least possible
  bool leaves_one_out;
};

template <class T>
class Planner {
 public:
  Planner(const TransferPlan<T>& plan, const Aim& aim, const AnyExecutor& executor, Level<T>& level)
      : plan_(plan), aim_(aim), executor_(executor), level_(level) {}

  /// Gives each pair its action. Splitting may make up to `most_pairs` new ones.
  void settle(Index most_pairs) {
    const Index tasks = divide_up(level_.targets.count(), 16);
    executor_.run(
        tasks, executor_.workers_for(tasks, 300.0 * static_cast<double>(level_.pairs.size())),
        [&](Index task, Index /*worker*/) {
          Array<T> room;
          for (Index i = 16 * task; i < std::min(16 * task + 16, level_.targets.count()); ++i)
            skip_far_pairs(level_.targets[i], room);
        });
    build_transfers();
    for (Target<T>& target : level_.targets) choose_expansions(target);

    double least = plan_.terms.axes == 1 ? 2000 : plan_.terms.axes == 2 ? 4000 : 12000;
    while (choose_splits(least) > most_pairs) least *= 4;
    for (Target<T>& target : level_.targets) record(target);
  }

 private:
  [[nodiscard]] const Box<T>& keys_of(const BoxPair& pair) const {
    return level_.sources[pair.source].box;
  }
  [[nodiscard]] bool is_own(const Target<T>& target, const BoxPair& pair) const {
    return aim_.leaves_one_out &&
           std::equal(target.box.cell, target.box.cell + most_axes, keys_of(pair).cell);
  }
  [[nodiscard]] double direct_cost(const Target<T>& target, const BoxPair& pair) const {
    const Box<T>& keys = keys_of(pair);
    const bool one_by_one = !keys.is_tied && is_own(target, pair);
    return plan_.direct_cost() * static_cast<double>(keys.spots()) *
           static_cast<double>(one_by_one ? target.box.points.size() : target.box.spots());
  }

  /// Bounds each pair's weight by the nearest and the farthest that their points can lie.
  void skip_far_pairs(Target<T>& target, Array<T>& room) {
    const Profile<T>& profile = plan_.profile;
    const std::span<BoxPair> pairs = level_.pairs_of(target);
    const Index count = std::ssize(pairs);
    const Index stride = round_up(count, line<T>);
    room.assign(4 * stride);
    T* const most = room.data();
    T* const typical = most + stride;
    T* const least = typical + stride;
    T* const longest_gap = least + stride;
    const Corners& q = target.box.corners;
    for (Index c = 0; c < profile.axes; ++c) {
      const T scale = 1 / profile.bandwidths[c];
      const T per_unit = 1 / profile.units[c];
      for (Index i = 0; const BoxPair& pair : pairs) {
        const Corners& k = keys_of(pair).corners;
        const T nearest = std::max({k.low[c] - q.high[c], q.low[c] - k.high[c], T{0}}) * scale;
        const T farthest = std::max(k.high[c] - q.low[c], q.high[c] - k.low[c]);
        const T key_range = (k.high[c] - k.low[c]) * scale;
        const T usual = (farthest - 0.2 * (q.high[c] - q.low[c])) * scale - key_range / 2;
        // The margins cover the rounding of a direct sum's distances.
        most[i] += nearest * nearest * (1 - 4e-15);
        typical[i] += usual * usual + key_range * key_range / 12;
        least[i] += farthest * scale * (farthest * scale) * (1 + 4e-15);
        longest_gap[i] = std::max({longest_gap[i], farthest * per_unit, T{1}});
        ++i;
      }
    }
    profile.logs(most, 3 * stride);
    if (plan_.terms.degree > 0) take_logs(Scores<T>{longest_gap, 0, 1, stride});

    LogSum<T> floor;
    LogSum<T> guess;
    for (Index i = 0; const BoxPair& pair : pairs) {
      T weight = keys_of(pair).log_weight;
      most[i] += weight + static_cast<T>(plan_.terms.degree) * longest_gap[i];
      if (is_own(target, pair)) {
        const T others = 1 - keys_of(pair).heaviest_share;
        weight += others > 0 ? std::log(others) : log_of_nothing;
      }
      floor.add(least[i] + weight);
      if (aim_.trusts_guess) guess.add(typical[i] + weight);
      ++i;
    }
    target.log_floor = std::max(target.log_floor, floor.value());
    const T allowed = aim_.log_tolerance + std::max(target.log_floor, guess.value());
    // Skipping gets a small share of the error, since a stricter limit there costs little.
    const T negligible = allowed - std::log(static_cast<T>(64 * count));
    LogSum<T> error;
    error.add(target.log_error);
    Index left = 1;
    for (Index i = 0; BoxPair & pair : pairs) {
      if (most[i] < negligible || !is_something(most[i])) {
        pair.action = Action::skip;
        error.add(most[i]);
      } else {
        ++left;
      }
      ++i;
    }
    target.log_error = error.value();
    target.log_allowance = allowed - std::log(static_cast<T>(2 * left));
  }

  /// Builds the transfers that could save more than they cost.
  void build_transfers() {
    std::map<std::array<T, most_axes>, Index> known;
    Array<double> savings;
    const bool can_expand = aim_.log_tolerance > std::log(finest_tolerance / 16);
    const double cheapest = plan_.apply_cost(3);
    for (const Target<T>& target : level_.targets) {
      for (BoxPair& pair : level_.pairs_of(target)) {
        if (pair.action == Action::skip) continue;
        level_.sources[pair.source].askers += target.box.spots();
        const double cost = direct_cost(target, pair);
        if (!can_expand || cost < cheapest) continue;
        std::array<T, most_axes> offset;
        for (Index c = 0; T & cells : offset) {
          cells = keys_of(pair).cell[c] - target.box.cell[c];
          if (!plan_.profile.is_separable) cells = std::abs(cells);
          ++c;
        }
        const auto [entry, is_new] = known.emplace(offset, savings.count());
        if (is_new) savings.push_back(0);
        savings[entry->second] += cost;
        pair.transfer = static_cast<std::int32_t>(entry->second);
      }
    }
    level_.transfers.assign(savings.count());
    for (const auto& [offset, i] : known)
      std::copy(offset.begin(), offset.end(), level_.transfers[i].offset);
    const double cost = plan_.build_cost();
    executor_.run(
        savings.count(),
        executor_.workers_for(savings.count(), 4 * cost * static_cast<double>(savings.count())),
        [&](Index i, Index /*worker*/) {
          if (savings[i] > 8 * cost) level_.transfers[i].build(plan_, level_.grid);
        });
  }

  /// The least order of a series whose error is within the pair's allowance, or 0 if there is none.
  [[nodiscard]] Index order_for(const Target<T>& target, const BoxPair& pair) const {
    if (pair.transfer < 0 || !level_.transfers[pair.transfer].is_built()) return 0;
    const T allowed = target.log_allowance - keys_of(pair).log_weight;
    for (Index order = 1; order <= plan_.max_order; ++order) {
      if (level_.transfers[pair.transfer].log_error(order) < allowed) return order;
    }
    return 0;
  }

  void choose_expansions(const Target<T>& target) {
    const Terms<T>& terms = plan_.terms;
    double saved = 0;
    double applying = 0;
    double unsettled = 0;
    Index highest = 0;
    for (BoxPair& pair : level_.pairs_of(target)) {
      if (pair.action == Action::skip) continue;
      const Source<T>& source = level_.sources[pair.source];
      const Index order = order_for(target, pair);
      const double direct = direct_cost(target, pair);
      // The cost of the moments of a box of keys is shared among all queries that may see it.
      const double cost =
          plan_.apply_cost(order) +
          plan_.point_cost(order, terms.charges) * static_cast<double>(source.box.points.size()) *
              static_cast<double>(target.box.spots()) / static_cast<double>(source.askers);
      if (order == 0 || cost > direct) {
        unsettled = std::max(unsettled, direct);
        continue;
      }
      pair.action = Action::expand;
      pair.order = static_cast<std::uint8_t>(order);
      saved += direct - cost;
      applying += plan_.apply_cost(order);
      highest = std::max(highest, order);
    }
    // A series costs a pass over the queries. Where the box has to split anyway, its parts can
    // often take these pairs along for less.
    const double pass =
        plan_.point_cost(highest, terms.count) * static_cast<double>(target.box.spots());
    const bool can_wait = unsettled > 16 * plan_.apply_cost(plan_.max_order) &&
                          applying * static_cast<double>(plan_.power(4)) / 4 < pass;
    if (saved > pass && !can_wait) return;
    for (BoxPair& pair : level_.pairs_of(target)) {
      if (pair.action == Action::expand) pair.action = Action::open;
    }
  }

  /// Splits the open pairs that would take longer than `least`, and returns how many pairs that
  /// makes at most.
  Index choose_splits(double least) {
    constexpr int finest_grid = -200;
    const Index parts = plan_.power(2);
    Index made = 0;
    for (const Target<T>& target : level_.targets) {
      for (BoxPair& pair : level_.pairs_of(target)) {
        if (pair.action == Action::skip || pair.action == Action::expand) continue;
        const Source<T>& source = level_.sources[pair.source];
        // Sorting a key costs about as much as meeting two queries.
        const bool splits =
            direct_cost(target, pair) > least && (source.askers > 2 || is_own(target, pair)) &&
            level_.grid.exponent > finest_grid && !(source.box.is_tied && target.box.is_tied);
        pair.action = splits ? Action::split : Action::direct;
        if (splits)
          made += std::min(parts, target.box.spots()) * std::min(parts, source.box.spots());
      }
    }
    return made;
  }

  void record(Target<T>& target) {
    LogSum<T> error;
    error.add(target.log_error);
    target.series.shift = log_of_nothing;
    for (const BoxPair& pair : level_.pairs_of(target)) {
      Source<T>& source = level_.sources[pair.source];
      if (pair.action == Action::skip) continue;
      if (pair.action == Action::split) {
        target.splits = source.splits = true;
        continue;
      }
      if (is_own(target, pair)) {
        target.own_keys = &source.box;
        target.own_are_expanded = pair.action == Action::expand;
      } else if (pair.action == Action::direct) {
        target.direct.push_back(&source.box);
      }
      if (pair.action != Action::expand) continue;
      const Transfer<T>& transfer = level_.transfers[pair.transfer];
      source.order = std::max<Index>(source.order, pair.order);
      target.order = std::max<Index>(target.order, pair.order);
      target.series.shift = std::max(target.series.shift, transfer.shift);
      error.add(transfer.log_error(pair.order) + source.box.log_weight);
    }
    target.log_error = error.value();
  }

  const TransferPlan<T>& plan_;
  const Aim& aim_;
  const AnyExecutor& executor_;
  Level<T>& level_;
};

}  // namespace nadaraya::detail
