// Chooses the bandwidth of a Gaussian local line by cross-validation on every row, in a time that
// grows about as the rows do.
#pragma once

#include <nadaraya/nadaraya.hpp>
#include <random>

namespace smoothing {

namespace nw = nadaraya;

struct Row {
  double x;
  double y;
};

/// The means of some rows, and their sums of products about those.
struct Group {
  double count = 0;
  double x = 0, y = 0;
  double xx = 0, xy = 0, yy = 0;

  void add(const Row& row) {
    const double dx = row.x - x;
    const double dy = row.y - y;
    ++count;
    x += dx / count;
    y += dy / count;
    xx += dx * (row.x - x);
    xy += dx * (row.y - y);
    yy += dy * (row.y - y);
  }
};

/// Cuts sorted rows into runs no wider than `width`, and deals each run at random into four groups.
/// So a group that is left out still has neighbours at its own x.
inline std::vector<Group> group_rows(const std::vector<Row>& rows, double width) {
  const std::size_t longest = 1 + rows.size() / 256;
  std::mt19937 bits;
  std::vector<Group> groups;
  for (std::size_t first = 0, end = 0; first < rows.size(); first = end) {
    while (end < rows.size() && end - first < longest && rows[end].x - rows[first].x <= width)
      ++end;
    std::array<Group, 4> parts;
    for (std::size_t i = first; i < end; ++i)
      parts[end - first <= parts.size() ? i - first : bits() % parts.size()].add(rows[i]);
    std::copy_if(parts.begin(), parts.end(), std::back_inserter(groups),
                 [](const Group& part) { return part.count > 0; });
  }
  return groups;
}

/// The mean squared error of predicting each group's rows by a line through the other groups. The
/// kernel hardly varies over an eighth of its bandwidth, so their means stand for their rows.
inline double grouped_error(const std::vector<Row>& rows, double h, const nw::Threads& threads) {
  const std::vector<Group> groups = group_rows(rows, h / 8);
  const auto column = [&](double Group::*field) -> Eigen::VectorXd {
    return Eigen::VectorXd::NullaryExpr(std::ssize(groups), [&](nw::Index i) {
      return groups[static_cast<std::size_t>(i)].*field;
    });
  };
  const Eigen::VectorXd x = column(&Group::x);
  const nw::KernelRegression fit(x, column(&Group::y), nw::Gaussian{h}, nw::Degree{1},
                                 nw::SampleWeights{column(&Group::count)});
  double within = 0;
  if (groups.size() < rows.size()) {
    const nw::Matrix<double> slopes = fit.slopes(x, threads);
    for (nw::Index i = 0; const Group& group : groups) {
      const double slope = slopes(i++, 0);
      within += group.yy - slope * (2 * group.xy - slope * group.xx);
    }
  }
  return fit.leave_one_out_error(threads) + within / static_cast<double>(rows.size());
}

/// Tries each octave from twice the range down to a quarter of the spacing, and refines the best.
inline double search_grouped(const std::vector<Row>& rows, const nw::Threads& threads,
                             const std::function<void()>& tick) {
  std::vector<double> gaps;
  for (std::size_t i = 1; i < rows.size(); ++i) {
    if (rows[i].x > rows[i - 1].x) gaps.push_back(rows[i].x - rows[i - 1].x);
  }
  std::sort(gaps.begin(), gaps.end());
  const double widest = std::min(2 * (rows.back().x - rows.front().x), 1e300);
  const double finest = std::max(gaps.at(gaps.size() / 10) / 4, 1e-300);

  double best = widest;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](double h) {
    const double error = grouped_error(rows, h, threads);
    if (error < least) std::tie(best, least) = std::pair(h, error);
    tick();
  };
  for (int octave = 0; std::ldexp(widest, -octave) >= finest; ++octave)
    consider(std::ldexp(widest, -octave));
  for (const double step : {0.5, 0.25, 0.125, 0.0625}) {
    const double centre = best;
    consider(centre * std::exp2(step));
    consider(centre / std::exp2(step));
  }
  return best;
}

/// x must not be constant. `tick` is called after each trial. The library's search leaves out
/// single rows, which takes time quadratic in their number, so a large sample is grouped.
inline double choose_bandwidth(const Eigen::VectorXd& x, const Eigen::VectorXd& y,
                               const nw::Threads& threads, const std::function<void()>& tick) {
  // In a fixed order, so that the order of the file does not matter.
  std::vector<Row> rows;
  for (nw::Index i = 0; i < x.size(); ++i) rows.push_back({x[i], y[i]});
  std::sort(rows.begin(), rows.end(),
            [](const Row& a, const Row& b) { return std::pair(a.x, a.y) < std::pair(b.x, b.y); });
  if (rows.size() > 4000) return search_grouped(rows, threads, tick);

  nw::Matrix<double> sorted(x.size(), 2);
  for (nw::Index i = 0; const Row& row : rows) sorted.row(i++) << row.x, row.y;
  const nw::Progress progress([&](const nw::BandwidthSearch&) { tick(); });
  return nw::cross_validate_bandwidth(sorted.col(0), sorted.col(1), nw::Gaussian{}, nw::Degree{1},
                                      progress, threads)
      .bandwidth[0];
}

}  // namespace smoothing
