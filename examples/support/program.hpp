// What every example's main function needs.
#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <exception>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

namespace support {

using Arguments = std::vector<std::string>;

/// Runs `body` on the arguments. An exception becomes a message and the exit status 1.
template <class Body>
int run_program(int argc, char** argv, const Body& body) noexcept {
  try {
    body(Arguments(argv + 1, argv + argc));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
}

/// Takes `--name VALUE` out of the arguments, and returns the value.
inline std::optional<std::string> take_option(Arguments& arguments, const std::string& name) {
  const auto found = std::find(arguments.begin(), arguments.end(), name);
  if (found == arguments.end()) return std::nullopt;
  if (found + 1 == arguments.end()) throw std::runtime_error(name + " needs a value");
  std::string value = found[1];
  arguments.erase(found, found + 2);
  return value;
}

inline long take_count(Arguments& arguments, const std::string& name, long fallback) {
  const std::string text = take_option(arguments, name).value_or(std::to_string(fallback));
  long count = -1;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) {
    throw std::runtime_error(name + " needs a whole number that is not negative, not " + text);
  }
  return count;
}

/// Takes `--name` out of the arguments, and returns whether it was there.
inline bool take_flag(Arguments& arguments, const std::string& name) {
  return std::erase(arguments, name) > 0;
}

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace support
