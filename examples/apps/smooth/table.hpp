// Finds two columns in a table of text, as spreadsheets and people save it.
#pragma once

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "examples/support/utf8.hpp"

namespace csv {

[[noreturn]] inline void fail(long line, const std::string& problem) {
  throw std::runtime_error("line " + std::to_string(line) + ": " + problem);
}

/// UTF-16 is known by its byte order mark or its zero bytes. What is no UTF-8 is taken as
/// Windows-1252.
inline std::string to_utf8(std::string_view bytes) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0") ||
      bytes.starts_with("\x1F\x8B"))
    throw std::runtime_error("it is a spreadsheet or an archive: save it as CSV");
  const auto byte = [&](std::size_t i) {
    return i < bytes.size() ? int{static_cast<unsigned char>(bytes[i])} : -1;
  };
  const bool little = bytes.starts_with("\xFF\xFE") || (byte(1) == 0 && byte(0) > 0);
  std::string text;
  if (little || bytes.starts_with("\xFE\xFF") || (byte(0) == 0 && byte(1) > 0)) {
    const auto unit = [&](std::size_t i) {
      return byte(i + (little ? 0 : 1)) + 256 * byte(i + (little ? 1 : 0));
    };
    for (std::size_t i = 0; i + 1 < bytes.size(); i += 2) {
      const bool is_pair =
          unit(i) >> 10 == 0x36 && i + 3 < bytes.size() && unit(i + 2) >> 10 == 0x37;
      text += support::utf8_of(is_pair ? 0x10000 + (unit(i) - 0xD800) * 1024 + unit(i + 2) - 0xDC00
                                       : unit(i));
      if (is_pair) i += 2;
    }
  } else if (support::is_utf8(bytes)) {
    text = bytes;
  } else {
    constexpr std::u16string_view from_0x80 = u"€?‚ƒ„…†‡ˆ‰Š‹Œ?Ž??‘’“”•–—˜™š›œ?žŸ";
    for (std::size_t i = 0; i < bytes.size(); ++i)
      text += support::utf8_of(
          byte(i) >> 5 == 4 ? from_0x80[static_cast<std::size_t>(byte(i) - 0x80)] : byte(i));
  }
  while (text.ends_with('\x1A')) text.pop_back();
  if (text.find('\0') != std::string::npos) throw std::runtime_error("it is no text file");
  return text.starts_with("\uFEFF") ? text.substr(3) : text;
}

inline std::string trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\u00A0"}) {
      while (text.starts_with(space)) text.remove_prefix(space.size());
      while (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return std::string(text);
}

inline std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

struct Record {
  long line = 0;
  std::vector<std::string> cells;
};

/// A space as the separator stands for any run of them.
class Records {
 public:
  Records(std::string_view text, char separator) : rest_(text), separator_(separator) {}

  [[nodiscard]] bool done() const { return rest_.empty(); }

  /// Unless `strict`, a quote that is never closed is plain text, as it can be in a title.
  Record next(bool strict) {
    Record record{line_, {}};
    do {
      record.cells.push_back(cell(strict));
    } while (take(separator_));
    take('\r');
    take('\n');
    ++line_;
    return record;
  }

 private:
  bool take(char c) {
    if (!rest_.starts_with(c)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string cell(bool strict) {
    while (take(' ')) {
    }
    std::string text;
    const std::string_view start = rest_;
    for (bool quoted = take('"'); quoted;) {
      const std::size_t end = rest_.find('"');
      if (end == std::string_view::npos) {
        if (strict) fail(line_, "a quote is never closed");
        rest_ = start;
        text.clear();
        break;
      }
      text += rest_.substr(0, end);
      rest_.remove_prefix(end + 1);
      if ((quoted = take('"'))) text += '"';
    }
    const auto breaks = std::count(text.begin(), text.end(), '\n');
    const std::size_t end =
        std::min(rest_.size(), rest_.find_first_of(std::string{separator_, '\r', '\n'}));
    const std::string after = trimmed(rest_.substr(0, end));
    if (strict && breaks > 0 && !after.empty())
      fail(line_, "a quote is not closed where its cell ends");
    line_ += breaks;
    rest_.remove_prefix(end);
    return trimmed(text + after);
  }

  std::string_view rest_;
  char separator_;
  long line_ = 1;
};

struct Cell {
  long line;
  std::string text;
};

struct Columns {
  std::vector<Cell> x;
  std::vector<Cell> y;
  char separator;
  long comments = 0;  // lines left out below the header
};

inline bool is_blank(const Record& record) {
  return std::all_of(record.cells.begin(), record.cells.end(),
                     [](const std::string& cell) { return cell.empty(); });
}

inline Columns read_below(Records records, const Record& header, char separator,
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
inline std::optional<std::string> spelling_in(const Record& record, const std::string& name) {
  if (std::count(record.cells.begin(), record.cells.end(), name) > 0) return name;
  const auto found =
      std::find_if(record.cells.begin(), record.cells.end(),
                   [&](const std::string& cell) { return lower_case(cell) == lower_case(name); });
  return found != record.cells.end() ? std::optional(*found) : std::nullopt;
}

/// The header is the first line that has both names as cells, with any separator.
inline Columns find_columns(std::string_view text, const std::string& x_name,
                            const std::string& y_name) {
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

/// A name as a cell that no spreadsheet takes for a formula.
inline std::string text_cell(const std::string& name) {
  std::string cell = name.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : name) cell += c == '"' ? "\"\"" : std::string{c};
  return cell.find_first_of("\",;\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace csv
