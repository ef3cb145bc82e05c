#include "examples/support/plot.hpp"

#include <cmath>
#include <limits>
#include <set>

namespace support {
namespace {

using Series = Plot::Series;
using Kind = Plot::Kind;

constexpr double left = 75, top = 42, width = 640, height = 360;
constexpr std::array colours{"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                             "#e69f00", "#56b4e9", "#000000", "#999999"};

struct Scale {
  Axis axis;
  double low = std::numeric_limits<double>::infinity();
  double high = -low;

  [[nodiscard]] double warp(double value) const {
    return axis.logarithmic ? std::log10(value) : value;
  }
  [[nodiscard]] double range() const { return high > low ? high - low : 1; }
  /// From 0 to 1, with a margin.
  [[nodiscard]] double share(double value) const {
    return 0.03 + 0.94 * (warp(value) - low) / range();
  }

  void include(const Eigen::VectorXd& values) {
    for (const double value : values) {
      if (!std::isfinite(warp(value))) continue;
      low = std::min(low, warp(value));
      high = std::max(high, warp(value));
    }
  }

  /// Round values: about six, or on a logarithmic axis 1, 2 and 5 times the powers of ten.
  [[nodiscard]] std::vector<double> ticks() const {
    std::vector<double> found;
    const double power = std::pow(10, std::floor(std::log10(range() / 3)));
    const double spacing = axis.logarithmic ? 1
                                            : power * (range() / power > 15  ? 5
                                                       : range() / power > 7 ? 2
                                                                             : 1);
    for (int i = 0; i < 20; ++i) {
      const double base = (std::floor(low / spacing) + i) * spacing;
      for (const double factor : {1, 2, 5}) {
        if (factor > 1 && (!axis.logarithmic || range() > 3)) break;
        const double value = axis.logarithmic ? factor * std::pow(10, base) : base;
        if (share(value) >= 0 && share(value) <= 1) found.push_back(value);
      }
    }
    return found;
  }
};

/// Turns values into places in the picture.
struct Frame {
  Scale x_scale, y_scale;

  [[nodiscard]] Point place(double x, double y) const {
    return {left + width * x_scale.share(x), top + height * (1 - y_scale.share(y))};
  }

  /// What can be seen of a long series: one point in each square of two pixels, or the ends and the
  /// extremes of a curve or a band within each column of pixels.
  [[nodiscard]] Series thinned(const Series& series) const {
    std::vector<Eigen::Index> kept;
    std::set<std::pair<long, long>> squares;
    const auto column = [&](Eigen::Index i) { return std::floor(place(series.x[i], 1).x); };
    for (Eigen::Index first = 0, end = 1; first < series.x.size(); first = end++) {
      if (series.kind == Kind::points) {
        const Point at = place(series.x[first], series.low[first]);
        if (squares.emplace(std::lround(at.x / 2), std::lround(at.y / 2)).second)
          kept.push_back(first);
        continue;
      }
      std::array ends{first, first, first, first};
      for (; end < series.x.size() && column(end) == column(first); ++end) {
        if (series.low[end] < series.low[ends[1]]) ends[1] = end;
        if (series.high[end] > series.high[ends[2]]) ends[2] = end;
        ends[3] = end;
      }
      std::sort(ends.begin(), ends.end());
      kept.insert(kept.end(), ends.begin(), ends.end());
    }
    return {series.kind, series.name, series.x(kept), series.low(kept), series.high(kept)};
  }

  [[nodiscard]] std::string steps(const Series& series) const {
    std::string out;
    const auto is_drawn = [&](Eigen::Index i) {
      return i < series.x.size() &&
             std::isfinite(x_scale.warp(series.x[i]) + y_scale.warp(series.low[i]) +
                           y_scale.warp(series.high[i]));
    };
    for (Eigen::Index first = 0, i = 0; i < series.x.size(); ++i) {
      if (!is_drawn(i)) {
        first = i + 1;
        continue;
      }
      const bool is_point = series.kind == Kind::points;
      out += Svg::step(i == first || is_point ? 'M' : 'L', place(series.x[i], series.low[i])) +
             (is_point ? "h.01" : "");
      if (series.kind != Kind::band || is_drawn(i + 1)) continue;
      for (Eigen::Index back = i; back >= first; --back)
        out += Svg::step('L', place(series.x[back], series.high[back]));
    }
    return out;
  }

  void draw_axes(Svg& svg) const {
    for (const double tick : x_scale.ticks()) {
      svg.path(Svg::step('M', {place(tick, 1).x, top}) + 'v' + number(height), "stroke='#e6e6e6'");
      svg.text({place(tick, 1).x, top + height + 18}, x_scale.axis.label(tick), "middle");
    }
    for (const double tick : y_scale.ticks()) {
      svg.path(Svg::step('M', {left, place(1, tick).y}) + 'h' + number(width), "stroke='#e6e6e6'");
      svg.text({left - 6, place(1, tick).y + 4}, y_scale.axis.label(tick), "end");
    }
    svg.rectangle({left, top}, {width, height}, "fill='none' stroke='#999'");
    svg.text({left + width / 2, top + height + 42}, x_scale.axis.name, "middle");
    svg.text({18, top + height / 2}, y_scale.axis.name, "middle", -90);
  }
};

}  // namespace

void Plot::save(const std::filesystem::path& path) const {
  Frame frame{{x_}, {y_}};
  for (const Series& series : series_) {
    frame.x_scale.include(series.x);
    frame.y_scale.include(series.low);
    frame.y_scale.include(series.high);
  }
  const bool has_legend =
      std::any_of(series_.begin(), series_.end(), [](const Series& s) { return !s.name.empty(); });
  Svg svg(left + width + (has_legend ? 200 : 40), top + height + 55);
  svg.title({left, 26}, title_);
  frame.draw_axes(svg);
  std::size_t curves = 0;
  for (const Series& whole : series_) {
    const Series series = whole.x.size() > 20000 ? frame.thinned(whole) : whole;
    if (series.kind == Kind::points) {
      svg.path(frame.steps(series),
               "stroke='#555' stroke-opacity='0.45' stroke-linecap='round' stroke-width='" +
                   number(series.x.size() < 500 ? 5.5 : 3) + "'");
    } else if (series.kind == Kind::band) {
      svg.path(frame.steps(series), "fill='#0072b2' fill-opacity='0.25'");
    } else {
      const std::string style = std::string("fill='none' stroke-width='1.8' stroke='") +
                                colours[curves % colours.size()] + "'";
      svg.path(frame.steps(series), style);
      const Point key{left + width + 14, top + 10 + 20 * static_cast<double>(curves++)};
      if (series.name.empty()) continue;
      svg.path(Svg::step('M', key) + "h20", style);
      svg.text({key.x + 26, key.y + 4}, series.name, "start");
    }
  }
  svg.save(path);
}

void save_weight_map(const std::filesystem::path& path, const std::string& title,
                     const Eigen::MatrixXd& weights, const std::vector<std::string>& labels) {
  constexpr Point corner{110, 66};
  const double cell = std::clamp(520.0 / static_cast<double>(weights.cols()), 12.0, 40.0);
  const auto offset = [&](Eigen::Index i) { return cell * static_cast<double>(i); };
  const Point size{offset(weights.cols()), offset(weights.rows())};
  Svg svg(corner.x + std::max(size.x, 520.0) + 20, corner.y + size.y + 100);
  svg.title({corner.x, 26}, title);
  svg.text({corner.x, 48},
           "A row for each query, a column for each key. The darkest weight is " +
               number(weights.maxCoeff(), 2) + ".",
           "start");
  // The root keeps small weights visible.
  const Eigen::MatrixXd shades = (weights / weights.maxCoeff()).cwiseSqrt();
  for (Eigen::Index row = 0; row < shades.rows(); ++row) {
    for (Eigen::Index column = 0; column < shades.cols(); ++column) {
      if (!(shades(row, column) > 0.01)) continue;
      svg.rectangle({corner.x + offset(column), corner.y + offset(row)}, {cell, cell},
                    "fill='#003f75' fill-opacity='" + number(shades(row, column), 2) + "'");
    }
  }
  svg.rectangle(corner, size, "fill='none' stroke='#999'");
  for (Eigen::Index i = 0; const std::string& label : labels) {
    const double middle = offset(i++) + cell / 2 + 4;
    svg.text({corner.x - 6, corner.y + middle}, label, "end");
    svg.text({corner.x + middle, corner.y + size.y + 6}, label, "end", -90);
  }
  svg.save(path);
}

}  // namespace support
