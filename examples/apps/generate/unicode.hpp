// The steps of a tokenizer that need Unicode's tables.
#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <memory>
#include <pcre2.h>
#include <stdexcept>
#include <string>
#include <utf8proc.h>
#include <vector>

namespace generate {

inline std::string replaced(std::string text, const std::string& from, const std::string& to) {
  for (auto at = text.find(from); !from.empty() && at != std::string::npos;
       at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

inline PCRE2_SPTR units(const std::string& text) {
  return reinterpret_cast<PCRE2_SPTR>(text.c_str());
}

/// Cuts a text at both ends of each match.
class Splitter {
 public:
  /// Throws on a pattern that PCRE2 reads unlike Oniguruma, which the tokenizers library uses.
  explicit Splitter(const std::string& pattern) : code_(compiled(pattern)) {
    // Word and hex classes, a count before a plus, nested classes, and the flag for the dot.
    static const auto differs = compiled(
        R"(\\[wWbBhHv]|\\[pPx]\{[^}]*\}(*SKIP)(*F)|\\.(*SKIP)(*F)|\{[\d,]+\}\+|\{,\d|\{\d+\}\?)"
        R"(|\[\^?\]?(?:\\.|[^\]\\])*?(?:\[|&&)|\(\?[a-z]*m)");
    std::uint32_t matches_nothing = 0;
    pcre2_pattern_info(code_.get(), PCRE2_INFO_MATCHEMPTY, &matches_nothing);
    if (matches_nothing != 0 || pcre2_match(differs.get(), units(pattern), pattern.size(), 0, 0,
                                            new_match().get(), nullptr) != PCRE2_ERROR_NOMATCH)
      throw std::invalid_argument("the pattern " + pattern + " is not supported");
  }

  std::vector<std::string> operator()(const std::string& text, bool /*is_first*/) const {
    // PCRE2 takes U+180E for a space, and Oniguruma does not. U+200B, as long, stands in for it.
    const std::string seen = replaced(text, "\u180E", "\u200B");
    const Match match = new_match();
    // A character that PCRE2 does not know may be a new letter, unless it lies among the emoji.
    static const auto unknown = compiled(R"((?![\x{1F000}-\x{1FAFF}\x{FFFE}\x{FFFF}])\p{Cn})");
    if (pcre2_match(unknown.get(), units(text), text.size(), 0, 0, match.get(), nullptr) > 0) {
      const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer(match.get());
      throw std::runtime_error("the character " + text.substr(ends[0], ends[1] - ends[0]) +
                               " is newer than the Unicode tables of PCRE2, so it cannot be cut");
    }
    std::vector<std::string> words;
    std::size_t done = 0;
    while (done < text.size()) {
      const int result =
          pcre2_match(code_.get(), units(seen), seen.size(), done,
                      PCRE2_NOTEMPTY | (done > 0 ? PCRE2_NO_UTF_CHECK : 0), match.get(), nullptr);
      if (result == PCRE2_ERROR_NOMATCH) break;
      const PCRE2_SIZE* const ends = pcre2_get_ovector_pointer(match.get());
      if (result < 0 || ends[0] < done || ends[1] <= ends[0])
        throw std::runtime_error("the tokenizer's pattern fails on the text");
      if (ends[0] > done) words.push_back(text.substr(done, ends[0] - done));
      words.push_back(text.substr(ends[0], ends[1] - ends[0]));
      done = ends[1];
    }
    if (done < text.size()) words.push_back(text.substr(done));
    return words;
  }

 private:
  using Match = std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)>;

  static Match new_match() { return {pcre2_match_data_create(1, nullptr), pcre2_match_data_free}; }

  static std::shared_ptr<pcre2_code> compiled(const std::string& pattern) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    std::shared_ptr<pcre2_code> code(
        pcre2_compile(units(pattern), pattern.size(),
                      PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                      &offset, nullptr),
        pcre2_code_free);
    if (!code) throw std::invalid_argument("the pattern " + pattern + " is not valid");
    return code;
  }

  std::shared_ptr<pcre2_code> code_;
};

/// The normal form C.
inline std::string composed(const std::string& text) {
  utf8proc_uint8_t* result = nullptr;
  const auto length =
      utf8proc_map(units(text), std::ssize(text), &result,
                   static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE));
  const std::unique_ptr<utf8proc_uint8_t, decltype(&std::free)> owner(result, std::free);
  if (length < 0) throw std::runtime_error(utf8proc_errmsg(length));
  return {result, result + length};
}

}  // namespace generate
