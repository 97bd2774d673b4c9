#include <fmt/format.h>

#include <algorithm>

#include "cli/usage.h"
#include "support/spelling.h"

namespace aotc::cli {
namespace {

using support::didYouMean;

std::vector<std::string_view> optionsOf(const Usage& usage) {
  std::vector<std::string_view> names;
  for (const Parameter& parameter : usage.parameters) {
    if (!parameter.isPositional()) names.emplace_back(parameter.longName);
  }
  return names;
}

std::string explainCommand(const std::string& word, const Usage& program) {
  std::vector<std::string_view> names = {"--help", "--version"};
  for (const Usage& command : program.commands) names.emplace_back(command.name);
  const std::string guess = word.ends_with(".pt2")
                                ? fmt::format("\n  help: did you mean `aotc export {}`?", word)
                                : didYouMean(word, names);
  return fmt::format("there is no command '{}'{}{}", word, guess, pointToHelp(program));
}

std::string explainOption(const std::string& name, const Usage& command, const Usage& program) {
  std::vector<std::string_view> owners;
  for (const Usage& other : program.commands) {
    if (std::ranges::count(optionsOf(other), name) > 0) owners.emplace_back(other.name);
  }
  const bool isProgram = !command.commands.empty();
  std::string guess = didYouMean(name, optionsOf(command));
  if (guess.empty() && !owners.empty()) {
    guess = fmt::format("\n  help: it {} {}", isProgram ? "goes after" : "belongs to",
                        fmt::join(owners, ", "));
  }
  return fmt::format("{} has no option '{}'{}{}", command.name, name, guess, pointToHelp(command));
}

std::string explainArgument(const std::string& word, const Usage& command) {
  const auto isFor = [&](std::string_view option, std::initializer_list<std::string_view> ends) {
    return std::ranges::count(optionsOf(command), option) > 0 &&
           std::ranges::any_of(ends, [&](std::string_view end) { return word.ends_with(end); });
  };
  std::string guess;
  if (isFor("--inputs", {".npy", ".npz", ".safetensors"})) {
    guess = "\n  help: put --inputs before each file of inputs";
  } else if (isFor("--output", {".so", ".aotc"})) {
    guess = "\n  help: put -o before the output";
  } else if (isFor("--against", {".pt2"})) {
    guess = "\n  help: put --against before the archive";
  }
  return fmt::format("unexpected argument '{}'\n  usage: {}{}{}", word, synopsisOf(command), guess,
                     pointToHelp(command));
}

}  // namespace

std::string pointToHelp(const Usage& usage) {
  return fmt::format("\n  help: see `{}{} --help`", usage.commands.empty() ? "aotc " : "",
                     usage.name);
}

std::string explainStrayWord(const std::string& word, const Usage& command, const Usage& program) {
  if (word.size() > 1 && word.starts_with('-')) {
    return explainOption(word.substr(0, word.find('=')), command, program);
  }
  return command.commands.empty() ? explainArgument(word, command) : explainCommand(word, program);
}

std::string explainWrongChoice(const std::string& value, const std::vector<std::string>& choices) {
  return fmt::format("expected one of {}, got '{}'{}", fmt::join(choices, ", "), value,
                     didYouMean(value, {choices.begin(), choices.end()}));
}

}  // namespace aotc::cli
