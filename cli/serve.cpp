#include <spdlog/spdlog.h>

#include <csignal>
#include <fstream>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "diagnostics/json.h"
#include "packager/python.h"
#include "support/compiler_error.h"
#include "support/process.h"
#include "support/scratch_directory.h"

namespace aotc::cli {
namespace {

constexpr const char* kHelp = "\n  help: set AOTC_PYTHON to a Python that has aotc and vLLM";
/// Python's status for flags that it cannot parse.
constexpr int kWrongFlags = 2;

std::string loadOptionsOf(const ServeCommand& command) {
  auto options = diagnostics::Json::object();
  if (!command.device.empty()) options["device"] = command.device;
  if (command.threads != 0) options["threads"] = command.threads;
  return diagnostics::textOf(options, -1);
}

std::vector<std::string> flagsOf(const ServeCommand& command) {
  std::vector<std::string> flags = command.flags;
  if (!command.host.empty()) flags.push_back("--host=" + command.host);
  if (command.port) flags.push_back(fmt::format("--port={}", *command.port));
  if (spdlog::should_log(spdlog::level::debug)) flags.emplace_back("--log-level=DEBUG");
  if (!spdlog::should_log(spdlog::level::info)) {
    flags.insert(flags.end(), {"--log-level=WARNING", "--uvicorn-log-level=warning"});
  }
  return flags;
}

}  // namespace

void execute(const ServeCommand& command) {
  const support::ScratchDirectory scratch;
  const std::string report = scratch.file("error.txt");
  // With -P, nothing is imported from the working directory.
  std::vector<std::string> words = {packager::findPython(), "-P",   "-m",
                                    "aotc._vllm",           report, loadOptionsOf(command),
                                    command.bundle};
  std::ranges::copy(flagsOf(command), std::back_inserter(words));
  // The server has processes of its own to stop.
  const int status = support::Process(words, {.help = kHelp, .stopSignal = SIGTERM}).wait();
  if (std::ifstream message(report); message) {
    throw UserError("{}", std::string(std::istreambuf_iterator<char>(message), {}));
  }
  if (status == kWrongFlags) {
    throw UsageError("vLLM did not take these options\n  help: see `vllm serve --help`");
  }
  throw UserError("the server has stopped; its log says why");
}

}  // namespace aotc::cli
