#include "cli/parser.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/command_line.h"
#include "cli/terminal.h"

namespace aotc::cli {
namespace {

template <typename Number>
CLI::Validator inRange(const char* kind, int least, int most) {
  return CLI::Validator().operation([=](const std::string& text) {
    Number value{};
    const bool fits = CLI::detail::lexical_cast(text, value) && value >= least && value <= most;
    return fits ? "" : fmt::format("expected {} from {} to {}, got '{}'", kind, least, most, text);
  });
}

/// After an unset shell variable, an option would be left out unnoticed, or take the next for its
/// value.
void requireValues(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    if (option->get_expected_max() == 0) continue;
    option->check([&command, option](const std::string& value) -> std::string {
      if (value.empty()) return "the value is empty";
      const bool isOption = value.starts_with('-') && command.get_option_no_throw(value) != nullptr;
      return isOption && !option->get_positional() ? "expected a value, got the option " + value
                                                   : "";
    });
  }
}

Parameter parameterOf(const CLI::Option& option) {
  Parameter parameter{.help = option.get_description(), .defaultValue = option.get_default_str()};
  if (!option.get_snames().empty()) parameter.shortName = "-" + option.get_snames()[0];
  if (!option.get_lnames().empty()) parameter.longName = "--" + option.get_lnames()[0];
  if (option.get_expected_max() == 0) {
    parameter.defaultValue.clear();
    return parameter;
  }
  // Such as "FORMAT:{binary|unpacked}".
  const std::string type = option.get_type_name();
  parameter.placeholder = type.substr(0, type.find(':'));
  if (const size_t open = type.find('{'); open != std::string::npos) {
    parameter.choices = CLI::detail::split(type.substr(open + 1, type.find('}') - open - 1), '|');
  }
  parameter.repeats = option.get_expected_max() > 1 ||
                      option.get_multi_option_policy() == CLI::MultiOptionPolicy::TakeAll;
  return parameter;
}

/// The command that was named, or else the program.
const CLI::App& chosenIn(const CLI::App& app) {
  return app.get_subcommands().empty() ? app : *app.get_subcommands()[0];
}

std::string explain(const CLI::ParseError& error, const CLI::App& app) {
  const CLI::App& command = chosenIn(app);
  const Usage usage = usageOf(command);
  // A word that was not understood comes first, since it may have caused any other fault.
  for (const CLI::App* level : {&app, &command}) {
    if (level->get_allow_extras()) continue;
    for (const std::string& word : level->remaining()) {
      if (word != "--") return explainStrayWord(word, usageOf(*level), usageOf(app));
    }
  }
  std::string text = error.what();
  if (error.get_name() == "RequiredError") {
    text = fmt::format("an argument is missing\n  usage: {}", synopsisOf(usage));
  } else if (error.get_name() == "ArgumentMismatch") {
    const char* fault = text.ends_with("missing") ? " needs a value" : " may be given only once";
    text = text.substr(0, text.find(':')) + fault;
  } else if (const size_t equals = text.find(" = ");
             error.get_name() == "ConversionError" && equals != std::string::npos) {
    const size_t name = text.rfind(' ', equals - 1) + 1;
    text =
        fmt::format("{} cannot be '{}'", text.substr(name, equals - name), text.substr(equals + 3));
  }
  return text + pointToHelp(usage);
}

}  // namespace

CLI::Validator suchAs(const std::vector<std::string>& choices) {
  return CLI::Validator(fmt::format("{{{}}}", fmt::join(choices, "|")));
}

CLI::Validator oneOf(const std::vector<std::string>& choices) {
  return suchAs(choices).operation([choices](const std::string& value) {
    return std::ranges::count(choices, value) > 0 ? "" : explainWrongChoice(value, choices);
  });
}

CLI::Validator integerWithin(int least, int most) {
  return inRange<int64_t>("an integer", least, most);
}

CLI::Validator numberWithin(int least, int most) {
  return inRange<double>("a number", least, most);
}

CLI::Validator positiveNumber() {
  return CLI::Validator().operation([](const std::string& text) {
    double value = 0;
    const bool fits = CLI::detail::lexical_cast(text, value) && value > 0 && std::isfinite(value);
    return fits ? "" : fmt::format("expected a positive number, such as 0.02, got '{}'", text);
  });
}

Usage usageOf(const CLI::App& app) {
  Usage usage{
      .name = app.get_name(), .summary = app.get_description(), .examples = app.get_footer()};
  for (const CLI::Option* option : app.get_options())
    usage.parameters.push_back(parameterOf(*option));
  std::ranges::rotate(usage.parameters, usage.parameters.begin() + 1);  // --help goes last.
  for (const CLI::App* command : app.get_subcommands({}))
    usage.commands.push_back(usageOf(*command));
  return usage;
}

void parse(CLI::App& app, int argc, char** argv) {
  for (CLI::App* command : app.get_subcommands({})) requireValues(*command);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForVersion& version) {
    return fmt::print("{}\n", version.what());
  } catch (const CLI::CallForHelp&) {
    return fmt::print("{}", helpFor(usageOf(chosenIn(app)), takesColour(stdout)));
  } catch (const CLI::ParseError& error) {
    throw UsageError(explain(error, app));
  }
  if (!app.get_subcommands().empty()) return;
  throw UsageError("a command is required\n\n" + helpFor(usageOf(app), takesColour(stderr)));
}

}  // namespace aotc::cli
