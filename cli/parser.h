// What CLI11 needs added, to check values and to explain mistakes in our words.
#pragma once

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <string>
#include <vector>

#include "cli/usage.h"

namespace aotc::cli {

/// Values for the help and for completion, where something else decides which are allowed.
CLI::Validator suchAs(const std::vector<std::string>& choices);
CLI::Validator oneOf(const std::vector<std::string>& choices);
CLI::Validator integerWithin(int least, int most);
CLI::Validator numberWithin(int least, int most);
CLI::Validator positiveNumber();

/// A footer is taken to hold the examples.
Usage usageOf(const CLI::App& app);

/// Executes the command that the arguments name, or prints the help or the version. Throws
/// UsageError if they are wrong, and whatever the command throws.
void parse(CLI::App& app, int argc, char** argv);

}  // namespace aotc::cli
