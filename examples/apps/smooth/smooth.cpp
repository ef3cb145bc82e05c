// Fits a curve to two columns of a CSV file, or a density to one. The result goes to standard
// output as CSV, and all else to standard error.
#include "examples/apps/smooth/job.hpp"
#include "examples/apps/smooth/points.hpp"
#include "examples/apps/smooth/values.hpp"
#include "examples/apps/support/command_line.hpp"

namespace {

using namespace smoothing;

void require(bool holds, const std::string& problem) {
  if (!holds) throw std::runtime_error(problem);
}

struct Flags : csv::ReadOptions {
  support::Text svg, bandwidth, band, lower, upper;
  support::Count points, degree, robust;
  bool density = false;
  std::string path;

  explicit Flags(const support::Arguments& command_line) {
    path = support::parse_options(
        command_line, "smooth FILE.csv", 1,
        {{"--x", &x, "numbers or dates", "COLUMN", true},
         {"--y", &y, "the numbers to smooth", "COLUMN"},
         {"--density", &density, "estimate the density of x, with no --y"},
         {"--weights", &weights, "how much each row counts (all the same)", "COLUMN"},
         {"--svg", &svg, "where to draw the points, the curve and its 95% band (smooth.svg)",
          "FILE"},
         {"--bandwidth", &bandwidth,
          "of the Gaussian, in units of x or in days (chosen from the data)", "H"},
         {"--points", &points, "print N evenly spaced points (for a curve, each x of the data)"},
         {"--degree", &degree, "of the local polynomial (1)", "0|1|2"},
         {"--robust", &robust, "weigh down outliers in N passes, of which 3 are usual (0)"},
         {"--band", &band, "(the fit, in a corrected band)",
          "pointwise|bias-corrected|simultaneous"},
         {"--lower", &lower, "the least that x can be, for a density (no bound)", "X"},
         {"--upper", &upper, "the most that x can be, for a density (no bound)", "X"},
         {"--encoding", &encoding, "such as windows-1251 (a byte order mark's, or UTF-8)", "NAME"},
         {"--separator", &separator, "a character, or tab (as the header shows)", "CHAR"},
         {"--decimal", &decimal, "the decimal mark (as the cells show)", "point|comma"},
         {"--date-order", &date_order, "none is for numbers (as x shows)", "dmy|mdy|ymd|none"},
         {"--totals", &totals, "what to do with rows that may be totals", "omit|keep"}})[0];
    require(!separator || separator == "tab" || (separator->size() == 1 && separator != "\""),
            "--separator needs one character, or tab");
    require(density || y, "--y is required for a curve; for the density of x, give --density");
    require(!density || !(y || degree || robust || band),
            "--density takes none of --y, --degree, --robust and --band");
    require(density || !(lower || upper), "--lower and --upper are for --density");
    require(!(robust > 100), "--robust takes at most 100 passes");
    require(!(points > 100'000'000), "--points takes at most 100000000");
    require(!bandwidth || csv::to_number(*bandwidth, '.') > 0,
            "--bandwidth needs a positive number, not " + bandwidth.value_or(""));
    require(!std::filesystem::exists(picture()) || !std::filesystem::exists(path) ||
                !std::filesystem::equivalent(picture(), path),
            "--svg would overwrite the data");
  }

  [[nodiscard]] std::string picture() const { return svg.value_or("smooth.svg"); }

  [[nodiscard]] CurveOptions curve() const {
    CurveOptions options{y.value_or(""), {static_cast<int>(degree.value_or(1))}};
    if (robust > 0) options.robust = nw::Robust{robust.value_or(0)};
    if (band == "pointwise") options.band = nw::Band::pointwise;
    if (band == "bias-corrected") options.band = nw::Band::bias_corrected;
    if (band == "simultaneous") options.band = nw::Band::simultaneous;
    return options;
  }
};

void read_rows(const Flags& flags, Job& job) {
  job.status.show("Reading the file");
  const std::string bytes = support::read_file(flags.path);
  csv::Points points;
  try {
    points = csv::read_points(bytes, flags);
  } catch (const std::runtime_error& error) {
    support::fail(flags.path, error.what());
  }
  for (const std::string& note : points.notes) job.status.note(note);
  std::sort(points.rows.begin(), points.rows.end());
  const auto rows = std::ssize(points.rows);
  if (rows < 3)
    support::fail(flags.path, "a fit needs 3 complete rows, but it has " + std::to_string(rows));
  if (points.rows.front().x == points.rows.back().x)
    support::fail(flags.path, "the column \"" + job.x_name + "\" is constant");
  const auto column = [&](double csv::Point::*member) -> VectorXd {
    return VectorXd::NullaryExpr(rows, [&](Index i) { return points.rows.begin()[i].*member; });
  };
  job.x = column(&csv::Point::x);
  job.y = column(&csv::Point::y);
  if (flags.weights) job.weights = column(&csv::Point::weight);
  job.first_day = points.first_day;
}

/// `side` is -1 for the lower bound and 1 for the upper.
double read_bound(const Job& job, const support::Text& text, const std::string& name, double side) {
  if (!text) return side * std::numeric_limits<double>::infinity();
  std::optional<double> bound = csv::to_number(*text, '.');
  if (job.first_day) {
    const std::optional<csv::Time> time = csv::to_time(*text, "");
    bound = time ? std::optional(time->days_since(*job.first_day)) : std::nullopt;
  }
  if (!bound)
    throw std::runtime_error(name + " needs " + (job.first_day ? "an ISO date" : "a number") +
                             ", not " + *text);
  const Index outside = (side * job.x.array() > side * *bound).count();
  require(outside == 0, std::to_string(outside) + " rows lie beyond " + name + ' ' + *text);
  return *bound;
}

void run(const support::Arguments& command_line) {
  const Flags flags(command_line);
  Job job;
  job.x_name = flags.x.value_or("");
  job.picture = flags.picture();
  job.even_points = flags.points.value_or(0);
  if (flags.bandwidth) job.bandwidth = csv::to_number(*flags.bandwidth, '.');
  read_rows(flags, job);
  if (!flags.density) return fit_curve(job, flags.curve());
  const double lower = read_bound(job, flags.lower, "--lower", -1);
  fit_density(job, lower, read_bound(job, flags.upper, "--upper", 1));
}

}  // namespace

int main(int argc, char** argv) { return support::run_program(argc, argv, run); }
