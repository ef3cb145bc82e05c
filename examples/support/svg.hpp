// The pieces of an SVG picture.
#pragma once

#include <array>
#include <cstdio>
#include <string>

#include "examples/support/file.hpp"

namespace support {

inline std::string number(double value, int digits = 5) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.*g", digits, value);
  return text.data();
}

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

/// Any bytes as XML text. What XML cannot hold becomes a replacement character.
inline std::string escaped(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, utf8_length(text));
    if (character.empty() || character < " " || character == "\uFFFE" || character == "\uFFFF") {
      out += character == "\n" ? "\u21B5" : "\uFFFD";
    } else if (character.find_first_of("<>&\"") == 0) {
      out += "&#" + std::to_string(static_cast<int>(character[0])) + ';';
    } else {
      out += character;
    }
    text.remove_prefix(std::max<std::size_t>(1, character.size()));
  }
  return out;
}

struct Point {
  double x;
  double y;
};

class Svg {
 public:
  Svg(double width, double height)
      : markup_("<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 " + number(width) + ' ' +
                number(height) + "' width='" + number(width) +
                "' font-family='sans-serif' font-size='12'>\n") {
    rectangle({0, 0}, {width, height}, "fill='white'");
  }

  void rectangle(Point corner, Point size, const std::string& style) {
    markup_ += "<rect x='" + number(corner.x) + "' y='" + number(corner.y) + "' width='" +
               number(size.x) + "' height='" + number(size.y) + "' " + style + "/>\n";
  }

  /// `steps` is in SVG's path language; see `step`.
  void path(const std::string& steps, const std::string& style) {
    markup_ += "<path d='" + steps + "' " + style + "/>\n";
  }
  static std::string step(char command, Point to) {
    return command + number(to.x) + ' ' + number(to.y);
  }

  /// `anchor` is start, middle or end.
  void text(Point at, std::string_view words, const std::string& anchor, int degrees = 0,
            const std::string& style = "") {
    markup_ += "<text xml:space='preserve' transform='translate(" + number(at.x) + ' ' +
               number(at.y) + ") rotate(" + std::to_string(degrees) + ")' text-anchor='" + anchor +
               "' " + style + '>' + escaped(words) + "</text>\n";
  }

  void title(Point at, std::string_view words) {
    text(at, words, "start", 0, "font-size='15' font-weight='bold'");
  }

  void save(const std::filesystem::path& path) const { write_file(path, markup_ + "</svg>\n"); }

 private:
  std::string markup_;
};

}  // namespace support
