#include "examples/apps/smooth/points.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <tuple>

#include "examples/apps/smooth/table.hpp"
#include "examples/apps/smooth/values.hpp"

namespace csv {
namespace {

using Numbers = std::vector<double>;  // NaN where a cell is missing

bool is_missing(const std::string& text) {
  constexpr std::array<std::string_view, 16> words{"",    "na",   "n/a",  "#n/a", "<na>", "nan",
                                                   "nat", "null", "none", "\\n",  "-",    "--",
                                                   "–",   "—",    ".",    "?"};
  return std::count(words.begin(), words.end(), lower_case(text)) > 0;
}

[[noreturn]] void fail_at(const Table& table, const Column& column, std::size_t row,
                          const std::string& problem) {
  fail(table.rows[row].line,
       excerpt(column.cells[row]) + " in the column " + excerpt(column.name) + ' ' + problem);
}

/// The values up to the first cell that `parse` cannot read in this way.
template <class Parse, class Way>
auto read_cells(const Column& column, const Parse& parse, const Way& way) {
  std::vector<decltype(parse("", way))> values;
  for (const std::string& cell : column.cells) {
    const bool is_there = !is_missing(cell);
    const auto value = is_there ? parse(cell, way) : std::nullopt;
    if (is_there && !value) break;
    values.push_back(value);
  }
  return values;
}

template <class Values>
std::size_t first_difference(const Values& a, const Values& b) {
  return static_cast<std::size_t>(std::mismatch(a.begin(), a.end(), b.begin()).first - a.begin());
}

/// For a column such as 1.250, which either mark reads. Other cells may show the mark. If none
/// does, the usual mark of the separator stands, unless it would take the digits for groups.
std::optional<char> decimal_mark(const Table& table, const std::string& unclear) {
  std::set<char> shown;
  for (const std::string& cell : table.sample) {
    const bool has_point = to_number(cell, '.').has_value();
    if (has_point != to_number(cell, ',').has_value()) shown.insert(has_point ? '.' : ',');
  }
  const char usual = table.separator == ';' ? ',' : '.';
  if (shown.empty() && unclear.find(usual) != std::string::npos) return usual;
  // Between commas, "1,2" is as often a list.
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
    fail_at(table, column, values.size(),
            values.empty() ? "is no number" : "is no number like those above it");
  if (with_comma.size() == values.size() && with_comma != values) {
    const std::size_t row = first_difference(values, with_comma);
    const std::optional<char> mark = decimal_mark(table, column.cells[row]);
    if (!mark)
      fail_at(table, column, row, "may have decimals or thousands: give --decimal point or comma");
    if (mark == ',') values = with_comma;
  }
  Numbers numbers;
  for (const auto& value : values) numbers.push_back(value.value_or(NAN));
  return numbers;
}

/// The cells of x as dates, or none if they are numbers.
std::vector<std::optional<Time>> read_times(const Table& table, const ReadOptions& options) {
  if (options.date_order == "none") return {};
  const Column& column = table.columns.front();
  const std::size_t rows = column.cells.size();
  auto best = read_cells(column, to_time, options.date_order.value_or(""));
  if (best.size() == rows) return best;
  std::string best_order;
  for (const std::string order : {"dmy", "mdy", "ymd"}) {
    const auto times = options.date_order ? best : read_cells(column, to_time, order);
    if (best.size() == rows && times.size() == rows && best != times) {
      fail_at(table, column, first_difference(best, times),
              "may have its day and month in another order: give --date-order " +
                  best_order.append(" or ").append(order));
    }
    if (times.size() > best.size()) std::tie(best, best_order) = std::tie(times, order);
  }
  if (best.size() == rows) return best;
  // A number of eight digits can look like a date by chance, so the cells around the odd one
  // decide.
  long lead = 0;
  for (std::size_t i = best.size() - std::min<std::size_t>(best.size(), 50);
       i < std::min(rows, best.size() + 50); ++i) {
    const std::string& cell = column.cells[i];
    if (!is_missing(cell)) lead += to_time(cell, "dmy") || to_time(cell, "mdy") ? 1 : -1;
  }
  if (lead >= 0)
    fail_at(table, column, best.size(), "is no date like the others: mend it, or see --date-order");
  return {};
}

/// Numbers, or days since the first day, which it then sets.
Numbers read_x(const Table& table, const ReadOptions& options, std::optional<long>& first_day) {
  const std::vector<std::optional<Time>> times = read_times(table, options);
  if (times.empty()) return read_numbers(table, table.columns[0], options);
  for (std::size_t row = 0; const std::optional<Time>& time : times) {
    if (time && time->lacks_century)
      fail_at(table, table.columns[0], row, "needs its year in four digits");
    if (time) first_day = std::min(time->day, first_day.value_or(time->day));
    ++row;
  }
  Numbers x;
  for (const auto& time : times) x.push_back(time ? time->days_since(first_day.value_or(0)) : NAN);
  return x;
}

/// A last row that has both a label and the sum is surely one of totals, and a row with less may
/// be. Returns how many rows it removed.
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
    const auto& [line, label] = rows[i];
    // A word that all rows have is a category, as is one such as "average" that recurs.
    const bool has_label = !label.empty() && uses[label] < rows.size() &&
                           (uses[label] == 1 || lower_case(label).find("total") != label.npos);
    const bool is_last = i + 1 == rows.size();
    const bool sums_x = is_near(points[i].x, sum.x);
    const bool is_sum = options.y ? is_near(points[i].y, sum.y) : sums_x;
    const bool may_be_total = has_label ? is_sum || is_last || i == 0 || options.totals
                                        : is_sum && sums_x && is_last && i > 2;
    if (may_be_total && !options.totals && !(has_label && is_sum && is_last)) {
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

Points read_points(std::string bytes, const ReadOptions& options) {
  std::vector<std::string> names;
  for (const auto& name : {options.x, options.y, options.weights}) {
    if (name) names.push_back(trimmed(*name));
  }
  const Table table =
      read_table(to_utf8(std::move(bytes), options.encoding), names,
                 options.separator == "tab" ? "\t" : options.separator.value_or(",;\t| "));
  Points points;
  const Numbers x = read_x(table, options, points.first_day);
  const Numbers y = options.y ? read_numbers(table, table.columns[1], options) : Numbers(x.size());
  const Numbers weights =
      options.weights ? read_numbers(table, table.columns.back(), options) : Numbers(x.size(), 1);
  std::vector<Row> kept;
  long incomplete = 0;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (weights[i] < 0) fail_at(table, table.columns.back(), i, "is a negative weight");
    const bool is_incomplete = std::isnan(x[i]) || std::isnan(y[i]) || std::isnan(weights[i]);
    incomplete += is_incomplete ? 1 : 0;
    if (is_incomplete || weights[i] == 0) continue;
    points.rows.push_back({x[i], y[i], weights[i]});
    kept.push_back(table.rows[i]);
  }
  const auto note = [&](long count, const char* noun, const char* kind) {
    if (count == 0) return;
    points.notes.push_back("Left out " + std::to_string(count) + noun + (count > 1 ? "s " : " ") +
                           kind);
  };
  note(incomplete, " row", "with a missing cell.");
  note(std::ssize(x) - std::ssize(kept) - incomplete, " row", "of weight 0.");
  note(remove_totals(points.rows, kept, options), " row", "of totals.");
  note(table.comments, " line", "with # at the start.");
  return points;
}

}  // namespace csv
