// The commands of `aotc`. Each prints its results, and throws if it fails.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "cli/manifest.h"
#include "packager/compile.h"

namespace aotc::cli {

struct ExportCommand {
  std::filesystem::path archive;
  /// Empty means the archive's path, with .so or .aotc in place of .pt2.
  std::filesystem::path output;
  /// If there are any, `archive` is a TorchScript model, and is traced on these tensors.
  std::vector<std::filesystem::path> inputs;
  packager::CompileOptions options;
  bool embedsTest = false;
};

struct BundleCommand {
  /// With what the command line overrides. An empty output is as for `ExportCommand`.
  Manifest manifest;
};

/// Of every command that calls a model.
struct ModelOptions {
  std::filesystem::path artifact;
  std::vector<std::filesystem::path> inputs;
  std::filesystem::path weights;
  std::vector<std::filesystem::path> opLibraries;
  std::string entry;
  /// Empty means the artifact's first.
  std::string device;
  int rank = 0;
  std::string vendorLibraries = "preferred";
  int graphs = 64;
  int threads = 0;
};

struct RunCommand : ModelOptions {
  /// Empty means that a summary is printed.
  std::filesystem::path outputs;
  std::optional<uint64_t> seed;
};

/// Of the commands that can make up inputs, and that print a report.
struct ReportOptions : ModelOptions {
  /// Names of inputs to make up, with their shapes.
  std::vector<std::pair<std::string, std::vector<int64_t>>> sizes;
  bool json = false;
};

struct VerifyCommand : ReportOptions {
  /// An archive. May be empty.
  std::filesystem::path against;
  bool checksFinite = false;
};

/// Of the commands that time a model.
struct TrialOptions : ReportOptions {
  double seconds = 2;
  /// For each caller. Unless it is 0, it takes the place of `seconds`.
  int64_t calls = 0;
};

struct BenchCommand : TrialOptions {
  int concurrency = 1;
};

struct ProfileCommand : TrialOptions {
  /// Empty means that none is written.
  std::filesystem::path trace;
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
};

struct OpsCommand {};

void execute(const ExportCommand& command);
void execute(const BundleCommand& command);
void execute(const RunCommand& command);
void execute(const VerifyCommand& command);
void execute(const BenchCommand& command);
void execute(const ProfileCommand& command);
void execute(const InspectCommand& command);
void execute(const ConfigCommand& command);
void execute(const OpsCommand& command);

}  // namespace aotc::cli
