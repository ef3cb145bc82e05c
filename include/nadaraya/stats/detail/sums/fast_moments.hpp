// The sums of moments.hpp by fast summation, for an estimator with a `Tolerance`.
#pragma once

#include "nadaraya/detail/summation/treecode.hpp"
#include "nadaraya/stats/detail/sums/local_line.hpp"
#include "nadaraya/tolerance.hpp"

namespace nadaraya::detail {

/// Where fast summation has the products of a basis' functions, and in which units.
template <class T>
class MomentTerms {
 public:
  MomentTerms(const Basis& basis, const Terms<T>& terms, const Profile<T>& profile)
      : size_(basis.size()), units_(size_), terms_(size_ * size_) {
    for (Index a = 0; a < size_; ++a) {
      units_[a] = basis.product(a, [&](Index c) { return profile.units[c] * basis.scale(c); });
      for (Index b = 0; b < size_; ++b) {
        Index powers[most_axes] = {};
        for (Index f : {a, b}) {
          for (; f > 0; f = basis[f].parent) ++powers[basis[f].column];
        }
        terms_[a * size_ + b] = terms.find(powers);
      }
    }
  }

  /// The error of the mean of f_a^2 is at most the batch's error times (that mean + this).
  [[nodiscard]] T error_unit(const SumsBatch<T>& batch, Index a) const {
    return batch.are_relative ? 0 : units_[a] * units_[a];
  }

  /// sum_j w_ij f_a f_b c_j for query i of a batch.
  [[nodiscard]] T moment(const SumsBatch<T>& batch, Index i, Index a, Index b,
                         Index charge = 0) const {
    return batch.sum(terms_[a * size_ + b] + charge, i) * units_[a] * units_[b];
  }

 private:
  Index size_;
  Array<T> units_;  // the size of each function, one unit of the profile away
  Array<Index> terms_;
};

/// How far a solve may magnify the error of its moments before they are found more exactly.
inline constexpr double accepted_magnification = 16;

/// The sums of one kernel with one tolerance. Each returns false if it has to be done exactly.
template <class T>
struct FastMoments {
  Profile<T> profile;
  T tolerance;
  const AnyExecutor& executor;

  /// Each query's moments go to `finish`. With `are_solved`, that replaces them by their Cholesky
  /// factor, and a query whose solve magnifies the error too much is summed again, more exactly.
  bool moments(const Variables<T>& v, bool are_solved, TakeMoments<T> finish) {
    const PaddedColumns<T> weighted(v.keys.size(), v.is_weighted() ? v.responses() : 0,
                                    [&](Index j, Index r) { return v.weights(j, 0) * v.y(j, r); });
    PointColumns<T> keys = keys_of(v);
    for (Index r = 0; r < v.responses(); ++r)
      keys.charges.push_back((v.is_weighted() ? weighted : v.y).column(r));
    const Index size = v.basis.size();
    const Index columns = size + v.responses();
    return run(v, keys, [&](const SumsBatch<T>& batch, const MomentTerms<T>& terms) {
      Array<T> m(size * columns);
      for (Index i = 0; i < batch.count; ++i) {
        for (Index a = 0; a < size; ++a) {
          for (Index b = a; b < size; ++b) m[a * columns + b] = terms.moment(batch, i, a, b);
          for (Index b = size; b < columns; ++b)
            m[a * columns + b] = terms.moment(batch, i, a, 0, 1 + b - size);
        }
        finish(batch.query(i), batch.shifts[i], m.data());
        // A solve leaves each function's raw moment in the first column, and on the diagonal the
        // root of the variance that the earlier functions do not explain.
        for (Index a = 1; are_solved && batch.errors[i] > 0 && a < size; ++a) {
          const T raw = m[a * columns];
          const T error = batch.errors[i] * (terms.error_unit(batch, a) + raw);
          const T left = raw > 0 ? m[a * columns + a] * m[a * columns + a] : 0;
          if (left == 0 || !(error <= std::min<T>(accepted_magnification * tolerance, 0.1) * left))
            batch.again[i] = 1;
        }
      }
    });
  }

  /// Only the total weights, as logs.
  bool log_totals(const Variables<T>& v, T* out) {
    return run(v, keys_of(v), [&](const SumsBatch<T>& batch, const MomentTerms<T>& /*terms*/) {
      batch.prefetch_rows(out, 1);
      T logs[batch_points] = {};
      transform(Scores<T>{logs, 0, 1, round_up(batch.count, line<T>)},
                [=]<class P>(const P&, Index, Index i) NADARAYA_INLINE_LAMBDA {
                  return P::load(batch.shifts + i) + log(P::load(batch.sums + i));
                });
      for (Index i = 0; i < batch.count; ++i) out[batch.query(i)] = logs[i];
    });
  }

  /// sum_j w_ij (x_j - q_i) in one column, with an error of about the tolerance times `scale`.
  /// Far from the sample the total weight is tiny, and an error relative to it would cost much.
  bool first_moments(const Variables<T>& v, T scale, T* out) {
    const PointColumns<T> queries = columns_of(v.queries);
    const PointColumns<T> keys = keys_of(v);
    if (!profile.survey(keys.corners, queries.corners, 1)) return false;
    const T unit = profile.units[0];
    const Terms<T> terms(1, 0, 1);
    Summation<T>(profile, terms, tolerance, queries, keys, executor, std::log(scale / unit))
        .run([&](const SumsBatch<T>& batch) {
          for (Index i = 0; i < batch.count; ++i)
            out[batch.query(i)] = batch.sum(1, i) * std::exp(batch.shifts[i]) * unit;
        });
    return true;
  }

  /// As `run_variances`, from the moments of the squared weights. Each column of variances is the
  /// weight of a sum of its own, so that a huge one does not cost the others their digits. A
  /// result that cancels too far is left negative.
  bool variances(const Variables<T>& v, const Matrix<T>& lines, Matrix<T>& out) {
    profile.is_squared = true;
    out.resize(lines.rows(), v.responses());
    for (Index r = 0; r < v.responses(); ++r) {
      const auto weights =
          vector_of(v.keys.size(), [&](Index j) { return v.y(j, r) * squared(v.weight(j)); });
      if (!is_finite(weights.sum())) return false;
      const auto take = [&](const SumsBatch<T>& batch, const MomentTerms<T>& terms) {
        for (Index i = 0; i < batch.count; ++i) {
          const T* const c = &lines(batch.query(i), 1);
          T sum = 0;
          T size = 0;
          for (Index a = 0; a < v.basis.size(); ++a) {
            size +=
                std::abs(c[a]) * std::sqrt(std::abs(terms.moment(batch, i, a, a)) +
                                           terms.error_unit(batch, a) * std::abs(batch.sum(0, i)));
            for (Index b = 0; b < v.basis.size(); ++b)
              sum += c[a] * terms.moment(batch, i, a, b) * c[b];
          }
          // Moments that are right to their own size cancel here as they did in the solve.
          const T wanted = batch.are_relative ? std::max<T>(tolerance, 1e-5) : tolerance;
          const bool has_digits = size * size * 1e-15 <= wanted * sum;
          if (!has_digits ||
              !(batch.errors[i] * size * size <= accepted_magnification * tolerance * sum))
            batch.again[i] = 1;
          const T variance = size == 0 ? 0 : sum * std::exp(batch.shifts[i] - 2 * c[-1]);
          // A square can underflow where the weight itself does not.
          const bool has_underflowed = !profile.gives_logs && std::abs(c[0]) > 1e100;
          out(batch.query(i), r) =
              has_digits && !has_underflowed && is_finite(variance) ? variance : -1;
        }
      };
      if (!run(v, columns_of(v.keys, weights.data()), take)) return false;
    }
    return true;
  }

  /// Whether a sum of these points over themselves would pass the survey.
  bool suits(const Locations<T>& at) {
    const Corners corners = columns_of(at).corners;
    return profile.survey(corners, corners, 2);
  }

 private:
  static PointColumns<T> columns_of(const Locations<T>& at, const T* weights = nullptr) {
    PointColumns<T> points(at.x.column(0), at.size(), at.x.stride(), at.width());
    points.charges[0] = weights;
    return points;
  }

  static PointColumns<T> keys_of(const Variables<T>& v) {
    return columns_of(v.keys, v.is_weighted() ? v.weights.column(0) : nullptr);
  }

  bool run(const Variables<T>& v, const PointColumns<T>& keys,
           Callback<const SumsBatch<T>&, const MomentTerms<T>&> take) {
    if (v.left_out && (&v.queries != &v.keys || v.left_out != 0)) return false;
    const PointColumns<T> queries = columns_of(v.queries);
    if (!profile.survey(keys.corners, queries.corners, 2 * v.basis.degree())) return false;
    const Terms<T> terms(profile.axes, keys.charges.count() - 1, 2 * v.basis.degree(),
                         v.basis.degree());
    const MomentTerms<T> places(v.basis, terms, profile);
    Summation<T>(profile, terms, tolerance, v.left_out ? keys : queries, keys, executor)
        .template run<Treecode<T>>([&](const SumsBatch<T>& batch) { take(batch, places); });
    return true;
  }
};

}  // namespace nadaraya::detail
