// The rows of a file as numbers.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace csv {

/// The names of the columns, and what settles a file that is ambiguous, as on the command line.
struct ReadOptions {
  std::optional<std::string> x = {}, y = {}, weights = {};
  std::optional<std::string> encoding = {}, separator = {}, decimal = {}, date_order = {},
                             totals = {};
};

struct Point {
  double x, y, weight;
  auto operator<=>(const Point&) const = default;
};

struct Points {
  std::vector<Point> rows;
  std::optional<long> first_day;  // for dates: the day, counted from 1970, from which x counts days
  std::vector<std::string> notes;
};

/// The rows that have a value in each named column, and a weight above 0. A whole column is read in
/// one way. Throws, with the line and the option to give, if a file can be read in several.
Points read_points(std::string_view bytes, const ReadOptions& options);

}  // namespace csv
