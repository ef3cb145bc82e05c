// What a curve and a density share: the rows, the options of both, and the reports on the way.
#pragma once

#include <iostream>
#include <nadaraya/core/threads.hpp>
#include <nadaraya/stats/options.hpp>
#include <optional>
#include <unistd.h>

#include "examples/support/plot.hpp"
#include "examples/support/program.hpp"

namespace smoothing {

namespace nw = nadaraya;
using Eigen::VectorXd;
using nw::Index;
using support::number;

/// One line on a terminal that says what is being done. A pipe or a file gets nothing.
class Status {
 public:
  Status() = default;
  Status(const Status&) = delete;
  Status& operator=(const Status&) = delete;
  ~Status() { show(""); }

  void show(std::string_view text) const {
    if (is_terminal_) std::cerr << "\r\x1b[K" << text << std::flush;
  }

  /// A line that stays.
  void note(const std::string& text) const {
    show("");
    std::cerr << text << '\n';
  }

 private:
  bool is_terminal_ = isatty(STDERR_FILENO) == 1;
};

struct Job {
  std::string x_name;
  std::string picture;
  std::optional<double> bandwidth;
  Index even_points = 0;

  // In rising order, so that the order of the file does not matter.
  VectorXd x, y, weights;
  /// For dates: the day, counted from 1970, from which x counts days.
  std::optional<long> first_day;

  nw::Threads threads{support::core_count()};
  Status status;

  /// Values of x as they stand on `x_axis`.
  [[nodiscard]] VectorXd drawn(const VectorXd& places) const;
  [[nodiscard]] support::Axis x_axis() const;

  /// Prints the rising places as CSV, and beside them the first rows of the named columns.
  void print(const VectorXd& places, const std::vector<std::string>& names,
             const std::vector<const double*>& columns) const;

  void report(double chosen) const;
};

struct CurveOptions {
  std::string y_name;
  nw::Degree degree{1};
  std::optional<nw::Robust> robust = {};
  std::optional<nw::Band> band = {};  // without one, the fit itself gets a corrected band
};

/// Each fits the rows, draws the picture and prints the result. The bounds may be infinite.
void fit_curve(const Job& job, const CurveOptions& options);
void fit_density(const Job& job, double lower, double upper);

}  // namespace smoothing
