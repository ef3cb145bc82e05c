// ICU's regular expressions, on UTF-8.
#pragma once

#include <string>
#include <unicode/regex.h>

namespace csv {

inline icu::UnicodeString utf16(std::string_view text) {
  return icu::UnicodeString::fromUTF8(text);
}

inline std::string utf8(const icu::UnicodeString& units) {
  std::string text;
  return units.toUTF8String(text);
}

/// A regular expression that ignores case. It holds its last match, so it serves one thread.
class Pattern {
 public:
  Pattern(const char* expression)
      : matcher_(utf16(expression), UREGEX_CASE_INSENSITIVE | UREGEX_DOTALL, status_) {}

  /// Whether the whole text matches.
  bool matches(std::string_view text) { return search(text).matches(status_); }
  std::string group(int number) { return utf8(matcher_.group(number, status_)); }
  std::string replace_all(std::string_view text, const char* replacement) {
    return utf8(search(text).replaceAll(utf16(replacement), status_));
  }

 private:
  icu::RegexMatcher& search(std::string_view text) {
    status_ = U_ZERO_ERROR;
    return matcher_.reset(text_ = utf16(text));
  }

  UErrorCode status_ = U_ZERO_ERROR;
  icu::UnicodeString text_;  // the matcher borrows it
  icu::RegexMatcher matcher_;
};

}  // namespace csv
