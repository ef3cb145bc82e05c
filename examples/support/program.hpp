// What every example's main function needs.
#pragma once

#include <charconv>
#include <chrono>
#include <exception>
#include <iostream>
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

/// The value of the option `name`, as a count.
inline long to_count(const std::string& name, const std::string& text) {
  long count = -1;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, count).ptr != end || count < 0) {
    throw std::runtime_error(name + " needs a whole number that is not negative, not " + text);
  }
  return count;
}

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace support
