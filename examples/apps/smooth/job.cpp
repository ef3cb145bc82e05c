#include "examples/apps/smooth/job.hpp"

#include "examples/apps/smooth/values.hpp"

namespace smoothing {
namespace {

double span(const Job& job) { return job.x.maxCoeff() - job.x.minCoeff(); }

/// Dates are drawn in years, unless they span too few for round ones.
bool is_drawn_in_years(const Job& job) { return job.first_day && span(job) >= 2000; }

}  // namespace

VectorXd Job::drawn(const VectorXd& places) const {
  if (is_drawn_in_years(*this)) return 1970 + places.array() / 365.2425;
  return places;
}

support::Axis Job::x_axis() const {
  if (!first_day || is_drawn_in_years(*this)) return {x_name};
  return {x_name, false, [with_time = span(*this) < 5](double day) {
            return csv::date_text(day, with_time).substr(with_time ? 5 : 0);
          }};
}

void Job::print(const VectorXd& places, const std::vector<std::string>& names,
                const std::vector<const double*>& columns) const {
  status.show("");
  const bool with_time = (places.array() != places.array().floor()).any();
  std::cout << csv::text_cell(x_name);
  for (const std::string& name : names) std::cout << ',' << csv::text_cell(name);
  std::cout << '\n';
  for (Index i = 0; i < places.size(); ++i) {
    std::string line = first_day ? csv::date_text(places[i], with_time) : number(places[i], 15);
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
