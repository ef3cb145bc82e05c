#include "examples/apps/smooth/values.hpp"

// With this, the date library reads names itself. It would otherwise use std::time_get, which
// loses the PM in GCC 12.
#define ONLY_C_LOCALE 1

#include <algorithm>
#include <array>
#include <cmath>
#include <date/date.h>
#include <unicode/unum.h>

#include "examples/apps/smooth/pattern.hpp"

namespace csv {
namespace {

// In floating point, since a count of seconds in a bad cell would overflow an integer.
using Nanoseconds = std::chrono::duration<double, std::nano>;
using Fields = date::fields<Nanoseconds>;

icu::LocalUNumberFormatPointer strict_format(const char* locale) {
  UErrorCode status = U_ZERO_ERROR;
  icu::LocalUNumberFormatPointer format(unum_open(UNUM_DECIMAL, {}, 0, locale, {}, &status));
  if (U_FAILURE(status)) throw std::runtime_error(std::string("ICU: ") + u_errorName(status));
  unum_setAttribute(format.getAlias(), UNUM_LENIENT_PARSE, 0);
  return format;
}

/// What the date library reads by the pattern, if that takes the whole text.
std::optional<Fields> scan(const std::string& text, const std::string& pattern,
                           std::chrono::minutes* offset = nullptr) {
  static std::istringstream stream;  // making one takes longer than reading a date
  stream.clear();
  stream.str(text);
  Fields fields;
  std::string* const no_zone_name = nullptr;
  const bool is_read =
      !date::from_stream(stream, pattern.c_str(), fields, no_zone_name, offset).fail();
  return is_read && stream.peek() == EOF ? std::optional(fields) : std::nullopt;
}

/// The parts of a cell, without the punctuation and the words that stand between them.
struct Parts {
  std::string weekday, date, clock, zone;  // such as Fri, 15-Jan-2021, 6:30pm and +01:00
};

std::optional<Parts> split(const std::string& text) {
  // A number or a name. "15th" gives 15, and "Sept" gives Sep.
  static const std::string field =
      R"((\d{1,4}(?!\d) | sep(?=t(?!e)) | [a-z]{3,}+) (?: st|nd|rd|th | (?<=p)t )?)";
  static const std::string next = R"([-/.,]? \h*+)" + field;
  static const std::string weekday = R"((?: ((?:mon|tue|wed|thu|fri|sat|sun) [a-z]*+) [.,\h]*+ )?)";
  static const std::string day = R"((?: (\d{8}) | )" + field + next + "(?:" + next + ")? )";
  // A colon comes before the time in 03FEB2021:18:00.
  static const std::string time = R"(
      (?: T\h*+ | ,?\h++ (?:at\h)? | (?<=[a-z]\d{2,4}): )
      (\d[\d:.,]*+) \h*+ (?: ([ap])\.?(m)\.? \h*+ )?
      (Z | UTC | GMT | [+-]\d\d?(?::[0-5]\d)? | [+-]\d\d[0-5]\d)?)";
  static Pattern layout(("(?x)" + weekday + day + "(?:" + time + ")?").c_str());
  if (!layout.matches(text)) return std::nullopt;
  Parts parts{layout.group(1), layout.group(2), layout.group(6) + layout.group(7) + layout.group(8),
              layout.group(9)};
  if (parts.date.empty()) parts.date = layout.group(3) + '-' + layout.group(4);
  if (const std::string third = layout.group(5); !third.empty()) parts.date += '-' + third;
  std::replace(parts.clock.begin(), parts.clock.end(), ',', '.');
  return parts;
}

/// In UTC, if there is a zone.
std::optional<Nanoseconds> time_of_day(const Parts& parts) {
  using namespace std::chrono_literals;
  if (parts.clock.empty()) return 0s;
  std::chrono::minutes offset{};
  if (parts.zone.find_first_of("+-") == 0 && !scan(parts.zone, "%Ez", &offset))
    scan(parts.zone, "%z", &offset);
  for (const char* const pattern :
       {"%H:%M:%S", "%H:%M", "%I:%M:%S%p", "%I:%M%p", "%H%M%S", "%H%M", "%I%p", "%H"}) {
    const std::optional<Fields> clock = scan(parts.clock, pattern);
    // The library checks no range. These allow 24:00 and a leap second.
    if (clock && clock->tod.to_duration() <= 24h + 1s && clock->tod.minutes() < 60min &&
        clock->tod.seconds() <= 60s && std::chrono::abs(offset) < 24h)
      return clock->tod.to_duration() - offset;
  }
  return std::nullopt;
}

}  // namespace

std::optional<double> to_number(std::string_view text, char mark) {
  static const std::array formats{strict_format("en"), strict_format("de")};
  // ICU's strict mode takes no plus sign, and takes 0,250 for 250.
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  const std::size_t digit = text.find_first_of("0123456789");
  if (text.size() > 1000 ||
      (digit != text.npos && text[digit] == '0' && text.find(mark == '.' ? ',' : '.') != text.npos))
    return std::nullopt;
  const icu::UnicodeString units = utf16(text);
  UErrorCode status = U_ZERO_ERROR;
  int end = 0;
  const double value = unum_parseDouble(formats.at(mark == ',').getAlias(), units.getBuffer(),
                                        units.length(), &end, &status);
  const bool is_read = U_SUCCESS(status) && end == units.length() && std::isfinite(value);
  return is_read ? std::optional(value) : std::nullopt;
}

std::optional<Time> to_time(std::string text, std::string_view order) {
  // A number is no date, unless it is YYYYMMDD. Programs also save that as 19580329.0.
  for (const char mark : {'.', ','}) {
    const auto value =
        text.find_first_of("-/:") == text.npos ? to_number(text, mark) : std::nullopt;
    if (!value) continue;
    if (*value < 15e6 || *value > 25e6 || *value != std::floor(*value)) return std::nullopt;
    text = std::to_string(std::lround(*value));
  }
  const std::optional<Parts> parts = split(text);
  const std::optional<Nanoseconds> time = parts ? time_of_day(*parts) : std::nullopt;
  if (!parts || !time) return std::nullopt;

  // A pattern with no name serves in any order. "my" is for `to_unclear_time`.
  static const std::vector<std::pair<std::string, std::vector<std::string>>> orders{
      {"", {"%Y-%m-%d"}},
      {"dmy", {"%d-%m-%Y", "%d-%m-%y"}},
      {"mdy", {"%m-%d-%Y", "%m-%d-%y"}},
      {"ymd", {"%y-%m-%d"}},
      {"", {"%Y%m%d", "%d-%b-%Y", "%b-%d-%Y", "%Y-%b-%d", "%d-%b-%y", "%b-%d-%y"}},
      {"", {"%Y-%m", "%m-%Y", "%b-%Y", "%Y-%b"}},
      {"my", {"%b-%y"}}};
  for (const auto& [name, patterns] : orders) {
    if (!name.empty() && name != order) continue;
    for (const std::string& pattern : patterns) {
      // The library refuses a weekday that is not that of the date.
      const auto fields =
          scan(parts->weekday + parts->date, (parts->weekday.empty() ? "" : "%a") + pattern);
      const bool has_day = pattern.find("%d") != pattern.npos;
      if (!fields || (!has_day && !(parts->clock + parts->weekday).empty())) continue;
      const date::year_month_day day =
          has_day ? fields->ymd : fields->ymd.year() / fields->ymd.month() / 1;
      const int year = int{day.year()};
      // %Y also reads fewer than four digits.
      if (!day.ok() || (year < 1000 && !parts->date.starts_with(date::format("%Y", day)))) continue;
      const auto whole = std::chrono::floor<date::days>(*time);
      return Time{(date::sys_days(day) + whole).time_since_epoch().count(),
                  std::round((*time - whole).count()) / 86400e9,
                  pattern.find("%y") != pattern.npos && year >= 2040, !parts->zone.empty()};
    }
  }
  return std::nullopt;
}

std::optional<Time> to_unclear_time(const std::string& text) {
  // Each form, and how to spell it as a date. Saved as a number, October can become 2021.1.
  static std::array<std::pair<Pattern, const char*>, 5> forms{
      {{R"((\d{4})\.?(\d\d)(?:\.0)?)", "$1-$2"},
       {R"((\d{4})\.1)", "$1-10"},
       {R"((\d\d?)\.(\d{4}))", "$2-$1"},
       {R"((\d{8})((?:\d\d){1,3})(?:\.0)?)", "$1T$2"},
       {R"(.*-\d\d)", "$0"}}};
  for (auto& [form, spelling] : forms) {
    if (!form.matches(text)) continue;
    const std::optional<Time> time = to_time(form.replace_all(text, spelling), "my");
    if (time && time->month() >= 1700 * 12 && time->month() < 2100 * 12) return time;
  }
  return std::nullopt;
}

std::optional<Time> to_six_digit_day(const std::string& text, std::string_view order) {
  static Pattern form(R"((\d\d)(\d\d)(\d\d)(?:\.0)?)");
  return form.matches(text) ? to_time(form.replace_all(text, "$1-$2-$3"), order) : std::nullopt;
}

long Time::month() const {
  const date::year_month_day date{date::sys_days(date::days(day))};
  return (date.year() / date.month() - date::year(0) / 1).count();
}

std::string time_text(long first_day, double days, int decimals) {
  const double whole = std::floor(days);
  if (!(std::abs(whole) < 8e6)) throw std::runtime_error("the result reaches past the calendar");
  const long long unit = std::llround(std::pow(10, decimals));
  const long long ticks = std::llround((days - whole) * 86400 * static_cast<double>(unit));
  const std::chrono::seconds seconds((first_day + std::llround(whole)) * 86400 + ticks / unit);
  const std::string fraction = std::to_string(unit + ticks % unit).substr(1);
  return date::format("%FT%T", date::sys_seconds(seconds)) + (decimals > 0 ? '.' + fraction : "");
}

}  // namespace csv
