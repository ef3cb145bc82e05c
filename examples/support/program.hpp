// What every example's main function needs.
#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <thread>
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

/// Where a lesson draws its pictures.
inline std::filesystem::path folder_in(const Arguments& arguments) {
  return arguments.empty() ? "." : arguments[0];
}

inline long core_count() { return std::max(1U, std::thread::hardware_concurrency()); }

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace support
