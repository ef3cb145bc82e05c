// A cell as a number or as a date, and a date as text.
#pragma once

#include <optional>
#include <string>

namespace csv {

/// A finite number with this decimal mark. The other mark, spaces and apostrophes may set off
/// groups of three digits.
std::optional<double> to_number(std::string_view text, char mark);

struct Time {
  long day;            // since 1970, in UTC if the text has a zone
  double part_of_day;  // from 0 up to 1
  bool lacks_century;  // its year has two digits, and lies too far from today's to tell
  bool has_zone;

  bool operator==(const Time&) const = default;

  /// Counted from January of the year 0.
  [[nodiscard]] long month() const;
  [[nodiscard]] double days_since(long first_day) const {
    return static_cast<double>(day - first_day) + part_of_day;
  }
};

/// A date, or a month, with an optional time and zone. `order` is dmy, mdy or ymd; with any other,
/// only a date that shows its own order is read.
std::optional<Time> to_time(std::string text, std::string_view order);

/// A date that could be something else, so that only its column can tell: 202101, 2021.01, 01.2021,
/// 2021011518 with or without minutes and seconds, or Jan-21.
std::optional<Time> to_unclear_time(const std::string& text);

/// A date such as 210115, in the order dmy, mdy or ymd.
std::optional<Time> to_six_digit_day(const std::string& text, std::string_view order);

/// The ISO date and time `days` after the first day, with this many decimals of a second.
std::string time_text(long first_day, double days, int decimals);

}  // namespace csv
