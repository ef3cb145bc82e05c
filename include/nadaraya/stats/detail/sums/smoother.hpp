// A kernel on a sample: the weighted sums that every estimator is made of, by the route that suits.
#pragma once

#include "nadaraya/stats/detail/sums/fast_moments.hpp"
#include "nadaraya/stats/detail/sums/pass.hpp"

namespace nadaraya::detail {

/// The score of each row with itself: its log weight if the kernel gives logs, and else its weight.
template <class T>
Eigen::VectorX<T> own_scores(const char* call, const AnyKernel<T>& kernel,
                             const PaddedColumns<T>& rows) {
  if (kernel.is_of_distance) return Eigen::VectorX<T>::Constant(rows.rows(), kernel.score(0));
  Eigen::VectorX<T> scores(rows.rows());
  for (Index first = 0; first < rows.rows(); first += 16) {
    const Index count = std::min<Index>(16, rows.rows() - first);
    const auto few = const_view_of(rows.all().middleRows(first, count));
    T pairs[16 * 16] = {};
    kernel.bind(call, few, view_keys(few), [&](Call<T>& bound, const auto& /*keys*/) {
      write_scores<T>(Schedule<T>(bound.params, bound.workspace), nullptr, pairs);
    });
    for (Index i = 0; i < count; ++i) scores[first + i] = pairs[i * count + i];
  }
  return scores;
}

/// `Tolerance` and `NearestNeighbors`, as a `Smoother` keeps them. Their code is reached through
/// pointers that are set here, so that only an estimator that names the option compiles it.
template <class T>
struct SmootherSettings {
  struct Fast {
    double tolerance;
    bool (FastMoments<T>::*suits)(const Locations<T>&);
    bool (FastMoments<T>::*moments)(const Variables<T>&, bool, TakeMoments<T>);
    bool (FastMoments<T>::*log_totals)(const Variables<T>&, T*);
    bool (FastMoments<T>::*first_moments)(const Variables<T>&, T, T*);
    bool (FastMoments<T>::*variances)(const Variables<T>&, const Matrix<T>&, Matrix<T>&);
  };

  std::optional<Fast> fast;
  Index neighbors = 0;
  std::shared_ptr<const Neighborhoods<T>> (*find_neighbors)(const Sample<T>&, const Bandwidth&,
                                                            Index) = nullptr;

  template <class... Options>
  explicit SmootherSettings([[maybe_unused]] const Options&... options) {
    if constexpr (is_among<NearestNeighbors, Options...>) {
      if (const auto* const option = option_among<NearestNeighbors>(options...)) {
        neighbors = option->count;
        find_neighbors = NearestRows<T>::make;
      }
    }
    if constexpr (is_among<Tolerance, Options...>) {
      using F = FastMoments<T>;
      if (const auto* const option = option_among<Tolerance>(options...))
        fast = {option->relative_error(), &F::suits,         &F::moments,
                &F::log_totals,           &F::first_moments, &F::variances};
    }
  }

  /// Multiplies the tolerance, for sums that cancel. Below 1e-10 they would go pair by pair.
  void tighten(double factor) {
    if (fast)
      fast->tolerance = std::min(fast->tolerance, std::max(fast->tolerance * factor, 1e-10));
  }
};

template <class T>
class Smoother {
 public:
  Smoother(const char* call, SharedKernel<T> kernel, Sample<T> sample,
           const SmootherSettings<T>& settings)
      : call_(call), kernel_(std::move(kernel)), sample_(std::move(sample)), settings_(settings) {
    kernel_->check(call, sample_.width());
    const bool has_neighbors = settings.find_neighbors != nullptr;
    require(!has_neighbors || bandwidth() != nullptr, call,
            "NearestNeighbors needs a kernel with a Bandwidth");
    require(!has_neighbors || (1 <= neighbors() && neighbors() <= sample_.size()), call,
            "the neighbours must be from 1 to ", sample_.size(), ", but are ", neighbors());
    // Fast summation multiplies the weights, so their ratios have to leave room in a double.
    is_fast_ = !has_neighbors &&
               (sample_.given_weights.size() == 0 || sample_.given_weights.minCoeff() > 1e-50);
    is_fast_ = sum_fast({sample_.at, Basis(), AnyExecutor()}, &Fast::suits, sample_.at);
    if (!is_fast_) sample_.keep(sample_.at.spatial_order(bandwidth()));
    if (has_neighbors) neighborhoods_ = settings.find_neighbors(sample_, *bandwidth(), neighbors());
    periods_ = kernel_->periods(sample_.at.x);
    if (!periods_.empty() && *std::max_element(periods_.begin(), periods_.end()) == 0)
      mapped_ = PaddedColumns<T>(kernel_->mapped_rows(sample_.at.x.matrix()));
    if (sample_.given_weights.size() > 0) weigh_rows(sample_.given_weights);
  }

  [[nodiscard]] const char* call() const { return call_; }
  [[nodiscard]] const SharedKernel<T>& kernel() const { return kernel_; }
  [[nodiscard]] const Bandwidth* bandwidth() const { return kernel_->bandwidth; }
  [[nodiscard]] const Sample<T>& sample() const { return sample_; }
  [[nodiscard]] Index neighbors() const { return settings_.neighbors; }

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
    return {coordinates().cols(), degree, neighborhoods_ ? &neighborhoods_->units() : bandwidth(),
            periods_};
  }

  /// A smoother with the same options on another kernel and sample.
  [[nodiscard]] Smoother with(SharedKernel<T> kernel, Sample<T> sample, Index neighbors = 0) const {
    SmootherSettings<T> settings = settings_;
    if (neighborhoods_) settings.neighbors = std::clamp<Index>(neighbors, 1, sample.size());
    return {call_, std::move(kernel), std::move(sample), settings};
  }

  /// The same kernel on another sample, of which the neighbours are the same share.
  [[nodiscard]] Smoother on(Sample<T> sample) const {
    const Index count = divide_up(neighbors() * sample.size(), sample_.size());
    return with(kernel_, std::move(sample), count);
  }

  /// Sets what the sums multiply each row's kernel weight by. It starts as the sample's weight.
  void weigh_rows(const Eigen::VectorX<T>& weights) { weights_ = with_logs(weights); }

  /// Gives each row its own bandwidth, by its place among the caller's. Its weight is multiplied
  /// by a power of that over the kernel's own bandwidth.
  void adapt(const Eigen::VectorX<T>& widths, T power) {
    const T unit = unit_at(bandwidth(), 0, 0);
    const auto own = [&](Index i) { return widths[sample_.at.origin(i)]; };
    weights_ = {sample_.size(), 2, [&](Index i, Index c) {
                  const T log_weight =
                      std::log(sample_.weight(i)) + power * std::log(own(i) / unit);
                  return c == 0 ? std::exp(log_weight) : log_weight;
                }};
    kernel_ = kernel_->with_bandwidth(per_key(vector_of(sample_.size(), own)));
  }

  /// The finite rows of some queries. Throws unless they have the sample's width.
  template <Dense M>
  [[nodiscard]] Locations<T> locate(const M& queries) const {
    require_columns(call_, "the queries", queries, sample_.width());
    return locate(Locations<T>{padded_copy(queries), queries.rows()});
  }
  [[nodiscard]] Locations<T> locate(Locations<T> at) const {
    if (!at.x.is_all_finite())
      at = at.pick(rows_where(at.size(), [&](Index i) { return at.x.is_finite_at(i); }));
    if (is_fast_) return at;
    return at.pick(at.spatial_order(bandwidth()));
  }

  /// Calls `finish(query, shift, moments)` for each query, perhaps more than once.
  void moments(const Pass<T>& pass, const PaddedColumns<T>& y, bool are_solved,
               TakeMoments<T> finish) const {
    if (sum_fast(pass, &Fast::moments, variables(pass, y), are_solved, finish)) return;
    exact_moments(pass, y, finish);
  }

  /// log sum_j w(q, x_j)
  [[nodiscard]] Eigen::VectorX<T> log_totals(const Locations<T>& at, const AnyExecutor& executor,
                                             std::optional<Index> left_out = {}) const {
    const Basis constant;
    const PaddedColumns<T> none;
    const Pass<T> pass{at, constant, executor, left_out};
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
    const Pass<T> pass{at, linear, executor};
    const Variables<T> v = variables(pass, none);
    Eigen::VectorX<T> out(at.size());
    if (sum_fast(pass, &Fast::first_moments, v, scale, out.data())) return out;
    exact_moments(pass, none, [&](Index query, T shift, const T* moments) {
      out[query] = moments[1] / linear.scale(0) * std::exp(shift);
    });
    return out;
  }

  /// The local polynomials of these responses, which are in the sample's order.
  [[nodiscard]] LocalFits<T> fit(const Pass<T>& pass, const PaddedColumns<T>& y) const {
    LocalFits<T> fits(pass.at.size(), pass.basis, y.cols());
    moments(pass, y, /*are_solved=*/true,
            [&](Index query, T shift, T* m) { solve_line(pass.basis, query, shift, m, fits); });
    return fits;
  }

  /// sum_j l_ij^2 noise_j for each column of noise, where the fits are sum_j l_ij y_j.
  [[nodiscard]] Matrix<T> variances(const Pass<T>& pass, const LocalFits<T>& fits,
                                    const PaddedColumns<T>& noise) const {
    const auto exactly = [&](const Pass<T>& some, const Matrix<T>& lines) {
      Matrix<T> found;
      const auto run = [&](const Schedule<T>& schedule, const Variables<T>& v) {
        run_variances(schedule, v, lines, found);
      };
      with_tiles(some, noise, 2, run, [&](Index query, const T* sums) {
        for (Index r = 0; r < noise.cols(); ++r)
          found(query, r) = sums[0] > 0 ? sums[1 + r] / sums[0] / sums[0] : 0;
      });
      return found;
    };
    Matrix<T> out;
    if (!sum_fast(pass, &Fast::variances, variables(pass, noise), fits.lines, out))
      return exactly(pass, fits.lines);
    // Fast summation marks a result that it cannot find by a negative number.
    const auto rest = rows_where(out.rows(), [&](Index i) {
      return max_over(out.cols(), [&](Index r) { return -out(i, r); }) > 0;
    });
    if (rest.empty()) return out;
    const Locations<T> at = pass.at.pick(rest);
    const auto line = [&](Index i, Index c) { return fits.lines(rest.begin()[i], c); };
    const Matrix<T> found = exactly({at, pass.basis, pass.executor, pass.left_out},
                                    matrix_of(at.size(), fits.lines.cols(), line));
    for (Index i = 0; const Index row : rest) std::copy_n(&found(i++, 0), out.cols(), &out(row, 0));
    return out;
  }

  /// sum_j l_ij^2
  [[nodiscard]] Eigen::VectorX<T> squared_shares(const Pass<T>& pass,
                                                 const LocalFits<T>& fits) const {
    const Matrix<T> found =
        variances(pass, fits, {sample_.size(), 1, [](Index, Index) { return 1; }});
    return vector_of(found.rows(), [&](Index i) { return found(i, 0); });
  }

  /// l_ii, from the fits at the sample's own rows.
  [[nodiscard]] Eigen::VectorX<T> leverages(const LocalFits<T>& fits) const {
    Eigen::VectorX<T> out = own_scores(call_, *kernel_, sample_.at.x);
    for (Index i = 0; i < out.size(); ++i) {
      const T weight = kernel_->gives_logs ? std::exp(out[i] - fits.lines(i, 0)) : out[i];
      out[i] = weight * (weights_.cols() > 0 ? weights_(i, 0) : 1) * fits.lines(i, 1);
    }
    return out;
  }

 private:
  using Fast = typename SmootherSettings<T>::Fast;

  /// Returns false if the sums have to be done exactly.
  template <class Member, class... Arguments>
  bool sum_fast(const Pass<T>& pass, Member Fast::*member, Arguments&&... arguments) const {
    if (!is_fast_ || !settings_.fast) return false;
    const Fast& fast = *settings_.fast;
    const auto profile = profile_to_sum<T>(*kernel_, fast.tolerance, pass.at.size(), sample_.size(),
                                           sample_.width());
    if (!profile) return false;
    FastMoments<T> sums{*profile, fast.tolerance, pass.executor};
    return (sums.*(fast.*member))(std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] Variables<T> variables(const Pass<T>& pass, const PaddedColumns<T>& y) const {
    return {pass.at, sample_.at, y, pass.basis, weights_, pass.left_out};
  }

  void exact_moments(const Pass<T>& pass, const PaddedColumns<T>& y, TakeMoments<T> finish) const {
    const auto run = [&](const Schedule<T>& schedule, const Variables<T>& v) {
      run_moments(schedule, v, finish);
    };
    with_tiles(pass, y, 1, run, [&](Index query, const T* sums) {
      Eigen::VectorX<T> m = Eigen::VectorX<T>::Zero(variables(pass, y).moments());
      m[0] = sums[0];
      std::copy_n(sums + 1, y.cols(), m.data() + pass.basis.size());
      finish(query, 0, m.data());
    });
  }

  /// The last three arguments are those of a `PassLoop`.
  void with_tiles(const Pass<T>& pass, const PaddedColumns<T>& y, int power,
                  Callback<const Schedule<T>&, const Variables<T>&> body,
                  Callback<Index, const T*> take_crowded) const {
    const PassLoop<T> loop{call_, pass.executor, power, body, take_crowded};
    const Variables<T> v = variables(pass, y);
    if (neighborhoods_ && pass.at.size() > 0) return neighborhoods_->run(loop, *kernel_, v);
    const auto queries = const_view_of(pass.at.x.all());
    const auto keys = view_keys(sample_.at.x.all());
    if (!fits_mapped_rows() || pass.basis.degree() == 0 || pass.at.size() == 0)
      return loop.run(*kernel_, queries, keys, v);
    const Locations<T> mapped_queries{PaddedColumns<T>(kernel_->mapped_rows(pass.at.x.matrix())),
                                      pass.at.given_rows, pass.at.origins};
    const Locations<T> mapped_keys{mapped_, sample_.at.given_rows, sample_.at.origins};
    require(mapped_queries.width() == mapped_keys.width(), call_,
            "a kernel's map must treat the queries as it does the sample");
    loop.run(*kernel_, queries, keys,
             {mapped_queries, mapped_keys, y, pass.basis, weights_, pass.left_out});
  }

  const char* call_;
  SharedKernel<T> kernel_;
  Sample<T> sample_;
  SmootherSettings<T> settings_;
  bool is_fast_ = false;      // if not, the sample is in spatial order
  PaddedColumns<T> weights_;  // and their logs; no columns if all are 1
  std::vector<double> periods_;
  PaddedColumns<T> mapped_;
  std::shared_ptr<const Neighborhoods<T>> neighborhoods_;
};

}  // namespace nadaraya::detail
