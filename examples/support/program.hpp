// What every example's main function needs.
#pragma once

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

template <class Work>
double seconds_for(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace support
