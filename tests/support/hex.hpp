// Blocks that other libraries made, from their bytes in hexadecimal.
#pragma once

#include <cstring>
#include <string>
#include <vector>

namespace tests {

template <class Block>
std::vector<Block> blocks_from(std::string_view hex) {
  std::vector<unsigned char> bytes;
  for (std::size_t i = 0; i < hex.size(); i += 2)
    bytes.push_back(static_cast<unsigned char>(std::stoi(std::string(hex.substr(i, 2)), {}, 16)));
  std::vector<Block> blocks(bytes.size() / sizeof(Block));
  std::memcpy(static_cast<void*>(blocks.data()), bytes.data(), bytes.size());
  return blocks;
}

}  // namespace tests
