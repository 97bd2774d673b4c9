// The process: its log and its signals.
#include <spdlog/sinks/ansicolor_sink.h>
#include <spdlog/spdlog.h>

#include <cstdio>

#include "cli/command_line.h"
#include "cli/failure.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "support/file.h"

namespace {

void startLog() {
  const bool inColour = aotc::cli::takesColour(stderr);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(
      "aotc", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_mt>(
                  inColour ? spdlog::color_mode::always : spdlog::color_mode::never)));
  spdlog::set_pattern("%^%l:%$ %v");
}

}  // namespace

int main(int argc, char** argv) {
  aotc::cli::handleSignals();
  startLog();
  try {
    aotc::cli::runCommandLine(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      aotc::support::throwErrno("write to standard output");
    }
    aotc::cli::awaitEndIfInterrupted();
    return 0;
  } catch (const std::exception&) {
    aotc::cli::awaitEndIfInterrupted();
    return aotc::cli::reportFailure();
  }
}
