// The variances of an iterative process at many queries, without a solve for each.
//
// Any predictor a . y has a variance of its error that is too large by r^T C^-1 r, with r = k_q - C
// a. The best predictor from a few global sums S^T y and the query's nearest rows has a known
// variance, and leaves little of that excess. For z with the covariance P of the sketch, the excess
// is the mean of (r . C^-1 z) (r . P^-1 z), so a few solves estimate it for all queries, each with
// a standard error. A query whose error is too large gets more neighbours, then more samples, and
// last its own solve.
#pragma once

#include "nadaraya/stats/detail/process/solver.hpp"

namespace nadaraya::detail {

template <class T>
class SampledVariances {
 public:
  /// Of a variance. That of a standard deviation is half of it.
  static constexpr T most_relative_error = 0.015;

  SampledVariances(const Solver<T>& solver, const Matrix<T>& at)
      : solver_(solver), at_(at), source_(scrambled(solver.limits.seed + 3)) {}

  Eigen::VectorX<T> find() {
    found_ = process_.prior.variances(at_);
    std::vector<Index> open = rows_where(at_.rows(), [](Index) { return true; });
    if (at_.rows() > solver_.batch && find_sums()) {
      const Probes first = draw_probes();
      open.clear();
      // So many queries at a time bound the memory of their predictors.
      for (Index begin = 0; begin < at_.rows(); begin += 1 << 15)
        estimate(intersect({begin, begin + (1 << 15)}, {0, at_.rows()}), first, open);
    }
    solver_.for_each_batch(rows_at(at_, open), 1e-4,
                           [&](Span own, const Matrix<T>& /*columns*/, const Solves<T>& solves) {
                             for (Index c = 0; c < own.size(); ++c)
                               found_[open.begin()[own.begin + c]] -=
                                   solves.columns.begin()[c].explained;
                           });
    return found_;
  }

 private:
  /// With half as many, one excess in a hundred would seem less than half of what it is.
  static constexpr Index probe_count = 64;

  /// W = [C^-1 z, P^-1 z], C W, and S^T C W.
  struct Probes {
    Matrix<T> solved, images, in_sums;
  };

  /// a is `shares` on the `rows`, plus S times `of_sums`.
  struct Predictor {
    Index query;
    std::vector<Index> rows = {};
    Matrix<T> shares = {}, of_sums = {};
    T variance = 0;
    T samples = 0, sum = 0, sum_of_squares = 0;  // of the excess

    [[nodiscard]] T estimate() const { return variance - sum / samples; }
    /// The spread of a few products of normal numbers is often too small. The true one is at least
    /// sqrt(2) times their mean.
    [[nodiscard]] T error() const {
      const T spread = (sum_of_squares - sum * sum / samples) / (samples - 1);
      return std::sqrt(std::max(spread, 2 * squared(sum / samples)) / samples);
    }
  };

  /// S spans D^-1 L, which would be all that a process of that low rank needs, and S^T C S = I.
  bool find_sums() {
    const Sketch<T>& sketch = solver_.sketch;
    const RowBlocks rows{process_.x.rows(), solver_.executor};
    sums_ = Matrix<T>::Zero(rows.rows, sketch.rank());
    rows.for_each([&](Index b) {
      add_rows<T>(sums_, rows[b].begin, 1, sketch[b].rest.solve(sketch[b].factor));
    });
    images_ = solver_.times(sums_);
    const Matrix<T> gram = inner_products(sums_, images_);
    const auto ridge = vector_of(gram.rows(), [&](Index i) { return 1e-12 * gram(i, i); });
    const auto root = InverseRoot<T>::of(gram, ridge);
    if (!root) return false;
    ridge_ = matrix_of(gram.rows(), gram.rows(),
                       [&](Index i, Index j) { return root->root(i, j) * std::sqrt(ridge[j]); });
    rows.for_each([&](Index b) {
      for (Matrix<T>* const all : {&sums_, &images_}) {
        const Matrix<T> some = product<T>({*all, rows[b]}, transposed(root->root));
        std::copy_n(some.data(), some.size(), all->data() + rows[b].begin * all->cols());
      }
    });
    return true;
  }

  /// a^T b
  [[nodiscard]] Matrix<T> inner_products(const Matrix<T>& a, const Matrix<T>& b) const {
    const RowBlocks rows{a.rows(), solver_.executor};
    return rows.sum<T>(a.cols(), b.cols(), [&](Index i, Matrix<T>& sum) {
      add_rows<T>(sum, 0, 1, product<T>(Operand<T>(a, rows[i]).transposed(), {b, rows[i]}));
    });
  }

  Probes draw_probes() {
    const Matrix<T> z =
        solver_.sketch.draw(process_.x.rows(), probe_count, source_, solver_.executor);
    const Solves<T> solves = solver_.solve_probes(z);
    const Matrix<T> guesses = solver_.precondition(z);
    const Matrix<T> images = solver_.times(guesses);
    constexpr Index half = probe_count;
    Probes all{matrix_of(z.rows(), 2 * half,
                         [&](Index i, Index c) {
                           return c < half ? solves.solutions(i, c) : guesses(i, c - half);
                         }),
               matrix_of(z.rows(), 2 * half,
                         [&](Index i, Index c) {
                           return c < half ? z(i, c) - solves.residuals(i, c) : images(i, c - half);
                         }),
               {}};
    all.in_sums = inner_products(sums_, all.images);
    return all;
  }

  /// Adds the queries that need their own solves to `left`.
  void estimate(Span some, const Probes& first, std::vector<Index>& left) {
    std::vector<Predictor> open;
    for (Index query = some.begin; query < some.end; ++query) open.push_back({query});
    for (const Index neighbors : {32, 128, 512}) {
      if (open.empty()) return;
      predict(open, neighbors);
      sample(open, first);
    }
    // A sample costs as much as a query's solve, and an error falls with the root of their number.
    const auto gains = [&] {
      const auto is_near = [&](const Predictor& p) {
        const T needed = p.samples * squared(p.error() / most_relative_error / p.estimate());
        return needed - p.samples < static_cast<T>(open.size()) / 2;
      };
      return std::ssize(open) > 2 * probe_count &&
             2 * std::count_if(open.begin(), open.end(), is_near) > std::ssize(open) &&
             open[0].samples < 4096;
    };
    while (gains()) sample(open, draw_probes());
    for (const Predictor& p : open) left.push_back(p.query);
  }

  [[nodiscard]] Matrix<T> queries_of(const std::vector<Predictor>& open) const {
    return matrix_of(std::ssize(open), at_.cols(),
                     [&](Index i, Index c) { return at_(open.begin()[i].query, c); });
  }

  /// Conditions on the sums, and then on the neighbours. With t = S^T k_q and Y = C S, the sums
  /// leave the covariances k_qq - t . t, k_Nq - Y_N t and C_NN - Y_N Y_N^T.
  void predict(std::vector<Predictor>& open, Index neighbors) const {
    const Prior<T>& prior = process_.prior;
    const Matrix<T> queries = queries_of(open);
    const Matrix<T> t = solver_.across(queries, sums_);
    const Matrix<Index> nearest =
        prior.covariance->nearest(queries, process_.x, neighbors, solver_.executor);
    solver_.executor.parallel_for(queries.rows(), [&](Index i) {
      Predictor& p = open.begin()[i] = {open.begin()[i].query};
      p.of_sums = rows_in(t, {i, i + 1});
      p.variance = found_[p.query] - squared_row(t, i);
      p.rows.assign(&nearest(i, 0), std::find(&nearest(i, 0), &nearest(i, 0) + neighbors, -1));
      const Matrix<T> points = rows_at(process_.x, p.rows);
      const Matrix<T> own = rows_at(images_, p.rows);
      Matrix<T> rest = prior.between(points, points);
      // A sum may be that of one row alone, which would leave this singular.
      const auto noise_at = [&](Index j) { return process_.noise[p.rows.begin()[j]]; };
      const auto noise = vector_of(rest.rows(), [&](Index j) {
        return 1.0001 * noise_at(j) + Sketch<T>::jitter * rest(j, j);
      });
      add_rows<T>(rest, 0, -1, product<T>(own, transposed(own)));
      Matrix<T> with_query = prior.between(points, rows_in(queries, {i, i + 1}));
      add_rows<T>(with_query, 0, -1, product<T>(own, transposed(p.of_sums)));
      const auto root = InverseRoot<T>::of(rest, noise);
      p.shares = root ? root->solve(with_query) : Matrix<T>::Zero(rest.rows(), 1);
      p.variance -= column_dots(p.shares, with_query)[0];
      add_rows<T>(p.of_sums, 0, -1, product<T>(transposed(p.shares), own));
      // The two ridges have shaped the predictor, but are no part of its error.
      p.variance -= sum_over(
          rest.rows(), [&](Index j) { return (noise[j] - noise_at(j)) * squared(p.shares(j, 0)); });
      p.variance -= squared_row(product<T>(p.of_sums, ridge_), 0);
    });
  }

  /// Adds the samples of some probes, and settles the queries whose error is then small enough.
  void sample(std::vector<Predictor>& open, const Probes& probes) {
    const Matrix<T> with_queries = solver_.across(queries_of(open), probes.solved);
    solver_.executor.parallel_for(std::ssize(open), [&](Index i) {
      Predictor& p = open.begin()[i];
      Matrix<T> r = rows_in(with_queries, {i, i + 1});
      add_rows<T>(r, 0, -1, product<T>(transposed(p.shares), rows_at(probes.images, p.rows)));
      add_rows<T>(r, 0, -1, product<T>(p.of_sums, probes.in_sums));
      for (Index c = 0; c < probe_count; ++c) {
        const T excess = r(0, c) * r(0, probe_count + c);
        p.samples += 1;
        p.sum += excess;
        p.sum_of_squares += excess * excess;
      }
    });
    std::erase_if(open, [&](const Predictor& p) {
      const bool is_settled = p.error() <= most_relative_error * p.estimate();
      if (is_settled) found_[p.query] = p.estimate();
      return is_settled;
    });
  }

  Solver<T> solver_;
  const Posterior<T>& process_ = solver_.process;
  const Matrix<T>& at_;
  NormalSource<T> source_;
  Eigen::VectorX<T> found_;  // the prior variance, until a query is settled
  Matrix<T> sums_;           // S
  Matrix<T> images_;         // C S
  Matrix<T> ridge_;          // R, where S^T C S is in truth I - R R^T
};

}  // namespace nadaraya::detail
