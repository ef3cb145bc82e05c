#include "examples/apps/smooth/text.hpp"

#include <stdexcept>
#include <unicode/ucnv.h>

#include "examples/support/utf8.hpp"

namespace csv {
namespace {

/// ICU's own detector goes by the letters of a language, so it misreads a table of numbers.
std::string encoding_of(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.find('\0') == 1) return "UTF-16LE";
  if (bytes.starts_with("\xFE\xFF") || bytes.starts_with('\0')) return "UTF-16BE";
  return support::is_utf8(bytes) ? "UTF-8" : "windows-1252";
}

std::string converted(std::string_view bytes, const std::string& encoding) {
  if (encoding == "UTF-8") return std::string(bytes);
  // ICU counts in 32 bits, and a byte can become three.
  if (bytes.size() > std::size_t{512} << 20)
    throw std::runtime_error("it is over 512 MiB: save it as UTF-8");
  // A tool that appends a line break to UTF-16 leaves half a character.
  if (encoding.starts_with("UTF-16")) bytes.remove_suffix(bytes.size() % 2);
  const auto size = static_cast<std::int32_t>(bytes.size());
  std::string text(3 * bytes.size(), '\0');
  UErrorCode status = U_ZERO_ERROR;
  const std::int32_t length =
      ucnv_convert("UTF-8", encoding.c_str(), text.data(), 3 * size, bytes.data(), size, &status);
  if (U_FAILURE(status))
    throw std::runtime_error("it cannot be read as " + encoding + ": " + u_errorName(status));
  text.resize(static_cast<std::size_t>(length));
  return text;
}

}  // namespace

std::string to_utf8(std::string_view bytes) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("\xD0\xCF\x11\xE0") ||
      bytes.starts_with("\x1F\x8B"))
    throw std::runtime_error("it is a spreadsheet or an archive: save it as CSV");
  std::string text = converted(bytes, encoding_of(bytes));
  while (text.ends_with('\x1A')) text.pop_back();
  if (text.find('\0') != std::string::npos) throw std::runtime_error("it is no text file");
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  return text;
}

std::string trimmed(std::string_view text) {
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\u00A0"}) {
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

}  // namespace csv
