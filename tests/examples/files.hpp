// Files for the tests of the examples.
#pragma once

#include "examples/apps/support/safetensors.hpp"
#include "tests/support/testing.hpp"

namespace tests {

inline std::string safetensors_bytes(const nlohmann::json& header, const std::string& data) {
  const std::string text = header.dump();
  const std::uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
}

/// A test with an empty folder of its own.
class InFolder : public testing::Test {
 protected:
  const std::filesystem::path folder = std::filesystem::path(testing::TempDir()) /
                                       ("nadaraya" + std::to_string(std::random_device()()));

  void SetUp() override { create_directories(folder); }
  void TearDown() override { remove_all(folder); }
};

#define EXPECT_FAILS(call, words) \
  EXPECT_TRUE(tests::refuses<std::runtime_error>([&] { (void)(call); }, words))

}  // namespace tests
