// What the estimators share: a checked copy of the sample, in double.
#pragma once

#include <numeric>
#include <vector>

#include "nadaraya/smooth.hpp"
#include "nadaraya/stats/detail/sample/quantiles.hpp"
#include "nadaraya/stats/options.hpp"

namespace nadaraya::detail {

/// The type in which an estimator answers queries of this type.
template <Dense M>
using AnswerTo = std::conditional_t<std::same_as<ScalarOf<M>, float>, float, double>;

template <Dense Q, class T>
Eigen::VectorX<AnswerTo<Q>> answer(Eigen::VectorX<T>&& results) {
  if constexpr (std::same_as<AnswerTo<Q>, T>) {
    return std::move(results);
  } else {
    return results.template cast<AnswerTo<Q>>();
  }
}

/// Columns that are followed by a line of zeros, so that whole packs can be read.
template <class T>
class PaddedColumns {
 public:
  PaddedColumns() = default;

  /// Only the padding is set.
  PaddedColumns(Index count, Index columns) : numbers_(count + line<T>, columns) {
    for (Index c = 0; c < columns; ++c) std::fill_n(&numbers_(count, c), line<T>, T{0});
  }

  /// From `term(row, column)`.
  template <class Term>
  PaddedColumns(Index count, Index columns, const Term& term) : PaddedColumns(count, columns) {
    for (Index c = 0; c < columns; ++c) {
      for (Index i = 0; i < count; ++i) numbers_(i, c) = term(i, c);
    }
  }

  template <class M>
  explicit PaddedColumns(const M& values) : PaddedColumns(values.rows(), values.cols()) {
    numbers_.topRows(values.rows()) = values;
  }

  [[nodiscard]] Index rows() const { return std::max<Index>(0, stride() - line<T>); }
  [[nodiscard]] Index cols() const { return numbers_.cols(); }
  [[nodiscard]] Index stride() const { return numbers_.rows(); }
  [[nodiscard]] const T* column(Index c) const { return numbers_.data() + c * stride(); }
  T& operator()(Index row, Index c) { return numbers_(row, c); }
  T operator()(Index row, Index c) const { return numbers_(row, c); }
  [[nodiscard]] auto all() const { return numbers_.topRows(rows()); }
  [[nodiscard]] Matrix<T> matrix() const { return matrix_of(rows(), cols(), *this); }

  /// The least and the largest number of a column, which must have a row.
  [[nodiscard]] std::pair<T, T> extremes(Index c) const {
    const auto own = Eigen::VectorX<T>::Map(column(c), rows());
    return {own.minCoeff(), own.maxCoeff()};
  }

  void divide(T divisor) { numbers_ /= divisor; }

  [[nodiscard]] bool is_all_finite() const {
    const Index whole = numbers_.size() / line<T> * line<T>;  // the rest is padding
    return all_finite(numbers_.data(), whole);
  }
  [[nodiscard]] bool is_finite_at(Index row) const {
    for (Index c = 0; c < cols(); ++c) {
      if (!is_finite(column(c)[row])) return false;
    }
    return true;
  }

  /// The listed rows.
  [[nodiscard]] NADARAYA_ONCE PaddedColumns pick(const std::vector<Index>& listed) const {
    return {std::ssize(listed), cols(),
            [&](Index i, Index c) { return numbers_(listed.begin()[i], c); }};
  }

 private:
  Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::ColMajor> numbers_;
};

template <Dense M>
PaddedColumns<DoubleFor<M>> padded_copy(const M& data) {
  return PaddedColumns<DoubleFor<M>>(data.template cast<double>());
}

/// A copy of a list that must have a finite number, not negative, for each row of a sample.
template <class T>
Eigen::VectorX<T> one_for_each_row(const char* call, const char* name, const NumberList<T>& list,
                                   Index rows) {
  require(list.size() == rows, call, "there must be ", name, " for each of the ", rows,
          " rows, but there are ", list.size());
  return vector_of(rows, [&](Index i) {
    const T own = list[i];
    require(is_finite(own) && own >= 0, call, name,
            " must be finite and not negative, but that of row ", i, " is ", own);
    return own;
  });
}

template <class Kernel>
void check_estimator_kernel(const char* call, const Kernel& kernel, Index width) {
  const Bandwidth* const bandwidth = bandwidth_of(kernel);
  require(!varies_by_row(bandwidth), call,
          "an estimator's bandwidth is one number or one for each column, and not one for each "
          "query; only a KernelDensity takes one for each key");
  check_kernel(kernel, {call, 1, 1, 1, 1, 1, width, 0});
}

/// Some of the caller's rows, with the index that each had.
template <class T>
struct Locations {
  PaddedColumns<T> x;
  Index given_rows = 0;
  std::vector<Index> origins = {};  // empty if they are all there, in their order

  [[nodiscard]] Index size() const { return x.rows(); }
  [[nodiscard]] Index width() const { return x.cols(); }
  [[nodiscard]] Index origin(Index i) const { return origins.empty() ? i : origins.begin()[i]; }

  [[nodiscard]] Locations pick(const std::vector<Index>& listed) const {
    Locations some{x.pick(listed), given_rows, listed};
    for (Index& i : some.origins) i = origin(i);
    return some;
  }

  /// The rows in the order of a k-d tree, in which the tiles can skip what is out of reach.
  [[nodiscard]] std::vector<Index> spatial_order(const Bandwidth* bandwidth) const {
    std::vector<OrderedPoint> points(static_cast<std::size_t>(size()));
    for (Index i = 0; OrderedPoint & point : points) point.index = i++;
    const Matrix<T> rows = x.matrix();
    Matrix<T> sorted(size(), width());
    sort_in_space(rows.data(), width(), bandwidth, points, sorted.data());
    std::vector<Index> order(points.size());
    for (std::size_t i = 0; i < order.size(); ++i) order[i] = points[i].index;
    return order;
  }

  /// Puts the results for these rows in the caller's order. Rows that were left out get `fill`.
  template <class Out, int Width, int Order>
  [[nodiscard]] auto restored(Eigen::Matrix<T, Eigen::Dynamic, Width, Order> results,
                              Out fill = not_a_number<Out>()) const
      -> Eigen::Matrix<Out, Eigen::Dynamic, Width, Order> {
    if constexpr (std::same_as<Out, T>) {
      if (origins.empty() && size() == given_rows) return results;
    }
    Eigen::Matrix<Out, Eigen::Dynamic, Width, Order> out(given_rows, results.cols());
    if (size() < given_rows) std::fill_n(out.data(), out.size(), fill);
    for (Index i = 0; i < size(); ++i) {
      for (Index c = 0; c < out.cols(); ++c) out(origin(i), c) = static_cast<Out>(results(i, c));
    }
    return out;
  }
};

/// A power of two near the median of some sizes, but such that the largest can be squared.
template <class T>
T unit_of(const Eigen::VectorX<T>& sizes) {
  const T median = nth_smallest(sizes, sizes.size() / 2);
  const T typical = std::max(median, (median > 0 ? 1e-120 : 1) * sizes.maxCoeff());
  return is_finite(typical) && typical > 1e-300 ? std::ldexp(T{1}, std::ilogb(typical)) : 1;
}

template <class Predicate>
std::vector<Index> rows_where(Index count, const Predicate& holds) {
  std::vector<Index> rows;
  for (Index i = 0; i < count; ++i) {
    if (holds(i)) rows.push_back(i);
  }
  return rows;
}

/// The rows in the order of the first column, with ties in that of the next, and so on.
template <class T>
std::vector<Index> order_by(const std::vector<const T*>& columns, Index rows) {
  std::vector<Index> order(static_cast<std::size_t>(rows));
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](Index i, Index j) {
    for (const T* const column : columns) {
      if (column[i] != column[j]) return column[i] < column[j];
    }
    return i < j;
  });
  return order;
}

/// For each row, the sum of the terms of all rows that are more than `radius` away in the caller's
/// order. Those before and after are summed apart, since the total less a row would cancel if that
/// row holds nearly all the weight.
template <class T, class Term>
Eigen::VectorX<T> sums_of_others(const Locations<T>& at, Index radius, const Term& term) {
  const Index rows = at.given_rows;
  // Element i of these sums the rows before i, and those from i on.
  Eigen::VectorX<T> before = Eigen::VectorX<T>::Zero(rows + 1);
  Eigen::VectorX<T> after = before;
  for (Index i = 0; i < at.size(); ++i) after[at.origin(i)] = term(i);
  for (Index i = 0; i < rows; ++i) before[i + 1] = before[i] + after[i];
  for (Index i = rows - 1; i >= 0; --i) after[i] += after[i + 1];
  return vector_of(at.size(), [&](Index i) {
    return before[std::max<Index>(0, at.origin(i) - radius)] +
           after[std::min(rows, at.origin(i) + radius + 1)];
  });
}

/// Rows of no weight are left out, whatever they hold, and the largest weight is 1.
template <class T>
struct Sample {
  Locations<T> at;
  PaddedColumns<T> y;
  Eigen::VectorX<T> given_weights;  // empty if there are none

  Sample() = default;
  Sample(Locations<T> rows, PaddedColumns<T> responses)
      : at(std::move(rows)), y(std::move(responses)) {}

  Sample(const char* call, PaddedColumns<T> x, PaddedColumns<T> responses,
         const SampleWeights* given)
      : at{std::move(x)}, y(std::move(responses)) {
    const Index rows = at.given_rows = size();
    require(rows > 0 && width() > 0, call, "the sample needs a row and a column, but is ", rows,
            " x ", width());
    require(y.rows() == rows, call, "y needs a row for each of the ", rows, " rows of x, but has ",
            y.rows());
    if (given != nullptr) given_weights = one_for_each_row<T>(call, "a weight", *given, rows);
    const auto has_weight = [&](Index i) { return given == nullptr || given_weights[i] > 0; };
    for (Index i = at.x.is_all_finite() && y.is_all_finite() ? rows : 0; i < rows; ++i) {
      require(!has_weight(i) || at.x.is_finite_at(i), call, "row ", i, " of x is not finite");
      require(!has_weight(i) || y.is_finite_at(i), call, "row ", i, " of y is not finite");
    }
    if (given == nullptr) return;
    if (given_weights.minCoeff() == 0) keep(rows_where(rows, has_weight));
    require(size() > 0, call, "all weights are zero");
    given_weights /= given_weights.maxCoeff();
  }

  template <Dense X>
  Sample(const char* call, const X& x, const SampleWeights* given)
      : Sample(call, padded_copy(x), {x.rows(), 0}, given) {}

  [[nodiscard]] Index size() const { return at.size(); }
  [[nodiscard]] Index width() const { return at.width(); }
  [[nodiscard]] T weight(Index i) const { return given_weights.size() > 0 ? given_weights[i] : 1; }
  [[nodiscard]] Eigen::VectorX<T> weights() const {
    return vector_of(size(), [&](Index i) { return weight(i); });
  }
  [[nodiscard]] T total_weight() const {
    return given_weights.size() > 0 ? given_weights.sum() : static_cast<T>(size());
  }

  /// The weighted mean of `term(row)`.
  template <class Term>
  [[nodiscard]] T mean(const Term& term) const {
    return sum_over(size(), [&](Index i) { return weight(i) * term(i); }) / total_weight();
  }

  /// Those of x, and if asked then those of y.
  [[nodiscard]] std::vector<const T*> columns(bool with_y) const {
    std::vector<const T*> all(static_cast<std::size_t>(width() + (with_y ? y.cols() : 0)));
    for (Index c = 0; c < std::ssize(all); ++c)
      all.begin()[c] = c < width() ? at.x.column(c) : y.column(c - width());
    return all;
  }

  [[nodiscard]] SortedValues<T> sorted_column(Index c) const { return {at.x.column(c), weights()}; }

  /// The listed rows, in that order.
  [[nodiscard]] Sample pick(const std::vector<Index>& listed) const {
    Sample some(at.pick(listed), y.pick(listed));
    if (given_weights.size() > 0)
      some.given_weights =
          vector_of(some.size(), [&](Index i) { return weight(listed.begin()[i]); });
    return some;
  }
  NADARAYA_ONCE void keep(const std::vector<Index>& listed) { *this = pick(listed); }

  /// The rows in the order of their numbers, so that nothing depends on the order they came in.
  [[nodiscard]] Sample sorted() const {
    std::vector<const T*> keys = columns(/*with_y=*/true);
    if (given_weights.size() > 0) keys.push_back(given_weights.data());
    return pick(order_by(keys, size()));
  }

  /// In a `sorted` sample, the runs of rows with the same x, and if asked the same y too.
  [[nodiscard]] std::vector<Span> equal_runs(bool with_y) const {
    const std::vector<const T*> keys = columns(with_y);
    std::vector<Span> runs;
    for (Index i = 0; i < size(); ++i) {
      const auto differs = [=](const T* column) { return column[i] != column[i - 1]; };
      if (i == 0 || std::any_of(keys.begin(), keys.end(), differs)) runs.push_back({i, i});
      ++runs.back().end;
    }
    return runs;
  }

  /// Each run as one row, with its total weight and its weighted mean of y. The mean is measured
  /// from the first row, so that it is exact for copies.
  [[nodiscard]] Sample merged(const std::vector<Span>& runs) const {
    if (std::ssize(runs) == size()) return *this;
    std::vector<Index> firsts(runs.size());
    std::transform(runs.begin(), runs.end(), firsts.begin(), [](Span run) { return run.begin; });
    Sample out = pick(firsts);
    out.given_weights.resize(out.size());
    for (Index t = 0; t < out.size(); ++t) {
      const Span run = runs.begin()[t];
      const T total = out.given_weights[t] = sum_over(run, [&](Index i) { return weight(i); });
      for (Index r = 0; r < y.cols(); ++r)
        out.y(t, r) +=
            sum_over(run, [&](Index i) { return weight(i) / total * (y(i, r) - y(run.begin, r)); });
    }
    return out;
  }

  /// Divides y by a power of two, which it returns, so that its squares are in range.
  T normalize_y() {
    const T unit = unit_of(vector_of(size(), [&](Index i) {
      return max_over(y.cols(), [&](Index r) { return std::abs(y(i, r)); });
    }));
    y.divide(unit);
    return unit;
  }
};

}  // namespace nadaraya::detail
