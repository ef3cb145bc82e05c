// Finds columns by name in a table of text, as spreadsheets and people save it.
#pragma once

#include <vector>

#include "examples/apps/smooth/text.hpp"

namespace csv {

struct Row {
  long line;
  std::string label;  // its cell such as "Total", if it has one
  bool may_be_name;   // the label only has such a word within it, as "TotalEnergies" does
};

/// Without the cells that are missing.
struct Column {
  std::string name;
  std::vector<std::string> cells = {};
  std::vector<long> lines = {};  // of each cell
};

struct Table {
  char separator;
  std::vector<Row> rows = {};
  std::vector<Column> columns = {};      // for each name
  std::vector<std::string> sample = {};  // early cells of any column that have a point or a comma
  long comments = 0;                     // lines left out below the header
};

/// The header is the first line that has all the names as cells, with the first separator that
/// does.
Table read_table(std::string_view text, const std::vector<std::string>& names,
                 std::string_view separators);

}  // namespace csv
