// A kernel on a sample: the weighted sums that every estimator is made of, by the route that suits.
#pragma once

#include "nadaraya/stats/detail/sums/coordinates.hpp"
#include "nadaraya/stats/detail/sums/crowds.hpp"
#include "nadaraya/stats/detail/sums/neighbors.hpp"
#include "nadaraya/stats/detail/sums/settings.hpp"

namespace nadaraya::detail {

/// The score of each row with itself: its log weight if the kernel gives logs, and else its weight.
template <class K, class T>
Eigen::VectorX<T> own_scores(const K& kernel, const Matrix<T>& rows) {
  Eigen::VectorX<T> scores(rows.rows());
  if constexpr (HasGeometry<K, SquaredDistance>) {
    scores.setConstant(static_cast<T>(profile<T>(kernel, T{0})));
  } else {
    for (Index first = 0; first < rows.rows(); first += 16) {
      const Matrix<T> few = rows.middleRows(first, std::min<Index>(16, rows.rows() - first));
      if constexpr (gives_logs<K, T>) {
        scores.segment(first, few.rows()) = log_weights(few, few, kernel).diagonal();
      } else {
        scores.segment(first, few.rows()) = weights(few, few, kernel, Unnormalized{}).diagonal();
      }
    }
  }
  return scores;
}

/// The weights, and beside them their logs.
template <class T>
PaddedColumns<T> with_logs(const Eigen::VectorX<T>& weights) {
  Columns<T> both(weights.size(), 2);
  both << weights, weights.unaryExpr([](T w) { return w > 0 ? std::log(w) : minus_infinity<T>(); });
  return PaddedColumns<T>(both);
}

template <class K>
class Smoother {
  using T = DoubleFor<K>;

 public:
  /// What one pass sums. With `left_out`, the queries are rows of the sample, and each leaves out
  /// itself and so many rows before and after it in the caller's order.
  struct Pass {
    const Locations<T>& at;
    const Basis& basis;
    const AnyExecutor& executor;
    std::optional<Index> left_out = {};
  };

  Smoother(const char* call, K kernel, Sample<T> sample, const SmootherSettings<K>& settings)
      : call_(call),
        kernel_(detached(std::move(kernel))),
        sample_(std::move(sample)),
        settings_(settings),
        fast_(settings.fast) {
    settings_.weights = nullptr;  // they are borrowed, and the sample has them
    check_estimator_kernel(call, kernel_, sample_.width());
    if (settings.neighbors) {
      neighbors_ = settings.neighbors->count;
      require(HasBandwidth<K>, call, "NearestNeighbors needs a kernel with a Bandwidth");
      require(1 <= neighbors_ && neighbors_ <= sample_.size(), call,
              "the neighbours must be from 1 to ", sample_.size(), ", but are ", neighbors_);
    }
    if (fast_ && !can_sum_fast(*fast_)) fast_.reset();
    if (!fast_) sample_.keep(sample_.at.spatial_order(bandwidth_of(kernel_)));
    if constexpr (HasBandwidth<K>) {
      if (neighbors_ > 0) {
        crowds_ = {sample_.at, neighbors_};
        units_ = in_scale_of(kernel_.bandwidth, Matrix<T>(sample_.at.x.all()), sample_.weights());
      }
    }
    if constexpr (maps_inputs<K>) {
      periods_ = periods_of(kernel_, sample_.at.x);
      if (*std::max_element(periods_.begin(), periods_.end()) == 0)
        mapped_ = PaddedColumns<T>(mapped_rows(kernel_, Matrix<T>(sample_.at.x.all())));
    }
    if (sample_.given_weights.size() > 0) weigh_rows(sample_.given_weights);
  }

  [[nodiscard]] const char* call() const { return call_; }
  [[nodiscard]] const K& kernel() const { return kernel_; }
  [[nodiscard]] const Sample<T>& sample() const { return sample_; }
  [[nodiscard]] Index neighbors() const { return neighbors_; }

  /// Whether the polynomials are in the mapped rows; see coordinates.hpp.
  [[nodiscard]] bool fits_mapped_rows() const { return mapped_.cols() > 0; }
  [[nodiscard]] const PaddedColumns<T>& coordinates() const {
    return fits_mapped_rows() ? mapped_ : sample_.at.x;
  }

  /// The terms of a polynomial. More than `most_terms` would fill the memory with their moments.
  [[nodiscard]] double terms(int degree) const {
    double count = 1;
    for (int i = 1; i <= degree; ++i)
      count = count * static_cast<double>(coordinates().cols() + i) / i;
    return count;
  }
  static constexpr int most_terms = 256;

  [[nodiscard]] Basis basis(int degree) const {
    require(degree < 2 || terms(degree) <= most_terms, call_, "a local polynomial may have ",
            most_terms, " terms, but one of degree ", degree, " in ", coordinates().cols(),
            " columns has ", terms(degree));
    return {coordinates().cols(), degree, neighbors_ > 0 ? &units_ : bandwidth_of(kernel_),
            periods_};
  }

  /// With the same tolerance.
  [[nodiscard]] Smoother with(K kernel, Sample<T> sample, Index neighbors) const {
    SmootherSettings<K> settings = settings_;
    if (neighbors_ > 0) settings.neighbors = {std::clamp<Index>(neighbors, 1, sample.size())};
    return {call_, std::move(kernel), std::move(sample), settings};
  }

  /// As many neighbours as cover the same share of another sample.
  [[nodiscard]] Smoother on(Sample<T> sample) const {
    const Index neighbors = divide_up(neighbors_ * sample.size(), sample_.size());
    return with(kernel_, std::move(sample), neighbors);
  }

  /// The same sample and tolerance.
  template <class Other>
  [[nodiscard]] Smoother<Other> with_kernel(Other kernel) const {
    SmootherSettings<Other> settings;
    if (fast_) {
      settings.fast = {fast_->tolerance,     profile_of<Other>, fast_->moments, fast_->log_totals,
                       fast_->first_moments, fast_->variances,  fast_->suits};
    }
    return {call_, std::move(kernel), sample_, settings};
  }

  /// What the sums multiply each row's kernel weight by. It starts as the sample's weight.
  [[nodiscard]] T row_weight(Index i) const {
    return weights_.cols() > 0 ? weights_.column(0)[i] : 1;
  }
  [[nodiscard]] Eigen::VectorX<T> row_weights() const {
    return Eigen::VectorX<T>::NullaryExpr(sample_.size(), [&](Index i) { return row_weight(i); });
  }
  void weigh_rows(const Eigen::VectorX<T>& weights) { weights_ = with_logs(weights); }

  /// The finite rows of some queries. Throws unless they have the sample's width.
  template <Dense M>
  [[nodiscard]] Locations<T> locate(const M& queries) const {
    require_columns(call_, "the queries", queries, sample_.width());
    Locations<T> at{padded_copy(queries), queries.rows()};
    if (!at.x.is_all_finite())
      at = at.pick(rows_where(at.size(), [&](Index i) { return at.x.is_finite_at(i); }));
    if (fast_) return at;
    return at.pick(at.spatial_order(bandwidth_of(kernel_)));
  }

  /// Calls `finish(query, shift, moments)` for each query, perhaps more than once.
  void moments(const Pass& pass, const PaddedColumns<T>& y, bool are_solved,
               TakeMoments<T> finish) const {
    if (sum_fast(pass, &Fast::moments, variables(pass, y), are_solved, finish)) return;
    exact_moments(pass, y, finish);
  }

  /// log sum_j w(q, x_j)
  [[nodiscard]] Eigen::VectorX<T> log_totals(const Locations<T>& at, const AnyExecutor& executor,
                                             std::optional<Index> left_out = {}) const {
    const Basis constant;
    const PaddedColumns<T> none;
    const Pass pass{at, constant, executor, left_out};
    const Variables<T> v = variables(pass, none);
    Eigen::VectorX<T> out(at.size());
    if (sum_fast(pass, &Fast::log_totals, v, out.data())) return out;
    exact_moments(pass, none, [&](Index query, T shift, const T* total) {
      out[query] = *total == 0 ? minus_infinity<T>() : shift + std::log(*total);
    });
    return out;
  }

  /// sum_j w(q, x_j) (x_j - q) in one column. A tolerance is a share of `scale`.
  [[nodiscard]] Eigen::VectorX<T> first_moments(const Locations<T>& at, T scale,
                                                const AnyExecutor& executor) const {
    const Basis linear = basis(1);
    const PaddedColumns<T> none;
    const Pass pass{at, linear, executor};
    const Variables<T> v = variables(pass, none);
    Eigen::VectorX<T> out(at.size());
    if (sum_fast(pass, &Fast::first_moments, v, scale, out.data())) return out;
    exact_moments(pass, none, [&](Index query, T shift, const T* moments) {
      out[query] = moments[1] / linear.scale(0) * std::exp(shift);
    });
    return out;
  }

  /// The local polynomials of these responses, which are in the sample's order.
  [[nodiscard]] LocalFits<T> fit(const Pass& pass, const PaddedColumns<T>& y) const {
    LocalFits<T> fits(pass.at.size(), pass.basis, y.cols());
    moments(pass, y, /*are_solved=*/true,
            [&](Index query, T shift, T* m) { solve_line(pass.basis, query, shift, m, fits); });
    return fits;
  }

  /// sum_j l_ij^2 noise_j for each column of noise, where the fits are sum_j l_ij y_j.
  [[nodiscard]] Matrix<T> variances(const Pass& pass, const LocalFits<T>& fits,
                                    const PaddedColumns<T>& noise) const {
    const auto exactly = [&](const Pass& some, const Matrix<T>& lines) {
      Matrix<T> found;
      with_tiles(some, noise, 2, [&](const Schedule<T>& schedule, const Variables<T>& v) {
        run_variances(schedule, v, lines, found);
      });
      if (!some.left_out || crowds_.empty()) return found;
      crowds_.sum_others(row_weights(), noise, 2, [&](Index query, const T* sums) {
        for (Index r = 0; r < noise.cols(); ++r)
          found(query, r) = sums[0] > 0 ? sums[1 + r] / sums[0] / sums[0] : 0;
      });
      return found;
    };
    Matrix<T> out;
    if (!sum_fast(pass, &Fast::variances, variables(pass, noise), fits.lines, out))
      return exactly(pass, fits.lines);
    const auto rest = rows_where(out.rows(), [&](Index i) { return out.row(i).minCoeff() < 0; });
    if (rest.empty()) return out;
    const Locations<T> at = pass.at.pick(rest);
    const Matrix<T> found = exactly({at, pass.basis, pass.executor, pass.left_out},
                                    PaddedColumns<T>(fits.lines).pick(rest).all());
    for (Index i = 0; const Index row : rest) out.row(row) = found.row(i++);
    return out;
  }

  /// sum_j l_ij^2
  [[nodiscard]] Eigen::VectorX<T> squared_shares(const Pass& pass, const LocalFits<T>& fits) const {
    return variances(pass, fits, PaddedColumns<T>(Eigen::VectorX<T>::Ones(sample_.size())));
  }

  /// l_ii, from the fits at the sample's own rows.
  [[nodiscard]] Eigen::VectorX<T> leverages(const LocalFits<T>& fits) const {
    Eigen::VectorX<T> out = own_scores(kernel_, Matrix<T>(sample_.at.x.all()));
    for (Index i = 0; i < out.size(); ++i) {
      const T weight = gives_logs<K, T> ? std::exp(out[i] - fits.lines(i, 0)) : out[i];
      out[i] = weight * row_weight(i) * fits.lines(i, 1);
    }
    return out;
  }

 private:
  using Fast = typename SmootherSettings<K>::Fast;

  /// A sample that is summed fast needs no spatial order. Weights are multiplied there, so their
  /// ratios have to leave room in a double.
  [[nodiscard]] bool can_sum_fast(const Fast& fast) const {
    const auto profile = fast.profile(kernel_, sample_.width());
    const auto& weights = sample_.given_weights;
    return profile && neighbors_ == 0 && fast.tolerance >= finest_tolerance &&
           is_worth_boxes(sample_.size(), sample_.size()) &&
           (weights.size() == 0 || weights.minCoeff() > 1e-50) && fast.suits(*profile, sample_.at);
  }

  template <class Member, class... Arguments>
  bool sum_fast(const Pass& pass, Member Fast::*member, Arguments&&... arguments) const {
    const auto profile = fast_ ? fast_->profile(kernel_, sample_.width()) : std::nullopt;
    if (!fast_ || !profile) return false;
    FastMoments<T> sums{*profile, fast_->tolerance, pass.executor};
    return (sums.*((*fast_).*member))(std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] Variables<T> variables(const Pass& pass, const PaddedColumns<T>& y) const {
    const bool is_weighted = weights_.cols() > 0;
    return {pass.at,
            sample_.at,
            y,
            pass.basis,
            is_weighted ? weights_.column(0) : nullptr,
            is_weighted ? weights_.column(1) : nullptr,
            pass.left_out};
  }

  void exact_moments(const Pass& pass, const PaddedColumns<T>& y, TakeMoments<T> finish) const {
    with_tiles(pass, y, 1, [&](const Schedule<T>& schedule, const Variables<T>& v) {
      run_moments(schedule, v, finish);
    });
    if (!pass.left_out || crowds_.empty()) return;
    Matrix<T> m(pass.basis.size(), pass.basis.size() + y.cols());
    crowds_.sum_others(row_weights(), y, 1, [&](Index query, const T* sums) {
      m.setZero();
      m(0, 0) = sums[0];
      std::copy_n(sums + 1, y.cols(), m.data() + pass.basis.size());
      finish(query, 0, m.data());
    });
  }

  /// The sums have the weights to the `power` times y.
  void with_tiles(const Pass& pass, const PaddedColumns<T>& y, [[maybe_unused]] int power,
                  Callback<const Schedule<T>&, const Variables<T>&> body) const {
    const auto on = [&](const Heads<const T>& queries, const ViewKeys<T, T>& keys, const K& kernel,
                        const Variables<T>& v) {
      with_call<Function::weights, void>(
          call_, queries, keys,
          [&](Call<T>& bound) {
            bound.params.executor = pass.executor;
            body(Schedule<T>(bound.params, bound.workspace), v);
          },
          kernel);
    };
    Variables<T> v = variables(pass, y);
    if constexpr (HasBandwidth<K>) {
      if (neighbors_ > 0 && pass.at.size() > 0) {
        v.units = &units_;
        const CommonUnits<T> in_units(sample_.at.x.all(), sample_.weights(), units_);
        const Matrix<T> queries = in_units(pass.at.x.all());
        const Matrix<T> points = in_units(sample_.at.x.all());
        const Index rank = std::min(neighbors_ + (pass.left_out ? 1 : 0), sample_.size());
        K adapted = kernel_;
        adapted.bandwidth =
            per_query((neighbor_distances(queries, points, rank, pass.executor) * (1 + 1e-12))
                          .cwiseMax(1e-100));
        if (crowds_.empty()) return on(const_view_of(queries), view_keys(points), adapted, v);
        Sample<T> keys = sample_;
        keys.y = y;
        keys.given_weights = row_weights();
        keys = crowds_.merged(std::move(keys), power);
        const PaddedColumns<T> weights = with_logs(keys.given_weights);
        const Matrix<T> merged = in_units(keys.at.x.all());
        return on(const_view_of(queries), view_keys(merged), adapted,
                  {pass.at, keys.at, keys.y, pass.basis, weights.column(0), weights.column(1),
                   pass.left_out, v.units});
      }
    }
    const auto plainly = [&](const Variables<T>& with) {
      on(const_view_of(pass.at.x.all()), view_keys(sample_.at.x.all()), kernel_, with);
    };
    if constexpr (maps_inputs<K>) {
      if (fits_mapped_rows() && pass.basis.degree() > 0 && pass.at.size() > 0) {
        Locations<T> queries = pass.at;
        Locations<T> keys = sample_.at;
        queries.x = PaddedColumns<T>(mapped_rows(kernel_, Matrix<T>(pass.at.x.all())));
        keys.x = mapped_;
        require(queries.width() == keys.width(), call_,
                "a kernel's map must treat the queries as it does the sample");
        return plainly({queries, keys, y, pass.basis, v.weights, v.log_weights, pass.left_out});
      }
    }
    plainly(v);
  }

  const char* call_;
  K kernel_;
  Sample<T> sample_;
  SmootherSettings<K> settings_;
  std::optional<Fast> fast_;  // the settings', if this sample can be summed fast
  PaddedColumns<T> weights_;  // and their logs; no columns if all are 1
  std::vector<double> periods_;
  PaddedColumns<T> mapped_;

  // With `NearestNeighbors`.
  Index neighbors_ = 0;
  Bandwidth units_ = 1.0;
  Crowds<T> crowds_;
};

}  // namespace nadaraya::detail
