#include "examples/apps/smooth/text.hpp"

#include <algorithm>
#include <array>
#include <stdexcept>
#include <unicode/normalizer2.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/uscript.h>

namespace csv {

std::string to_utf8(std::string bytes, const std::optional<std::string>& encoding) {
  UErrorCode status = U_ZERO_ERROR;
  const auto size = static_cast<int>(std::min<std::size_t>(bytes.size(), 1 << 29));
  const char* const name =
      encoding ? encoding->c_str() : ucnv_detectUnicodeSignature(bytes.data(), size, {}, &status);
  if (name == nullptr || ucnv_compareNames(name, "UTF-8") == 0) return bytes;
  if (std::ssize(bytes) > size) throw std::runtime_error("it is over 512 MiB: save it as UTF-8");
  const icu::UnicodeString units(bytes.data(), size, name);
  if (units.isBogus()) throw std::runtime_error("--encoding knows no " + excerpt(name));
  bytes.clear();
  return units.toUTF8String(bytes);
}

bool has_name(const std::string& cell, const std::string& name) {
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2& composed = *icu::Normalizer2::getNFCInstance(status);
  const icu::UnicodeString a = composed.normalize(icu::UnicodeString::fromUTF8(cell), status);
  const icu::UnicodeString b = composed.normalize(icu::UnicodeString::fromUTF8(name), status);
  const auto matches = [&](char16_t found, char16_t wanted) {
    // In a Western code page an accented letter or a symbol is one byte, which UTF-8 lacks.
    if (found == u'\uFFFD' && wanted > 127)
      return uscript_hasScript(wanted, USCRIPT_LATIN) || uscript_hasScript(wanted, USCRIPT_COMMON);
    return u_foldCase(found, 0) == u_foldCase(wanted, 0) ||
           (u_isUWhiteSpace(found) && u_isUWhiteSpace(wanted));
  };
  return a.caseCompare(b, 0) == 0 || std::equal(a.getBuffer(), a.getBuffer() + a.length(),
                                                b.getBuffer(), b.getBuffer() + b.length(), matches);
}

std::string trimmed(std::string_view text) {
  constexpr std::array<std::string_view, 4> spaces{" ", "\t", "\u00A0", "\x1A"};
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : spaces) {
      while (text.starts_with(space)) text.remove_prefix(space.size());
      while (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return std::string(text);
}

std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

std::string excerpt(std::string_view text) {
  icu::UnicodeString start = icu::UnicodeString::fromUTF8(std::string(text.substr(0, 200)));
  if (start.length() > 40) start.replace(start.getChar32Start(40), start.length(), u'…');
  for (int i = 0; i < start.length(); ++i) {
    if (u_charType(start[i]) == U_CONTROL_CHAR) start.setCharAt(i, start[i] ? u' ' : u'\uFFFD');
  }
  std::string shown = "\"";
  return start.toUTF8String(shown) + '"';
}

void fail(long line, const std::string& problem) {
  const bool is_garbled = problem.find("\uFFFD") != std::string::npos;
  throw std::runtime_error("line " + std::to_string(line) + ": " + problem +
                           (is_garbled ? ". Give --encoding, such as windows-1252 or utf-16le; or "
                                         "save a spreadsheet or an archive as CSV"
                                       : ""));
}

std::string text_cell(const std::string& name) {
  std::string cell = name.find_first_of("=+-@\t\r") == 0 ? "'" : "";
  for (const char c : name) cell += c == '"' ? "\"\"" : std::string{c};
  return cell.find_first_of("\",;\t\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

}  // namespace csv
