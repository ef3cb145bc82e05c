// A file's bytes, read where the system caches them.
#pragma once

#include <cerrno>
#include <cstdio>
#include <memory>
#include <sys/mman.h>
#include <system_error>

#include "examples/support/file.hpp"

namespace support {

/// The view lasts as long as any copy of the owner, wherever that moves.
struct SharedBytes {
  std::string_view view;
  std::shared_ptr<const void> owner;
};

inline SharedBytes shared_bytes(std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {*owner, owner};
}

/// The file must not be rewritten while its bytes are in use.
inline SharedBytes map_file(const std::filesystem::path& path) {
  // A pipe or an empty file cannot be mapped, and read_file names what is wrong with any other
  // path.
  if (!is_regular_file(path) || is_empty(path)) return shared_bytes(read_file(path));
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"), close);
  if (!file) fail(path, "the file cannot be opened");
  const std::size_t size = file_size(path);
  void* const start = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, fileno(file.get()), 0);
  if (start == MAP_FAILED)
    fail(path, "the file cannot be mapped: " + std::generic_category().message(errno));
  return {{static_cast<const char*>(start), size},
          {start, [size](void* mapped) { munmap(mapped, size); }}};
}

}  // namespace support
