#include "examples/apps/smooth/text.hpp"

#include <algorithm>
#include <csv.h>
#include <stdexcept>
#include <unicode/normlzr.h>
#include <unicode/ucnv.h>
#include <unicode/uniset.h>

#include "examples/apps/smooth/pattern.hpp"

namespace csv {

std::string to_utf8(std::string_view bytes, const std::optional<std::string>& encoding) {
  UErrorCode status = U_ZERO_ERROR;
  const auto start = static_cast<int>(bytes.substr(0, 5).size());
  const char* const marked = ucnv_detectUnicodeSignature(bytes.data(), start, nullptr, &status);
  const std::string name = encoding.value_or(marked ? marked : "UTF-8");
  const icu::LocalUConverterPointer converter(ucnv_open(name.c_str(), &status));
  if (U_FAILURE(status)) throw std::runtime_error("--encoding knows no " + excerpt(name));
  // ICU converts in pieces, since its strings cannot hold a file of gigabytes.
  std::string text;
  std::u16string units(1 << 16, 0);
  for (const char *at = bytes.data(), *const end = at + bytes.size(); at < end;) {
    const char* const stop = at + std::min<std::ptrdiff_t>(end - at, 4096);
    char16_t* filled = units.data();
    status = U_ZERO_ERROR;
    ucnv_toUnicode(converter.getAlias(), &filled, filled + units.size(), &at, stop, nullptr,
                   static_cast<UBool>(stop == end), &status);
    icu::UnicodeString(units.data(), static_cast<int>(filled - units.data())).toUTF8String(text);
  }
  return text;
}

bool has_name(const std::string& cell, const std::string& name) {
  static Pattern space(R"(\s)");
  static Pattern accented(R"(\p{Latin}\p{M}+|(?-i:[[\p{Latin}\p{Common}]--\p{ASCII}]))");
  const auto is = [&](const std::string& text) {
    UErrorCode status = U_ZERO_ERROR;
    return icu::Normalizer::compare(utf16(space.replace_all(cell, " ")),
                                    utf16(space.replace_all(text, " ")), U_COMPARE_IGNORE_CASE,
                                    status) == 0;
  };
  // An unreadable byte may stand for an accented letter or a symbol, as in Windows-1252.
  return is(name) || is(accented.replace_all(name, "\uFFFD"));
}

std::string trimmed(std::string_view text) {
  // U+001A ends a file of DOS.
  static const auto spaces = icu::UnicodeSet().addAll(utf16(" \t\u00A0\x1A"));
  const auto size = [&] { return static_cast<int>(text.size()); };
  text.remove_prefix(
      static_cast<std::size_t>(spaces.spanUTF8(text.data(), size(), USET_SPAN_SIMPLE)));
  return {text.begin(), text.begin() + spaces.spanBackUTF8(text.data(), size(), USET_SPAN_SIMPLE)};
}

std::string lower_case(const std::string& text) { return utf8(utf16(text).foldCase()); }

std::string excerpt(std::string_view text) {
  static Pattern too_long("^(.{40}).+"), zero(R"(\x00)"), control(R"(\p{Cc})");
  const std::string start = too_long.replace_all(text.substr(0, 200), "$1…");
  return '"' + control.replace_all(zero.replace_all(start, "\uFFFD"), " ") + '"';
}

void fail(long line, const std::string& problem) {
  const bool is_garbled = problem.find("\uFFFD") != std::string::npos;
  throw std::runtime_error("line " + std::to_string(line) + ": " + problem +
                           (is_garbled ? ". Give --encoding, such as windows-1252 or utf-16le; or "
                                         "save a spreadsheet or an archive as CSV"
                                       : ""));
}

std::string in_quotes(std::string_view cell) {
  std::string text(2 * cell.size() + 2, '\0');
  text.resize(csv_write(text.data(), text.size(), cell.data(), cell.size()));
  return text;
}

std::string text_cell(const std::string& name) {
  const std::string cell = (name.find_first_of("=+-@\t\r") == 0 ? "'" : "") + name;
  return cell.find_first_of("\",;\t\r\n") == cell.npos ? cell : in_quotes(cell);
}

}  // namespace csv
