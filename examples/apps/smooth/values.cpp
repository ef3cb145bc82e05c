#include "examples/apps/smooth/values.hpp"

// The library then reads months and PM itself. The time_get of GCC 12 loses the PM.
#define ONLY_C_LOCALE 1

#include <algorithm>
#include <array>
#include <cmath>
#include <date/date.h>
#include <memory>
#include <unicode/regex.h>
#include <unicode/unistr.h>
#include <unicode/unum.h>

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

/// What is left of the text, if its start has the pattern.
std::optional<std::string> scan(const std::string& text, const char* pattern, Fields& fields) {
  static std::istringstream stream;  // making one takes longer than reading a date
  stream.clear();
  stream.str(text);
  fields = {};
  if (date::from_stream(stream, pattern, fields).fail()) return std::nullopt;
  return stream.eof() ? "" : text.substr(static_cast<std::size_t>(stream.tellg()));
}

struct Clock {
  Nanoseconds since_midnight;  // in UTC, if it has a zone
  bool has_zone;
};

/// From the text that follows a date.
std::optional<Clock> time_of_day(std::string text) {
  if (text.empty() || text == " ") return Clock{};
  if (text.starts_with(", ")) text.erase(0, 1);
  if (text[0] != 'T' && text[0] != ' ') return std::nullopt;
  text[0] = ' ';
  std::replace(text.begin(), text.end(), ',', '.');
  for (const char* const pattern : {" %H:%M:%S ", " %H:%M ", " %I:%M:%S %p ", " %I:%M %p ",
                                    " %H%M%S ", " %H%M ", " %I %p ", " %H "}) {
    Fields clock;
    const std::optional<std::string> zone = scan(text, pattern, clock);
    const Nanoseconds time = clock.tod.to_duration();
    if (!zone || time > std::chrono::seconds(86401) || clock.tod.minutes().count() > 59 ||
        clock.tod.seconds().count() > 60)
      continue;
    if (zone->empty() || zone == "Z" || zone == "UTC" || zone == "GMT")
      return Clock{time, !zone->empty()};
    for (const char* const offset : {"%H:%M", "%H%M", "%H"}) {
      if (zone->find_first_of("+-") == 0 && zone->size() != 4 &&
          scan(zone->substr(1), offset, clock) == "" && clock.tod.in_conventional_range())
        return Clock{time + (zone->front() == '-' ? 1 : -1) * clock.tod.to_duration(), true};
    }
  }
  return std::nullopt;
}

/// With its spaces and words as the date library knows them.
std::string respelled(const std::string& text) {
  if (text.find_first_not_of("0123456789+-/.,: TZ") == text.npos) return text;
  UErrorCode status = U_ZERO_ERROR;
  const auto rule = [&](const char16_t* from, const char16_t* to) {
    return std::pair(std::make_unique<icu::RegexMatcher>(from, UREGEX_CASE_INSENSITIVE, status),
                     to);
  };
  static const std::array rules{rule(uR"(\h(at\h)?)", u" "),
                                rule(u"sept(?!e)", u"Sep"),
                                rule(uR"((\d)(st|nd|rd|th)\b)", u"$1"),
                                rule(uR"(([ap])\.m\.)", u"$1m"),
                                rule(uR"(^(\d\d?)([a-z]{3})(\d+):?)", u"$1-$2-$3 "),
                                rule(uR"(^([a-z]{3})(\d{4})$)", u"$1-$2")};
  icu::UnicodeString units = icu::UnicodeString::fromUTF8(text);
  for (const auto& [from, to] : rules) units = from->reset(units).replaceAll(to, status);
  std::string result;
  return units.toUTF8String(result);
}

/// A date with dashes between its three parts, so that a few patterns serve all spellings. It is
/// empty for a number, unless that is YYYYMMDD, which programs also save as 19580329.0.
std::string dashed(std::string text) {
  for (const char mark : {'.', ','}) {
    const std::optional<double> value = to_number(text, mark);
    if (!value) continue;
    if (*value < 15e6 || *value > 25e6 || *value != std::floor(*value)) return "";
    text = std::to_string(std::lround(*value));
  }
  if (std::min(text.find_first_not_of("0123456789"), text.size()) == 8)
    return text.insert(6, "-").insert(4, "-");
  for (std::size_t at = 0, gap = 0; gap < 2; ++gap, ++at) {
    if ((at = text.find_first_of("-/., ", at)) == std::string::npos) break;
    text.replace(at, text.find_first_not_of(' ', at + 1) - at, "-");
  }
  return text;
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
  const icu::UnicodeString units = icu::UnicodeString::fromUTF8(std::string(text));
  UErrorCode status = U_ZERO_ERROR;
  int end = 0;
  const double value = unum_parseDouble(formats.at(mark == ',').getAlias(), units.getBuffer(),
                                        units.length(), &end, &status);
  const bool is_read = U_SUCCESS(status) && end == units.length() && std::isfinite(value);
  return is_read ? std::optional(value) : std::nullopt;
}

std::optional<Time> to_time(const std::string& text, std::string_view order) {
  // Each pattern, after the order that it needs.
  constexpr std::array<std::pair<std::string_view, std::string_view>, 16> patterns{
      {{"", "%Y-%m-%d"},
       {"dmy", "%d-%m-%Y"},
       {"mdy", "%m-%d-%Y"},
       {"dmy", "%d-%m-%y"},
       {"mdy", "%m-%d-%y"},
       {"ymd", "%y-%m-%d"},
       {"", "%d-%b-%Y"},
       {"", "%b-%d-%Y"},
       {"", "%Y-%b-%d"},
       {"", "%d-%b-%y"},
       {"", "%b-%d-%y"},
       {"", "%Y-%m"},
       {"", "%m-%Y"},
       {"", "%b-%Y"},
       {"", "%Y-%b"},
       {"my", "%b-%y"}}};
  std::string plain = respelled(text);
  Fields named;  // the day of the week, if the date starts with it
  if (const std::optional<std::string> rest = scan(plain, "%a", named))
    plain = rest->substr(std::min(rest->find_first_not_of("., "), rest->size()));
  plain = dashed(plain);
  for (const auto& [needed, pattern] : patterns) {
    if (!needed.empty() && needed != order) continue;
    Fields fields;
    const std::optional<std::string> rest = scan(plain, pattern.data(), fields);
    if (!rest) continue;
    const bool has_day = pattern.find("%d") != pattern.npos;
    const date::year_month_day day =
        has_day ? fields.ymd : fields.ymd.year() / fields.ymd.month() / 1;
    const int year = int{day.year()};
    // %Y also reads fewer than four digits.
    if (!day.ok() || (year < 1000 && !plain.starts_with(date::format("%Y-", day)))) continue;
    if (named.wd.ok() && named.wd != date::weekday(day)) continue;
    const auto time = has_day || rest->empty() ? time_of_day(*rest) : std::nullopt;
    if (!time) continue;
    const auto whole = std::chrono::floor<date::days>(time->since_midnight);
    return Time{(date::sys_days(day) + whole).time_since_epoch().count(),
                std::round((time->since_midnight - whole).count()) / 86400e9,
                pattern.find("%y") != pattern.npos && year >= 2040, time->has_zone};
  }
  return std::nullopt;
}

std::optional<Time> to_unclear_time(std::string text) {
  if (text.ends_with(".0")) text.resize(text.size() - 2);
  if (text.size() == 6 && text.ends_with(".1")) text += '0';  // October, saved as a number
  std::string shape = text;
  std::replace_if(
      shape.begin(), shape.end(), [](char c) { return c >= '0' && c <= '9'; }, '0');
  const std::size_t digits = shape.find_first_not_of('0') == shape.npos ? shape.size() : 0;
  if (shape == "0000.00" || shape == "00.0000" || shape == "0.0000")
    text[text.find('.')] = '-';
  else if (digits == 6)
    text.insert(4, "-");
  else if (digits == 10 || digits == 12 || digits == 14)
    text.insert(8, "T");
  else if (!shape.ends_with("-00"))
    return std::nullopt;
  const std::optional<Time> time = to_time(text, "my");
  if (!time) return std::nullopt;
  const int year = int{date::year_month_day(date::sys_days(date::days(time->day))).year()};
  return year >= 1700 && year < 2100 ? time : std::nullopt;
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
