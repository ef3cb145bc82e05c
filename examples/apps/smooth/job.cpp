#include "examples/apps/smooth/job.hpp"

#include "examples/apps/smooth/text.hpp"
#include "examples/apps/smooth/values.hpp"

namespace smoothing {
namespace {

double span(const Job& job) { return job.x.maxCoeff() - job.x.minCoeff(); }

/// Dates are drawn in years if they span enough for ticks at whole years.
bool is_drawn_in_years(const Job& job) { return job.first_day && span(job) >= 2000; }

/// The decimals of a second that show each row's time in full, and tell the places apart.
int decimals_for(const VectorXd& x, const VectorXd& places) {
  for (const int decimals : {0, 3, 6}) {
    const double per_day = 86400 * std::pow(10, decimals);
    const auto is_cut = [=](double days) {
      return std::abs(std::remainder(days * per_day, 1)) > 5e-16 * days * per_day;
    };
    const auto merge = [=](double a, double b) {
      return a != b && std::round(a * per_day) == std::round(b * per_day);
    };
    if (std::none_of(x.begin(), x.end(), is_cut) &&
        std::adjacent_find(places.begin(), places.end(), merge) == places.end())
      return decimals;
  }
  return 9;
}

/// Place i with 15 digits. It gets up to 17 if it is the x of a row, or very near to the next.
std::string number_text(const VectorXd& x, const VectorXd& places, Index i) {
  const double step = places.size() > 1 ? places[1] - places[0] : 0;
  const bool needs_all =
      step < 1e-13 * std::abs(places[i]) || std::binary_search(x.begin(), x.end(), places[i]);
  for (int digits = 15;; ++digits) {
    std::string text = number(places[i], digits);
    if (!needs_all || digits == 17 || std::strtod(text.c_str(), nullptr) == places[i]) return text;
  }
}

}  // namespace

VectorXd Job::drawn(const VectorXd& places) const {
  if (!is_drawn_in_years(*this)) return places;
  return 1970 + (places.array() + static_cast<double>(first_day.value_or(0))) / 365.2425;
}

support::Axis Job::x_axis() const {
  if (!first_day || is_drawn_in_years(*this)) return {x_name};
  return {x_name, false, [first = *first_day, days = span(*this)](double day) {
            if (days < 1e-4) return csv::time_text(first, day, 6).substr(11);
            const std::string text = csv::time_text(first, day, 0);
            return days < 5 ? text.substr(5) : text.substr(0, 10);
          }};
}

void Job::print(const VectorXd& places, const std::vector<std::string>& names,
                const std::vector<const double*>& columns) const {
  status.show("");
  const bool with_time = (places.array() != places.array().floor()).any();
  const int decimals = first_day ? decimals_for(x, places) : 0;
  std::cout << csv::text_cell(x_name);
  for (const std::string& name : names) std::cout << ',' << csv::text_cell(name);
  std::cout << '\n';
  for (Index i = 0; i < places.size(); ++i) {
    std::string line =
        first_day ? csv::time_text(*first_day, places[i], decimals) : number_text(x, places, i);
    if (first_day && !with_time) line.resize(line.find('T'));
    for (const double* const column : columns) line += ',' + number(column[i], 10);
    std::cout << line << '\n';
  }
  if (!std::cout.flush()) throw std::runtime_error("the result could not be written");
}

void Job::report(double chosen) const {
  status.note("Fitted " + std::to_string(x.size()) + " rows with a bandwidth of " +
              number(chosen, 4) + (first_day ? " days" : "") + ", and drew " + picture);
}

}  // namespace smoothing
