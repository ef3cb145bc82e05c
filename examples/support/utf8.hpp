// UTF-8, character by character.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

namespace support {

/// The length of the UTF-8 character that starts the text, or 0 if none does.
inline std::size_t utf8_length(std::string_view text) {
  const auto byte = [&](std::size_t i) {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
  };
  const unsigned lead = byte(0);
  if (lead < 0x80) return text.empty() ? 0 : 1;
  if (lead < 0xC2 || lead > 0xF4) return 0;
  // These would be a longer form than needed, a surrogate, or beyond Unicode.
  if ((lead == 0xE0 && byte(1) < 0xA0) || (lead == 0xED && byte(1) > 0x9F) ||
      (lead == 0xF0 && byte(1) < 0x90) || (lead == 0xF4 && byte(1) > 0x8F))
    return 0;
  const std::size_t length = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  for (std::size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
  }
  return length;
}

/// A byte that starts no character stands alone.
inline std::vector<std::string_view> characters(std::string_view text) {
  std::vector<std::string_view> all;
  for (; !text.empty(); text.remove_prefix(all.back().size()))
    all.push_back(text.substr(0, std::max<std::size_t>(1, utf8_length(text))));
  return all;
}

inline bool is_utf8(std::string_view text) {
  while (utf8_length(text) > 0) text.remove_prefix(utf8_length(text));
  return text.empty();
}

inline std::string utf8_of(int code) {
  const int tail = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  std::string bytes{static_cast<char>((tail > 0 ? 0xFF80 >> tail : 0) | code >> (6 * tail))};
  for (int i = tail - 1; i >= 0; --i) bytes += static_cast<char>(0x80 | (code >> (6 * i) & 0x3F));
  return bytes;
}

}  // namespace support
