// The backward pass for a `Tolerance`, as three fast sums. With the keys' weights b_j, the queries'
// totals Z_i, the falling profile f = -dw / dr^2, and t_ij = (g_i . v_j - d_i) b_j / Z_i:
//
//   a query gets  2 / h^2 sum_j f_ij t_ij (k_j - q_i),
//   a key gets    2 / h^2 sum_i f_ij t_ij (q_i - k_j),
//   a value gets  b_j sum_i w_ij g_i / Z_i,  and a key's bias  sum_i w_ij t_ij.
//
// In the last two sums the queries play the keys, so each key's error is held against its own
// total.
#pragma once

#include "nadaraya/detail/backward/params.hpp"
#include "nadaraya/detail/routes/fast_summation.hpp"

namespace nadaraya::detail {

/// Nearer than this, a slope that comes through a square root is only rounding.
inline constexpr double least_sloped_square = 1e-8;

/// The kernel with f for its profile.
template <class K, class T = DoubleFor<K>>
RadialKernel<T> slope_kernel(const K& kernel) {
  RadialKernel<T> slope = radial_kernel(kernel);
  if constexpr (HasRadialProfile<K>) {
    slope.apply = [](const void* self, const Scores<T>& scores) {
      transform(scores, [self]<class P>(const P& r2, Index, Index) NADARAYA_INLINE_LAMBDA {
        const K& own = *static_cast<const K*>(self);
        const P fall =
            -Dual<P>(profile<T>(own, Dual<P>(larger(r2, P(least_sloped_square)), P(1)))).slope;
        if constexpr (gives_logs<K, T>) {
          return P(profile<T>(own, r2)) + log(fall);
        } else {
          return fall;
        }
      });
    };
  }
  return slope;
}

/// One query head of a sequence.
template <class T>
class SummedGradients {
  using Wide = DoubleFor<T>;

 public:
  SummedGradients(const Params<T>& params, const BackwardParams<T>& back, const Sequence& sequence,
                  Index head)
      : params_(params), back_(back), sequence_(sequence), head_(head) {}

  /// Returns false if the exact route has to do it. It changes no gradient.
  bool sum(const Profile<Wide>& weight, const Profile<Wide>& slope, Wide tolerance) {
    const bool leaves_one_out = !params_.masks.empty();
    if (!read_keys() || !read_queries(tolerance) ||
        (leaves_one_out &&
         !std::equal(keys_.data(), keys_.data() + axes_ * key_count_, queries_.data())))
      return false;
    const auto sums_of = [&](const Profile<Wide>& profile, const Terms<Wide>& terms) {
      return LogWeightedSums<Wide>(profile, terms, tolerance, leaves_one_out,
                                   params_.kernel.skipping != nullptr, params_.executor);
    };
    const WeightedPoints<Wide> as_keys{queries_.data(), query_count_, query_logs_.data()};
    const Index degree = back_.wanted.kernel && slope.bandwidth != nullptr ? 2 : 1;
    const Terms<Wide> over_keys(axes_, values_, degree, degree);
    const Terms<Wide> over_queries(axes_, values_ + 1, 1, 1);
    const Terms<Wide> plain(axes_, values_ + 1);
    auto first = sums_of(slope, over_keys), second = sums_of(slope, over_queries),
         third = sums_of(weight, plain);
    if (!first.run(queries_.data(), query_count_, {keys_.data(), key_count_, key_logs_.data()}) ||
        !second.run(keys_.data(), key_count_, as_keys) ||
        !third.run(keys_.data(), key_count_, as_keys))
      return false;
    finish_queries(first, over_keys, slope);
    finish_keys(second, over_queries, slope, third);
    return true;
  }

  void add(double* parameters) const {
    const Index batch = sequence_.batch;
    const Index kv_head = head_ / params_.shape.group();
    for (Index i = 0; i < query_count_ * axes_; ++i)
      back_.of_queries(batch, head_, sequence_.queries.begin + i / axes_, i % axes_) +=
          static_cast<T>(of_queries_[i]);
    for (Index j = 0; j < key_count_; ++j) {
      const Index key = sequence_.keys.begin + j;
      const Wide* own = of_keys_.data() + j * (axes_ + values_ + 1);
      for (Index c = 0; c < axes_; ++c)
        back_.of_keys(batch, kv_head, key, c) += static_cast<T>(*own++);
      for (Index c = 0; c < values_; ++c)
        back_.of_values(batch, kv_head, key, c) += static_cast<T>(*own++);
      if (back_.of_key_bias != nullptr && params_.key_bias)
        row_of_key_bias(back_.of_key_bias, *params_.key_bias, batch, head_)[key] += *own;
    }
    const Index count = back_.wanted.kernel ? back_.kernel.parameter_count : 0;
    for (Index c = 0; c < axes_ && count > 0; ++c) parameters[c % count] += of_bandwidths_[c];
  }

 private:
  static bool are_finite(const Array<Wide>& numbers) {
    return std::all_of(numbers.begin(), numbers.end(), [](Wide x) { return is_finite(x); });
  }

  bool read_keys() {
    keys_.assign((axes_ + values_) * key_count_);
    const Index stride = round_up(std::max(axes_, values_), line<T>);
    Array<T> rows(batch_points * stride);
    for (Index first = 0; first < key_count_; first += batch_points) {
      const Span some = Tiling::piece(sequence_.keys, batch_points, first / batch_points);
      for (const bool of_values : {false, true}) {
        const Index width = of_values ? values_ : axes_;
        params_.keys.copy(sequence_.batch, head_ / params_.shape.group(), some, of_values, width,
                          {rows.data(), stride});
        for (Index c = 0; c < width; ++c) {
          for (Index j = 0; j < some.size(); ++j)
            keys_[(c + (of_values ? axes_ : 0)) * key_count_ + first + j] = rows[j * stride + c];
        }
      }
    }
    return are_finite(keys_) && read_key_logs(params_, sequence_, head_, key_logs_);
  }

  /// A query's values are its g and its d over their size, and its weight is that size over Z.
  bool read_queries(Wide tolerance) {
    queries_.assign((axes_ + values_ + 1) * query_count_);
    query_logs_.assign(query_count_);
    Array<T> g(values_);
    for (Index i = 0; i < query_count_; ++i) {
      const Index query = sequence_.queries.begin + i;
      const Index index = row_index(params_.shape, sequence_, query, head_);
      for (Index c = 0; c < axes_; ++c)
        queries_[c * query_count_ + i] = params_.queries.view.get(sequence_.batch, head_, query, c);
      for (Index c = 0; c < values_; ++c)
        g[c] = static_cast<T>(back_.gradient.view.get(sequence_.batch, head_, query, c));
      const Wide dot = back_.find_dot(index, g.data(), sequence_.batch, head_, query);
      const Normalizer<T> by = back_.normalizer_at(index);
      const Wide size = std::abs(dot) + sum_over(values_, [&](Index c) { return std::abs(g[c]); });
      query_logs_[i] = log_of_nothing;
      if (by.is_empty || size == 0) continue;
      // The log of a far query's total is large, and T has rounded it. Only the exact route repeats
      // that rounding in each score, where it cancels.
      if (std::abs(by.shift) * std::numeric_limits<T>::epsilon() > std::max(tolerance, 1e-3))
        return false;
      query_logs_[i] = std::log(size) - by.shift - std::log(Wide{by.divisor});
      for (Index c = 0; c <= values_; ++c)
        queries_[(axes_ + c) * query_count_ + i] = (c < values_ ? g[c] : dot) / size;
    }
    return are_finite(queries_) && are_finite(query_logs_);
  }

  static Wide factor_of(Wide log_sum, Wide log_weight) {
    return is_something(log_sum) && is_something(log_weight) ? std::exp(log_sum + log_weight) : 0;
  }

  /// Where a row has the terms of a power of the gap on one axis.
  static Index place_of(const Terms<Wide>& terms, Index axis, Index power) {
    Index powers[most_axes] = {};
    powers[axis] = power;
    return 1 + terms.find(powers);
  }

  /// sum_c v_jc terms[1 + c] - terms[1 + values]: the t of a key, from sums over the queries.
  [[nodiscard]] Wide against_value(const Wide* terms, Index j) const {
    return sum_over(values_,
                    [&](Index c) { return keys_[(axes_ + c) * key_count_ + j] * terms[1 + c]; }) -
           terms[1 + values_];
  }

  void finish_queries(const LogWeightedSums<Wide>& sums, const Terms<Wide>& terms,
                      const Profile<Wide>& profile) {
    of_queries_.assign(query_count_ * axes_);
    for (Index c = 0; c < axes_; ++c) {
      const Wide h = profile.bandwidths[c];
      const Wide unit = sums.unit(c) / h;
      for (Index power = 1; power <= terms.degree; ++power) {
        const Index place = place_of(terms, c, power);
        for (Index i = 0; i < query_count_; ++i) {
          const Wide* const own = sums.row(i) + place;
          const auto value = [&](Index column) {
            return queries_[(axes_ + column) * query_count_ + i];
          };
          const Wide sum =
              sum_over(values_, [&](Index column) { return value(column) * own[1 + column]; }) -
              value(values_) * own[0];
          const Wide gradient = 2 * unit / h * factor_of(sums.row(i)[0], query_logs_[i]) * sum;
          power == 1 ? of_queries_[i * axes_ + c] = gradient : of_bandwidths_[c] += unit * gradient;
        }
      }
    }
  }

  void finish_keys(const LogWeightedSums<Wide>& sloped, const Terms<Wide>& terms,
                   const Profile<Wide>& profile, const LogWeightedSums<Wide>& plain) {
    of_keys_.assign(key_count_ * (axes_ + values_ + 1));
    for (Index j = 0; j < key_count_; ++j) {
      Wide* own = of_keys_.data() + j * (axes_ + values_ + 1);
      const Wide of_slopes = factor_of(sloped.row(j)[0], key_logs_[j]);
      const Wide of_weights = factor_of(plain.row(j)[0], key_logs_[j]);
      for (Index c = 0; c < axes_; ++c)
        *own++ = 2 * sloped.unit(c) / profile.bandwidths[c] / profile.bandwidths[c] * of_slopes *
                 against_value(sloped.row(j) + place_of(terms, c, 1), j);
      for (Index c = 0; c < values_; ++c) *own++ = of_weights * plain.row(j)[2 + c];
      *own = of_weights * against_value(plain.row(j) + 1, j);
    }
  }

  const Params<T>& params_;
  const BackwardParams<T>& back_;
  const Sequence& sequence_;
  Index head_;
  Index axes_ = params_.shape.query_dim;
  Index values_ = params_.shape.value_dim;
  Index query_count_ = sequence_.queries.size();
  Index key_count_ = sequence_.keys.size();
  Array<Wide> queries_, query_logs_, keys_, key_logs_;
  Array<Wide> of_queries_;
  Array<Wide> of_keys_;  // each key's, then its value's, then its bias's
  Wide of_bandwidths_[most_axes] = {};
};

/// Returns false, with nothing added, if the sequence needs an exact route.
template <class T>
bool add_gradients_with_tolerance(const RadialKernel<DoubleFor<T>>& weight,
                                  const RadialKernel<DoubleFor<T>>& slope, double tolerance,
                                  const Params<T>& params, const BackwardParams<T>& back,
                                  const Sequence& sequence, double* parameters) {
  const auto of_weight = profile_for(weight, tolerance, params, sequence);
  const auto of_slope = profile_for(slope, tolerance, params, sequence);
  const Index bandwidths = weight.bandwidth != nullptr ? weight.bandwidth->size() : 0;
  if (!of_weight || !of_slope || (back.wanted.kernel && back.kernel.parameter_count > bandwidths))
    return false;
  // A slope that still changes so near to 0 is not finite there, as that of exp(-r).
  DoubleFor<T> logs[line<double>] = {least_sloped_square, 4 * least_sloped_square};
  of_slope->logs(logs, 2);
  if (!is_finite(logs[0] - logs[1]) || std::abs(logs[0] - logs[1]) > 1e-3) return false;
  std::deque<SummedGradients<T>> heads;
  for (Index head = 0; head < params.shape.heads; ++head) {
    if (!heads.emplace_back(params, back, sequence, head).sum(*of_weight, *of_slope, tolerance))
      return false;
  }
  for (const SummedGradients<T>& head : heads) head.add(parameters);
  return true;
}

}  // namespace nadaraya::detail
