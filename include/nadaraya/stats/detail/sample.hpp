// What the estimators share: a checked copy of the sample, in double and in spatial order.
#pragma once

#include <vector>

#include "nadaraya/masks/position.hpp"
#include "nadaraya/smooth.hpp"
#include "nadaraya/stats/detail/moments.hpp"
#include "nadaraya/stats/options.hpp"

namespace nadaraya::detail {

/// The type in which an estimator answers queries of this type.
template <Dense M>
using AnswerTo = std::conditional_t<std::same_as<ScalarOf<M>, float>, float, double>;

/// The layout of `Variables`, whatever Eigen's default order is.
template <class T>
using Columns = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::ColMajor>;

template <Dense M>
Matrix<DoubleFor<M>> finite_copy(const char* call, const char* name, const M& data) {
  Matrix<DoubleFor<M>> copy = data.template cast<double>();
  require_finite_rows(call, name, copy);
  return copy;
}

template <class Kernel>
void check_estimator_kernel(const char* call, const Kernel& kernel, Index width) {
  const Bandwidth* const bandwidth = bandwidth_of(kernel);
  require(
      bandwidth == nullptr || !bandwidth->is_per_query(), call,
      "an estimator's bandwidth is one number or one for each column, and not one for each query");
  check_kernel(kernel, {call, 1, 1, 1, 1, 1, width, 0});
}

/// Rows in spatial order, with the index that each had.
template <class T>
struct OrderedRows {
  Matrix<T> points;
  std::vector<Index> origins;

  OrderedRows() = default;

  /// Takes the rows for which `is_wanted(index)` holds.
  template <class Predicate>
  OrderedRows(const Matrix<T>& rows, const Predicate& is_wanted, const Bandwidth* bandwidth) {
    std::vector<OrderedPoint> order;
    for (Index i = 0; i < rows.rows(); ++i) {
      if (is_wanted(i)) order.push_back({{}, i});
    }
    points.resize(std::ssize(order), rows.cols());
    sort_in_space(rows.data(), rows.cols(), bandwidth, order, points.data());
    for (const OrderedPoint& point : order) origins.push_back(point.index);
  }

  /// Puts a result for each of these rows back among `count`, of which the others are NaN.
  template <class Out>
  [[nodiscard]] Matrix<Out> restored(const Matrix<T>& results, Index count) const {
    Matrix<Out> out = Matrix<Out>::Constant(count, results.cols(), not_a_number<Out>());
    for (Index i = 0; const Index origin : origins)
      out.row(origin) = results.row(i++).template cast<Out>();
    return out;
  }
};

/// Rows of no weight are left out, whatever they hold, and the weights have a mean of 1.
template <class T>
class Sample : public OrderedRows<T> {
  using Base = OrderedRows<T>;

 public:
  using Base::origins;
  using Base::points;

  Sample() = default;

  Sample(const char* call, const Matrix<T>& x, const Matrix<T>& y,
         const std::optional<SampleWeights>& given, const Bandwidth* bandwidth)
      : is_weighted_(given.has_value()) {
    const SampleWeights weights = given.value_or(SampleWeights());
    require(x.rows() > 0 && x.cols() > 0, call, "the sample needs a row and a column, but is ",
            x.rows(), " x ", x.cols());
    require(y.rows() == x.rows(), call, "y needs a row for each of the ", x.rows(),
            " rows of x, but has ", y.rows());
    require(!is_weighted_ || weights.size() == x.rows(), call,
            "there must be a weight for each of the ", x.rows(), " rows, but there are ",
            weights.size());
    const auto weight = [&](Index i) { return is_weighted_ ? weights[i] : 1; };
    for (Index i = 0; i < weights.size(); ++i)
      require(is_finite(weights[i]) && weights[i] >= 0, call,
              "a weight must be finite and not negative, but that of row ", i, " is ", weights[i]);
    for (Index i = 0; i < x.rows(); ++i) {
      require(weight(i) == 0 || is_finite_row(x, i), call, "row ", i, " of x is not finite");
      require(weight(i) == 0 || is_finite_row(y, i), call, "row ", i, " of y is not finite");
    }
    static_cast<Base&>(*this) = {x, [&](Index i) { return weight(i) > 0; }, bandwidth};

    require(size() > 0, call, "all weights are zero");

    columns_.setZero(size() + line<double>, 1 + width() + y.cols());
    for (Index i = 0; const Index origin : origins) columns_(i++, 0) = weight(origin);
    columns_.col(0) /= columns_.col(0).maxCoeff();
    columns_.col(0) /= this->weights().mean();
    if (is_weighted_) {
      log_weights_.setZero(columns_.rows());
      log_weights_.head(size()) = this->weights().unaryExpr([](T w) { return std::log(w); });
    }
    columns_.block(0, 1, size(), width()) = points;
    for (Index i = 0; const Index origin : origins)
      columns_.row(i++).tail(y.cols()) = y.row(origin);
  }

  [[nodiscard]] Index size() const { return points.rows(); }
  [[nodiscard]] Index width() const { return points.cols(); }
  [[nodiscard]] Index responses() const { return columns_.cols() - 1 - width(); }
  [[nodiscard]] Eigen::Map<const Eigen::VectorX<T>> weights() const {
    return {columns_.data(), size()};
  }
  [[nodiscard]] Matrix<T> y() const { return columns_.topRightCorner(size(), responses()); }

  [[nodiscard]] Variables<T> variables(int degree, const Matrix<T>& centres) const {
    const Index stride = columns_.rows();
    return {columns_.data() + stride,
            columns_.data() + (1 + width()) * stride,
            is_weighted_ ? columns_.data() : nullptr,
            stride,
            degree * width(),
            responses(),
            centres.data(),
            log_weights_.data()};
  }

  /// The finite rows of some queries. Throws unless they have the sample's width.
  template <Dense M>
  Base queries(const char* call, const M& data, const Bandwidth* bandwidth) const {
    require_columns(call, "the queries", data, width());
    const Matrix<T> rows = data.template cast<double>();
    return {rows, [&](Index i) { return is_finite_row(rows, i); }, bandwidth};
  }

 private:
  Eigen::VectorX<T> log_weights_;
  Columns<T> columns_;  // the weights, x and y
  bool is_weighted_ = false;
};

/// Calls `pass(schedule)` on the tiles of a kernel.
template <class T, class Kernel, class Pass>
void with_schedule(const char* call, const Matrix<T>& queries, const Matrix<T>& keys,
                   const Kernel& kernel, bool leave_one_out, const AnyExecutor& executor,
                   const Pass& pass) {
  with_call<Function::weights, void>(
      call, const_view_of(queries), view_keys(keys),
      [&](Call<T>& bound) {
        bound.params.executor = executor;
        pass(Schedule<T>(bound.params, bound.workspace));
      },
      kernel, leave_one_out ? std::optional(LeaveOneOut{}) : std::nullopt);
}

/// Checks a sample, drops its rows of no weight, and sorts the others by their numbers.
template <class T>
void sort_rows(const char* call, Matrix<T>& x, Matrix<T>& y,
               std::optional<SampleWeights>& weights) {
  const std::vector<Index> used = Sample<T>(call, x, y, weights, nullptr).origins;
  std::vector<std::vector<T>> rows;
  for (const Index i : used) {
    rows.emplace_back(x.data() + i * x.cols(), x.data() + (i + 1) * x.cols());
    rows.back().insert(rows.back().end(), y.data() + i * y.cols(), y.data() + (i + 1) * y.cols());
    rows.back().push_back(weights ? (*weights)[i] : 1);
  }
  std::sort(rows.begin(), rows.end());
  x.resize(std::ssize(rows), x.cols());
  y.resize(std::ssize(rows), y.cols());
  std::vector<T> sorted_weights;
  for (Index i = 0; const std::vector<T>& row : rows) {
    std::copy_n(row.begin(), x.cols(), x.data() + i * x.cols());
    std::copy_n(row.begin() + x.cols(), y.cols(), y.data() + i++ * y.cols());
    sorted_weights.push_back(row.back());
  }
  if (weights) weights.emplace(std::move(sorted_weights));
}

}  // namespace nadaraya::detail
