// A density as it is kept: its sums in whitened coordinates, and its bounds in the caller's.
#pragma once

#include "nadaraya/detail/numerics/normal_source.hpp"
#include "nadaraya/stats/detail/density/reflection.hpp"
#include "nadaraya/stats/detail/sums/smoother.hpp"

namespace nadaraya::detail {

template <class T>
class DensityModel {
 public:
  template <Dense X, class... Options>
  DensityModel(const X& x, const SharedKernel<T>& kernel, const Options&... options)
      : DensityModel(Widths(kernel, x.rows(), option_among<SampleWeights>(options...)),
                     Sample<T>(call, x, option_among<SampleWeights>(options...)), options...) {}

  template <Dense Q>
  [[nodiscard]] Eigen::VectorX<T> log_density(const Q& queries, const AnyExecutor& executor) const {
    require_columns(call, "the queries", queries, sample().width());
    if (reflect_ != nullptr) return (this->*reflect_)(padded_copy(queries), executor);
    Eigen::VectorX<T> out = log_totals(padded_copy(queries), executor);
    out.array() -= log_divisor();
    return out;
  }

  /// With S(q) = F(q) - 1/2 for the unbounded F, each cell adds the change of S from the image of
  /// the lower bound to that of the query.
  [[nodiscard]] Eigen::VectorX<T> cdf(const PaddedColumns<T>& queries,
                                      const AnyExecutor& executor) const {
    require(sample().width() == 1, call,
            "a distribution function needs one column, but the sample has ", sample().width());
    require_columns(call, "the queries", queries.all(), 1);
    const Mirrors& range = reflection_[0];
    const Index count = queries.rows();
    Smoother<T> halves = smoother_.with(
        erased(MassKernel<RadialMass<T>>{unit_at(bandwidth(), 0, 0), &mass_}), sample());
    if (is_adaptive()) halves.adapt(widths_.of_rows, -1);
    Eigen::VectorX<T> out = Eigen::VectorX<T>::Zero(count);
    for (Index cell = range.cells.begin; cell < range.cells.end; ++cell) {
      const auto image = [&](Index i, Index) {
        return range.image(i < count ? queries(i, 0) : range.lower.value_or(minus_infinity<T>()),
                           cell);
      };
      const Eigen::VectorX<T> s = centred_cdf(halves, {count + 1, 1, image}, executor);
      for (Index i = 0; i < count; ++i) out[i] += (cell % 2 == 0 ? 1 : -1) * (s[i] - s[count]);
    }
    for (Index i = 0; i < count; ++i) {
      const T q = queries(i, 0);
      if (range.length() > 0)
        out[i] += reflection_.rest() * (q - range.lower.value_or(0)) / range.length();
      out[i] = is_nan(q)                          ? q
               : range.lower && q <= *range.lower ? 0
               : range.upper && q >= *range.upper ? 1
                                                  : std::clamp<T>(out[i], 0, 1);
    }
    return out;
  }

  /// A row by its weight, moved by a radius from the kernel's mass in a uniform direction.
  [[nodiscard]] Matrix<T> draw(Index count, std::uint64_t seed) const {
    require(count >= 0, call, "the number of draws must not be negative, but is ", count);
    const Index width = sample().width();
    checked_product(call, {count, width});
    // In the caller's order, so that the draws do not depend on how the sample is kept.
    Eigen::VectorX<T> ends = sample().at.template restored<T>(sample().weights(), 0);
    std::partial_sum(ends.begin(), ends.end(), ends.begin());
    const Matrix<T> rows = sample().at.template restored<T>(sample().at.x.matrix());
    NormalSource<T> source(seed);
    PaddedColumns<T> points(count, width);
    for (Index i = 0; i < count; ++i) {
      const T weight = source.uniform() * ends[ends.size() - 1];
      const Index row = std::lower_bound(ends.begin(), ends.end(), weight) - ends.begin();
      const T radius = stretch(row) * mass_.radius_of(1 - source.uniform());
      const Matrix<T> direction = source.matrix(1, width);
      const T length = norm_over(width, [&](Index c) { return direction(0, c); });
      for (Index c = 0; c < width; ++c)
        points(i, c) = rows(row, c) + radius * (length > 0 ? direction(0, c) / length : 0) *
                                          unit_at(bandwidth(), 0, c);
    }
    points = whitening_.back(std::move(points));
    return matrix_of(count, width,
                     [&](Index i, Index c) { return reflection_[c].folded(points(i, c)); });
  }

 private:
  static constexpr const char* call = "KernelDensity";

  /// With a bandwidth for each row, the kernel here has the least of them.
  struct Widths {
    SharedKernel<T> kernel;
    Eigen::VectorX<T> of_rows;  // in the caller's order, or empty

    Widths(SharedKernel<T> given, Index rows, const SampleWeights* weights)
        : kernel(std::move(given)) {
      const Bandwidth* const h = kernel->bandwidth;
      if (h == nullptr || !h->is_per_key() || rows == 0) return;
      if (h->size() != rows) h->check({.call = call, .batch = 1, .keys = rows});
      of_rows = vector_of(rows, [&](Index i) { return for_item(*h, i); });
      if (weights != nullptr) {
        // A row of weight 0 is left out, whatever its width. It takes that of the heaviest.
        const Eigen::VectorX<T> all = one_for_each_row<T>(call, "a weight", *weights, rows);
        const T stand_in = of_rows[std::max_element(all.begin(), all.end()) - all.begin()];
        of_rows = vector_of(rows, [&](Index i) { return all[i] > 0 ? of_rows[i] : stand_in; });
      }
      per_key(of_rows).check({.call = call, .batch = 1, .keys = rows});
      kernel = kernel->with_bandwidth(of_rows.minCoeff());
    }
  };

  template <class... Options>
  DensityModel(Widths widths, Sample<T> given, const Options&... options)
      : widths_(std::move(widths)),
        mass_(call, checked(*widths_.kernel, given.width()), given.width()),
        reflection_(given.width()),
        smoother_(call, widths_.kernel, prepared(std::move(given), *widths_.kernel, options...),
                  is_adaptive() ? SmootherSettings<T>() : SmootherSettings<T>(options...)),
        log_weight_(std::log(sample().total_weight())) {
    if (is_adaptive()) smoother_.adapt(widths_.of_rows, -static_cast<T>(sample().width()));
  }

  [[nodiscard]] bool is_adaptive() const { return widths_.of_rows.size() > 0; }

  /// A row's bandwidth over the kernel's, by its place among the caller's.
  [[nodiscard]] T stretch(Index row) const {
    return is_adaptive() ? widths_.of_rows[row] / unit_at(bandwidth(), 0, 0) : 1;
  }
  [[nodiscard]] T most_stretch() const {
    return is_adaptive() ? widths_.of_rows.maxCoeff() / unit_at(bandwidth(), 0, 0) : 1;
  }

  static const AnyKernel<T>& checked(const AnyKernel<T>& kernel, Index width) {
    kernel.check(call, width);
    return kernel;
  }

  /// Reads `Bounds` and a `BandwidthMatrix`, and returns the whitened sample. Only a density that
  /// names them compiles what they need.
  template <class... Options>
  Sample<T> prepared(Sample<T> sample, [[maybe_unused]] const AnyKernel<T>& kernel,
                     [[maybe_unused]] const Options&... options) {
    if constexpr (is_among<BandwidthMatrix, Options...>) {
      if (const auto* const matrix = option_among<BandwidthMatrix>(options...))
        whitening_ = {call, *matrix, sample};
    }
    if constexpr (is_among<Bounds, Options...>) {
      if (const auto* const bounds = option_among<Bounds>(options...)) {
        const auto shares = vector_of(
            sample.size(), [&](Index i) { return stretch(sample.at.origin(i)) / most_stretch(); });
        reflection_ = {call, *bounds, sample, kernel, whitening_, mass_, most_stretch(), shares};
        reflect_ = &DensityModel::reflect;
      }
    }
    if (!whitening_.is_set()) return sample;
    sample.at.x = whitening_.forward(std::move(sample.at.x));
    require(sample.at.x.is_all_finite(), call, "the bandwidth matrix is too small for these rows");
    return sample;
  }

  [[nodiscard]] const Sample<T>& sample() const { return smoother_.sample(); }
  [[nodiscard]] const Bandwidth* bandwidth() const { return widths_.kernel->bandwidth; }

  [[nodiscard]] T log_divisor() const {
    return mass_.log_volume() + log_weight_ + log_unit_volume(bandwidth(), sample().width()) +
           whitening_.log_volume();
  }

  [[nodiscard]] Eigen::VectorX<T> log_totals(PaddedColumns<T> queries,
                                             const AnyExecutor& executor) const {
    const Index count = queries.rows();
    const Locations<T> at = smoother_.locate({whitening_.forward(std::move(queries)), count});
    return at.template restored<T>(smoother_.log_totals(at, executor));
  }

  /// The log of the bounded density.
  [[nodiscard]] Eigen::VectorX<T> reflect(const PaddedColumns<T>& queries,
                                          const AnyExecutor& executor) const {
    const auto log_means = [&](PaddedColumns<T> points) {
      Eigen::VectorX<T> logs = log_totals(std::move(points), executor);
      logs.array() -= log_weight_;
      return logs;
    };
    Eigen::VectorX<T> out = log_means(queries);
    reflection_.add_images(queries, log_means, out);
    out.array() -= log_divisor() - log_weight_;
    for (Index i = 0; reflection_.rest() > 0 && i < out.size(); ++i) {
      if (!is_nan(out[i]) && reflection_[0].contains(queries(i, 0)))
        out[i] = log_add(out[i], std::log(reflection_.rest() / reflection_[0].length()));
    }
    return out;
  }

  /// F(q) - 1/2, with no bounds.
  [[nodiscard]] Eigen::VectorX<T> centred_cdf(const Smoother<T>& halves, PaddedColumns<T> queries,
                                              const AnyExecutor& executor) const {
    const T h = unit_at(bandwidth(), 0, 0);
    const T least = sample().at.x.extremes(0).first;
    const T most = sample().at.x.extremes(0).second;
    require(most - least < 1e100 * h, call,
            "a distribution function needs the rows within 1e100 bandwidths of each other");
    const T margin = 4 * RadialMass<T>::largest_radius * h * most_stretch();
    const PaddedColumns<T> white = whitening_.forward(std::move(queries));
    const auto within_reach = [&](Index i, Index) {
      const T q = white(i, 0);
      return is_finite(q) && least - margin <= q && q <= most + margin ? q : not_a_number<T>();
    };
    const Locations<T> at = halves.locate({{white.rows(), 1, within_reach}, white.rows()});
    const T divisor = h * sample().total_weight();
    const Eigen::VectorX<T> sums =
        at.template restored<T>(halves.first_moments(at, divisor, executor));
    return vector_of(sums.size(), [&](Index i) {
      return !is_nan(sums[i]) ? sums[i] / -divisor : white(i, 0) < least ? -0.5 : 0.5;
    });
  }

  Widths widths_;
  RadialMass<T> mass_;
  Whitening<T> whitening_;
  Reflection<T> reflection_;
  decltype(&DensityModel::reflect) reflect_ = nullptr;
  Smoother<T> smoother_;  // after those, which `prepared` sets
  T log_weight_;
};

}  // namespace nadaraya::detail
