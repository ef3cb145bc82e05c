// Whole files in and out, with errors that name them.
#pragma once

#include <filesystem>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace support {

[[noreturn]] inline void fail(const std::filesystem::path& path, const std::string& problem) {
  throw std::runtime_error(path.string() + ": " + problem);
}

inline std::string read_file(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) fail(path, "it is a folder, not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) fail(path, "the file cannot be opened");
  std::ostringstream bytes;
  // Copying nothing would count as a failure.
  if (file.peek() != EOF) bytes << file.rdbuf();
  if (file.bad() || !bytes) fail(path, "the file cannot be read");
  return std::move(bytes).str();
}

inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) fail(path, "the file cannot be written");
}

}  // namespace support
