// The text of a file and of its cells.
#pragma once

#include <string>
#include <string_view>

namespace csv {

/// From UTF-8, UTF-16 or Windows-1252, without a byte order mark. Throws if the bytes are no text.
std::string to_utf8(std::string_view bytes);

std::string trimmed(std::string_view text);

/// Of the ASCII letters.
std::string lower_case(std::string text);

}  // namespace csv
