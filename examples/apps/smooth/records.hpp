// The records of a text, one at a time and with their line numbers, as libcsv splits them.
#pragma once

#include <csv.h>
#include <utility>

#include "examples/apps/smooth/table.hpp"

namespace csv {

struct Record {
  long line = 0;
  std::vector<std::string> cells;
};

/// A space as the separator stands for any run of them.
class Records {
 public:
  Records(std::string_view text, char separator) : rest_(text), separator_(separator) {
    csv_init(&parser_, options);
    csv_set_delim(&parser_, static_cast<unsigned char>(separator));
    csv_set_space_func(&parser_, [](unsigned char c) { return c == ' ' ? 1 : 0; });
    csv_set_blk_size(&parser_, 1 << 16);
  }
  Records(const Records&) = delete;
  Records& operator=(const Records&) = delete;
  ~Records() { csv_free(&parser_); }

  [[nodiscard]] bool done() const { return rest_.empty(); }

  /// Unless `strict`, a quote that is never closed is plain text, as it can be in a title.
  Record next(bool strict) {
    const std::string_view start = rest_;
    if (!read_record(strict)) {
      if (strict) fail(cell_line_, "a quote is never closed");
      csv_fini(&parser_, nullptr, nullptr, nullptr);
      rest_ = start;
      line_ = record_.line;
      csv_set_quote(&parser_, '\0');
      read_record(strict);
      csv_set_quote(&parser_, '"');
    }
    if (record_.cells.empty()) record_.cells.emplace_back();
    return std::move(record_);
  }

 private:
  static constexpr unsigned char options = CSV_STRICT | CSV_REPALL_NL | CSV_EMPTY_IS_NULL;

  /// Returns false if the text ends between quotes.
  bool read_record(bool strict) {
    record_ = {line_, {}};
    cell_line_ = line_;
    for (is_complete_ = is_in_gap_ = false; !is_complete_ && !done(); ++line_) {
      std::string_view line = rest_.substr(0, rest_.find_first_of("\r\n"));
      rest_.remove_prefix(line.size());
      std::string_view line_break = rest_.substr(0, rest_.starts_with("\r\n") ? 2 : 1);
      rest_.remove_prefix(line_break.size());
      if (line_break.empty()) line_break = "\n";
      for (feed(line); !line.empty(); feed(line)) pass_stray_quote(line, strict);
      feed(line_break);
    }
    return is_complete_;
  }

  /// libcsv stops at a quote within a cell, as in `5" pipe` or `"Big" storm`. Such a cell still
  /// ends at the next separator. Left to itself, libcsv would run the second kind on into later
  /// rows.
  void pass_stray_quote(std::string_view& line, bool strict) {
    std::string_view stray = line.substr(0, line.find(separator_));
    line.remove_prefix(stray.size());
    if (parser_.quoted != 0) {
      if (strict && line_ > cell_line_)
        fail(cell_line_, "a quote is not closed where its cell ends");
      after_quote_ = stray;
    } else {
      csv_set_opts(&parser_, options & ~CSV_STRICT);
      feed(stray);
      csv_set_opts(&parser_, options);
    }
  }

  /// Leaves in `text` what libcsv did not take.
  void feed(std::string_view& text) {
    const auto on_cell = [](void* bytes, std::size_t size, void* self) {
      static_cast<Records*>(self)->add_cell({static_cast<const char*>(bytes), size});
    };
    const auto on_end = [](int /*line_break*/, void* self) {
      static_cast<Records*>(self)->is_complete_ = true;
    };
    text.remove_prefix(csv_parse(&parser_, text.data(), text.size(), on_cell, on_end, this));
    if (csv_error(&parser_) > CSV_EPARSE) throw std::bad_alloc();
  }

  void add_cell(std::string_view text) {
    if (is_in_gap_) record_.cells.pop_back();
    is_in_gap_ = separator_ == ' ' && text.data() == nullptr;
    record_.cells.push_back(trimmed(std::string(text).append(std::exchange(after_quote_, ""))));
    cell_line_ = line_;
  }

  csv_parser parser_{};
  std::string_view rest_;
  char separator_;
  long line_ = 1;
  Record record_;
  long cell_line_ = 1;  // where the present cell starts
  std::string_view after_quote_;
  bool is_in_gap_ = false;  // the last cell is only the nothing between two spaces
  bool is_complete_ = false;
};

}  // namespace csv
