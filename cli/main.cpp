// The process: its log and its signals, and how failures become messages and exit statuses.
#include <aotc/tensor.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <csignal>
#include <cstdio>

#include "cli/command_line.h"
#include "ir/error.h"
#include "loader/error.h"

namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;

int fail(const char* message, bool isOurs) {
  const char* note = "\n  this is a bug in aotc, not in your model; please report it";
  spdlog::error("{}{}", message, isOurs ? note : "");
  return kFailed;
}

}  // namespace

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file sizes then gives an error that can be reported.
  spdlog::set_default_logger(spdlog::stderr_logger_mt("aotc"));
  spdlog::set_pattern("%l: %v");
  try {
    aotc::cli::runCommandLine(argc, argv);
    return std::fflush(stdout) == 0 ? 0 : fail("cannot write to standard output", false);
  } catch (const aotc::cli::UsageError& error) {
    spdlog::error("{}", error.what());
    return kWrongUsage;
  } catch (const aotc::UserError& error) {
    return fail(error.what(), false);
  } catch (const aotc::Error& error) {
    return fail(error.what(), error.code() == AOTC_INTERNAL);
  } catch (const aotc::loader::Error& error) {
    return fail(error.what(), error.code() == aotc::loader::Code::Internal);
  } catch (const std::system_error& error) {
    return fail(error.what(), false);
  } catch (const std::bad_alloc&) {
    return fail("out of memory", false);
  } catch (const std::exception& error) {
    return fail(error.what(), true);
  }
}
