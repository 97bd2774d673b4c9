#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/decoder.h"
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

fs::path defaultOutput(fs::path source, bool dropsExtension,
                       const packager::CompileOptions& options) {
  if (dropsExtension) source.replace_extension();
  return source += options.unpacked ? ".aotc" : ".so";
}

void refuseReplacing(const fs::path& source, std::string_view what, const fs::path& output) {
  std::error_code missing;
  if (!fs::equivalent(source, output, missing)) return;
  throw UserError("{}: the output would replace {}", output.string(), what);
}

uintmax_t sizeOnDisk(const fs::path& path) {
  if (!fs::is_directory(path)) return fs::file_size(path);
  uintmax_t size = 0;
  for (const auto& file : fs::directory_iterator(path)) size += file.file_size();
  return size;
}

/// Calls `compile`, which writes `output`, with a way to show its progress.
void writeArtifact(
    const fs::path& output,
    const std::function<void(decltype(packager::CompileOptions::progress))>& compile) {
  if (const fs::path directory = fs::absolute(output / "").parent_path().parent_path();
      !fs::is_directory(directory)) {
    throw UserError("{}: there is no directory {}", output.string(), directory.string());
  }
  const spdlog::stopwatch watch;
  if (ProgressLine line; ProgressLine::isWanted()) {
    compile([&line](auto stage, size_t done, size_t total) { line.show(stage, done, total); });
  } else {
    compile(nullptr);
  }
  spdlog::info("wrote {} ({}) in {:.2f} s", output.string(), formatBytes(sizeOnDisk(output)),
               watch.elapsed().count());
}

}  // namespace

void execute(const ExportCommand& command) {
  const bool isTraced = !command.inputs.empty();
  packager::CompileOptions options = command.options;
  const fs::path output =
      command.output.empty()
          ? defaultOutput(command.archive, isTraced || command.archive.extension() == ".pt2",
                          options)
          : command.output;
  refuseReplacing(command.archive, "the archive itself", output);
  writeArtifact(output, [&](auto progress) {
    options.progress = std::move(progress);
    if (!isTraced) return packager::compile(command.archive, output, options);
    compileTorchScript(command.archive, command.inputs, output, options);
  });
}

void execute(const BundleCommand& command) {
  Manifest manifest = command.manifest;
  const fs::path output =
      manifest.output.empty()
          ? defaultOutput(manifest.path, manifest.path.extension() == ".toml", manifest.options)
          : manifest.output;
  refuseReplacing(manifest.path, "the manifest itself", output);
  for (const packager::Bundle::Entry& entry : manifest.bundle.entries) {
    for (const fs::path& archive : entry.archives) refuseReplacing(archive, "an archive", output);
  }
  for (const auto& [name, file] : manifest.bundle.files)
    refuseReplacing(file, "an extra file", output);
  writeArtifact(output, [&](auto progress) {
    std::optional<packager::ScratchDirectory> scratch;
    if (manifest.decoder) {
      packager::checkOptions(manifest.options);  // Before Python takes its time.
      if (progress) progress("exporting the decoder", 0, 1);
      addDecoder(manifest, scratch.emplace());
    }
    manifest.options.progress = std::move(progress);
    packager::compile(manifest.bundle, output, manifest.options);
  });
}

void execute(const OpsCommand& /*command*/) {
  for (const std::string& name : lowering::supportedOperators()) fmt::print("{}\n", name);
}

}  // namespace aotc::cli
