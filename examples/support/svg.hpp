// The pieces of an SVG picture.
#pragma once

#include <array>
#include <cstdio>
#include <string>

#include "examples/support/file.hpp"
#include "examples/support/utf8.hpp"

namespace support {

inline std::string number(double value, int digits = 5) {
  std::array<char, 32> text{};
  std::snprintf(text.data(), text.size(), "%.*g", digits, value);
  return text.data();
}

/// Any bytes as XML text. What XML cannot hold becomes a replacement character.
inline std::string escaped(std::string_view text) {
  std::string out;
  for (const std::string_view character : characters(text)) {
    if (utf8_length(character) == 0 || character < " " || character == "\uFFFE" ||
        character == "\uFFFF") {
      out += character == "\n" ? "\u21B5" : "\uFFFD";
    } else if (character.find_first_of("<>&\"") == 0) {
      out += "&#" + std::to_string(static_cast<int>(character[0])) + ';';
    } else {
      out += character;
    }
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
