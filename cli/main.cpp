// The process: its log and its signals, and how failures become messages and exit statuses.
#include <aotc/tensor.h>
#include <spdlog/sinks/ansicolor_sink.h>
#include <spdlog/spdlog.h>

#include <cstdio>

#include "cli/command_line.h"
#include "cli/signals.h"
#include "cli/terminal.h"
#include "support/compiler_error.h"
#include "support/error.h"
#include "support/file.h"

namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

void startLog() {
  const bool inColour = aotc::cli::takesColour(stderr);
  spdlog::set_default_logger(std::make_shared<spdlog::logger>(
      "aotc", std::make_shared<spdlog::sinks::ansicolor_stderr_sink_mt>(
                  inColour ? spdlog::color_mode::always : spdlog::color_mode::never)));
  spdlog::set_pattern("%^%l:%$ %v");
}

int fail(const char* message, bool isOurs) {
  aotc::cli::awaitEndIfInterrupted();
  const char* note = "\n  this is a bug in aotc, not in your model; please report it";
  spdlog::error("{}{}", message, isOurs ? note : "");
  return kFailed;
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
  } catch (const aotc::cli::UsageError& error) {
    spdlog::error("{}", error.what());
    return kWrongUsage;
  } catch (const aotc::UserError& error) {
    return fail(error.what(), false);
  } catch (const aotc::Error& error) {
    return fail(error.what(), error.code() == AOTC_INTERNAL);
  } catch (const aotc::support::Error& error) {
    return fail(error.what(), error.code() == aotc::support::Code::Internal);
  } catch (const std::system_error& error) {
    return fail(error.what(), false);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", false);
  } catch (const std::exception& error) {
    return fail(error.what(), true);
  }
}
