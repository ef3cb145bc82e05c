#include "examples/apps/smooth/points.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "examples/apps/smooth/pattern.hpp"
#include "examples/apps/smooth/table.hpp"
#include "examples/apps/smooth/values.hpp"

namespace csv {
namespace {

using Numbers = std::vector<double>;
using Times = std::vector<Time>;

constexpr const char* odd_date = "is no date like the others: mend it, or see --date-order";

[[noreturn]] void fail_at(const Column& column, std::size_t i, const std::string& problem) {
  fail(column.lines[i],
       excerpt(column.cells[i]) + " in the column " + excerpt(column.name) + ' ' + problem);
}

/// The values up to the first cell that `parse` cannot read in this way.
template <class Parse, class Way>
auto read_cells(const Column& column, const Parse& parse, const Way& way) {
  std::vector<typename decltype(parse("", way))::value_type> values;
  for (const std::string& cell : column.cells) {
    const auto value = parse(cell, way);
    if (!value) break;
    values.push_back(*value);
  }
  return values;
}

template <class Values>
std::size_t first_difference(const Values& a, const Values& b) {
  return static_cast<std::size_t>(std::mismatch(a.begin(), a.end(), b.begin()).first - a.begin());
}

/// The decimal mark of a column such as 1.250, which reads with either. Other cells may show it. If
/// none does, it is the usual mark for the separator, provided that the cell has that mark.
std::optional<char> decimal_mark(const Table& table, const std::string& unclear) {
  std::set<char> shown;
  for (const std::string& cell : table.sample) {
    const bool has_point = to_number(cell, '.').has_value();
    if (has_point != to_number(cell, ',').has_value()) shown.insert(has_point ? '.' : ',');
  }
  const char usual = table.separator == ';' ? ',' : '.';
  if (shown.empty() && unclear.find(usual) != std::string::npos) return usual;
  // In a file of commas, a cell "1,2" may be a list, and so does not make 1.250 a thousand.
  if (shown.size() != 1 ||
      (table.separator == ',' && shown.contains(',') && unclear.find('.') != std::string::npos))
    return std::nullopt;
  return *shown.begin();
}

Numbers read_numbers(const Table& table, const Column& column, const ReadOptions& options) {
  auto values = read_cells(column, to_number, options.decimal == "comma" ? ',' : '.');
  const auto with_comma = options.decimal ? values : read_cells(column, to_number, ',');
  if (with_comma.size() > values.size()) values = with_comma;
  if (values.size() < column.cells.size())
    fail_at(column, values.size(),
            values.empty() ? "is no number" : "is no number like those above it");
  if (with_comma.size() < values.size() || with_comma == values) return values;
  const std::size_t i = first_difference(values, with_comma);
  const std::optional<char> mark = decimal_mark(table, column.cells[i]);
  if (!mark) fail_at(column, i, "may have decimals or thousands: give --decimal point or comma");
  return mark == ',' ? with_comma : values;
}

/// Whether a column has days such as 210115. From 2001 to 2012, months such as 201011 also read as
/// days, and so does a month 13 for the whole year. So the days have to be ahead by a tenth.
bool has_six_digit_days(const Column& column, const std::string& order) {
  long days = 0, months = 0;
  for (std::size_t i = 0; i < std::min<std::size_t>(column.cells.size(), 1000); ++i) {
    days += to_six_digit_day(column.cells[i], order) ? 1 : 0;
    months += to_unclear_time(column.cells[i]) ? 1 : 0;
  }
  return 10 * days > 11 * months;
}

/// A column such as 202012, 210115 or Jan-21 as dates, or none if it is numbers.
Times read_unclear_times(const Column& column, const ReadOptions& options) {
  // No number is written as 01.2021, and few as 202101151830.
  static Pattern no_number(R"(0.*|\d{12}.*)");
  const std::string order = options.date_order.value_or("ymd");
  const bool has_days = has_six_digit_days(column, order);
  Times times, dates;  // the second has one for each run of a day
  std::optional<std::size_t> first, odd;
  bool is_sure = options.date_order.has_value();
  // It stops once the other cells are 50 ahead of the dates.
  for (std::size_t i = 0; i < std::min(column.cells.size(), 2 * times.size() + 51); ++i) {
    const std::string& cell = column.cells[i];
    const auto time = has_days ? to_six_digit_day(cell, order) : to_unclear_time(cell);
    if (!time && !odd) odd = i;
    if (!time) continue;
    if (!first) first = i;
    times.push_back(*time);
    if (dates.empty() || dates.back().day != time->day) dates.push_back(*time);
    is_sure |= !has_days && no_number.matches(cell);
  }
  if (!first || 2 * times.size() <= column.cells.size()) return {};
  const std::string& cell = column.cells[*first];
  const bool is_number = to_number(cell, '.').has_value();
  // Days are not sorted, since that could make DDMMYY look like a calendar of YYMMDD.
  if (is_number && !has_days) std::ranges::sort(dates, {}, &Time::day);
  std::size_t short_steps = 0;
  bool months_differ = false;
  for (std::size_t i = 1; i < dates.size(); ++i) {
    const long a = dates[i - 1].month(), b = dates[i].month();
    const bool is_short = std::abs(dates[i].day - dates[i - 1].day) <= (has_days ? 7 : 92);
    short_steps += is_short ? 1 : 0;
    months_differ |= a % 12 != b % 12;
    // Only a calendar goes on from 210131 to 210201, or from 202012 to 202101.
    is_sure |= is_number && is_short && (has_days ? a != b : a / 12 != b / 12);
  }
  // If the 21 of Jan-21 were a day, most rows would seem a year or more from the next.
  is_sure |= !is_number && 2 * short_steps >= dates.size();
  // 1.1987 and 1.2013 have the same order and spacing as numbers and as dates.
  const bool is_decimal = !months_differ && cell.size() < 8 && cell.find('.') != cell.npos;
  if (!is_sure && is_number && (odd || is_decimal)) return {};
  if (odd) fail_at(column, *odd, odd_date);
  if (is_sure) return times;
  fail_at(column, *first,
          has_days    ? "may be a date or a number: give --date-order ymd, dmy or mdy, or none"
          : is_number ? "may be a date or a number: give --date-order ymd for dates, or none"
                      : "may end in a day or a year: give --date-order mdy if it is the year");
}

/// Refuses a column such as 2009-10, 2010-11, in which each cell names two years in a row.
void refuse_seasons(const Column& column) {
  static Pattern years("([0-9]{4}) ?[-/–] ?([0-9]{2})");
  const auto is_season = [](const std::string& cell) {
    return years.matches(cell) &&
           (std::stoi(years.group(1)) + 1) % 100 == std::stoi(years.group(2));
  };
  if (column.cells.empty() || !std::all_of(column.cells.begin(), column.cells.end(), is_season))
    return;
  fail_at(column, 0,
          "may be a month or a season: give --date-order ymd for months, or write each season "
          "as one year");
}

/// The cells of x as dates, or none if they are numbers.
Times read_times(const Column& column, const ReadOptions& options) {
  if (options.date_order == "none") return {};
  if (!options.date_order) refuse_seasons(column);
  const std::size_t rows = column.cells.size();
  auto best = read_cells(column, to_time, options.date_order.value_or(""));
  if (best.size() == rows) return best;
  std::string best_order;
  for (const std::string order : {"dmy", "mdy", "ymd"}) {
    const auto times = options.date_order ? best : read_cells(column, to_time, order);
    if (best.size() == rows && times.size() == rows && best != times) {
      fail_at(column, first_difference(best, times),
              "may have its day and month in another order: give --date-order " +
                  best_order.append(" or ").append(order));
    }
    if (times.size() > best.size()) std::tie(best, best_order) = std::tie(times, order);
  }
  if (best.size() == rows) return best;
  // A number of eight digits can be a date by chance. So the cells near the odd one decide.
  long lead = 0;
  for (std::size_t i = best.size() - std::min<std::size_t>(best.size(), 50);
       i < std::min(rows, best.size() + 50); ++i)
    lead += to_time(column.cells[i], "dmy") || to_time(column.cells[i], "mdy") ? 1 : -1;
  if (lead >= 0) fail_at(column, best.size(), odd_date);
  return read_unclear_times(column, options);
}

/// Refuses an x whose cells differ, but all round to one number.
void check_digits(const Column& column, const Numbers& x) {
  static Pattern no_digit(R"(e.*|\D)"), outer_zeros("^0+|0+$");
  const auto digits = [&](std::size_t i) {
    return outer_zeros.replace_all(no_digit.replace_all(column.cells[i], ""), "");
  };
  if (std::adjacent_find(x.begin(), x.end(), std::not_equal_to()) != x.end()) return;
  for (std::size_t i = 1; i < x.size(); ++i) {
    if (digits(i) == digits(0)) continue;
    fail_at(column, i,
            "differs from the other values only beyond the 16 digits of a double: subtract their "
            "common part");
  }
}

/// Numbers; or for dates, the days since `first_day`, which it sets.
Numbers read_x(const Table& table, const ReadOptions& options, std::optional<long>& first_day) {
  const Column& column = table.columns.front();
  const Times times = read_times(column, options);
  if (times.empty()) return read_numbers(table, column, options);
  first_day = std::ranges::min(times, {}, &Time::day).day;
  Numbers x;
  for (const Time& time : times) {
    if (time.lacks_century) fail_at(column, x.size(), "needs its year in four digits");
    if (time.has_zone != times.front().has_zone) {
      fail_at(column, x.size(),
              time.has_zone ? "has a time zone, but those above it have none"
                            : "has no time zone, but those above it have one");
    }
    x.push_back(time.days_since(*first_day));
  }
  return x;
}

/// Removes a last row that has both a label of totals and the sum. A row with only some of those
/// signs needs --totals. Returns how many rows it removed.
long remove_totals(std::vector<Point>& points, const std::vector<Row>& rows,
                   const ReadOptions& options) {
  std::map<std::string, std::size_t> uses;
  for (const Row& row : rows) ++uses[row.label];
  const auto is_near = [](double a, double sum) {
    return std::abs(a - sum) < 1e-3 * std::abs(sum);
  };
  std::vector<Point> kept;
  Point sum{};
  for (std::size_t i = 0; i < rows.size(); ++i) {
    const auto& [line, label, may_be_name] = rows[i];
    // A word that all rows have is a category, as is one such as "average" that recurs.
    const bool has_label = !label.empty() && uses[label] < rows.size() &&
                           (uses[label] == 1 || lower_case(label).find("total") != label.npos);
    const bool is_last = i + 1 == rows.size();
    const bool sums_x = is_near(points[i].x, sum.x);
    const bool is_sum = options.y ? is_near(points[i].y, sum.y) : sums_x;
    // The last of 0, 1, 2, 3 or of 1, 1, 2, 4 is the sum by chance, and continues its series.
    const auto goes_on = [&] {
      const double a = points[i - 2].x, b = points[i - 1].x, c = points[i].x;
      return is_near(c - b, b - a) || is_near(c * a, b * b);
    };
    const bool may_be_total =
        has_label ? is_sum || (!may_be_name && (is_last || i == 0 || options.totals))
                  : is_sum && sums_x && is_last && i > 2 && !goes_on();
    if (may_be_total && !options.totals && !(has_label && !may_be_name && is_sum && is_last)) {
      fail(line, (has_label ? excerpt(label) : "the sum of the rows above") +
                     " may mark a row of totals: give --totals omit or keep");
    }
    if (may_be_total && options.totals != "keep") continue;
    kept.push_back(points[i]);
    sum.x += points[i].x;
    sum.y += points[i].y;
  }
  points = kept;
  return std::ssize(rows) - std::ssize(kept);
}

}  // namespace

Points read_points(std::string_view bytes, const ReadOptions& options) {
  std::vector<std::string> names;
  for (const auto& name : {options.x, options.y, options.weights}) {
    if (name) names.push_back(trimmed(*name));
  }
  const Table table =
      read_table(to_utf8(bytes, options.encoding), names,
                 options.separator == "tab" ? "\t" : options.separator.value_or(",;\t| "));
  Points points;
  std::vector<Numbers> numbers{read_x(table, options, points.first_day)};
  if (!points.first_day) check_digits(table.columns.front(), numbers.front());
  for (std::size_t c = 1; c < names.size(); ++c)
    numbers.push_back(read_numbers(table, table.columns[c], options));
  std::vector<Row> kept;
  long incomplete = 0;
  std::vector<std::size_t> next(names.size());  // the cell of each column that is yet to come
  for (const Row& row : table.rows) {
    const auto take = [&](std::size_t c) {
      const bool is_there =
          next[c] < numbers[c].size() && table.columns[c].lines[next[c]] == row.line;
      return is_there ? numbers[c][next[c]++] : NAN;
    };
    const Point point{take(0), options.y ? take(1) : 0,
                      options.weights ? take(names.size() - 1) : 1};
    if (point.weight < 0) fail_at(table.columns.back(), next.back() - 1, "is a negative weight");
    const bool is_incomplete =
        std::isnan(point.x) || std::isnan(point.y) || std::isnan(point.weight);
    incomplete += is_incomplete ? 1 : 0;
    if (is_incomplete || point.weight == 0) continue;
    points.rows.push_back(point);
    kept.push_back(row);
  }
  const auto note = [&](long count, const char* noun, const char* kind) {
    if (count == 0) return;
    points.notes.push_back("Left out " + std::to_string(count) + noun + (count > 1 ? "s " : " ") +
                           kind);
  };
  note(incomplete, " row", "with a missing cell.");
  note(std::ssize(table.rows) - std::ssize(kept) - incomplete, " row", "of weight 0.");
  note(remove_totals(points.rows, kept, options), " row", "of totals.");
  note(table.comments, " line", "with # at the start.");
  return points;
}

}  // namespace csv
