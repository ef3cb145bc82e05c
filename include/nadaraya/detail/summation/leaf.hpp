// The last step for a box of queries: adds up what it and its parents were given.
#pragma once

#include "nadaraya/detail/summation/direct.hpp"
#include "nadaraya/detail/summation/level.hpp"

namespace nadaraya::detail {

/// Gets the sums of a batch. It may set `again` for more queries, to get a smaller error for those.
template <class T>
using TakeSums = Callback<const SumsBatch<T>&>;

/// One worker, with its scratch memory.
template <class T>
class BoxWorker {
 public:
  BoxWorker(const TransferPlan<T>& plan, const Points<T>& queries, const Points<T>& keys)
      : direct_(plan.profile, plan.terms),
        plan_(plan),
        queries_(queries),
        keys_(keys),
        sums_(plan.terms.count * batch_points) {}

  void find_moments(Source<T>& source, const Grid<T>& grid) {
    source.moments.clear(plan_.terms.axes, plan_.terms.charges, source.order);
    polynomials_.find_moments(keys_, source.box, grid, plan_.terms.charges, source.moments);
  }

  /// Sums the pairs that are expanded into the target's series.
  void find_series(Level<T>& level, Target<T>& target) {
    if (target.order == 0) return;
    target.series.clear(plan_.terms.axes, plan_.terms.count, target.order);
    for (const BoxPair& pair : level.pairs_of(target)) {
      if (pair.action != Action::expand) continue;
      const Source<T>& source = level.sources[pair.source];
      const Transfer<T>& transfer = level.transfers[pair.transfer];
      bool mirrored[most_axes];
      for (Index c = 0; c < most_axes; ++c) mirrored[c] = source.box.cell[c] < target.box.cell[c];
      transfer.apply(plan_, mirrored, pair.order, std::exp(transfer.shift - target.series.shift),
                     source.moments, target.series, room_);
    }
  }

  /// Hands on the sums, and flags the queries whose error is not within the tolerance.
  void finish(const Target<T>& leaf, T tolerance, T log_floor, TakeSums<T> take, char* again) {
    const Box<T>* const own = leaf.own_keys;
    const bool hides_own = own != nullptr && !leaf.own_are_expanded && own->tied_charges.empty();
    const bool is_one_spot = leaf.box.is_tied && !hides_own;
    const Span all = leaf.box.points;
    if (is_one_spot) add_up(leaf, {all.begin, all.begin + 1}, false);
    for (Index first = all.begin; first < all.end; first += batch_points) {
      const Span some{first, std::min(all.end, first + batch_points)};
      if (!is_one_spot) add_up(leaf, some, hides_own);
      SumsBatch<T> batch{some.size(),      queries_.origins() + first,
                         direct_.shifts(), direct_.sums().data,
                         errors_,          again + first};
      if (is_one_spot || (own != nullptr && !hides_own)) {
        copy_sums(some.size(), is_one_spot ? 0 : 1);
        if (own != nullptr) leave_out(leaf, some);
        batch.shifts = shifts_;
        batch.sums = sums_.data();
      }
      find_errors(leaf.log_error, log_floor, batch);
      for (Index i = 0; i < some.size(); ++i) again[first + i] = errors_[i] <= tolerance ? 0 : 1;
      take(batch);
    }
  }

 private:
  void add_up(const Target<T>& leaf, Span some, bool hides_own) {
    // Plain weights are not shifted, as on the tiles.
    T shift = plan_.profile.gives_logs ? std::numeric_limits<T>::lowest() : 0;
    for (const Target<T>* t = &leaf; t != nullptr && plan_.profile.gives_logs; t = t->parent) {
      if (t->order > 0) shift = std::max(shift, t->series.shift);
    }
    direct_.start(queries_, some, shift);
    for (const Target<T>* t = &leaf; t != nullptr; t = t->parent) {
      if (t->order == 0) continue;
      polynomials_.add_values(queries_, some, t->box, t->grid, t->series,
                              std::exp(t->series.shift - shift), direct_.sums());
    }
    if (hides_own) direct_.add(keys_, *leaf.own_keys, true);
    for (const Target<T>* t = &leaf; t != nullptr; t = t->parent) {
      for (const Box<T>* const box : t->direct) direct_.add(keys_, *box, false);
    }
    direct_.flush();
  }

  void copy_sums(Index count, Index step) {
    for (Index i = 0; i < count; ++i) shifts_[i] = direct_.shifts()[i * step];
    for (Index term = 0; term < plan_.terms.count; ++term) {
      const T* const from = direct_.sums().row(term);
      for (Index i = 0; i < count; ++i) sums_[term * batch_points + i] = from[i * step];
    }
  }

  /// The true total is at least the one found, less the error, and counts as at least e^log_floor.
  void find_errors(T log_error, T log_floor, const SumsBatch<T>& batch) {
    if (!is_something(log_error)) return void(std::fill_n(errors_, batch.count, T{0}));
    const bool has_one_shift =
        std::equal(batch.shifts + 1, batch.shifts + batch.count, batch.shifts);
    const T shared = std::exp(std::clamp<T>(log_error - batch.shifts[0], -700, 600));
    const T over_floor = std::exp(std::clamp<T>(log_error - log_floor, -700, 0));
    transform(
        Scores<T>{errors_, 0, 1, round_up(batch.count, line<T>)},
        [=]<class P>(const P&, Index, Index i) NADARAYA_INLINE_LAMBDA {
          const P error =
              has_one_shift
                  ? P(shared)
                  : exp(smaller(larger(log_error - P::load(batch.shifts + i), P(-700)), P(600)));
          const P least_total = P::load(batch.sums + i) - error;
          return smaller(select(least_total > error, error / least_total, P(1)), P(over_floor));
        });
  }

  /// Leaves out each query's own key. If that is in a series, it is subtracted. If it is among tied
  /// keys, which are not yet summed, the others are added. All lie at a gap of 0, so only the
  /// powers 0 change.
  void leave_out(const Target<T>& leaf, Span some) {
    const Profile<T>& profile = plan_.profile;
    const T shift = profile.gives_logs ? profile.log_peak : 0;  // no other is larger
    const T peak = std::exp(profile.log_peak - shift);
    for (Index i = 0; i < some.size(); ++i) {
      const T rescale = shifts_[i] == shift ? 1 : std::exp(std::max<T>(shifts_[i] - shift, -800));
      for (Index term = 0; rescale != 1 && term < plan_.terms.count; ++term)
        sums_[term * batch_points + i] *= rescale;
      shifts_[i] = shift;
      const Index query = some.begin + i;
      for (Index c = 0; c < plan_.terms.charges; ++c) {
        sums_[c * batch_points + i] +=
            peak * (leaf.own_are_expanded ? -*queries_.charges(c, query)
                                          : others(*leaf.own_keys, query, c));
      }
    }
  }

  /// The charge of the keys that are tied with a query. Taking its own off their sum would cancel
  /// if it holds most of the weight, which only one of them can.
  [[nodiscard]] T others(const Box<T>& tied, Index i, Index c) const {
    if (*queries_.charges(0, i) < 0.75 * tied.tied_charges[0] || tied.tied_charges[0] == 0)
      return tied.tied_charges[c] - *queries_.charges(c, i);
    T sum = 0;
    for (Index j = tied.points.begin; j < tied.points.end; ++j)
      sum += keys_.origins()[j] != queries_.origins()[i] ? *keys_.charges(c, j) : 0;
    return sum;
  }

  Polynomials<T> polynomials_;
  DirectSums<T> direct_;
  TransferRoom<T> room_;
  const TransferPlan<T>& plan_;
  const Points<T>& queries_;
  const Points<T>& keys_;
  Array<T> sums_;  // where they differ from those of `direct_`
  T shifts_[batch_points] = {};
  T errors_[batch_points] = {};
};

}  // namespace nadaraya::detail
