// Reads examples/data/co2.csv.
#pragma once

#include <nadaraya/core/types.hpp>
#include <vector>

#include "examples/support/file.hpp"

namespace support {

struct Series {
  Eigen::VectorXd year;
  Eigen::VectorXd ppm;
};

/// The lines are YYYYMMDD,ppm. Weeks with no measurement are left out.
inline Series read_co2(const std::filesystem::path& path) {
  std::istringstream lines(read_file(path));
  std::vector<double> numbers;
  for (std::string line; std::getline(lines, line);) {
    int year = 0;
    int month = 0;
    int day = 0;
    double ppm = 0;
    if (std::sscanf(line.c_str(), "%4d%2d%2d,%lf", &year, &month, &day, &ppm) != 4) continue;
    numbers.insert(numbers.end(), {year + (month - 1) / 12.0 + (day - 1) / 365.25, ppm});
  }
  if (numbers.empty()) fail(path, "it has no line of the form YYYYMMDD,ppm");
  const auto table = nadaraya::Matrix<double>::Map(numbers.data(), std::ssize(numbers) / 2, 2);
  return {table.col(0), table.col(1)};
}

}  // namespace support
