// The text of a file, of its cells and of the messages about them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace csv {

/// From the named encoding, or else from that of the byte order mark, or else from UTF-8. Bytes
/// that the encoding lacks become U+FFFD.
std::string to_utf8(std::string_view bytes, const std::optional<std::string>& encoding);

/// Whether a cell has the name, apart from case and from how accents and spaces are stored.
bool has_name(const std::string& cell, const std::string& name);

std::string trimmed(std::string_view text);
std::string lower_case(const std::string& text);

/// The start of a text, in quotes and on one line.
std::string excerpt(std::string_view text);

[[noreturn]] void fail(long line, const std::string& problem);

/// A cell as RFC 4180 quotes it.
std::string in_quotes(std::string_view cell);

/// A name as a cell that no spreadsheet takes for a formula.
std::string text_cell(const std::string& name);

}  // namespace csv
