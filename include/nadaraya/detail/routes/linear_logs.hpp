// The linear-time route for a query whose total weight underflows or overflows, from the logs a
// and b of the features. Each feature c has a running maximum of its own, as a softmax does:
//
//   m_c = max_j b_jc,   S_c = sum_j e^(b_jc - m_c) (v_j, 1),   sums = sum_c e^(a_c + m_c) S_c
//
// It goes token by token and in double, so only such queries take it.
#pragma once

#include "nadaraya/detail/adapters/features.hpp"
#include "nadaraya/detail/backward/scratch_rows.hpp"
#include "nadaraya/detail/engine/params.hpp"
#include "nadaraya/detail/engine/running_sums.hpp"
#include "nadaraya/detail/engine/tiling.hpp"

namespace nadaraya::detail {

/// Whether a total is large enough that underflowed features cannot matter, and small enough that
/// none overflowed.
template <class T>
bool is_safe_total(T total) {
  constexpr auto least = static_cast<T>(by_precision<T>(0x1p-64, 0x1p-500));
  return is_finite(total) && least <= total && total <= 1 / least;
}

/// The same for the first row of some sums. Under a total far from 1, the weighted values may leave
/// the range although their mean does not.
template <class T>
bool are_safe(const RunningSums<T>& sums) {
  constexpr auto least = static_cast<T>(by_precision<T>(0x1p-90, 0x1p-900));
  constexpr T margin = 1024;
  if (!is_safe_total(*sums.total)) return false;
  if (*sums.total > margin) return all_finite(sums.values, round_up(sums.width, line<T>));
  return *sums.total >= 1 / margin || std::any_of(sums.values, sums.values + sums.width,
                                                  [](T x) { return std::abs(x) > least; });
}

/// The m and S of the formula, for rows of `width` numbers and one more. Its operations read or
/// write one current row.
template <class T>
class LogSums {
 public:
  LogSums(Index features, Index width, Arena& memory)
      : features_(features),
        width_(width),
        stride_(round_up(width + 1, line<double>)),
        sums_(memory.take<double>(features * stride_)),
        tops_(memory.take<double>(features)),
        weights_(memory.take<double>(features)),
        factors_(memory.take<double>(features)),
        row_(memory.take<double>(stride_)) {}

  void clear() const {
    std::fill_n(sums_, features_ * stride_, 0.0);
    std::fill_n(row_, stride_, 0.0);
    std::fill_n(tops_, features_, lowest);
  }

  [[nodiscard]] const double* row() const { return row_; }
  void set_row(const T* numbers, T last) const { *std::copy_n(numbers, width_, row_) = last; }

  /// Adds the row, with the weights e^(logs + shift).
  void add(const T* logs, double shift) const {
    for (Index c = 0; c < features_; ++c) {
      const double own = logs[c] + shift;
      const double top = std::max(tops_[c], own);
      factors_[c] = tops_[c] - top;
      weights_[c] = own - top;
      tops_[c] = top;
    }
    exponentiate_all(factors_, features_);
    exponentiate_all(weights_, features_);
    transform(Rows<double>{sums_, stride_, features_, stride_},
              [row = row_, factors = factors_, weights = weights_]<class P>(
                  const P& sum, Index c, Index column) NADARAYA_INLINE_LAMBDA {
                return fma(P::load(row + column), P(weights[c]), sum * factors[c]);
              });
  }

  /// max_c (logs + m)
  [[nodiscard]] double top(const T* logs) const {
    double found = lowest;
    for (Index c = 0; c < features_; ++c) found = std::max(found, logs[c] + tops_[c]);
    return found;
  }

  /// Gives each feature the weight e^(logs + m + shift). Only rounding could take that above 1.
  void weigh(const T* logs, double shift) const {
    for (Index c = 0; c < features_; ++c) weights_[c] = std::min(logs[c] + tops_[c] + shift, 0.0);
    exponentiate_all(weights_, features_);
  }

  /// The row becomes the weighted sum of the S_c.
  void mix() const {
    transform(Rows<double>{row_, 0, 1, stride_},
              [sums = sums_, weights = weights_, features = features_, stride = stride_]<class P>(
                  const P&, Index, Index column) NADARAYA_INLINE_LAMBDA {
                P sum(0);
                for (Index c = 0; c < features; ++c)
                  sum = fma(P::load(sums + c * stride + column), P(weights[c]), sum);
                return sum;
              });
    std::fill(row_ + width_ + 1, row_ + stride_, 0.0);
  }

  /// out_c = the weight of c times row . S_c
  void write_dots(T* out) const {
    std::fill_n(factors_, features_, 0.0);
    add_row_products(sums_, stride_, features_, row_, stride_, factors_);
    for (Index c = 0; c < features_; ++c) out[c] = static_cast<T>(weights_[c] * factors_[c]);
  }

 private:
  static constexpr double lowest = std::numeric_limits<double>::lowest();

  Index features_;
  Index width_;
  Index stride_;
  double *sums_, *tops_, *weights_, *factors_, *row_;
};

/// The `LogSums` over the keys of one head of one sequence. A key is added only once a query needs
/// it.
template <class T>
class KeysInLogs {
 public:
  static constexpr Index chunk = 24;

  const FeatureMap<T> map;
  const Index columns;  // of a row that is mapped in place
  const LogSums<T> sums;
  const Packed<T> keys;  // the logs of a chunk
  const Packed<T> values;

  KeysInLogs(const Params<T>& params, const FeatureMap<T>& features, Arena& memory)
      : map(features.in_logs()),
        columns(round_up(std::max(map.size, params.shape.query_dim), line<T>)),
        sums(map.size, params.shape.value_dim, memory),
        keys(take_rows<T>(memory, chunk, columns)),
        values(take_rows<T>(memory, chunk, params.shape.value_dim)),
        params_(params) {}

  void map_in_place(const Packed<T>& some, Index count) const {
    map_rows(map, {some.data, some.row_stride, count, columns}, params_.shape.query_dim);
  }

  void load(const Block& block, Span some) {
    params_.copy_keys(block.sequence->batch, block.kv_head, some, keys);
    params_.copy_values(block.sequence->batch, block.kv_head, some, values);
    map_in_place(keys, some.size());
    loaded_ = some;
  }

  /// Adds the keys up to `end`, which must not fall from one call to the next.
  void add_keys_before(const Block& block, Index end) {
    if (added_ == 0) sums.clear();
    for (Index key = block.keys.begin + added_; key < end; ++key, ++added_) {
      if (!loaded_.contains(key)) load(block, intersect({key, key + chunk}, block.keys));
      sums.set_row(values.address(key - loaded_.begin, 0), 1);
      sums.add(keys.address(key - loaded_.begin, 0), 0);
    }
  }

  /// Sets the first row of `to`, for a query with these logs.
  void answer(const T* logs, const RunningSums<T>& to) const {
    const double top = sums.top(logs);
    sums.weigh(logs, -top);
    sums.mix();
    // The maximum is rounded to T, and the sums make up for that.
    constexpr double most = std::numeric_limits<T>::max();
    *to.running_max = static_cast<T>(std::clamp(top, -most, most));
    const double rest = std::exp(std::clamp(top - *to.running_max, -1.0, 1.0));
    for (Index c = 0; c < to.width; ++c) to.values[c] = static_cast<T>(sums.row()[c] * rest);
    *to.total = static_cast<T>(sums.row()[to.width] * rest);
  }

 private:
  const Params<T>& params_;
  Span loaded_;
  Index added_ = 0;
};

}  // namespace nadaraya::detail
