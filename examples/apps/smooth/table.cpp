#include "examples/apps/smooth/table.hpp"

#include <algorithm>
#include <csv.h>
#include <limits>
#include <memory>
#include <set>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "examples/apps/smooth/pattern.hpp"

namespace csv {
namespace {

using Names = std::vector<std::string>;

/// The text that is left, and the number of its first line.
struct Lines {
  std::string_view rest;
  long number = 1;

  std::string_view next() {
    const auto is_break = [](char c) { return c == '\r' || c == '\n'; };
    std::string_view line(rest.begin(), std::find_if(rest.begin(), rest.end(), is_break));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : rest.empty() ? 0 : 1);
    ++number;
    return line.substr(line.starts_with("\uFEFF") ? 3 : 0);
  }
};

struct Record {
  long line;
  char separator;
  Names cells = {};
  std::string text = {};
  bool has_ended = false, has_stray_quote = false;
};

void add_cell(void* bytes, std::size_t size, void* target) {
  Record& record = *static_cast<Record*>(target);
  if (bytes == nullptr && record.separator == ' ') return;  // a run of spaces separates once
  const std::string_view cell(static_cast<const char*>(bytes), size);
  record.cells.push_back(trimmed(cell));
  // libcsv reads on past a stray quote. So a cell with a quote that spans a separator or a line
  // must stand in the text exactly as RFC 4180 would quote it.
  if (cell.find('"') != cell.npos &&
      cell.find_first_of(std::string{record.separator, '\n'}) != cell.npos)
    record.has_stray_quote |= record.text.find(in_quotes(cell)) == std::string::npos;
}

Record read_record(Lines& lines, char separator, long max_lines) {
  csv_parser parser{};
  csv_init(&parser, CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
  const std::unique_ptr<csv_parser, void (*)(csv_parser*)> owner(&parser, csv_free);
  csv_set_delim(&parser, static_cast<unsigned char>(separator));
  const auto end = [](int, void* record) { static_cast<Record*>(record)->has_ended = true; };
  Record record{lines.number, separator};
  while (!record.has_ended && !lines.rest.empty() && lines.number - record.line < max_lines) {
    const std::size_t start = record.text.size();
    const std::size_t size = record.text.append(lines.next()).append("\n").size() - start;
    csv_set_blk_size(&parser, record.text.size());
    if (csv_parse(&parser, &record.text[start], size, add_cell, end, &record) != size)
      throw std::bad_alloc();
  }
  return record;
}

/// The places of a name in a record. Case counts only if a cell has the name exactly.
std::vector<std::size_t> places_of(const std::string& name, const Names& cells) {
  const bool is_exact = std::count(cells.begin(), cells.end(), name) > 0;
  std::vector<std::size_t> places;
  for (std::size_t i = 0; i < cells.size(); ++i) {
    if (is_exact ? cells[i] == name : has_name(cells[i], name)) places.push_back(i);
  }
  return places;
}

Names absent_from(const Record& record, Names names) {
  std::erase_if(names, [&](const auto& name) { return !places_of(name, record.cells).empty(); });
  return names;
}

std::vector<std::size_t> columns_of(const Record& header, const Names& names) {
  std::vector<std::size_t> places;
  for (const std::string& name : names) {
    const std::vector<std::size_t> found = places_of(name, header.cells);
    if (found.size() > 1) fail(header.line, "two columns are called " + excerpt(name));
    places.push_back(found.front());
  }
  return places;
}

/// A spreadsheet's error starts with # too, and is a cell.
bool is_comment(const std::string& line) {
  static Pattern error(R"((?-i)#(N/A|DIV/0!|VALUE!|REF!|NAME\?|NUM!|NULL!).*)");
  return line.starts_with('#') && !error.matches(line);
}

bool is_missing(const std::string& text) {
  static Pattern missing(R"(|na|#?n/a|<na>|nan|nat|null|none|\\n|--?|[–—.?])");
  return text.find_first_of("0123456789") == text.npos && missing.matches(text);
}

bool starts_as_value(const std::string& cell) { return cell.find_first_of("0123456789+-.,") == 0; }

/// Takes the cell that labels a row of totals out of the cells, if there is one.
Row take_label(long line, Names& cells) {
  static const std::set<std::string> words{"sum",    "summe",   "somme",   "suma", "summa",
                                           "totaal", "итого",   "合计",    "合計", "all",
                                           "mean",   "overall", "average", "avg",  "median"};
  static Pattern whole_word(".*(total(s|e|es|i|t)?|gesamt(summe|ergebnis)?)(?![a-z]).*");
  std::string* unsure = nullptr;
  for (std::string& cell : cells) {
    const std::string text = lower_case(cell.substr(0, cell.find(':')));
    const bool has_total = text.find("total") != text.npos || text.find("gesamt") != text.npos;
    if (has_total ? whole_word.matches(text) : words.contains(text))
      return {line, std::exchange(cell, ""), false};
    if (has_total && !unsure) unsure = &cell;
  }
  return {line, unsure ? std::exchange(*unsure, "") : "", unsure != nullptr};
}

/// R's write.table starts each row with its name, which has no cell in the header. A comma or a
/// space within a value also makes one cell more, so those separators need R's quotes.
bool starts_with_row_name(const Record& first, const Record& header) {
  if (first.cells.size() != header.cells.size() + 1) return false;
  if (first.separator == ',') return first.text.starts_with("\"1\",");
  return first.text.starts_with('"') ||
         (first.separator != ' ' && !starts_as_value(first.cells[0]));
}

Table read_below(Lines lines, Record header, const Names& names) {
  Table table{header.separator};
  for (const std::string& name : names) table.columns.push_back({name});
  long first_line = 0;  // of the rows below the header
  bool has_row_names = false;
  for (std::vector<std::size_t> places = columns_of(header, names); !lines.rest.empty();) {
    if (is_comment(trimmed(Lines(lines).next()))) {
      lines.next();
      ++table.comments;
      continue;
    }
    Record record = read_record(lines, table.separator, std::numeric_limits<long>::max());
    if (!record.has_ended) fail(record.line, "a quote is never closed");
    if (record.has_stray_quote) fail(record.line, "a quote is not closed where its cell ends");
    Names& cells = record.cells;
    if (cells == header.cells) continue;
    const std::size_t count = cells.size();
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    if (cells.empty()) continue;
    // A later line with all the names is a new header. The first may have been a title, or another
    // file may have been appended with its columns in another order.
    if (!starts_as_value(names.back()) &&
        (cells.size() <= places.back() || !starts_as_value(cells[places.back()])) &&
        absent_from(record, names).empty()) {
      cells.resize(count);
      header = record;
      first_line = 0;
      places = columns_of(header, names);
      continue;
    }
    // A remark, such as the source of the data, is a row with no values.
    if (cells.size() == 1 && names.size() > 1 && !starts_as_value(cells[0])) cells.clear();
    if (first_line == 0) {
      first_line = record.line;
      has_row_names = starts_with_row_name(record, header);
      if (has_row_names) header.cells.insert(header.cells.begin(), "");
      places = columns_of(header, names);
    }
    // Between spaces a missing cell leaves no trace, and would shift the others.
    if (cells.size() > header.cells.size() ||
        ((table.separator == ' ' || has_row_names) && count < header.cells.size())) {
      fail(record.line, "it has " + std::to_string(count) + " cells, but " +
                            (has_row_names ? "line " + std::to_string(first_line)
                                           : "the header on line " + std::to_string(header.line)) +
                            " has " + std::to_string(header.cells.size()));
    }
    table.rows.push_back(take_label(record.line, cells));
    for (const std::string& cell : cells) {
      if (table.sample.size() < 10'000 && cell.find_first_of(".,") != std::string::npos)
        table.sample.push_back(cell);
    }
    for (std::size_t c = 0; c < places.size(); ++c) {
      if (places[c] >= cells.size() || is_missing(cells[places[c]])) continue;
      table.columns[c].cells.push_back(cells[places[c]]);
      table.columns[c].lines.push_back(record.line);
    }
  }
  return table;
}

std::string listed(const Names& names) {
  std::string list;
  for (std::size_t i = 0; i < std::min<std::size_t>(names.size(), 8); ++i)
    list += (i > 0 ? ", " : "") + excerpt(names[i]);
  return list + (names.size() > 8 ? " and " + std::to_string(names.size() - 8) + " more" : "");
}

}  // namespace

Table read_table(std::string_view text, const Names& names, std::string_view separators) {
  Record likeliest{0, ','};
  std::pair<long, std::size_t> best_merit{-std::ssize(names), 0};
  // NumPy writes its header as a comment. That counts only if no other line is the header.
  for (const bool reads_comments : {false, true}) {
    for (const char tried : separators) {
      Lines start{text};
      for (;
           !start.rest.empty() && start.number <= 1000 && text.size() - start.rest.size() < 1 << 20;
           start.next()) {
        Lines lines = start;
        if (reads_comments && lines.rest.starts_with('#')) lines.rest.remove_prefix(1);
        Record record = read_record(lines, tried, 10);
        if (!record.has_ended || record.cells.empty() || (tried == ' ' && record.cells[0] == "#"))
          continue;
        const Names absent = absent_from(record, names);
        // A file of one column is read as if with tabs, since a comma in it belongs to a number.
        if (absent.empty() &&
            (record.cells.size() > 1 || tried == '\t' || separators.size() == 1)) {
          // A header of one cell shows no separator. R puts a space after the name of each row.
          if (record.cells.size() == 1 && lines.rest.starts_with("\"1\" ")) record.separator = ' ';
          return read_below(lines, record, names);
        }
        const std::pair merit(-std::ssize(absent), tried == ' ' ? 1 : record.cells.size());
        if (merit > best_merit) std::tie(best_merit, likeliest) = std::tie(merit, record);
      }
    }
  }
  if (likeliest.cells.empty()) throw std::runtime_error("it is empty");
  fail(likeliest.line, "there is no column " + listed(absent_from(likeliest, names)) + " among " +
                           listed(likeliest.cells) +
                           (likeliest.cells.size() == 1 ? " (see --separator)" : ""));
}

}  // namespace csv
