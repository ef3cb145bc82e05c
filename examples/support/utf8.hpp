// UTF-8, character by character.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <utf8proc.h>
#include <vector>

namespace support {

/// The length of the UTF-8 character that starts the text, or 0 if none does.
inline std::size_t utf8_length(std::string_view text) {
  utf8proc_int32_t code = 0;
  const auto length = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()),
                                       std::ssize(text), &code);
  return length > 0 ? static_cast<std::size_t>(length) : 0;
}

/// A byte that starts no character stands alone.
inline std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> all;
  for (; !text.empty(); text.remove_prefix(all.back().size()))
    all.push_back(text.substr(0, std::max<std::size_t>(1, utf8_length(text))));
  return all;
}

inline bool is_utf8(std::string_view text) {
  while (const std::size_t length = utf8_length(text)) text.remove_prefix(length);
  return text.empty();
}

inline std::string utf8_of(int code) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  return {bytes.data(), bytes.data() + utf8proc_encode_char(code, bytes.data())};
}

}  // namespace support
