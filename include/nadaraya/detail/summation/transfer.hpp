// The kernel between two cells of one grid, as a double Chebyshev series:
//
//   w(|q - x|^2) ((x - q) / unit)^a = sum_kl C_kl T_k(u of q) T_l(u of x),   so   L = C M.
//
// C depends only on the offset between the cells. Since |T| <= 1, cutting the series costs at most
// the sum of the |C_kl| that are cut. What lies past the sampled coefficients is estimated from the
// last of them. The samples include the corners, where a profile that never rises is largest and
// least, so no step or kink can lie between them unseen.
#pragma once

#include "nadaraya/detail/summation/series.hpp"

namespace nadaraya::detail {

/// What all transfers of a call share.
template <class T>
struct TransferPlan {
  const Profile<T>& profile;
  const Terms<T>& terms;
  Index nodes;       // on each axis, in whole lines
  Index max_order;   // a higher one would cost more than smaller cells do
  Array<T> places;   // the nodes: cos(pi i / (nodes - 1))
  Array<T> cosines;  // [node][k], from the values at the nodes to the coefficients

  // A kernel that is not separable keeps the coefficients whose degrees sum to less than the order.
  Array<std::array<Index, most_axes>> graded;  // the polynomial on each axis
  Index graded_below[most_order + 1] = {};

  TransferPlan(const Profile<T>& kernel, const Terms<T>& wanted, T tolerance)
      : profile(kernel), terms(wanted) {
    const Index room = profile.is_separable ? most_order : terms.axes == 2 ? 16 : 8;
    max_order = std::min(
        room - 2, static_cast<Index>((terms.axes == 1 ? 5 : 7) - 2.4 * std::log10(tolerance)));
    nodes = profile.is_separable ? round_up(max_order + 5, line<T>) : room;
    const T last = static_cast<T>(nodes - 1);
    const auto share = [&](Index i) { return i == 0 || i == nodes - 1 ? 0.5 : 1; };
    const auto cosine = [&](Index i) {
      return std::cos(std::numbers::pi * static_cast<T>(i % (2 * nodes - 2)) / last);
    };
    for (Index i = 0; i < nodes; ++i) {
      places.push_back(cosine(i));
      for (Index k = 0; k < nodes; ++k)
        cosines.push_back(2 / last * share(i) * share(k) * cosine(i * k));
    }
    for (Index sum = 0; sum < max_order && !profile.is_separable; ++sum) {
      for (Index third = 0; third <= (terms.axes > 2 ? sum : 0); ++third) {
        for (Index second = 0; second <= sum - third; ++second)
          graded.push_back({sum - second - third, second, third});
      }
      graded_below[sum + 1] = graded.count();
    }
  }

  [[nodiscard]] Index power(Index base) const {
    return terms.axes == 1 ? base : terms.axes == 2 ? base * base : base * base * base;
  }

  // Rough times in nanoseconds. They are constants, so that no choice depends on the processor.
  [[nodiscard]] double direct_cost() const {
    return 0.7 + 0.3 * static_cast<double>(terms.monomials.count()) +
           0.1 * static_cast<double>(terms.count);
  }
  [[nodiscard]] double point_cost(Index order, Index rows) const {
    return 1 + 0.15 * static_cast<double>(terms.axes * order) +
           0.08 * static_cast<double>(rows * power(order));
  }
  [[nodiscard]] double apply_cost(Index order) const {
    const auto n = static_cast<double>(graded_below[order]);
    const double each =
        profile.is_separable
            ? static_cast<double>(terms.axes * power(order) * round_up(order, line<T>)) * 0.07 +
                  static_cast<double>(terms.axes == 3 ? 40 * order : 30 * terms.axes)
            : 0.15 * n * n + 5 * n;
    return 60 + each * static_cast<double>(terms.count);
  }
  [[nodiscard]] double build_cost() const {
    return profile.is_separable
               ? static_cast<double>(8 * terms.axes * (1 + terms.degree) * nodes * nodes)
               : static_cast<double>(10 * terms.monomials.count() * power(nodes * nodes));
  }
};

/// One worker's memory for applying transfers.
template <class T>
struct TransferRoom {
  alignas(64) T first[most_order * most_order * most_order];
  alignas(64) T second[most_order * most_order * most_order];
};

template <class T>
class Transfer {
 public:
  /// The keys' cell minus the queries'. Unless the kernel is separable none is negative, and the
  /// mirror images share the coefficients.
  T offset[most_axes] = {};
  T shift = 0;  // the log of the largest weight between the cells; all else is relative to it

  [[nodiscard]] bool is_built() const { return !coefficients_.empty(); }

  /// The log of the error for keys of weight 1, in the worst term.
  [[nodiscard]] T log_error(Index order) const { return log_errors_[order]; }

  void build(const TransferPlan<T>& plan, const Grid<T>& grid) {
    const Index n = plan.nodes;
    Array<T> gaps[most_axes];  // x - q, as [node of x][node of q]
    for (Index c = 0; c < plan.terms.axes; ++c) {
      for (Index i = 0; i < n * n; ++i) {
        gaps[c].push_back(grid.widths[c] *
                          (offset[c] + (plan.places[i / n] - plan.places[i % n]) / 2));
      }
    }
    const Errors errors =
        plan.profile.is_separable ? build_factors(plan, gaps) : build_whole(plan, gaps);
    const T rounding = errors.size * (5e-14 + 1e-15 * std::abs(shift));
    for (Index order = 0; order <= plan.max_order; ++order) {
      log_errors_[order] =
          is_something(shift) ? shift + std::log(errors.cut[order] + rounding) : -log_of_nothing;
    }
  }

  /// sums += factor C moments, in the first `order` polynomials.
  void apply(const TransferPlan<T>& plan, const bool* mirrored, Index order, T factor,
             const Series<T>& moments, Series<T>& sums, TransferRoom<T>& room) const {
    for (Index m = 0; const Monomial& monomial : plan.terms.monomials) {
      for (Index charge = 0; charge < monomial.charges; ++charge) {
        const Step step{monomial, charge, order, factor, moments, sums, room};
        plan.profile.is_separable ? apply_factors(plan, step)
                                  : apply_whole(plan, m, mirrored, step);
      }
      ++m;
    }
  }

 private:
  struct Errors {
    T size = 0;  // of the largest value, about
    T cut[most_order + 1] = {};

    void raise_to(const Errors& other) {
      size = std::max(size, other.size);
      for (Index i = 0; i <= most_order; ++i) cut[i] = std::max(cut[i], other.cut[i]);
    }
  };

  struct Step {
    const Monomial& monomial;
    Index charge;
    Index order;
    T factor;
    const Series<T>& moments;
    Series<T>& sums;
    TransferRoom<T>& room;
  };

  /// From squared distances to weights over the largest, whose log it returns.
  static T to_relative_weights(const Profile<T>& profile, Array<T>& numbers) {
    profile.logs(numbers.data(), numbers.count());
    const T top = summarize(numbers.data(), {0, numbers.count()}).high;
    transform(Scores<T>{numbers.data(), 0, 1, numbers.count()},
              [top](const auto& g, Index, Index)
                  NADARAYA_INLINE_LAMBDA { return relative_weight(g - top); });
    return top;
  }

  static T largest_size(const Array<T>& values) {
    const ColumnSummary<T> all = summarize(values.data(), {0, values.count()});
    return std::max(-all.low, all.high);
  }

  /// Each pass turns the first index from nodes to degrees, and moves it to the end.
  static Array<T> coefficients_of(const TransferPlan<T>& plan, Array<T> values, Index indices) {
    const Index n = plan.nodes;
    const Index rest = values.count() / n;
    Array<T> other(values.count());
    for (Index pass = 0; pass < indices; ++pass) {
      multiply<T>({{other.data(), n, rest, n}, {values.data(), 1, rest}, n},
                  {const_cast<T*>(plan.cosines.data()), n});
      std::swap(values, other);
    }
    return values;
  }

  /// A matrix [l][k] for each axis and power.
  Errors build_factors(const TransferPlan<T>& plan, const Array<T>* gaps) {
    const Profile<T>& profile = plan.profile;
    const Index n = plan.nodes;
    const Index powers = 1 + plan.terms.degree;
    Array<Errors> of_factors;
    shift = profile.log_peak;
    for (Index c = 0; c < plan.terms.axes; ++c) {
      Array<T> values = gaps[c];
      for (T& x : values) x = x / profile.bandwidths[c] * (x / profile.bandwidths[c]);
      shift += to_relative_weights(profile, values) - profile.log_peak;
      for (Index power = 0; power < powers; ++power) {
        const Array<T> found = coefficients_of(plan, values, 2);
        coefficients_.insert(coefficients_.end(), found.begin(), found.end());
        of_factors.push_back(errors_of(plan, found, largest_size(values)));
        for (Index i = 0; i < n * n; ++i) values[i] *= gaps[c][i] / profile.units[c];
      }
    }
    Errors worst;
    for (const Monomial& monomial : plan.terms.monomials) {
      Errors product{1};
      for (Index c = 0; c < plan.terms.axes; ++c) {
        const Errors& factor = of_factors[c * powers + monomial.powers[c]];
        for (Index i = 0; i <= plan.max_order; ++i)
          product.cut[i] =
              product.cut[i] * (factor.size + factor.cut[i]) + product.size * factor.cut[i];
        product.size *= factor.size;
      }
      worst.raise_to(product);
    }
    return worst;
  }

  /// A matrix [graded l][graded k] for each monomial. The samples are [l][k] for each axis in turn.
  Errors build_whole(const TransferPlan<T>& plan, const Array<T>* gaps) {
    const Index axes = plan.terms.axes;
    const Index n = plan.nodes;
    // Joins a number for each pair of nodes on each axis into one for each sample.
    const auto over_axes = [&](T start, const auto& number, const auto& join) {
      Array<T> all(1);
      all[0] = start;
      for (Index c = 0; c < axes; ++c) {
        Array<T> own(n * n);
        for (Index i = 0; i < n * n; ++i) own[i] = number(c, gaps[c][i]);
        Array<T> wider(all.count() * n * n);
        for (Index i = 0; i < all.count(); ++i) {
          for (Index j = 0; j < n * n; ++j) wider[i * n * n + j] = join(all[i], own[j]);
        }
        all = std::move(wider);
      }
      return all;
    };
    const T* const h = plan.profile.bandwidths;
    Array<T> weights = over_axes(
        0, [&](Index c, T gap) { return gap / h[c] * (gap / h[c]); },
        [](T a, T b) { return a + b; });
    shift = to_relative_weights(plan.profile, weights);

    Errors worst;
    for (const Monomial& monomial : plan.terms.monomials) {
      Array<T> values = over_axes(
          1,
          [&](Index c, T gap) { return std::pow(gap / plan.profile.units[c], monomial.powers[c]); },
          [](T a, T b) { return a * b; });
      for (Index i = 0; i < values.count(); ++i) values[i] *= weights[i];
      const T size = largest_size(values);
      const Array<T> found = coefficients_of(plan, std::move(values), 2 * axes);
      worst.raise_to(errors_of(plan, found, size));
      for (const auto& l : plan.graded) {
        for (const auto& k : plan.graded) {
          Index at = 0;
          for (Index c = 0; c < axes; ++c) at = (at * n + l.begin()[c]) * n + k.begin()[c];
          coefficients_.push_back(found[at]);
        }
        while (coefficients_.count() % line<T> != 0) coefficients_.push_back(0);
      }
    }
    return worst;
  }

  /// From the coefficients, as [l][k] for each axis in turn. `shells` sums their sizes by the order
  /// that first leaves them out, and `last` those of the two highest degrees. At a step or a kink,
  /// the unsampled ones add up to less than `nodes` times `last`.
  static Errors errors_of(const TransferPlan<T>& plan, const Array<T>& found, T size) {
    const Index n = plan.nodes;
    T shells[most_order + 1] = {};
    T last = 0;
    for (Index row = 0; row < found.count() / n; ++row) {
      Index sums[2] = {};  // of the degrees l, and of k
      Index highest = 0;
      for (Index side = 0, rest = row; rest > 0; rest /= n, side = 1 - side) {
        sums[side] += rest % n;
        highest = std::max(highest, rest % n);
      }
      for (Index k = 0; k < n; ++k) {
        const T coefficient = std::abs(found[row * n + k]);
        shells[std::min(std::max(sums[0], sums[1] + k), plan.max_order)] += coefficient;
        if (std::max(highest, k) >= n - 2) last += coefficient;
      }
    }
    Errors errors{size};
    T sum = static_cast<T>(n) * last;
    for (Index order = plan.max_order; order >= 0; --order)
      errors.cut[order] = sum += shells[order];
    return errors;
  }

  /// One axis at a time.
  void apply_factors(const TransferPlan<T>& plan, const Step& step) const {
    const Index axes = plan.terms.axes;
    const Index n = plan.nodes;
    const Index p = step.order;
    const Index stride = round_up(p, line<T>);
    const Index seconds = axes > 1 ? p : 1;
    const Index thirds = axes > 2 ? p : 1;
    const Index plane = seconds * stride;
    const auto factor_of = [&](Index c) {
      return const_cast<T*>(coefficients_.data()) +
             (c * (1 + plan.terms.degree) + step.monomial.powers[c]) * n * n;
    };
    T* now = step.room.first;
    T* next = step.room.second;
    for (Index i = 0; i < thirds; ++i) {
      const T* const rows = step.moments.numbers.data() + step.moments.offset(step.charge, i);
      multiply<T>({{now + i * plane, stride, seconds, stride}, {rows, step.moments.stride}, p},
                  {factor_of(0), n});
      if (axes > 1) {
        multiply<T>({{next + i * plane, stride, p, stride}, {factor_of(1), 1, n}, p},
                    {now + i * plane, stride});
      }
    }
    if (axes > 2) multiply<T>({{now, plane, p, plane}, {factor_of(2), 1, n}, p}, {next, plane});
    vectorized<T>([&, result = axes == 2 ? next : now]<class P>() NADARAYA_INLINE_LAMBDA {
      const P factor = step.factor;
      for (Index i = 0; i < thirds; ++i) {
        for (Index j = 0; j < seconds; ++j) {
          const T* const from = result + i * plane + j * stride;
          T* const to = step.sums.numbers.data() +
                        step.sums.offset(step.monomial.first_term + step.charge, i, j);
          for (Index k = 0; k < stride; k += P::lanes)
            fma(P::load(from + k), factor, P::load(to + k)).store(to + k);
        }
      }
    });
  }

  /// Mirroring an axis changes the sign of each odd polynomial and each odd power on it.
  void apply_whole(const TransferPlan<T>& plan, Index monomial, const bool* mirrored,
                   const Step& step) const {
    const auto sign = [&](const Index* of) -> T {
      const Index flips =
          (mirrored[0] ? of[0] : 0) + (mirrored[1] ? of[1] : 0) + (mirrored[2] ? of[2] : 0);
      return static_cast<T>(1 - 2 * (flips & 1));
    };
    const Index count = plan.graded_below[step.order];
    const Index stride = round_up(plan.graded.count(), line<T>);
    T* const in = step.room.first;
    T* const out = step.room.second;
    for (Index i = 0; i < count; ++i) {
      const Index* const l = plan.graded[i].data();
      in[i] = sign(l) * step.moments.numbers[step.moments.offset(step.charge, l[2], l[1]) + l[0]];
    }
    multiply<T>(
        {{out, 0, 1, round_up(count, line<T>)}, {in, 0}, count},
        {const_cast<T*>(coefficients_.data()) + monomial * plan.graded.count() * stride, stride});
    const T factor = step.factor * sign(step.monomial.powers);
    const Index term = step.monomial.first_term + step.charge;
    for (Index i = 0; i < count; ++i) {
      const Index* const k = plan.graded[i].data();
      step.sums.numbers[step.sums.offset(term, k[2], k[1]) + k[0]] += factor * sign(k) * out[i];
    }
  }

  Array<T> coefficients_;
  T log_errors_[most_order + 1] = {};
};

}  // namespace nadaraya::detail
