// Fast summation over keys whose weights are given as logs of any range. Boxes multiply plain
// weights, so the keys are cut into bands of similar ones. The heaviest band comes first, and a
// later one is summed only for the queries to whose totals it could add.
#pragma once

#include "nadaraya/core/partial.hpp"
#include "nadaraya/detail/summation/summation.hpp"

namespace nadaraya::detail {

/// Finite points, as contiguous columns: the coordinates, and then the values.
template <class T>
struct WeightedPoints {
  const T* columns;
  Index count;
  const T* logs;  // `log_of_nothing` for a point of no weight
};

template <class T>
class LogWeightedSums {
 public:
  /// With `leaves_one_out`, key i is query i. With `may_give_up`, an exact route has a reach.
  LogWeightedSums(const Profile<T>& profile, const Terms<T>& terms, T tolerance,
                  bool leaves_one_out, bool may_give_up, const AnyExecutor& executor)
      : profile_(profile),
        terms_(terms),
        tolerance_(tolerance),
        leaves_one_out_(leaves_one_out),
        may_give_up_(may_give_up),
        executor_(executor) {}

  /// Returns false if the exact route has to do it. `queries` has `count` rows.
  bool run(const T* queries, Index count, const WeightedPoints<T>& keys) {
    const Index axes = terms_.axes;
    const Corners of_keys = PointColumns<T>(keys.columns, keys.count, keys.count, axes).corners;
    if (!profile_.survey(of_keys, PointColumns<T>(queries, count, count, axes).corners,
                         terms_.degree))
      return false;
    found_.assign(count * width());
    for (Index i = 0; i < count; ++i) found_[i * width()] = log_of_nothing;
    const std::map<T, Array<Index>> bands = bands_of(keys);
    if (leaves_one_out_ && bands.size() > 1) return false;
    const T share = std::max<T>(finest_tolerance,
                                tolerance_ / static_cast<T>(std::max<std::size_t>(
                                                 1, std::min<std::size_t>(bands.size(), 16))));
    Index work = 0;
    for (const auto& [minus_top, members] : bands) {
      // The bands that are left out fall so fast that their sum hardly exceeds the first.
      const T most =
          profile_.log_peak - minus_top + std::log(static_cast<T>(keys.count) / share) + 10;
      Array<Index> askers;
      for (Index i = 0; i < count; ++i) {
        if (row(i)[0] < most) askers.push_back(i);
      }
      if (askers.empty()) break;
      work += askers.count();
      if (may_give_up_ && work > 12 * count) return false;
      add_band(picked(queries, count, axes, askers), askers, keys, members, -minus_top, share);
    }
    return true;
  }

  /// A query's log total, and then its terms over that total.
  [[nodiscard]] const T* row(Index i) const { return found_.data() + i * width(); }
  [[nodiscard]] T unit(Index axis) const { return profile_.units[axis]; }

 private:
  static constexpr T band_width = 100;

  [[nodiscard]] Index width() const { return 1 + terms_.count; }

  /// By minus the top of each.
  [[nodiscard]] std::map<T, Array<Index>> bands_of(const WeightedPoints<T>& keys) const {
    const T top = *std::max_element(keys.logs, keys.logs + keys.count);
    std::map<T, Array<Index>> bands;
    for (Index j = 0; j < keys.count && is_something(top); ++j) {
      const T own = is_something(keys.logs[j]) ? keys.logs[j]
                    : leaves_one_out_          ? top
                                               : log_of_nothing;
      // Far below the top, rounding could put a key above its band.
      if (is_something(own))
        bands[-std::max(own, top - band_width * std::floor((top - own) / band_width))].push_back(j);
    }
    return bands;
  }

  static Array<T> picked(const T* columns, Index count, Index width, const Array<Index>& rows) {
    Array<T> out(width * rows.count());
    for (Index c = 0; c < width; ++c) {
      for (Index i = 0; i < rows.count(); ++i)
        out[c * rows.count() + i] = columns[c * count + rows[i]];
    }
    return out;
  }

  void add_band(const Array<T>& at, const Array<Index>& askers, const WeightedPoints<T>& all,
                const Array<Index>& members, T top, T tolerance) {
    const Index axes = terms_.axes;
    const Index count = members.count();
    Array<T> columns = picked(all.columns, all.count, axes + terms_.charges - 1, members);
    Array<T> weights(count);
    for (Index j = 0; j < count; ++j) {
      weights[j] = std::exp(std::max<T>(all.logs[members[j]] - top, -800));
      for (Index c = axes; c < axes + terms_.charges - 1; ++c) columns[c * count + j] *= weights[j];
    }
    PointColumns<T> keys(columns.data(), count, count, axes, terms_.charges - 1);
    keys.charges[0] = weights.data();
    const PointColumns<T> queries(at.data(), askers.count(), askers.count(), axes);
    T floor = row(askers[0])[0];
    for (const Index i : askers) floor = std::min(floor, row(i)[0]);
    Array<T> sums(askers.count() * width());
    Summation<T>(profile_, terms_, tolerance, leaves_one_out_ ? keys : queries, keys, executor_,
                 is_something(floor) ? floor - top : log_of_nothing)
        .run([&](const SumsBatch<T>& batch) { batch.write_rows(sums.data(), terms_.count); });
    for (Index i = 0; i < askers.count(); ++i)
      merge(found_.data() + askers[i] * width(), sums.data() + i * width(), top);
  }

  void merge(T* to, const T* more, T top) const {
    if (!(more[1] > 0) || !is_something(more[0])) return;
    const T log_more = top + more[0] + std::log(more[1]);
    const T total = is_something(to[0]) ? log_add(to[0], log_more) : log_more;
    const T ours = is_something(to[0]) ? std::exp(to[0] - total) : 0;
    const T theirs = ours == 0 ? 1 : std::exp(log_more - total);
    for (Index c = 1; c < width(); ++c) to[c] = ours * to[c] + theirs * (more[c] / more[1]);
    to[0] = total;
  }

  Profile<T> profile_;
  const Terms<T>& terms_;
  T tolerance_;
  bool leaves_one_out_;
  bool may_give_up_;
  const AnyExecutor& executor_;
  Array<T> found_;
};

}  // namespace nadaraya::detail
