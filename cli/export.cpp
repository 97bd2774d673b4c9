#include <spdlog/spdlog.h>
#include <spdlog/stopwatch.h>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/terminal.h"
#include "diagnostics/calibrate/calibrate.h"
#include "diagnostics/calibrate/samples.h"
#include "diagnostics/inspect/coverage.h"
#include "diagnostics/inspect/subject.h"
#include "diagnostics/tensor_files/tensor_file.h"
#include "diagnostics/units.h"
#include "diagnostics/verify/vectors.h"
#include "lowering/lower.h"
#include "packager/decoder.h"
#include "packager/torchscript.h"
#include "support/compiler_error.h"

namespace aotc::cli {
namespace {

namespace calibrate = diagnostics::calibrate;
namespace fs = std::filesystem;
namespace inspect = diagnostics::inspect;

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

/// What `export` and `bundle` have in common.
class Job {
 public:
  /// Makes the checks that take no time.
  Job(fs::path output, packager::CompileOptions options, packager::CalibrationRequest calibration,
      bool embedsTest)
      : output_(std::move(output)),
        options_(std::move(options)),
        calibration_(std::move(calibration)),
        embedsTest_(embedsTest) {
    refuseReplacingOperators(options_, output_);
    calibrate::checkRequest(calibration_, options_);
    for (const fs::path& file : calibrate::listSampleFiles(calibration_.samples)) {
      refuseReplacing(file, "a calibration file", output_);
      refuseReplacing(fs::absolute(file).parent_path(), "a folder of calibration files", output_);
    }
    checkOutputPlace(output_);
    options_.progress = [this](std::string_view stage, size_t done, size_t total) {
      line_->show(stage, done, total);
    };
  }

  packager::CompileOptions& options() { return options_; }

  void compile(const packager::Bundle& bundle) {
    const calibrate::Outcome outcome = calibrate::calibrate(calibration_, bundle, options_);
    options_.calibration = outcome.calibration;
    embedsTest_ ? diagnostics::verify::compileWithTest(bundle, output_, options_)
                : packager::compile(bundle, output_, options_);
    line_.reset();
    spdlog::info("wrote {} ({}) in {:.2f} s", output_.string(),
                 diagnostics::formatBytes(sizeOnDisk(output_)), watch_.elapsed().count());
    if (options_.quantize.empty()) return;
    fmt::print("{}{}", inspect::coverageOf(inspect::readMetadata(output_)), outcome.report);
  }

 private:
  fs::path output_;
  packager::CompileOptions options_;
  packager::CalibrationRequest calibration_;
  bool embedsTest_;
  spdlog::stopwatch watch_;
  std::optional<ProgressLine> line_{std::in_place};
};

}  // namespace

void execute(const ExportCommand& command) {
  const bool isTraced = !command.inputs.empty();
  const fs::path output =
      command.output.empty()
          ? defaultOutput(command.archive, isTraced || command.archive.extension() == ".pt2",
                          command.options)
          : command.output;
  refuseReplacing(command.archive, "the archive itself", output);
  for (const fs::path& file : command.inputs) refuseReplacing(file, "the inputs", output);
  Job job(output, command.options, command.calibration, command.embedsTest);
  const auto compile = [&job](const fs::path& archive) {
    job.compile({.entries = {{.name = "forward", .archives = {archive}}}});
  };
  if (!isTraced) return compile(command.archive);
  packager::checkIsTorchScript(command.archive);
  withTraceOf(command.archive, readExamples(command.inputs), job.options(), compile);
}

void execute(const BundleCommand& command) {
  packager::Manifest manifest = command.manifest;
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
  Job job(output, manifest.options, manifest.calibration, manifest.embedsTest);
  std::optional<support::ScratchDirectory> scratch;
  if (manifest.decoder) {
    packager::checkOptions(manifest.options);  // Before Python takes its time.
    job.options().progress("exporting the decoder", 0, 1);
    addDecoder(manifest, scratch.emplace());
    job.options().labels = manifest.options.labels;
  }
  job.compile(manifest.bundle);
}

void execute(const OpsCommand& /*command*/) {
  for (const std::string& name : lowering::supportedOperators()) fmt::print("{}\n", name);
}

}  // namespace aotc::cli
