// Whole files in and out, with errors that name them.
#pragma once

#include <filesystem>
#include <fstream>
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
  std::string bytes;
  std::error_code has_no_size;  // as a pipe has none
  const auto size = std::filesystem::file_size(path, has_no_size);
  if (!has_no_size) bytes.reserve(size);
  std::string chunk(1 << 16, '\0');
  while (file.read(chunk.data(), std::ssize(chunk)) || file.gcount() > 0) {
    bytes.append(chunk.data(), static_cast<std::size_t>(file.gcount()));
  }
  if (file.bad()) fail(path, "the file cannot be read");
  return bytes;
}

inline void write_file(const std::filesystem::path& path, std::string_view bytes) {
  if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
  std::ofstream file(path, std::ios::binary);
  if (!(file << bytes << std::flush)) fail(path, "the file cannot be written");
}

}  // namespace support
