// A density on a bounded range, by reflection: the mass beyond a bound is folded back over it. So
// the density at q is the sum of the unbounded one at all mirror images of q, and its integral
// is 1.
//
// The mirrors cut a column into cells, which are numbered from the range itself, cell 0.
#pragma once

#include "nadaraya/stats/detail/density/radial_mass.hpp"
#include "nadaraya/stats/detail/density/whitening.hpp"

namespace nadaraya::detail {

/// The bounds of one column.
struct Mirrors {
  std::optional<double> lower = {};
  std::optional<double> upper = {};
  Span cells{0, 1};  // those that are summed
  double unit = 1;   // see `Whitening::unit`
  double least = 0;  // the range of the sample
  double most = 0;

  [[nodiscard]] double length() const { return lower && upper ? *upper - *lower : 0; }
  [[nodiscard]] bool contains(double x) const {
    return x >= lower.value_or(x) && x <= upper.value_or(x);
  }

  [[nodiscard]] double image(double x, Index cell) const {
    if (cell % 2 == 0) return x + static_cast<double>(cell) * length();
    const double mirror = (cell > 0 ? upper : lower).value_or(0);
    return mirror + (mirror - x) + static_cast<double>(cell > 0 ? cell - 1 : cell + 1) * length();
  }

  /// The point in the range of which x is an image.
  [[nodiscard]] double folded(double x) const {
    if (contains(x)) return x;
    // A bound that is far away would cost x its digits, so the nearer one comes first.
    const double once = image(x, x < lower.value_or(x) ? -1 : 1);
    if (!lower || !upper || contains(once)) return once;
    return std::min(*upper, *lower + std::abs(std::remainder(x - *lower, 2 * length())));
  }
};

template <class T>
class Reflection {
 public:
  /// No bounds.
  explicit Reflection(Index width) : columns_(static_cast<std::size_t>(width)) {}

  /// Throws if a row of the sample, which is not yet whitened, lies outside. The widest row has
  /// `stretch` times the kernel's bandwidth, and each row its share of that.
  Reflection(const char* call, const Bounds& bounds, const Sample<T>& sample,
             const AnyKernel<T>& kernel, const Whitening<T>& whitening, const RadialMass<T>& mass,
             T stretch, const Eigen::VectorX<T>& shares)
      : Reflection(sample.width()) {
    const T reach = mass.radius_of(1 - 1e-13);
    T images = 1;
    for (Index c = 0; Mirrors & column : columns_) {
      column = read_bounds(call, bounds, sample, c);
      column.unit = stretch * whitening.unit(kernel.bandwidth, c++);
      column.cells = {column.lower ? -1 : 0, column.upper ? 2 : 1};
      if (column.length() > 0) {
        const T needed = 1 + std::ceil(reach * column.unit / column.length());
        const T most = sample.width() == 1 ? 64 : most_images;
        const auto count = static_cast<Index>(std::clamp<T>(needed, 2, most));
        column.cells = {-count, count + 1};
        if (needed > most && sample.width() == 1) spread_the_rest(mass, sample, shares);
      }
      images *= static_cast<T>(column.cells.size());
    }
    require(images <= most_images, call,
            "these bounds give a point over a million mirror images: bound fewer columns on both "
            "sides, or use a kernel that is narrower or has lighter tails");
    for (Index i = steps - 1; i >= 0; --i) {
      const T own = kernel.log_weight(radius_at(i) * radius_at(i));
      envelope_.push_back(envelope_.empty() ? own : std::max(own, envelope_.back()));
    }
  }

  const Mirrors& operator[](Index c) const { return columns_.begin()[c]; }

  /// The share of the mass that lies beyond the cells, and is spread evenly over the range.
  [[nodiscard]] T rest() const { return rest_; }

  /// Turns the log of the mean weight at each query into that over all its images.
  /// `log_means(points)` gives the former.
  template <class LogMeans>
  void add_images(const PaddedColumns<T>& queries, const LogMeans& log_means,
                  Eigen::VectorX<T>& out) const {
    std::vector<T> images;
    std::vector<Index> owners;
    const auto flush = [&] {
      const auto image = [&](Index i, Index c) { return images.begin()[i * queries.cols() + c]; };
      const Eigen::VectorX<T> found = log_means({std::ssize(owners), queries.cols(), image});
      for (Index i = 0; const Index owner : owners) {
        const T log_mean = found[i++];
        if (!is_nan(log_mean)) out[owner] = log_add(out[owner], log_mean);
      }
      images.clear();
      owners.clear();
    };
    std::vector<std::vector<T>> choices(columns_.size());
    for (Index i = 0; i < queries.rows(); ++i) {
      if (is_nan(out[i])) continue;
      const Index count = list_images(queries, i, reach_for(out[i]), choices);
      if (count == 0) out[i] = minus_infinity<T>();
      for (Index image = 1; image < count; ++image) {
        for (Index digits = image; const std::vector<T>& own : choices) {
          images.push_back(own.begin()[digits % std::ssize(own)]);
          digits /= std::ssize(own);
        }
        owners.push_back(i);
      }
      if (owners.size() >= 1U << 21U) flush();
    }
    if (!owners.empty()) flush();
  }

 private:
  static constexpr T most_images = 1 << 20;
  static constexpr Index steps = 8 * 232;

  static T radius_at(Index step) { return std::exp2(static_cast<T>(2 * step - steps) / 16); }

  static Mirrors read_bounds(const char* call, const Bounds& bounds, const Sample<T>& sample,
                             Index c) {
    const auto read = [&](const NumberList<double>& list, bool is_lower) -> std::optional<T> {
      if (list.size() == 0) return {};
      require_one_or_each(call, "a bound", list, sample.width(), "columns");
      const T bound = for_item(list, c);
      if (is_minus_infinity(is_lower ? bound : -bound)) return {};
      require_finite(call, is_lower ? "a lower bound" : "an upper bound", bound);
      return bound;
    };
    Mirrors column{read(bounds.lower, true), read(bounds.upper, false)};
    require(
        !column.lower || !column.upper || (column.length() > 0 && is_finite(130 * column.length())),
        call, "the lower bound of column ", c,
        " must lie below the upper one, at a finite distance");
    const T* const x = sample.at.x.column(c);
    for (Index i = 0; i < sample.size(); ++i) {
      require(column.contains(x[i]), call, "row ", sample.at.origin(i), " of x is ", x[i],
              " in column ", c, ", which is outside the bounds by ",
              std::max(column.lower.value_or(x[i]) - x[i], x[i] - column.upper.value_or(x[i])));
    }
    std::tie(column.least, column.most) = sample.at.x.extremes(c);
    return column;
  }

  /// Finds the mass beyond the last cells. It is spread evenly, since so far out the tail of a
  /// kernel hardly changes over one cell.
  void spread_the_rest(const RadialMass<T>& mass, const Sample<T>& sample,
                       const Eigen::VectorX<T>& shares) {
    const Mirrors& column = columns_.front();
    const T lower = column.lower.value_or(0);
    const T beyond = static_cast<T>(-column.cells.begin) * column.length();
    const T total = sample.total_weight();
    for (Index i = 0; i < sample.size(); ++i) {
      const T place = sample.at.x.column(0)[i] - lower;
      for (const T gap : {place, column.length() - place})
        rest_ += sample.weight(i) / total *
                 std::max<T>(0, 1 - mass.within((beyond + gap) / column.unit / shares[i])) / 2;
    }
  }

  /// The radius beyond which all weights are below the rounding of this mean.
  [[nodiscard]] T reach_for(T log_mean) const {
    const auto counts = std::upper_bound(envelope_.begin(), envelope_.end(), log_mean - 38);
    return radius_at(envelope_.end() - counts);
  }

  /// For each column, the query's own coordinate and then its images within reach of the sample.
  /// Returns the number of their combinations, which is 0 for a query outside the bounds.
  Index list_images(const PaddedColumns<T>& queries, Index row, T reach,
                    std::vector<std::vector<T>>& choices) const {
    Index count = 1;
    for (Index c = 0; c < queries.cols(); ++c) {
      const Mirrors& column = (*this)[c];
      const T x = queries(row, c);
      if (!column.contains(x)) return 0;
      std::vector<T>& own = choices.begin()[c];
      own.assign(1, x);
      for (Index cell = column.cells.begin; cell < column.cells.end; ++cell) {
        const T image = column.image(x, cell);
        if (cell != 0 && std::max(column.least - image, image - column.most) < reach * column.unit)
          own.push_back(image);
      }
      count *= std::ssize(own);
    }
    return count;
  }

  std::vector<Mirrors> columns_;
  std::vector<T> envelope_;  // the largest log weight beyond each radius, from the outermost in
  T rest_ = 0;
};

}  // namespace nadaraya::detail
