#include "examples/apps/support/command_line.hpp"

#include "tests/examples/files.hpp"

namespace tests {
namespace {

class CommandLine : public testing::Test {
 protected:
  support::Text column;
  support::Count count;
  bool flag = false;

  support::Arguments parse(const support::Arguments& arguments) {
    return support::parse_options(arguments, "program FILE", 1,
                                  {{"--x", &column, "a column", "COLUMN", true},
                                   {"--count", &count, "a count"},
                                   {"--flag", &flag, "a flag"}});
  }
};

TEST_F(CommandLine, OptionsStandAnywhere) {
  EXPECT_EQ(parse({"--flag", "file", "--count", "010", "--x", "a"}), support::Arguments{"file"});
  EXPECT_EQ(column, "a");
  EXPECT_EQ(count, 10);
  EXPECT_TRUE(flag);
}

TEST_F(CommandLine, AnyTextCanBeAValueOrAnOperand) {
  for (const std::string text : {"", "- a list", "-5 degrees", "-h", "--why not", "[a,b]", "a=b"}) {
    EXPECT_EQ(parse({text, "--x", text}), support::Arguments{text});
    EXPECT_EQ(column, text);
  }
  EXPECT_FALSE(count);
  EXPECT_FALSE(flag);
}

TEST_F(CommandLine, MistakesAreNamed) {
  EXPECT_FAILS(parse({"file"}), "--x is required");
  EXPECT_FAILS(parse({"--x", "a"}), "program FILE [OPTIONS]");
  EXPECT_FAILS(parse({"file", "--x", "a", "--cuont", "1"}), "\"--cuont\"");
  EXPECT_FAILS(parse({"file", "--x", "a", "--count", "-1"}), "--count needs a whole number");
}

}  // namespace
}  // namespace tests
