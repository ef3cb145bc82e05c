#include "tests/examples/files.hpp"

#include <set>

#include "examples/support/svg.hpp"

namespace tests {
namespace {

using nlohmann::json;

support::Safetensors one_tensor(const json& shape, const json& offsets,
                                const std::string& dtype = "BF16") {
  const json header{{"w", {{"dtype", dtype}, {"shape", shape}, {"data_offsets", offsets}}}};
  return {"file", safetensors_bytes(header, std::string("\x80\x3f\x00\xc0", 4))};
}

TEST(Safetensors, ReadsATensor) {
  EXPECT_TRUE(same(one_tensor({1, 2}, {0, 4})["w"].matrix<float>(), row({1, -2})));
}

TEST(Safetensors, ClaimsAreCheckedAgainstTheFile) {
  EXPECT_FAILS(one_tensor({1, 3}, {0, 6}), "file: it is truncated");
  EXPECT_FAILS(one_tensor({1, 3}, {0, 4}), "does not match its bytes");
  EXPECT_FAILS(one_tensor({1L << 32, 1L << 32}, {0, 0}), "too large");
  EXPECT_FAILS(one_tensor({-1, -2}, {0, 4}), "no natural number");
  EXPECT_FAILS(one_tensor({1, 2}, {0, 4}, "F8")["w"].matrix<float>(), "unsupported type F8");
  EXPECT_FAILS(one_tensor({1, 2}, "all"), "header is damaged");
  EXPECT_FAILS(support::Safetensors("file", "version https://git-lfs"), "no safetensors file");
  EXPECT_FAILS(support::Safetensors("file", ""), "too short");
}

using SafetensorsFile = InFolder;

TEST_F(SafetensorsFile, OnlyATensorThatIsNotAlignedIsCopied) {
  std::set<bool> borrowed;
  for (const std::string name : {"w", "wx"}) {
    const json header{{name, {{"dtype", "BF16"}, {"shape", {1, 2}}, {"data_offsets", {0, 4}}}}};
    const std::string bytes = safetensors_bytes(header, std::string("\x80\x3f\x00\xc0", 4));
    support::write_file(folder / name, bytes);
    const support::Safetensors file(folder / name);
    file[name].with_matrix([&](const auto& matrix) {
      EXPECT_EQ(sizeof(*matrix.data()), 2U);
      EXPECT_EQ(static_cast<float>(matrix(0, 1)), -2.0F);
      const bool is_borrowed = static_cast<const void*>(matrix.data()) == file[name].bytes.data();
      EXPECT_EQ(is_borrowed, bytes.size() % 2 == 0);
      borrowed.insert(is_borrowed);
    });
  }
  EXPECT_EQ(borrowed.size(), 2U);
}

TEST_F(SafetensorsFile, WhatCannotBeMappedIsNamed) {
  support::write_file(folder / "empty", "");
  EXPECT_FAILS(support::Safetensors(folder / "empty"), "empty: it is too short");
  EXPECT_FAILS(support::Safetensors(folder / "absent"), "absent: the file cannot be opened");
  EXPECT_FAILS(support::Safetensors(folder), "it is a folder");
}

TEST(Svg, AnyBytesStayText) {
  EXPECT_EQ(support::escaped("<a>&é\xff\x01"), "&#60;a&#62;&#38;é\uFFFD\uFFFD");
}

}  // namespace
}  // namespace tests
