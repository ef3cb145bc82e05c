#include "examples/apps/support/command_line.hpp"

#include <CLI/CLI.hpp>
#include <sstream>

namespace support {
namespace {

void declare(CLI::App& app, const Option& option) {
  if (const auto* flag = std::get_if<bool*>(&option.target)) {
    app.add_flag(option.name, **flag, option.help);
    return;
  }
  const auto store = [&option](const std::string& value) {
    // CLI11's own conversion would read 010 as 8.
    if (const auto* count = std::get_if<Count*>(&option.target)) {
      **count = to_count(option.name, value);
    } else {
      *std::get<Text*>(option.target) = value;
    }
  };
  CLI::Option* const declared =
      app.add_option_function<std::string>(option.name, store, option.help);
  declared->type_name(option.value_name)->required(option.is_required);
  std::vector<std::string> choices;
  std::istringstream words(option.value_name);
  for (std::string word; std::getline(words, word, '|');) choices.push_back(word);
  if (choices.size() > 1) declared->check(CLI::IsMember(choices).description(""));
}

}  // namespace

Arguments parse_options(const Arguments& arguments, const std::string& synopsis,
                        std::size_t operands, const std::vector<Option>& options) {
  CLI::App app("", synopsis);
  app.allow_extras()->set_help_flag();
  for (const Option& option : options) declare(app, option);
  const auto refusal = [&](const std::string& problem) {
    const std::string usage = app.help();
    return std::runtime_error(problem + '\n' + usage.substr(0, usage.find_last_not_of('\n') + 1));
  };
  try {
    app.parse(Arguments(arguments.rbegin(), arguments.rend()));
  } catch (const CLI::ParseError& error) {
    throw refusal(error.what());
  }
  Arguments rest = app.remaining();
  if (rest.size() < operands) throw refusal("an argument is missing");
  if (rest.size() > operands && !synopsis.ends_with("...")) {
    std::string all;
    for (const std::string& argument : rest) all += " \"" + argument + '"';
    throw refusal("there are too many arguments, or an unknown option, in" + all);
  }
  return rest;
}

}  // namespace support
