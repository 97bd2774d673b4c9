#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/text.h"
#include "cli/torchscript.h"
#include "ir/error.h"
#include "lowering/lower.h"

namespace aotc::cli {
namespace {

namespace fs = std::filesystem;

/// One line of the terminal, rewritten in place. The cursor stays at its start, so that anything
/// logged meanwhile covers it.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() {
    if (shown_) std::fputs(kErase, stderr);
  }

  static bool isWanted() {
    return isatty(STDERR_FILENO) != 0 && spdlog::get_level() == spdlog::level::info;
  }

  void show(std::string_view stage, size_t done, size_t total) {
    const std::string count = total > 1 ? fmt::format(" {}/{}", done, total) : "";
    fmt::print(stderr, "{}{}{}\r", kErase, stage, count);
    shown_ = true;
  }

 private:
  static constexpr const char* kErase = "\033[K";
  bool shown_ = false;
};

fs::path outputOf(const ExportCommand& command) {
  if (!command.output.empty()) return command.output;
  fs::path output = command.archive;
  if (output.extension() == ".pt2" || !command.inputs.empty()) output.replace_extension();
  return output += command.options.unpacked ? ".aotc" : ".so";
}

uintmax_t sizeOnDisk(const fs::path& path) {
  if (!fs::is_directory(path)) return fs::file_size(path);
  uintmax_t size = 0;
  for (const auto& file : fs::directory_iterator(path)) size += file.file_size();
  return size;
}

void compileWithProgress(const ExportCommand& command, const fs::path& output) {
  packager::CompileOptions options = command.options;
  ProgressLine line;
  if (ProgressLine::isWanted()) {
    options.progress = [&line](auto stage, size_t done, size_t total) {
      line.show(stage, done, total);
    };
  }
  if (command.inputs.empty()) return packager::compile(command.archive, output, options);
  compileTorchScript(command.archive, command.inputs, output, options);
}

}  // namespace

void execute(const ExportCommand& command) {
  const fs::path output = outputOf(command);
  std::error_code missing;
  if (fs::equivalent(command.archive, output, missing)) {
    throw UserError("{}: the output would replace the archive itself", output.string());
  }
  if (const fs::path directory = fs::absolute(output / "").parent_path().parent_path();
      !fs::is_directory(directory)) {
    throw UserError("{}: there is no directory {}", output.string(), directory.string());
  }
  const spdlog::stopwatch watch;
  compileWithProgress(command, output);
  spdlog::info("wrote {} ({}) in {:.2f} s", output.string(), formatBytes(sizeOnDisk(output)),
               watch.elapsed().count());
}

void execute(const OpsCommand& /*command*/) {
  for (const std::string& name : lowering::supportedOperators()) fmt::print("{}\n", name);
}

}  // namespace aotc::cli
