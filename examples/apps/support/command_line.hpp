// The programs' arguments. CLI11 is slow to compile, so only command_line.cpp includes it.
#pragma once

#include <optional>
#include <variant>

#include "examples/support/program.hpp"

namespace support {

using Text = std::optional<std::string>;
using Count = std::optional<long>;

struct Option {
  std::string name;
  std::variant<bool*, Text*, Count*> target;
  std::string help;
  std::string value_name = "N";  // or all the values that it takes, as in "on|off"
  bool is_required = false;
};

/// Sets the targets of the options that are given, and returns the other arguments. Throws, with
/// the usage, unless there are `operands` of those, or more where the synopsis ends in "...". They
/// may start with a dash, as a prompt can.
Arguments parse_options(const Arguments& arguments, const std::string& synopsis,
                        std::size_t operands, const std::vector<Option>& options);

}  // namespace support
