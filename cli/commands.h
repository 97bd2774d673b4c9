// The commands of `aotc`. Each prints its results, and throws if it fails.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/options.h"
#include "packager/compile.h"
#include "packager/manifest.h"

namespace aotc::cli {

struct ExportCommand {
  std::filesystem::path archive;
  /// Empty means the archive's path, with .so or .aotc in place of .pt2.
  std::filesystem::path output;
  /// If there are any, `archive` is a TorchScript model, and is traced on these tensors.
  std::vector<std::filesystem::path> inputs;
  packager::CompileOptions options;
  packager::CalibrationRequest calibration;
  bool embedsTest = false;
};

struct BundleCommand {
  /// With what the command line overrides. An empty output is as for `ExportCommand`.
  packager::Manifest manifest;
};

struct RunCommand : diagnostics::ModelOptions {
  /// Empty means that a summary is printed.
  std::filesystem::path outputs;
  std::optional<uint64_t> seed;
};

struct ServeCommand {
  std::filesystem::path bundle;
  std::string host;
  std::optional<int> port;
  std::string device;
  int threads = 0;
  /// All further words, which are vLLM's.
  std::vector<std::string> flags;
};

struct VerifyCommand : diagnostics::VerifyOptions {
  bool json = false;
};

struct BenchCommand : diagnostics::BenchmarkOptions {
  bool json = false;
  int concurrency = 1;
};

struct ProfileCommand : diagnostics::BenchmarkOptions {
  bool json = false;
  /// Empty means that none is written.
  std::filesystem::path trace;
};

struct TuneCommand : diagnostics::CallOptions {
  std::filesystem::path output;
};

struct InspectCommand {
  std::filesystem::path path;
  bool json = false;
  /// Where to write the page.
  std::optional<std::filesystem::path> html;
  /// The artifact that it has to be able to replace.
  std::optional<std::filesystem::path> old;
};

struct ConfigCommand {
  bool cflags = false;
  bool libs = false;
  bool cmakeDir = false;
  bool tritonBackends = false;
};

struct OpsCommand {};

void execute(const ExportCommand& command);
void execute(const BundleCommand& command);
void execute(const RunCommand& command);
/// Ends only by a signal, or by throwing.
void execute(const ServeCommand& command);
void execute(const VerifyCommand& command);
void execute(const BenchCommand& command);
void execute(const ProfileCommand& command);
void execute(const TuneCommand& command);
void execute(const InspectCommand& command);
void execute(const ConfigCommand& command);
void execute(const OpsCommand& command);

}  // namespace aotc::cli
