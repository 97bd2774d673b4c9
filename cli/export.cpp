#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "diagnostics/tensor_files/tensor_file.h"
#include "diagnostics/units.h"
#include "diagnostics/verify/vectors.h"
#include "lowering/lower.h"
#include "packager/decoder.h"
#include "packager/torchscript.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

namespace fs = std::filesystem;

fs::path defaultOutput(fs::path source, bool dropsExtension,
                       const packager::CompileOptions& options) {
  if (dropsExtension) source.replace_extension();
  return source += options.unpacked ? ".aotc" : ".so";
}

void refuseReplacingOperators(const packager::CompileOptions& options, const fs::path& output) {
  for (const fs::path& file : options.opLibraries)
    refuseReplacing(file, "an operator library", output);
  for (const fs::path& file : options.opSchemas) refuseReplacing(file, "a file of schemas", output);
}

uintmax_t sizeOnDisk(const fs::path& path) {
  if (!fs::is_directory(path)) return fs::file_size(path);
  uintmax_t size = 0;
  for (const auto& file : fs::directory_iterator(path)) size += file.file_size();
  return size;
}

std::vector<packager::ExampleInput> readExamples(const std::vector<fs::path>& paths) {
  std::vector<packager::ExampleInput> examples;
  for (const fs::path& path : paths) {
    const diagnostics::TensorFile file = diagnostics::readTensors(path);
    for (const auto& [name, tensor] : file.tensors) {
      examples.push_back(
          {name, tensor.raw().dtype, tensor.shape(), diagnostics::rowMajorCopy(tensor)});
    }
  }
  return examples;
}

/// Calls `compile`, which writes `output`, with a way to show its progress.
void writeArtifact(
    const fs::path& output,
    const std::function<void(decltype(packager::CompileOptions::progress))>& compile) {
  checkOutputPlace(output);
  const spdlog::stopwatch watch;
  {
    ProgressLine line;
    compile([&line](auto stage, size_t done, size_t total) { line.show(stage, done, total); });
  }
  spdlog::info("wrote {} ({}) in {:.2f} s", output.string(),
               diagnostics::formatBytes(sizeOnDisk(output)), watch.elapsed().count());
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
  for (const fs::path& file : command.inputs) refuseReplacing(file, "the inputs", output);
  refuseReplacingOperators(options, output);
  writeArtifact(output, [&](auto progress) {
    options.progress = std::move(progress);
    if (command.embedsTest) {
      return diagnostics::verify::compileWithTest({{{"forward", {command.archive}}}}, output,
                                                  options);
    }
    if (!isTraced) return packager::compile(command.archive, output, options);
    packager::checkIsTorchScript(command.archive);
    compileTorchScript(command.archive, readExamples(command.inputs), output, options);
  });
}

void execute(const BundleCommand& command) {
  packager::Manifest manifest = command.manifest;
  const fs::path output =
      manifest.output.empty()
          ? defaultOutput(manifest.path, manifest.path.extension() == ".toml", manifest.options)
          : manifest.output;
  refuseReplacing(manifest.path, "the manifest itself", output);
  refuseReplacingOperators(manifest.options, output);
  for (const packager::Bundle::Entry& entry : manifest.bundle.entries) {
    for (const fs::path& archive : entry.archives) refuseReplacing(archive, "an archive", output);
  }
  for (const auto& [name, file] : manifest.bundle.files)
    refuseReplacing(file, "an extra file", output);
  writeArtifact(output, [&](auto progress) {
    std::optional<support::ScratchDirectory> scratch;
    if (manifest.decoder) {
      packager::checkOptions(manifest.options);  // Before Python takes its time.
      progress("exporting the decoder", 0, 1);
      addDecoder(manifest, scratch.emplace());
    }
    manifest.options.progress = std::move(progress);
    if (manifest.embedsTest)
      return diagnostics::verify::compileWithTest(manifest.bundle, output, manifest.options);
    packager::compile(manifest.bundle, output, manifest.options);
  });
}

void execute(const OpsCommand& /*command*/) {
  for (const std::string& name : lowering::supportedOperators()) fmt::print("{}\n", name);
}

}  // namespace aotc::cli
