// Child processes, none of which outlives this one's interruption. Failures throw Error.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "support/cleanup.h"

namespace aotc::support {

class Process {
 public:
  struct Options {
    /// Descriptors to take the place of its standard ones, or -1.
    int input = -1;
    int output = -1;
    int errors = -1;
    /// Ends the message, should it not start.
    std::string help;
    /// What it is sent, and then waited for, if this process is interrupted.
    int stopSignal = SIGKILL;
  };

  /// The program is looked for on PATH, unless its name has a slash.
  Process(const std::vector<std::string>& words, const Options& options);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Kills it, unless it has been waited for.
  ~Process();

  /// Returns its exit status, and throws if a signal ended it. May be called once.
  int wait();

 private:
  std::string name_;
  pid_t id_ = 0;
  std::optional<Cleanup> cleanup_;
};

}  // namespace aotc::support
