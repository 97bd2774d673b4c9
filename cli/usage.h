// The commands as plain data, read off their definition in command_line.cpp, and the texts that are
// made from it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace aotc::cli {

/// An option, or with neither name an argument that goes by position.
struct Parameter {
  /// With their dashes.
  std::string shortName, longName;
  /// Such as "FILE". Empty for a flag.
  std::string placeholder;
  /// Values to offer, which need not be all that it takes.
  std::vector<std::string> choices;
  std::string help;
  std::string defaultValue;
  bool repeats = false;

  bool isPositional() const { return longName.empty(); }
};

struct Usage {
  /// "aotc", or the name of a command.
  std::string name;
  std::string summary;
  std::vector<Parameter> parameters;
  /// Each is two lines: a comment, and a command.
  std::string examples;
  /// Only the program has any.
  std::vector<Usage> commands;
};

// help.cpp

/// Such as "aotc export MODEL.pt2 [OPTIONS]".
std::string synopsisOf(const Usage& usage);
std::string helpFor(const Usage& usage, bool inColour);

// suggestions.cpp

/// The last line of a message.
std::string pointToHelp(const Usage& usage);
/// For a word that `command`, which may be the program itself, did not take.
std::string explainStrayWord(const std::string& word, const Usage& command, const Usage& program);
std::string explainWrongChoice(const std::string& value, const std::vector<std::string>& choices);

// completion.cpp

/// `shell` is bash, zsh or fish.
std::string completionScript(std::string_view shell, const Usage& program);

}  // namespace aotc::cli
