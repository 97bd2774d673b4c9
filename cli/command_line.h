#pragma once

#include <stdexcept>

namespace aotc::cli {

/// The command line itself is wrong, whatever the files that it names hold.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Parses the arguments, and executes the command that they name. Throws if either fails.
void runCommandLine(int argc, char** argv);

}  // namespace aotc::cli
