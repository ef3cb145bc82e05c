// For the queries whose moments a series cannot give finely enough, as on dummy columns, collinear
// ones and tight clusters. Each batch of them walks a tree of the keys, nearest boxes first:
//
//   skip a box that adds next to nothing to each of the batch's even moments so far,
//   else take its nodes, if these follow the weight to the tolerance,       interpolant.hpp
//   else open it, or sum a small one pair by pair.                          direct.hpp
//
// That takes n log n, and several times as long as a series.
#pragma once

#include <mutex>
#include <queue>

#include "nadaraya/detail/summation/interpolant.hpp"
#include "nadaraya/detail/summation/leaf.hpp"

namespace nadaraya::detail {

/// The first box only holds the others. A leaf is tied or has at most one batch of points.
template <class T>
Array<Box<T>> tree_of(Points<T>& points, const Profile<T>& profile) {
  const Grid<T> unit(profile, 0);
  Array<Box<T>> tree;
  tree.push_back(points.root());
  for (Index i = 0; i < tree.count(); ++i) {
    const T widest = unit.cells_across(tree[i].corners);
    if (i > 0 && (tree[i].points.size() <= batch_points || widest < 0x1p-200)) continue;
    Array<Box<T>> parts = points.split(tree[i], {profile, std::ilogb(std::max(widest, 0x1p-200))});
    tree[i].parts = {tree.count(), tree.count() + parts.count()};
    for (Box<T>& part : parts) tree.push_back(std::move(part));
  }
  return tree;
}

template <class T>
class Treecode {
 public:
  Treecode(const Profile<T>& profile, const Terms<T>& terms, T tolerance, bool leaves_one_out,
           Points<T>& keys)
      : profile_(profile),
        terms_(terms),
        tolerance_(tolerance),
        leaves_one_out_(leaves_one_out),
        keys_(keys),
        tree_(tree_of(keys, profile)),
        has_charges_(tree_.size()) {
    for (const Box<T>& box : tree_) interpolants_.emplace_back(box.corners, profile, tolerance);
    // Pascal's triangle, as steps that each add a gap times a lower power.
    for (Index c = 0; c < terms.axes; ++c) {
      for (Index least = 1; least <= terms.degree; ++least) {
        for (auto m = terms.monomials.rbegin(); m != terms.monomials.rend(); ++m) {
          if (m->powers[c] < least) continue;
          Monomial lower = *m;
          --lower.powers[c];
          for (Index i = 0; i < m->charges; ++i)
            steps_.push_back({m->first_term + i, terms.find(lower.powers) + i, c});
        }
      }
    }
  }

  /// The second round, for the queries that `take` flags, skips only what rounding would hide.
  void run(Points<T>& queries, const AnyExecutor& executor, TakeSums<T> take) {
    for (const T skipped : {tolerance_ / 32, T{0}}) {
      if (queries.size() == 0) return;
      Array<Span> batches;
      for (const Box<T>& box : tree_of(queries, profile_)) {
        const Span all = box.parts.empty() ? box.points : Span();
        for (Index first = all.begin; first < all.end; first += batch_points)
          batches.push_back({first, std::min(all.end, first + batch_points)});
      }
      Array<char> again(queries.size());
      const Index workers =
          executor.workers_for(batches.count(), 1e3 * static_cast<double>(queries.size()));
      Array<std::unique_ptr<Walk>> walks(workers);
      executor.run(batches.count(), workers, [&](Index i, Index worker) {
        if (walks[worker] == nullptr) walks[worker] = std::make_unique<Walk>(*this, queries);
        walks[worker]->run(batches[i], skipped, again.data(), take);
      });
      queries.keep(again);
    }
  }

 private:
  struct Step {
    Index to, from, axis;
  };

  /// One worker's batch of queries.
  class Walk {
   public:
    Walk(Treecode& code, const Points<T>& queries)
        : direct_(code.profile_, code.terms_),
          code_(code),
          profile_(code.profile_),
          queries_(queries),
          moments_(code.terms_.count * batch_points) {}

    void run(Span some, T skipped, char* again, TakeSums<T> take) {
      some_ = some;
      direct_.start(queries_, some, profile_.gives_logs ? std::numeric_limits<T>::lowest() : 0);
      std::priority_queue<std::pair<T, Index>> waiting;
      const auto open = [&](const Box<T>& box) {
        for (Index i = box.parts.begin; i < box.parts.end; ++i)
          waiting.emplace(-squared_gap(code_.tree_[i].corners, some.size() / 2), i);
      };
      open(code_.tree_[0]);
      while (!waiting.empty()) {
        const Index i = waiting.top().second;
        waiting.pop();
        const Box<T>& box = code_.tree_[i];
        // Few boxes come near the limit, so each may take a sixteenth of the error.
        if (is_negligible(box, std::max<T>(skipped / 16, 1e-18)) || interpolate(i)) continue;
        open(box);
        if (!box.parts.empty()) continue;
        direct_.add(code_.keys_, box, code_.leaves_one_out_);
        direct_.flush();
      }
      T errors[batch_points];
      std::fill_n(errors, batch_points, skipped);
      take({some.size(), queries_.origins() + some.begin, direct_.shifts(), direct_.sums().data,
            errors, again + some.begin, /*are_relative=*/true});
    }

   private:
    [[nodiscard]] const T* coordinates(Index c) const {
      return queries_.coordinates(c) + some_.begin;
    }

    /// From query i to a box, in bandwidths.
    [[nodiscard]] T squared_gap(const Corners& box, Index i) const {
      T sum = 0;
      for (Index c = 0; c < profile_.axes; ++c) {
        const T q = coordinates(c)[i];
        const T gap = std::max({box.low[c] - q, q - box.high[c], T{0}}) / profile_.bandwidths[c];
        sum += gap * gap;
      }
      return sum;
    }

    /// Whether the box adds less than this share to each query's even moments. It sets `log_most_`
    /// to the largest log weight in the box, and `allowed_` to the largest weight, over e^shift,
    /// that passes.
    bool is_negligible(const Box<T>& box, T share) {
      if (!is_something(box.log_weight)) return true;
      for (Index i = 0; i < some_.size(); ++i)
        log_most_[i] = squared_gap(box.corners, i) * (1 - 4e-15);
      profile_.logs(log_most_, some_.size());
      const Rows<T> sums = direct_.sums();
      const T per_key = share * std::exp(-box.log_weight);
      bool is_small = true;
      for (Index i = 0; i < some_.size(); ++i) {
        T farthest[most_axes] = {};
        for (Index c = 0; c < profile_.axes; ++c) {
          const T q = coordinates(c)[i];
          farthest[c] =
              std::max(q - box.corners.low[c], box.corners.high[c] - q) / profile_.units[c];
        }
        T room = sums.row(0)[i];
        for (const Monomial& m : code_.terms_.monomials) {
          if ((m.powers[0] | m.powers[1] | m.powers[2]) % 2 != 0) continue;
          const T largest = m.at(farthest);
          const T moment = std::abs(sums.row(m.first_term)[i]);
          if (moment < room * largest) room = moment / largest;
        }
        allowed_[i] = room * per_key;
        is_small = is_small && over_shift(log_most_[i], direct_.shifts()[i]) <= allowed_[i];
      }
      return is_small;
    }

    /// e^(x - shift), which is 0 where a tile's weight would be.
    [[nodiscard]] T over_shift(T x, T shift) const {
      const T least = profile_.gives_logs ? std::numbers::ln2 * least_weight_exponent<T> : -708;
      return !is_something(x) || x < shift + least ? 0
                                                   : std::exp(x < shift + 700 ? x - shift : 700);
    }

    /// Whether query i has to leave its own key out of a box.
    [[nodiscard]] bool owns(const Box<T>& box, Index i) const {
      bool is_inside = code_.leaves_one_out_;
      for (Index c = 0; is_inside && c < profile_.axes; ++c)
        is_inside =
            box.corners.low[c] <= coordinates(c)[i] && coordinates(c)[i] <= box.corners.high[c];
      return is_inside;
    }

    /// Adds a box by its nodes, if that is cheaper and good enough.
    bool interpolate(Index number) {
      const Box<T>& box = code_.tree_[number];
      Interpolant<T>& nodes = code_.interpolants_[number];
      if (nodes.size() >= box.points.size()) return false;
      weigh(nodes);
      const T box_weight = std::exp(box.log_weight);
      T* const shifts = direct_.shifts();
      for (Index i = 0; i < some_.size(); ++i) {
        rescale_[i] = over_shift(shifts[i] - tops_[i], 0);
        // If all nodes miss a peak, their coefficients say nothing, and the error may be that peak.
        const T most = over_shift(log_most_[i], tops_[i]);
        const T error = highest_[i] >= most / 4 ? tails_[i] : most;
        if (error > std::max(code_.tolerance_ * lowest_[i], allowed_[i] * rescale_[i]))
          return false;
        // Subtracting the query's own key would cancel if it is heavy.
        if (owns(box, i) && 8 * *queries_.charges(0, some_.begin + i) > box_weight) return false;
      }
      std::call_once(code_.has_charges_.begin()[number],
                     [&] { nodes.find_charges(code_.keys_, box.points, profile_, code_.terms_); });
      add(nodes);
      for (Index i = 0; i < some_.size(); ++i) {
        shifts[i] = tops_[i];
        for (Index c = 0; owns(box, i) && c < code_.terms_.charges; ++c) {
          direct_.sums().row(c)[i] -=
              over_shift(profile_.log_peak, shifts[i]) * *queries_.charges(c, some_.begin + i);
        }
      }
      return true;
    }

    /// Finds the weights of the nodes over e^top, their range, and the size of their last two
    /// Chebyshev coefficients along any line of the grid.
    void weigh(const Interpolant<T>& nodes) {
      if (weights_.count() < nodes.size() * stride) weights_.assign(nodes.size() * stride);
      const Scores<T> tile{weights_.data(), stride, nodes.size(), round_up(some_.size(), line<T>)};
      for (Index c = 0, step = 1; c < profile_.axes; step *= nodes.nodes[c++].count) {
        transform(tile, [axis = &nodes.nodes[c], q = coordinates(c), c, step,
                         scale = 1 / profile_.bandwidths[c]]<class P>(
                            const P& sum, Index n, Index i) NADARAYA_INLINE_LAMBDA {
          const T offset = axis->radius * axis->places[n / step % axis->count];
          const P gap = (axis->centre - P::load(q + i) + offset) * scale;
          return fma(gap, gap, c > 0 ? sum : P(0));
        });
      }
      profile_.score(tile);
      vectorized<T>([&, tile, shifts = direct_.shifts()]<class P>() NADARAYA_INLINE_LAMBDA {
        for (Index i = 0; i < tile.columns; i += P::lanes) {
          P top = P::load(shifts + i);
          for (Index n = 0; profile_.gives_logs && n < tile.rows; ++n)
            top = larger(P::load(tile.row(n) + i), top);
          P lowest = std::numeric_limits<T>::max();
          P highest(0);
          for (Index n = 0; n < tile.rows; ++n) {
            P weight = P::load(tile.row(n) + i);
            if (profile_.gives_logs) weight = relative_weight(weight - top);
            weight.store(tile.row(n) + i);
            lowest = smaller(lowest, weight);
            highest = larger(highest, weight);
          }
          P tail(0);
          for (Index c = 0, step = 1; c < most_axes; step *= nodes.nodes[c++].count) {
            const Nodes<T>& axis = nodes.nodes[c];
            for (Index row = 0; axis.count > 1 && row < tile.rows / axis.count; ++row) {
              const Index first = row / step * step * axis.count + row % step;
              P last(0);
              P before(0);
              for (Index n = 0; n < axis.count; ++n) {
                const P term = P::load(tile.row(first + n * step) + i) * axis.signs[n];
                last += term;
                before = fma(term, P(axis.places[n]), before);
              }
              tail = larger(tail, abs(last) + abs(before));
            }
          }
          top.store(tops_ + i);
          lowest.store(lowest_ + i);
          highest.store(highest_ + i);
          tail.store(tails_ + i);
        }
      });
    }

    /// Moves the box's moments from its centre to each query, and adds them to the sums.
    void add(const Interpolant<T>& nodes) {
      const Rows<T> found{moments_.data(), batch_points, code_.terms_.count,
                          round_up(some_.size(), line<T>)};
      multiply<T>({found, {nodes.charges.data(), nodes.stride()}, nodes.size()},
                  {weights_.data(), stride});
      vectorized<T>([&, found, sums = direct_.sums()]<class P>() NADARAYA_INLINE_LAMBDA {
        for (Index i = 0; i < found.columns; i += P::lanes) {
          P gaps[most_axes] = {P(0), P(0), P(0)};
          for (Index c = 0; c < profile_.axes; ++c)
            gaps[c] =
                (nodes.nodes[c].centre - P::load(coordinates(c) + i)) * (1 / profile_.units[c]);
          for (const Step& step : code_.steps_) {
            T* const to = found.row(step.to) + i;
            fma(gaps[step.axis], P::load(found.row(step.from) + i), P::load(to)).store(to);
          }
          for (Index term = 0; term < found.rows; ++term) {
            T* const to = sums.row(term) + i;
            fma(P::load(to), P::load(rescale_ + i), P::load(found.row(term) + i)).store(to);
          }
        }
      });
    }

    static constexpr Index stride = batch_points + line<T>;

    DirectSums<T> direct_;
    Treecode& code_;
    const Profile<T>& profile_;
    const Points<T>& queries_;
    Span some_;
    Array<T> weights_;  // nodes x queries
    Array<T> moments_;  // terms x queries
    T log_most_[batch_points] = {};
    T allowed_[batch_points] = {};
    T tops_[batch_points] = {};
    T rescale_[batch_points] = {};
    T lowest_[batch_points] = {};
    T highest_[batch_points] = {};
    T tails_[batch_points] = {};
  };

  const Profile<T>& profile_;
  const Terms<T>& terms_;
  T tolerance_;
  bool leaves_one_out_;
  const Points<T>& keys_;
  Array<Box<T>> tree_;
  Array<Interpolant<T>> interpolants_;
  std::vector<std::once_flag> has_charges_;
  Array<Step> steps_;
};

}  // namespace nadaraya::detail
