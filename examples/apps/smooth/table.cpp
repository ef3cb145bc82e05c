#include "examples/apps/smooth/table.hpp"

#include <algorithm>
#include <optional>

#include "examples/apps/smooth/records.hpp"

namespace csv {
namespace {

bool is_blank(const Record& record) {
  return std::all_of(record.cells.begin(), record.cells.end(),
                     [](const std::string& cell) { return cell.empty(); });
}

Columns read_below(Records& records, const Record& header, char separator,
                   const std::string& x_name, const std::string& y_name) {
  const auto index_of = [&](const std::string& name) {
    if (std::count(header.cells.begin(), header.cells.end(), name) > 1)
      fail(header.line, "two columns are called \"" + name + '"');
    return static_cast<std::size_t>(std::find(header.cells.begin(), header.cells.end(), name) -
                                    header.cells.begin());
  };
  const std::size_t x = index_of(x_name);
  const std::size_t y = index_of(y_name);
  Columns columns{{}, {}, separator};
  while (!records.done()) {
    Record record = records.next(true);
    if (is_blank(record) || record.cells == header.cells) continue;
    while (record.cells.size() > header.cells.size() && record.cells.back().empty())
      record.cells.pop_back();
    const bool is_comment =
        record.cells.front().starts_with('#') && record.cells.size() != header.cells.size();
    columns.comments += is_comment ? 1 : 0;
    if (is_comment) continue;
    // Between spaces a missing cell leaves no trace, and would shift the others.
    if (record.cells.size() > header.cells.size() ||
        (separator == ' ' && record.cells.size() < header.cells.size())) {
      fail(record.line, "it has " + std::to_string(record.cells.size()) +
                            " cells, but the header has " + std::to_string(header.cells.size()));
    }
    record.cells.resize(header.cells.size());
    columns.x.push_back({record.line, record.cells[x]});
    columns.y.push_back({record.line, record.cells[y]});
  }
  return columns;
}

/// The cell with a name, as it is spelled there. Case counts only if a cell has it exactly.
std::optional<std::string> spelling_in(const Record& record, const std::string& name) {
  if (std::count(record.cells.begin(), record.cells.end(), name) > 0) return name;
  const auto found =
      std::find_if(record.cells.begin(), record.cells.end(),
                   [&](const std::string& cell) { return lower_case(cell) == lower_case(name); });
  return found != record.cells.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace

Columns find_columns(std::string_view text, const std::string& x_name, const std::string& y_name) {
  Record likeliest;
  for (const char separator : {',', ';', '\t', '|', ' '}) {
    Records records(text, separator);
    for (int tries = 0; tries < 1000 && !records.done(); ++tries) {
      Record record = records.next(false);
      if (separator == ' ' && record.cells.back().empty()) record.cells.pop_back();
      const auto x = spelling_in(record, x_name);
      const auto y = spelling_in(record, y_name);
      if (x && y) return read_below(records, record, separator, *x, *y);
      const auto merit = [&](const Record& r) {
        return std::pair(spelling_in(r, x_name) || spelling_in(r, y_name), r.cells.size());
      };
      if (separator != ' ' && !is_blank(record) && merit(record) > merit(likeliest))
        likeliest = record;
    }
  }
  if (likeliest.cells.empty()) throw std::runtime_error("it is empty");
  std::string names;
  for (const std::string& name : likeliest.cells)
    names += (names.empty() ? "\"" : ", \"") + name.substr(0, 60) + '"';
  throw std::runtime_error("no line has the columns \"" + x_name + "\" and \"" + y_name +
                           "\"; line " + std::to_string(likeliest.line) + " has " + names);
}

std::string text_cell(const std::string& name) {
  std::string cell = name.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : name) cell += c == '"' ? "\"\"" : std::string{c};
  return cell.find_first_of("\",;\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace csv
